"""The quantities and facts that say what is free on a host. These are the only ones that a claim changes.

All but the values of attributes follow from the host's shape and use, so alike hosts work them out once.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from slotwise.state.device_shape import DeviceShape
from slotwise.state.host import HostState
from slotwise.state.host_shape import HostShape
from slotwise.state.index.index_keys import (
    FREE_ATTRIBUTE,
    FREE_MODEL,
    FREE_ON_DEVICE,
    FREE_SHARE,
    FREE_TRAITS,
    ON_HOST,
    ON_ONE_DEVICE,
    PARTS_PER_DEVICE,
    Fact,
)
from slotwise.state.interning import derived
from slotwise.state.occupancy import DeviceOccupancy, FreeUnits

Amounts = dict[Hashable, int]
FlippedDigits = tuple[tuple[Hashable, int], ...]
"""Each quantity that changes, with the mask of the binary digits in which it does."""

_occupancy, _is_idle, _free = attrgetter("occupancy"), attrgetter("is_idle"), attrgetter("free")


class HostDifference(NamedTuple):
    """How two states of a host differ in the index."""

    digits: FlippedDigits
    facts: frozenset[Fact]
    """The facts that are true of only one of the two."""


class _PoolQuantity(NamedTuple):
    """A quantity that some pools count towards. They are given by position."""

    key: Hashable
    pools: list[int]
    from_devices: int


@dataclass(eq=False, slots=True)
class _SharedEntries:
    """The entries that all hosts of one shape and use have, whatever amounts their pools have left."""

    device_amounts: Amounts
    """The quantities that no pool counts towards."""
    pool_quantities: list[_PoolQuantity]
    facts: frozenset[Fact]
    free_parts: dict[str, list[int]]
    """For each class, the positions, among the pools and then the devices, of those with some of it free."""


def free_quantities(host: HostState) -> Amounts:
    shared = _shared_entries_of(host)
    return shared.device_amounts | _pool_amounts(shared, host.free)


def free_fact_groups(host: HostState) -> list[frozenset[Fact]]:
    shared = _shared_entries_of(host)
    by_attribute = frozenset(
        ((FREE_ATTRIBUTE, resource_class, name), value)
        for resource_class, positions in shared.free_parts.items()
        for name, value in _attributes_at(host, positions)
    )
    return [shared.facts, by_attribute]


def free_difference(old: HostState, new: HostState) -> HostDifference:
    """Compare two states of a host that have the same providers."""
    before, after = _shared_entries_of(old), _shared_entries_of(new)
    digits, facts, classes_with_other_parts = _shared_difference(before, after)
    if old.pools is not new.pools or before.pool_quantities != after.pool_quantities:
        digits += flipped_digits(_pool_amounts(before, old.free), _pool_amounts(after, new.free))
    for resource_class in classes_with_other_parts:
        old_attributes = _attributes_at(new, before.free_parts.get(resource_class, ()))
        flipped = old_attributes ^ _attributes_at(new, after.free_parts.get(resource_class, ()))
        facts |= {((FREE_ATTRIBUTE, resource_class, name), value) for name, value in flipped}
    return HostDifference(digits, facts)


def flipped_digits(old: Amounts, new: Amounts) -> FlippedDigits:
    return tuple([(key, mask) for key in old | new if (mask := old.get(key, 0) ^ new.get(key, 0))])


@lru_cache(1024)
def _shared_difference(
    before: _SharedEntries, after: _SharedEntries
) -> tuple[FlippedDigits, frozenset[Fact], list[str]]:
    """Return the digits and the facts that flip, and the classes that are then free on other parts."""
    old_parts, new_parts = before.free_parts, after.free_parts
    classes = [name for name in old_parts | new_parts if old_parts.get(name) != new_parts.get(name)]
    return flipped_digits(before.device_amounts, after.device_amounts), before.facts ^ after.facts, classes


def _pool_amounts(shared: _SharedEntries, free: Sequence[int]) -> Amounts:
    return {
        key: sum(map(free.__getitem__, pools), from_devices)
        for key, pools, from_devices in shared.pool_quantities
    }


def _attributes_at(host: HostState, positions: Sequence[int]) -> set[tuple[str, str]]:
    parts = host.pools + host.devices
    return set().union(*[parts[position].attributes.items() for position in positions])


def _shared_entries_of(host: HostState) -> _SharedEntries:
    devices, iommu = host.devices, host.iommu
    # A device whose group is only shared is not blocked, since a container could still have any of its units.
    blocked = [
        index
        for index, device in enumerate(devices if iommu.taken else ())
        if iommu.excludes(device.iommu_groups, taking=False)
    ]
    return _shared_entries(
        host.shape,
        host.numa_nodes,
        tuple(map(bool, map(_free, host.pools))),
        tuple(map(_occupancy, devices)),
        tuple(map(_is_idle, devices)),
        tuple(blocked),
    )


@lru_cache(2048)
def _shared_entries(
    shape: HostShape,
    numa_nodes: tuple[int, ...],
    are_pools_open: tuple[bool, ...],
    occupancies: tuple[DeviceOccupancy, ...],
    are_idle: tuple[bool, ...],
    blocked: tuple[int, ...],
) -> _SharedEntries:
    amounts: Amounts = {}
    facts: set[Fact] = set()
    free_parts: dict[str, list[int]] = {}
    for position, pool in enumerate(shape.pools):
        if are_pools_open[position]:
            facts.add(((FREE_TRAITS, pool.resource_class), pool.traits))
            free_parts.setdefault(pool.resource_class, []).append(position)
    for index, occupancy in enumerate(occupancies):
        if not occupancy.supply:
            continue
        entries = _device_entries(occupancy, are_idle[index], shape.devices[index].numa, numa_nodes)
        facts |= entries.facts
        for resource_class in entries.free_classes:
            free_parts.setdefault(resource_class, []).append(len(shape.pools) + index)
        if index not in blocked:
            for key, amount in entries.to_sums:
                amounts[key] = amounts.get(key, 0) + amount
            for key, amount in entries.to_maxima:
                if amount > amounts.get(key, 0):
                    amounts[key] = amount
    pool_quantities = [
        _PoolQuantity(key, pools, amounts.pop(key, 0))
        for key, pools in _pools_by_key(shape, numa_nodes).items()
    ]
    return _SharedEntries(amounts, pool_quantities, frozenset(facts), free_parts)


@derived
def _pools_by_key(shape: HostShape, numa_nodes: tuple[int, ...]) -> dict[Hashable, list[int]]:
    pools_by_key: dict[Hashable, list[int]] = {}
    for position, pool in enumerate(shape.pools):
        for key in _keys_counting(pool.resource_class, None, pool.numa, numa_nodes):
            pools_by_key.setdefault(key, []).append(position)
    return pools_by_key


class _DeviceEntries(NamedTuple):
    """What a device with free units adds to its host's entries. Some quantities are sums, and some maxima."""

    to_sums: list[tuple[Hashable, int]]
    to_maxima: list[tuple[Hashable, int]]
    facts: set[Fact]
    free_classes: list[str]


@derived
def _device_entries(
    occupancy: DeviceOccupancy, is_idle: bool, numa: int | None, host_nodes: tuple[int, ...]
) -> _DeviceEntries:
    return _supply_entries(occupancy.shape, occupancy.supply, occupancy.free_share, is_idle, numa, host_nodes)


@lru_cache(4096)  # Occupancies that differ only in which slots are held share one answer.
def _supply_entries(
    shape: DeviceShape,
    supply: tuple[FreeUnits, ...],
    free_share: float,
    is_idle: bool,
    numa: int | None,
    host_nodes: tuple[int, ...],
) -> _DeviceEntries:
    entries = _DeviceEntries([], [], {(FREE_MODEL, shape.model)}, [])
    for resource_class, unit_type, units in supply:
        entries.to_sums.extend(
            (key, units) for key in _keys_counting(resource_class, unit_type, numa, host_nodes)
        )
        entries.to_maxima.append(((resource_class, unit_type, ON_ONE_DEVICE), units))
        entries.facts.add(((FREE_ON_DEVICE, resource_class, unit_type), (is_idle, units)))
        if unit_type is None:
            entries.facts.add(((FREE_TRAITS, resource_class), shape.traits))
            entries.free_classes.append(resource_class)
        else:
            entries.facts.add(((FREE_ATTRIBUTE, resource_class, "type"), unit_type))
    for resource_class in shape.offers_by_class:
        entries.to_sums.append(((resource_class, None, FREE_SHARE), round(PARTS_PER_DEVICE * free_share)))
    return entries


@lru_cache(maxsize=4096)
def _keys_counting(
    resource_class: str, unit_type: str | None, numa: int | None, host_nodes: tuple[int, ...]
) -> list[Hashable]:
    """Return the keys that count a free unit on a NUMA node. One that is on no node may go with any."""
    positions = [position for position, node in enumerate(host_nodes or [None]) if numa in (node, None)]
    return [(resource_class, unit_type, scope) for scope in (ON_HOST, *positions)]
