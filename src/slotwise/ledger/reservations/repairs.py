"""Places a reservation again when its room can no longer be had, or else marks it as at risk."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.ledger.moves import gangs_to_move
from slotwise.ledger.problems import index_of_room
from slotwise.ledger.reservations.commands import StalePlan, store_rooms
from slotwise.ledger.reservations.placing import RoomPlan, headroom_of, is_drawn_on, plan_room, with_rooms
from slotwise.ledger.rooms import host_for_room, placements_of, room_from, why_unavailable
from slotwise.model.bookings import HANDOVER, LONG_AGO, Term
from slotwise.model.errors import Refused
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, by_uuid
from slotwise.model.records.reservations import Reservation
from slotwise.scheduler import decisions
from slotwise.scheduler.decisions import Grant
from slotwise.scheduler.demand_building import GangRequest
from slotwise.scheduler.fit_checks import find_placement
from slotwise.scheduler.placements import quota_usage
from slotwise.scheduler.quota_headroom import NO_LIMIT, headroom_after
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.fleet import Fleet
from slotwise.state.index.term_views import index_during


class Repair(NamedTuple):
    """A reservation, as it was `seen`, is to get the room of a `plan`, or else this `risk`."""

    seen: Reservation
    risk: str | None
    plan: RoomPlan | None = None


def is_past_handover(reservation: Reservation, now: datetime) -> bool:
    return now > reservation.starts_at + HANDOVER


def plan_repair(snapshot: Fleet, reservation: Reservation, now: datetime) -> Repair | None:
    """Check a reservation's room, and return what must change, if anything. This may take long.

    Once it is under way, its room must be free as things are, and not just once all cleaning has ended.
    """
    wanted = _starting_at(reservation, LONG_AGO) if is_past_handover(reservation, now) else reservation
    if risk := find_risk(snapshot, wanted):
        with suppress(Refused):
            plan = (_plan_lost_replicas if is_drawn_on(snapshot, wanted) else plan_room)(snapshot, wanted)
            return Repair(
                reservation, risk, plan._replace(subject=_starting_at(plan.subject, reservation.starts_at))
            )
    return None if risk == reservation.risk else Repair(reservation, risk)


def _starting_at(reservation: Reservation, start: datetime) -> Reservation:
    return replace(reservation, room=replace(reservation.room, starts_at=start))


def carry_out(fleet: Fleet, repair: Repair) -> Change:
    """Return the change that a repair stands for. It is empty if the reservation has changed meanwhile."""
    seen, risk, plan = repair
    if fleet.reservations.get(seen.uuid) != seen:
        return Change()
    with suppress(StalePlan):
        if plan and (plan.keeps_drawn_room or not is_drawn_on(fleet, seen)):
            return store_rooms(fleet, plan)
    return Change(reservations=by_uuid([replace(seen, risk=risk)])) if risk != seen.risk else Change()


def find_risk(fleet: Fleet, reservation: Reservation) -> str | None:
    """Say why a reservation's request could not be granted in its room, or return None if it could."""
    uuid, room = reservation.uuid, reservation.room
    if cause := why_unavailable(fleet.hosts, uuid, reservation.project, room):
        return cause
    index = index_of_room(fleet.hosts, reservation, lambda host: host_for_room(host, uuid, room))
    gang = GangRequest(reservation.request, project=reservation.project)
    with suppress(OutOfBudget):
        if find_placement(index, [gang], NO_LIMIT, Budget(decisions.QUICK_STEPS)) is None:
            return "its hosts or devices no longer match its request"
    return None


def _plan_lost_replicas(snapshot: Fleet, reservation: Reservation) -> RoomPlan:
    """Find new room for just the replicas that have lost theirs, since claims run in the rest."""
    uuid, room, index = reservation.uuid, reservation.room, snapshot.hosts
    sound_on_host: dict[str, list[int]] = {}
    lost = []
    for position, replica in enumerate(room.replicas):
        together = [*sound_on_host.get(replica.host, ()), position]
        part = replace(room, replicas=tuple(room.replicas[each] for each in together))
        if why_unavailable(index, uuid, reservation.project, part):
            lost.append(position)
        else:
            sound_on_host[replica.host] = together
    if not lost:
        raise Refused("No one replica has lost its room.")
    shares = tuple(replica.allocations for replica in room.replicas)
    as_claim = Consumer(
        uuid,
        reservation.project,
        reservation.name,
        "granted",
        reservation.created_at,
        reservation.request,
        room.relaxed,
        shares,
    )
    groups = gangs_to_move(snapshot, as_claim, lost, None)
    sound = tuple(room.replicas[position] for positions in sound_on_host.values() for position in positions)
    view = index_during(
        with_rooms(index, [replace(reservation, room=replace(room, replicas=sound))]),
        Term(room.starts_at, room.until),
    )
    headroom = headroom_after(headroom_of(snapshot, reservation), quota_usage(index, placements_of(sound)))
    grants = decisions.place(view, [group.gang for group in groups], headroom)
    placements = placements_of(room.replicas)
    for group, grant in zip(groups, grants, strict=True):
        for position, placement in zip(group.positions, grant.placements, strict=True):
            placements[position] = placement
    new_room = room_from(
        index, Grant(placements, room.relaxed + grants[0].relaxed_rules), room.starts_at, room.until
    )
    return RoomPlan(replace(reservation, room=new_room, risk=None), keeps_drawn_room=True)
