"""Questions that hold nothing. What takes long runs beside the event loop."""

from functools import partial

from slotwise.commands import advice, claims, service
from slotwise.commands.hosts import find_device, rooted_host
from slotwise.commands.plans import capacity_question, counted, plan_answer, plan_question
from slotwise.control.ledger import Ledger
from slotwise.model.answers import Capacity, PlanAnswer
from slotwise.model.hosts import Cordon
from slotwise.model.requests import Plan, Request
from slotwise.model.sharing import Fixes, Relocation
from slotwise.scheduler import decisions


async def capacity(ledger: Ledger, project: str, request: Request) -> Capacity:
    count = partial(counted, capacity_question(ledger.fleet, project, request))
    brief = count(ledger.fleet.hosts, decisions.QUICK)
    return brief if brief.exact else await ledger.search(count)


async def plan(ledger: Ledger, project: str, wanted: Plan) -> PlanAnswer:
    without = [claims.find_claim(ledger.fleet, project, name) for name in dict.fromkeys(wanted.without)]
    ask = partial(plan_answer, plan_question(ledger.fleet, project, wanted.requests, without))
    brief = ask(ledger.fleet.hosts, decisions.QUICK)
    return brief if brief.fits is not None else await ledger.search(ask)


async def fixes(ledger: Ledger, project: str, request: Request, only_project: str | None) -> Fixes:
    outlook, question = ledger.fleet.outlook(), plan_question(ledger.fleet, project, [request])
    return await ledger.search(lambda _: advice.fixes(outlook, question, only_project))


async def drain(ledger: Ledger, name: str, wish: Cordon) -> list[Relocation]:
    await ledger.change(lambda fleet: service.cordon(fleet, name, wish.device, wish.reason))
    host, outlook = rooted_host(ledger.fleet, name), ledger.fleet.outlook()
    provider = find_device(host, wish.device).uuid if wish.device else None
    return await ledger.search(lambda _: advice.drain(outlook, name, provider))
