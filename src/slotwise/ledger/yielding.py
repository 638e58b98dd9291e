"""Has preemptible claims leave booked room in time.

Such a claim may be let into room that is booked for later. It then *yields* at the start of that booking, and
is given its notice early enough for that.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from slotwise.ledger.terms import bookings_in_the_way
from slotwise.model.bookings import FOREVER
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, written
from slotwise.state.fleet import ChangedHosts, Fleet

_LEAD = timedelta(seconds=2)  # A server looks at the time about once a second.


def claims_taking_more(fleet: Fleet, change: Change) -> list[str]:
    """Return the preemptible claims to which a change, not yet applied, gives new units or another end."""
    return [
        claim.uuid
        for claim in (*written(change.consumers), *change.progressed)
        if claim.request and claim.request.preemptible and claim.shares
        if not (old := fleet.consumers.get(claim.uuid))
        or old.lifetime.until != claim.lifetime.until
        or (old.shares != claim.shares and (claim.lifetime.yields_at or len(claim.shares) >= len(old.shares)))
    ]


def yielding_on(fleet: Fleet, touched: ChangedHosts) -> Iterator[str]:
    """Yield the claims that yield on the hosts whose bookings have changed."""
    for old, new in touched if fleet.yielding_claims else ():
        if old and old.bookings != new.bookings:
            yield from (
                holding.consumer for holding in new.holdings if holding.consumer in fleet.yielding_claims
            )


def renew_yield(fleet: Fleet, uuid: str, now: datetime) -> Change:
    """Have a claim yield to the first booking that it is in the way of, and to none if there is none."""
    claim = fleet.consumers[uuid]
    lifetime = claim.lifetime
    in_the_way = (
        (at, booking.owner)
        for at, booking in bookings_in_the_way(fleet, claim, lifetime.until or FOREVER)
        if at > now or lifetime.yields_at
    )
    yields_at, yields_to = next(in_the_way, (None, None))
    if lifetime.lapsed or (yields_at, yields_to) == (lifetime.yields_at, lifetime.yields_to):
        return Change()
    # A notice that has begun goes on if a new one would end too late.
    notice_end = now + timedelta(seconds=claim.request.notice if claim.request else 0) + _LEAD
    is_spared = notice_end < (yields_at or FOREVER) and not lifetime.preempted_by
    preempt_at = None if is_spared else lifetime.preempt_at
    return Change(
        progressed=(claim.with_lifetime(yields_at=yields_at, yields_to=yields_to, preempt_at=preempt_at),)
    )


def notice_due_at(claim: Consumer) -> datetime:
    """Return when a claim must be given its notice, or `FOREVER` if it has it or needs none."""
    if claim.lifetime.preempt_at or not (claim.lifetime.yields_at and claim.request):
        return FOREVER
    return claim.lifetime.yields_at - timedelta(seconds=claim.request.notice) - _LEAD


def give_notice_if_due(fleet: Fleet, uuid: str, now: datetime) -> Change:
    """Give a yielding claim its notice. If that comes late, it is still as long as the claim asked for."""
    claim = fleet.yielding_claims.get(uuid)
    if not (claim and claim.request and claim.lifetime.yields_at) or now < notice_due_at(claim):
        return Change()
    notice_end = now.replace(microsecond=0) + timedelta(seconds=claim.request.notice)
    return Change(progressed=(claim.with_lifetime(preempt_at=max(claim.lifetime.yields_at, notice_end)),))
