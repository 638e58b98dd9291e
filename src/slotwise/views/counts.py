"""Counts the units of a device or a host by state. Every table, page and metric shows these counts."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import repeat
from operator import add, attrgetter, mul
from typing import NamedTuple

from slotwise.model.answers import UNIT_STATES, Count
from slotwise.model.base import Value
from slotwise.model.hosts import Offer
from slotwise.model.iommu import UNUSED, GroupUse, takes_groups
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

_numbers_of = attrgetter("total", *UNIT_STATES)  # They are in the order of the fields of a `Count`.
_occupancy_of = attrgetter("occupancy")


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


class HostCounts(Value, frozen=True):
    """The counts of one host: by class, by pool, and those of each provider's pools, by its uuid.

    They include what is still held of pools that the host no longer reports.
    """

    classes: tuple[Count, ...]
    pools: list[Count]
    by_provider: dict[str, tuple[Count, ...]]


def device_counts(host: HostState, device: DeviceState) -> DeviceCounts:
    return _device_counts(device.occupancy, host.group_use(device))


def pool_count(pool: PoolState) -> Count:
    """Count a pool. What is neither used nor free is either Kubernetes' or stranded."""
    total = max(pool.total + pool.unlisted, pool.used)
    unused = total - pool.used - pool.free
    kubernetes = max(unused - pool.kept, 0) if unused and is_for_kubernetes(pool.withheld) else 0
    return Count(
        pool.resource_class, None, total, pool.free, pool.used, 0, unused - kubernetes, 0, kubernetes
    )


def host_counts(host: HostState) -> tuple[Count, ...]:
    """Return a count for each class of a host, summed over its devices and its pools."""
    return count_host(host).classes


def pool_counts(host: HostState) -> list[Count]:
    """Return the counts of a host's pools, and of what is held of pools that it no longer reports."""
    return count_host(host).pools


def count_host(host: HostState) -> HostCounts:
    group_uses = tuple(map(host.group_use, host.devices)) if host.iommu.busy else None
    of_devices, held_on_devices = _count_devices(tuple(map(_occupancy_of, host.devices)), group_uses)
    pools: list[Count] = []
    by_provider: dict[str, tuple[Count, ...]] = {}
    unaccounted = sum(host.usage.values()) - held_on_devices
    for pool in host.pools:
        pools.append(count := pool_count(pool))
        by_provider[pool.provider] = (*by_provider.get(pool.provider, ()), count)
        unaccounted -= host.usage.get((pool.provider, pool.resource_class), 0)
    if unaccounted:
        pools += _lost_classes(host)
        for provider, count in _lost_pools(host):
            by_provider[provider] = (*by_provider.get(provider, ()), count)
    return HostCounts(_add_up((*of_devices, *pools)), pools, by_provider)


def sum_counts(counts: Iterable[Count]) -> tuple[Count, ...]:
    """Sum counts into one for each class and type.

    If `counts` is a `Counter`, each count is added as many times as it says.
    """
    return _add_up(
        Count(count.resource_class, count.type, *map(mul, _numbers_of(count), repeat(times)))
        for count, times in Counter(counts).items()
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


@lru_cache(4096)  # Hosts of one make pass through the same states.
def _count_devices(
    occupancies: tuple[DeviceOccupancy, ...], group_uses: tuple[GroupUse, ...] | None
) -> tuple[tuple[Count, ...], int]:
    """Return the counts of a host's devices by class, and the whole amount that is held of their offers.

    `group_uses` has one for each device, or is None if no IOMMU group is in use.
    """
    all_counts = map(_device_counts, occupancies, group_uses or repeat(UNUSED))
    held = sum(units.amount for occupancy in occupancies for units in occupancy.held)
    return sum_counts([count for counts in all_counts for count in counts.classes]), held


def _lost_classes(host: HostState) -> list[Count]:
    """Count what is held of each class beyond what the host's present pools and devices account for."""
    unaccounted: Counter[str] = Counter()
    for (_, resource_class), amount in host.usage.items():
        unaccounted[resource_class] += amount
    for device in host.devices:
        for holding in offer_holdings(device):
            unaccounted[holding.allocation.resource_class] -= holding.allocation.amount
    for pool in host.pools:
        unaccounted[pool.resource_class] -= pool.used
    return [_only_held((name, None), amount) for name, amount in unaccounted.items() if amount > 0]


def _lost_pools(host: HostState) -> Iterator[tuple[str, Count]]:
    """Count each class that is held on a provider which no longer has it, with that provider's uuid."""
    present = {(pool.provider, pool.resource_class) for pool in host.pools}
    present.update((device.provider.uuid, name) for device in host.devices for name in device.offers_by_class)
    for (provider, resource_class), amount in host.usage.items():
        if (provider, resource_class) not in present:
            yield provider, _only_held((resource_class, None), amount)


def _add_up(counts: Iterable[Count]) -> tuple[Count, ...]:
    sums: dict[ResourceKey, Count] = {}
    for count in counts:
        resource = count.resource_class, count.type
        before = sums.get(resource)
        sums[resource] = (
            Count(*resource, *map(add, _numbers_of(before), _numbers_of(count))) if before else count
        )
    return tuple(sums.values())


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
