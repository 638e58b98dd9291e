"""Says which bookings bind a claim, and refuses what would put a claim in their way."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import chain

from msgspec.structs import replace

from slotwise.formats.times import format_utc
from slotwise.ledger.ends import lifetime_at_grant
from slotwise.model.bookings import FOREVER, LONG_AGO, Booking, Term
from slotwise.model.errors import NoFit
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, written
from slotwise.state.clashes import find_clashes
from slotwise.state.fleet import Fleet

_PURPOSES = {
    "reserved": "is reserved",
    "maintenance": "is closed for maintenance",
    "kept": "is kept for a claim that is waiting",
}


def end_if_granted(fleet: Fleet, claim: Consumer, now: datetime) -> datetime:
    """Return a claim's end, or the one that a waiting claim would get if it were granted now."""
    lifetime = lifetime_at_grant(fleet, claim, now) if claim.state == "waiting" else claim.lifetime
    return lifetime.until or FOREVER


def quota_term(
    fleet: Fleet, claims: Sequence[Consumer], now: datetime | None, start: datetime = LONG_AGO
) -> Term:
    """Return the term for which some claims' new units would count against their quota.

    Without `now`, new claims are taken to be granted as they are made.
    """
    if not (fleet.calendar and claims):
        return Term(start)
    end = max(end_if_granted(fleet, claim, now or claim.created_at) for claim in claims)
    return Term(start, end, _own_bookings(claims))


def placement_term(
    fleet: Fleet, claims: Sequence[Consumer], now: datetime | None, start: datetime = LONG_AGO
) -> Term:
    """Return the term for which some claims' new units must be free.

    A preemptible claim can be made to leave, so it needs them only for its notice. The end is put off to the
    next start of a booking, which changes nothing but lets similar requests share one answer.
    """
    if not (fleet.calendar and claims):
        return Term(start)

    def wanted_until(claim: Consumer) -> datetime:
        granted_at = now or claim.created_at
        end = end_if_granted(fleet, claim, granted_at)
        if claim.request and claim.request.preemptible and (now or claim.state == "waiting"):
            return min(end, granted_at + timedelta(seconds=claim.request.notice))
        return end

    return Term(start, fleet.calendar.next_start(max(map(wanted_until, claims))), _own_bookings(claims))


def outranked_bookings(fleet: Fleet, priority: int) -> tuple[str, ...]:
    """Return the waiting claims whose booked room a claim of this priority may take."""
    if not fleet.booked_claims:
        return ()
    return tuple(sorted(uuid for uuid, claim in fleet.booked_claims.items() if claim.priority < priority))


def bookings_in_the_way(fleet: Fleet, claim: Consumer, end: datetime) -> list[tuple[datetime, Booking]]:
    """Return each booking that a claim would keep from its room if it stayed until `end`, and from when."""
    outranked = outranked_bookings(fleet, claim.priority)
    found: list[tuple[datetime, Booking]] = []
    for name, holdings in fleet.holdings_by_host([claim]).items():
        if (host := fleet.hosts[name]).bookings:
            redated = [replace(holding, until=end) for holding in holdings]
            host = (
                host.during(Term(without=outranked))
                .with_holdings_removed(holdings)
                .with_holdings_added(redated)
            )
            for clash in find_clashes(host, {claim.uuid}):
                found += ((clash.at, booking) for booking in host.bookings if booking.owner in clash.units)
    # Of the bookings that share an overfull pool, the last to start is the one that does not fit.
    return sorted(found, key=lambda each: (each[0], FOREVER - each[1].starts_at, each[1].owner))


def describe_booking(booking: Booking) -> str:
    """Say what room is booked for and from when. It does not say for whom, since anyone may be told."""
    return f"{_PURPOSES[booking.kind]} from {format_utc(booking.starts_at)}"


def require_clear_of_bookings(fleet: Fleet, change: Change) -> None:
    """Refuse allocations that a caller has chosen, if they take more of some room that is booked."""
    if not fleet.calendar:
        return
    old_claims = [claim for claim in map(fleet.consumers.get, change.consumers) if claim]
    new_claims = written(change.consumers)
    grown, released = _amounts(new_claims) - _amounts(old_claims), fleet.holdings_by_host(old_claims)
    for name, holdings in fleet.holdings_by_host(new_claims).items():
        host = fleet.hosts[name]
        if not host.bookings:
            continue
        host = host.with_holdings_removed(released.get(name, ())).with_holdings_added(holdings)
        for clash in find_clashes(host, change.consumers):
            units = (unit for owner, unit in clash.units.items() if unit and owner in change.consumers)
            if any(grown[unit.provider, unit.resource_class] for unit in units):
                booking = next(booking for booking in host.bookings if booking.owner in clash.units)
                raise NoFit(f"That room on host {name!r} {describe_booking(booking)}. Choose another host.")


def _amounts(claims: Iterable[Consumer]) -> Counter[tuple[str, str]]:
    amounts: Counter[tuple[str, str]] = Counter()
    for unit in chain.from_iterable(claim.allocations for claim in claims):
        amounts[unit.provider, unit.resource_class] += unit.amount
    return amounts


def _own_bookings(claims: Sequence[Consumer]) -> tuple[str, ...]:
    """Return the owner of what is booked for these claims, if it is the same for all."""
    owners = {claim.uuid if claim.queue.room else claim.lifetime.reservation for claim in claims}
    return (owner,) if len(owners) == 1 and (owner := owners.pop()) else ()
