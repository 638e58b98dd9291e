"""Moves a claim's end. An earlier one is always allowed, and a later one is decided as a new claim's is."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from slotwise.formats.times import format_utc
from slotwise.ledger.ends import future_end, is_later, require_within_max_duration
from slotwise.ledger.queue.keep_and_preempt import keeping_nothing
from slotwise.ledger.terms import bookings_in_the_way, describe_booking
from slotwise.model.bookings import FOREVER, Term
from slotwise.model.errors import NoFit, OverQuota, Refused
from slotwise.model.quotas import format_resource_key
from slotwise.model.records.consumers import Consumer, usage_of
from slotwise.model.records.registry import Change
from slotwise.state.fleet import Fleet
from slotwise.state.quotas import quota_balances


def set_end(fleet: Fleet, claim: Consumer, until: str, now: datetime) -> Change:
    """Give a claim another end.

    A claim that is only marked as expired still has its devices, and goes on unless its lease has run out.
    """
    lifetime, end = claim.lifetime, future_end(until, now)
    if lifetime.lapsed == "preempted":
        raise Refused(f"Claim {claim.name!r} has been preempted. Stop its workload, and release it.")
    if end == lifetime.until:
        return Change()
    is_waiting = claim.state == "waiting"
    # A waiting claim may go without an end, since it gets one when it is granted.
    if lifetime.until and is_later(end, lifetime.until) and not (is_waiting and end is None):
        require_within_max_duration(fleet, claim.project, now if is_waiting else claim.granted_at, end)
        if claim.shares and fleet.calendar:
            _require_room_unbooked(fleet, claim, lifetime.until, end or FOREVER, now)
            _require_quota_unbooked(fleet, claim, lifetime.until, end or FOREVER)
    if claim.queue.room and is_later(end, lifetime.until):
        claim = keeping_nothing(claim)  # It books anew, and must not delay those that were told a start.
    has_lease_run_out = lifetime.expires_at is not None and lifetime.expires_at <= now
    lifetime = replace(lifetime.ending_at(end, now), lapsed=lifetime.lapsed if has_lease_run_out else None)
    return Change(progressed=(replace(claim, lifetime=lifetime),))


def _require_room_unbooked(
    fleet: Fleet, claim: Consumer, old_end: datetime, end: datetime, now: datetime
) -> None:
    """Refuse to run into a booking, unless the claim is preemptible and could still get its notice."""
    request = claim.request
    could_leave_by = now + timedelta(seconds=request.notice) if request and request.preemptible else FOREVER
    for clash_at, booking in bookings_in_the_way(fleet, claim, end):
        if booking.until > old_end and clash_at < could_leave_by:
            latest = max(clash_at, old_end)
            advice = (
                f"It can last until {format_utc(latest)}." if latest > old_end else "It cannot be extended."
            )
            raise NoFit(
                f"The room of {claim.name!r} {describe_booking(booking)}. {advice} "
                "To go on for longer, make another claim."
            )


def _require_quota_unbooked(fleet: Fleet, claim: Consumer, old_end: datetime, end: datetime) -> None:
    """Refuse to use quota that the project's own reservations will need."""
    own = tuple(filter(None, [claim.lifetime.reservation]))
    before, after = (
        quota_balances(fleet, claim.project, claim.shares, Term(end=each_end, without=own))
        for each_end in (old_end, end)
    )
    held = usage_of(claim.shares, fleet.providers)
    for resource, balance in after.items():
        if held[resource] and balance < min(held[resource], before[resource]):
            raise OverQuota(
                f"The project has booked its quota of {format_resource_key(resource)} for some of that time. "
                "Give an earlier end, or cancel a reservation."
            )
