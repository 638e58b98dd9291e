"""Answers `plan` and `capacity` from a fleet in memory, as a server would."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from slotwise.ledger.addresses import AddressPicker, why_too_few_addresses
from slotwise.ledger.allowances import admit_request
from slotwise.ledger.claims import find_claim
from slotwise.ledger.ends import admit_end
from slotwise.ledger.quotas_and_profiles import resolve_request
from slotwise.ledger.time_spans import admit_start
from slotwise.model.answers import Capacity, PlanAnswer
from slotwise.model.claims import Claim
from slotwise.model.errors import BadInput
from slotwise.model.requests import Plan, Request
from slotwise.planning.plans import capacity_problem, plan_problem, solve_capacity, solve_plan, with_evacuees
from slotwise.planning.sandbox import Sandbox
from slotwise.state.fleet import Fleet
from slotwise.state.quotas import effective_quota
from slotwise.views.documents import claim_view


def preview_claim(sandbox: Sandbox, project: str, request: Request) -> Claim:
    """Grant a request in the sandbox, and return the claim that it would become."""
    fleet = sandbox.fleet
    resolved = resolve_request(fleet, project, request)
    has_end = resolved.until or resolved.duration or effective_quota(fleet, project).max_duration
    if has_end or fleet.reservations or fleet.windows or fleet.booked_claims:
        sandbox.now = _now()  # Ends and bookings are real dates. Without them, the answer repeats exactly.
    name = next(name for name in ("plan", "plan-of-this-request") if (project, name) not in fleet.claims)
    return claim_view(fleet, sandbox.grant(project, name, request))


def count_replicas(fleet: Fleet, project: str, request: Request, at: str | None) -> Capacity:
    """Count the replicas of a request that would fit now, or `at` a later time."""
    now, start = _read_times(at)
    request = _as_new_claim(fleet, project, request, now, start)
    room = solve_capacity(capacity_problem(fleet, project, request, (), now, start), fleet.hosts)
    addressed = AddressPicker(fleet, project).count_replicas(request, room.fits)
    return Capacity(addressed, exact=True) if addressed < room.fits else room


def answer_plan(
    fleet: Fleet, project: str, asked_plan: Plan, lost_hosts: Sequence[str], at: str | None
) -> tuple[PlanAnswer, list[str]]:
    """Answer a plan for now or `at` a later time, and find room for the claims of the lost hosts as well.

    A label for each of those claims comes with the answer. Their replicas keep their ids.
    """
    if asked_plan.without and not fleet.claims:
        raise BadInput(
            "--without names claims, and this fleet has none. Use a file from `slotwise export fleet`."
        )
    if at and lost_hosts:
        raise BadInput("--lose asks where the claims of today could go, so it takes no --at. Leave one out.")
    now, start = _read_times(at)
    without = [find_claim(fleet, project, name) for name in dict.fromkeys(asked_plan.without)]
    requests = [_as_new_claim(fleet, project, each, now, start) for each in asked_plan.requests]
    if refusal := why_too_few_addresses(fleet, project, requests, without):
        return PlanAnswer(False, detail=refusal.detail), []
    question = plan_problem(fleet, project, requests, without, now, start)
    question, evacuees = with_evacuees(fleet, question, lost_hosts, without)
    answer = solve_plan(question, fleet.hosts)
    placements = list(answer.placements)
    for index, evacuee in enumerate(evacuees if answer.fits else (), len(asked_plan.requests)):
        pairs = zip(placements[index], evacuee.replica_ids, strict=True)
        placements[index] = tuple(replace(replica, id=replica_id) for replica, replica_id in pairs)
    labels = [f"claim {evacuee.project}/{evacuee.claim}" for evacuee in evacuees]
    return replace(answer, placements=tuple(placements)), labels


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _read_times(at: str | None) -> tuple[datetime, datetime | None]:
    """Return the present time, and the later time that a question is about, if there is one."""
    now = _now()
    start = admit_start("--at", at, now) if at else now
    return now, start if start > now else None


def _as_new_claim(
    fleet: Fleet, project: str, request: Request, now: datetime, start: datetime | None
) -> Request:
    """Return a request as a new claim would have it, or raise what would forbid that claim."""
    request = resolve_request(fleet, project, request)
    admit_end(fleet, project, request, now, start)
    return admit_request(fleet, project, request)
