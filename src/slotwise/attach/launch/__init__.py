"""Writes the files with which MPI, torchrun and Slurm run on a whole claim."""
