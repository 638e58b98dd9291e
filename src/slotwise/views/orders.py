"""Works out the orders for a host's agent: which units to prepare, and which to clean."""

import hashlib
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from slotwise.model.claims import cdi_name
from slotwise.model.orders import Goal, Known, Order, Orders, Unit
from slotwise.model.records.allocations import Allocation, Footprint, is_whole, mode_name
from slotwise.model.records.cleanups import Cleanup
from slotwise.model.records.providers import Provider
from slotwise.model.requests import Attach
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState


def orders_of(fleet: Fleet, host_name: str) -> Orders:
    """Return all that the ledger wants of one host. A host that it does not know has no orders."""
    if (host := fleet.hosts.get(host_name)) is None:
        return Orders("waiting" if host_name in fleet.reports else "unknown")
    devices = {
        provider.device: _as_known(fleet, host, provider)
        for provider in host.providers.values()
        if provider.device
    }
    # They are sorted so that every server gives the same version.
    unit_orders = sorted(_orders(fleet, host), key=lambda order: order.unit.key)
    root = host.root_provider
    orders = Orders(
        "",
        root.management.agent == "alive",
        tuple(unit_orders),
        devices,
        root.management.machine,
        unmanaged=not root.management.managed,
    )
    content = msgspec.json.encode(orders, order="deterministic")
    return replace(orders, version=hashlib.sha256(content).hexdigest()[:16])


def _as_known(fleet: Fleet, host: HostState, device: Provider) -> Known:
    """Describe a device to its agent.

    Of a missing device that nothing holds, the agent learns only enough to say whether it is unoffered. With
    its model, the agent could take a held card that has moved to its address for it, and offer that again.
    """
    attributes, is_held = device.attributes, fleet.is_held(device.uuid)
    if device.missing and not is_held:
        attributes = {name: attributes[name] for name in ("kind", "address") if name in attributes}
    fault = "; ".join(api_fault.description for api_fault in device.api_faults) or None
    return Known(attributes, is_held, bool(device.cordon or host.root_provider.cordon or fault), fault)


def units_of(host: HostState, allocation: Allocation, attach: Attach) -> Iterator[Unit]:
    """Yield each unit of an allocation.

    There are none unless it is on a device that this host's agent reports.
    """
    provider, footprint = host.providers.get(allocation.provider), allocation.footprint
    if provider and provider.device and footprint:
        uuids = dict(footprint.uuids)
        for slot in footprint.slots:
            yield Unit(
                *(footprint.grant, provider.device, slot, allocation.resource_class, allocation.type),
                mode=mode_name(footprint.mode),
                whole=is_whole(footprint.mode),
                attach=attach,
                adopted=footprint.adopted,
                uuid=uuids.get(slot),
            )


def goal_of(cleanup: Cleanup) -> Goal:
    """Return what an agent must do about a cleanup."""
    if cleanup.state == "quarantined":
        return "leave"
    return "release" if cleanup.skip else "clean"


def _orders(fleet: Fleet, host: HostState) -> Iterator[Order]:
    for claim in fleet.consumers_on(host.providers):
        for position, share in enumerate(claim.shares):
            replica_id = claim.share_ids[position]
            spec_name = cdi_name(claim.name, claim.uuid, replica_id) if claim.attach == "container" else None
            used, was_ready = claim.may_be_used(position, host.name), claim.was_ready(position, host.name)
            vf_settings = claim.vf_settings(position)
            for allocation in share:
                for unit, footprint in _units_with_footprints(host, allocation, claim.attach):
                    network = vf_settings.get((allocation.provider, unit.slot))
                    held_unit = replace(
                        unit, project=claim.project, claim=claim.name, replica=replica_id, network=network
                    )
                    yield Order("prepare", held_unit, footprint, spec_name, used, was_ready=was_ready)
    for cleanup in fleet.cleanups_on(host.providers):
        for unit, footprint in _units_with_footprints(host, cleanup.allocation, cleanup.attach):
            released_unit = replace(
                unit,
                project=cleanup.project,
                claim=cleanup.claim,
                replica=cleanup.replica,
                network=cleanup.network,
            )
            yield Order(goal_of(cleanup), released_unit, footprint, None, cleanup.used, cleanup.attempt)


def _units_with_footprints(
    host: HostState, allocation: Allocation, attach: Attach
) -> Iterator[tuple[Unit, Footprint]]:
    """Yield each unit of an allocation, with the part of the footprint that this one unit covers."""
    if allocation.footprint:
        for unit in units_of(host, allocation, attach):
            yield unit, replace(allocation.footprint, slots=(unit.slot,), uuids=())
