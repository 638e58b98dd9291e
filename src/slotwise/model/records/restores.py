"""The record that the ledger has gone back to an earlier revision."""

from slotwise.model.base import Value


class Restore(Value, frozen=True):
    """The ledger has gone back to this revision, and no admin has confirmed that yet."""

    revision: int
    is_suspected: bool = False
    """Whether there has only been an outage, which an agent may yet show to have lost nothing."""
