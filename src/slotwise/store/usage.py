"""Appends to and sums the table of usage, which has a row for each period that has ended."""

from collections.abc import Generator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import sqlalchemy as sa

from slotwise.model.usage import HeldUnits, PeriodGroup, UsagePeriod, UsageQuery, to_milliseconds
from slotwise.store.damage import Damaged
from slotwise.store.schema import head, usage
from slotwise.store.statement_runners import StatementRunner

_ROWS_AT_A_TIME = 1000
_APPEND = sa.insert(usage)
_decode_labels = msgspec.json.Decoder(dict[str, str]).decode
_decode_units = lru_cache(4096)(msgspec.json.Decoder(HeldUnits).decode)


def append(runner: StatementRunner, periods: Sequence[UsagePeriod], revision: int) -> None:
    """Store the periods that the commit of this revision ends."""
    rows = [
        {
            "ended": period.ended,
            "revision": revision,
            "position": position,
            "started": period.started,
            "project": period.project,
            "claim": period.claim,
            "uuid": period.uuid,
            "labels": msgspec.json.encode(period.labels).decode(),
            "units": msgspec.json.encode(period.units).decode(),
        }
        for position, period in enumerate(periods)
    ]
    runner.execute_many(_APPEND, rows)


def check_row(row: Any) -> None:
    """Raise if a row cannot be decoded, or does not end after it starts."""
    _decode_labels(row.labels)
    _decode_units(row.units)
    if row.ended <= row.started:
        raise Damaged(f"a period of usage of claim {row.claim} does not end after it starts")


def counted_since(connection: sa.Connection) -> int | None:
    """Return when an older ledger began to count usage, or None for one that always has."""
    milliseconds: int | None = connection.scalar(sa.select(head.c.usage_since))
    return milliseconds


def read_groups(
    connection: sa.Connection, query: UsageQuery, revision: int
) -> Generator[PeriodGroup, None, None]:
    """Yield the periods that had ended by this revision, cut to the query's time and grouped.

    The database does the grouping, so a million periods of a few kinds come back as a few rows.
    """
    label_keys = sorted(query.label_keys)
    statement = _select_groups(query, revision, label_keys, is_sqlite=connection.dialect.name == "sqlite")
    is_by_all_labels = "label" in query.by
    with connection.execute(statement.execution_options(yield_per=_ROWS_AT_A_TIME)) as rows:
        for count, first_ms, last_ms, first, last, units, project, claim, uuid, *values in map(tuple, rows):
            if is_by_all_labels:
                labels = tuple(_decode_labels(values[0]).items())
            else:
                labels = tuple([label for label in zip(label_keys, values, strict=True) if label[1]])
            # PostgreSQL's sums are decimals.
            sums = count, int(first_ms), int(last_ms)
            yield PeriodGroup(project, claim, uuid, labels, _decode_units(units), first, last, *sums)


def _select_groups(
    query: UsageQuery, revision: int, label_keys: Sequence[str], *, is_sqlite: bool
) -> sa.Select[Any]:
    """Build the query for `read_groups`. It groups only by what is asked for, since each key costs time."""
    least, greatest = (sa.func.min, sa.func.max) if is_sqlite else (sa.func.least, sa.func.greatest)
    start, end, interval_ms = (
        sa.literal(milliseconds, sa.BigInteger)
        for milliseconds in (to_milliseconds(query.start), to_milliseconds(query.end), query.interval_ms)
    )
    began_ms = greatest(usage.c.started, start, type_=sa.BigInteger) - start
    ended_ms = least(usage.c.ended, end, type_=sa.BigInteger) - start
    first_ms = ended_ms - began_ms
    last_ms: sa.ColumnElement[int] = sa.literal_column("0")
    keys: dict[str, sa.ColumnElement[Any]] = {}
    if query.every_seconds:
        first, last = began_ms // interval_ms, (ended_ms - 1) // interval_ms
        first_ms = least(ended_ms, (first + 1) * interval_ms, type_=sa.BigInteger) - began_ms
        last_ms = sa.case((last > first, ended_ms - last * interval_ms), else_=0)
        keys |= {"first": first, "last": last}
    if "claim" in query.by:
        keys |= {"uuid": usage.c.uuid, "claim": usage.c.claim}
    if "project" in query.by:
        keys["project"] = usage.c.project
    labels = sa.type_coerce(usage.c.labels, sa.JSON) if is_sqlite else sa.cast(usage.c.labels, sa.JSON)
    values = [usage.c.labels] if "label" in query.by else [labels[key].as_string() for key in label_keys]
    label_columns = {f"label{number}": value for number, value in enumerate(values)}
    keys |= {"units": usage.c.units, **label_columns}
    columns = {"first_ms": first_ms, "last_ms": last_ms, **keys}
    # PostgreSQL can group by an expression that has parameters only under a subquery's name for it.
    periods = (
        sa.select(*(column.label(name) for name, column in columns.items()))
        .where(usage.c.ended > start, usage.c.started < end, usage.c.revision <= revision)
        .where(sa.true() if query.project is None else usage.c.project == query.project)
        .subquery()
    )
    return sa.select(
        sa.func.count(),
        sa.func.sum(periods.c.first_ms),
        sa.func.sum(periods.c.last_ms),
        *(periods.c.get(name, sa.literal_column("0")) for name in ("first", "last")),
        *(periods.c.get(name, sa.null()) for name in ("units", "project", "claim", "uuid", *label_columns)),
    ).group_by(*(periods.c[name] for name in keys))
