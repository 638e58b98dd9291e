"""One device as it is now: its record, who holds what on it, and its shared shape and occupancy."""

from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache

from msgspec.structs import replace

from slotwise.model.base import Value
from slotwise.model.bookings import FOREVER
from slotwise.model.hosts import Offer, companion_groups, iommu_groups
from slotwise.model.iommu import NO_GROUPS, GroupsInUse, takes_groups
from slotwise.model.reasons import KUBERNETES_CODES, Reason
from slotwise.model.records.allocations import Allocation, Footprint, cell_mask, mode_of
from slotwise.model.records.providers import Provider
from slotwise.state.bitsets import mask_of
from slotwise.state.device_shape import DeviceShape, device_shape
from slotwise.state.occupancy import (
    NORMAL_CONDITION,
    DeviceCondition,
    DeviceOccupancy,
    HeldUnits,
    KubernetesUnits,
    OfferCondition,
    device_occupancy,
)


class Holding(Value, frozen=True):
    """An allocation and the uuid of its holder, which is a claim, or a cleanup once it is `given_up`."""

    consumer: str
    allocation: Allocation
    given_up: bool = False
    until: datetime = FOREVER
    """When bookings may count on it to have gone."""
    reservation: str | None = None
    """The uuid of the reservation that its claim draws on."""


class DeviceState(Value, frozen=True):
    """A device with its holdings. What it calls free ignores IOMMU groups, which `HostState` applies."""

    provider: Provider
    attributes: dict[str, str]
    """Its own attributes, with those that it inherits from its NUMA node."""
    offers: tuple[Offer, ...]
    """A missing device has none."""
    iommu_groups: tuple[str, ...]
    """The IOMMU groups that it is in."""
    withheld: tuple[Reason, ...]
    """Every reason why it takes no new claim."""
    shape: DeviceShape
    occupancy: DeviceOccupancy
    holdings: tuple[Holding, ...]
    is_idle: bool
    """Whether nothing on it is held or occupied."""

    @property
    def independent(self) -> bool:
        """Whether no mode excludes another, as on a provider that was made through Placement."""
        return self.shape.independent

    @property
    def offers_by_class(self) -> dict[str, tuple[int, ...]]:
        """The numbers of its offers of each class."""
        return self.shape.offers_by_class

    @property
    def open_starts(self) -> tuple[int, ...]:
        """For each offer, the mask of the slots at which one more unit could start."""
        return self.occupancy.open_starts

    @property
    def free(self) -> tuple[int, ...]:
        """For each offer, how many more units it could give."""
        return self.occupancy.free

    @property
    def occupied(self) -> tuple[int, ...]:
        """For each offer, how many units are in use outside the ledger."""
        return self.occupancy.occupied

    @property
    def kept_units(self) -> list[Allocation]:
        """The units that are kept for the queue."""
        return [unit for unit in self.provider.kept_units if unit.footprint]

    def footprint(self, offer: Offer, slots: tuple[int, ...], *, for_vm: bool) -> Footprint:
        """Return the footprint that units of an offer would have in these slots."""
        return Footprint(
            mode=mode_of(offer),
            slots=slots,
            size=offer.size,
            iommu_group=self.attributes.get("iommu_group"),
            takes_group=takes_groups(offer, for_vm=for_vm),
            nominal=self.shape.independent,
            companion_groups=companion_groups(self.attributes),
        )

    def iommu_groups_used_by(self, unit: Allocation) -> tuple[str, ...]:
        """Return the IOMMU groups that a held unit was granted with, and those that it is in now."""
        return unit.footprint.groups + self.iommu_groups if unit.footprint and unit.amount else ()

    def with_condition(self, condition: DeviceCondition) -> "DeviceState":
        return replace(self, occupancy=device_occupancy(self.shape, condition, self.occupancy.held))

    def with_units_closed(self, units: Iterable[Allocation]) -> "DeviceState":
        """Return the device unable to give just these units. Unlike holdings, they block no others."""
        conditions = list(self.occupancy.offer_conditions)
        for unit in units:
            for number, offer in enumerate(self.offers):
                if came_from(unit, offer):
                    closed = conditions[number].closed | mask_of(unit.slots)
                    conditions[number] = replace(conditions[number], closed=closed)
        return self.with_condition(replace(self.occupancy.condition, offers=tuple(conditions)))

    def with_holdings(self, holdings: tuple[Holding, ...]) -> "DeviceState":
        """Return the device with exactly these holdings."""
        # A provider made through Placement may have pools beside its offers, and those count by themselves.
        pooled = self.provider.inventories
        held = sum_units([holding for holding in holdings if holding.allocation.resource_class not in pooled])
        occupancy = device_occupancy(self.shape, self.occupancy.condition, held)
        idle = not holdings and not any(occupancy.occupied)
        return replace(self, occupancy=occupancy, holdings=holdings, is_idle=idle)

    def with_holding_added(self, holding: Holding) -> "DeviceState":
        """Return the device with one more holding. It does not add up again those that it has."""
        allocation, occupancy = holding.allocation, self.occupancy
        if allocation.resource_class not in self.provider.inventories:
            occupancy = _occupancy_with(occupancy, _units_of(holding))
        return replace(self, occupancy=occupancy, holdings=(*self.holdings, holding), is_idle=False)


def build_device(
    provider: Provider,
    attributes: dict[str, str],
    withheld: tuple[Reason, ...],
    *,
    independent: bool,
    similar: DeviceState | None = None,
) -> DeviceState:
    """Return the state of a device on which the ledger holds nothing.

    It shares what it can with a `similar` one.
    """
    offers = () if provider.missing else provider.offers
    if (
        similar
        and (offers, provider.traits, independent)
        == (similar.offers, similar.provider.traits, similar.independent)
        and attributes == similar.attributes
    ):
        shape, groups, attributes = similar.shape, similar.iommu_groups, similar.attributes
    else:
        shape = device_shape(offers, provider.traits, attributes, independent=independent)
        groups = iommu_groups(attributes)
    occupancy = device_occupancy(shape, _device_condition(provider, offers, withheld), ())
    idle = not any(occupancy.occupied)
    return DeviceState(provider, attributes, offers, groups, withheld, shape, occupancy, (), idle)


def came_from(allocation: Allocation, offer: Offer) -> bool:
    """Return whether an allocation has the class, the type and the mode of an offer."""
    return (allocation.resource_class, allocation.type) == (offer.resource_class, offer.type) and (
        allocation.footprint is None or allocation.footprint.mode == mode_of(offer)
    )


def is_for_kubernetes(withheld: tuple[Reason, ...]) -> bool:
    """Return whether something is withheld, and only because Kubernetes allocates it."""
    return bool(withheld) and all(reason.code in KUBERNETES_CODES for reason in withheld)


def groups_held(devices: Iterable[DeviceState]) -> GroupsInUse:
    """Return the IOMMU groups that the ledger's claims and cleanups use."""
    return groups_used_by((device, holding) for device in devices for holding in device.holdings)


def groups_used_by(holdings: Iterable[tuple[DeviceState, Holding]]) -> GroupsInUse:
    """Return the IOMMU groups that some holdings use, each of which comes with its device."""
    shared: set[str] = set()
    taken: set[str] = set()
    for device, holding in holdings:
        footprint = holding.allocation.footprint
        if footprint and (device.iommu_groups or footprint.iommu_group or footprint.companion_groups):
            (taken if footprint.takes_group else shared).update(
                device.iommu_groups_used_by(holding.allocation)
            )
    return GroupsInUse(frozenset(shared | taken), frozenset(taken)) if shared or taken else NO_GROUPS


def groups_occupied(devices: Iterable[DeviceState]) -> GroupsInUse:
    """Return the IOMMU groups that are used outside the ledger, where any user may be a VM."""
    shared: set[str] = set()
    taken: set[str] = set()
    for device in devices:
        if not device.occupancy.is_unrestricted:
            for offer, units in zip(device.offers, device.occupied, strict=True):
                if units:
                    (taken if takes_groups(offer, for_vm=True) else shared).update(device.iommu_groups)
    return GroupsInUse(frozenset(shared | taken), frozenset(taken))


def sum_units(holdings: Iterable[Holding]) -> tuple[HeldUnits, ...]:
    """Add up holdings by class, type and mode, in an order that does not depend on theirs."""
    return _add_up(map(_units_of, holdings))


@lru_cache(4096)  # Devices of one model go through the same states.
def _occupancy_with(occupancy: DeviceOccupancy, units: HeldUnits) -> DeviceOccupancy:
    return device_occupancy(occupancy.shape, occupancy.condition, _add_up([*occupancy.held, units]))


def _units_of(holding: Holding) -> HeldUnits:
    allocation, mode, cells = holding.allocation, None, 0
    if footprint := allocation.footprint:
        mode, cells = footprint.mode, cell_mask(footprint.slots, footprint.size)
    return HeldUnits(
        allocation.resource_class, allocation.type, mode, holding.given_up, allocation.amount, cells
    )


def _add_up(all_units: Iterable[HeldUnits]) -> tuple[HeldUnits, ...]:
    totals: dict[tuple[str, str, str, bool], HeldUnits] = {}
    for units in all_units:
        kind = units.resource_class, units.type or "", units.mode or "", units.given_up
        if total := totals.get(kind):
            units = replace(units, amount=total.amount + units.amount, cells=total.cells | units.cells)
        totals[kind] = units
    return tuple(map(totals.__getitem__, sorted(totals)))


def _device_condition(
    provider: Provider, offers: tuple[Offer, ...], withheld: tuple[Reason, ...]
) -> DeviceCondition:
    has_limited_offer = any(offer.occupied or offer.barred for offer in offers)
    resource_claims = provider.kubernetes.resource_claims
    if not (withheld or provider.kept_units or has_limited_offer or resource_claims):
        return NORMAL_CONDITION
    return DeviceCondition(
        withheld="for_kubernetes" if is_for_kubernetes(withheld) else "out_of_service" if withheld else None,
        kept=sum_units([Holding("", unit) for unit in provider.kept_units if unit.footprint]),
        offers=tuple(map(_offer_condition, offers)) if has_limited_offer else (),
        resource_claims=tuple(
            KubernetesUnits(claim.resource_class, claim.type, claim.slots, claim.state)
            for claim in resource_claims
        ),
    )


def _offer_condition(offer: Offer) -> OfferCondition:
    prepared = (slot for slot in offer.occupied if slot in offer.handles and offer.handles[slot].prepared)
    return OfferCondition(
        bool(offer.barred), bool(offer.mdev_type), mask_of(offer.occupied), mask_of(prepared)
    )
