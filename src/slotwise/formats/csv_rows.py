"""Splits a CSV file into rows, as spreadsheets save it."""

import csv
from collections.abc import Iterator

from slotwise.model.errors import BadInput

_IGNORED_LINE_STARTS = ("#", "sep=")  # These begin a comment, and a hint that is meant for Excel.
_DELIMITERS = ",;\t"
# This is enough to pass the first column's name. The sniffer's time grows steeply with a run of quotes.
_SNIFFED_CHARACTERS = 80


def split_csv(text: str, source: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the trimmed cells of each row that is neither blank nor a comment."""
    # An ignored line becomes a blank line, so that the lines after it keep their numbers.
    lines = [
        "\n" if line.startswith(_IGNORED_LINE_STARTS) else line for line in text.splitlines(keepends=True)
    ]
    first_line = next((line for line in lines if line.strip()), "")
    reader = csv.reader(lines, delimiter=_sniff_delimiter(first_line), skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise BadInput(f"{source}:{reader.line_num}: {error}. Check its quotes.") from None


def _sniff_delimiter(header: str) -> str:
    """Return the delimiter of a header line. Other rows would mislead, since a need may hold commas."""
    try:
        return csv.Sniffer().sniff(header[:_SNIFFED_CHARACTERS], _DELIMITERS).delimiter
    except csv.Error:  # A header of one column has no delimiter.
        return csv.excel.delimiter
