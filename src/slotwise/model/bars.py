"""The attributes in which a device reports the sizes of its memory BARs, such as `16M,128G,32M`."""

import re
from collections.abc import Iterable

BAR_SIZES = "bar_sizes"
"""Those of the card's own function, and of its companions."""
VF_BAR_SIZES = "vf_bar_sizes"
"""Those of each of the card's VFs."""

_BYTES_PER_UNIT = {"T": 2**40, "G": 2**30, "M": 2**20, "K": 2**10, "": 1}
_SIZE = re.compile(r"\s*([1-9][0-9]{0,14})([TGMK]?)\s*", re.IGNORECASE)


def format_bar_sizes(sizes_bytes: Iterable[int]) -> str:
    return ",".join(map(_format_bytes, sizes_bytes))


def parse_bar_sizes(text: str) -> tuple[int, ...]:
    """Return the sizes in bytes. Any text that is not a list of sizes reads as empty."""
    matches = [_SIZE.fullmatch(piece) for piece in text.split(",")]
    sizes = tuple(int(match[1]) * _BYTES_PER_UNIT[match[2].upper()] for match in matches if match)
    return sizes if len(sizes) == len(matches) else ()


def _format_bytes(size: int) -> str:
    unit = next(unit for unit, unit_bytes in _BYTES_PER_UNIT.items() if size % unit_bytes == 0)
    return f"{size // _BYTES_PER_UNIT[unit]}{unit}"
