"""How a device is being used, and what that leaves free. This is the one statement of cells and modes.

A device is in one mode at a time, and no cell is used twice. A `DeviceOccupancy` names no device and no
claim, so all devices that are built and used alike share one. What is free is derived here from live
allocations, and never stored. IOMMU groups span devices, so the host applies them afterwards.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from slotwise.model.base import Value
from slotwise.model.hosts import Offer
from slotwise.model.kubernetes import HoldState
from slotwise.model.records.allocations import mode_of
from slotwise.state import device_cells
from slotwise.state.bitsets import mask_of, members, union
from slotwise.state.device_shape import DeviceShape
from slotwise.state.interning import DerivedAnswers, InternTable


class HeldUnits(Value, frozen=True):
    """All the units of one class, type and mode that are held on a device, and the cells that they cover.

    An allocation that was made through Placement may have no footprint, and so no mode and no cells.
    """

    resource_class: str
    type: str | None
    mode: str | None
    given_up: bool
    """Whether cleanups hold them, and not claims."""
    amount: int
    cells: int

    def came_from(self, offer: Offer) -> bool:
        is_same_kind = self.resource_class == offer.resource_class and self.type == offer.type
        return is_same_kind and self.mode in (None, mode_of(offer))


class KubernetesUnits(Value, frozen=True):
    """The units that one ResourceClaim has on a device."""

    resource_class: str
    type: str | None
    slots: tuple[int, ...]
    state: HoldState


class OfferCondition(Value, frozen=True):
    """What the latest report says of one offer, beyond its shape."""

    is_barred: bool = False
    is_mdev: bool = False
    reported_in_use: int = 0
    """The starts at which the agent saw a unit in use, whether or not the ledger gave it out."""
    prepared: int = 0
    """Those of `reported_in_use` that the agent prepared itself."""
    closed: int = 0
    """The starts that one search may not use. No report sets it."""


class DeviceCondition(Value, frozen=True):
    """All that limits a device besides the ledger's holdings."""

    withheld: Literal["for_kubernetes", "out_of_service"] | None = None
    kept: tuple[HeldUnits, ...] = ()
    """The units that are kept or booked. They take room as held ones do, and may overlap those."""
    offers: tuple[OfferCondition, ...] = ()
    """One for each offer. It is empty if no offer is barred or reported in use."""
    resource_claims: tuple[KubernetesUnits, ...] = ()


NORMAL_CONDITION = DeviceCondition()


class FreeUnits(NamedTuple):
    """An upper bound on the units of a class and a type that a device has free. None is any type."""

    resource_class: str
    type: str | None
    units: int


class DeviceOccupancy:
    """A shape, a condition and what is held. Each tuple of numbers has one entry for each offer."""

    __slots__ = (
        "__weakref__",
        "condition",
        "derived_answers",
        "free",
        "free_share",
        "held",
        "is_unrestricted",
        "occupied",
        "offer_conditions",
        "open_starts",
        "shape",
        "supply",
    )

    def __init__(self, shape: DeviceShape, condition: DeviceCondition, held: tuple[HeldUnits, ...]) -> None:
        self.shape, self.condition, self.held = shape, condition, held
        self.derived_answers: DerivedAnswers = {}
        self.offer_conditions = condition.offers or (OfferCondition(),) * len(shape.offers)
        self.is_unrestricted = not (condition.withheld or condition.kept or condition.offers)
        """Whether what is free follows from the shape and the holdings alone."""

        numbers = range(len(shape.offers))
        occupied_starts = [self._find_occupied_starts(number) for number in numbers]
        self.occupied = tuple(starts.bit_count() for starts in occupied_starts)
        """The units that are in use outside the ledger."""
        self.open_starts = tuple(
            self._find_open_starts(number, occupied_starts) & ~self.offer_conditions[number].closed
            for number in numbers
        )
        """The mask of the slots at which one more unit could start."""
        self.free = tuple(
            map(device_cells.most_units, self.open_starts, (offer.size for offer in shape.offers))
        )
        self.supply = _free_units_by_type(shape.offers, self.open_starts)
        shares = sum(units / total for units, total in zip(self.free, shape.totals, strict=True) if units)
        self.free_share = shares and shares / len(self.free)
        """How much could still be handed out, as the mean over the offers: 1 when idle, and 0 when full."""

    def free_share_after(self, mode: str, taken_cells: int) -> float:
        """Return what `free_share` would be if `taken_cells` were also held, in this mode."""
        shape = self.shape
        shares = (
            device_cells.most_units(device_cells.clear_of(starts, offer.size, taken_cells), offer.size)
            / total
            for offer, starts, total in zip(shape.offers, self.open_starts, shape.totals, strict=True)
            if starts and (shape.independent or mode_of(offer) == mode)
        )
        return sum(shares) / len(shape.offers)

    def in_service(self, *, but_kept: bool = False) -> "DeviceOccupancy":
        """Return the occupancy with nothing withheld or barred, and nothing kept unless `but_kept`."""
        if self.is_unrestricted:
            return self
        condition = replace(
            self.condition,
            withheld=None,
            kept=self.condition.kept if but_kept else (),
            offers=tuple(replace(offer, is_barred=False) for offer in self.condition.offers),
        )
        return device_occupancy(self.shape, condition, self.held)

    def claims_only(self) -> "DeviceOccupancy":
        """Return the occupancy as it would be if only live claims, ours and Kubernetes', limited it."""
        offer_conditions = []
        for number, offer_condition in enumerate(self.condition.offers):
            claimed = mask_of(slot for slot, state in self.outside_units(number).items() if state == "held")
            offer_conditions.append(replace(offer_condition, is_barred=False, reported_in_use=claimed))
        held = tuple(units for units in self.held if not units.given_up)
        return device_occupancy(self.shape, DeviceCondition(offers=tuple(offer_conditions)), held)

    def outside_units(self, number: int) -> dict[int, HoldState | None]:
        """Return an offer's slots that are used outside the ledger, with any ResourceClaim's state."""
        offer = self.shape.offers[number]
        states = {
            slot: claim.state
            for claim in self.condition.resource_claims
            if (claim.resource_class, claim.type) == (offer.resource_class, offer.type)
            for slot in claim.slots
        }
        reported = self.offer_conditions[number].reported_in_use
        outside = device_cells.clear_of(reported, offer.size, self._held_cells(mode_of(offer)))
        return {slot: states.get(slot) for slot in members(outside)}

    def _held_cells(self, mode: str) -> int:
        return union(units.cells for units in self.held if units.mode == mode)

    def _find_occupied_starts(self, number: int) -> int:
        """An agent also sees the ledger's own units in use. Those are held, not occupied."""
        offer, condition = self.shape.offers[number], self.offer_conditions[number]
        if not condition.reported_in_use:
            return 0
        mode = mode_of(offer)
        held_cells = self._held_cells(mode)
        occupied = device_cells.clear_of(condition.reported_in_use, offer.size, held_cells)
        if condition.is_mdev and occupied != condition.reported_in_use:
            # A foreign mdev has no slot of its own. If it was reported in a held one, it takes another.
            foreign_mdevs = (condition.reported_in_use & held_cells & ~condition.prepared).bit_count()
            reported_in_mode = union(
                sibling_condition.reported_in_use
                for sibling, sibling_condition in zip(self.shape.offers, self.offer_conditions, strict=True)
                if mode_of(sibling) == mode
            )
            occupied |= device_cells.lowest_starts(
                device_cells.starts_of(offer) & ~held_cells & ~reported_in_mode, foreign_mdevs
            )
        return occupied

    def _taken_cells_by_mode(self, number: int, occupied_starts: Sequence[int]) -> dict[str, int]:
        """Return the cells that are held, kept or occupied, as they bear on one offer."""
        offers, conditions = self.shape.offers, self.offer_conditions
        taken: dict[str, int] = {}
        for units in self.held if self.shape.independent else self.held + self.condition.kept:
            if units.mode is not None:
                taken[units.mode] = taken.get(units.mode, 0) | units.cells
        for sibling, starts in enumerate(occupied_starts if self.condition.offers else ()):
            if not starts:
                continue
            mode = mode_of(offers[sibling])
            # The kernel's count for an mdev type already allows for live mdevs of the other types.
            are_both_mdevs = conditions[sibling].is_mdev and conditions[number].is_mdev
            if mode == mode_of(offers[number]) or not are_both_mdevs:
                taken[mode] = taken.get(mode, 0) | device_cells.cells_covered(starts, offers[sibling].size)
        return taken

    def _find_open_starts(self, number: int, occupied_starts: Sequence[int]) -> int:
        if self.condition.withheld or self.offer_conditions[number].is_barred:
            return 0
        offer = self.shape.offers[number]
        mode, all_starts = mode_of(offer), device_cells.starts_of(offer)
        taken = self._taken_cells_by_mode(number, occupied_starts)
        if self.shape.independent:  # An allocation made through Placement has an amount here, but no slots.
            used = sum(units.amount for units in self.held + self.condition.kept if units.came_from(offer))
            return device_cells.lowest_starts(all_starts & ~taken.get(mode, 0), len(offer.slots) - used)
        if not taken:
            return all_starts
        if taken.keys() != {mode}:
            return 0
        starts = device_cells.clear_of(all_starts, offer.size, taken[mode])
        if offer.count is None or not taken[mode] >> offer.count:
            return starts
        # A count may have shrunk below slots that are still held. They count all the same.
        held_units = sum(units.amount for units in self.held if units.came_from(offer))
        cells_in_mode = max(
            device_cells.cells_covered(device_cells.starts_of(sibling), sibling.size).bit_length()
            for sibling in self.shape.offers
            if mode_of(sibling) == mode
        )
        return device_cells.lowest_starts(
            starts, min(offer.count - held_units, cells_in_mode - taken[mode].bit_count())
        )


device_occupancy = InternTable(DeviceOccupancy, recent=8192)


def units_upper_bound(offers: Iterable[tuple[Offer, int | None]]) -> int:
    """Return a bound on the units that some offers of one device give together.

    Each offer comes with the mask of the starts that it may use, or with None for all of them.
    """
    units_and_starts_by_mode: dict[str, tuple[int, int]] = {}
    for offer, allowed_starts in offers:
        starts = device_cells.starts_of(offer) if allowed_starts is None else allowed_starts
        mode = mode_of(offer)
        units, mode_starts = units_and_starts_by_mode.get(mode, (0, 0))
        units_and_starts_by_mode[mode] = (
            units + device_cells.most_units(starts, offer.size),
            mode_starts | starts,
        )
    return max(
        (min(units, starts.bit_count()) for units, starts in units_and_starts_by_mode.values()), default=0
    )


def _free_units_by_type(offers: Sequence[Offer], open_starts: Sequence[int]) -> tuple[FreeUnits, ...]:
    open_offers: dict[tuple[str, str | None], list[tuple[Offer, int]]] = {}
    for offer, starts in zip(offers, open_starts, strict=True):
        if starts:
            for unit_type in dict.fromkeys((None, offer.type)):
                open_offers.setdefault((offer.resource_class, unit_type), []).append((offer, starts))
    return tuple(
        FreeUnits(resource_class, unit_type, units_upper_bound(offers_of_type))
        for (resource_class, unit_type), offers_of_type in open_offers.items()
    )
