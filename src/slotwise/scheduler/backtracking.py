"""Searches for each host's mix by trying one after another.

The search visits the candidate hosts in a fixed order, and gives each a mix. It tries the fullest mixes
first, and goes back when the remaining hosts cannot take the rest. For example, let demand A want a GPU and
demand B a GPU with a NIC, on two hosts with a GPU each, of which only the first has a NIC. The first host's
mix (1 A, 0 B) leaves B nowhere to go, so the search goes back and tries (0 A, 1 B).

Three things keep it small. A state that has failed is remembered. A state is dropped at once if counting
shows that the remaining hosts hold too few. And a mix is skipped if an earlier one is at least as good in
every way.

The segments of one gang come as demands that are alike. They are counted together too, and those that have no
replica yet are started in order, since any other order only swaps their names.
"""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from operator import ge

from slotwise.scheduler.demands import UNBOUNDED, Demand
from slotwise.scheduler.host_mixes import CandidateHost, HostMixes, MixProblem
from slotwise.scheduler.host_rule_tracker import BoundColumns, Counts, ValueInUse
from slotwise.solver.budget import run_recursive_search
from slotwise.state.host import HostState

# The search makes very many of the following, so they are plain tuples.
_SearchState = tuple[int, Counts, Counts, frozenset[ValueInUse]]
"""The next host's position, the replicas left of each demand, the headroom left, and the values in use."""
_MixAndRest = tuple[Counts, Counts, Counts]
"""A mix, and the replicas and the headroom that it leaves."""


class BacktrackingSearch:
    """The search for one problem. If its budget ends, a later call skips the states that have failed."""

    def __init__(self, problem: MixProblem) -> None:
        self._problem, self._solver, self._demands = problem, problem.solver, problem.demands
        self._demand_of_column, self._rules = problem.demand_of_column, problem.rules
        self._previous_twin = _previous_twins(problem.demands)
        self._answers: dict[_SearchState, HostMixes | None] = {}

    def search(self) -> HostMixes | None:
        """Return mixes that place all the demands, or None if there are none."""
        replicas = tuple(demand.replicas for demand in self._demands)
        start: _SearchState = (0, replicas, self._problem.headroom, frozenset())
        return run_recursive_search(self._place_from, start, self._answers)

    def _place_from(self, state: _SearchState) -> Generator[_SearchState, HostMixes | None, HostMixes | None]:
        """Place the replicas that are left on the remaining hosts. The caller answers each state yielded."""
        position, replicas_left, headroom, values_in_use = state
        self._solver.budget.spend(10 + len(values_in_use) // 4 + len(self._demand_of_column))
        if not any(replicas_left):
            return []
        if not all(map(ge, self._most_from_position[position], replicas_left)):
            return None
        for alike, most_from_position in self._shared_bounds:
            if sum(replicas_left[demand] for demand in alike) > most_from_position[position]:
                return None
        host, column_limits = self._problem.candidates[position]
        barred = self._rules.columns_barred_from(host, values_in_use)
        limits = tuple(0 if column in barred else limit for column, limit in enumerate(column_limits))
        for mix, replicas_after, headroom_after in self._best_mixes(host, limits, replicas_left, headroom):
            values_after = self._rules.still_binding(
                values_in_use | self._rules.values_taken(host, mix), replicas_after
            )
            later_mixes = yield position + 1, replicas_after, headroom_after, values_after
            if later_mixes is not None:
                return [(host, mix), *later_mixes] if any(mix) else later_mixes
        return None

    def _best_mixes(
        self, host: HostState, limits: Counts, replicas_left: Counts, headroom: Counts
    ) -> Iterator[_MixAndRest]:
        """Yield the mixes that fit, but for those that an earlier one beats.

        A mix is beaten by one that leaves no more replicas and no less headroom, and puts no other value of
        this host in use.
        """
        yielded: list[tuple[Counts, Counts, set[ValueInUse]]] = []
        one_per_host = self._rules.limited_to_one(host)
        for mix, replicas_after, headroom_after in self._fitting_mixes(
            host, (), limits, replicas_left, headroom, one_per_host
        ):
            self._solver.budget.spend(5 + len(yielded) + len(self._rules.bound))
            values = self._rules.values_taken(host, mix)
            is_beaten = any(
                all(map(ge, replicas_after, earlier_replicas))
                and all(map(ge, earlier_headroom, headroom_after))
                and earlier_values <= values
                for earlier_replicas, earlier_headroom, earlier_values in yielded
            )
            if not is_beaten:
                yielded.append((replicas_after, headroom_after, values))
                yield mix, replicas_after, headroom_after

    def _fitting_mixes(
        self,
        host: HostState,
        prefix: Counts,
        limits: Counts,
        replicas_left: Counts,
        headroom: Counts,
        one_per_host: dict[int, list[BoundColumns]],
    ) -> Iterator[_MixAndRest]:
        """Yield every mix that begins with `prefix` and fits on the host, the fullest first."""
        column = len(prefix)
        if column == len(limits):
            yield prefix, replicas_left, headroom
            return
        position = self._demand_of_column[column]
        charges = self._problem.charges_of_column[column]
        most = min(
            limits[column],
            replicas_left[position],
            *(units // charge for units, charge in zip(headroom, charges, strict=True) if charge),
        )
        if column in one_per_host and any(bound.has_replicas_in(prefix) for bound in one_per_host[column]):
            most = 0
        if (twin := self._previous_twin[position]) is not None:
            on_host = [self._replicas_in(prefix, demand) for demand in (twin, position)]
            placed_before = [
                self._demands[demand].replicas - replicas_left[demand] - here
                for demand, here in zip((twin, position), on_host, strict=True)
            ]
            if not any(placed_before):
                most = min(most, on_host[0] - on_host[1])
        fits = not any(prefix)  # A column's limit is known to fit alone, and so is less of whatever fits.
        for count in range(most, -1, -1):
            self._solver.budget.spend(5)
            fits = fits or not count or self._problem.fits(host, (*prefix, count))
            if fits:
                replicas_after = (
                    *replicas_left[:position],
                    replicas_left[position] - count,
                    *replicas_left[position + 1 :],
                )
                headroom_after = tuple(
                    units - count * charge for units, charge in zip(headroom, charges, strict=True)
                )
                yield from self._fitting_mixes(
                    host, (*prefix, count), limits, replicas_after, headroom_after, one_per_host
                )

    def _replicas_in(self, prefix: Counts, demand: int) -> int:
        self._solver.budget.spend(len(prefix) // 2)
        return sum(
            count for count, owner in zip(prefix, self._demand_of_column, strict=False) if owner == demand
        )

    @cached_property
    def _shared_bounds(self) -> list[tuple[list[int], list[int]]]:
        """The demands that have the same variants, with the room for them from each position on."""
        demands_by_columns: dict[Counts, list[int]] = {}
        for demand, columns in groupby(
            range(len(self._demand_of_column)), self._demand_of_column.__getitem__
        ):
            equal_columns = tuple(self._problem.first_equal_column[column] for column in columns)
            demands_by_columns.setdefault(equal_columns, []).append(demand)
        bounds = []
        for equal_columns, alike in demands_by_columns.items():
            if len(alike) > 1:
                total = sum(self._demands[demand].replicas for demand in alike)
                on_hosts = (
                    sum(self._solver.count_replicas(host, total, column) for column in equal_columns)
                    for host, _ in reversed(self._problem.candidates)
                )
                bounds.append((alike, list(accumulate(on_hosts, initial=0))[::-1]))
        return bounds

    @cached_property
    def _most_from_position(self) -> list[Counts]:
        """The most replicas of each demand that the hosts from each position on could hold.

        That is the sum over those hosts. Under a `distinct` rule, only one host for each value counts.
        """
        positions = range(len(self._demands))
        sums = [0] * len(positions)
        distinct_sums = {
            (position, rule.attribute): 0
            for position in positions
            for rule in self._demands[position].host_rules
            if rule.distinct
        }
        values_seen: set[tuple[int, str, str | None]] = set()
        bounds = [tuple(sums)]
        for candidate in reversed(self._problem.candidates):
            on_host = [self._most_of_demand(candidate, position) for position in positions]
            sums = [total + count for total, count in zip(sums, on_host, strict=True)]
            bound = sums.copy()
            for position, attribute in distinct_sums:
                value = candidate.host.attributes.get(attribute)
                if on_host[position] and (value is None or (position, attribute, value) not in values_seen):
                    distinct_sums[position, attribute] += on_host[position]
                    values_seen.add((position, attribute, value))
                bound[position] = min(bound[position], distinct_sums[position, attribute])
            bounds.append(tuple(bound))
        return bounds[::-1]

    def _most_of_demand(self, candidate: CandidateHost, position: int) -> int:
        """Return the most replicas of one demand that a host holds, in any mix of that demand's variants."""
        host, column_limits = candidate
        limits = tuple(
            limit if column_demand == position else 0
            for limit, column_demand in zip(column_limits, self._demand_of_column, strict=True)
        )
        if sum(limits) == max(limits):  # At most one of its variants fits.
            return max(limits)
        # With none left of the others, no twin limits this one.
        replicas = tuple(demand.replicas * (other == position) for other, demand in enumerate(self._demands))
        no_limit = (UNBOUNDED,) * len(self._problem.charges_of_column[0])
        mixes = self._fitting_mixes(host, (), limits, replicas, no_limit, self._rules.limited_to_one(host))
        return max(sum(mix) for mix, _, _ in mixes)


def _previous_twins(demands: Sequence[Demand]) -> list[int | None]:
    """Return for each demand the one before it, if to swap the two would change nothing, or else None."""
    demands_in_scope = Counter(
        (rule, demand.scope_of(rule)) for demand in demands for rule in set(demand.host_rules)
    )

    def are_twins(one: Demand, other: Demand) -> bool:
        return one._replace(first_position=other.first_position) == other and all(
            one.scope_of(rule) == other.scope_of(rule)
            or demands_in_scope[rule, one.scope_of(rule)] == demands_in_scope[rule, other.scope_of(rule)] == 1
            for rule in one.host_rules
        )

    return [
        None,
        *(position if are_twins(*pair) else None for position, pair in enumerate(pairwise(demands))),
    ]
