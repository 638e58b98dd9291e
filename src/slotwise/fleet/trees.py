"""A host as Placement sees it: providers with inventories, and one more provider for each device's type."""

from collections.abc import Iterator
from typing import cast

from msgspec.structs import replace

from slotwise.model.base import Value
from slotwise.model.hosts import Offer
from slotwise.model.records import Inventory, Provider
from slotwise.model.standards import NUMA_ROOT
from slotwise.model.trees import type_trait, type_uuid
from slotwise.solver.devices import DeviceState, most_of
from slotwise.solver.state import HostState

Stocked = dict[str, tuple[Inventory, int]]  # each class's inventory, and how much of it is used


class Node(Value, frozen=True):
    """A resource provider. If it is a reported device or one of its types, it has that `device`."""

    uuid: str
    name: str
    parent: str | None
    record: Provider
    traits: frozenset[str]
    stock: Stocked
    device: DeviceState | None = None
    type: str | None = None

    @property
    def listed_traits(self) -> list[str]:
        """Standard ones first, as Placement lists them."""
        return sorted(self.traits, key=lambda name: (name.startswith("CUSTOM_"), name))

    def has_room(self, resource_class: str, amount: int) -> bool:
        if resource_class not in self.stock:
            return False
        inventory, used = self.stock[resource_class]
        return inventory.allows(amount) and used + amount <= inventory.capacity


def nodes_of(host: HostState) -> dict[str, Node]:
    """By uuid."""
    if "nodes" not in host.views:
        host.views["nodes"] = {node.uuid: node for node in _nodes(host)}
    return cast("dict[str, Node]", host.views["nodes"])


def traits_of(provider: Provider) -> frozenset[str]:
    return frozenset((*provider.traits, *provider.labels.traits, *[NUMA_ROOT] * (provider.kind == "numa")))


def device_stock(host: HostState, device: DeviceState) -> dict[str | None, Stocked]:
    """By type. `total` is what an idle device gives, and `reserved` what no longer fits."""
    kinds: dict[tuple[str | None, str], list[tuple[Offer, int]]] = {}
    for offer, starts in zip(device.offers, device.open_starts, strict=True):
        blocked = host.blocks(device, offer, for_vm=True)
        kinds.setdefault((offer.type, offer.resource_class), []).append((offer, 0 if blocked else starts))
    held = dict.fromkeys(kinds, 0)
    for own in (holding.allocation for holding in device.holdings if not holding.given_up):
        held[own.type, own.resource_class] = held.get((own.type, own.resource_class), 0) + own.amount
    found: dict[str | None, Stocked] = {None: {}}
    for (of_type, resource_class), used in held.items():
        offers = kinds.get((of_type, resource_class), [])
        free = most_of(offers)
        # What is held keeps an inventory, even once it is no longer offered.
        if total := max(most_of((offer, None) for offer, _ in offers), used + free):
            inventory = Inventory(total, reserved=total - used - free, max_unit=total)
            found.setdefault(of_type, {})[resource_class] = inventory, used
    return found


def _nodes(host: HostState) -> Iterator[Node]:
    devices = {device.provider.uuid: device for device in host.devices if not device.independent}
    used: dict[str, dict[str, int]] = {}
    for (provider, resource_class), amount in host.usage.items():
        used.setdefault(provider, {})[resource_class] = amount
    # Nova sets its own inventories, and would only set them back.
    taken = {
        (pool.provider, pool.resource_class): pool.total
        if pool.withheld and host.providers[pool.provider].reported
        else pool.used
        for pool in host.pools
    }
    for uuid, record in host.providers.items():
        traits = traits_of(record)
        if (device := devices.get(uuid)) is None:
            yield Node(
                uuid, record.name, record.parent, record, traits, _stock(record, used.get(uuid, {}), taken)
            )
            continue
        for of_type, stock in device_stock(host, device).items():
            if of_type is None:
                yield Node(uuid, record.name, record.parent, record, traits, stock, device)
            else:
                name, typed = f"{record.name}_{of_type}", traits | {type_trait(of_type)}
                yield Node(type_uuid(uuid, of_type), name, uuid, record, typed, stock, device, of_type)


def _stock(record: Provider, used: dict[str, int], taken: dict[tuple[str, str], int]) -> Stocked:
    """A pool has more `taken` than `used` if it is withheld, or stands in for one that a report has moved."""
    stock = {
        name: (Inventory(amount, amount), amount) for name, amount in used.items()
    }  # if no longer reported
    for name, inventory in record.inventories.items():
        if inventory.total and not record.missing:
            extra = taken.get((record.uuid, name), 0) - used.get(name, 0)
            stock[name] = replace(inventory, reserved=extra) if extra > 0 else inventory, used.get(name, 0)
    return stock
