"""Idempotency keys. Of all the copies of a request, only the first to reach the write lock is decided."""

import hashlib
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from slotwise.ledger.scheduling import NeedsLongerSearch
from slotwise.model.errors import KeyReused, NotFound, SlotwiseError, error_from_problem
from slotwise.model.receipts import Receipt
from slotwise.state.fleet import Fleet
from slotwise.views.documents import ClaimOutline


class IdempotencyKey(NamedTuple):
    """An idempotency key.

    `fingerprint` is called only at the write, when the request's body has been read.
    """

    digest: str
    fingerprint: Callable[[], str]

    @classmethod
    def from_header(cls, caller: str, text: str, fingerprint: Callable[[], str]) -> "IdempotencyKey":
        """Build the key for a header's text. Each caller has keys of its own."""
        return cls(hashlib.sha256(f"{caller} {text}".encode(errors="replace")).hexdigest()[:32], fingerprint)


idempotency_key: ContextVar[IdempotencyKey | None] = ContextVar("idempotency_key", default=None)
"""The key of this task's request. Its first write that succeeds uses it up."""


def is_final(error: SlotwiseError) -> bool:
    """Return whether an error is the request's answer for good. After any other, it may be decided again."""
    return error.status < 500 and not isinstance(error, NeedsLongerSearch)


def claims_in(reply: object) -> tuple[str, ...]:
    """Return the uuids of the claims that a command's reply outlines."""
    items = reply if isinstance(reply, list | tuple) else [reply]
    return tuple(item.consumer.uuid for item in items if isinstance(item, ClaimOutline))


def check_repeat(fleet: Fleet, first: Receipt, repeat: Receipt) -> None:
    """Raise unless the repeat is the same request, the first copy succeeded, and its claims still exist."""
    if repeat.fingerprint != first.fingerprint:
        raise KeyReused("That Idempotency-Key came with another request before. Use a new one for each.")
    if first.refusal:
        raise error_from_problem(first.refusal)
    if not all(uuid in fleet.consumers for uuid in first.claims):
        raise NotFound("That request was carried out before, and a claim of it has been released since.")
