"""Turns the packer's draws into the units of each replica, and those into allocations."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.model.records.allocations import Allocation, ReplicaAllocations
from slotwise.model.requests import Request, unsplit_need_name
from slotwise.model.yield_points import with_yield_points
from slotwise.solver.matching_offers import Origin
from slotwise.solver.packing import Draw, DrawsByDemand
from slotwise.solver.search import Cohorts
from slotwise.solver.slot_choice import best_slots
from slotwise.state.host import HostState


class Pick(NamedTuple):
    """What one need gets from one origin. It names nothing of the host, so it serves any that is alike."""

    need: str
    origin: Origin
    amount: int
    slots: tuple[int, ...]


def distribute_draws(
    host: HostState,
    origins: Sequence[Origin],
    need_names: Sequence[str],
    cohorts: Cohorts,
    draws_by_demand: DrawsByDemand,
) -> list[list[Pick]]:
    """Return the picks of each replica. The cohorts are settled, so any unit of a demand will do."""
    queues = {
        sources: deque(draws) for sources, draws in _with_best_slots(host, origins, draws_by_demand).items()
    }
    picks_by_replica = []
    latest: list[Pick] = []
    for cohort in cohorts:
        for _ in with_yield_points(range(cohort.replicas)):
            picks: dict[tuple[int, int], Pick] = {}
            for part in cohort.parts:
                for source, amount, slots in _take_from(queues[part.sources], part.units * part.amount):
                    if earlier := picks.get((part.need, source)):
                        amount, slots = earlier.amount + amount, earlier.slots + slots
                    picks[part.need, source] = Pick(need_names[part.need], origins[source], amount, slots)
            # Equal replicas share a list, because the collector stops all threads while it scans each.
            if (listed := list(picks.values())) != latest:
                latest = listed
            picks_by_replica.append(latest)
    return picks_by_replica


def allocations_for(host: HostState, request: Request, picks: Sequence[Pick]) -> ReplicaAllocations:
    """Return one replica's allocations, in the order of the request's needs."""
    position_of, for_vm = list(request.needs).index, request.attach == "vm"
    allocations = []
    for need, (index, offer_number), amount, slots in sorted(
        picks, key=lambda pick: (position_of(pick.need), pick.origin)
    ):
        name = unsplit_need_name(need)
        if offer_number is None:
            pool = host.pools[index]
            allocations.append(Allocation(name, pool.provider, pool.resource_class, amount))
        else:
            device = host.devices[index]
            offer, slots = device.offers[offer_number], tuple(sorted(slots))
            footprint = device.footprint(offer, slots, for_vm=for_vm)
            allocations.append(
                Allocation(name, device.provider.uuid, offer.resource_class, amount, offer.type, footprint)
            )
    return tuple(allocations)


class AllocatedShares:
    """What some replicas get on one host, which also serves the hosts of the same shape and IOMMU groups."""

    def __init__(self, host: HostState, shares: list[ReplicaAllocations]) -> None:
        self.shares, self._host = shares, host

    def on(self, host: HostState) -> list[ReplicaAllocations]:
        """Return the same units of an alike host."""
        providers = [device.provider.uuid for device in host.devices] + [pool.provider for pool in host.pools]
        return [
            tuple([replace(unit, provider=providers[position]) for unit, position in share])
            for share in with_yield_points(self._with_positions)
        ]

    @cached_property
    def _with_positions(self) -> list[list[tuple[Allocation, int]]]:
        """Each allocation, with the position of its origin among the host's devices and then its pools."""
        devices = {device.provider.uuid: position for position, device in enumerate(self._host.devices)}
        pools = {
            (pool.provider, pool.resource_class): position
            for position, pool in enumerate(self._host.pools, len(self._host.devices))
        }
        return [
            [
                (
                    unit,
                    devices[unit.provider] if unit.footprint else pools[unit.provider, unit.resource_class],
                )
                for unit in share
            ]
            for share in with_yield_points(self.shares)
        ]


def _take_from(queue: deque[Draw], amount: int) -> Iterator[Draw]:
    """Remove an amount from the front of a queue, cutting the last draw in two if it is too large."""
    while amount:
        draw = queue.popleft()
        if draw.amount > amount:
            queue.appendleft(Draw(draw.source, draw.amount - amount, draw.slots[amount:]))
            draw = Draw(draw.source, amount, draw.slots[:amount])
        amount -= draw.amount
        yield draw


def _with_best_slots(
    host: HostState, origins: Sequence[Origin], draws_by_demand: DrawsByDemand
) -> DrawsByDemand:
    """Return the same draws, in better slots of the same devices where there are some."""
    units_by_device: dict[int, Counter[int]] = {}
    for draws in draws_by_demand.values():
        for draw in draws:
            index, offer_number = origins[draw.source]
            if offer_number is not None and host.devices[index].shape.wide_modes:
                units_by_device.setdefault(index, Counter())[offer_number] += draw.amount
    better_slots: dict[Origin, list[int]] = {
        (index, offer_number): slots
        for index, units_by_offer in units_by_device.items()
        for offer_number, slots in (best_slots(host.devices[index], units_by_offer) or {}).items()
    }

    def move(draw: Draw) -> Draw:
        slots = better_slots.get(origins[draw.source])
        return draw._replace(slots=tuple(slots.pop(0) for _ in draw.slots)) if slots else draw

    return {sources: [move(draw) for draw in draws] for sources, draws in draws_by_demand.items()}
