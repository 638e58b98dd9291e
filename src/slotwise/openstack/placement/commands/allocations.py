"""These commands replace consumers' allocations, alone or in a reshape. All of a write happens, or none.

A write is checked in the same order as in Placement, since that order decides which error a client sees.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.ledger.dedications import require_open_hosts
from slotwise.ledger.derived_changes import next_generations
from slotwise.ledger.ends import lifetime_at_grant
from slotwise.ledger.quotas_and_profiles import require_within_quotas
from slotwise.ledger.terms import require_clear_of_bookings
from slotwise.model.hosts import PCPU
from slotwise.model.placement import CONCURRENT_UPDATE, Amounts, ConsumerWrite, PlacementError
from slotwise.model.records.allocations import ReplicaAllocations
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.providers import Provider
from slotwise.model.records.registry import Change, by_uuid, deleting
from slotwise.openstack.placement.commands.binding import bind_slots, capacity_exceeded_error
from slotwise.openstack.placement.commands.core_binding import with_cores
from slotwise.openstack.placement.commands.inventories import (
    INVENTORY_IN_USE,
    Inventories,
    inventories_of,
    require_known_classes,
    with_inventories,
)
from slotwise.state.fleet import Fleet
from slotwise.state.placement_lookups import generation_of, placement_amounts, provider_by_uuid
from slotwise.state.placement_view import ResourceProvider
from slotwise.state.pools import Usage


class ProviderReshape(NamedTuple):
    """All the inventories that a provider is to have, and the generation that the caller saw."""

    generation: int
    inventories: Inventories


Reshapes = Mapping[str, ProviderReshape]  # The keys are providers' uuids.


class _UsageChange(NamedTuple):
    """What a write allocates, and what it releases, by provider and resource class."""

    added: Usage
    freed: Usage

    def used_after(self, node: ResourceProvider, resource_class: str) -> int:
        key = node.uuid, resource_class
        return _used_now(node, resource_class) - self.freed.get(key, 0) + self.added.get(key, 0)


def replace_allocations(
    fleet: Fleet, writes: Sequence[ConsumerWrite], now: datetime, reshapes: Reshapes | None = None
) -> Change:
    """Replace each consumer's allocations, and each reshaped provider's inventories, in one change."""
    reshapes = reshapes or {}
    nodes = {uuid: _find_reshaped_node(fleet, uuid, reshape.generation) for uuid, reshape in reshapes.items()}
    old_consumers = {
        write.uuid: consumer for write in writes if (consumer := _find_writable_consumer(fleet, write))
    }
    nodes |= {uuid: _find_allocated_node(fleet, uuid) for write in writes for uuid in write.amounts}
    _require_known_classes(fleet, writes, reshapes)

    usage = _UsageChange(
        added=_total_amounts(write.amounts for write in writes),
        freed=_total_amounts(placement_amounts(consumer) for consumer in old_consumers.values()),
    )
    native_claims = {uuid for uuid, consumer in old_consumers.items() if consumer.request}
    new_amounts = [write.amounts for write in writes if write.uuid not in native_claims]
    for uuid, node in nodes.items():
        inventories = inventories_of(node)
        if uuid in reshapes:  # During a reshape, the old inventories still stand beside the new.
            inventories.update(reshapes[uuid].inventories)
        _check_amounts(node, inventories, new_amounts, usage)
    shares = with_cores(fleet, bind_slots(fleet, writes, old_consumers, nodes), old_consumers, nodes)

    reshaped = [
        _reshaped_provider(nodes[uuid], reshape.inventories, usage) for uuid, reshape in reshapes.items()
    ]
    emptied = [
        old_consumers[write.uuid] for write in writes if not write.amounts and write.uuid in old_consumers
    ]
    written = [_written_consumer(fleet, write, shares[write.uuid], now) for write in writes if write.amounts]
    change = Change(
        providers=by_uuid(provider for provider in reshaped if not provider.reported),
        generations=_new_generations(fleet, nodes, usage, emptied, reshapes),
        consumers=deleting(consumer.uuid for consumer in emptied) | by_uuid(written),
    )
    require_open_hosts(fleet, change)
    require_clear_of_bookings(fleet, change)
    require_within_quotas(fleet, change)
    return change


def delete_consumer(fleet: Fleet, uuid: str) -> Change:
    if (consumer := fleet.consumers.get(uuid)) is None:
        raise PlacementError(404, f"No allocations for consumer '{uuid}'")
    if consumer.request:
        raise _native_claim_error(consumer)
    return Change(consumers=deleting([uuid]))


def _find_reshaped_node(fleet: Fleet, uuid: str, given_generation: int) -> ResourceProvider:
    if (node := provider_by_uuid(fleet, uuid)) is None:
        raise PlacementError(
            400, f"Resource provider {uuid} in inventories not found.", "resource_provider.not_found"
        )
    if given_generation != (generation := generation_of(fleet, node)):
        detail = (
            f"resource provider generation conflict for provider {uuid}: "
            f"actual: {generation}, given: {given_generation}"
        )
        raise PlacementError(409, detail, CONCURRENT_UPDATE)
    return node


def _find_allocated_node(fleet: Fleet, uuid: str) -> ResourceProvider:
    if (node := provider_by_uuid(fleet, uuid)) is None:
        raise PlacementError(400, f"Allocation for resource provider '{uuid}' that does not exist.")
    return node


def _find_writable_consumer(fleet: Fleet, write: ConsumerWrite) -> Consumer | None:
    """Return the consumer that a write replaces. Refuse a stale write, or a change to a native claim."""
    consumer = fleet.consumers.get(write.uuid)
    if write.expect and write.expect.generation != (consumer and consumer.generation):
        expected = consumer.generation if consumer else "null"
        detail = f"consumer generation conflict - expected {expected} but got {write.expect.generation}"
        raise PlacementError(409, detail, CONCURRENT_UPDATE)
    if consumer and consumer.request and not _changes_nothing(write, consumer):
        raise _native_claim_error(consumer)
    return consumer


def _native_claim_error(consumer: Consumer) -> PlacementError:
    """Protect a native claim. Nova's audit takes one for an orphan, although its devices may be in use."""
    return PlacementError(
        409,
        f"Consumer {consumer.uuid} is the native claim {consumer.name!r} of project {consumer.project!r}. "
        "Placement can neither change nor delete it. To end it, use `slotwise release`.",
    )


def _changes_nothing(write: ConsumerWrite, consumer: Consumer) -> bool:
    owner = (consumer.project, consumer.user, consumer.type)
    return (
        bool(write.amounts)
        and write.amounts == placement_amounts(consumer)
        and (write.project, write.user, write.type or consumer.type) == owner
    )


def _require_known_classes(fleet: Fleet, writes: Sequence[ConsumerWrite], reshapes: Reshapes) -> None:
    for reshape in reshapes.values():
        require_known_classes(fleet, reshape.inventories, 400, "The reshape is malformed")
    for write in writes:
        classes = (resource_class for by_class in write.amounts.values() for resource_class in by_class)
        require_known_classes(fleet, classes, 400, f"Unable to allocate inventory for consumer {write.uuid}")


def _total_amounts(all_amounts: Iterable[Amounts]) -> Usage:
    totals: Usage = {}
    for amounts in all_amounts:
        for uuid, by_class in amounts.items():
            for resource_class, amount in by_class.items():
                totals[uuid, resource_class] = totals.get((uuid, resource_class), 0) + amount
    return totals


def _used_now(node: ResourceProvider, resource_class: str) -> int:
    return node.inventories[resource_class][1] if resource_class in node.inventories else 0


def _check_amounts(
    node: ResourceProvider, inventories: Inventories, new_amounts: Sequence[Amounts], usage: _UsageChange
) -> None:
    """Refuse any amount on this provider that its inventories do not allow, or have no capacity for."""
    for amounts in new_amounts:
        for resource_class, amount in amounts.get(node.uuid, {}).items():
            if (inventory := inventories.get(resource_class)) is None or not inventory.allows(amount):
                raise _unfit_amount_error(node, resource_class, has_inventory=inventory is not None)
            if node.device or (resource_class == PCPU and node.record.cores and not node.record.missing):
                continue  # Binding judges these.
            # A provider that is over capacity may stay so, but not get worse.
            used = usage.used_after(node, resource_class)
            if used > inventory.capacity and used > _used_now(node, resource_class):
                raise capacity_exceeded_error(node, resource_class)


def _unfit_amount_error(
    node: ResourceProvider, resource_class: str, *, has_inventory: bool
) -> PlacementError:
    subject = f"'{resource_class}' on resource provider '{node.uuid}'"
    if not has_inventory:
        return PlacementError(
            409, f"Unable to allocate inventory: Inventory for {subject} invalid: there is none."
        )
    return PlacementError(
        409,
        f"Unable to allocate inventory for {subject}. The requested amount would violate "
        "inventory constraints: see its min_unit, max_unit and step_size.",
    )


def _reshaped_provider(node: ResourceProvider, inventories: Inventories, usage: _UsageChange) -> Provider:
    """Return the provider with its new inventories, which must cover all that is used on it afterwards."""
    allocated_classes = [resource_class for uuid, resource_class in usage.added if uuid == node.uuid]
    classes = dict.fromkeys([*node.inventories, *inventories, *allocated_classes])
    used_classes = [resource_class for resource_class in classes if usage.used_after(node, resource_class)]
    return with_inventories(node, inventories, used_classes, INVENTORY_IN_USE)


def _new_generations(
    fleet: Fleet,
    nodes: Mapping[str, ResourceProvider],
    usage: _UsageChange,
    emptied: Sequence[Consumer],
    reshapes: Reshapes,
) -> dict[str, int]:
    """Raise the generations of the providers that a write touches, by as much as Placement would."""
    touched = [nodes[uuid].record.uuid for uuid, _ in usage.added]
    touched += (allocation.provider for consumer in emptied for allocation in consumer.allocations)
    generations = next_generations(fleet, touched)
    for uuid, reshape in reshapes.items():
        provider = nodes[uuid].record.uuid
        # Placement sets the inventories once before the allocations, unless there are none, and once after.
        times_set = 2 if reshape.inventories else 1
        generations[provider] = generations.get(provider, fleet.generations[provider]) + times_set
    return generations


def _written_consumer(
    fleet: Fleet, write: ConsumerWrite, share: ReplicaAllocations, now: datetime
) -> Consumer:
    """Return the consumer's record after the write. A native claim keeps the allocations that it has."""
    consumer = fleet.consumers.get(write.uuid) or Consumer(
        uuid=write.uuid,
        project="",
        name=write.uuid,
        state="granted",
        created_at=now,
        request=None,
        relaxed=(),
        shares=(),
        type=None,
        generation=0,
    )
    if fleet.claims.get((write.project, consumer.name), consumer) is not consumer:
        raise PlacementError(
            409, f"Project {write.project} has a native claim named {consumer.name}. Release it first."
        )
    if consumer.project != write.project and consumer.state != "waiting":
        consumer = replace(consumer, project=write.project)
        consumer = replace(consumer, lifetime=lifetime_at_grant(fleet, consumer, now))
    return replace(
        consumer,
        project=write.project,
        user=write.user,
        type=write.type or consumer.type,
        generation=consumer.generation + 1,
        shares=consumer.shares if consumer.request else (share,),
    )
