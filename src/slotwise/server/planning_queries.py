"""Planning queries, which grant nothing. Each runs in a thread, most of them first as a brief search."""

from datetime import datetime
from functools import partial

from slotwise.ledger import claims, maintenance
from slotwise.ledger.hosts import find_device, find_host
from slotwise.model import limits
from slotwise.model.answers import Capacity, PlanAnswer
from slotwise.model.claim_changes import Batch, Relocation
from slotwise.model.fixes import Fixes
from slotwise.model.hosts import Cordon, Drain
from slotwise.model.requests import Plan, Request
from slotwise.planning import drains
from slotwise.planning.fixes.search import find_fixes
from slotwise.planning.plans import capacity_problem, plan_problem, solve_capacity, solve_plan
from slotwise.scheduler import decisions
from slotwise.server.operations import now
from slotwise.server.write_path import Ledger


async def capacity(ledger: Ledger, project: str, request: Request, at: datetime | None = None) -> Capacity:
    """Count the replicas of a request that would fit now, or `at` a later time."""
    count = partial(solve_capacity, capacity_problem(ledger.fleet, project, request, (), now(), at))
    brief_answer = await ledger.search(partial(count, steps=decisions.QUICK_STEPS), brief=True)
    return brief_answer if brief_answer.exact else await ledger.search(count)


async def plan(ledger: Ledger, project: str, plan_request: Plan, at: datetime | None = None) -> PlanAnswer:
    """Find out whether several requests would fit together."""
    without = [claims.find_claim(ledger.fleet, project, name) for name in dict.fromkeys(plan_request.without)]
    question = plan_problem(ledger.fleet, project, plan_request.requests, without, now(), at)
    answer = partial(solve_plan, question, most_listed=limits.UNITS_IN_A_PLAN)
    brief_answer = await ledger.search(partial(answer, steps=decisions.QUICK_STEPS), brief=True)
    return brief_answer if brief_answer.fits is not None else await ledger.search(answer)


async def fixes(ledger: Ledger, project: str, batch: Batch, only_project: str | None) -> Fixes:
    """Find the smallest changes after which a batch would be granted."""
    copy_fleet, asked_at = ledger.fleet.begin_copy(), now()
    return await ledger.search(lambda _: find_fixes(copy_fleet(), project, batch, asked_at, only_project))


async def drain(ledger: Ledger, host_name: str, cordon: Cordon, default_reason: str) -> list[Relocation]:
    """Cordon a host, or one device of it, and work out where its claims could go."""
    await ledger.change(lambda fleet: maintenance.cordon(fleet, host_name, cordon, default_reason))
    host, snapshot = find_host(ledger.fleet, host_name), ledger.fleet.planning_snapshot()
    provider = find_device(host, cordon.device).uuid if cordon.device else None
    return await ledger.search(lambda _: drains.plan_drain(snapshot, [host_name], provider))


async def drain_hosts(ledger: Ledger, drain_request: Drain, default_reason: str) -> list[Relocation]:
    """Cordon the hosts in one change, so that no claim is sent from one of them to another."""
    await ledger.change(lambda fleet: maintenance.cordon_hosts(fleet, drain_request, default_reason))
    hosts, snapshot = (
        [find_host(ledger.fleet, name).name for name in drain_request.hosts],
        ledger.fleet.planning_snapshot(),
    )
    return await ledger.search(lambda _: drains.plan_drain(snapshot, hosts))
