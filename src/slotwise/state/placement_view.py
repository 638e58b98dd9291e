"""Derives Placement's view of a host: providers with inventories, and one more for each type of a device."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec.structs import replace

from slotwise.model.base import Value
from slotwise.model.hosts import Offer
from slotwise.model.iommu import GroupUse, takes_groups
from slotwise.model.provider_trees import type_trait, type_uuid
from slotwise.model.records.allocations import Inventory
from slotwise.model.records.providers import Provider
from slotwise.model.standard_names import NUMA_ROOT
from slotwise.state.device import DeviceState
from slotwise.state.host import HostState
from slotwise.state.interning import derived
from slotwise.state.occupancy import DeviceOccupancy, units_upper_bound
from slotwise.state.pools import PoolState

Inventories = dict[str, tuple[Inventory, int]]  # For each class, its inventory and how much of it is used.


class ResourceProvider(Value, frozen=True):
    """A resource provider as Placement's clients see it."""

    uuid: str
    name: str
    parent: str | None
    record: Provider
    """The stored provider behind it. That of a device's type is the device's."""
    traits: frozenset[str]
    inventories: Inventories
    device: DeviceState | None = None
    """The reported device that it is, or of which it is one type."""
    type: str | None = None

    @property
    def listed_traits(self) -> list[str]:
        """Its traits in Placement's order, with the standard ones first."""
        return sorted(self.traits, key=lambda name: (name.startswith("CUSTOM_"), name))

    def has_room(self, resource_class: str, amount: int) -> bool:
        """Return whether its inventory of a class would allow one more allocation of this amount."""
        if resource_class not in self.inventories:
            return False
        inventory, used = self.inventories[resource_class]
        return inventory.allows(amount) and used + amount <= inventory.capacity


@derived
def resource_providers(host: HostState) -> dict[str, ResourceProvider]:
    """Return all the resource providers of a host, by uuid."""
    return {provider.uuid: provider for provider in _view_tree(host)}


def view_record(host: HostState, record: Provider) -> list[ResourceProvider]:
    """Return the resource provider for one record, and one for each of its types if it is a device."""
    if record.reported:
        for device in host.devices:
            if device.provider.uuid == record.uuid and not device.independent:
                return _view_device(host, record, device)
    used = {name: amount for (uuid, name), amount in host.usage.items() if uuid == record.uuid}
    return [_view_pools(record, used, [pool for pool in host.pools if pool.provider == record.uuid])]


def placement_traits(provider: Provider) -> frozenset[str]:
    """Return the traits that Placement shows: the provider's own, its labels, and a NUMA node's mark."""
    return _combine_traits(provider.traits, provider.labels.traits, provider.kind == "numa")


@lru_cache(1024)
def _combine_traits(traits: tuple[str, ...], labels: tuple[str, ...], is_numa_node: bool) -> frozenset[str]:
    return frozenset((*traits, *labels, NUMA_ROOT) if is_numa_node else (*traits, *labels))


def device_inventories(host: HostState, device: DeviceState) -> dict[str | None, Inventories]:
    """Return a device's inventories, by type.

    Each has as `total` what an idle device gives, and as `reserved` what no longer fits.
    """
    return _device_inventories(device.occupancy, host.group_use(device))


@derived
def _device_inventories(occupancy: DeviceOccupancy, group_use: GroupUse) -> dict[str | None, Inventories]:
    offers_by_kind: dict[tuple[str | None, str], list[tuple[Offer, int]]] = {}
    for offer, starts in zip(occupancy.shape.offers, occupancy.open_starts, strict=True):
        # Placement's consumers are taken to be VMs.
        is_blocked = offer.not_for_vm or group_use.excludes(taking=takes_groups(offer, for_vm=True))
        offers_by_kind.setdefault((offer.type, offer.resource_class), []).append(
            (offer, 0 if is_blocked else starts)
        )
    used_by_kind = dict.fromkeys(offers_by_kind, 0)
    for units in occupancy.held:
        if not units.given_up:
            kind = units.type, units.resource_class
            used_by_kind[kind] = used_by_kind.get(kind, 0) + units.amount
    inventories_by_type: dict[str | None, Inventories] = {None: {}}
    for (unit_type, resource_class), used in used_by_kind.items():
        offers = offers_by_kind.get((unit_type, resource_class), [])
        free = units_upper_bound(offers)
        # What is held keeps an inventory, even once it is no longer offered.
        total = max(units_upper_bound((offer, None) for offer, _ in offers), used + free)
        if total:
            inventory = Inventory(total, reserved=total - used - free, max_unit=total)
            inventories_by_type.setdefault(unit_type, {})[resource_class] = inventory, used
    return inventories_by_type


def _view_tree(host: HostState) -> Iterator[ResourceProvider]:
    reported_devices = {device.provider.uuid: device for device in host.devices if not device.independent}
    used_by_provider: dict[str, dict[str, int]] = {}
    for (uuid, resource_class), amount in host.usage.items():
        used_by_provider.setdefault(uuid, {})[resource_class] = amount
    pools_by_provider: dict[str, list[PoolState]] = {}
    for pool in host.pools:
        pools_by_provider.setdefault(pool.provider, []).append(pool)
    for uuid, record in host.providers.items():
        if device := reported_devices.get(uuid):
            yield from _view_device(host, record, device)
        else:
            yield _view_pools(record, used_by_provider.get(uuid, {}), pools_by_provider.get(uuid, ()))


def _view_device(host: HostState, record: Provider, device: DeviceState) -> list[ResourceProvider]:
    """Return a provider for a device's untyped offers, and a child of it for each type."""
    traits, providers = placement_traits(record), []
    for unit_type, inventories in device_inventories(host, device).items():
        if unit_type is None:
            providers.append(
                ResourceProvider(record.uuid, record.name, record.parent, record, traits, inventories, device)
            )
        else:
            uuid, name = type_uuid(record.uuid, unit_type), f"{record.name}_{unit_type}"
            type_traits = _with_type_trait(traits, unit_type)
            providers.append(
                ResourceProvider(uuid, name, record.uuid, record, type_traits, inventories, device, unit_type)
            )
    return providers


@lru_cache(1024)
def _with_type_trait(traits: frozenset[str], unit_type: str) -> frozenset[str]:
    return traits | {type_trait(unit_type)}


def _view_pools(
    record: Provider, used_by_class: dict[str, int], pools: Iterable[PoolState]
) -> ResourceProvider:
    """Return the provider for a record whose inventories are stored, and not derived from offers."""
    inventories: Inventories = {}
    for resource_class, inventory in record.inventories.items():
        if inventory.total and not record.missing:
            inventories[resource_class] = inventory, used_by_class.get(resource_class, 0)
    for resource_class, used in used_by_class.items():
        if resource_class not in inventories:  # It is held, but no longer reported.
            inventories[resource_class] = Inventory(used, reserved=used), used
    # More is unavailable than is used of a pool that is withheld or kept, has a core partly used, or stands
    # in for one that has moved. That shows as reserved. But Nova sets its own inventories, and would undo it.
    for pool in pools:
        resource_class, used = pool.resource_class, used_by_class.get(pool.resource_class, 0)
        unavailable = max(pool.total + pool.unlisted - pool.free, pool.used) if record.reported else pool.used
        if unavailable > used or pool.unlisted:
            inventory = record.inventories[resource_class]
            inventories[resource_class] = (
                replace(inventory, total=inventory.total + pool.unlisted, reserved=unavailable - used),
                used,
            )
    return ResourceProvider(
        record.uuid, record.name, record.parent, record, placement_traits(record), inventories
    )
