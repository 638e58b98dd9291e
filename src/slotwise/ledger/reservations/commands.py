"""Makes, cancels and ends reservations.

Room is sought outside the write lock, by `placing`. `store_rooms` then checks under the lock what was found.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.ledger.allowances import admit_request
from slotwise.ledger.claims import require_right_size
from slotwise.ledger.ends import require_within_max_duration
from slotwise.ledger.queue.keep_limits import require_within_share
from slotwise.ledger.reservations.draws import find_reservation
from slotwise.ledger.reservations.events import CANCELLED, ENDED
from slotwise.ledger.reservations.placing import RoomPlan, headroom_of, is_drawn_on, with_rooms
from slotwise.ledger.rooms import why_unavailable
from slotwise.ledger.time_spans import admit_span
from slotwise.model import limits
from slotwise.model.errors import NameTaken, Refused, WrongUuid
from slotwise.model.quotas import format_resource_key
from slotwise.model.records.registry import Change, by_uuid, deleting
from slotwise.model.records.reservations import Reservation, Room
from slotwise.model.reservations import NewReservation
from slotwise.state.fleet import Fleet


class StalePlan(Exception):
    """The fleet has changed since room was found, and it must be sought again."""


class AskedReservation(NamedTuple):
    """All that is needed to make a reservation. `by_member` is false if an admin asked for it."""

    project: str
    name: str
    body: NewReservation
    uuid: str
    now: datetime
    by_member: bool = False


def admit(fleet: Fleet, asked: AskedReservation) -> Reservation | None:
    """Return a reservation that has no room yet, or None if the same one has been made before."""
    project, name, body, uuid, now, by_member = asked
    request, asked_times = admit_request(fleet, project, body.request), (body.starts_at, body.until)
    if existing := fleet.project_reservations.by_name(project).get(name):
        if (existing.request, existing.asked_times) != (request, asked_times):
            raise NameTaken(
                f"Reservation {name!r} exists with another request. Pick another name, or cancel it."
            )
        return None
    require_right_size(request)
    starts_at, until = admit_span(body.starts_at, body.until, now, request.duration)
    require_within_max_duration(fleet, project, starts_at, until)
    if len(fleet.reservations) >= limits.RESERVATIONS:
        raise Refused(f"There are {limits.RESERVATIONS:,} reservations, which is the limit. Cancel some.")
    if len(fleet.project_reservations.by_name(project)) >= limits.RESERVATIONS_IN_A_PROJECT:
        raise Refused(f"A project may have {limits.RESERVATIONS_IN_A_PROJECT:,} reservations. Cancel some.")
    return Reservation(uuid, project, name, now, request, Room(starts_at, until, ()), asked_times, by_member)


def reserve(fleet: Fleet, asked: AskedReservation, plan: RoomPlan | Refused | None) -> Change:
    """Make a reservation in the room that a search has found. The same one again changes nothing."""
    if (reservation := admit(fleet, asked)) is None:
        return Change()
    if isinstance(plan, Refused):
        raise plan
    if plan is None or replace(plan.subject, room=reservation.room) != reservation:
        raise StalePlan
    headroom = headroom_of(fleet, reservation)
    if any(plan.subject.room.usage.get(format_resource_key(key), 0) > left for key, left in headroom.items()):
        raise StalePlan
    if asked.by_member:
        require_within_share(fleet, plan.subject)
    return store_rooms(fleet, plan)


def store_rooms(fleet: Fleet, plan: RoomPlan) -> Change:
    """Book the rooms of a plan, or raise `StalePlan` if they can no longer all be had."""
    if any(fleet.reservations.get(old.uuid) != old or is_drawn_on(fleet, old) for old, _ in plan.moved):
        raise StalePlan
    placed = [plan.subject, *(new for _, new in plan.moved)]
    if any(fleet.hosts.get(host) is None for each in placed for host in each.room.hosts):
        raise StalePlan
    index = with_rooms(fleet.hosts, placed)
    if any(why_unavailable(index, each.uuid, each.project, each.room) for each in placed):
        raise StalePlan
    return Change(reservations=by_uuid(placed))


def cancel(fleet: Fleet, project: str, name: str, if_match: str | None = None) -> Change:
    """Cancel a reservation. The claims that draw on it go on to their ends."""
    reservation = find_reservation(fleet, project, name)
    if if_match not in (None, reservation.uuid):
        raise WrongUuid(
            f"Reservation {name!r} now has the uuid {reservation.uuid}: it is not the one that you meant."
        )
    return _removal(fleet, [reservation.uuid], CANCELLED)


def end_bookings(fleet: Fleet, uuids: Iterable[str]) -> Change:
    """Remove those of some reservations and maintenance windows that are still there, since they are over."""
    ended = list(uuids)
    change = _removal(fleet, [uuid for uuid in ended if uuid in fleet.reservations], ENDED)
    change = replace(change, windows=deleting(uuid for uuid in ended if uuid in fleet.windows))
    return change if change.reservations or change.windows else Change()


def _removal(fleet: Fleet, uuids: list[str], reason: str) -> Change:
    """Remove reservations, and withdraw the claims that wait for them."""
    waiting = (claim.uuid for claim in fleet.queue.values() if claim.lifetime.reservation in uuids)
    return Change(reservations=deleting(uuids), consumers=deleting(waiting), reason=reason)
