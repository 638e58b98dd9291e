"""Every way to fill the roles from one tree and the providers that share with it.

Within a role, providers are chosen as a multiset, so no permutation is ever searched.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from slotwise.fleet.trees import Node
from slotwise.scheduler.candidates.cards import Cards, Unfilled
from slotwise.scheduler.candidates.lazy import leaves, multisets
from slotwise.scheduler.candidates.query import Query
from slotwise.scheduler.candidates.roles import Role
from slotwise.solver.bits import mask_of, members, union
from slotwise.solver.budget import Budget
from slotwise.solver.matching import match
from slotwise.solver.state import HostState

Casting = tuple[tuple[Node, ...], ...]  # for each role, a provider for each of its groups

_DEAD_ENDS = 16


class _Scope(NamedTuple):
    """For each role: the providers that it may use, and those that it must."""

    may: tuple[int, ...]
    must: tuple[int, ...]


class _Partial(NamedTuple):
    """`chosen` has the providers of each role so far. `taken` is by provider and class."""

    chosen: tuple[tuple[int, ...], ...]
    taken: dict[tuple[int, str], int]
    isolated: int


class Caster:
    """Providers are known by their index in `nodes`, and sets of them are masks."""

    def __init__(
        self,
        query: Query,
        roles: Sequence[Role],
        nodes: Sequence[Node],
        anchor: Node,
        host_of: Callable[[Node], HostState],
        budget: Budget,
    ) -> None:
        self._query, self._roles, self._nodes, self._anchor = query, roles, nodes, anchor
        self._host_of, self._budget = host_of, budget
        self._dead_ends = 0

    def castings(self) -> Iterator[Casting]:
        self._budget.spend(20 + 2 * len(self._nodes) * len(self._roles))
        may = []
        for role in self._roles:
            may.append(mask_of(i for i, node in enumerate(self._nodes) if role.suits(node, self._anchor)))
            if not may[-1]:
                return
        whole = _Scope(tuple(may), (0,) * len(may))
        cards = Cards(self._nodes, zip(self._roles, may, strict=True), self._host_of, self._budget)
        for scope in leaves(whole, len(self._query.same_subtree), self._under_each_top):
            if self._enough(scope):
                yield from self._fill(scope, cards)

    def _under_each_top(self, scope: _Scope, subtree: int) -> Iterator[_Scope]:
        """One of a subtree's providers is above the rest. Say which, and the first role that has it."""
        bound = [index for index, role in enumerate(self._roles) if subtree in role.subtrees]
        for top in members(union(scope.may[index] for index in bound)):
            self._budget.spend(4 * len(self._roles))
            below = self._subtrees[top]
            may = [mask & below if index in bound else mask for index, mask in enumerate(scope.may)]
            for index in bound:
                if all(may) and may[index] >> top & 1:
                    must = (*scope.must[:index], scope.must[index] | 1 << top, *scope.must[index + 1 :])
                    yield _Scope(tuple(may), must)
                may[index] &= ~(1 << top)

    @cached_property
    def _subtrees(self) -> list[int]:
        """Each provider with those below it."""
        subtrees = [1 << index for index in range(len(self._nodes))]
        positions = {node.uuid: index for index, node in enumerate(self._nodes)}
        for index, node in enumerate(self._nodes):
            tree, above = self._host_of(node).providers, node.parent
            while above is not None:
                self._budget.spend(1)
                if above in positions:
                    subtrees[positions[above]] |= 1 << index
                above = tree[above].parent
        return subtrees

    def _enough(self, scope: _Scope) -> bool:
        """Counting, where roles compete: for providers of their own, and for each class."""
        roles, counts = self._roles, [len(role.suffixes) for role in self._roles]
        if any(must & ~may for may, must in zip(*scope, strict=True)):
            return False

        def suffices(rivals: list[int], units: Callable[[int], int]) -> bool:
            if len(rivals) < 2:
                return True
            lots = [
                (mask_of(n for n, rival in enumerate(rivals) if scope.may[rival] >> node & 1), units(node))
                for node in members(union(scope.may[rival] for rival in rivals))
            ]
            return match([counts[rival] for rival in rivals], lots, self._budget) is not None

        suffixed = [index for index, role in enumerate(roles) if role.suffixes[0]]
        if self._query.isolate and not suffices(suffixed, lambda _: 1):
            return False
        amounts: dict[str, dict[int, int]] = {}
        for index, role in enumerate(roles):
            for name, amount in role.group.resources:
                amounts.setdefault(name, {})[index] = amount
        return all(
            suffices(list(own), partial(self._units, name=name, amount=min(own.values()), taken=0))
            for name, own in amounts.items()
        )

    def _units(self, node: int, name: str, amount: int, taken: int) -> int:
        inventory, used = self._nodes[node].stock[name]
        return (min(inventory.capacity - used, inventory.max_unit) - taken) // amount

    def _fill(self, scope: _Scope, cards: Cards) -> Iterator[Casting]:
        roles = self._roles
        spread = sum(not role.suffixes[0] for role in roles)
        suffixed = sorted(
            range(spread, len(roles)), key=lambda i: scope.may[i].bit_count() - len(roles[i].suffixes)
        )
        order = [*range(spread), *suffixed]  # the role with the least choice first

        def extend(so_far: _Partial, depth: int) -> Iterator[_Partial]:
            index = order[depth]
            later = [(roles[i], scope.may[i], len(roles[i].suffixes)) for i in order[depth + 1 :]]
            for more in self._with_role(
                so_far, roles[index], scope.may[index], scope.must[index], cards, later
            ):
                if depth + 1 != spread or self._has_traits(more.chosen):
                    yield more

        positions = sorted(range(len(order)), key=order.__getitem__)
        for done in leaves(_Partial((), {}, 0), len(order), extend):
            yield tuple(tuple(self._nodes[node] for node in done.chosen[position]) for position in positions)

    def _has_traits(self, chosen: Sequence[tuple[int, ...]]) -> bool:
        wish = self._query.groups[""].traits
        return not wish.any_of or wish.found_in(
            {trait for (node,) in chosen for trait in self._nodes[node].traits}
        )

    def _with_role(
        self, so_far: _Partial, role: Role, may: int, must: int, cards: Cards, later: list[Unfilled]
    ) -> Iterator[_Partial]:
        count, isolates = len(role.suffixes), self._query.isolate and bool(role.suffixes[0])
        options = list(members(may & ~so_far.isolated if isolates else may))
        self._budget.spend(5 + 2 * len(options))
        caps = [
            min(
                1 if isolates else count,
                count,
                *(self._units(node, n, a, so_far.taken.get((node, n), 0)) for n, a in role.group.resources),
            )
            for node in options
        ]

        def with_picks(picks: Sequence[int]) -> dict[tuple[int, str], int]:
            taken = so_far.taken.copy()
            for node in picks:
                for name, amount in role.group.resources:
                    taken[node, name] = taken.get((node, name), 0) + amount
            return taken

        def promising(picks: Sequence[int], first: int) -> bool:
            """Looking ahead costs more than a few dead ends, and far less than many."""
            rest = (role, may >> first << first, count - len(picks))
            return self._dead_ends < _DEAD_ENDS or cards.allow(with_picks(picks), [rest, *later])

        for picks in multisets(options, caps, count, must, promising, self._budget):
            if cards.allow(taken := with_picks(picks)):
                yield _Partial((*so_far.chosen, picks), taken, so_far.isolated | mask_of(picks) * isolates)
            else:
                self._dead_ends += 1
