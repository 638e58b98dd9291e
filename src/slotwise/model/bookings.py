"""Time in the ledger: room that is booked for a span of time, and the term for which a request wants room.

Every span includes its start and not its end, so a claim that ends at noon may share room with a booking that
starts at noon.
"""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from slotwise.model.base import Value
from slotwise.model.records.allocations import Allocation

LONG_AGO, FOREVER = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
SOON = LONG_AGO + timedelta(seconds=1)
"""The end of a cleaning, which is in the way now and gone by any future start."""

HANDOVER = timedelta(minutes=1)
"""Booked room may come free this late, as when a device is being cleaned, before it counts as lost."""

BookingKind = Literal["reserved", "maintenance", "kept"]
"""A booking is for a reservation, a maintenance window or a waiting claim. Each is also a reason's code."""


class Booking(Value, frozen=True):
    """What one reservation, window or waiting claim has booked on one host. `owner` is that one's uuid."""

    owner: str
    kind: BookingKind
    starts_at: datetime
    until: datetime
    units: tuple[Allocation, ...] = ()
    """A window has none: it closes its `device`, or else the whole host."""
    device: str | None = None

    def closes(self, device: str | None) -> bool:
        """Return whether it is a window over this device. None stands for what the host itself counts."""
        return self.kind == "maintenance" and self.device in (None, device)

    def overlaps(self, start: datetime, end: datetime) -> bool:
        return self.starts_at < end and start < self.until


class Term(NamedTuple):
    """When a request wants its room. By default that is from now on, and for ever."""

    start: datetime = LONG_AGO
    """Any other value is a future start, by which the claims with earlier ends have gone."""
    end: datetime = FOREVER
    without: tuple[str, ...] = ()
    """The owners of the bookings that do not bind it."""


FROM_NOW_ON = Term()
