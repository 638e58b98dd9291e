"""Brings the units of each replica close together, where no rule asks for that.

It starts from a placement that is already found, and has a budget of its own. So it never turns a fit into a
refusal or into `Undecided`: when its steps run out, what is left stays as it was.

GPUs that lie apart are gathered on one island and one NUMA node, in two ways: within each host, or by placing
everything again under `same` rules, which may choose other hosts. A claim on one host tries the first way
first. One on several begins with the second, which mends all its hosts at once. Last, CPUs and memory are
dealt over the nodes of each replica's GPUs.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

from slotwise.model.records.allocations import ReplicaAllocations
from slotwise.model.records.consumers import usage_of
from slotwise.model.yield_points import with_yield_points
from slotwise.scheduler.demands import Demand
from slotwise.scheduler.placements import GangPlacements, ReplicaPlacement
from slotwise.scheduler.quota_headroom import QuotaHeadroom
from slotwise.scheduler.within_quota import place_within_quota
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.gpu_gathering import GpuGatherer, Rules, is_scattered, locality_rules, with_rules
from slotwise.solver.pool_shares import PlacedReplica, deal_pools, may_split_a_need
from slotwise.state.host import HostState
from slotwise.state.index.host_index import HostIndex

# Each way of gathering gets so many steps. They do not depend on the decision's own budget, so a
# quick decision and a thorough one choose alike.
_BASE_STEPS = 20_000
_STEPS_PER_REPLICA = 500

_Position = tuple[int, int]  # The position of a demand, and of one of its replicas.


def improve_locality(
    index: HostIndex, demands: Sequence[Demand], headroom: QuotaHeadroom, placed: GangPlacements
) -> GangPlacements:
    """Return placements for the same demands and variants, with the units of each replica close together."""
    if _is_all_close(index, demands, placed):
        return placed
    steps = _BASE_STEPS + _STEPS_PER_REPLICA * sum(map(len, placed))
    layout = _Layout(index, demands, placed)
    rules = layout.unmet_rules()
    if rules and layout.is_on_one_host:
        layout.gather_gpus(headroom, Budget(steps))
        rules = layout.unmet_rules()
    if rules:
        if elsewhere := _place_elsewhere(index, demands, headroom, placed, rules, Budget(steps)):
            layout = _Layout(index, demands, elsewhere)
        elif not layout.is_on_one_host:
            layout.gather_gpus(headroom, Budget(steps))
    layout.deal_pools(Budget(steps))
    return layout.placed


def _is_all_close(index: HostIndex, demands: Sequence[Demand], placed: GangPlacements) -> bool:
    """Return whether no replica has GPUs to gather or pools to deal."""
    for demand, placements in zip(demands, placed, strict=True):
        for host_name, allocations, variant in with_yield_points(placements):
            replica = PlacedReplica(demand.variants[variant], allocations)
            if may_split_a_need(replica) or is_scattered(index[host_name], replica):
                return False
    return True


class _Layout:
    """The placements of some demands, which are changed one host at a time."""

    def __init__(self, index: HostIndex, demands: Sequence[Demand], placed: GangPlacements) -> None:
        self.placed = [placements.copy() for placements in placed]
        self._index, self._demands = index, demands
        self._positions_by_host: dict[str, list[_Position]] = {}
        for demand, placements in enumerate(placed):
            for replica, placement in enumerate(placements):
                self._positions_by_host.setdefault(placement.host, []).append((demand, replica))

    @property
    def is_on_one_host(self) -> bool:
        return len(self._positions_by_host) == 1

    def unmet_rules(self) -> dict[int, Rules]:
        """Return the rules that would gather each demand's GPUs, or none if no replica's lie apart."""
        rules_by_demand: dict[int, Rules] = {}
        if not any(map(self._has_scattered_gpus, with_yield_points(self._positions_by_host))):
            return rules_by_demand
        for name, positions in with_yield_points(self._positions_by_host.items()):
            for (demand, _), replica in zip(positions, self._replicas_at(positions), strict=True):
                rules = locality_rules(self._index[name], replica)
                if len(rules) > len(rules_by_demand.get(demand, ())):
                    rules_by_demand[demand] = rules
        return rules_by_demand

    def gather_gpus(self, headroom: QuotaHeadroom, budget: Budget) -> None:
        """Gather the GPUs of as many replicas as each host allows. No replica changes its host."""
        gatherer = GpuGatherer(self._index.forecast, budget)
        for name, positions in with_yield_points(self._positions_by_host.items()):
            host, replicas = self._index[name], self._replicas_at(positions)
            rules = [locality_rules(host, replica) for replica in replicas]
            with suppress(OutOfBudget), budget.limit_to_fraction(2):
                gathered = gatherer.gather(host, replicas, rules) if self._has_scattered_gpus(name) else None
                if gathered and not _charges_more(host, replicas, gathered, headroom):
                    self._put(positions, gathered)

    def deal_pools(self, budget: Budget) -> None:
        for name, positions in with_yield_points(self._positions_by_host.items()):
            if len((host := self._index[name]).numa_nodes) > 1:
                self._put(positions, deal_pools(host, self._replicas_at(positions), budget))

    def _has_scattered_gpus(self, host_name: str) -> bool:
        host, replicas = self._index[host_name], self._replicas_at(self._positions_by_host[host_name])
        return any(is_scattered(host, replica) for replica in replicas)

    def _replicas_at(self, positions: Sequence[_Position]) -> list[PlacedReplica]:
        replicas = []
        for demand, replica in positions:
            _, allocations, variant = self.placed[demand][replica]
            replicas.append(PlacedReplica(self._demands[demand].variants[variant], allocations))
        return replicas

    def _put(self, positions: Sequence[_Position], allocations: Sequence[ReplicaAllocations]) -> None:
        for (demand, replica), units in zip(positions, allocations, strict=True):
            if units is not (placement := self.placed[demand][replica]).allocations:
                self.placed[demand][replica] = placement._replace(allocations=units)


def _charges_more(
    host: HostState,
    replicas: Sequence[PlacedReplica],
    gathered: Sequence[ReplicaAllocations],
    headroom: QuotaHeadroom,
) -> bool:
    """Return whether other units take more of a type or a product on which there is a quota."""
    if not headroom:
        return False
    before = usage_of([replica.allocations for replica in replicas], host.providers)
    after = usage_of(gathered, host.providers)
    return any(after.get(resource, 0) > before.get(resource, 0) for resource in headroom)


def _place_elsewhere(
    index: HostIndex,
    demands: Sequence[Demand],
    headroom: QuotaHeadroom,
    placed: GangPlacements,
    rules_by_demand: dict[int, Rules],
    budget: Budget,
) -> GangPlacements | None:
    """Place all the demands again with these rules added, unless that costs what matters more.

    That is a better alternative, a sound or a dedicated host, or the spread over hosts that a request asked
    for.
    """
    variants = [placements[0].variant for placements in placed]
    stricter = []
    for position, (demand, placements, variant) in enumerate(zip(demands, placed, variants, strict=True)):
        if any(placement.variant != variant for placement in placements):
            return None
        request = with_rules(demand.variants[variant], rules_by_demand.get(position, ()))
        stricter.append(demand._replace(variants=(request,)))
    try:
        elsewhere = place_within_quota(index, stricter, headroom, budget)
    except OutOfBudget:
        return None
    if elsewhere is None or _count_on(index, index.sick_hosts, elsewhere) > _count_on(
        index, index.sick_hosts, placed
    ):
        return None
    if _count_on(index, index.dedicated_hosts, elsewhere) < _count_on(index, index.dedicated_hosts, placed):
        return None
    for demand, before, after in zip(demands, placed, elsewhere, strict=True):
        if demand.variants[0].policy == "spread" and _crowding(demand, after) > _crowding(demand, before):
            return None
    return [
        [placement._replace(variant=variant) for placement in placements]
        for placements, variant in zip(elsewhere, variants, strict=True)
    ]


def _count_on(index: HostIndex, hosts: int, placed: GangPlacements) -> int:
    """Count the replicas that are on some hosts."""
    return sum(bool(hosts & index.mask_of_host(index[placement.host])) for placement in chain(*placed))


def _crowding(demand: Demand, placements: Sequence[ReplicaPlacement]) -> list[int]:
    """Return the replicas that a claim would have on each host, the most first. Less is more even."""
    hosts = Counter([*demand.existing_hosts, *(placement.host for placement in placements)])
    return sorted(hosts.values(), reverse=True)
