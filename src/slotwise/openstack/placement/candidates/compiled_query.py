"""A query is compiled once for each shape of provider tree, from one tree of that shape.

Turning any tree of that shape into a subproblem then takes only a look at what is free on it.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from math import gcd
from operator import itemgetter
from typing import Any

from slotwise.model import limits
from slotwise.openstack.placement.candidates.device_fit import have_competing_offers, inventory_sources
from slotwise.openstack.placement.candidates.group_classes import GroupClass
from slotwise.openstack.placement.candidates.query import CandidateQuery, RequestGroup
from slotwise.openstack.placement.candidates.subproblem import GroupDemand, Subproblem, SubproblemStructure
from slotwise.openstack.placement.candidates.tree_shapes import ShapedTree, free_amounts
from slotwise.solver.budget import Budget
from slotwise.solver.supply import Source
from slotwise.state.bitsets import mask_of
from slotwise.state.host import HostState
from slotwise.state.placement_view import ResourceProvider

Shuffle = Callable[[list[Any]], None]

# This is all that a query sees of a tree's state: the `free_units` and `sources` of its subproblem.
Availability = tuple[tuple[int, ...], tuple[tuple[Source, ...], ...]]

_InventoryAtPosition = tuple[int, str]  # This is a position in `CompiledQuery.nodes`, and a resource class.

_MAX_TUPLE_THRESHOLDS = 32  # A tuple is bisected three times as fast as a range, but takes memory.


class CompiledQuery:
    """A query, prepared for all the trees of one shape.

    `nodes` are the sample tree's providers, followed by those that share their resources with it. A
    *position* is an index into them. Only providers that some group can use go into a subproblem, where they
    have *numbers*: `positions[number]` leads back. `hosts_by_root` must have the hosts of all the nodes.
    """

    def __init__(
        self,
        query: CandidateQuery,
        group_classes: Sequence[GroupClass],
        sample_tree: ShapedTree,
        sharing_nodes: Sequence[ResourceProvider],
        hosts_by_root: Mapping[str, HostState],
        budget: Budget,
        shuffle: Shuffle | None,
    ) -> None:
        self.nodes = nodes = (*sample_tree.nodes, *sharing_nodes)
        self.sharing_uuids = tuple(node.uuid for node in sharing_nodes)
        self._sharing_nodes, self._hosts_by_root, self._budget = tuple(sharing_nodes), hosts_by_root, budget
        self._sharing_free = tuple(amount for node in sharing_nodes for amount in free_amounts(node))
        budget.spend(20 + len(nodes) * (5 + 2 * len(group_classes)))

        root = nodes[0]
        eligible_positions = [
            [position for position, node in enumerate(nodes) if group_class.can_use(node, root)]
            for group_class in group_classes
        ]
        self.is_unsatisfiable = not (all(eligible_positions) and query.root_traits.is_met_by(root.traits))
        self.positions = sorted(set().union(*eligible_positions))
        if shuffle:
            shuffle(self.positions)

        max_amounts = _max_amounts(group_classes, eligible_positions, isolate=query.isolate)
        all_inventories = [
            (position, name) for position, node in enumerate(nodes) for name in node.inventories
        ]
        asked_indexes = [index for index, inventory in enumerate(all_inventories) if inventory in max_amounts]
        inventories = [all_inventories[index] for index in asked_indexes]
        self._select_asked = _selector(asked_indexes)

        unit_sizes = _unit_sizes(group_classes)
        self._packed_inventories: list[tuple[int, str, int]] = []  # The last is the same for all of a device.
        if have_competing_offers((nodes[position], name) for position, name in inventories):
            # The packer counts single slots.
            unit_sizes |= {name: 1 for position, name in inventories if nodes[position].device}
            device_keys = {node.record.uuid: position for position, node in enumerate(nodes)}
            self._packed_inventories = [
                (position, name, device_keys[nodes[position].record.uuid]) for position, name in inventories
            ]
        self._thresholds = [
            _unit_thresholds(unit_sizes[name], max_amounts[position, name]) for position, name in inventories
        ]
        self._structure = self._build_structure(
            query, group_classes, eligible_positions, inventories, unit_sizes
        )

    @property
    def sees_only_amounts(self) -> bool:
        """Whether trees with the same stock have the same availability."""
        return not self._packed_inventories

    def availability_of(self, tree: ShapedTree) -> Availability:
        """Return what is free on a tree of this shape, as far as the query can tell."""
        asked_free = self._select_asked(tree.stock.free + self._sharing_free)
        free_units = tuple(map(bisect_right, self._thresholds, asked_free))
        if self.sees_only_amounts:
            return free_units, ()
        self._budget.spend(5 * len(self._packed_inventories))
        nodes, hosts = tree.nodes + self._sharing_nodes, self._hosts_by_root
        return free_units, tuple(
            inventory_sources(hosts[nodes[position].record.root], nodes[position], resource_class, device_key)
            for position, resource_class, device_key in self._packed_inventories
        )

    def subproblem(self, availability: Availability) -> Subproblem:
        return Subproblem(self._structure, *availability)

    def _build_structure(
        self,
        query: CandidateQuery,
        group_classes: Sequence[GroupClass],
        eligible_positions: Sequence[Sequence[int]],
        inventories: Sequence[_InventoryAtPosition],
        unit_sizes: Mapping[str, int],
    ) -> SubproblemStructure:
        """Restate the query with providers' numbers for their positions, and units for amounts."""
        numbers = {position: number for number, position in enumerate(self.positions)}
        numbered_nodes = [self.nodes[position] for position in self.positions]
        demands = [
            GroupDemand(
                len(group_class.suffixes),
                tuple([(name, amount // unit_sizes[name]) for name, amount in group_class.group.resources]),
                mask_of(map(numbers.__getitem__, positions)),
                group_class.is_suffixed,
                group_class.subtrees,
            )
            for group_class, positions in zip(group_classes, eligible_positions, strict=True)
        ]
        unsuffixed_group = query.groups.get("", RequestGroup())
        return SubproblemStructure(
            demands=tuple(demands),
            isolate=query.isolate,
            subtree_count=len(query.same_subtree),
            subtree_masks=self._subtree_masks(numbered_nodes) if query.same_subtree else (),
            required_trait_masks=tuple(sorted(_required_trait_masks(unsuffixed_group, numbered_nodes))),
            inventories=tuple([(numbers[position], name) for position, name in inventories]),
        )

    def _subtree_masks(self, nodes: Sequence[ResourceProvider]) -> tuple[int, ...]:
        """Return, for each of the nodes, the mask of itself and its descendants among them."""
        masks = [1 << number for number in range(len(nodes))]
        numbers = {node.uuid: number for number, node in enumerate(nodes)}
        for number, node in enumerate(nodes):
            providers, ancestor = self._hosts_by_root[node.record.root].providers, node.parent
            while ancestor is not None:
                self._budget.spend(1)
                if ancestor in numbers:
                    masks[numbers[ancestor]] |= 1 << number
                ancestor = providers[ancestor].parent
        return tuple(masks)


def _max_amounts(
    group_classes: Sequence[GroupClass], eligible_positions: Sequence[Sequence[int]], *, isolate: bool
) -> dict[_InventoryAtPosition, int]:
    """Return the most that the query could take from each inventory that it can use."""
    max_amounts: dict[_InventoryAtPosition, int] = {}
    for group_class, positions in zip(group_classes, eligible_positions, strict=True):
        groups_per_provider = 1 if isolate else len(group_class.suffixes)
        for resource_class, amount in group_class.group.resources:
            for position in positions:
                inventory = position, resource_class
                max_amounts[inventory] = max_amounts.get(inventory, 0) + amount * groups_per_provider
    return max_amounts


def _unit_sizes(group_classes: Sequence[GroupClass]) -> dict[str, int]:
    """Return, for each resource class, the greatest common divisor of the amounts that are asked of it."""
    unit_sizes: dict[str, int] = {}
    for group_class in group_classes:
        for resource_class, amount in group_class.group.resources:
            unit_sizes[resource_class] = gcd(amount, unit_sizes.get(resource_class, 0))
    return unit_sizes


@lru_cache(256)
def _unit_thresholds(unit_size: int, max_amount: int) -> Sequence[int]:
    """Return the multiples of a unit up to `max_amount`. Bisecting them counts the units in an amount."""
    thresholds = range(unit_size, min(max_amount, limits.AMOUNT) + 1, unit_size)
    return tuple(thresholds) if len(thresholds) <= _MAX_TUPLE_THRESHOLDS else thresholds


def _selector(indexes: Sequence[int]) -> Callable[[Sequence[int]], Sequence[int]]:
    """Return a function that picks these indexes. `itemgetter` is faster, but needs two to give a tuple."""
    if len(indexes) > 1:
        return itemgetter(*indexes)
    return lambda values: [values[index] for index in indexes]


def _required_trait_masks(group: RequestGroup, nodes: Sequence[ResourceProvider]) -> Iterator[int]:
    """Yield, for each of the group's trait requirements, the mask of the nodes that meet it."""
    for choices in group.traits.any_of:
        yield mask_of(number for number, node in enumerate(nodes) if not choices.isdisjoint(node.traits))
