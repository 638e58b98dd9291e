"""Reads the files that describe a fabric: Slurm's topology.conf, ibnetdiscover's output, and CSV."""
