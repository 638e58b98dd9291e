"""Finds each host's mix with an integer program, which counts where `backtracking` would try one by one.

The program has a variable for each host and column. It states the demands, the quota and the rules on hosts
exactly, but what a host can hold only loosely (`solver.host_relaxation`). So the solver checks each host's
mix. If one does not fit, the program is told to avoid that much on that host, and is solved again.

For example, let four cards each give one large unit, or two small ones. Three large and three small units are
wanted. Backtracking would try each way to deal the large ones out. The program sees that three cards must be
cut large and two small, which is one card too many.
"""

from collections.abc import Iterable

from slotwise.scheduler.host_mixes import CandidateHost, HostMixes, MixProblem
from slotwise.scheduler.host_rule_tracker import BoundColumns, Counts
from slotwise.solver.bisection import find_largest
from slotwise.solver.host_relaxation import ReplicaVariables
from slotwise.solver.integer_program import IntegerProgram, LinearTerm, sum_of
from slotwise.state.host import HostState

_Variables = dict[int, int]  # For each column that a host can take, the variable of its replicas there.


def search(problem: MixProblem) -> HostMixes | None:
    """Return mixes that place all the demands, or None if there are none. It may raise `OutOfBudget`."""
    return _MixProgram(problem).solve() if problem.candidates else None


class _MixProgram:
    def __init__(self, problem: MixProblem) -> None:
        self._problem, self._program = problem, IntegerProgram(problem.solver.budget)
        self._hosts = [(candidate, self._add_host(candidate)) for candidate in problem.candidates]
        for position, demand in enumerate(problem.demands):
            terms = self._fleet_terms([owner == position for owner in problem.demand_of_column])
            self._program.require(terms, at_least=demand.replicas, at_most=demand.replicas)
        for units_left, *charges in zip(problem.headroom, *problem.charges_of_column, strict=True):
            self._program.require(self._fleet_terms(charges), at_most=units_left)
        for bound in problem.rules.bound:
            self._add_host_rule(bound)

    def solve(self) -> HostMixes | None:
        columns = range(len(self._problem.demand_of_column))
        while (values := self._program.solve()) is not None:
            mixes, all_fit = [], True
            for candidate, variables in self._hosts:
                mix = tuple(values[variables[column]] if column in variables else 0 for column in columns)
                if not any(mix):
                    continue
                mixes.append((candidate.host, mix))
                if not self._problem.fits(candidate.host, mix):
                    self._forbid(self._least_misfit(candidate.host, mix), candidate, variables)
                    all_fit = False
            if all_fit:
                return mixes
        return None

    def _add_host(self, candidate: CandidateHost) -> _Variables:
        host, limits = candidate
        variables = {
            column: self._program.new_variable(limit) for column, limit in enumerate(limits) if limit
        }
        if len(variables) > 1:  # For one column, its limit says all.
            replicas_by_request: dict[int, ReplicaVariables] = {}
            upper_bounds = self._problem.merge_equal_columns(limits)
            for column, variable in variables.items():
                request = self._problem.first_equal_column[column]
                replicas = replicas_by_request.setdefault(
                    request, ReplicaVariables([], upper_bounds[request])
                )
                replicas.variables.append(variable)
            self._problem.solver.constrain_replicas(host, self._program, replicas_by_request)
        return variables

    def _fleet_terms(self, weight_by_column: list[int] | list[bool]) -> list[LinearTerm]:
        self._problem.solver.budget.spend(len(self._hosts))
        return [
            (variable, int(weight_by_column[column]))
            for _, variables in self._hosts
            for column, variable in variables.items()
            if weight_by_column[column]
        ]

    def _add_host_rule(self, bound: BoundColumns) -> None:
        """Allow one replica for each value under `distinct`, and replicas at only one value under `same`."""
        program, variables_by_value = self._program, dict[str, list[int]]()
        self._problem.solver.budget.spend(len(self._hosts) * len(bound.columns))
        for (host, _), variables in self._hosts:
            if (value := host.attributes.get(bound.rule.attribute)) is not None:
                on_host = [variables[column] for column in bound.columns if column in variables]
                variables_by_value.setdefault(value, []).extend(on_host)
        if bound.rule.distinct:
            for at_value in variables_by_value.values():
                program.require(sum_of(at_value), at_most=1)
            return
        replicas = self._replicas_of(bound.columns)
        are_chosen = [program.new_variable(1) for _ in variables_by_value]
        program.require(sum_of(are_chosen), at_most=1)
        for is_chosen, at_value in zip(are_chosen, variables_by_value.values(), strict=True):
            program.require([*sum_of(at_value), (is_chosen, -replicas)], at_most=0)

    def _replicas_of(self, columns: Iterable[int]) -> int:
        positions = {self._problem.demand_of_column[column] for column in columns}
        return sum(self._problem.demands[position].replicas for position in positions)

    def _least_misfit(self, host: HostState, mix: Counts) -> Counts:
        """Take replicas from a mix that does not fit, for as long as the rest still does not."""
        for column, count in enumerate(mix):

            def fails_without(removed: int, mix: Counts = mix, column: int = column) -> bool:
                return not self._problem.fits(host, _with_fewer(mix, column, removed))

            removed, _ = find_largest(0, count, fails_without, self._problem.solver.budget)
            mix = _with_fewer(mix, column, removed)
        return mix

    def _forbid(self, misfit: Counts, candidate: CandidateHost, variables: _Variables) -> None:
        """Require a host to have fewer replicas than a misfit in at least one column."""
        are_fewer = []
        for column, count in enumerate(misfit):
            if count:
                limit = candidate.column_limits[column]
                are_fewer.append(is_fewer := self._program.new_variable(1))
                # Where `is_fewer` is 1, this lowers the column's limit to one less than the count.
                self._program.require([(variables[column], 1), (is_fewer, limit - count + 1)], at_most=limit)
        self._program.require(sum_of(are_fewer), at_least=1)


def _with_fewer(mix: Counts, column: int, removed: int) -> Counts:
    return (*mix[:column], mix[column] - removed, *mix[column + 1 :])
