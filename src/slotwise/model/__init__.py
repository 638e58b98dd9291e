"""The nouns. Documents are what users write and read; records are what the ledger keeps."""
