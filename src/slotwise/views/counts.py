"""Counts the units of a device or a host by state. Every table, page and metric shows these counts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.model.answers import UNIT_STATES, Count
from slotwise.model.hosts import Offer
from slotwise.model.iommu import GroupUse, takes_groups
from slotwise.model.kubernetes import HoldState
from slotwise.model.records.allocations import mode_of
from slotwise.model.requests import ResourceKey
from slotwise.state import device_cells
from slotwise.state.bitsets import members, union
from slotwise.state.device import DeviceState, Holding, is_for_kubernetes
from slotwise.state.host import HostState
from slotwise.state.interning import derived
from slotwise.state.occupancy import DeviceOccupancy, HeldUnits, KubernetesUnits
from slotwise.state.pools import PoolState

_NUMBER_FIELDS = ("total", *UNIT_STATES)
_numbers_of = attrgetter(*_NUMBER_FIELDS)


@dataclass(frozen=True, eq=False)  # Alike devices share one, so the totals can tally them by identity.
class DeviceCounts:
    """The counts of one device: by offer, by class and type (`resources`), and by class.

    Offers compete for a device, so the last two are not sums of the first. `withdrawn` is held, but no longer
    offered. `in_use` is the share of the device that claims take, from 0 to 1.
    """

    offers: tuple[Count, ...]
    withdrawn: tuple[Count, ...]
    resources: tuple[Count, ...]
    classes: tuple[Count, ...]
    in_use: float

    @cached_property
    def present_states(self) -> frozenset[str]:
        """The `UNIT_STATES` that at least one unit is in."""
        return frozenset(
            state for state in UNIT_STATES if any(getattr(count, state) for count in self.classes)
        )

    @cached_property
    def is_nic(self) -> bool:
        return any(count.resource_class == "SRIOV_NET_VF" for count in self.classes)


class _Use(NamedTuple):
    """Units that have a user, or are not yet clean of one. `state` names their field in a `Count`."""

    resource: ResourceKey
    offer_index: int | None
    state: str
    amount: int


def device_counts(host: HostState, device: DeviceState) -> DeviceCounts:
    return _device_counts(device.occupancy, host.group_use(device))


def pool_count(pool: PoolState) -> Count:
    """Count a pool. What is neither used nor free is either Kubernetes' or stranded."""
    count = Count(
        pool.resource_class, None, max(pool.total + pool.unlisted, pool.used), pool.free, pool.used, 0
    )
    unused = count.total - pool.used - pool.free
    kubernetes = max(unused - pool.kept, 0) if is_for_kubernetes(pool.withheld) else 0
    return replace(count, kubernetes=kubernetes, stranded=unused - kubernetes)


def host_counts(host: HostState) -> tuple[Count, ...]:
    """Return a count for each class of a host, summed over its devices and its pools."""
    parts = [count for device in host.devices for count in device_counts(host, device).classes]
    return sum_counts([*parts, *pool_counts(host)])


def pool_counts(host: HostState) -> list[Count]:
    """Return the counts of a host's pools, and of what is held of pools that it no longer reports."""
    unaccounted: Counter[str] = Counter()
    for (_, resource_class), amount in host.usage.items():
        unaccounted[resource_class] += amount
    for device in host.devices:
        for holding in offer_holdings(device):
            unaccounted[holding.allocation.resource_class] -= holding.allocation.amount
    for pool in host.pools:
        unaccounted[pool.resource_class] -= pool.used
    return [
        *map(pool_count, host.pools),
        *(
            _only_held((resource_class, None), amount)
            for resource_class, amount in unaccounted.items()
            if amount > 0
        ),
    ]


def node_counts(host: HostState, node_uuid: str) -> tuple[Count, ...]:
    """Return the counts of a NUMA node's pools, including any that it has lost while held."""
    counts = {pool.resource_class: pool_count(pool) for pool in host.pools if pool.provider == node_uuid}
    device_classes = {
        name
        for device in host.devices
        if device.provider.uuid == node_uuid
        for name in device.offers_by_class
    }
    for (provider, resource_class), amount in host.usage.items():
        if provider == node_uuid and resource_class not in device_classes:
            counts.setdefault(resource_class, _only_held((resource_class, None), amount))
    return tuple(counts.values())


def sum_counts(counts: Iterable[Count]) -> tuple[Count, ...]:
    """Sum counts into one for each class and type.

    If `counts` is a `Counter`, each count is added as many times as it says.
    """
    sums: dict[ResourceKey, list[int]] = {}
    for count, times in Counter(counts).items():
        resource, numbers = (count.resource_class, count.type), _numbers_of(count)
        before = sums.get(resource) or [0] * len(numbers)
        sums[resource] = [total + times * number for total, number in zip(before, numbers, strict=True)]
    return tuple(
        Count(resource_class, unit_type, **dict(zip(_NUMBER_FIELDS, numbers, strict=True)))
        for (resource_class, unit_type), numbers in sums.items()
    )


def offer_holdings(device: DeviceState) -> Sequence[Holding]:
    """Return the holdings of a device's offers.

    A provider made through Placement may have pools beside its offers, and those are counted by themselves.
    """
    pooled = device.provider.inventories
    return (
        [holding for holding in device.holdings if holding.allocation.resource_class not in pooled]
        if pooled
        else device.holdings
    )


def in_service(device: DeviceState, *, but_kept: bool = False) -> DeviceOccupancy:
    """Return a device's occupancy as it would be if nothing were withheld, barred or kept."""
    return device.occupancy.in_service(but_kept=but_kept)


def outside_units(device: DeviceState, offer: Offer) -> dict[int, HoldState | None]:
    """Return the slots in use outside the ledger, with the state of each one's ResourceClaim, if any."""
    return device.occupancy.outside_units(device.offers.index(offer))


@derived
def _device_counts(occupancy: DeviceOccupancy, group_use: GroupUse) -> DeviceCounts:
    """Count a device's units by state.

    For a set of offers, each figure is the most units that they could give at once: on an idle device (the
    total), beside what is held (unused), and where nothing else is in the way (available). What is unused but
    not available is stranded, and what the held units leave no room for is displaced.
    """
    offers, unused_starts = occupancy.shape.offers, occupancy.in_service().open_starts
    unkept_starts = occupancy.in_service(but_kept=True).open_starts
    available_starts = [
        0 if condition.is_barred or group_use.excludes(taking=takes_groups(offer, for_vm=True)) else starts
        for offer, condition, starts in zip(offers, occupancy.offer_conditions, unkept_starts, strict=True)
    ]
    offered_resources = list(map(_resource_of, offers))
    uses = list(_uses(occupancy))

    def count_offers(resource: ResourceKey, indexes: Sequence[int], their_uses: Iterable[_Use]) -> Count:
        used = Counter[str]()
        for use in their_uses:
            used[use.state] += use.amount
        unused = _most_at_once((offers[index], unused_starts[index]) for index in indexes)
        available = _most_at_once((offers[index], available_starts[index]) for index in indexes)
        idle = _most_at_once((offers[index], device_cells.starts_of(offers[index])) for index in indexes)
        free = 0 if occupancy.condition.withheld else available
        kubernetes = available if occupancy.condition.withheld == "for_kubernetes" else 0
        stranded = used["stranded"] + unused - free - kubernetes
        total = max(idle, used.total() + unused)
        displaced = total - used.total() - unused
        return Count(*resource, total, free, used["held"], used["occupied"], stranded, displaced, kubernetes)

    def count_resource(resource: ResourceKey, *, of_any_type: bool = False) -> Count:
        def matches(candidate: ResourceKey) -> bool:
            return candidate[0] == resource[0] and (of_any_type or candidate[1] == resource[1])

        indexes = [index for index, candidate in enumerate(offered_resources) if matches(candidate)]
        return count_offers(resource, indexes, (use for use in uses if matches(use.resource)))

    by_resource = {
        resource: count_resource(resource)
        for resource in dict.fromkeys([*offered_resources, *(use.resource for use in uses)])
    }
    return DeviceCounts(
        offers=tuple(
            count_offers(resource, [index], (use for use in uses if use.offer_index == index))
            for index, resource in enumerate(offered_resources)
        ),
        withdrawn=tuple(
            resource_count
            for resource, resource_count in by_resource.items()
            if resource not in offered_resources
        ),
        resources=tuple(by_resource.values()),
        classes=tuple(
            count_resource((name, None), of_any_type=True)
            for name in dict.fromkeys(name for name, _ in by_resource)
        ),
        in_use=_share_in_use(occupancy),
    )


def _uses(occupancy: DeviceOccupancy) -> Iterator[_Use]:
    """Yield all that is in use on a device: by claims, by cleanups, by Kubernetes, and outside the ledger."""
    offers = occupancy.shape.offers
    for units in occupancy.held:
        state = "stranded" if units.given_up else "held"
        yield _Use(_resource_of(units), _offer_index(offers, units), state, units.amount)
    for index, (offer, occupied) in enumerate(zip(offers, occupancy.occupied, strict=True)):
        if occupied:
            unclean = sum(state not in (None, "held") for state in occupancy.outside_units(index).values())
            yield _Use(_resource_of(offer), index, "occupied", occupied - unclean)
            yield _Use(_resource_of(offer), index, "stranded", unclean)
    for claim in occupancy.condition.resource_claims:
        if _resource_of(claim) not in map(_resource_of, offers):
            yield _Use(
                _resource_of(claim),
                None,
                "occupied" if claim.state == "held" else "stranded",
                len(claim.slots),
            )


def _most_at_once(offers: Iterable[tuple[Offer, int]]) -> int:
    """Return the most units that these offers of one device can give together, each at its open starts."""
    starts_by_mode: dict[str, Counter[int]] = {}
    for offer, starts in offers:
        starts_by_mode.setdefault(mode_of(offer), Counter())[offer.size] |= starts
    return max(map(_most_in_a_mode, starts_by_mode.values()), default=0)


def _most_in_a_mode(starts_by_size: Mapping[int, int]) -> int:
    """Return the most units that do not overlap. It is always safe to take the one that ends first."""
    spans = ((start + size, start) for size, starts in starts_by_size.items() for start in members(starts))
    units = reached = 0
    for end, start in sorted(spans):
        if start >= reached:
            units, reached = units + 1, end
    return units


def _offer_index(offers: Sequence[Offer], units: HeldUnits) -> int | None:
    """Find the offer that held units count under: theirs, or if its mode has changed, one of their type."""
    candidates = [index for index, offer in enumerate(offers) if _resource_of(offer) == _resource_of(units)]
    return min(candidates, key=lambda index: not units.came_from(offers[index]), default=None)


def _share_in_use(occupancy: DeviceOccupancy) -> float:
    """Return the share of a device's cells that claims cover, including Kubernetes' claims.

    It is 1 if those claims alone leave room for nothing more.
    """
    claimed, offers = occupancy.claims_only(), occupancy.shape.offers
    if not claimed.held and not any(claimed.occupied):
        return 0.0
    if not any(claimed.free):
        return 1.0
    if claimed.shape.independent:
        amount = sum(units.amount for units in claimed.held)
        return amount / (amount + sum(claimed.free))
    # Something is still free, so all that is claimed is in one mode.
    covers = [(units.mode, units.cells) for units in claimed.held]
    covers += (
        (mode_of(offer), device_cells.cells_covered(condition.reported_in_use, offer.size))
        for offer, condition in zip(offers, claimed.offer_conditions, strict=True)
    )
    modes = {mode for mode, covered in covers if covered}
    taken = union(covered for _, covered in covers).bit_count()
    ends = [max(offer.slots, default=0) + offer.size for offer in offers if mode_of(offer) in modes]
    return taken / max([*ends, taken + 1])  # A report may have narrowed the device below what is held.


def _resource_of(unit: Offer | HeldUnits | KubernetesUnits) -> ResourceKey:
    return unit.resource_class, unit.type


def _only_held(resource: ResourceKey, amount: int) -> Count:
    return Count(*resource, total=amount, free=0, held=amount, occupied=0)
