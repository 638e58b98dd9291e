"""Expands Slurm's hostlists, such as `gpu[01-16,20],rack[1-2]n[1-4]`."""

import re
from itertools import product
from math import prod

from slotwise.formats.fields import quoted
from slotwise.model import limits
from slotwise.model.errors import BadInput

_PATTERN = re.compile(r"(?:[^\[\],\s]|\[[^\[\]]*+\])++|(?P<stray_bracket>[\[\]])")
_BRACKETS = re.compile(r"\[(.*?)\]")
_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?", re.ASCII)

_PaddedRange = tuple[range, int]
"""Some numbers, and the width to which zeros pad them."""


def expand_hostlist(hostlist: str, place: str, most_names: int) -> list[str]:
    """Return the names of a hostlist. They are counted first, so that too many are never built."""
    names: list[str] = []
    for pattern in _PATTERN.finditer(hostlist):
        if pattern["stray_bracket"]:
            raise BadInput(
                f"{place}: {quoted(hostlist)} has a bracket without its pair. Write it like gpu[1-4]."
            )
        # Brackets and commas give lower bounds, so that a huge pattern is refused before it is read.
        _check_size(pattern[0], place, pattern[0].count("["), most_names - len(names) - pattern[0].count(","))
        parts = _BRACKETS.split(pattern[0])
        texts, brackets = parts[::2], [_read_ranges(ranges, place) for ranges in parts[1::2]]
        length = sum(map(len, texts)) + sum(map(_widest, brackets))
        count = prod(sum(len(numbers) for numbers, _ in ranges) for ranges in brackets)
        _check_size(pattern[0], place, length, most_names - len(names) - count)
        endings = (
            [f"{number:0{width}}{text}" for numbers, width in ranges for number in numbers]
            for ranges, text in zip(brackets, texts[1:], strict=True)
        )
        names += map("".join, product(texts[:1], *endings))
    return names


def _check_size(pattern: str, place: str, name_length: int, names_left: int) -> None:
    if name_length > limits.FABRIC_NAME:
        raise BadInput(
            f"{place}: {quoted(pattern)} is over {limits.FABRIC_NAME} characters long. Shorten it."
        )
    if names_left < 0:
        raise BadInput(
            f"{place}: {quoted(pattern)} takes the file over {limits.FABRIC_LINKS:,} names, "
            "which is the limit. Check its ranges."
        )


def _read_ranges(text: str, place: str) -> list[_PaddedRange]:
    """Read what is between brackets. As in Slurm, a range's first number sets the width of them all."""
    ranges = []
    for piece in text.split(","):
        match = _RANGE.fullmatch(piece.strip())
        if not match or not (numbers := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise BadInput(
                f"{place}: {quoted(piece)} is no rising range of numbers. Write it like [01-16,20]."
            )
        ranges.append((numbers, len(match[1])))
    return ranges


def _widest(ranges: list[_PaddedRange]) -> int:
    return max(max(width, len(str(numbers[-1]))) for numbers, width in ranges)
