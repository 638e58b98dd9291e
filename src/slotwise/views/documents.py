"""Builds the documents that users read, of claims, hosts and devices, from the ledger's records."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain
from operator import attrgetter, countOf

import msgspec
from msgspec.structs import replace

from slotwise.model.answers import DeviceStatus, Holder, HostStatus, NumaStatus
from slotwise.model.claims import Assignment, Claim, Replica
from slotwise.model.fabrics import span_levels, span_of
from slotwise.model.handles import Handle, mdev_uuid, pci_address
from slotwise.model.hosts import Labels, Offer
from slotwise.model.id_ranges import format_ranges, parse_ranges
from slotwise.model.networks import VfSettings
from slotwise.model.reasons import Reason, describe_reason, reason_text, reason_value
from slotwise.model.records.allocations import Allocation, mode_name, mode_of
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.providers import Provider
from slotwise.model.requests import Attach
from slotwise.model.yield_points import with_yield_points
from slotwise.state.claim_lookups import queue_key
from slotwise.state.device import DeviceState
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.interning import derived
from slotwise.views.counts import DeviceCounts, HostCounts, count_host, device_counts, offer_holdings
from slotwise.views.health import sick_device_view, sick_devices_of, sick_devices_on
from slotwise.views.obstacles import device_obstacles, unclean_units

TROUBLES = ("missing", "unhealthy", "quarantined", "cleaning", "cordoned")  # The gravest come first.
DEVICE_STATES = ("free", "partial", "held", "occupied", "unavailable", "kubernetes", *TROUBLES)


def claim_view(fleet: Fleet, consumer: Consumer) -> Claim:
    replicas = [
        replica
        if consumer.was_ready(position, replica.host)
        else replace(replica, assignments=tuple(map(_unprepared, replica.assignments)))
        for position in with_yield_points(range(len(consumer.shares)))
        for replica in _replicas(fleet, consumer, position)
    ]
    replica_count = len(replicas) - len(consumer.moving)
    sick_devices = sick_devices_of(consumer, fleet.providers).values()
    return Claim(
        name=consumer.name,
        project=consumer.project,
        uuid=consumer.uuid,
        state=consumer.state,
        created_at=consumer.created_at,
        request=consumer.request,
        relaxed=consumer.relaxed,
        replicas=tuple(replicas[:replica_count]),
        pending=consumer.preparation.pending,
        reason=reason_text(consumer.reason),
        destinations=dict(zip(consumer.moving, replicas[replica_count:], strict=True)),
        position=fleet.queue.index(queue_key(consumer)) + 1 if consumer.state == "waiting" else None,
        expires_at=consumer.lifetime.expires_at,
        until=consumer.lifetime.until,
        starts_by=_promised_start(fleet, consumer),
        yields_at=consumer.lifetime.yields_at,
        preempt_at=consumer.lifetime.preempt_at,
        lapsed=consumer.lifetime.lapsed,
        states=consumer.states(is_degraded=bool(sick_devices)),
        cause=reason_value(consumer.reason),
        etag=consumer.etag,
        sick_devices=tuple(sick_device_view(fleet, device) for device in sick_devices),
        span=span_of(
            (fleet.hosts[replica.host].attributes for replica in replicas[:replica_count]),
            span_levels(consumer.request, fleet.hosts.levels),
        ),
        least_span=consumer.least_span,
    )


def _promised_start(fleet: Fleet, consumer: Consumer) -> datetime | None:
    """Return the start that a waiting claim has booked, or that of the reservation which it waits for."""
    if reason_value(consumer.reason) == Reason("awaits_reservation"):
        reservation = fleet.reservations.get(consumer.lifetime.reservation or "")
        return reservation.starts_at if reservation and not reservation.risk else None
    return consumer.queue.room.starts_at if consumer.queue.room else None


def replica_on(
    host: HostState, share: Iterable[Allocation], attach: Attach, replica_id: int, rank: int | None
) -> Replica:
    """Describe one replica's allocations on one host."""
    assignments = (
        assignments_of(host.name, host.providers_with_roles[allocation.provider], allocation, attach == "vm")
        for allocation in share
    )
    return Replica(host.name, tuple(chain.from_iterable(assignments)), replica_id, rank)


def _replicas(fleet: Fleet, consumer: Consumer, position: int) -> list[Replica]:
    """Describe one replica. It shows as several if Placement spread its allocations over several hosts."""
    by_host: dict[str, list[Allocation]] = {}
    for allocation in consumer.shares[position]:
        by_host.setdefault(fleet.host_name(allocation.provider), []).append(allocation)
    replica_id, rank = consumer.share_ids[position], consumer.rank_at(position)
    replicas = [
        replica_on(
            fleet.hosts[name],
            by_host[name],
            consumer.attach,
            replica_id + offset,
            None if rank is None else rank + offset,
        )
        for offset, name in enumerate(by_host)
    ]
    if vf_settings := consumer.vf_settings(position):
        return [_with_vf_settings(fleet, replica, vf_settings) for replica in replicas]
    return replicas


def _with_vf_settings(fleet: Fleet, replica: Replica, settings: dict[tuple[str, int], VfSettings]) -> Replica:
    by_unit: dict[tuple[str | None, int | None], VfSettings] = {
        (fleet.providers[provider].device, slot): network for (provider, slot), network in settings.items()
    }
    assignments = (
        replace(unit, network=by_unit.get((unit.device, unit.slot))) for unit in replica.assignments
    )
    return replace(replica, assignments=tuple(assignments))


def host_view(host: HostState) -> HostStatus:
    root, counts = host.root_provider, count_host(host)
    # One pass leaves out the sound devices, which are most of the providers.
    others = [
        each
        for each in host.providers_with_roles.values()
        if each.kind != "device" or each.fault or each.missing
    ]
    nodes = [_node_view(host, node, counts) for node in others if node.kind == "numa" and not node.missing]
    attributes = host.attributes.copy()
    del attributes["host"]
    status = HostStatus(
        name=host.name,
        traits=tuple(sorted(host.traits)),
        attributes=attributes,
        labels=root.labels,
        managed=root.management.managed,
        agent=root.management.agent,
        cordon=root.cordon,
        dedicated_to=root.management.dedicated_to,
        allocator=root.kubernetes.allocator,
        classes=counts.classes,
        numa=tuple(nodes),
    )
    if any(provider.is_sick for provider in others):
        sick = sick_devices_on(host)
        status = replace(
            status,
            missing_devices=tuple(each.provider.device or "" for each in sick if each.provider.missing),
            unhealthy_devices=tuple(each.provider.device or "" for each in sick if each.provider.fault),
        )
    if host.bookings:
        window = next((booking for booking in host.bookings if booking.closes(None)), None)
        status = replace(
            status,
            closed_from=window.starts_at if window else None,
            closed_until=window.until if window else None,
            booked_from=next((booking.starts_at for booking in host.bookings if booking.units), None),
        )
    return status


def _node_view(host: HostState, node: Provider, counts: HostCounts) -> NumaStatus:
    attributes = (
        _without_held_threads(node.attributes, host.held_threads) if host.held_threads else node.attributes
    )
    pools = counts.by_provider.get(node.uuid, ())
    return NumaStatus(node.numa or 0, attributes, pools, node.kubernetes.zone, node.cores, node.distances)


def _without_held_threads(attributes: dict[str, str], held_threads: frozenset[int]) -> dict[str, str]:
    """Take out of a node's `cpuset` the threads that a report calls shared while a claim still has them."""
    shared = set(parse_ranges(attributes.get("cpuset")))
    if shared.isdisjoint(held_threads):
        return attributes
    return attributes | {"cpuset": format_ranges(shared - held_threads)}


def host_view_by_name(fleet: Fleet, name: str) -> HostStatus:
    """Describe a host by its name.

    It may be one whose report still waits for Nova to make its root provider.
    """
    if host := fleet.hosts.get(name):
        return _with_foreign_providers(host, name in fleet.reports)
    return HostStatus(name, (), fleet.reports[name].attributes, Labels(), (), (), waiting=True)


def encoded_host_view(fleet: Fleet, name: str) -> bytes:
    """Return `host_view_by_name` as JSON. Every report gets it, so it is kept until the host changes."""
    if host := fleet.hosts.get(name):
        return _encoded_view(host, name in fleet.reports)
    return msgspec.json.encode(host_view_by_name(fleet, name))


@derived
def _encoded_view(host: HostState, is_under_nova: bool) -> bytes:
    return msgspec.json.encode(_with_foreign_providers(host, is_under_nova))


def _with_foreign_providers(host: HostState, is_under_nova: bool) -> HostStatus:
    count = 0 if is_under_nova else countOf(map(attrgetter("kind"), host.providers.values()), "placement")
    return replace(host_view(host), foreign_providers=count)


def device_view(fleet: Fleet, host: HostState, device: DeviceState) -> DeviceStatus:
    provider, counts = device.provider, device_counts(host, device)
    states, causes = (
        device_states(fleet, host, device, counts),
        device_obstacles(host, device, fleet.cleanups),
    )
    holders = (
        Holder(claim.name, claim.project, allocation.resource_class, allocation.type, allocation.slots)
        for holding in offer_holdings(device)
        if not holding.given_up
        for claim, allocation in [(fleet.consumers[holding.consumer], holding.allocation)]
    )
    return DeviceStatus(
        host=host.name,
        id=provider.device or "",
        numa=provider.numa,
        state=states[0],
        traits=provider.traits,
        attributes=provider.attributes,
        offers=counts.offers,
        holders=tuple(sorted(holders, key=lambda holder: (holder.slots, holder.project, holder.claim))),
        reasons=tuple(describe_reason(cause, on=host.name) for cause in causes),
        allocator=provider.kubernetes.allocator,
        resource_claims=provider.kubernetes.resource_claims,
        states=states,
        withdrawn=counts.withdrawn,
        classes=counts.classes,
        causes=causes,
        faults=provider.faults,
        missing_since=provider.health.missing_since,
    )


def device_states(
    fleet: Fleet, host: HostState, device: DeviceState, counts: DeviceCounts
) -> tuple[str, ...]:
    """Return all the states that a device is in, the gravest first."""
    provider, unclean = (
        device.provider,
        {reason.code for reason in unclean_units(host, device, fleet.cleanups)},
    )
    has_room, is_held, is_occupied = (
        state in counts.present_states for state in ("free", "held", "occupied")
    )
    is_used = is_held or is_occupied or bool(unclean)
    is_in_state = {
        "missing": provider.missing,
        "unhealthy": provider.fault,
        "quarantined": "quarantined" in unclean,
        "cleaning": "cleaning" in unclean,
        "cordoned": provider.cordon or host.root_provider.cordon,
        "free": has_room and not is_used,
        "partial": has_room and is_used,
        "held": is_held,
        "kubernetes": provider.kubernetes.allocator == "kubernetes",
        "occupied": is_occupied,
    }
    return tuple(state for state, is_true in is_in_state.items() if is_true) or ("unavailable",)


def _unprepared(assignment: Assignment) -> Assignment:
    return replace(assignment, handle=assignment.handle and replace(assignment.handle, prepared=False))


def assignments_of(
    host: str, provider: Provider, allocation: Allocation, for_vm: bool
) -> Iterator[Assignment]:
    """Yield an assignment for each unit of an allocation, or a single one for an amount of a pool."""
    need, resource_class, footprint = allocation.need, allocation.resource_class, allocation.footprint
    if footprint is None:
        yield Assignment(
            need,
            resource_class,
            device=provider.device,
            numa=provider.numa,
            amount=allocation.held_amount,
            missing=provider.missing,
            cpus=allocation.cpus,
        )
        return
    # Offers are matched by mode, because a report may give the same slots another class.
    offers = [
        offer
        for offer in provider.offers
        if offer.type == allocation.type and mode_of(offer) == footprint.mode
    ]
    offers.sort(key=lambda offer: offer.resource_class != allocation.resource_class)
    adopted_uuids = dict(footprint.uuids)
    for slot in footprint.slots:
        offer = next((offer for offer in offers if slot in offer.slots), None)
        missing = provider.missing or (offer is None and not footprint.nominal)
        # Where a missing unit was last seen, there may now be another tenant's device.
        handle = handle_of(host, provider, offer, slot) if offer and not missing else None
        if handle and slot in adopted_uuids:  # The agent may not have heard of the adoption yet.
            handle = replace(handle, uuid=adopted_uuids[slot])
        if handle and not for_vm:
            # A container takes device nodes, and VFIO's are among them.
            is_reachable = bool(handle.device_nodes or handle.interfaces or handle.location)
            handle = replace(handle, prepared=is_reachable)
        yield Assignment(
            need,
            resource_class,
            device=provider.device or provider.name,
            type=allocation.type,
            slot=slot,
            mode=mode_name(footprint.mode),
            numa=provider.numa,
            missing=missing,
            handle=handle,
        )


def handle_of(host: str, provider: Provider, offer: Offer, slot: int) -> Handle | None:
    """Return the handle that was reported for a slot, or else as much of one as the offer implies."""
    device = provider.device or ""
    if slot in offer.handles:
        return offer.handles[slot]
    if offer.whole:
        return Handle("pci", address=address) if (address := pci_address(device)) else None
    if mdev_type := offer.mdev_type or offer.type:
        return Handle(
            "mdev", uuid=mdev_uuid(host, device, mdev_type, slot), mdev_type=mdev_type, parent=device
        )
    return None
