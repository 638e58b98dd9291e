"""Deals each replica's CPUs, memory and other pooled needs over the NUMA nodes of its devices.

It runs once the replicas of a host are placed, and only moves amounts between pools of one class. So it
cannot change whether they fit.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from slotwise.model.hosts import PCPU
from slotwise.model.records.allocations import Allocation, ReplicaAllocations
from slotwise.model.requests import Request
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.compiled_request import compile_need
from slotwise.solver.core_binding import bind_cores
from slotwise.solver.matching_offers import matching_origins
from slotwise.state.device import DeviceState
from slotwise.state.host import HostState
from slotwise.state.pools import PoolState

_GPU_CLASSES = ("PGPU", "VGPU")

_PoolKey = tuple[str, str]  # A provider's uuid and a resource class.


class PlacedReplica(NamedTuple):
    request: Request
    allocations: ReplicaAllocations


class _DivisibleNeed(NamedTuple):
    """A pooled need of one replica that may be split over NUMA nodes."""

    replica: int
    name: str
    amount: int
    pools: list[PoolState]
    weights: dict[int, int]
    """For each of `pools` that is beside the replica's devices, by its position: their number."""
    step: int
    """The threads of the largest core, if it takes cores. Otherwise it is 1."""

    def shares_of(self, amount: int, weights: Mapping[int, int]) -> dict[int, int]:
        """Split an amount in proportion. Threads go in whole cores, and any rest to the least served."""
        if self.step == 1:
            return in_proportion(amount, weights)
        steps = in_proportion(amount // self.step, weights)
        shares = {position: count * self.step for position, count in steps.items()}
        if rest := amount % self.step:
            shares[min(weights, key=lambda position: steps[position] / weights[position])] += rest
        return shares


def is_gpu(device: DeviceState, resource_class: str) -> bool:
    """Return whether a device's units of a class are GPUs, which an operator may have given any class."""
    return resource_class in _GPU_CLASSES or device.attributes.get("kind") == "gpu"


def deal_pools(
    host: HostState, replicas: Sequence[PlacedReplica], budget: Budget
) -> list[ReplicaAllocations]:
    """Return each replica's allocations, with its divisible needs in proportion to its GPUs on each node.

    Every need first gets as much of its own shares as there is room for. Only then does any overflow, so
    that it takes no room that another replica's share needed.
    """
    if not (needs := _divisible_needs(host, replicas)):
        return [replica.allocations for replica in replicas]
    dealt = _deal(needs, host, replicas)
    if not host.has_cores:
        return dealt
    with suppress(OutOfBudget):
        if bound := bind_cores(host, dealt, budget):
            return bound
    # Cores of several sizes may not add up to the shares, and then they stay where they were.
    return _deal([need for need in needs if need.pools[0].resource_class != PCPU], host, replicas)


def _deal(
    needs: Sequence[_DivisibleNeed], host: HostState, replicas: Sequence[PlacedReplica]
) -> list[ReplicaAllocations]:
    dealt = [replica.allocations for replica in replicas]
    room = _room_for(needs, host, replicas)
    amounts_by_need = [[0] * len(need.pools) for need in needs]

    def take(need: _DivisibleNeed, amounts: list[int], wanted: Mapping[int, int]) -> None:
        for position, amount in wanted.items():
            key = _key_of(need.pools[position])
            taken = min(amount, room[key])
            room[key] -= taken
            amounts[position] += taken

    for need, amounts in zip(needs, amounts_by_need, strict=True):
        take(need, amounts, need.shares_of(need.amount, need.weights))
    for need, amounts in zip(needs, amounts_by_need, strict=True):
        while missing := need.amount - sum(amounts):
            with_room = {
                position: left for position, pool in enumerate(need.pools) if (left := room[_key_of(pool)])
            }
            if not with_room:  # A `where` confines it to pools that other needs have now taken.
                return [replica.allocations for replica in replicas]
            nearby = {position: weight for position, weight in need.weights.items() if position in with_room}
            emptiest = max(with_room, key=with_room.__getitem__)
            take(need, amounts, need.shares_of(missing, nearby or {emptiest: 1}))
        dealt[need.replica] = _with_amounts(dealt[need.replica], need, amounts)
    return dealt


def in_proportion(total: int, weights: Mapping[int, int]) -> dict[int, int]:
    """Split a total into whole shares. What rounding leaves goes to the largest remainders."""
    all_weight = sum(weights.values())
    shares = {key: total * weight // all_weight for key, weight in weights.items()}
    if left_over := total - sum(shares.values()):
        for key in sorted(weights, key=lambda key: -(total * weights[key] % all_weight))[:left_over]:
            shares[key] += 1
    return shares


def _divisible_needs(host: HostState, replicas: Sequence[PlacedReplica]) -> list[_DivisibleNeed]:
    """Return the needs to deal, or none if each already has its shares."""
    if not any(map(may_split_a_need, replicas)):
        return []
    devices = {device.provider.uuid: device for device in host.devices}
    pools_by_need: dict[tuple[int, str], list[PoolState]] = {}
    needs, is_settled = [], True
    for number, (request, allocations) in enumerate(replicas):
        held: dict[str, dict[str, int]] = {}
        for allocation in allocations:
            if allocation.footprint is None:
                held.setdefault(allocation.need, {})[allocation.provider] = allocation.amount
        units_by_node = _units_by_node(devices, allocations) if held else {}
        for name, amount_by_provider in held.items():
            if (pools := pools_by_need.get((id(request), name))) is None:
                pools = pools_by_need[id(request), name] = _divisible_pools(host, request, name)
            weights = {
                position: units_by_node[pool.numa]
                for position, pool in enumerate(pools)
                if pool.numa in units_by_node
            }
            if weights:
                amount = sum(amount_by_provider.values())  # Whole cores may be more than it asked for.
                step = max(host.shape.core_sizes) if pools[0].resource_class == PCPU else 1
                needs.append(need := _DivisibleNeed(number, name, amount, pools, weights, step))
                is_settled = is_settled and all(
                    amount_by_provider.get(pools[position].provider, 0) == share
                    for position, share in need.shares_of(amount, weights).items()
                )
    return [] if is_settled else needs


def may_split_a_need(replica: PlacedReplica) -> bool:
    """Return whether a replica has a pooled need, and no rule that ties every need to NUMA nodes."""
    if not [allocation for allocation in replica.allocations if allocation.footprint is None]:
        return False
    return "numa" not in [rule.attribute for rule in replica.request.rules if rule.needs is None]


def _units_by_node(
    devices: Mapping[str, DeviceState], allocations: ReplicaAllocations
) -> dict[int | None, int]:
    """Count a replica's GPUs on each known node, or its other devices if it has no GPU."""
    on_devices = [(devices[unit.provider], unit) for unit in allocations if unit.footprint]
    gpus = [(device, unit) for device, unit in on_devices if is_gpu(device, unit.resource_class)]
    units: dict[int | None, int] = {}
    for device, unit in gpus or on_devices:
        if (numa := device.provider.numa) is not None:
            units[numa] = units.get(numa, 0) + unit.amount
    return units


def _divisible_pools(host: HostState, request: Request, name: str) -> list[PoolState]:
    """Return the pools that a need may be split over. There are none if it must come from one place."""
    need = compile_need(host, request, name, matching_origins(host, request.needs[name]))
    return [] if need.is_indivisible else [host.pools[index] for index, _ in need.origins]


def _room_for(
    needs: Sequence[_DivisibleNeed], host: HostState, replicas: Sequence[PlacedReplica]
) -> Counter[_PoolKey]:
    """Return what each pool has left for these needs, once the replicas' other needs are served."""
    room = Counter({_key_of(pool): pool.free for pool in host.pools})
    to_deal = {(need.replica, need.name) for need in needs}
    for number, replica in enumerate(replicas):
        for allocation in replica.allocations:
            if allocation.footprint is None and (number, allocation.need) not in to_deal:
                room[allocation.provider, allocation.resource_class] -= allocation.amount
    return room


def _with_amounts(
    allocations: ReplicaAllocations, need: _DivisibleNeed, amounts: Sequence[int]
) -> ReplicaAllocations:
    """Replace the allocations of one need, which keeps its place among the others."""
    positions = [position for position, unit in enumerate(allocations) if unit.need == need.name]
    shares = (
        Allocation(need.name, pool.provider, pool.resource_class, amount)
        for pool, amount in zip(need.pools, amounts, strict=True)
        if amount
    )
    return (*allocations[: positions[0]], *shares, *allocations[positions[-1] + 1 :])


def _key_of(pool: PoolState) -> _PoolKey:
    return pool.provider, pool.resource_class
