"""Every way to fill the roles from one tree and the providers that share with it.

Within a role, providers are chosen as a multiset, so no permutation is ever searched.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from slotwise.fleet.trees import Node
from slotwise.scheduler.candidates.lazy import leaves, multisets
from slotwise.scheduler.candidates.query import Query
from slotwise.scheduler.candidates.roles import Role
from slotwise.scheduler.exact import slots_for
from slotwise.solver.bits import mask_of, members, union
from slotwise.solver.budget import Budget
from slotwise.solver.matching import match
from slotwise.solver.state import HostState

Casting = tuple[tuple[Node, ...], ...]  # for each role, a provider for each of its groups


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
        self._devices_take: dict[frozenset[tuple[tuple[int, str], int]], bool] = {}

    def castings(self) -> Iterator[Casting]:
        self._budget.spend(20 + 2 * len(self._nodes) * len(self._roles))
        may = []
        for role in self._roles:
            may.append(mask_of(i for i, node in enumerate(self._nodes) if role.suits(node, self._anchor)))
            if not may[-1]:
                return
        whole = _Scope(tuple(may), (0,) * len(may))
        for scope in leaves(whole, len(self._query.same_subtree), self._under_each_top):
            if self._enough(scope):
                yield from self._fill(scope)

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

    def _fill(self, scope: _Scope) -> Iterator[Casting]:
        roles = self._roles
        spread = sum(not role.suffixes[0] for role in roles)
        suffixed = sorted(
            range(spread, len(roles)), key=lambda i: scope.may[i].bit_count() - len(roles[i].suffixes)
        )
        order = [*range(spread), *suffixed]  # the role with the least choice first

        def extend(so_far: _Partial, depth: int) -> Iterator[_Partial]:
            index = order[depth]
            for more in self._with_role(so_far, roles[index], scope.may[index], scope.must[index]):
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

    def _with_role(self, so_far: _Partial, role: Role, may: int, must: int) -> Iterator[_Partial]:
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
        for picks in multisets(options, caps, count, must, self._budget):
            taken = so_far.taken.copy()
            for node in picks:
                for name, amount in role.group.resources:
                    taken[node, name] = taken.get((node, name), 0) + amount
            if all(self._device_takes(node, taken) for node in set(picks) if self._nodes[node].device):
                yield _Partial((*so_far.chosen, picks), taken, so_far.isolated | mask_of(picks) * isolates)

    def _device_takes(self, index: int, taken: dict[tuple[int, str], int]) -> bool:
        """Counts cannot tell whether a device's types and classes go together. The solver can."""
        node = self._nodes[index]
        wanted = {key: amount for key, amount in taken.items() if self._nodes[key[0]].device is node.device}
        offers = node.record.offers
        if len(wanted) < 2 and len({(offer.resource_class, offer.type) for offer in offers}) == len(offers):
            return True
        if (key := frozenset(wanted.items())) not in self._devices_take:
            amounts = {(node.record.uuid, self._nodes[n].type, name): a for (n, name), a in wanted.items()}
            self._devices_take[key] = slots_for(self._host_of(node), amounts, self._budget) is not None
        return self._devices_take[key]
