"""Searches the fleet for allocation candidates: the ways in which providers can serve a query.

A fleet can have millions of candidates, and a caller wants the first few hundred. The search stays small by
doing each piece of work once for all things that are alike, and only when its result is needed:

1. Equal request groups become one class with a count (`group_classes`).
2. The host index rules out the trees that lack a trait, an aggregate or enough free resources.
3. Trees that differ only in uuids and usage have one shape (`tree_shapes`), and the query is compiled once
   for each shape (`compiled_query`).
4. Trees of one shape that have the same amounts free, as far as the query can tell, give one `subproblem`.
   It is solved once, lazily (`subproblem_solver`, with `device_fit` where counts cannot tell).
5. Each solution becomes a template, with positions in place of uuids (`candidate_templates`). A candidate is
   a template and one tree's uuids.

Trees take turns, so that a limit spreads the candidates over hosts. Placement also lists every permutation of
equal groups. Those take the same resources, so they come only after all the different allocations.

For example, take `resources_a=PGPU:1&resources_b=PGPU:1` on 1,000 equal hosts with three free GPUs each. The
two groups are one class. All the hosts give one subproblem, "choose two of the GPUs 0, 1 and 2", which has
the solutions {0, 1}, {0, 2} and {1, 2}. Candidates 1 to 1,000 are {0, 1} on each host, and the next 2,000 are
the other two solutions. The last 3,000 are the same again, with `_a` and `_b` swapped. With `limit=10`, the
search visits ten hosts.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from slotwise.model.base import Value
from slotwise.model.placement import Amounts
from slotwise.model.standard_names import SHARING
from slotwise.openstack.placement.candidates.candidate_templates import (
    CandidateTemplate,
    SubproblemTemplates,
    TemplateFactory,
)
from slotwise.openstack.placement.candidates.combinatorics import LazyList
from slotwise.openstack.placement.candidates.compiled_query import Availability, CompiledQuery, Shuffle
from slotwise.openstack.placement.candidates.group_classes import classify_groups
from slotwise.openstack.placement.candidates.query import CandidateQuery
from slotwise.openstack.placement.candidates.tree_shapes import ShapedTree, TreeShape, TreeStock, tree_of
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.bitsets import union
from slotwise.state.host import HostState
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex
from slotwise.state.placement_view import ResourceProvider, resource_providers

# Each has a tree's root, the uuid at each position, and the templates. One is made for every tree that is
# visited, so they are plain tuples.
_VisitedTree = tuple[str, tuple[str, ...], SubproblemTemplates]
_TemplateSource = tuple[str, tuple[str, ...], LazyList[CandidateTemplate]]
_FoundTemplates = tuple[tuple[str, ...], SubproblemTemplates]  # The first are the sharing providers' uuids.


class AllocationCandidate(Value, frozen=True):
    """A template, with the uuid at each of its positions. `root` is that of the tree it was found under."""

    root: str
    uuids: tuple[str, ...]
    template: CandidateTemplate

    @property
    def amounts(self) -> Amounts:
        return {self.uuids[position]: by_class for position, by_class in self.template.amounts.items()}

    @property
    def mappings(self) -> dict[str, list[str]]:
        """The uuids of the providers that serve each request group, by suffix."""
        return {
            suffix: [self.uuids[position] for position in positions]
            for suffix, positions in self.template.mappings.items()
        }


class CandidateList(NamedTuple):
    """Candidates, and the hosts that they draw on. Unless `is_complete`, the budget cut the list short."""

    candidates: list[AllocationCandidate]
    hosts: list[HostState]
    is_complete: bool


class _ShapeCache(NamedTuple):
    """What the search has worked out for one shape of tree."""

    factory: TemplateFactory
    templates_by_availability: dict[Availability, SubproblemTemplates]


def find_candidates(
    index: HostIndex, query: CandidateQuery, limit: int, steps: int, shuffle: Shuffle | None = None
) -> CandidateList:
    """Find up to `limit` candidates within a budget of `steps`. With `shuffle`, they are a random choice."""
    search = _CandidateSearch(index, query, Budget(steps), shuffle)
    try:
        is_complete = search.run(limit)
    except OutOfBudget:
        is_complete = False
    if shuffle:
        shuffle(search.candidates)
    return CandidateList(search.candidates, search.hosts_used(), is_complete)


class _CandidateSearch:
    """One search. A *sharing* provider offers its resources to every tree in one of its aggregates."""

    def __init__(
        self, index: HostIndex, query: CandidateQuery, budget: Budget, shuffle: Shuffle | None
    ) -> None:
        self._index, self._query, self._budget, self._shuffle = index, query, budget, shuffle
        self._group_classes = classify_groups(query)
        self._hosts_by_root: dict[str, HostState] = {}
        self._sharing_by_uuid: dict[str, ResourceProvider] = {}
        self._sharing_by_aggregate: dict[str, list[ResourceProvider]] = {}
        self._shape_caches: dict[TreeShape | str, _ShapeCache] = {}
        self._found_by_stock: dict[TreeStock | str, _FoundTemplates] = {}
        self._visited: list[_VisitedTree] = []
        self._seen_sharing_candidates: set[object] = set()
        self.candidates: list[AllocationCandidate] = []

    def run(self, limit: int) -> bool:
        """Collect candidates, and return whether they reached the limit or are all that exist."""
        self._find_sharing_providers()
        distinct = ((root, uuids, templates.distinct) for root, uuids, templates in self._visit_trees())
        remapped = ((root, uuids, templates.remapped) for root, uuids, templates in self._visited)
        if self._collect_in_turns(distinct, limit) or self._collect_in_turns(remapped, limit):
            return True
        return not any(cache.factory.was_cut_short for cache in self._shape_caches.values())

    def hosts_used(self) -> list[HostState]:
        """Return the hosts that the candidates draw on, in order of first use."""
        sharing = self._sharing_by_uuid
        if sharing:
            roots = [
                sharing[uuid].record.root if uuid in sharing else candidate.root
                for candidate in self.candidates
                for uuid in candidate.amounts
            ]
        else:
            roots = [candidate.root for candidate in self.candidates]
        return [self._hosts_by_root[root] for root in dict.fromkeys(roots)]

    def _collect_in_turns(self, sources: Iterable[_TemplateSource], limit: int) -> bool:
        """Take a candidate from each tree, then a second, and so on. Return whether that reached `limit`."""
        candidates, spend, turn = self.candidates, self._budget.spend, 0
        while sources:
            unfinished = []
            for source in sources:
                root, uuids, templates = source
                if turn < len(templates) or templates.fetch_next():
                    unfinished.append(source)
                    template = templates[turn]
                    spend(template.steps)
                    if not self._sharing_by_uuid or self._is_first_sighting(uuids, template):
                        candidates.append(AllocationCandidate(root, uuids, template))
                        if len(candidates) >= limit:
                            return True
            sources, turn = unfinished, turn + 1
        return False

    def _find_sharing_providers(self) -> None:
        for host in self._index.walk(self._index.facts.hosts(index_keys.TREE_TRAIT, SHARING)):
            self._budget.spend(3 * len(host.providers))
            self._hosts_by_root[host.root] = host
            for uuid, node in resource_providers(host).items():
                if SHARING in node.traits:
                    self._sharing_by_uuid[uuid] = node
        for node in self._sharing_by_uuid.values():
            for aggregate in node.record.aggregates:
                self._sharing_by_aggregate.setdefault(aggregate, []).append(node)

    def _visit_trees(self) -> Iterator[_VisitedTree]:
        """Yield each tree that might serve the query, with the templates of its subproblem."""
        # A tree that has a sharing provider, or that `in_tree` names, is unlike the others of its shape.
        unique_roots = {*self._hosts_by_root, *(group.in_tree for group in self._query.groups.values())}
        hosts = self._index.walk(self._filter_hosts())
        if self._shuffle:
            shuffled_hosts = list(hosts)
            self._shuffle(shuffled_hosts)
            hosts = iter(shuffled_hosts)
        for host in hosts:
            root, tree = host.root, tree_of(host)
            self._hosts_by_root[root] = host
            self._budget.spend(2 * len(tree.uuids))
            unique_root = root if root in unique_roots else None
            if found := self._found_by_stock.get(unique_root or tree.stock) or self._templates_for(
                tree, unique_root
            ):
                sharing_uuids, templates = found
                visited = (root, tree.uuids + sharing_uuids, templates)
                self._visited.append(visited)
                yield visited

    def _templates_for(self, tree: ShapedTree, unique_root: str | None) -> _FoundTemplates | None:
        """Return the templates of a tree's subproblem, or None if its shape cannot serve the query."""
        shape_key = unique_root or tree.stock.shape
        if (cache := self._shape_caches.get(shape_key)) is None:
            cache = self._shape_caches[shape_key] = _ShapeCache(self._compile_for(tree), {})
        factory, templates_by_availability = cache
        compiled = factory.compiled
        if compiled.is_unsatisfiable:
            return None
        availability = compiled.availability_of(tree)
        if (templates := templates_by_availability.get(availability)) is None:
            templates = templates_by_availability[availability] = SubproblemTemplates(factory, availability)
        if compiled.sees_only_amounts:
            self._found_by_stock[unique_root or tree.stock] = compiled.sharing_uuids, templates
        return compiled.sharing_uuids, templates

    def _compile_for(self, tree: ShapedTree) -> TemplateFactory:
        """Compile the query for a tree's shape, with the providers of other trees that share with it."""
        sharing_nodes: dict[str, ResourceProvider] = {}
        for node in tree.nodes:
            for aggregate in node.record.aggregates:
                for sharing_node in self._sharing_by_aggregate.get(aggregate, ()):
                    if sharing_node.record.root != node.record.root:
                        sharing_nodes[sharing_node.uuid] = sharing_node
        query, group_classes, budget, shuffle = self._query, self._group_classes, self._budget, self._shuffle
        compiled = CompiledQuery(
            query, group_classes, tree, list(sharing_nodes.values()), self._hosts_by_root, budget, shuffle
        )
        return TemplateFactory(
            compiled, group_classes, budget, allows_nested=query.allows_nested, is_shuffled=bool(shuffle)
        )

    def _is_first_sighting(self, uuids: tuple[str, ...], template: CandidateTemplate) -> bool:
        """Note a candidate, and return whether it is new.

        A candidate that uses only sharing providers is found under each tree that they share with.
        """
        mappings, sharing = template.mappings, self._sharing_by_uuid
        if not all(uuids[position] in sharing for positions in mappings.values() for position in positions):
            return True
        key = (
            frozenset((uuids[position], name, amount) for position, name, amount in template.allocation_key),
            frozenset((suffix, uuids[position]) for suffix in mappings for position in mappings[suffix]),
        )
        is_new = key not in self._seen_sharing_candidates
        self._seen_sharing_candidates.add(key)
        return is_new

    def _filter_hosts(self) -> int:
        """Return the mask of the hosts that the index cannot rule out.

        A tree is ruled out only for lacking what no sharing provider could bring to it.
        """
        index, sharing_nodes = self._index, self._sharing_by_uuid.values()
        hosts = index.all_hosts
        for traits in self._query.root_traits.any_of:
            hosts &= union(index.facts.hosts(index_keys.HOST_TRAIT, trait) for trait in traits)
        total_amounts: Counter[str] = Counter()
        for group, suffixes, _ in self._group_classes:
            if any(all(name in node.inventories for name, _ in group.resources) for node in sharing_nodes):
                continue
            total_amounts.update({name: amount * len(suffixes) for name, amount in group.resources})
            if group.in_tree:
                hosts &= index.facts.hosts(index_keys.ROOT, group.in_tree)
            for aggregates in group.aggregates.any_of:
                hosts &= union(index.facts.hosts(index_keys.TREE_AGGREGATE, uuid) for uuid in aggregates)
            for traits in group.traits.any_of:
                if all(traits.isdisjoint(node.traits) for node in sharing_nodes):
                    hosts &= union(index.facts.hosts(index_keys.TREE_TRAIT, trait) for trait in traits)
        for resource_class, amount in total_amounts.items():
            hosts &= index.quantities.at_least((resource_class, None, index_keys.ON_HOST), amount)
        return hosts
