"""PCI cards and mdev parents. Each way to hand one out is a module: see `way`."""
