"""Amounts of a resource class: what a provider has, and what is taken from it."""

from functools import lru_cache, reduce
from operator import or_

from msgspec.structs import replace

from slotwise.model import limits
from slotwise.model.base import Value
from slotwise.model.hosts import PCPU, Offer


class Inventory(Value, frozen=True):
    """How much of a counted class a provider has, and in what amounts it may be taken."""

    total: int
    reserved: int = 0
    min_unit: int = 1
    max_unit: int = limits.AMOUNT
    step_size: int = 1
    allocation_ratio: float = 1.0

    @property
    def capacity(self) -> int:
        return int((self.total - self.reserved) * self.allocation_ratio)

    def allows(self, amount: int) -> bool:
        return self.min_unit <= amount <= self.max_unit and amount % self.step_size == 0


class Footprint(Value, frozen=True):
    """What an allocation covers on a device. Fixed at the grant, so that no report can change it.

    On a provider made through Placement, slots are `nominal`: they only number an amount.
    `grant`, `adopted` and `uuids` (by slot) are for the agent: see `Unit`.
    """

    mode: str
    slots: tuple[int, ...]
    size: int = 1
    iommu_group: str | None = None
    takes_group: bool = False
    nominal: bool = False
    grant: str = ""
    adopted: bool = False
    as_found: bool = False  # Whether an operator has said that whoever is using it is this tenant.
    uuids: tuple[tuple[int, str], ...] = ()
    companion_groups: tuple[str, ...] = ()

    @property
    def groups(self) -> tuple[str, ...]:
        """The IOMMU groups that it is in. If it `takes_group`, it takes them all."""
        if self.iommu_group is None:
            return self.companion_groups
        return (self.iommu_group, *self.companion_groups)

    @property
    def cells(self) -> list[int]:
        """The cells that it covers."""
        if self.nominal:
            return []
        if self.size == 1:
            return list(self.slots)
        return [cell for slot in self.slots for cell in range(slot, slot + self.size)]

    def excludes(self, other: "Footprint") -> bool:
        """Return whether the two could not both be held on one reported device."""
        return self.mode != other.mode or not set(self.cells).isdisjoint(other.cells)


class Allocation(Value, frozen=True):
    """An amount of one class from one provider.

    One of `PCPU` has the threads of its whole cores as `cpus`, core by core, if its node lists any.
    """

    need: str
    provider: str
    resource_class: str
    amount: int
    type: str | None = None
    footprint: Footprint | None = None
    cpus: tuple[int, ...] = ()

    @property
    def held_amount(self) -> int:
        """All that it keeps from others. Placement's callers may write an amount that is part of a core."""
        return len(self.cpus) or self.amount

    @property
    def slots(self) -> tuple[int, ...]:
        return self.footprint.slots if self.footprint else ()

    @property
    def guarded_cells(self) -> list[tuple[str, int]]:
        """What no other allocation may have of its provider: a mode and a mask of cells, or of threads."""
        footprint, guarded = self.footprint, []
        if footprint and not footprint.nominal:
            guarded.append((footprint.mode, cell_mask(footprint.slots, footprint.size)))
        if self.cpus:
            guarded.append(("dedicated", cell_mask(self.cpus, 1)))
        return guarded

    @property
    def unit_keys(self) -> list[tuple[str, str, int]]:
        """The key of each of its units: the grant, the provider and the slot."""
        return [(self.footprint.grant, self.provider, slot) for slot in self.slots] if self.footprint else []

    def granted_as(self, grant: str, *, adopted: bool = False) -> "Allocation":
        return replace(
            self, footprint=self.footprint and replace(self.footprint, grant=grant, adopted=adopted)
        )

    def with_slots(self, slots: tuple[int, ...]) -> "Allocation":
        footprint = self.footprint and replace(self.footprint, slots=slots)
        return replace(self, amount=len(slots), footprint=footprint)


ReplicaAllocations = tuple[Allocation, ...]  # All that one replica holds.


_NAMED = "named:"


@lru_cache(1024)
def cell_mask(slots: tuple[int, ...], size: int) -> int:
    """Return the cells under the units of `size` cells in some slots, as one bit for each cell."""
    return reduce(or_, ((1 << size) - 1 << slot for slot in slots), 0)


def mode_of(offer: Offer) -> str:
    """Return the mode of an offer. Two offers can be in use together only if their modes are equal."""
    if offer.mode is not None:
        return _NAMED + offer.mode
    if offer.starts is not None:
        return "placed"
    return f"{'whole' if offer.whole else 'counted'}:{offer.resource_class}:{offer.type or ''}"


def is_right_amount(resource_class: str, wanted: int, held: int) -> bool:
    """Return whether a need may hold this amount. Only `PCPU` may exceed it, as it comes in whole cores."""
    return held >= wanted if resource_class == PCPU else held == wanted


def is_whole(mode: str) -> bool:
    return mode.startswith("whole:")


def mode_name(mode: str) -> str | None:
    """Return the name that an offer gave its mode, or None if it gave none."""
    return mode.removeprefix(_NAMED) if mode.startswith(_NAMED) else None
