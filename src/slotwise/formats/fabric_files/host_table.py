"""Reads a fabric from CSV: a column of hosts, and then a column for each level, the widest first."""

import re
from itertools import pairwise

from slotwise.formats.csv_rows import split_csv
from slotwise.formats.fabrics import read_levels
from slotwise.formats.fields import Field, quoted
from slotwise.model import limits
from slotwise.model.errors import BadInput
from slotwise.model.fabric_imports import Layout
from slotwise.model.fabrics import Levels
from slotwise.model.summaries import list_some

_HOST_HEADING = re.compile(r"(host|node|server)s?([ _-]?name)?|name", re.IGNORECASE)


def read_host_table(text: str, source: str) -> Layout:
    rows = split_csv(text, source)
    line_number, header = next(rows, (1, [""]))
    levels = _read_header(header, f"{source}:{line_number}")
    domains_by_host: dict[str, tuple[str | None, ...]] = {}
    for line_number, cells in rows:
        if cells == header:  # Files that were joined repeat it.
            continue
        host, domains = _read_row(cells, levels, f"{source}:{line_number}")
        if domains_by_host.setdefault(host, domains) != domains:
            raise BadInput(f"{source}:{line_number}: an earlier row puts {quoted(host)} elsewhere. Keep one.")
        if len(domains_by_host) > limits.HOSTS_IN_A_FILE:
            break  # The caller refuses it.
    with_gaps = [
        host
        for host, domains in domains_by_host.items()
        if any(narrower and not wider for wider, narrower in pairwise(domains))
    ]
    note = f"A host with an empty cell shares no domain at any narrower level: {list_some(with_gaps)}."
    return Layout(levels, domains_by_host, (note,) if with_gaps else ())


def _read_header(cells: list[str], place: str) -> Levels:
    """Return the levels. Without the check of its first cell, a row of data could pass for the header."""
    names = [cell.lower() for cell in cells[1:]]
    while names and not names[-1]:
        names.pop()
    if not (_HOST_HEADING.fullmatch(cells[0]) and names):
        raise BadInput(
            f"{place}: is no line of a topology.conf, of plain ibnetdiscover's output, or of a CSV header. "
            "Begin CSV with a line like host,spine,leaf."
        )
    if "" in names:
        raise BadInput(f"{place}: column {names.index('') + 2} has no name. Name its level, or remove it.")
    return read_levels(Field(names, place))


def _read_row(cells: list[str], levels: Levels, place: str) -> tuple[str, tuple[str | None, ...]]:
    host, *values = cells
    if not host:
        raise BadInput(f"{place}: names no host. Fill in its first cell, or remove the row.")
    if any(values[len(levels) :]):
        raise BadInput(f"{place}: has more cells than there are columns. Quote any that has a comma.")
    if len(values) < len(levels):  # A file that was cut short must not remove labels.
        raise BadInput(f"{place}: has no cell for {levels[len(values)]}. Add one, even if it is empty.")
    domains = (Field(value, place).text() if value else None for value in values[: len(levels)])
    return Field(host, place).text(), tuple(domains)
