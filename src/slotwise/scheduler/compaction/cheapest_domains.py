"""Chooses the domains that hold a number of replicas at the least cost. It knows only how many each holds.

A domain costs more than any number of narrower ones, so the least cost is the fewest spines, and among those
the fewest leaves. A *leaf* here is a domain of the narrowest level, whatever the fleet calls that.

Taking the largest spines first would not do. Let 8 replicas be wanted, and spine A have leaves with room for
3, 3, 3 and 3, while spine B has 4 and 4. The larger spine needs three leaves, and the smaller only two. So
the tree is solved from its leaves up. Each domain gets a *frontier*: for each cost that is worth paying, the
most replicas that it holds at that cost. A parent's frontier is every sum of its children's choices, less
those that another sum beats. No frontier has more choices than there are replicas.
"""

from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from slotwise.model.fabrics import DomainPath
from slotwise.solver.budget import Budget
from slotwise.state.bitsets import lowest
from slotwise.state.index.domain_trees import FabricDomain

_COST_BITS = 20  # No claim is in a million domains of one level.
_MAX_TIGHTENING_STEPS = 100_000
_NOT_ENOUGH = 2**62  # It is more than any room.


@dataclass(eq=False, slots=True)
class DomainBound:
    """The most `replicas` that a domain could hold. What it does hold must be a multiple of `step`."""

    domain: FabricDomain
    replicas: int
    step: int = 1
    children: list["DomainBound"] = field(default_factory=list)

    def leaves(self) -> Iterator["DomainBound"]:
        if not self.children:
            yield self
        for child in self.children:
            yield from child.leaves()


class DomainChoice(NamedTuple):
    """Some leaves, with their cost and their room. Of two that hold enough, the lesser is the better."""

    cost: int
    room: int
    wider_room: int
    """The room in all of the wider domains that the leaves are in."""
    parts: tuple["DomainChoice | DomainBound", ...]
    """The leaves, or the choices of which this is the sum."""

    def leaves(self) -> list[DomainBound]:
        leaves, unread = [], list(self.parts)
        while unread:
            if isinstance(part := unread.pop(), DomainBound):
                leaves.append(part)
            else:
                unread += part.parts
        return leaves


_NOTHING = DomainChoice(0, 0, 0, ())


def with_wider_domains(leaf_paths: Iterable[DomainPath]) -> set[DomainPath]:
    """Return these leaves, and every domain that one of them is in."""
    return {path[:depth] for path in leaf_paths for depth in range(1, len(path) + 1)}


def cost_of(paths: Iterable[DomainPath], level_count: int) -> int:
    return sum(1 << _COST_BITS * (level_count - len(path)) for path in paths)


class DomainChooser:
    """Chooses leaves for `wanted` replicas.

    The domains in `paid` cost nothing, and `barred` leaves are out.
    """

    def __init__(
        self,
        wanted: int,
        level_count: int,
        paid: Container[DomainPath],
        barred: Container[DomainPath],
        budget: Budget,
    ) -> None:
        self._wanted, self._paid, self._barred, self._budget = wanted, paid, barred, budget
        self._cost_by_depth = [0] + [
            cost_of([("",) * depth], level_count) for depth in range(1, level_count + 1)
        ]

    def cheapest(self, fleet: DomainBound) -> DomainChoice | None:
        """Return the cheapest leaves that could hold the replicas, and among those a tight fit."""
        frontier = self._frontier(fleet)
        if not frontier or frontier[-1].room < self._wanted:
            return None
        return self._tightened(frontier[-1], fleet)

    def _frontier(self, bound: DomainBound) -> list[DomainChoice]:
        """Return the choices within a domain that no other beats, by rising cost and room. None is empty."""
        path = bound.domain.path
        cost = 0 if path in self._paid else self._cost_by_depth[len(path)]
        if not bound.children:
            is_usable = bound.replicas and path not in self._barred
            return [DomainChoice(cost, bound.replicas, 0, (bound,))] if is_usable else []
        self._budget.spend(10 + 4 * len(bound.children))
        frontier = [_NOTHING]
        lone_choices_by_cost: dict[int, list[DomainChoice]] = {}
        frontiers = [choices for choices in map(self._frontier, bound.children) if choices]
        may_be_best = None if path else self._test_of_widest_level(frontiers)
        for choices in frontiers:
            if len(choices) == 1:
                lone_choices_by_cost.setdefault(choices[0].cost, []).append(choices[0])
            else:
                sums = self._sums(frontier, [_NOTHING, *filter(may_be_best, choices)])
                frontier = list(filter(may_be_best, sums))
        for lone_choices in lone_choices_by_cost.values():
            frontier = self._sums(frontier, self._largest_first(lone_choices))
        return self._unbeaten(
            DomainChoice(inner_cost + cost, room - room % bound.step, wider_room + bound.replicas, parts)
            for inner_cost, room, wider_room, parts in frontier
            if room >= bound.step
        )

    def _test_of_widest_level(self, frontiers: list[list[DomainChoice]]) -> Callable[[DomainChoice], bool]:
        """Return a test of whether a choice could be completed within the fewest of the widest domains.

        How many that takes is plain from the largest ones, and most of the fleet's frontier fails the test.
        """
        widest_cost = self._cost_by_depth[1]
        paid_room = sum(choices[-1].room for choices in frontiers if choices[-1].cost < widest_cost)
        rooms = [choices[-1].room for choices in frontiers if choices[-1].cost >= widest_cost]
        most_room = list(accumulate(sorted(rooms, reverse=True), initial=paid_room))  # By number of domains.
        fewest = min(bisect_left(most_room, self._wanted), len(rooms))

        def may_be_best(choice: DomainChoice) -> bool:
            domains_left = fewest - choice.cost // widest_cost
            return domains_left >= 0 and choice.room + most_room[domains_left] >= self._wanted

        return may_be_best

    def _largest_first(self, choices: list[DomainChoice]) -> list[DomainChoice]:
        """Return the frontier of choices that all cost the same.

        The last to be taken is the least that does.
        """
        untaken = sorted(choices, key=lambda choice: (choice.room, choice.wider_room))
        frontier = [_NOTHING]
        while untaken and (missing := self._wanted - frontier[-1].room) > 0:
            sought_room = min(missing, untaken[-1].room)
            position = bisect_left(untaken, sought_room, key=lambda choice: choice.room)
            frontier.append(_sum(frontier[-1], untaken.pop(position)))
        return frontier

    def _sums(self, frontier: list[DomainChoice], other: list[DomainChoice]) -> list[DomainChoice]:
        """Return the frontier of two sets of domains together."""
        self._budget.spend(4 * len(frontier) + len(frontier) * len(other))
        wanted = self._wanted
        best_by_cost: dict[int, tuple[tuple[int, int], DomainChoice, DomainChoice]] = {}
        for first in frontier:
            first_cost, first_room, first_wider_room, _ = first
            for second in other:
                room, cost = first_room + second.room, first_cost + second.cost
                # Whatever holds enough comes first, the tightest of those first, and then whatever holds
                # most.
                rank = (room if room >= wanted else _NOT_ENOUGH - room), first_wider_room + second.wider_room
                if cost not in best_by_cost or rank < best_by_cost[cost][0]:
                    best_by_cost[cost] = rank, first, second
                if room >= wanted:
                    break
        return self._unbeaten(_sum(*best_by_cost[cost][1:]) for cost in sorted(best_by_cost))

    def _unbeaten(self, choices_by_rising_cost: Iterable[DomainChoice]) -> list[DomainChoice]:
        frontier: list[DomainChoice] = []
        for choice in choices_by_rising_cost:
            if not frontier or frontier[-1].room < min(choice.room, self._wanted):
                frontier.append(choice)
        return frontier

    def _tightened(self, choice: DomainChoice, fleet: DomainBound) -> DomainChoice:
        """Exchange the new leaves for as many with less room to spare, under the same wider domains."""
        chosen = choice.leaves()
        new_count = sum(leaf.domain.path not in self._paid for leaf in chosen)
        if new_count < 2 or choice.room == self._wanted:
            return choice
        parents = {leaf.domain.path[:-1] for leaf in chosen}
        nearby = [
            leaf
            for leaf in fleet.leaves()
            if leaf.replicas and leaf.domain.path[:-1] in parents and leaf.domain.path not in self._barred
        ]
        # Where wider domains round their room down, the leaves' room does not simply add up.
        if len(nearby) * new_count > _MAX_TIGHTENING_STEPS or any(leaf.step != fleet.step for leaf in nearby):
            return choice
        self._budget.spend(len(nearby) * new_count)
        paid = [leaf for leaf in nearby if leaf.domain.path in self._paid]
        unpaid = [leaf for leaf in nearby if leaf.domain.path not in self._paid]
        leaves = paid + _least_room(unpaid, new_count, self._wanted - sum(leaf.replicas for leaf in paid))
        return choice._replace(room=sum(leaf.replicas for leaf in leaves), parts=tuple(leaves))


def _sum(first: DomainChoice, second: DomainChoice) -> DomainChoice:
    return DomainChoice(
        first.cost + second.cost,
        first.room + second.room,
        first.wider_room + second.wider_room,
        (first, second),
    )


def _least_room(leaves: Sequence[DomainBound], count: int, wanted: int) -> list[DomainBound]:
    """Return `count` leaves with the least room that holds `wanted`. Among equals, the largest are spared.

    This is subset sum. `sums[i][n]` is the bitset of the totals that n of the i smallest leaves can have.
    """
    leaves = sorted(leaves, key=lambda leaf: leaf.replicas)
    sums = [[1] + [0] * count]
    for leaf in leaves:
        before = sums[-1]
        sums.append([1] + [before[n] | before[n - 1] << leaf.replicas for n in range(1, count + 1)])
    room = wanted + lowest(sums[-1][count] >> wanted)
    taken: list[DomainBound] = []
    for position in reversed(range(len(leaves))):
        if not sums[position][count - len(taken)] >> room & 1:
            taken.append(leaves[position])
            room -= leaves[position].replicas
    return taken
