"""Finds room for a reservation: beside the others as they are, or else by moving some of them.

This may take long, so it runs outside the write lock, on a snapshot of the fleet.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.formats.times import format_utc
from slotwise.ledger.rooms import placements_of, room_from
from slotwise.model.bookings import Term
from slotwise.model.errors import NoFit, OverQuota, Refused, Undecided
from slotwise.model.quotas import parse_resource_key
from slotwise.model.records.reservations import Reservation, Room
from slotwise.model.requests import ResourceKey
from slotwise.scheduler import decisions
from slotwise.scheduler.decisions import Grant
from slotwise.scheduler.demand_building import GangRequest, all_rules
from slotwise.scheduler.earliest_start import coming_ends, find_earliest_start
from slotwise.scheduler.fit_checks import find_placement
from slotwise.scheduler.schedules import Schedule, ScheduleSearch, TimedGang, budgeted_view, rebooked
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.fleet import Fleet
from slotwise.state.index.host_index import HostIndex
from slotwise.state.index.term_views import index_during
from slotwise.state.quotas import effective_quota, headroom_for_requests, reachable_limits


class RoomPlan(NamedTuple):
    """A reservation in its new room, and each one that is `moved` for it, before and after."""

    subject: Reservation
    moved: tuple[tuple[Reservation, Reservation], ...] = ()
    keeps_drawn_room: bool = False
    """Whether it allows for the claims that draw on the subject."""


def plan_new(
    snapshot: Fleet, reservation: Reservation, steps: int = decisions.THOROUGH_STEPS
) -> RoomPlan | Refused:
    """Find room for a new reservation, or else return a refusal that says from when it would fit."""
    try:
        return plan_room(snapshot, reservation, steps)
    except (NoFit, OverQuota, Undecided) as refusal:
        span = f"{format_utc(reservation.starts_at)} to {format_utc(reservation.until)}"
        refusal.detail = f"From {span}: {refusal.detail}"
        with suppress(OutOfBudget):
            _add_earliest_start(snapshot, reservation, refusal, Budget(steps))
        return refusal


def plan_room(snapshot: Fleet, reservation: Reservation, steps: int = decisions.THOROUGH_STEPS) -> RoomPlan:
    """Find room for a reservation, whatever it has, or raise `NoFit`, `OverQuota` or `Undecided`."""
    timed = _as_timed_gang(snapshot, reservation)
    try:
        return RoomPlan(_placed(snapshot.hosts, reservation, timed, steps))
    except (NoFit, OverQuota) as refusal:
        try:
            schedule = _find_schedule(snapshot, reservation.uuid, timed, Budget(steps))
        except OutOfBudget:
            raise Undecided(
                "It does not fit beside the other reservations as they are placed, and the search for "
                f"another way to place them ran out of budget. {refusal.detail}"
            ) from None
        if schedule is None:
            raise
    return _plan_from(snapshot, reservation, schedule, steps)


def headroom_of(fleet: Fleet, reservation: Reservation) -> dict[ResourceKey, int]:
    """Return what a reservation's room may count against its quota. It may always keep what it counts now."""
    term, usage = Term(reservation.starts_at, reservation.until, (reservation.uuid,)), _usage(reservation)
    headroom = headroom_for_requests(fleet, reservation.project, [reservation.request], term=term)
    return {resource: max(left, usage.get(resource, 0)) for resource, left in headroom.items()}


def is_drawn_on(fleet: Fleet, reservation: Reservation) -> bool:
    hosts = filter(None, map(fleet.hosts.get, reservation.room.hosts))
    return any(holding.reservation == reservation.uuid for host in hosts for holding in host.holdings)


def with_rooms(index: HostIndex, reservations: Iterable[Reservation]) -> HostIndex:
    """Return the hosts with these reservations in the rooms that they name."""
    for each in reservations:
        index = rebooked(index, each.uuid, each.starts_at, each.until, placements_of(each.room.replicas))
    return index


def _usage(reservation: Reservation) -> dict[ResourceKey, int]:
    return {parse_resource_key(key): units for key, units in reservation.room.usage.items()}


def _gang_of(reservation: Reservation) -> GangRequest:
    return GangRequest(reservation.request, project=reservation.project)


def _as_timed_gang(fleet: Fleet, reservation: Reservation) -> TimedGang:
    return TimedGang(
        _gang_of(reservation), headroom_of(fleet, reservation), reservation.starts_at, reservation.until
    )


def _as_movable_gang(fleet: Fleet, reservation: Reservation) -> TimedGang:
    """Let a reservation take no more of any limit than it has, so that all may move at once."""
    usage, limits = (
        _usage(reservation),
        map(parse_resource_key, effective_quota(fleet, reservation.project).limits),
    )
    headroom = reachable_limits(
        {resource: usage.get(resource, 0) for resource in limits}, [reservation.request]
    )
    return TimedGang(_gang_of(reservation), headroom, reservation.starts_at, reservation.until)


def _placed(index: HostIndex, reservation: Reservation, timed: TimedGang, steps: int) -> Reservation:
    """Return a reservation in the best room that is clear of all other bookings."""
    view = index_during(index, Term(timed.starts_at, timed.until, (reservation.uuid,)))
    (grant,) = decisions.place(view, [timed.gang], timed.headroom, steps)
    return replace(reservation, room=room_from(index, grant, timed.starts_at, timed.until), risk=None)


def _find_schedule(snapshot: Fleet, newcomer: str, timed: TimedGang, budget: Budget) -> Schedule | None:
    """Move only the reservations on which no claim draws yet."""
    budget.spend(20 * len(snapshot.reservations))
    gangs = {
        uuid: _as_movable_gang(snapshot, reservation)
        for uuid, reservation in sorted(snapshot.reservations.items())
        if uuid != newcomer and not is_drawn_on(snapshot, reservation)
    }
    if not any(other.starts_at < timed.until and timed.starts_at < other.until for other in gangs.values()):
        return None
    return ScheduleSearch(snapshot.hosts, gangs | {newcomer: timed}, budget).find(newcomer)


def _plan_from(snapshot: Fleet, subject: Reservation, schedule: Schedule, steps: int) -> RoomPlan:
    """Put each reservation where a schedule has it, and then in the best room that the others leave."""
    before = {uuid: subject if uuid == subject.uuid else snapshot.reservations[uuid] for uuid in schedule}
    after = {}
    for uuid, old in before.items():
        preferences = tuple(rule for rule in all_rules(old.request) if rule.strength == "preferred")
        room = room_from(snapshot.hosts, Grant(schedule[uuid], preferences), old.starts_at, old.until)
        after[uuid] = replace(old, room=room, risk=None)
    index = with_rooms(snapshot.hosts, after.values())
    for uuid, old in before.items():
        timed = (_as_timed_gang if uuid == subject.uuid else _as_movable_gang)(snapshot, old)
        with suppress(Undecided):
            after[uuid] = _placed(index, old, timed, steps // len(before))
            index = with_rooms(index, [after[uuid]])
    moved = tuple(
        (before[uuid], new) for uuid, new in after.items() if uuid != subject.uuid and new != before[uuid]
    )
    return RoomPlan(after[subject.uuid], moved)


def _add_earliest_start(snapshot: Fleet, reservation: Reservation, refusal: Refused, budget: Budget) -> None:
    """Tell a refusal the first later time from which the reservation would fit for as long."""
    length, has_doubt = reservation.until - reservation.starts_at, isinstance(refusal, Undecided)

    def fits_at(start: datetime) -> bool:
        nonlocal has_doubt
        timed = _as_timed_gang(snapshot, replace(reservation, room=Room(start, start + length, ())))
        view = budgeted_view(snapshot.hosts, Term(timed.starts_at, timed.until), budget)
        if find_placement(view, [timed.gang], timed.headroom, budget):
            return True
        with suppress(OutOfBudget), budget.limit_to_fraction(8):
            return _find_schedule(snapshot, reservation.uuid, timed, budget) is not None
        has_doubt = True
        return False

    starts = coming_ends(snapshot.hosts, reservation.starts_at)
    if earliest := find_earliest_start(snapshot.hosts, [_gang_of(reservation)], starts, fits_at, budget):
        refusal.earliest = earliest.at
        quality = "The earliest start" if earliest.is_proved and not has_doubt else "A start"
        refusal.detail += f" {quality} that would do is {format_utc(earliest.at)}."
    elif not has_doubt:
        refusal.detail += " No later start would do, while the claims that have no end stay."
