"""A provider tree is split into its shape, which many trees share, and what is free on it."""

import msgspec

from slotwise.model.base import Value
from slotwise.model.fabric_partitions import FABRIC_PARTITIONS
from slotwise.state.host import HostState
from slotwise.state.interning import InternTable, derived
from slotwise.state.placement_view import ResourceProvider, resource_providers

# It has a node's signature, whether it is full, a number that breaks ties, the node, and its free amounts.
_SortableNode = tuple[bytes, bool, int, ResourceProvider, list[int]]


class TreeShape:
    """A host's shape as Placement sees it, which adds the host's traits, its aggregates and its nesting."""

    def __init__(self, child_counts: tuple[int, ...], signatures: tuple[bytes, ...]) -> None:
        self.child_counts, self.signatures = child_counts, signatures


class TreeStock:
    """A shape, and what is free on it: the `free_amounts` of all the nodes, end to end."""

    __slots__ = ("__weakref__", "free", "shape")

    def __init__(self, shape: TreeShape, free: tuple[int, ...]) -> None:
        self.shape, self.free = shape, free


_tree_shapes = InternTable(TreeShape, recent=256)
_tree_stocks = InternTable(TreeStock, recent=256)


class ShapedTree(Value, frozen=True):
    """A host's providers in a canonical order, root first.

    Trees of one shape differ, position by position, only in their uuids and in what is free.
    """

    stock: TreeStock
    nodes: tuple[ResourceProvider, ...]
    uuids: tuple[str, ...]


def free_amounts(node: ResourceProvider) -> list[int]:
    """Return the most that one consumer could take from each of the provider's inventories."""
    return [
        min(inventory.capacity - used, inventory.max_unit) for inventory, used in node.inventories.values()
    ]


@derived
def tree_of(host: HostState) -> ShapedTree:
    """Order a host's providers breadth first, with siblings sorted by signature.

    Among equal siblings the full ones come last, so that it does not matter which of them are full.
    """
    children_by_parent: dict[str | None, list[_SortableNode]] = {}
    for number, node in enumerate(resource_providers(host).values()):
        free = free_amounts(node)
        sortable = (_signature(node), not any(free), number, node, free)
        children_by_parent.setdefault(node.parent, []).append(sortable)
    ordered, child_counts = children_by_parent[None], []
    for _, _, _, node, _ in ordered:  # The list grows as it is read.
        children = children_by_parent.get(node.uuid, ())
        child_counts.append(len(children))
        ordered += sorted(children)
    signatures, _, _, nodes, free_by_node = zip(*ordered, strict=True)
    shape = _tree_shapes(tuple(child_counts), signatures)
    stock = _tree_stocks(shape, tuple([amount for free in free_by_node for amount in free]))
    return ShapedTree(stock, nodes, tuple([node.uuid for node in nodes]))


def _signature(node: ResourceProvider) -> bytes:
    """Encode all that a query can ask of a provider, except how much is free."""
    amount_rules = [
        (resource_class, inventory.min_unit, inventory.step_size)
        for resource_class, (inventory, _) in node.inventories.items()
    ]
    offers = node.device and (
        node.type,
        [(offer.resource_class, offer.type, offer.whole) for offer in node.device.offers],
        node.record.attributes.get(FABRIC_PARTITIONS),
    )
    return msgspec.msgpack.encode((amount_rules, sorted(node.traits), node.record.aggregates, offers))
