"""Reads a fabric from CSV: a column of hosts, and a column for each level, the widest first."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from slotwise.formats.csv_rows import split_csv
from slotwise.formats.fabrics import read_levels
from slotwise.formats.fields import Field, quoted
from slotwise.model import limits
from slotwise.model.errors import BadInput
from slotwise.model.fabric_imports import Layout
from slotwise.model.summaries import list_some

_HOST_HEADING = re.compile(r"(host|node|server)s?([ _-]?name)?|name", re.IGNORECASE)


class _Columns(NamedTuple):
    """The positions of the hosts' column and of each level's."""

    host: int
    levels: dict[str, int]


def read_host_table(text: str, source: str) -> Layout:
    rows = split_csv(text, source)
    line_number, header = next(rows, (1, []))
    columns = _read_header(header, f"{source}:{line_number}")
    domains_by_host: dict[str, tuple[str | None, ...]] = {}
    for line_number, cells in rows:
        if cells == header:  # Files that were joined repeat it.
            continue
        host, domains = _read_row(cells, columns, f"{source}:{line_number}")
        if domains_by_host.setdefault(host, domains) != domains:
            raise BadInput(f"{source}:{line_number}: an earlier row puts {quoted(host)} elsewhere. Keep one.")
        if len(domains_by_host) > limits.HOSTS_IN_A_FILE:
            break  # The caller refuses it.
    levels = tuple(columns.levels)
    return Layout(levels, domains_by_host, tuple(_write_notes(Layout(levels, domains_by_host))))


def _read_header(cells: list[str], place: str) -> _Columns:
    """Find the columns. One must be headed as the hosts', or a row of data could pass for the header."""
    host = next((column for column, cell in enumerate(cells) if _HOST_HEADING.fullmatch(cell)), None)
    level_columns = [column for column, cell in enumerate(cells) if cell and column != host]
    if host is None or not level_columns:
        raise BadInput(
            f"{place}: is no CSV header, and the file is no topology.conf or plain output of ibnetdiscover. "
            "Begin CSV with a line like host,spine,leaf, and remove any title above it."
        )
    levels = read_levels(Field([cells[column].lower() for column in level_columns], place))
    return _Columns(host, dict(zip(levels, level_columns, strict=True)))


def _read_row(cells: list[str], columns: _Columns, place: str) -> tuple[str, tuple[str | None, ...]]:
    named_columns = {columns.host, *columns.levels.values()}
    if any(cell for column, cell in enumerate(cells) if column not in named_columns):
        raise BadInput(
            f"{place}: has a cell under no heading. Name its column, or quote a cell with a comma."
        )
    if len(cells) <= max(named_columns):  # A file that was cut short must not remove labels.
        raise BadInput(f"{place}: has too few cells. Give one for each column, even if it is empty.")
    if not cells[columns.host]:
        raise BadInput(f"{place}: names no host. Fill that in, or remove the row.")
    domains = (Field(cells[column] or None, place).optional_text() for column in columns.levels.values())
    return Field(cells[columns.host], place).text(), tuple(domains)


def _write_notes(layout: Layout) -> Iterator[str]:
    """Point out what is valid, but is likely a mistake."""
    with_gaps = [
        host
        for host, domains in layout.domains_by_host.items()
        if any(narrower and not wider for wider, narrower in pairwise(domains))
    ]
    if with_gaps:
        yield f"A host with an empty cell shares no domain at any narrower level: {list_some(with_gaps)}."
    for depth, (wider, narrower) in enumerate(pairwise(layout.levels)):
        pairs = {domains[depth : depth + 2] for domains in layout.domains_by_host.values()}
        if len(pairs) == len({first for first, _ in pairs}) > len({second for _, second in pairs}):
            yield f"Each {wider} lies in one {narrower}. If {narrower} is wider, put its column first."
