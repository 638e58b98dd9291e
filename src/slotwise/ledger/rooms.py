"""Turns placements into booked room, and says whether that room can still be had."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain

from slotwise.ledger.terms import describe_booking
from slotwise.model.bookings import Term
from slotwise.model.quotas import format_resource_key
from slotwise.model.reasons import Reason, describe_reason
from slotwise.model.records.allocations import Allocation
from slotwise.model.records.reservations import BookedReplica, Room, units_by_host
from slotwise.scheduler.decisions import Grant
from slotwise.scheduler.placements import ReplicaPlacement, quota_usage
from slotwise.state.clashes import is_closed_by
from slotwise.state.exclusions import first_unavailable
from slotwise.state.host import HostState
from slotwise.state.index.host_index import HostIndex


def room_from(index: HostIndex, grant: Grant, starts_at: datetime, until: datetime) -> Room:
    replicas = tuple(BookedReplica(placement.host, placement.allocations) for placement in grant.placements)
    usage = {format_resource_key(key): units for key, units in quota_usage(index, grant.placements).items()}
    return Room(starts_at, until, replicas, usage, grant.relaxed_rules, grant.is_least_span)


def placements_of(replicas: Iterable[BookedReplica]) -> list[ReplicaPlacement]:
    return [ReplicaPlacement(replica.host, replica.allocations) for replica in replicas]


def host_for_room(host: HostState, owner: str, room: Room, without: tuple[str, ...] = ()) -> HostState:
    """Return a host as a booking finds it, without the claims that draw on it. It outranks what is kept."""
    drawn = [holding for holding in host.holdings if holding.reservation == owner]
    term = Term(room.starts_at, room.until, (owner, *without))
    return host.during(term).with_holdings_removed(drawn).without_kept_units()


def why_unavailable(
    index: HostIndex, owner: str, project: str, room: Room, without: tuple[str, ...] = ()
) -> str | None:
    """Say why some of a room's units could not be had for its term, or return None if all could."""
    for name, units in units_by_host(room.replicas).items():
        if (host := index.get(name)) is None:
            return f"{name} has been removed"
        if not host.is_open_to(project):
            return f"{name} is dedicated to other projects"
        host = host_for_room(host, owner, room, without)
        if unit := first_unavailable(host, units):
            return next(_causes(host, unit), f"{name} no longer has that {unit.resource_class} free")
    return None


def _causes(host: HostState, unit: Allocation) -> Iterator[str]:
    provider = host.providers.get(unit.provider)
    if provider is None or provider.missing:
        yield describe_reason(Reason("missing", host.name, (provider and provider.device) or "a device"))
    withheld = chain(
        *(device.withheld for device in host.devices if device.provider.uuid == unit.provider),
        *(pool.withheld for pool in host.pools if pool.provider == unit.provider),
    )
    yield from map(describe_reason, withheld)
    for booking in host.bookings:
        if is_closed_by(host, booking, unit):
            yield f"{booking.device or host.name} {describe_booking(booking)}"
    for holding in host.holdings:
        if (holding.allocation.provider, holding.allocation.resource_class) == (
            unit.provider,
            unit.resource_class,
        ):
            cause = (
                "is not clean" if holding.given_up else "is held by a claim that will not have gone in time"
            )
            yield f"some {unit.resource_class} on {host.name} {cause}"
