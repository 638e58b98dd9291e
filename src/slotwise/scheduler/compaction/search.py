"""Searches for the placement of one gang that adds the fewest domains.

`cheapest_domains` counts on bounds, so nothing is cheaper than its choice. Nearly always the gang can then be
placed in that choice, which proves it the least. If it cannot, something binds that counting does not see,
such as a quota or a rule across leaves. The *branch* is then divided, and the cheapest of all the open
branches is tried next:

1. Under a `same` rule on hosts, there is a branch for each value.
2. Under an `aligned` rule, there is one for each choice of rails.
3. Otherwise the gang needs some leaf that the choice lacks, and there is a branch that takes each.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, count
from typing import NamedTuple

from slotwise.model.fabrics import DomainPath, Levels, domain_path
from slotwise.scheduler.compaction.cheapest_domains import (
    DomainBound,
    DomainChoice,
    DomainChooser,
    cost_of,
    with_wider_domains,
)
from slotwise.scheduler.compaction.domain_bounds import DomainBounds
from slotwise.scheduler.demands import ALL_HOSTS, Demand
from slotwise.scheduler.placements import GangPlacements
from slotwise.scheduler.rails import is_aligned, rail_choices
from slotwise.scheduler.same_rules import split_by_value
from slotwise.solver.bisection import find_largest
from slotwise.solver.budget import Budget
from slotwise.state.bitsets import union
from slotwise.state.index.host_index import HostIndex

PlaceParts = Callable[[Sequence[Demand]], GangPlacements | None]
"""It places a gang's parts and whatever must fit beside them, and returns the parts' placements first."""


class _Branch(NamedTuple):
    """The placements of `parts` within `bounds` that use every leaf in `taken`, and none in `barred`."""

    parts: Sequence[Demand]
    bounds: DomainBounds
    is_preferred: bool = False
    """Such a branch only repeats part of another, so that it wins their ties."""
    taken: tuple[DomainPath, ...] = ()
    barred: tuple[DomainPath, ...] = ()


class _Rank(NamedTuple):
    """The place of an open branch in the order in which they are tried.

    Nothing in it costs less than `cost`.
    """

    cost: int
    is_second_best: bool
    room: tuple[int, ...]


class SpanSearch:
    """Improves on a gang's placement. `best` always fits, also after a method has raised `OutOfBudget`."""

    def __init__(
        self,
        index: HostIndex,
        levels: Levels,
        parts: Sequence[Demand],
        placed: GangPlacements,
        place: PlaceParts,
        budget: Budget,
    ) -> None:
        self._index, self._levels, self._parts, self._place, self._budget = (
            index,
            levels,
            parts,
            place,
            budget,
        )
        self._wanted = sum(part.replicas for part in parts)
        self._existing = with_wider_domains(self._leaf_paths(parts[0].existing_hosts))
        """The domains that the claim is in already, which cost nothing."""
        one_leaf = with_wider_domains([levels])
        self._least_conceivable_cost = 0 if self._existing else cost_of(one_leaf, len(levels))
        self.best, self._best_cost = placed, self._cost_of(placed)

    @property
    def is_plainly_least(self) -> bool:
        return self._best_cost == self._least_conceivable_cost

    def hosts_in_span(self) -> int:
        """Return the hosts of the leaves that the claim is in, with the best placement."""
        paths = self._existing | with_wider_domains(self._leaves_of(self.best))
        domains = [self._index.domain_tree(self._levels)]
        for _ in self._levels:
            domains = [child for domain in domains for child in domain.children if child.path in paths]
        return union(domain.hosts for domain in domains)

    def find_least(self, preferred_hosts: int) -> None:
        """Make `best` the least.

        Among equals it becomes a tight fit on the preferred hosts, if there is one.
        """
        order = count()  # It keeps equal branches in the order in which they were opened.
        open_branches: list[tuple[_Rank, int, _Branch, DomainChoice | None]] = []

        def open_branch(branch: _Branch, least_cost: int, choice: DomainChoice | None = None) -> None:
            rank = _Rank(least_cost, not branch.is_preferred, choice[1:3] if choice else ())
            heapq.heappush(open_branches, (rank, next(order), branch, choice))

        if preferred_hosts:
            open_branch(
                self._branch(self._parts, preferred_hosts, is_preferred=True), self._least_conceivable_cost
            )
        if not self.is_plainly_least:
            open_branch(self._branch(self._parts, ALL_HOSTS), self._least_conceivable_cost)
        while open_branches:
            rank, _, branch, choice = heapq.heappop(open_branches)
            if rank.cost > self._best_cost or (rank.cost == self._best_cost and not branch.is_preferred):
                return
            if choice is None or not branch.bounds.confirm(choice.leaves()):
                if choice := self._cheapest_in(branch):
                    open_branch(branch, choice.cost, choice)
                continue
            paths = {*self._existing, *branch.taken, *(leaf.domain.path for leaf in choice.leaves())}
            leaves = [leaf for leaf in branch.bounds.fleet.leaves() if leaf.domain.path in paths]
            if self._try_on(branch, leaves):
                return
            for narrower in self._divide(branch, paths) if rank.cost < self._best_cost else ():
                open_branch(narrower, rank.cost)

    def take_largest_domains(self) -> None:
        """Improve `best` without a proof, by taking as few as will do of the domains with most room."""
        branch = self._branch(self._parts, ALL_HOSTS)
        leaves = list(self._largest_first(branch.bounds.fleet))
        too_few = sum(room < self._wanted for room in accumulate(leaf.replicas for leaf in leaves))
        find_largest(
            0,
            len(leaves) - too_few - 1,
            lambda spared: self._try_on(branch, leaves[: len(leaves) - spared]),
            self._budget,
        )

    def _branch(self, parts: Sequence[Demand], within: int, is_preferred: bool = False) -> _Branch:
        tree = self._index.domain_tree(self._levels)
        return _Branch(parts, DomainBounds(self._index, tree, parts, within, self._budget), is_preferred)

    def _cheapest_in(self, branch: _Branch) -> DomainChoice | None:
        taken, level_count = with_wider_domains(branch.taken) - self._existing, len(self._levels)
        chooser = DomainChooser(
            self._wanted, level_count, self._existing | taken, set(branch.barred), self._budget
        )
        choice = chooser.cheapest(branch.bounds.fleet)
        return choice and choice._replace(cost=choice.cost + cost_of(taken, level_count))

    def _try_on(self, branch: _Branch, leaves: Sequence[DomainBound]) -> bool:
        """Place the gang on these leaves, keep that unless it costs more, and return whether it fits."""
        self._budget.spend(100 + len(leaves))
        hosts = union(leaf.domain.hosts for leaf in leaves) & branch.bounds.hosts
        placed = self._place([part._replace(hosts=part.hosts & hosts) for part in branch.parts])
        if placed and (cost := self._cost_of(placed)) <= self._best_cost:
            self.best, self._best_cost = placed, cost
        return placed is not None

    def _divide(self, branch: _Branch, tried_paths: set[DomainPath]) -> Iterator[_Branch]:
        """Yield branches that together have all the placements of one, whose choice did not fit."""
        hosts = branch.bounds.hosts
        if not branch.taken:
            for rule in branch.bounds.whole_gang_rules:
                sets = split_by_value(self._index, hosts, rule.attribute, self._budget, self._index.in_order)
                if rule.same and (first := next(sets)) != hosts:
                    yield from (
                        self._branch(branch.parts, alike, branch.is_preferred)
                        for alike in chain([first], sets)
                    )
                    return
            if is_aligned(branch.parts[0]):
                parts = [part._replace(hosts=part.hosts & hosts) for part in branch.parts]
                yield from (
                    self._branch(choice, hosts, branch.is_preferred)
                    for choice in rail_choices(self._index, parts, self._budget)
                )
                return
        if branch.is_preferred:  # A tie is not worth so long a search.
            return
        barred = branch.barred
        unusable = tried_paths.union(barred)
        for leaf in self._largest_first(branch.bounds.fleet):
            if leaf.replicas and leaf.domain.path not in unusable:
                self._budget.spend(10 + len(barred) // 8)
                yield branch._replace(taken=(*branch.taken, leaf.domain.path), barred=barred)
                barred = (*barred, leaf.domain.path)

    def _largest_first(self, bound: DomainBound) -> Iterator[DomainBound]:
        """Yield a domain's leaves: those of the domains that the claim is in, and then of the largest."""
        if not bound.children:
            yield bound
        for child in sorted(
            bound.children, key=lambda child: (child.domain.path not in self._existing, -child.replicas)
        ):
            yield from self._largest_first(child)

    def _cost_of(self, placed: GangPlacements) -> int:
        return cost_of(with_wider_domains(self._leaves_of(placed)) - self._existing, len(self._levels))

    def _leaves_of(self, placed: GangPlacements) -> set[DomainPath]:
        return self._leaf_paths(
            placement.host for placements in placed[: len(self._parts)] for placement in placements
        )

    def _leaf_paths(self, host_names: Iterable[str]) -> set[DomainPath]:
        hosts = filter(None, map(self._index.get, set(host_names)))
        return {domain_path(host.attributes, self._levels) for host in hosts}
