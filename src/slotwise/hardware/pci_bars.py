"""Reads the sizes of a PCI function's memory BARs, which sysfs shows whichever driver it is on.

Each line of its `resource` file is a start, an end and flags. Six lines for its own BARs come first, then one
for its ROM, and then six that each span one BAR of all the VFs that it can have.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from slotwise.hardware import sysfs
from slotwise.hardware.pci import PciFunction, function_folder
from slotwise.model.base import Value

_OWN_LINES, _VF_LINES = slice(0, 6), slice(7, 13)
_MEMORY_FLAG = 0x200  # This is the kernel's IORESOURCE_MEM.


class BarSizes(Value, frozen=True):
    """The sizes in bytes of the memory BARs of the `function` itself, and of those of `each_vf`."""

    function: tuple[int, ...] = ()
    each_vf: tuple[int, ...] = ()


def read_bar_sizes(root: Path, functions: Iterable[PciFunction]) -> dict[str, BarSizes]:
    """Return the BARs of each physical function, by its address. Its VFs need not exist yet."""
    sizes_by_address = {}
    for function in functions:
        if function.pf or function.kind == "bridge":
            continue
        lines = (sysfs.read_text(function_folder(root, function.address) / "resource") or "").splitlines()
        vf_count = function.total_vfs or 0
        vf_shares = (span // vf_count for span in _parse_sizes(lines[_VF_LINES]) if 0 < vf_count <= span)
        # A BAR is a power of two. A share is larger if the driver allows fewer VFs than the span is for.
        each_vf = tuple(1 << (share.bit_length() - 1) for share in vf_shares)
        sizes_by_address[function.address] = BarSizes(tuple(_parse_sizes(lines[_OWN_LINES])), each_vf)
    return sizes_by_address


def _parse_sizes(lines: Iterable[str]) -> Iterator[int]:
    for line in lines:
        match [sysfs.parse_int(word, 16) for word in line.split()]:
            case [int(start), int(end), int(flags)] if flags & _MEMORY_FLAG and end > start:
                yield end - start + 1
