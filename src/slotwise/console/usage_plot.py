"""Lays usage out as a stacked bar for each interval. Lengths are percentages of the plot."""

import math
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from slotwise.model.usage import Usage, UsageRow

_MOST_BARS = 100
_NAMED_SERIES = 5  # The stylesheet has a texture for so many, and one more for all the others.
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_INTERVALS = (1, 10, _MINUTE, 10 * _MINUTE, _HOUR, 6 * _HOUR, _DAY, 7 * _DAY)


class BarPart(NamedTuple):
    series: int
    """Its position in the plot's `series`."""
    units: float
    """How many were held, on average."""
    top: float
    height: float


class UsageBar(NamedTuple):
    start: datetime
    left: float
    width: float
    parts: list[BarPart]


class UsagePlot(NamedTuple):
    series: list[str]
    bars: list[UsageBar]
    peak: float
    """The units of the highest bar, which reaches the top."""


def interval_seconds(span: timedelta) -> int:
    """Return the shortest round interval that cuts a span into few enough bars."""
    shortest = span.total_seconds() / _MOST_BARS
    return next((seconds for seconds in _INTERVALS if seconds >= shortest), math.ceil(shortest / _DAY) * _DAY)


def plot_usage(usage: Usage, series_of: Callable[[UsageRow], str]) -> UsagePlot:
    """Plot the usage of one class. A bar is the units held on average, so a short last one is no lower."""
    totals: defaultdict[str, float] = defaultdict(float)
    for row in usage.rows:
        totals[series_of(row)] += row.unit_seconds
    named = sorted(totals, key=lambda name: (-totals[name], name))[:_NAMED_SERIES]
    positions = {name: position for position, name in enumerate(named)}
    stacks: defaultdict[tuple[datetime, datetime], defaultdict[int, float]]
    stacks = defaultdict(lambda: defaultdict(float))
    for row in usage.rows:
        units = row.unit_seconds / (row.end - row.start).total_seconds()
        stacks[row.start, row.end][positions.get(series_of(row), len(named))] += units
    peak, span = max((sum(stack.values()) for stack in stacks.values()), default=0), usage.end - usage.start
    bars = []
    for (start, end), stack in stacks.items():
        parts, top = [], 100.0
        for series, units in sorted(stack.items()):
            top -= (height := 100 * units / peak)
            parts.append(BarPart(series, units, max(top, 0), height))
        bars.append(
            UsageBar(start, 100 * ((start - usage.start) / span), 100 * ((end - start) / span), parts)
        )
    others = len(totals) - len(named)
    return UsagePlot([*named, f"{others:,} more"] if others else named, bars, peak)
