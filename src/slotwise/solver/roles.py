"""A tree of providers as a native request sees it, however it was made."""

from collections.abc import Iterator, Mapping
from itertools import count

from msgspec.structs import replace

from slotwise.model import limits
from slotwise.model.hosts import Offer
from slotwise.model.records import Inventory, Provider
from slotwise.model.standards import NUMA_ROOT


def with_roles(records: Mapping[str, Provider]) -> Iterator[Provider]:
    """Each as a host, a NUMA node or a device, with the traits that an operator added.

    Among those made through Placement, the root is the host, one with HW_NUMA_ROOT is a node, and any
    other is a device with a counted offer for each inventory.
    """
    made = sorted((p for p in records.values() if not p.reported), key=lambda p: (len(p.name), p.name))
    nodes = {p.uuid: p.numa for p in records.values() if p.kind == "numa"}
    spare_ids = (number for number in count() if number not in nodes.values())
    for provider in made:
        if provider.parent and NUMA_ROOT in provider.traits:
            nodes[provider.uuid] = next(spare_ids)
    # A class is counted or offered, never both. Bandwidth and the like is too fine to number.
    counted = {
        resource_class
        for provider in made
        for resource_class, inventory in provider.inventories.items()
        if not provider.parent or provider.uuid in nodes or not _comes_in_units(inventory)
    }
    above: dict[str | None, int | None] = {None: None}
    above.update(nodes.items())

    def node_above(provider: Provider) -> int | None:
        path, parent = [], provider.parent
        while parent is not None and parent not in above:
            path.append(parent)
            parent = records[parent].parent
        above.update(dict.fromkeys(path, above[parent]))
        return above[parent]

    for record in records.values():
        added = record.labels.traits
        provider = replace(record, traits=tuple(sorted({*record.traits, *added}))) if added else record
        if provider.reported:
            yield provider
        elif provider.parent is None:
            yield replace(provider, kind="host")
        elif provider.uuid in nodes:
            yield replace(provider, kind="numa", numa=nodes[provider.uuid])
        else:
            own = sorted(provider.inventories.items())
            yield replace(
                provider,
                kind="device",
                device=provider.name,
                numa=node_above(provider),
                inventories={name: inventory for name, inventory in own if name in counted},
                offers=tuple(Offer(name, count=max(i.capacity, 0)) for name, i in own if name not in counted),
            )


def _comes_in_units(inventory: Inventory) -> bool:
    return inventory.capacity <= limits.CELLS and inventory.allows(1)
