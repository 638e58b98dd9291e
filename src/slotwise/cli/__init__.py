"""The commands, and the assembly of processes. A command imports what it needs when it runs."""
