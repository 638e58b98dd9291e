"""The ledger in SQL, which is the truth: schema, migrations and the change log."""
