"""What all lists share: one way to search, and one order for names."""

import re
from collections.abc import Iterable
from functools import lru_cache

_TERM = re.compile(r'(?:([^\s="]+)=)?(?:"([^"]*)"?|([^\s"]*))')
_STRAIGHT_QUOTES = str.maketrans("\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}", '""')
_MAX_TERMS = 32
# PCI addresses and UUIDs are hexadecimal and of one length, so they are in order as they stand.
_HEXADECIMAL_OR_NUMBER = re.compile(
    r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(\d+)"
)
_NUMBER_DIGITS = 20


class Search:
    """What was typed into a list's search box. An item must match every term, in any case.

    A word is found anywhere in any value. `"word"` must be a whole value, and `key=word` that key's.
    """

    def __init__(self, typed: str) -> None:
        terms = _TERM.findall(typed.translate(_STRAIGHT_QUOTES).lower())
        self._needles = [_needle(*term) for term in terms if any(term)][:_MAX_TERMS]

    def __bool__(self) -> bool:
        return bool(self._needles)

    def matches(self, text: str) -> bool:
        """Return whether an item matches, given what `searchable` made of it."""
        return all(map(text.__contains__, self._needles))


def searchable(facts: Iterable[tuple[str, str | None]]) -> str:
    """Join an item's keys and values into the text that is searched. Two such texts can be concatenated.

    Keys are in upper case and values in lower, so that a word never matches a key.
    """
    return "".join([f"\n{key.upper()}={value.lower()}\n" for key, value in facts if value])


def exactly(**values: str) -> str:
    """Return the search for the items that have just these values."""
    return " ".join(f'{key}="{value}"' if " " in value else f"{key}={value}" for key, value in values.items())


def _needle(key: str, quoted_word: str, word: str) -> str:
    if not key:
        return f"={quoted_word}\n" if quoted_word else word
    value = quoted_word or word  # While none has been typed, any will do.
    return f"\n{key.upper()}={value}\n" if value else f"\n{key.upper()}="


@lru_cache(2**16)
def natural_order(name: str) -> str:
    """Return a sort key that puts numbers in order, so that node-2 comes before node-10."""
    padded = _HEXADECIMAL_OR_NUMBER.sub(
        lambda match: match[1].zfill(_NUMBER_DIGITS) if match[1] else match[0], name
    )
    return f"{padded}\0{name}"
