"""Chooses where on a device to put units, so that the positions for larger ones stay whole."""

from collections.abc import Mapping
from itertools import islice

from slotwise.model.base import Value
from slotwise.model.records.allocations import mode_of
from slotwise.state import device_cells
from slotwise.state.bitsets import members
from slotwise.state.device import DeviceState
from slotwise.state.device_shape import STARTS_COMPARED
from slotwise.state.interning import derived
from slotwise.state.occupancy import DeviceOccupancy


class BestStart(Value, frozen=True):
    """Where to put a unit, if anywhere, and how much of the device's free share is lost by that."""

    start: int | None
    loss: float


@derived
def best_start(occupancy: DeviceOccupancy, offer_number: int, taken_cells: int) -> BestStart:
    """Return the open start, clear of `taken_cells`, at which a unit leaves the most for others."""
    offer = occupancy.shape.offers[offer_number]
    mode = mode_of(offer)
    starts = members(device_cells.clear_of(occupancy.open_starts[offer_number], offer.size, taken_cells))
    best, best_free_share = None, -1.0
    for start in islice(starts, STARTS_COMPARED if mode in occupancy.shape.wide_modes else 1):
        free_share = occupancy.free_share_after(
            mode, taken_cells | device_cells.cells_covered(1 << start, offer.size)
        )
        if free_share > best_free_share:
            best, best_free_share = start, free_share
    return BestStart(best, round(occupancy.free_share - best_free_share, 6))


def best_slots(device: DeviceState, units_by_offer: Mapping[int, int]) -> dict[int, list[int]] | None:
    """Return slots for so many units of each offer, choosing for the largest first.

    It returns None if positions do not matter, if the units are too many to rank, or if choosing one by one
    leaves no room for the last.
    """
    mode = mode_of(device.offers[next(iter(units_by_offer))])
    if mode not in device.shape.wide_modes or sum(units_by_offer.values()) > STARTS_COMPARED:
        return None
    slots_by_offer: dict[int, list[int]] = {}
    taken_cells = 0
    for offer_number in sorted(units_by_offer, key=lambda number: -device.offers[number].size):
        for _ in range(units_by_offer[offer_number]):
            start = best_start(device.occupancy, offer_number, taken_cells).start
            if start is None:
                return None
            slots_by_offer.setdefault(offer_number, []).append(start)
            taken_cells |= device_cells.cells_covered(1 << start, device.offers[offer_number].size)
    return slots_by_offer


def slot_choice_steps(device: DeviceState, units: int) -> int:
    """Return the most steps that `best_slots` takes for so many units."""
    return device.shape.ranking_steps * min(units, STARTS_COMPARED)
