"""Moves a claim's end. An earlier one is always allowed, and a later one is decided as a new claim's is."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from slotwise.formats.times import format_utc
from slotwise.ledger.ends import future_end, is_later, require_within_max_duration
from slotwise.ledger.queue.keep_and_preempt import keeping_nothing
from slotwise.ledger.terms import bookings_in_the_way, describe_booking
from slotwise.model.bookings import FOREVER, LONG_AGO, Term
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
        if claim.shares:
            _require_hosts_open(fleet, claim)
            _require_room_unbooked(fleet, claim, lifetime.until, end or FOREVER, now)
            _require_within_quota(fleet, claim, lifetime.until, end or FOREVER)
    if (room := claim.queue.room) and (is_later(end, lifetime.until) or not is_later(end, room.starts_at)):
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


def _require_hosts_open(fleet: Fleet, claim: Consumer) -> None:
    for name in fleet.holdings_by_host([claim]):
        if not fleet.hosts[name].is_open_to(claim.project):
            raise NoFit(
                f"Host {name!r} is now dedicated to other projects. Move the claim, and then extend it."
            )


def _require_within_quota(fleet: Fleet, claim: Consumer, old_end: datetime, end: datetime) -> None:
    """Refuse unless the quota has room for the claim in the time that is added."""
    start = LONG_AGO if claim.lifetime.lapsed else old_end
    term = Term(start, end, without=tuple(filter(None, [claim.lifetime.reservation])))
    held = usage_of(claim.replicas, fleet.providers)
    for resource, balance in quota_balances(fleet, claim.project, claim.shares, term).items():
        if held[resource] > max(balance, 0):
            raise OverQuota(
                "For some of the added time, the project's other claims and its reservations leave "
                f"{max(balance, 0)} {format_resource_key(resource)} of its quota, and this holds "
                f"{held[resource]}. Give an earlier end, or release or cancel something."
            )
