"""Reading a machine from sysfs and procfs, under any root. Nothing here writes."""
