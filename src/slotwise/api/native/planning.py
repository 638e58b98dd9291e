"""Routes about what would fit."""

import asyncio
from typing import Any

from slotwise.api.native.calls import PROJECT, READERS, VIEWERS, Call, Reply, Route
from slotwise.api.native.hosts import HOST
from slotwise.commands.sandbox import copy_of
from slotwise.control import inquiries
from slotwise.documents.requests import read_plan, read_request
from slotwise.documents.service import read_cordon
from slotwise.model.answers import Capacity, PlanAnswer
from slotwise.model.hosts import Cordon
from slotwise.model.requests import Plan, Request
from slotwise.model.sharing import Fixes, Relocation


async def capacity(call: Call) -> Reply:
    """How many replicas of a request fit now."""
    request = await call.whole(await call.body(read_request))
    return Reply(200, await inquiries.capacity(call.ledger, call.project, request))


async def plan(call: Call) -> Reply:
    """Where several requests would fit together, or what is short. Nothing is held."""
    wanted = await call.body(read_plan)
    requests = tuple([await call.whole(request) for request in wanted.requests])
    return Reply(200, await inquiries.plan(call.ledger, call.project, Plan(requests, wanted.without)))


async def fixes(call: Call) -> Reply:
    """The smallest changes after which a request would be granted."""
    request = await call.whole(await call.body(read_request))
    return Reply(200, await inquiries.fixes(call.ledger, call.project, request, call.caller.project))


async def drain(call: Call) -> Reply:
    """Cordon a host or a device, and say where each of its claims could go. None is moved."""
    wish = await call.body(read_cordon)
    wish = Cordon(wish.device, wish.reason or f"drained by {call.caller.name}")
    return Reply(200, await inquiries.drain(call.ledger, call.host, wish))


async def export_fleet(call: Call) -> Reply:
    """Hosts, claims, quotas and profiles, for `slotwise plan --fleet`. The records in it are not an API."""
    return Reply(200, await asyncio.to_thread(copy_of, call.ledger.fleet.copy()))


def _answer(text: str) -> dict[int, str]:
    return {200: text, 404: "Something that it names does not exist."}


ROUTES = (
    Route("POST", "/v1/capacity", capacity, _answer("The count."), Request, Capacity, PROJECT, roles=VIEWERS),
    Route("POST", "/v1/plan", plan, _answer("The answer."), Plan, PlanAnswer, PROJECT, roles=VIEWERS),
    Route("POST", "/v1/fixes", fixes, _answer("The fixes."), Request, Fixes, PROJECT, roles=VIEWERS),
    Route("POST", f"{HOST}/drain", drain, _answer("Each claim."), Cordon, list[Relocation]),
    Route("GET", "/v1/fleet", export_fleet, {200: "The copy."}, reply=dict[str, Any], roles=READERS),
)
