"""Keeps a search off single units of a host, or within a given set of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from slotwise.model.hosts import PCPU
from slotwise.model.records.allocations import Allocation
from slotwise.state.booked_parts import AmountKey, is_amount
from slotwise.state.device import Holding, came_from
from slotwise.state.host import HostState
from slotwise.state.pools import threads_of


class Exclusions(NamedTuple):
    """What a search may not have on one host."""

    units: Sequence[Allocation] = ()
    """Slots of an offer, or threads."""
    caps: dict[AmountKey, int] = {}
    """The most that it may take of each amount."""


def with_exclusions(host: HostState, exclusions: Exclusions) -> HostState:
    blockers = [
        Allocation("", *key, free - exclusions.caps[key])
        for key, free in free_amounts(host).items()
        if free > exclusions.caps.get(key, free)
    ]
    threads = threads_of(exclusions.units)
    blockers += (
        Allocation("", pool.provider, PCPU, len(core), cpus=tuple(core))
        for pool in host.pools
        for core in pool.free_cores
        if not threads.isdisjoint(core)
    )
    on_devices = [unit for unit in exclusions.units if unit.footprint]
    return host.with_holdings_added([Holding("", unit) for unit in blockers]).with_units_closed(on_devices)


def all_but(host: HostState, room: Sequence[Allocation], reservation: str) -> Exclusions:
    """Return the exclusions that leave only a reservation's `room`, less the amounts that are drawn on it."""
    drawn = _total_amounts(
        holding.allocation for holding in host.holdings if holding.reservation == reservation
    )
    undrawn, threads = _total_amounts(room) - drawn, threads_of(room)
    other_cores = (
        Allocation("", pool.provider, PCPU, len(core), cpus=tuple(core))
        for pool in host.pools
        for core in pool.free_cores
        if not threads.issuperset(core)
    )
    return Exclusions(
        [*_other_slots(host, room), *other_cores], {key: undrawn[key] for key in free_amounts(host)}
    )


def first_unavailable(host: HostState, units: Sequence[Allocation]) -> Allocation | None:
    """Return the first of some units, which were chosen together, that the host does not have free."""
    free, devices = free_amounts(host), {device.provider.uuid: device for device in host.devices}
    free_cores = [core for pool in host.pools for core in pool.free_cores]
    for unit in units:
        if is_amount(unit):
            key = unit.provider, unit.resource_class
            free[key] = free.get(key, 0) - unit.amount
            is_free = free[key] >= 0
        elif unit.cpus:
            is_free = sum(len(core) for core in free_cores if set(core) <= set(unit.cpus)) == len(unit.cpus)
        else:
            device = devices.get(unit.provider)
            is_offered = device is not None and any(came_from(unit, offer) for offer in device.offers)
            is_free = is_offered and host.has_free([unit])
        if not is_free:
            return unit
    return None


def free_amounts(host: HostState) -> dict[AmountKey, int]:
    """Return what is free of everything on a host of which only the amount matters."""
    free = {(pool.provider, pool.resource_class): pool.free for pool in host.pools if not pool.cores}
    for device in (device for device in host.devices if device.independent):
        for offer, units in zip(device.offers, device.free, strict=True):
            free[device.provider.uuid, offer.resource_class] = units
    return free


def _total_amounts(units: Iterable[Allocation]) -> Counter[AmountKey]:
    totals: Counter[AmountKey] = Counter()
    for unit in filter(is_amount, units):
        totals[unit.provider, unit.resource_class] += unit.amount
    return totals


def _other_slots(host: HostState, room: Sequence[Allocation]) -> Iterator[Allocation]:
    """Yield, for each offer of the host's reported devices, the slots that are not in the room."""
    for device in (device for device in host.devices if not device.independent):
        on_device = [unit for unit in room if unit.provider == device.provider.uuid]
        for offer in device.offers:
            own_slots = {slot for unit in on_device if came_from(unit, offer) for slot in unit.slots}
            slots = tuple(slot for slot in offer.slots if slot not in own_slots)
            footprint = device.footprint(offer, slots, for_vm=False)
            yield Allocation(
                "", device.provider.uuid, offer.resource_class, len(slots), offer.type, footprint
            )
