"""Sizes the 64-bit window in which the firmware maps a guest's BARs. One that does not fit is unusable.

A bridge's window is aligned to the largest BAR below it. So a GPU with BARs of 128 GiB and 32 MiB keeps the
next one 256 GiB away, and the sum of the BARs is not enough.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from slotwise.attach.domain.pcie_tree import ROOT_BUS_PORTS, ExpanderBus, GuestCard, GuestSwitch
from slotwise.model.errors import Refused

DEFAULT_WINDOW_BYTES = 32 * 2**30
"""What OVMF gives unless it is told otherwise."""
ASSUMED_GPU_BAR_BYTES = 128 * 2**30
"""The largest BAR of a GPU that reports none: that of a GPU with 80 GB."""
OVMF_WINDOW_OPTION = "opt/ovmf/X-PciMmio64Mb"

_MAX_WINDOW_BYTES = 16 * 2**40  # OVMF ignores a larger value.
_MIN_BRIDGE_BYTES = 2**20
# OVMF keeps 1/256 of the window for each port that allows hot-plugging, as those of the root bus do.
_ROOT_BUS_SHARE = 256 // ROOT_BUS_PORTS


class _Span(NamedTuple):
    size: int
    alignment: int


def size_window(buses: Sequence[ExpanderBus]) -> int:
    """Return the size of a window for these buses' cards and the root bus, as a power of two in bytes."""
    bus_spans = [_pack(map(_span_of, bus.root_ports)) for bus in buses]
    window = DEFAULT_WINDOW_BYTES
    while (needed := _find_end([_Span(window // _ROOT_BUS_SHARE, 1), *bus_spans])) > window:
        window *= 2
    if window > _MAX_WINDOW_BYTES:
        raise Refused(
            f"Its devices' BARs need {needed >> 30:,} GiB of addresses, which is more than UEFI maps. "
            "Split them over several replicas."
        )
    return window


def count_address_bits(memory_bytes: int, window_bytes: int) -> int:
    """Return the physical address bits for the memory, and for the window that is aligned above it."""
    memory_end = memory_bytes + 4 * 2**30  # Part of the first 4 GiB is not memory.
    return (_round_up(memory_end, window_bytes) + window_bytes - 1).bit_length()


def _span_of(port: GuestCard | GuestSwitch) -> _Span:
    if isinstance(port, GuestSwitch):
        return _pack(map(_span_of, port.cards))
    bar_sizes = port.bar_sizes or ((ASSUMED_GPU_BAR_BYTES, _MIN_BRIDGE_BYTES) if port.is_gpu else ())
    return _pack(_Span(size, size) for size in bar_sizes)


def _pack(spans: Iterable[_Span]) -> _Span:
    """Return the span of a bridge with these below it.

    The firmware places the most aligned first. Among equals, the order with the widest gaps is assumed.
    """
    members = sorted(spans, key=lambda span: (span.alignment, -span.size % span.alignment), reverse=True)
    alignment = max([_MIN_BRIDGE_BYTES, *(member.alignment for member in members)])
    return _Span(_round_up(_find_end(members), _MIN_BRIDGE_BYTES), alignment)


def _find_end(spans: Iterable[_Span]) -> int:
    """Return the address at which these spans end, if each starts at the next that is aligned for it."""
    end = 0
    for span in spans:
        end = _round_up(end, span.alignment) + span.size
    return end


def _round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment
