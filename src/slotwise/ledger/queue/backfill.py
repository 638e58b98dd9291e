"""Books a start for a waiting claim, where all that is in its way has an end.

The claim's room is then a booking like a reservation's. Work that ends before the start may use that room,
and no other may, so the claim starts when it was told or sooner.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cached_property
from itertools import dropwhile

from slotwise.ledger.problems import SchedulingProblem, index_for
from slotwise.ledger.queue.keep_and_preempt import keeping_nothing
from slotwise.ledger.queue.keep_limits import keepable_units
from slotwise.ledger.rooms import room_from, why_unavailable
from slotwise.ledger.terms import end_if_granted
from slotwise.model import limits
from slotwise.model.base import content_key
from slotwise.model.bookings import FOREVER, FROM_NOW_ON, HANDOVER, LONG_AGO, Term
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.reservations import BookedReplica, Room
from slotwise.scheduler.decisions import Grant
from slotwise.scheduler.earliest_start import coming_ends, find_earliest_start
from slotwise.scheduler.fit_checks import find_placement
from slotwise.scheduler.schedules import spend_on_view
from slotwise.solver.budget import Budget
from slotwise.state.claim_lookups import queue_key
from slotwise.state.clashes import find_clashes
from slotwise.state.fleet import Fleet
from slotwise.state.quotas import headroom_for_requests

_LOOK_AGAIN_AFTER = timedelta(minutes=5)  # Claims that leave early may have made room for an earlier start.


def has_lost_its_room(snapshot: Fleet, claim: Consumer, now: datetime) -> bool:
    """Return whether a claim has booked room in which it can no longer start as it was told."""
    if (room := claim.queue.room) is None:
        return False
    is_overdue = now > room.starts_at + HANDOVER
    would_outlast_it = _booked_end(snapshot, claim, room.starts_at) > room.until
    return (
        is_overdue
        or would_outlast_it
        or bool(why_unavailable(snapshot.hosts, claim.uuid, claim.project, room))
    )


def booked_behind(snapshot: Fleet, claim: Consumer) -> tuple[str, ...]:
    later = dropwhile(lambda other: other.uuid != claim.uuid, snapshot.queue.values())
    return tuple(other.uuid for other in later if other.queue.room and other.uuid != claim.uuid)


def displaced_by(
    fleet: Fleet, claim: Consumer, updated: Consumer, outranked: Sequence[str]
) -> list[Consumer]:
    """Return those of the outranked claims that lose their room to what a claim now keeps or books."""
    if not outranked or (updated.queue.room, updated.queue.kept_units) == (
        claim.queue.room,
        claim.queue.kept_units,
    ):
        return []
    if room := updated.queue.room:
        bookings = room.bookings(claim.uuid, "kept")
    else:
        kept = (unit for unit in updated.queue.kept_units if unit.provider in fleet.providers)
        replicas = tuple(BookedReplica(fleet.host_name(unit.provider), (unit,)) for unit in kept)
        bookings = Room(LONG_AGO, FOREVER, replicas).bookings(claim.uuid, "kept")
    rivals: set[str] = set()
    for name, booking in bookings.items():
        others = (other for other in fleet.hosts[name].bookings if other.owner != claim.uuid)
        for clash in find_clashes(fleet.hosts[name].with_bookings((booking, *others)), {claim.uuid}):
            rivals.update(clash.units)
    return [fleet.booked_claims[uuid] for uuid in outranked if uuid in rivals and uuid in fleet.booked_claims]


class StartPlanner:
    """Books starts during one pass over the queue. Its methods may raise `OutOfBudget`."""

    def __init__(self, snapshot: Fleet, now: datetime) -> None:
        self._snapshot, self._now = snapshot, now
        self._rooms: dict[str, Room | None] = {}  # By problem. A pass ends as soon as one is booked.

    def with_start(self, claim: Consumer, problem: SchedulingProblem, budget: Budget) -> Consumer | None:
        """Return a claim with the earliest room that it may book, or None if it should keep units instead.

        If it has booked room already, that must be sound. It is given up only for an earlier one. A claim
        whose project has booked all that it may waits for those bookings to go, and holds up nobody.
        """
        snapshot = self._snapshot
        if room := claim.queue.room:
            if self._now < (claim.queue.chose_at or LONG_AGO) + _LOOK_AGAIN_AFTER:
                return claim
            earlier = self._find_room(
                claim, problem, [end for end in self._ends if end < room.starts_at], budget
            )
            is_better = earlier is not None and self._may_book(claim, earlier)
            return claim.with_queue(room=earlier if is_better else room, chose_at=self._now)
        booked_ahead = sum(
            other.project == claim.project and queue_key(other) < queue_key(claim)
            for other in snapshot.booked_claims.values()
        )
        if booked_ahead >= limits.BOOKED_CLAIMS_IN_A_PROJECT:
            return keeping_nothing(claim)
        if len(snapshot.booked_claims) >= limits.BOOKED_CLAIMS:
            return None
        duration = claim.request and claim.request.duration
        if (key := content_key(problem, claim.project, duration, claim.lifetime.until)) not in self._rooms:
            self._rooms[key] = self._find_room(
                claim, problem, [self._now, *self._ends] if self._ends else [], budget
            )
        # A claim that only waits for cleaning keeps those units, since nobody knows when that will end.
        if (room := self._rooms[key]) is None or room.starts_at == self._now:
            return None
        if not self._may_book(claim, room):
            return keeping_nothing(claim) if booked_ahead else None
        return keeping_nothing(claim).with_queue(room=room, chose_at=self._now)

    def _may_book(self, claim: Consumer, room: Room) -> bool:
        return not keepable_units(self._snapshot, claim, room.allocations).short_class

    @cached_property
    def _ends(self) -> list[datetime]:
        snapshot = self._snapshot
        return coming_ends(snapshot.hosts, self._now) if snapshot.end_times or snapshot.calendar else []

    def _find_room(
        self, claim: Consumer, problem: SchedulingProblem, starts: Sequence[datetime], budget: Budget
    ) -> Room | None:
        snapshot, requests = self._snapshot, [gang.request for gang in problem.gangs]
        rooms: dict[datetime, Room] = {}

        def fits_at(start: datetime) -> bool:
            term = Term(start, _booked_end(snapshot, claim, start), (claim.uuid,))
            headroom = headroom_for_requests(snapshot, claim.project, requests, term=term)
            for outranked in dict.fromkeys([(), problem.outranked]):  # It displaces others only if it must.
                spend_on_view(snapshot.hosts, budget)
                view = index_for(
                    snapshot.hosts, problem._replace(term=term, outranked=outranked, may_borrow=False)
                )
                if placed := find_placement(view, problem.gangs, headroom, budget):
                    rooms[start] = room_from(view, Grant(placed[0], ()), term.start, term.end)
                    return True
            return False

        in_time = [start for start in starts if not claim.lifetime.is_past_its_end(start)]
        unkept = (
            index_for(snapshot.hosts, problem._replace(term=FROM_NOW_ON, outranked=()))
            if in_time
            else snapshot.hosts
        )
        earliest = find_earliest_start(unkept, problem.gangs, in_time, fits_at, budget)
        return rooms[earliest.at] if earliest else None


def _booked_end(snapshot: Fleet, claim: Consumer, start: datetime) -> datetime:
    """Return the latest that a claim could end, if it starts in the handover after `start`."""
    return end_if_granted(snapshot, claim, start + HANDOVER)
