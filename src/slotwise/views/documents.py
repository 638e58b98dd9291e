"""Builds the documents that users read, of claims, hosts and devices, from the ledger's records."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from operator import attrgetter, countOf

import msgspec
from msgspec.structs import replace

from slotwise.model.answers import DeviceStatus, Holder, HostStatus, NumaStatus
from slotwise.model.base import Value
from slotwise.model.claims import Assignment, Claim, Replica
from slotwise.model.fabrics import span_levels, span_of
from slotwise.model.hosts import Labels
from slotwise.model.id_ranges import format_ranges, parse_ranges
from slotwise.model.networks import VfSettings
from slotwise.model.reasons import Reason, describe_reason, reason_text, reason_value
from slotwise.model.records.allocations import Allocation
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.providers import Provider
from slotwise.model.requests import Attach
from slotwise.model.yield_points import with_yield_points
from slotwise.state.claim_lookups import queue_key
from slotwise.state.device import DeviceState
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.interning import derived
from slotwise.views.assignments import GangAssignments, assignments_of
from slotwise.views.counts import DeviceCounts, HostCounts, count_host, device_counts, offer_holdings
from slotwise.views.health import sick_device_view, sick_devices_of, sick_devices_on
from slotwise.views.obstacles import device_obstacles, unclean_units

TROUBLES = ("missing", "unhealthy", "quarantined", "cleaning", "cordoned")  # The gravest come first.
DEVICE_STATES = ("free", "partial", "held", "occupied", "unavailable", "kubernetes", *TROUBLES)


class _PlacedShare(Value, frozen=True):
    """The allocations on one host of the share at `position`. `offset` counts that share's earlier hosts."""

    position: int
    offset: int
    host: HostState
    allocations: Sequence[Allocation]


class ClaimOutline(Value, frozen=True):
    """A claim's document without its replicas, and all that is needed to describe those.

    It is quick to make, and no later change of the fleet affects it.
    """

    document: Claim
    consumer: Consumer
    shares: list[_PlacedShare]

    def replicas(self) -> Iterator[Replica]:
        """Describe the replicas one by one, and then the destinations of a move."""
        consumer = self.consumer
        describe = GangAssignments().of if len(self.shares) > 1 else assignments_of
        attach, ids = consumer.attach, consumer.share_ids
        for share in self.shares:
            position, offset, rank = share.position, share.offset, consumer.rank_at(share.position)
            rank = None if rank is None else rank + offset
            replica = replica_on(
                share.host, share.allocations, attach, ids[position] + offset, rank, describe
            )
            if vf_settings := consumer.vf_settings(position):
                replica = _with_vf_settings(share.host, replica, vf_settings)
            if not consumer.was_ready(position, replica.host):
                replica = replace(replica, assignments=tuple(map(_unprepared, replica.assignments)))
            yield replica

    def complete(self, replicas: Sequence[Replica]) -> Claim:
        """Return the whole document, given all that `replicas` has yielded."""
        if not (moving := self.consumer.moving):
            return replace(self.document, replicas=tuple(replicas))
        destinations = dict(zip(moving, replicas[-len(moving) :], strict=True))
        return replace(self.document, replicas=tuple(replicas[: -len(moving)]), destinations=destinations)


def claim_view(fleet: Fleet, consumer: Consumer) -> Claim:
    outline = claim_outline(fleet, consumer)
    return outline.complete(list(with_yield_points(outline.replicas())))


def claim_outline(fleet: Fleet, consumer: Consumer) -> ClaimOutline:
    shares, lifetime = _placed_shares(fleet, consumer), consumer.lifetime
    sick_devices = sick_devices_of(consumer, fleet.providers)
    document = Claim(
        name=consumer.name,
        project=consumer.project,
        uuid=consumer.uuid,
        state=consumer.state,
        created_at=consumer.created_at,
        request=consumer.request,
        relaxed=consumer.relaxed,
        replicas=(),
        pending=consumer.preparation.pending,
        expires_at=lifetime.expires_at,
        until=lifetime.until,
        yields_at=lifetime.yields_at,
        preempt_at=lifetime.preempt_at,
        lapsed=lifetime.lapsed,
        states=consumer.states(is_degraded=bool(sick_devices)),
        etag=consumer.etag,
        least_span=consumer.least_span,
    )
    # Most claims have none of what follows.
    if consumer.reason is not None or consumer.queue.room:
        reason, cause = reason_text(consumer.reason), reason_value(consumer.reason)
        document = replace(document, reason=reason, cause=cause, starts_by=_promised_start(fleet, consumer))
    if consumer.state == "waiting":
        document = replace(document, position=fleet.queue.index(queue_key(consumer)) + 1)
    if sick_devices:
        views = (sick_device_view(fleet, device) for device in sick_devices.values())
        document = replace(document, sick_devices=tuple(views))
    if levels := span_levels(consumer.request, fleet.hosts.levels):
        staying = shares[: len(shares) - len(consumer.moving)]
        document = replace(document, span=span_of((share.host.attributes for share in staying), levels))
    return ClaimOutline(document, consumer, shares)


def _promised_start(fleet: Fleet, consumer: Consumer) -> datetime | None:
    """Return the start that a waiting claim has booked, or that of the reservation which it waits for."""
    if reason_value(consumer.reason) == Reason("awaits_reservation"):
        reservation = fleet.reservations.get(consumer.lifetime.reservation or "")
        return reservation.starts_at if reservation and not reservation.risk else None
    return consumer.queue.room.starts_at if consumer.queue.room else None


def replica_on(
    host: HostState,
    share: Iterable[Allocation],
    attach: Attach,
    replica_id: int,
    rank: int | None,
    describe: Callable[[str, Provider, Allocation, bool], list[Assignment]] = assignments_of,
) -> Replica:
    """Describe one replica's allocations on one host."""
    providers, for_vm = host.providers_with_roles, attach == "vm"
    assignments: list[Assignment] = []
    for allocation in share:
        assignments += describe(host.name, providers[allocation.provider], allocation, for_vm)
    return Replica(host.name, tuple(assignments), replica_id, rank)


def _placed_shares(fleet: Fleet, consumer: Consumer) -> list[_PlacedShare]:
    """Find the host of each share. One that Placement spread over several shows as several replicas."""
    placed = []
    for position, share in enumerate(consumer.shares):
        host = fleet.host_of(share[0].provider) if share else None
        if host and not [each for each in share if each.provider not in host.providers]:
            placed.append(_PlacedShare(position, 0, host, share))
            continue
        by_host: dict[str, list[Allocation]] = {}
        for allocation in share:
            by_host.setdefault(fleet.host_name(allocation.provider), []).append(allocation)
        for offset, (name, allocations) in enumerate(by_host.items()):
            placed.append(_PlacedShare(position, offset, fleet.hosts[name], allocations))
    return placed


def _with_vf_settings(
    host: HostState, replica: Replica, settings: dict[tuple[str, int], VfSettings]
) -> Replica:
    by_unit: dict[tuple[str | None, int | None], VfSettings] = {
        (host.providers[provider].device, slot): network
        for (provider, slot), network in settings.items()
        if provider in host.providers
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
