"""Reads a trace of requests for the simulator: a list in YAML or JSON, or a CSV file with one to a row."""

from collections.abc import Iterator
from itertools import zip_longest

from slotwise.formats.csv_rows import split_csv
from slotwise.formats.fields import Field
from slotwise.formats.requests import RULE_KINDS, read_request
from slotwise.formats.shorthand import needs_document, rule_document
from slotwise.formats.syntax import decode_text, parse_file
from slotwise.formats.times import read_duration
from slotwise.model import limits
from slotwise.model.errors import BadInput
from slotwise.model.traces import Arrival

_ARRIVAL_KEYS = ("at", "duration", "name", "note")  # A row's `duration` is how long it really stays.


def read_trace(data: bytes, source: str) -> dict[str, Arrival]:
    """Read a trace, and return each arrival under a label that finds it in the file, such as `line 7`.

    A row without an `at` arrives a second after the row before it, or at 0 if it is the first.
    """
    is_csv = source.lower().endswith((".csv", ".tsv"))
    rows = _parse_csv_rows(data, source) if is_csv else _parse_list_rows(data, source)
    arrivals: dict[str, Arrival] = {}
    at = -1
    for label, row in rows:
        if len(arrivals) == limits.ARRIVALS:
            raise BadInput(f"{source}: has over {limits.ARRIVALS:,} requests, which is the limit. Split it.")
        at = _read_seconds(row["at"]) if row["at"] else at + 1
        duration = _read_seconds(row["duration"]) if row["duration"] else None
        arrivals[label] = Arrival(at, duration, read_request(row, caller_keys=_ARRIVAL_KEYS))
    if not arrivals:
        raise BadInput(f"{source}: has no requests. Give each `needs`, and perhaps `at` and `duration`.")
    return arrivals


def _read_seconds(field: Field) -> int:
    """Read a duration that may also be zero."""
    return 0 if field.text().strip() in ("0", "0s") else read_duration(field)


def _parse_list_rows(data: bytes, source: str) -> Iterator[tuple[str, Field]]:
    """Yield the label and the document of each item of a YAML or JSON list."""
    document = Field(parse_file(data, source), source)
    for number, item in enumerate(document.items(limits.ARRIVALS), 1):
        label = f"item {number} on line {item.line}" if item.line else f"item {number}"
        yield label, item


def _parse_csv_rows(data: bytes, source: str) -> Iterator[tuple[str, Field]]:
    """Yield the label and the document of each row of a CSV file, whose first row names the columns."""
    columns = None
    for line_number, cells in split_csv(decode_text(data, source), source):
        place = f"{source}:{line_number}"
        if columns is None:
            columns = _read_header(cells, place)
            continue
        cell_by_column = {column: cell for column, cell in zip_longest(columns, cells, fillvalue="") if cell}
        if "" in cell_by_column:
            raise BadInput(f"{place}: has more cells than there are columns. Quote any that has a comma.")
        yield f"line {line_number}", _expand_row(cell_by_column, place)


def _read_header(cells: list[str], place: str) -> list[str]:
    """Return the names of the columns in lower case. A column may lack a name if all its cells are empty."""
    columns = [cell.lower() for cell in cells]
    if "needs" not in columns and "profile" not in columns:
        raise BadInput(f"{place}: names no column `needs`. Begin with a line like at,duration,needs.")
    named_columns = [column for column in columns if column]
    if len(set(named_columns)) < len(named_columns):
        raise BadInput(f"{place}: names a column twice. Keep one.")
    return columns


def _expand_row(cell_by_column: dict[str, str], place: str) -> Field:
    """Return a CSV row as the document of a request, with the shorthand of its needs and rules expanded."""
    try:
        needs = needs_document(cell_by_column.get("needs", "").split())
    except BadInput as error:
        raise BadInput(f"{place}: {error.detail}") from None
    rules = [
        rule_document(kind, word) for kind in RULE_KINDS for word in cell_by_column.pop(kind, "").split()
    ]
    return Field({"rules": rules, **cell_by_column, "needs": needs}, place)
