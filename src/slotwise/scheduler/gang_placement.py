"""Places and counts the replicas of one request. Every rule given here binds them all.

Hosts do not share devices, so it is exact to fill one host after another with as many replicas as the
solver proves that it holds. Only rules across hosts complicate that:

- A `same` rule splits the fleet into domains, such as racks. Each domain is tried by itself.
- A `distinct` rule allows one replica for each value. Taking a host rules out the others with its value.
- Two `distinct` rules can cross, and then filling may go wrong. Take hosts a (rack 1, feed 1), b (rack 1,
  feed 2) and c (rack 2, feed 1). Filling takes a and is stuck, though b and c would do. Only in this case
  is the exhaustive search needed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from slotwise.model.answers import Capacity
from slotwise.model.requests import Request
from slotwise.model.yield_points import with_yield_points
from slotwise.scheduler.demands import ALL_HOSTS, Demand
from slotwise.scheduler.domains import Domains
from slotwise.scheduler.exhaustive_search import find_mixes
from slotwise.scheduler.filters import candidate_hosts
from slotwise.scheduler.need_totals import free_units_key
from slotwise.scheduler.placements import ReplicaPlacement
from slotwise.scheduler.ranking import HostRanking
from slotwise.scheduler.same_rules import hosts_sharing_value
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.host_solver import HostSolver
from slotwise.solver.idle_hosts import rules_out_shape
from slotwise.state.host import HostState
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex

# Hosts are evaluated in batches. Where taking one host rules out others, most of a large batch is wasted.
_MAX_BATCH = 4096
_MAX_BATCH_IF_EXCLUSIVE = 8
_MIN_HOSTS_TO_RULE_OUT = 64  # It takes about as long to count so many hosts as to solve one that is idle.


class _HostLoad(NamedTuple):
    host: HostState
    replicas: int


class GangPlacer:
    """Places or counts the replicas of one request, on a given set of hosts."""

    def __init__(self, index: HostIndex, request: Request, budget: Budget, hosts: int = ALL_HOSTS) -> None:
        self._index, self._request, self._budget = index, request, budget
        self._solver = HostSolver([request], index.forecast, budget)
        self._candidates = candidate_hosts(index, self._solver.prepared[0]) & hosts
        self._ranking = HostRanking(index, request)
        self._domains = Domains(index, request, budget)
        self._distinct_attributes = sorted({rule.distinct for rule in request.hosts.rules if rule.distinct})
        # Under these attributes, such as a rack, taking one host rules out others.
        self._exclusive_attributes = set(self._distinct_attributes) - {"host"}
        self._checked_shapes = 0  # The hosts whose shapes `_rule_out_shapes` has looked at.

    def place(
        self, wanted: int, existing_hosts: Sequence[str] = (), within: int = ALL_HOSTS
    ) -> list[ReplicaPlacement] | None:
        """Place so many replicas, or return None if they do not fit. Raise `OutOfBudget` if that is unknown.

        `existing_hosts` has the host of each replica that the claim has already, which spreading evens out.
        """
        for domain in self._domains.best_first(self._candidates & within, wanted, self._ranking.walk):
            if not self._candidates:  # All their shapes have been ruled out.
                break
            if not domain or (wanted > 1 and self.bound_by_free_units(domain) < wanted):
                continue
            if self._request.policy == "spread":
                placements = self._spread(domain, wanted, Counter(existing_hosts))
            else:
                placements = self._pack(domain, wanted)
            if placements := placements or self._allocate(self._search_exhaustively(domain, wanted)):
                return placements
        if not self._solver.is_exact:
            raise OutOfBudget
        return None

    def count_replicas(self, ceiling: int, within: int = ALL_HOSTS) -> Capacity:
        """Count the replicas that fit, up to `ceiling`. Code above the placement search calls `capacity`."""
        best = 0

        def is_no_better(replicas: int) -> bool:
            return min(replicas, ceiling) <= best

        try:
            for domain in self._domains.roomiest_first(self._candidates & within, is_no_better):
                upper_bound = min(self.bound_by_free_units(domain & self._candidates), ceiling)
                if upper_bound <= best:
                    continue
                in_domain = 0
                for count in self._partial_counts(domain, ceiling):
                    in_domain += count
                    best = max(best, min(in_domain, ceiling))
                    if best == ceiling:
                        break
                while best < upper_bound and self._search_exhaustively(domain, best + 1):
                    best += 1
                if best == ceiling:
                    break
        except OutOfBudget:
            return Capacity(best, exact=False)
        return Capacity(best, exact=self._solver.is_exact or best == ceiling)

    def bound_by_free_units(self, hosts: int) -> int:
        needs = self._request.needs.values()
        return min(self._index.quantities.total(free_units_key(need), hosts) // need.count for need in needs)

    def _partial_counts(self, hosts: int, ceiling: int) -> Iterator[int]:
        """Yield numbers that add up to the replicas that filling would place.

        The hosts are ranked only where taking one rules out others. Elsewhere their order does not matter.
        """
        if self._exclusive_attributes:
            yield from (load.replicas for load in self._fill(hosts, ceiling, ceiling))
            return
        batch_size = min(ceiling, _MAX_BATCH)
        while batch := list(islice(self._index.walk(hosts), batch_size)):
            self._budget.spend(40 + len(batch))
            found = 0
            for count in self._solver.replica_subtotals(batch, 1 if self._distinct_attributes else ceiling):
                found += count
                yield count
            hosts &= -self._index.mask_of_host(batch[-1]) << 1  # The walk goes by position.
            if not found:
                self._rule_out_shapes(batch)
                hosts &= self._candidates
            batch_size = min(4 * batch_size, _MAX_BATCH)

    def _fill(self, unvisited: int, wanted: int, most_per_host: int) -> Iterator[_HostLoad]:
        """Load hosts in the order of their rank, until `wanted` replicas are placed or no host is left.

        The first batch has as many hosts as could do, and the batches grow each time that they do not.
        """
        solver = self._solver
        values_taken: set[tuple[str, str]] = set()
        max_batch = _MAX_BATCH_IF_EXCLUSIVE if self._exclusive_attributes else _MAX_BATCH
        batch_size = min(wanted, max_batch)
        while unvisited and (batch := list(islice(self._ranking.walk(unvisited), batch_size))):
            self._budget.spend(40 + 10 * len(batch))
            solver.count_in_advance(batch)
            unfit_hosts = []
            for host in batch:
                values = self._distinct_values(host)
                if not values_taken.isdisjoint(values):
                    continue
                if not (count := min(solver.count_replicas(host, 1 if values else most_per_host), wanted)):
                    unfit_hosts.append(host)
                    continue
                yield _HostLoad(host, count)
                wanted -= count
                if not wanted:
                    return
                values_taken.update(values)
                for attribute, _ in values:
                    unvisited &= ~hosts_sharing_value(self._index, host, attribute)
            unvisited &= ~sum(map(self._index.mask_of_host, batch))
            self._rule_out_shapes(unfit_hosts)
            unvisited &= self._candidates
            batch_size = min(4 * batch_size, max_batch)

    def _rule_out_shapes(self, unfit_hosts: Iterable[HostState]) -> None:
        """Remove from the candidates each shape of these hosts that could not hold a replica even if idle."""
        for host in {host.shape: host for host in unfit_hosts}.values():
            alike = self._index.hosts_shaped_like(host)
            if (alike & self._candidates & ~self._checked_shapes).bit_count() >= _MIN_HOSTS_TO_RULE_OUT:
                self._checked_shapes |= alike
                if rules_out_shape(host, self._request, self._budget):
                    self._candidates &= ~alike

    def _pack(self, hosts: int, wanted: int) -> list[ReplicaPlacement] | None:
        loads = list(self._fill(hosts, wanted, wanted))
        return self._allocate(loads) if _total_replicas(loads) == wanted else None

    def _spread(self, hosts: int, wanted: int, existing: Counter[str]) -> list[ReplicaPlacement] | None:
        """Give one replica to each host, then a second to each, and so on, counting the `existing` ones.

        The placements are returned in that order, so that the claim is still even if it shrinks.
        """
        capacities = self._capacities_for_spreading(hosts, wanted, existing)
        if capacities is None:
            return None
        levels_and_positions = sorted(
            (existing[host.name] + nth, position)
            for position, (host, replicas) in enumerate(capacities)
            for nth in range(replicas)
        )
        positions = [position for _, position in levels_and_positions[:wanted]]
        placements_by_position = {
            position: iter(self._allocate([_HostLoad(capacities[position].host, count)]))
            for position, count in Counter(positions).items()
        }
        return [next(placements_by_position[position]) for position in positions]

    def _capacities_for_spreading(
        self, hosts: int, wanted: int, existing: Counter[str]
    ) -> list[_HostLoad] | None:
        """Find how many more replicas each host can take, up to a level that doubles until that is enough."""
        hosts_in_use = hosts & self._index.mask_of_names(existing)
        # Under a `distinct` rule, a host that is still allowed takes one more, whatever other segments have.
        for attribute in self._distinct_attributes:
            hosts_in_use &= ~self._index.facts.hosts(index_keys.HOST_ATTRIBUTE_NAME, attribute)
        capacities, level = list(self._fill(hosts ^ hosts_in_use, wanted, 1)), 1
        if hosts_in_use and len(capacities) < wanted:
            self._budget.spend(10 * hosts_in_use.bit_count())
            ranked = list(self._ranking.walk(hosts_in_use))
            self._solver.count_in_advance(ranked)
            capacities += [_HostLoad(host, 0) for host in ranked]
        may_take_more = [
            position for position, load in enumerate(capacities) if not self._distinct_values(load.host)
        ]
        while _total_replicas(capacities) < wanted:
            may_take_more = [
                position
                for position in may_take_more
                if existing[capacities[position].host.name] + capacities[position].replicas >= level
            ]
            if not may_take_more:
                return None
            level *= 2
            for position in may_take_more:
                host, replicas = capacities[position]
                if (ceiling := level - existing[host.name]) > 0:
                    capacities[position] = _HostLoad(
                        host, max(replicas, self._solver.count_replicas(host, ceiling))
                    )
        return capacities

    def _distinct_values(self, host: HostState) -> list[tuple[str, str]]:
        """Return each attribute that a `distinct` rule names, with the host's value, where it has one."""
        attributes = host.attributes
        return [(name, attributes[name]) for name in self._distinct_attributes if name in attributes]

    def _search_exhaustively(self, domain: int, wanted: int) -> list[_HostLoad]:
        """Search exhaustively if two `distinct` rules cross. Otherwise filling has missed nothing."""
        if len(self._exclusive_attributes) < 2:
            return []
        demand = Demand((self._request,), wanted, hosts=domain)
        mixes = find_mixes(self._index, self._solver, [demand])
        return [_HostLoad(host, counts[0]) for host, counts in mixes or ()]

    def _allocate(self, loads: list[_HostLoad]) -> list[ReplicaPlacement]:
        return [
            ReplicaPlacement(host.name, allocations)
            for host, replicas in loads
            for allocations in with_yield_points(self._solver.allocate(host, (replicas,)))
        ]


def _total_replicas(loads: list[_HostLoad]) -> int:
    return sum(load.replicas for load in loads)
