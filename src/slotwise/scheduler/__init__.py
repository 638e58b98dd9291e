"""Decisions over the whole fleet: which hosts, how many, and why not. Nothing here changes anything."""
