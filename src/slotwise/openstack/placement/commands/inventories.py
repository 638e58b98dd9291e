"""These commands set a provider's inventories. One may shrink below its usage, but not go while it is used.

`may_reserve_all` allows an inventory whose capacity is 0, which early microversions refuse.
"""

from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from slotwise.ledger.derived_changes import next_generations
from slotwise.model.placement import CONCURRENT_UPDATE, PlacementError
from slotwise.model.records.allocations import Inventory
from slotwise.model.records.custom_names import CustomName
from slotwise.model.records.providers import Provider
from slotwise.model.records.registry import Change, by_uuid
from slotwise.model.standard_names import standard_classes
from slotwise.openstack.placement.commands.providers import check_generation, owned_by_agent_error
from slotwise.state.fleet import Fleet
from slotwise.state.placement_lookups import is_known_name, require_provider
from slotwise.state.placement_view import ResourceProvider

Inventories = Mapping[str, Inventory]  # The keys are resource classes.

INVENTORY_IN_USE = "inventory.inuse"
# Nova quotes this error whole when a compute node cannot start, and its tests match these words.
_IN_USE_OPENING = "There was a conflict when trying to complete your request.\n\n update conflict: "
_STALE_GENERATION = "resource provider generation conflict: read the provider again."


def inventories_of(node: ResourceProvider) -> dict[str, Inventory]:
    return {resource_class: inventory for resource_class, (inventory, _) in node.inventories.items()}


def replace_all(
    fleet: Fleet, uuid: str, inventories: Inventories, generation: int | None, *, may_reserve_all: bool
) -> Change:
    node = require_provider(fleet, uuid)
    check_generation(fleet, node, generation, _STALE_GENERATION)
    _check_reserved(node, inventories, "update", may_reserve_all)
    failure = f"Unknown resource class in inventory for resource provider {uuid}"
    require_known_classes(fleet, inventories, 400, failure)
    return _set_inventories(fleet, node, inventories)


def add(
    fleet: Fleet, uuid: str, resource_class: str, inventory: Inventory, *, may_reserve_all: bool
) -> Change:
    node = require_provider(fleet, uuid)
    _check_reserved(node, {resource_class: inventory}, "create", may_reserve_all)
    failure = f"Unable to create inventory for resource provider {uuid}"
    require_known_classes(fleet, [resource_class], 400, failure)
    if resource_class in node.inventories:
        detail = f"Update conflict: it already has {resource_class}. Use PUT."
        raise PlacementError(409, detail, CONCURRENT_UPDATE)
    return _set_inventories(fleet, node, {**inventories_of(node), resource_class: inventory})


def update(
    fleet: Fleet,
    uuid: str,
    resource_class: str,
    inventory: Inventory,
    generation: int,
    *,
    may_reserve_all: bool,
) -> Change:
    node = require_provider(fleet, uuid)
    check_generation(fleet, node, generation, _STALE_GENERATION)
    _check_reserved(node, {resource_class: inventory}, "update", may_reserve_all)
    require_known_classes(fleet, [resource_class], 404, "Unable to update inventory")
    if resource_class not in node.inventories:
        raise PlacementError(
            400, f"No inventory record with resource class {resource_class} on {uuid}. Use POST."
        )
    return _set_inventories(fleet, node, {**inventories_of(node), resource_class: inventory})


def delete(fleet: Fleet, uuid: str, resource_class: str) -> Change:
    node = require_provider(fleet, uuid)
    remaining = inventories_of(node)
    if remaining.pop(resource_class, None) is None:
        raise PlacementError(404, f"No inventory of class {resource_class} found for delete.")
    # Placement uses this code here, although nothing raced.
    return _set_inventories(fleet, node, remaining, in_use_code=CONCURRENT_UPDATE)


def require_known_classes(fleet: Fleet, resource_classes: Iterable[str], status: int, failure: str) -> None:
    """Refuse an unknown resource class, with a message that starts with `failure`."""
    for name in resource_classes:
        if not is_known_name(fleet, CustomName("class", name)):
            raise PlacementError(status, f"{failure}: No such resource class {name}.")


def with_inventories(
    node: ResourceProvider, inventories: Inventories, used_classes: Collection[str], in_use_code: str
) -> Provider:
    """Return the provider's record with these inventories, which must include all the `used_classes`.

    A reported provider's inventories may be repeated, but not changed.
    """
    if dropped := [name for name in used_classes if name not in inventories]:
        standard_first = dict.fromkeys([*(name for name in standard_classes() if name in dropped), *dropped])
        detail = f"Inventory for '{', '.join(standard_first)}' on resource provider '{node.uuid}' in use."
        raise PlacementError(409, _IN_USE_OPENING + detail, in_use_code)
    if not node.record.reported:
        return replace(node.record, inventories=dict(inventories))
    if inventories != inventories_of(node):
        raise owned_by_agent_error(node, "inventories")
    return node.record


def _set_inventories(
    fleet: Fleet, node: ResourceProvider, inventories: Inventories, in_use_code: str = INVENTORY_IN_USE
) -> Change:
    used_classes = [resource_class for resource_class, (_, used) in node.inventories.items() if used]
    provider = with_inventories(node, inventories, used_classes, in_use_code)
    return Change(
        providers=by_uuid([provider] if provider != node.record else []),
        generations=next_generations(fleet, [provider.uuid]),
    )


def _check_reserved(
    node: ResourceProvider, inventories: Inventories, verb: str, may_reserve_all: bool
) -> None:
    for resource_class, inventory in inventories.items():
        if inventory.capacity < (0 if may_reserve_all else 1):
            comparison = "greater than" if may_reserve_all else "greater than or equal to"
            raise PlacementError(
                400,
                f"Unable to {verb} inventory for resource provider {node.uuid}: for {resource_class}, "
                f"the reserved value is {comparison} total.",
            )
