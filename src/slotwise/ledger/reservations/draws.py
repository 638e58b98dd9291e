"""Lets a claim draw on a reservation: it is placed within that room, and by default ends with it."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from slotwise.formats.fields import suggestion
from slotwise.formats.times import format_utc
from slotwise.ledger.ends import admit_end
from slotwise.model.errors import BadInput, NoFit, NotFound
from slotwise.model.quotas import parse_resource_key
from slotwise.model.records.allocations import ReplicaAllocations
from slotwise.model.records.consumers import Consumer, usage_of
from slotwise.model.records.reservations import Reservation
from slotwise.model.requests import ResourceKey
from slotwise.state.fleet import Fleet
from slotwise.views.reservations import claims_drawing_on


def find_reservation(fleet: Fleet, project: str, name: str) -> Reservation:
    by_name = fleet.project_reservations.by_name(project)
    if name not in by_name:
        raise NotFound(
            f"There is no reservation {name!r} in project {project!r}. {suggestion(name, by_name)}"
            "`slotwise reservations` lists them."
        )
    return by_name[name]


def with_end_and_reservation(fleet: Fleet, claim: Consumer, at: datetime | None = None) -> Consumer:
    """Return a new claim with the end and the reservation that its request names.

    `at` is when it would be granted, if a question is about a later time.
    """
    request, now = claim.request, claim.created_at
    if request is None or not (request.until or request.duration or request.reservation):
        return claim
    if not request.reservation:
        end = admit_end(fleet, claim.project, request, now, at)
        return replace(claim, lifetime=claim.lifetime.ending_at(end, now))
    reservation = find_reservation(fleet, claim.project, request.reservation)
    if reservation.until <= (at or now):
        raise NoFit(
            f"Reservation {reservation.name!r} ends at {format_utc(reservation.until)}. Make another."
        )
    end = admit_end(fleet, claim.project, request, now, max(at or now, reservation.starts_at))
    lifetime = claim.lifetime.ending_at(end or reservation.until, now)
    return replace(claim, lifetime=replace(lifetime, reservation=reservation.uuid))


def reservation_of(fleet: Fleet, claims: Sequence[Consumer]) -> Reservation | None:
    """Return the reservation within which some claims are to get new units, unless it has gone."""
    uuids = {claim.lifetime.reservation for claim in claims if fleet.reservations}
    reservations = [fleet.reservations.get(uuid or "") for uuid in uuids]
    if len(reservations) > 1 and any(reservations):
        raise BadInput(
            "The claims that a batch places must all draw on one reservation, or on none. Split it."
        )
    return reservations[0] if reservations else None


def require_started(reservation: Reservation, now: datetime) -> None:
    if now < reservation.starts_at:
        raise NoFit(
            f"Reservation {reservation.name!r} starts at {format_utc(reservation.starts_at)}. "
            "Claim it then, or let the claim wait for that with --queue.",
            earliest=reservation.starts_at,
        )


def with_reserved_quota(
    fleet: Fleet,
    reservation: Reservation,
    headroom: dict[ResourceKey, int],
    freed: Iterable[ReplicaAllocations],
) -> dict[ResourceKey, int]:
    """Raise a headroom to what is left of a reservation, which stands even if the quota has been lowered.

    The project's claims that have outstayed their time count against it, or the project could hold both.
    """
    if not headroom:
        return headroom
    lapsed = (
        claim
        for claim in fleet.consumers.values()
        if claim.lifetime.lapsed and claim.project == reservation.project
    )
    counted = {claim.uuid: claim for claim in (*claims_drawing_on(fleet, reservation), *lapsed)}
    shares = [share for claim in counted.values() for share in claim.shares]
    drawn = usage_of(shares, fleet.providers) - usage_of(set(freed).intersection(shares), fleet.providers)
    reserved = {parse_resource_key(key): units for key, units in reservation.room.usage.items()}
    return {key: max(left, reserved.get(key, 0) - drawn[key]) for key, left in headroom.items()}
