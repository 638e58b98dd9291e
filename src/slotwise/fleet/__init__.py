"""The ledger in memory: every host and claim, indexed, and changed only by `Fleet.apply`."""
