"""Defines where a replica is placed, and works out what placed replicas use."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, filterfalse, islice
from typing import NamedTuple

from slotwise.model.records.allocations import Allocation, ReplicaAllocations
from slotwise.model.records.consumers import usage_of
from slotwise.model.requests import ResourceKey
from slotwise.scheduler.demands import Demand, hosts_allowed_beside
from slotwise.solver.budget import Budget
from slotwise.state.device import Holding
from slotwise.state.index.host_index import HostIndex

STEPS_TO_REINDEX = 500  # This is the cost of changing one host in an index.
_HOSTS_REINDEXED_TOGETHER = 32  # Alike hosts share the work, but nothing else runs meanwhile.


class ReplicaPlacement(NamedTuple):
    """One replica's host and units, and the position of the variant of its demand that they meet."""

    host: str
    allocations: ReplicaAllocations
    variant: int = 0


GangPlacements = list[list[ReplicaPlacement]]
"""For each demand or gang that was asked for, in order, the placements of its replicas."""


def allocations_by_host(placements: Iterable[ReplicaPlacement]) -> dict[str, list[Allocation]]:
    by_host: dict[str, list[Allocation]] = {}
    for placement in placements:
        by_host.setdefault(placement.host, []).extend(placement.allocations)
    return by_host


def hosts_of_gang(gang_id: int, gang_ids: Sequence[int], placed: GangPlacements) -> list[str]:
    """Return the host of each placed replica of one gang. `gang_ids` has an id for each list in `placed`."""
    return [
        placement.host
        for placed_gang_id, placements in zip(gang_ids, placed, strict=True)
        if placed_gang_id == gang_id
        for placement in placements
    ]


def hosts_left_for(
    index: HostIndex, demand: Demand, demands: Sequence[Demand], placed: GangPlacements, budget: Budget
) -> int:
    """Return the hosts that a demand's rules on hosts allow, beside what is `placed` of all `demands`."""
    hosts = demand.hosts
    for rule in filterfalse(demand.spans_segments_of, demand.host_rules):  # No other shares those segments.
        scope = demand.scope_of(rule)
        bound_hosts = [
            placement.host
            for other, placements in zip(demands, placed, strict=True)
            if placements and other.scope_of(rule) == scope
            for placement in placements
        ]
        budget.spend(len(demands) + len(bound_hosts))
        hosts &= hosts_allowed_beside(index, rule, bound_hosts)
    return hosts


def regroup(placed: GangPlacements, demands: Sequence[Demand]) -> GangPlacements:
    """Deal placements out in order, to demands that divide the same replicas in another way."""
    undealt = chain.from_iterable(placed)
    return [list(islice(undealt, demand.replicas)) for demand in demands]


def quota_usage(index: HostIndex, placements: Iterable[ReplicaPlacement]) -> Counter[ResourceKey]:
    """Count the units that quotas would charge for these placements."""
    usage: Counter[ResourceKey] = Counter()
    for host_name, allocations in allocations_by_host(placements).items():
        usage.update(usage_of([tuple(allocations)], index[host_name].providers))
    return usage


def occupy(
    scratch: HostIndex, placements: Iterable[ReplicaPlacement], budget: Budget, holder: str = ""
) -> None:
    """Mark the placements' units as held, in an index that is the caller's own copy."""
    unoccupied = iter(allocations_by_host(placements).items())
    while batch := list(islice(unoccupied, _HOSTS_REINDEXED_TOGETHER)):
        budget.spend(STEPS_TO_REINDEX * len(batch))
        scratch.put(
            *[
                scratch[host_name].with_holdings_added(
                    [Holding(holder, allocation) for allocation in allocations]
                )
                for host_name, allocations in batch
            ]
        )
