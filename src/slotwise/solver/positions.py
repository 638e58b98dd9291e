"""Where on a device to put units, so that the larger positions stay whole."""

from collections.abc import Mapping
from itertools import islice

from slotwise.model.records import mode_of
from slotwise.solver import cells
from slotwise.solver.bits import members
from slotwise.solver.devices import DeviceState

STARTS_COMPARED = 32  # real cards have no more for one type; the rest are only not preferred


def best_start(device: DeviceState, offer: int, taken: int) -> tuple[int | None, float]:
    """The open start that leaves the device the most room, and that room."""
    size, mode = device.offers[offer].size, mode_of(device.offers[offer])
    starts = members(cells.clear_of(device.open_starts[offer], size, taken))
    best, most = None, -1.0
    for start in islice(starts, STARTS_COMPARED if _position_matters(device, mode) else 1):
        if (room := device.room_after(mode, taken | cells.covered(1 << start, size))) > most:
            best, most = start, room
    return best, most


def best_slots(device: DeviceState, counts: Mapping[int, int]) -> dict[int, list[int]] | None:
    """Slots for so many units of each offer, largest first. None where the packer's own will do."""
    mode = mode_of(device.offers[next(iter(counts))])
    if not _position_matters(device, mode) or sum(counts.values()) > STARTS_COMPARED:
        return None
    slots: dict[int, list[int]] = {}
    taken = 0
    for offer in sorted(counts, key=lambda index: -device.offers[index].size):
        for _ in range(counts[offer]):
            if (start := best_start(device, offer, taken)[0]) is None:
                return None
            slots.setdefault(offer, []).append(start)
            taken |= cells.covered(1 << start, device.offers[offer].size)
    return slots


def ranking_steps(device: DeviceState) -> int:
    """At most what `best_start` costs."""
    wide = [
        starts.bit_count()
        for offer, starts in zip(device.offers, device.open_starts, strict=True)
        if offer.size > 1
    ]
    return (len(device.offers) + sum(wide)) * min(max(wide, default=1), STARTS_COMPARED)


def _position_matters(device: DeviceState, mode: str) -> bool:
    return any(offer.size > 1 and mode_of(offer) == mode for offer in device.offers)
