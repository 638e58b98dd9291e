"""The quantities and facts that the index has about a host, and how they are read from its state.

Every quantity is an upper bound, so no filter loses a fit.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

from slotwise.model.base import Value
from slotwise.model.hosts import PCPU
from slotwise.model.provider_trees import type_trait
from slotwise.state.device import DeviceState
from slotwise.state.host import HostState
from slotwise.state.host_shape import HostShape
from slotwise.state.interning import derived
from slotwise.state.occupancy import DeviceOccupancy, FreeUnits
from slotwise.state.placement_view import placement_traits
from slotwise.state.pools import PoolState

# A quantity's key is (class, type, scope), where a type of None means any. A scope is one of these three,
# or the position of a NUMA node among its host's, for the free units on that node.
ON_HOST = "host"  # The free units of the whole host.
ON_ONE_DEVICE = "device"  # The most free units that any one device has.
FREE_SHARE = "room"  # The sum of the free parts of the devices that offer the class. See `PARTS_PER_DEVICE`.
PARTS_PER_DEVICE = 16
NAME = "name"  # This key stands alone. It is the host's name as a number, which breaks ties.

# A fact is (family, value). Each comment gives what a family is joined with, if anything, and its values.
HOST_TRAIT = "host trait"  # A trait of the host.
HOST_ATTRIBUTE_NAME = "host has"  # The name of an attribute of the host.
HOST_ATTRIBUTE = "host attribute"  # With an attribute's name: its value.
NUMA_NODE_COUNT = "nodes"  # How many NUMA nodes the host has, if it has several.
OFFERS = "offers"  # With a class: a type that is offered, or None for any.
UNIT_KIND = "kinds"  # The class, the type and the product of something that is offered.
CORE_SIZE = "core size"  # A number of threads in which the host's `PCPU` comes.
WITHHELD = "withheld"  # With a class and a type: the code of a reason why some of it takes no new claim.
ROOT = "root"  # The uuid of the root provider.
MACHINE = "machine"  # The fingerprint of the machine.
AGENT = "agent"  # The state of the agent.
DEDICATED = "dedicated"  # A project that the host is dedicated to, and True if there is any.
KEPT = "kept"  # For any provider, whether something on it is kept for the queue.
BOOKED = "booked"  # A booking's owner, and True. With its kind: a class that it has, or None for a window.
SICK = "sick"  # True, if the host has a device that is sick or missing.
TREE_TRAIT = "tree trait"  # A trait that Placement sees on any provider of the host.
TREE_AGGREGATE = "tree aggregate"  # An aggregate of any provider of the host.
FREE_MODEL = "free model"  # The model of a device that has something free.
FREE_TRAITS = "free traits"  # With a class: all the traits of a device or pool that has some of it free.
FREE_ATTRIBUTE = "free attribute"  # With a class and an attribute's name: its value on a free unit.
FREE_ON_DEVICE = (
    "hole"  # With a class and a type: whether a device that has some free is idle, and its free units.
)

Fact = tuple[Hashable, Hashable]

Amounts = dict[Hashable, int]
Part = TypeVar("Part", PoolState, DeviceState)


def all_quantities(host: HostState) -> Amounts:
    return _add_amounts({}, host, host.pools, host.devices)


class HostDifference(NamedTuple):
    """How two states of a host differ. The quantities leave out the classes in which nothing does."""

    old_amounts: Amounts
    new_amounts: Amounts
    flipped_facts: set[Fact]
    """The facts that are true of only one of the two."""


class _PartChanges(Value, Generic[Part], frozen=True):
    """The pools or the devices that have changed, as they were and as they are, and then the others."""

    old: list[Part]
    new: list[Part]
    same: list[Part]


def difference(old: HostState, new: HostState) -> HostDifference:
    if old.providers is not new.providers:
        return HostDifference(all_quantities(old), all_quantities(new), all_facts(old) ^ all_facts(new))
    pools, devices = _part_changes(old.pools, new.pools), _part_changes(old.devices, new.devices)
    flipped_facts = _flipped_free_facts(pools, devices)
    if old.bookings is not new.bookings:
        flipped_facts = flipped_facts | _booking_facts(old) ^ _booking_facts(new)
    return HostDifference(*_changed_amounts(old, new, pools, devices), flipped_facts)


def _part_changes(old: Sequence[Part], new: Sequence[Part]) -> _PartChanges[Part]:
    before, after, same = [], [], []
    for old_part, part in zip(old, new, strict=True):
        if old_part is part:
            same.append(part)
        else:
            before.append(old_part)
            after.append(part)
    return _PartChanges(before, after, same)


def _changed_amounts(
    old: HostState, new: HostState, pools: _PartChanges[PoolState], devices: _PartChanges[DeviceState]
) -> tuple[Amounts, Amounts]:
    """Return the quantities of both states, in the classes of the parts that have changed."""
    old_devices, new_devices, same_devices = devices.old, devices.new, devices.same
    if changed_groups := old.iommu.taken ^ new.iommu.taken:  # These devices are blocked or freed by a mate.
        mates = [device for device in same_devices if not changed_groups.isdisjoint(device.iommu_groups)]
        same_devices = [device for device in same_devices if changed_groups.isdisjoint(device.iommu_groups)]
        old_devices, new_devices = old_devices + mates, new_devices + mates
    classes = {pool.resource_class for pool in pools.new}
    for device in new_devices:
        classes.update(device.shape.offers_by_class)
    # What has not changed counts on both sides, so it is added up only once.
    shared = _add_amounts(
        {},
        new,
        [pool for pool in pools.same if pool.resource_class in classes],
        [device for device in same_devices if not classes.isdisjoint(device.shape.offers_by_class)],
    )
    before = _add_amounts(shared.copy(), old, pools.old, old_devices)
    return before, _add_amounts(shared, new, pools.new, new_devices)


def _add_amounts(
    amounts: Amounts, host: HostState, pools: Iterable[PoolState], devices: Iterable[DeviceState]
) -> Amounts:
    """Add what some of a host's pools and devices contribute to `amounts`, and return it."""
    for pool in pools:
        if pool.free:
            for key in _keys_counting(pool.resource_class, None, pool.numa, host.numa_nodes):
                amounts[key] = amounts.get(key, 0) + pool.free
    has_taken_groups = bool(host.iommu.taken)
    for device in devices:
        # A device whose group is only shared stays in, since a container could still have any of its units.
        is_blocked = has_taken_groups and host.iommu.excludes(device.iommu_groups, taking=False)
        if device.occupancy.supply and not is_blocked:
            to_sums, to_maxima = _device_quantities(device.occupancy, device.provider.numa, host.numa_nodes)
            for key, amount in to_sums:
                amounts[key] = amounts.get(key, 0) + amount
            for key, amount in to_maxima:
                if amount > amounts.get(key, 0):
                    amounts[key] = amount
    return amounts


class _DeviceQuantities(NamedTuple):
    """What one device contributes to its host's quantities, of which some are sums and some maxima."""

    to_sums: list[tuple[Hashable, int]]
    to_maxima: list[tuple[Hashable, int]]


@derived
def _device_quantities(
    occupancy: DeviceOccupancy, numa: int | None, host_nodes: tuple[int, ...]
) -> _DeviceQuantities:
    classes = tuple(occupancy.shape.offers_by_class)
    return _supply_quantities(occupancy.supply, occupancy.free_share, classes, numa, host_nodes)


@lru_cache(maxsize=4096)  # Occupancies that differ only in which slots are held share one answer.
def _supply_quantities(
    supply: tuple[FreeUnits, ...],
    free_share: float,
    classes: tuple[str, ...],
    numa: int | None,
    host_nodes: tuple[int, ...],
) -> _DeviceQuantities:
    quantities = _DeviceQuantities([], [])
    for resource_class, unit_type, units in supply:
        quantities.to_sums.extend(
            (key, units) for key in _keys_counting(resource_class, unit_type, numa, host_nodes)
        )
        quantities.to_maxima.append(((resource_class, unit_type, ON_ONE_DEVICE), units))
    for resource_class in classes:
        quantities.to_sums.append(((resource_class, None, FREE_SHARE), round(PARTS_PER_DEVICE * free_share)))
    return quantities


@lru_cache(maxsize=4096)
def _keys_counting(
    resource_class: str, unit_type: str | None, numa: int | None, host_nodes: tuple[int, ...]
) -> list[Hashable]:
    """Return the keys that count a free unit on a NUMA node. One that is on no node may go with any."""
    positions = [position for position, node in enumerate(host_nodes or [None]) if numa in (node, None)]
    return [(resource_class, unit_type, scope) for scope in (ON_HOST, *positions)]


def _flipped_free_facts(pools: _PartChanges[PoolState], devices: _PartChanges[DeviceState]) -> set[Fact]:
    """Return the facts about what is free that these changes make true or false."""
    if all(pool.free for pool in pools.old + pools.new):  # A pool's facts change only when it is full.
        pools = _PartChanges([], [], pools.same + pools.new)
    flipped = _free_facts(pools.old, devices.old) ^ _free_facts(pools.new, devices.new)
    # A fact stays true if some unchanged pool or device also makes it so.
    return flipped and flipped - _free_facts(pools.same, devices.same)


def all_facts(host: HostState) -> set[Fact]:
    return set().union(*fact_groups(host))


def fact_groups(host: HostState) -> set[frozenset[Fact]]:
    """Return a host's facts, in groups that may overlap. Hosts that are alike have most groups in common."""
    particular = frozenset(
        chain(_host_facts(host), _withheld_facts(host), _tree_facts(host), _booking_facts(host))
    )
    return {particular, _offer_facts(host.shape), *_free_fact_groups(host.pools, host.devices)}


def _host_facts(host: HostState) -> Iterator[Fact]:
    for trait in host.traits:
        yield HOST_TRAIT, trait
    if len(host.numa_nodes) > 1:
        yield NUMA_NODE_COUNT, len(host.numa_nodes)
    for name, value in host.attributes.items():
        yield HOST_ATTRIBUTE_NAME, name
        yield (HOST_ATTRIBUTE, name), value


@derived
def _offer_facts(shape: HostShape) -> frozenset[Fact]:
    facts: set[Fact] = {(CORE_SIZE, size) for size in shape.core_sizes}
    for pool in shape.pools:
        facts.add(((OFFERS, pool.resource_class), None))
        facts.add((UNIT_KIND, (pool.resource_class, None, None)))
    for device in shape.devices:
        for offer in device.shape.offers:
            facts.add(((OFFERS, offer.resource_class), None))
            facts.add(((OFFERS, offer.resource_class), offer.type))
            facts.add((UNIT_KIND, (offer.resource_class, offer.type, device.product)))
            if offer.resource_class == PCPU:  # A child of Nova's root may have some, which count as units.
                facts.add((CORE_SIZE, 1))
    return frozenset(facts)


def _withheld_facts(host: HostState) -> Iterator[Fact]:
    for pool in host.pools:
        for reason in pool.withheld:
            yield (WITHHELD, pool.resource_class, None), reason.code
        if pool.kept:
            yield (WITHHELD, pool.resource_class, None), "kept"
    for device in host.devices:
        codes = [reason.code for reason in device.withheld]
        if device.kept_units:
            codes.append("kept")
        for code in codes:
            for offer in device.offers:
                yield (WITHHELD, offer.resource_class, None), code
                yield (WITHHELD, offer.resource_class, offer.type), code


def _booking_facts(host: HostState) -> set[Fact]:
    facts: set[Fact] = set()
    for booking in host.bookings:
        facts.update([(BOOKED, True), (BOOKED, booking.owner)])
        facts.update(((BOOKED, booking.kind), unit.resource_class) for unit in booking.units)
        if not booking.units:
            facts.add(((BOOKED, booking.kind), None))
    return facts


def _tree_facts(host: HostState) -> Iterator[Fact]:
    providers = host.providers.values()
    for provider in providers:
        if provider.parent is None:
            yield ROOT, provider.uuid
            yield MACHINE, provider.management.machine
            yield AGENT, provider.management.agent
            for project in provider.management.dedicated_to:
                yield from ((DEDICATED, project), (DEDICATED, True))
        if provider.is_sick:
            yield SICK, True
        for aggregate in provider.aggregates:
            yield TREE_AGGREGATE, aggregate
    for is_kept in {bool(provider.kept_units) for provider in providers}:
        yield KEPT, is_kept
    types = {offer.type for provider in providers for offer in provider.offers if offer.type}
    for trait in set(map(type_trait, types)).union(*map(placement_traits, providers)):
        yield TREE_TRAIT, trait


def _free_facts(pools: Iterable[PoolState], devices: Iterable[DeviceState]) -> set[Fact]:
    """Return the facts about what is free. These are the only ones that a claim changes."""
    return set().union(*_free_fact_groups(pools, devices))


def _free_fact_groups(pools: Iterable[PoolState], devices: Iterable[DeviceState]) -> list[frozenset[Fact]]:
    groups = []
    for pool in pools:
        if pool.free:
            groups.append(_unit_facts(pool.resource_class, pool.traits, tuple(pool.attributes.items())))
    for device in devices:
        if supply := device.occupancy.supply:
            traits, attributes = device.provider.traits, tuple(device.attributes.items())
            groups.append(_device_facts(supply, device.is_idle, device.shape.model, traits, attributes))
    return groups


@lru_cache(maxsize=1024)
def _unit_facts(
    resource_class: str, traits: tuple[str, ...], attributes: tuple[tuple[str, str], ...]
) -> frozenset[Fact]:
    by_attribute = (((FREE_ATTRIBUTE, resource_class, name), value) for name, value in attributes)
    return frozenset([((FREE_TRAITS, resource_class), traits), *by_attribute])


@lru_cache(maxsize=1024)  # Each claim on a host asks again about the devices that it leaves alone.
def _device_facts(
    supply: tuple[FreeUnits, ...],
    is_idle: bool,
    model: str,
    traits: tuple[str, ...],
    attributes: tuple[tuple[str, str], ...],
) -> frozenset[Fact]:
    facts: set[Fact] = {(FREE_MODEL, model)}
    for resource_class, unit_type, units in supply:
        facts.add(((FREE_ON_DEVICE, resource_class, unit_type), (is_idle, units)))
        if unit_type is not None:
            facts.add(((FREE_ATTRIBUTE, resource_class, "type"), unit_type))
        else:
            facts |= _unit_facts(resource_class, traits, attributes)
    return frozenset(facts)
