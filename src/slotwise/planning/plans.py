"""Answers whether requests would fit together and where, and how many of one would fit."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from slotwise.ledger.claim_problems import problem_of_claims
from slotwise.ledger.claims import NewClaim, require_right_size
from slotwise.ledger.moves import gangs_to_move
from slotwise.ledger.problems import SchedulingProblem, index_for
from slotwise.ledger.reservations.draws import require_started, with_end_and_reservation
from slotwise.ledger.scheduling import find_grants
from slotwise.model.answers import Capacity, PlanAnswer
from slotwise.model.bookings import LONG_AGO
from slotwise.model.claim_changes import Relocation
from slotwise.model.errors import Refused, Undecided
from slotwise.model.fabrics import span_levels, span_of
from slotwise.model.records.consumers import Consumer
from slotwise.model.requests import Request
from slotwise.model.segments import largest_size, rank_at
from slotwise.model.yield_points import with_yield_points
from slotwise.scheduler import decisions
from slotwise.scheduler.capacity import capacity
from slotwise.scheduler.demand_building import separate_gangs, unbounded_demand
from slotwise.scheduler.demands import UNBOUNDED
from slotwise.solver.budget import Budget
from slotwise.state.fleet import Fleet
from slotwise.state.index.host_index import HostIndex
from slotwise.views.documents import replica_on


def plan_problem(
    fleet: Fleet,
    project: str,
    requests: Sequence[Request],
    without: Iterable[Consumer] = (),
    now: datetime | None = None,
    at: datetime | None = None,
) -> SchedulingProblem:
    """Return the problem of placing requests together, were the claims in `without` released.

    Unlike a batch, a plan counts what would have to be cleaned first as free. It is for the time `at`, or
    else for now. Without `now`, the requests are taken to have no end.
    """
    for request in requests:
        require_right_size(request)
    return _problem_for(fleet, project, requests, list(without), now, at)


def _problem_for(
    fleet: Fleet,
    project: str,
    requests: Sequence[Request],
    without: Sequence[Consumer],
    now: datetime | None,
    at: datetime | None,
) -> SchedulingProblem:
    new_claims = [NewClaim(project, "", request, "", now) for request in requests] if now else []
    claims = [with_end_and_reservation(fleet, new.as_waiting, at) for new in new_claims]
    freed = [share for claim in without for share in claim.shares]
    problem = problem_of_claims(
        fleet, project, separate_gangs(requests, project), claims, freed, at or now, at or LONG_AGO
    )
    if problem.reservation and (moment := at or now):
        require_started(problem.reservation, moment)
    return problem._replace(released=fleet.holdings_by_host(without))


def with_evacuees(
    fleet: Fleet, problem: SchedulingProblem, lost_hosts: Collection[str], without: Sequence[Consumer]
) -> tuple[SchedulingProblem, list[Relocation]]:
    """Add the replicas on lost hosts to a problem, and keep all of it off those hosts.

    It also returns which replicas each added gang stands for.
    """
    gangs, evacuees = list(problem.gangs), []
    tenants = {
        claim.uuid: claim
        for name in lost_hosts
        for claim in fleet.consumers_on_host(name)
        if claim not in without
    }
    for gang_id, claim in enumerate(tenants.values(), len(gangs)):
        lost_positions = [
            position
            for position, share in enumerate(claim.replicas)
            if any(fleet.host_name(unit.provider) in lost_hosts for unit in share)
        ]
        for gang, positions in gangs_to_move(fleet, claim, lost_positions, None, gang_id):
            gangs.append(gang)
            replica_ids = tuple(claim.share_ids[position] for position in positions)
            evacuees.append(Relocation(claim.project, claim.name, replica_ids))
    elsewhere = tuple(gang._replace(avoided_hosts=tuple(sorted(lost_hosts))) for gang in gangs)
    headroom = {} if evacuees else problem.headroom  # Quotas count the evacuees already.
    return problem._replace(gangs=elsewhere, headroom=headroom), evacuees


def solve_plan(
    problem: SchedulingProblem,
    index: HostIndex,
    steps: int = decisions.THOROUGH_STEPS,
    most_listed: int | None = None,
) -> PlanAnswer:
    """Solve a plan. The answer leaves out the placements if they have more than `most_listed` units."""
    try:
        grants = find_grants(index, problem, steps)
    except Refused as refusal:
        return PlanAnswer(
            None if isinstance(refusal, Undecided) else False, (), refusal.shortfalls, refusal.detail
        )
    units = sum(decisions.count_units(grant.placements) for grant in grants)
    if most_listed is not None and units > most_listed:
        return PlanAnswer(
            True, detail=f"Its {units:,} units are too many to list. Plan up to {most_listed:,} to see where."
        )
    placements = (
        tuple(
            replica_on(
                index[placement.host],
                placement.allocations,
                gang.request.attach,
                replica_id,
                rank_at(gang.request, replica_id),
            )
            for replica_id, placement in with_yield_points(enumerate(grant.placements))
        )
        for gang, grant in zip(problem.gangs, grants, strict=True)
    )
    spans = (
        span_of(
            (index[placement.host].attributes for placement in grant.placements),
            span_levels(gang.request, index.levels),
        )
        for gang, grant in zip(problem.gangs, grants, strict=True)
    )
    all_spans = tuple(spans)
    return PlanAnswer(True, tuple(placements), spans=all_spans if any(all_spans) else ())


def capacity_problem(
    fleet: Fleet,
    project: str,
    request: Request,
    without: Sequence[Consumer] = (),
    now: datetime | None = None,
    at: datetime | None = None,
) -> SchedulingProblem:
    """Return the problem of counting a request's replicas. Its arguments are as for `plan_problem`."""
    return _problem_for(fleet, project, [replace(request, replicas=UNBOUNDED)], without, now, at)


def solve_capacity(
    problem: SchedulingProblem, index: HostIndex, steps: int = decisions.THOROUGH_STEPS
) -> Capacity:
    """Count the replicas that fit, for a problem from `capacity_problem`."""
    index, request = index_for(index, problem), problem.gangs[0].request
    room = capacity(
        index, unbounded_demand(index, request, problem.gangs[0].project), problem.headroom, Budget(steps)
    )
    return Capacity(largest_size(request, room.fits), room.exact)
