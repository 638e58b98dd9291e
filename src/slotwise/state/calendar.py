"""Looks bookings up by their owners, their hosts and their starts."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from sortedcontainers import SortedList

from slotwise.model.bookings import FOREVER, Booking


class Calendar:
    """Every booking of a fleet. It is false if there is none."""

    def __init__(self) -> None:
        self._by_owner: dict[str, Mapping[str, Booking]] = {}
        self._by_host: dict[str, tuple[Booking, ...]] = {}
        self._starts: SortedList[datetime] = SortedList()

    def __bool__(self) -> bool:
        return bool(self._by_owner)

    def copy(self) -> "Calendar":
        duplicate = Calendar()
        duplicate._by_owner, duplicate._by_host = self._by_owner.copy(), self._by_host.copy()
        duplicate._starts = self._starts.copy()
        return duplicate

    def book(self, owner: str, bookings: Mapping[str, Booking]) -> None:
        """Replace an owner's bookings, which are given by host. They must all have one start."""
        if old := self._by_owner.pop(owner, None):
            self._starts.remove(next(iter(old.values())).starts_at)
            for host in old:
                if others := tuple(booking for booking in self._by_host.pop(host) if booking.owner != owner):
                    self._by_host[host] = others
        if bookings:
            self._by_owner[owner] = bookings
            self._starts.add(next(iter(bookings.values())).starts_at)
            for host, booking in bookings.items():
                self._by_host[host] = in_order_of_time((*self.on_host(host), booking))

    def on_host(self, name: str) -> tuple[Booking, ...]:
        return self._by_host.get(name, ())

    def hosts_of(self, owners: Iterable[str]) -> set[str]:
        return {host for owner in owners for host in self._by_owner.get(owner, ())}

    def next_start(self, moment: datetime) -> datetime:
        """Return the first start of a booking at or after a moment, or `FOREVER`."""
        return next(self._starts.irange(moment), FOREVER)


def in_order_of_time(bookings: Iterable[Booking]) -> tuple[Booking, ...]:
    return tuple(sorted(bookings, key=lambda booking: (booking.starts_at, booking.owner)))
