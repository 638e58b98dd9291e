"""Lays out spans of time as bars on one axis, in percent of its width."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from slotwise.model.bookings import FOREVER

_HOUR, _DAY = 3600, 86400
_TICK_SECONDS = (
    *(900, 1800, _HOUR, 2 * _HOUR, 3 * _HOUR, 6 * _HOUR, 12 * _HOUR),
    *(days * _DAY for days in (1, 2, 4, 7, 14, 28, 56, 91, 182, 364, 1092)),
)
_MOST_TICKS = 5  # Their labels must fit side by side on a phone.
_SHORTEST_AXIS = timedelta(hours=1)
_LEAST_WIDTH = 0.8  # A short span on a long axis must still be seen.
_LABEL_MARGIN = 7  # A label that is nearer to an edge would be cut off.


class TimeBar(NamedTuple):
    left: float
    width: float


class Tick(NamedTuple):
    left: float
    label: str


class TimeAxis(NamedTuple):
    start: datetime
    end: datetime

    def bar(self, starts_at: datetime, until: datetime) -> TimeBar:
        """Return the part of a span that is on the axis."""
        left = min(self._percent(starts_at), 100 - _LEAST_WIDTH)
        return TimeBar(left, max(self._percent(until) - left, _LEAST_WIDTH))

    def ticks(self) -> list[Tick]:
        """Return a few round times, in UTC."""
        first, last = int(self.start.timestamp()), int(self.end.timestamp())
        step = next((each for each in _TICK_SECONDS if last - first <= each * _MOST_TICKS), _TICK_SECONDS[-1])
        moments = (datetime.fromtimestamp(at, UTC) for at in range(first - first % step + step, last, step))
        ticks = (Tick(self._percent(moment), _tick_label(moment, step)) for moment in moments)
        return [tick for tick in ticks if _LABEL_MARGIN <= tick.left <= 100 - _LABEL_MARGIN]

    def _percent(self, moment: datetime) -> float:
        return min(max(100 * ((moment - self.start) / (self.end - self.start)), 0), 100)


def axis_for(spans: Sequence[tuple[datetime, datetime]], now: datetime) -> TimeAxis:
    """Return an axis from now to a little past the last time in the spans. A span may last `FOREVER`."""
    latest = max((time for span in spans for time in span if time != FOREVER), default=now)
    return TimeAxis(now, now + max((latest - now) * 1.1, _SHORTEST_AXIS))


def _tick_label(moment: datetime, step_seconds: int) -> str:
    if step_seconds >= 91 * _DAY:
        return f"{moment:%b %Y}"
    return f"{moment:%H:%M}" if moment.hour or moment.minute else f"{moment.day} {moment:%b}"
