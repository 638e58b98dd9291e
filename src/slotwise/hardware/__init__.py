"""A machine's devices in sysfs and procfs, under any root. Every write goes through `Hands`."""
