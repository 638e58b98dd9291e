"""Events, which are the ledger's history of who changed what, and when."""

from datetime import datetime
from typing import NamedTuple

from msgspec import field

from slotwise.model.base import Value

SERVER = "slotwise"  # The actor of the changes that no caller asked for.


class Stamp(NamedTuple):
    """Who sent a command, and when. `nonce` is random."""

    at: datetime
    actor: str
    nonce: str


class Units(Value, frozen=True):
    """An amount of one class: slots of a `device`, or counted."""

    resource_class: str = field(name="class")
    amount: int
    device: str | None = None
    type: str | None = None
    slots: tuple[int, ...] = ()


class Event(Value, frozen=True):
    """One change. `id` rises by one with each, and jumps at a restore.

    A claim that spans hosts has an event for each host.
    """

    id: int
    at: datetime
    actor: str
    kind: str
    host: str | None = None
    device: str | None = None
    project: str | None = None
    claim: str | None = None
    uuid: str | None = None
    units: tuple[Units, ...] = ()
    detail: str | None = None
    reservation: str | None = None


class EventPage(Value, frozen=True):
    """A page of events.

    Send `next` as `after` to go on from here, now or later. Unless `more`, that is all so far.
    """

    items: tuple[Event, ...]
    next: int
    more: bool


class EventQuery(NamedTuple):
    """The filters of a query for events. `after` is an event's id."""

    after: int | None = None
    since: datetime | None = None
    until: datetime | None = None
    host: str | None = None
    device: str | None = None
    project: str | None = None
    claim: str | None = None
    with_tokens: bool = True
