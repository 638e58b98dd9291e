"""Turns edits of claims into the problem that is put to the scheduler."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.ledger.problems import SchedulingProblem
from slotwise.ledger.reservations.draws import (
    reservation_of,
    with_reserved_quota,
)
from slotwise.ledger.scheduling import may_borrow, outranks_the_queue
from slotwise.ledger.terms import outranked_bookings, placement_term, quota_term
from slotwise.model.bookings import LONG_AGO
from slotwise.model.records.allocations import ReplicaAllocations
from slotwise.model.records.consumers import Consumer
from slotwise.model.requests import Request
from slotwise.scheduler.demand_building import GangRequest, all_rules, without_rules
from slotwise.scheduler.rails import RailsByNeed, aligned_rules, rails_held
from slotwise.state.device import Holding
from slotwise.state.fleet import Fleet
from slotwise.state.quotas import headroom_for_requests


class ClaimEdit(NamedTuple):
    """A claim as it is, the request that it is to meet, and the positions of the replicas that stay."""

    claim: Consumer
    request: Request
    staying: Sequence[int] = ()

    @property
    def added_replicas(self) -> int:
        return self.request.replicas - len(self.staying)


def scheduling_problem_for(
    fleet: Fleet,
    project: str,
    edits: Sequence[ClaimEdit],
    released: Sequence[Consumer] = (),
    now: datetime | None = None,
) -> SchedulingProblem:
    """Return the problem of placing the replicas that some edits add, with a gang for each edit that grows.

    What the edits and releases give up counts as free, unless it must be cleaned first.
    """
    gangs, growing = [], []
    for gang_id, edit in enumerate(edits):
        if edit.added_replicas > 0:
            gangs.append(_added_gang(fleet, edit, gang_id))
            growing.append(edit.claim)
    leaving = claims_given_up(edits, released)
    freed_shares = [share for claim in leaving for share in claim.shares]
    problem = problem_of_claims(fleet, project, tuple(gangs), growing, freed_shares, now)
    return problem._replace(released=_free_at_once(fleet, leaving)) if leaving else problem


def _free_at_once(fleet: Fleet, leaving: Sequence[Consumer]) -> dict[str, list[Holding]]:
    """Return what some claims hold, by host, without the units that an agent must clean first."""
    freed = {}
    for host_name, holdings in fleet.holdings_by_host(leaving).items():
        is_managed = fleet.hosts[host_name].root_provider.management.managed
        freed[host_name] = [
            holding for holding in holdings if not (is_managed and holding.allocation.footprint)
        ]
    return freed


def problem_of_claims(
    fleet: Fleet,
    project: str,
    gangs: tuple[GangRequest, ...],
    claims: Sequence[Consumer],
    freed: Sequence[ReplicaAllocations],
    now: datetime | None,
    start: datetime = LONG_AGO,
) -> SchedulingProblem:
    """Return the problem of placing gangs for some claims, with what their quota, rank and ends allow them.

    With a `start`, it asks about that time. The quota does not count what is `freed`.
    """
    requests, reservation = [gang.request for gang in gangs], reservation_of(fleet, claims)
    term = quota_term(fleet, claims, now, start)
    headroom = headroom_for_requests(fleet, project, requests, freed, term)
    if reservation and term.end <= reservation.until:
        headroom = with_reserved_quota(fleet, reservation, headroom, freed)
    priority = min([request.priority for request in requests], default=0)
    may_use_kept = reservation is not None or outranks_the_queue(fleet, priority)
    return SchedulingProblem(
        gangs,
        headroom,
        may_use_kept=may_use_kept,
        may_borrow=not may_use_kept and may_borrow(fleet, requests),
        term=placement_term(fleet, claims, now, start),
        outranked=outranked_bookings(fleet, priority),
        reservation=reservation,
    )


def _added_gang(fleet: Fleet, edit: ClaimEdit, gang_id: int) -> GangRequest:
    claim, staying = edit.claim, edit.staying
    request = without_relaxed_rules(claim, edit.request)
    if not staying:
        return GangRequest(request, gang_id, claim_name=claim.name, project=claim.project)
    return GangRequest(
        replace(request, replicas=edit.added_replicas),
        gang_id,
        existing_hosts=tuple(fleet.host_name(claim.shares[position][0].provider) for position in staying),
        claim_name=claim.name,
        project=claim.project,
        rails=rails_of(fleet, claim, staying),
    )


def rails_of(fleet: Fleet, claim: Consumer, positions: Iterable[int]) -> RailsByNeed:
    """Return the rails that a claim's replicas at some positions are on, which new ones must be on too."""
    rails: RailsByNeed = {}
    if claim.request and (rules := aligned_rules(claim.request)):
        for share in (claim.shares[position] for position in positions):
            rails = rails_held(fleet.host_of(share[0].provider), claim.request, share) | rails
            if len(rails) == len(rules):
                break
    return rails


def claims_given_up(edits: Sequence[ClaimEdit], released: Sequence[Consumer]) -> list[Consumer]:
    """Return the released and the edited claims, each with only the replicas that it gives up."""
    return [
        *released,
        *(replace(edit.claim, shares=_shares_given_up(edit)) for edit in edits if edit.claim.shares),
    ]


def without_relaxed_rules(claim: Consumer, request: Request) -> Request:
    """Drop the preferences that a claim has already lost, since they do not bind its new replicas."""
    if not claim.relaxed:
        return request
    return without_rules(
        request, [position for position, rule in enumerate(all_rules(request)) if rule in claim.relaxed]
    )


def _shares_given_up(edit: ClaimEdit) -> tuple[ReplicaAllocations, ...]:
    staying = set(edit.staying)
    return tuple(share for position, share in enumerate(edit.claim.shares) if position not in staying)
