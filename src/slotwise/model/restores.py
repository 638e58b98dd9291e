"""What an older copy of the ledger must not take for granted."""

from collections.abc import Iterable

from msgspec.structs import replace

from slotwise.model.records import Change, Consumer, Provider


def distrusted(providers: Iterable[Provider], consumers: Iterable[Consumer]) -> Change:
    """A host takes no claim until its agent has said what is in use.

    A claim may have become ready, or have been renewed, since.
    """
    return Change(
        providers=tuple(replace(own, agent="silent") for own in providers if own.agent == "alive"),
        progressed=tuple(
            replace(own, deadline=None, expires_at=None)
            for own in consumers
            if own.deadline or own.expires_at
        ),
    )
