"""The doors: each API is a view of the same ledger, and none knows of another."""
