"""States the problem that the exhaustive searches solve: to give each host a mix of replicas.

A *column* is one variant of one demand, and a *mix* has a number of replicas for each column.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slotwise.scheduler.demands import Demand
from slotwise.scheduler.filters import candidate_hosts
from slotwise.scheduler.host_rule_tracker import Counts, HostRuleTracker
from slotwise.scheduler.need_totals import quota_charges
from slotwise.scheduler.quota_headroom import QuotaHeadroom
from slotwise.solver.host_solver import HostSolver
from slotwise.state.bitsets import union
from slotwise.state.host import HostState
from slotwise.state.index.host_index import HostIndex

HostMixes = list[tuple[HostState, Counts]]
"""The hosts that are used, each with its replicas of each column."""


class CandidateHost(NamedTuple):
    host: HostState
    column_limits: Counts
    """The most replicas of each column that the host holds, if it gets no others."""


class MixProblem:
    """Some demands, and the hosts that could take any of them. The solver's requests are the columns."""

    def __init__(
        self, index: HostIndex, solver: HostSolver, demands: Sequence[Demand], headroom: QuotaHeadroom
    ) -> None:
        self.solver, self.demands, self.headroom = solver, demands, tuple(headroom.values())
        self.demand_of_column = [position for position, demand in enumerate(demands) for _ in demand.variants]
        self.charges_of_column = [
            tuple(quota_charges(request.needs.values())[resource] for resource in headroom)
            for request in solver.requests
        ]
        self.rules = HostRuleTracker(demands, self.demand_of_column)
        requests = list(solver.requests)
        self.first_equal_column = [requests.index(request) for request in requests]
        self.candidates = list(self._find_candidates(index))

    def fits(self, host: HostState, mix: Counts) -> bool:
        """Return whether a mix, or the beginning of one, fits on a host."""
        return self.solver.fits(host, self.merge_equal_columns(mix))

    def merge_equal_columns(self, mix: Counts) -> list[int]:
        """Move each column's replicas to the first column that has the same request."""
        replicas = [0] * len(self.first_equal_column)
        for column, count in zip(self.first_equal_column, mix, strict=False):
            replicas[column] += count
        return replicas

    def _find_candidates(self, index: HostIndex) -> Iterator[CandidateHost]:
        column_demands = [self.demands[position] for position in self.demand_of_column]
        hosts_of_column = [
            candidate_hosts(index, request) & demand.hosts
            for request, demand in zip(self.solver.requests, column_demands, strict=True)
        ]
        for host in index.in_order(
            union(hosts_of_column), [index.all_hosts ^ index.dedicated_hosts, index.sick_hosts]
        ):
            self.solver.budget.spend(len(column_demands))
            one_per_host, bit = self.rules.limited_to_one(host), index.mask_of_host(host)
            limits = [0] * len(column_demands)
            for column, demand in enumerate(column_demands):
                if bit & hosts_of_column[column]:
                    ceiling = 1 if column in one_per_host else demand.replicas
                    limits[column] = self.solver.count_replicas(
                        host, ceiling, self.first_equal_column[column]
                    )
            if any(limits):
                yield CandidateHost(host, tuple(limits))
