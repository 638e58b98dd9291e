"""Candidates over the fleet: spread over trees, with different allocations before permutations of one."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from slotwise.fleet import profile
from slotwise.fleet.index import HostIndex
from slotwise.fleet.trees import Node, nodes_of
from slotwise.model.placement import Amounts
from slotwise.model.standards import SHARING
from slotwise.scheduler.candidates.castings import Caster, Casting
from slotwise.scheduler.candidates.lazy import in_turn, leaves, orderings
from slotwise.scheduler.candidates.query import Query
from slotwise.scheduler.candidates.roles import roles_of
from slotwise.solver.bits import union
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.state import HostState

Shuffle = Callable[[list[Any]], None]


class Candidate(NamedTuple):
    amounts: Amounts
    mappings: dict[str, list[str]]


class Found(NamedTuple):
    """`hosts` are those that the candidates draw on. Unless `complete`, the budget cut the list short."""

    candidates: list[Candidate]
    hosts: list[HostState]
    complete: bool


def find_candidates(
    index: HostIndex, query: Query, limit: int, steps: int, shuffle: Shuffle | None = None
) -> Found:
    search = _Search(index, query, Budget(steps), shuffle)
    candidates: list[Candidate] = []
    complete = True
    try:
        for candidate in islice(search.candidates(), limit):
            candidates.append(candidate)  # kept, if the budget runs out after it
    except OutOfBudget:
        complete = False
    if shuffle:
        shuffle(candidates)
    return Found(candidates, [search.hosts[root] for root in search.used], complete)


class _Search:
    def __init__(self, index: HostIndex, query: Query, budget: Budget, shuffle: Shuffle | None) -> None:
        self._index, self._query, self._budget, self._shuffle = index, query, budget, shuffle
        self._roles = roles_of(query)
        self._cut_short = False
        self.hosts: dict[str, HostState] = {}  # by root
        self.used: dict[str, None] = {}
        self._sharing: dict[str, list[Node]] = {}  # by aggregate

    def candidates(self) -> Iterator[Candidate]:
        found: list[tuple[Amounts, Casting]] = []
        repeats: list[tuple[Amounts, Casting]] = []
        mapped: dict[frozenset[tuple[str, str, int]], set[tuple[frozenset[tuple[str, int]], ...]]] = {}
        for casting in in_turn(map(self._castings, self._anchors())):
            self._budget.spend(10 + 3 * sum(map(len, casting)))
            if not self._query.nested and _uses_two_of_one_tree(casting):
                continue
            amounts = self._amounts(casting)
            key = frozenset((uuid, name, n) for uuid, own in amounts.items() for name, n in own.items())
            # Providers that share with several trees are met under each.
            mapping = self._mapping_key(casting)
            if mapping in (mappings := mapped.setdefault(key, set())):
                continue
            mappings.add(mapping)
            if len(mappings) > 1:
                repeats.append((amounts, casting))
                continue
            found.append((amounts, casting))
            yield self._candidate(amounts, casting)
        more = (islice(self._permutations(*own), 1, None) for own in found)
        yield from in_turn(chain((self._permutations(*own) for own in repeats), more))
        if self._cut_short:
            raise OutOfBudget

    def _anchors(self) -> Iterator[HostState]:
        index = self._index
        sharing: list[Node] = []
        for host in index.walk(index.facts.hosts(profile.TREE_TRAIT, SHARING)):
            self._budget.spend(3 * len(host.providers))
            self.hosts[host.root] = host
            sharing += (node for node in nodes_of(host).values() if SHARING in node.traits)
        for node in sharing:
            for aggregate in node.record.aggregates:
                self._sharing.setdefault(aggregate, []).append(node)
        anchors = index.walk(self._survivors(sharing))
        if self._shuffle:
            self._shuffle(shuffled := list(anchors))
            return iter(shuffled)
        return anchors

    def _survivors(self, sharing: list[Node]) -> int:
        """The index rules out a tree only for what no sharing provider could bring to it."""
        index, query, hosts = self._index, self._query, self._index.everyone
        for choices in query.root_traits.any_of:
            hosts &= union(index.facts.hosts(profile.HOST_TRAIT, trait) for trait in choices)
        wanted: Counter[str] = Counter()
        for role in self._roles:
            group = role.group
            if any(all(name in node.stock for name, _ in group.resources) for node in sharing):
                continue
            wanted.update({name: amount * len(role.suffixes) for name, amount in group.resources})
            if group.tree:
                hosts &= index.facts.hosts(profile.ROOT, group.tree)
            for choices in group.aggregates.any_of:
                hosts &= union(index.facts.hosts(profile.TREE_AGGREGATE, own) for own in choices)
            for choices in group.traits.any_of:
                if all(choices.isdisjoint(node.traits) for node in sharing):
                    hosts &= union(index.facts.hosts(profile.TREE_TRAIT, own) for own in choices)
        for name, amount in wanted.items():
            hosts &= index.quantities.at_least((name, None, profile.ON_HOST), amount)
        return hosts

    def _castings(self, host: HostState) -> Iterator[Casting]:
        self.hosts[host.root] = host
        self._budget.spend(5 * len(host.providers))
        own = nodes_of(host)
        if not self._query.root_traits.met_by(own[host.root].traits):
            return
        aggregates = (aggregate for provider in host.providers.values() for aggregate in provider.aggregates)
        shared = {node.uuid: node for aggregate in aggregates for node in self._sharing.get(aggregate, ())}
        nodes = list((own | shared).values())
        if self._shuffle:
            self._shuffle(nodes)
        caster = Caster(self._query, self._roles, nodes, own[host.root], self._host_of, self._budget)
        castings = caster.castings()
        while True:
            try:
                with self._budget.share(4):  # one hard tree must not hide the others
                    casting = next(castings, None)
            except OutOfBudget:
                self._cut_short = True
                return
            if casting is None:
                return
            yield casting

    def _host_of(self, node: Node) -> HostState:
        return self.hosts[node.record.root]

    def _amounts(self, casting: Casting) -> Amounts:
        amounts: Amounts = {}
        for role, nodes in zip(self._roles, casting, strict=True):
            for node in nodes:
                for name, amount in role.group.resources:
                    own = amounts.setdefault(node.uuid, {})
                    own[name] = own.get(name, 0) + amount
        return amounts

    def _mapping_key(self, casting: Casting) -> tuple[frozenset[tuple[str, int]], ...]:
        """The unsuffixed group's mapping does not say which class came from where."""
        pairs = list(zip(self._roles, casting, strict=True))
        spread = frozenset((nodes[0].uuid, 1) for role, nodes in pairs if not role.suffixes[0])
        return spread, *(
            frozenset(Counter(n.uuid for n in nodes).items()) for r, nodes in pairs if r.suffixes[0]
        )

    def _permutations(self, amounts: Amounts, casting: Casting) -> Iterator[Candidate]:
        def reorder(done: Casting, depth: int) -> Iterator[Casting]:
            return ((*done, order) for order in orderings(casting[depth], lambda node: node.uuid))

        start: Casting = ()
        for reordered in leaves(start, len(casting), reorder):
            self._budget.spend(10 + 6 * len(self._query.groups))
            yield self._candidate(amounts, reordered)

    def _candidate(self, amounts: Amounts, casting: Casting) -> Candidate:
        mappings: dict[str, list[str]] = {}
        for role, nodes in zip(self._roles, casting, strict=True):
            for suffix, node in zip(role.suffixes, nodes, strict=True):
                if node.uuid not in (own := mappings.setdefault(suffix, [])):
                    own.append(node.uuid)
                if role.group.resources:
                    self.used[node.record.root] = None
        return Candidate(amounts, mappings)


def _uses_two_of_one_tree(casting: Casting) -> bool:
    roots = {node.uuid: node.record.root for nodes in casting for node in nodes}
    return len(set(roots.values())) < len(roots)
