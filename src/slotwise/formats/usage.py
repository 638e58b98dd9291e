"""Reads a query for usage, and lays its answer out as a table or as CSV."""

import csv
import re
from collections.abc import Callable
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal
from operator import attrgetter
from types import SimpleNamespace

from slotwise.formats.claim_labels import read_label_key
from slotwise.formats.fields import Field, quoted, suggestion
from slotwise.formats.names import read_class
from slotwise.formats.times import read_duration, read_time
from slotwise.model import limits
from slotwise.model.usage import (
    DIMENSIONS,
    LABEL_PREFIX,
    Usage,
    UsageQuery,
    UsageRow,
    format_labels,
    to_milliseconds,
)

_NOT_TEXT_IN_A_SPREADSHEET = re.compile(
    r"""
    [-+=@\#\uff0b\uff0d\uff1d\uff20] .*  # A formula or an error, also with a full-width sign.
    | ' .*  # An apostrophe gets another, so that a program can always take one off.
    | true | false
    | (?= .*\d) (?:  # A number, a date or a time.
        [\d\s.,:/%$€£()+-] | (?<=\d)[etz] | [ap]m
        | (?: jan | feb | mar | apr | may | jun | jul | aug | sep | oct | nov | dec) [a-z]{0,6}+
    )++
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def read_usage_query(
    parameter: Callable[[str], Field], now: datetime, zone: tzinfo, project: str | None
) -> UsageQuery:
    """Read a query from its parameters, which are named as in the API.

    It ends no later than now, and by default begins with the month, in `zone`, of its last moment.
    """
    start_field, end_field = parameter("from"), parameter("to")
    end = min(read_time(end_field, now, zone, allow_age=True), now) if end_field else now
    if end.year < 1971:
        raise end_field.error(f"{quoted(end_field.value)} is too long ago. Give a later time.")
    start = read_time(start_field, now, zone, allow_age=True) if start_field else _month_start(end, zone)
    if to_milliseconds(start) >= to_milliseconds(end):
        limit = "now" if end == now else "the end"
        raise start_field.error(f"{quoted(start_field.value)} is not before {limit}. Give an earlier time.")
    every_seconds = read_duration(parameter("every")) if parameter("every") else None
    if every_seconds and (end - start).total_seconds() > every_seconds * limits.USAGE_INTERVALS:
        raise parameter("every").error(
            f"cuts that time into over {limits.USAGE_INTERVALS:,} intervals. Give a longer one."
        )
    resource_class = read_class(parameter("class")) if parameter("class") else None
    return UsageQuery(start, end, _read_dimensions(parameter("by")), every_seconds, project, resource_class)


def _month_start(end: datetime, zone: tzinfo) -> datetime:
    """Return the last start of a month in `zone` that is before `end`. No zone is a day ahead of UTC."""
    day = timedelta(days=1)
    start = datetime((end + day).year, (end + day).month, 1, tzinfo=zone)
    return start if to_milliseconds(start) < to_milliseconds(end) else (start - day).replace(day=1)


def _read_dimensions(field: Field) -> tuple[str, ...]:
    """Read dimensions, with commas between them.

    Units of two classes cannot be added, and a claim's name means nothing without its project, so both of
    those are put in.
    """
    words = [word.strip() for item in field.items() for word in item.text().split(",") if word.strip()]
    dimensions = []
    for word in words or ["project"]:
        if word.lower().startswith(LABEL_PREFIX):
            key = Field(word[len(LABEL_PREFIX) :], field.source, field.parent, field.key)
            dimensions.append(LABEL_PREFIX + read_label_key(key))
        elif word.lower() in DIMENSIONS:
            dimensions.append(word.lower())
        else:
            raise field.error(
                f"{quoted(word)} is unknown. {suggestion(word.lower(), DIMENSIONS)}"
                f"Use: {', '.join(DIMENSIONS)}, or {LABEL_PREFIX}KEY for one label."
            )
    if len(set(dimensions)) > limits.LABELS:
        raise field.error(f"has over {limits.LABELS} dimensions. Use fewer.")
    if "claim" in dimensions and "project" not in dimensions:
        dimensions.insert(dimensions.index("claim"), "project")
    if "class" not in dimensions:
        parts_of_a_class = (place for place, name in enumerate(dimensions) if name in ("type", "model"))
        dimensions.insert(next(parts_of_a_class, len(dimensions)), "class")
    return tuple(dict.fromkeys(dimensions))


def usage_columns(usage: Usage) -> dict[str, Callable[[UsageRow], str | None]]:
    """Return the columns that tell rows of one interval apart, each by name with what gives its cell."""
    columns: dict[str, Callable[[UsageRow], str | None]] = {}
    for name in usage.by:
        if name.startswith(LABEL_PREFIX):
            columns[name] = _label_cell(name.removeprefix(LABEL_PREFIX))
        elif name == "label":
            columns[name] = lambda row: format_labels(row.labels)
        else:
            columns[name] = attrgetter("resource_class" if name == "class" else name)
        if name == "claim":  # A name can be used again.
            columns["uuid"] = attrgetter("uuid")
    return columns


def _label_cell(key: str) -> Callable[[UsageRow], str | None]:
    return lambda row: row.labels.get(key)


def usage_csv(usage: Usage, format_time: Callable[[datetime], str]) -> str:
    """Return usage as CSV, in which no user's text turns into a formula, a number or a date."""
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append), quoting=csv.QUOTE_NONNUMERIC)
    columns = usage_columns(usage)
    writer.writerow(["from", "to", *columns, "unit_hours", "unit_seconds"])
    for row in usage.rows:
        texts = (_as_text(cell(row) or "") for cell in columns.values())
        amounts = Decimal(f"{row.unit_hours:.6f}"), Decimal(f"{row.unit_seconds:.3f}")
        writer.writerow([format_time(row.start), format_time(row.end), *texts, *amounts])
    return "".join(lines)


def _as_text(cell: str) -> str:
    return f"'{cell}" if _NOT_TEXT_IN_A_SPREADSHEET.fullmatch(cell.strip()) else cell
