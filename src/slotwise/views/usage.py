"""Adds periods of usage up into the rows that a query asks for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import pairwise

from slotwise.model import limits
from slotwise.model.errors import BadInput
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.providers import Provider
from slotwise.model.usage import (
    PeriodGroup,
    Usage,
    UsageQuery,
    UsageRow,
    from_milliseconds,
    held_units,
    period_until,
    to_milliseconds,
)

_RowKey = tuple[str, str, str, tuple[tuple[str, str], ...], str, str, str]
"""A project, claim, uuid, labels, class, type and model. What is absent is empty, so that keys sort."""


def open_periods(
    query: UsageQuery, claims: Iterable[Consumer], providers: Mapping[str, Provider]
) -> Iterator[PeriodGroup]:
    """Yield the part of each claim's open period that the query covers, as a group of one."""
    start, end, interval_ms = to_milliseconds(query.start), to_milliseconds(query.end), query.interval_ms
    is_by_claim, label_keys = "claim" in query.by, query.label_keys
    for claim in claims:
        if query.project not in (None, claim.project):
            continue
        if (period := period_until(claim, held_units(claim, providers), end)) is None:
            continue
        began_ms, ended_ms = max(period.started - start, 0), end - start
        first, last = began_ms // interval_ms, (ended_ms - 1) // interval_ms
        yield PeriodGroup(
            claim.project if "project" in query.by else None,
            claim.name if is_by_claim else None,
            claim.uuid if is_by_claim else None,
            tuple([label for label in claim.labels.items() if "label" in query.by or label[0] in label_keys]),
            period.units,
            first,
            last,
            periods=1,
            first_ms=min(ended_ms, (first + 1) * interval_ms) - began_ms,
            last_ms=ended_ms - last * interval_ms if last > first else 0,
        )


def sum_usage(query: UsageQuery, groups: Iterable[PeriodGroup], counted_since_ms: int | None) -> Usage:
    """Return the query's answer, by interval and then by name. Too many rows are refused."""
    start, end, interval_ms = to_milliseconds(query.start), to_milliseconds(query.end), query.interval_ms
    bounds = [from_milliseconds(moment) for moment in (*range(start, end, interval_ms), end)]
    rows = tuple(
        _row(bounds[interval], bounds[interval + 1], key, unit_ms)
        for (interval, key), unit_ms in sorted(_unit_milliseconds(query, groups).items())
    )
    counted_since = None
    if counted_since_ms is not None and counted_since_ms > start:
        counted_since = from_milliseconds(counted_since_ms)
    return Usage(bounds[0], bounds[-1], query.by, rows, counted_since)


def _row(start: datetime, end: datetime, key: _RowKey, unit_ms: int) -> UsageRow:
    project, claim, uuid, labels, resource_class, unit_type, model = key
    return UsageRow(
        start,
        end,
        resource_class,
        unit_seconds=unit_ms / 1000,
        unit_hours=unit_ms / 3_600_000,
        project=project or None,
        claim=claim or None,
        uuid=uuid or None,
        labels=dict(labels),
        type=unit_type or None,
        model=model or None,
    )


def _unit_milliseconds(query: UsageQuery, groups: Iterable[PeriodGroup]) -> dict[tuple[int, _RowKey], int]:
    """Sum the groups by interval and key.

    For the intervals that a group lasts through, only the rise and the fall of its units are noted, so a
    long period costs no more than a short one.
    """
    totals: defaultdict[tuple[int, _RowKey], int] = defaultdict(int)
    rises: defaultdict[_RowKey, defaultdict[int, int]] = defaultdict(lambda: defaultdict(int))
    is_by_type, is_by_model = "type" in query.by, "model" in query.by
    for group in groups:
        owner = group.project or "", group.claim or "", group.uuid or "", group.labels
        for resource_class, unit_type, model, amount in group.units:
            if query.resource_class not in (None, resource_class):
                continue
            key = *owner, resource_class, unit_type if is_by_type else "", model if is_by_model else ""
            totals[group.first_interval, key] += amount * group.first_ms
            if group.last_interval > group.first_interval:
                totals[group.last_interval, key] += amount * group.last_ms
                rises[key][group.first_interval + 1] += amount * group.periods
                rises[key][group.last_interval] -= amount * group.periods
        _require_few_rows(len(totals))
    for key, rise_by_interval in rises.items():
        held = 0
        for first, after_last in pairwise(sorted(rise_by_interval)):
            held += rise_by_interval[first]
            for interval in range(first, after_last) if held else ():
                totals[interval, key] += held * query.interval_ms
        _require_few_rows(len(totals))
    return totals


def _require_few_rows(count: int) -> None:
    if count > limits.USAGE_ROWS:
        raise BadInput(
            f"That usage has over {limits.USAGE_ROWS:,} rows. Ask for one project or one class, for a "
            "shorter time, or by fewer dimensions."
        )
