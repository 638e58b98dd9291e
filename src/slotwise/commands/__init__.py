"""The fleet and a command give a `Change`, or raise a refusal. Time and uuids arrive as arguments."""
