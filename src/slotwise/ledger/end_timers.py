"""Tracks when the ends of claims, reservations and maintenance windows have come.

Unlike a lease, an end is a date: it does not move, and an outage counts towards it. But a clock can step. So
an end must also have been waited for in steady time, a server's own count of seconds, which never steps.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from slotwise.state.fleet import Fleet

_ROUNDING_SECONDS = 1  # An end is rounded down to a second.
_LONGEST_OUTAGE = timedelta(weeks=1)  # A longer gap between two servers' runs is taken for a wrong clock.


class _EndTimer(NamedTuple):
    """An end is `due` at so many steady seconds. At `surely_due` it has come, whichever clock is right."""

    until: datetime
    term_seconds: int
    due: float
    surely_due: float


class EndTimers:
    """One server's timers for all ends. They start at `steady_seconds`, when the clock read `now`.

    Only the clock can say how long no server ran, so it is believed about the ends that are already there.
    """

    def __init__(
        self, fleet: Fleet, steady_seconds: float, now: datetime, last_served_at: datetime | None
    ) -> None:
        self._timers: dict[str, _EndTimer] = {}
        self._synced_at = steady_seconds
        self.sync_with(fleet, steady_seconds)
        if now - (last_served_at or now) <= _LONGEST_OUTAGE:
            self._timers = {
                uuid: timer._replace(due=min(timer.due, steady_seconds + (timer.until - now).total_seconds()))
                for uuid, timer in self._timers.items()
            }

    def sync_with(self, fleet: Fleet, steady_seconds: float) -> None:
        """Match the timers to the fleet. A new end runs its whole term, whichever clock set it."""
        previous, self._timers = self._timers, {}
        for uuid, until, term_seconds in _ends(fleet):
            timer = previous.get(uuid)
            if timer is None or (timer.until, timer.term_seconds) != (until, term_seconds):
                due = self._synced_at + term_seconds - _ROUNDING_SECONDS
                timer = _EndTimer(until, term_seconds, due, due)
            self._timers[uuid] = timer
        self._synced_at = steady_seconds

    def due_ends(self, now: datetime, *, is_clock_disputed: bool) -> dict[str, datetime]:
        """Return the ends that have come both by the clock and in steady time, by their owners' uuids."""
        return {
            uuid: timer.until
            for uuid, timer in self._timers.items()
            if timer.until <= now
            and (timer.surely_due if is_clock_disputed else timer.due) <= self._synced_at
        }

    def time_for(self, uuid: str | None, now: datetime) -> datetime:
        """Return `now`, or the time by an end's own steady count if the clock has run ahead of that."""
        if uuid not in self._timers:
            return now
        timer = self._timers[uuid]
        return min(now, timer.until - timedelta(seconds=timer.due - self._synced_at))


def _ends(fleet: Fleet) -> Iterator[tuple[str, datetime, int]]:
    """Yield the uuid of all that has an end, that end, and how far off it was when it was set."""
    for uuid in fleet.end_times:
        if (lifetime := fleet.consumers[uuid].lifetime).until:
            yield uuid, lifetime.until, lifetime.term_seconds
    for uuid, record in (fleet.reservations | fleet.windows).items():
        yield uuid, record.until, int((record.until - record.created_at).total_seconds())
