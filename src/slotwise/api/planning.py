"""These routes ask what would fit, and plan drains."""

from datetime import datetime
from typing import Any
from uuid import uuid4

from slotwise.api.claims import resolve_batch
from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import HOST_PATH, PROJECT_PARAMETER, NativeHandler, NativeRoute
from slotwise.formats.claim_changes import read_batch
from slotwise.formats.ends import read_start
from slotwise.formats.maintenance import read_cordon, read_drain
from slotwise.formats.requests import read_plan
from slotwise.ledger.addresses import AddressPicker, why_too_few_addresses
from slotwise.ledger.allowances import admit_request
from slotwise.ledger.claim_edits import give_addresses
from slotwise.ledger.claims import diff_batch, find_claim
from slotwise.ledger.time_spans import admit_start
from slotwise.model.answers import Capacity, PlanAnswer
from slotwise.model.claim_changes import Batch, Relocation
from slotwise.model.fixes import Fixes
from slotwise.model.hosts import Cordon, Drain
from slotwise.model.requests import Plan, Request
from slotwise.planning.fixes.search import as_batch
from slotwise.planning.fleet_export import build_fleet_export
from slotwise.server import planning_queries
from slotwise.server.http.replies import Reply
from slotwise.server.http.roles import READERS, VIEWERS
from slotwise.server.operations import now


async def capacity(context: NativeContext) -> Reply:
    """How many replicas of a request fit now, or at a later time."""
    request = _as_new_claim(context, await context.parse_request())
    room = await planning_queries.capacity(context.ledger, context.project, request, _asked_time(context))
    addressed = AddressPicker(context.ledger.fleet, context.project).count_replicas(request, room.fits)
    return Reply(200, Capacity(addressed, exact=True) if addressed < room.fits else room)


async def plan(context: NativeContext) -> Reply:
    """Where several requests would fit together, or what is short. Nothing is held."""
    unresolved = await context.parse_body(read_plan)
    fleet, requests = (
        context.ledger.fleet,
        tuple(_as_new_claim(context, each) for each in unresolved.requests),
    )
    without = [find_claim(fleet, context.project, name) for name in unresolved.without]
    if refusal := why_too_few_addresses(fleet, context.project, requests, without):
        return Reply(200, PlanAnswer(False, detail=refusal.detail))
    return Reply(
        200,
        await planning_queries.plan(
            context.ledger, context.project, Plan(requests, unresolved.without), _asked_time(context)
        ),
    )


async def fixes(context: NativeContext) -> Reply:
    """The smallest changes after which a request would be granted."""
    request = await context.parse_request()
    _require_may_be_granted(context, as_batch(context.resolve_request(context.ledger.fleet, request)))
    # A member's token has a project, and its holder must not be shown other projects' claims.
    found = await planning_queries.fixes(
        context.ledger, context.project, as_batch(request), only_project=context.caller.project
    )
    return Reply(200, found)


async def batch_fixes(context: NativeContext) -> Reply:
    """The smallest changes after which a whole batch would be granted. A resize is a batch of one claim."""
    batch = await context.parse_body(read_batch)
    _require_may_be_granted(context, resolve_batch(context, context.ledger.fleet, batch))
    return Reply(
        200, await planning_queries.fixes(context.ledger, context.project, batch, context.caller.project)
    )


async def drain(context: NativeContext) -> Reply:
    """Cordon a host or a device, and say where each of its claims could go. None is moved."""
    cordon = await context.parse_body(read_cordon)
    return Reply(
        200,
        await planning_queries.drain(
            context.ledger, context.host_name, cordon, f"drained by {context.caller.name}"
        ),
    )


async def drain_hosts(context: NativeContext) -> Reply:
    """Cordon several hosts, and say where all their claims could go together. None is moved."""
    requested = await context.parse_body(read_drain)
    return Reply(
        200,
        await planning_queries.drain_hosts(context.ledger, requested, f"drained by {context.caller.name}"),
    )


async def export_fleet(context: NativeContext) -> Reply:
    """Hosts, claims, quotas and profiles, for `slotwise plan --fleet`. The records in it are not an API."""
    finish_copy = context.ledger.fleet.begin_copy()
    return Reply(200, await context.ledger.run_in_worker(lambda: build_fleet_export(finish_copy())))


def _asked_time(context: NativeContext) -> datetime | None:
    """Return the later time that a question is about, or None if it is about now."""
    if not context.query["at"]:
        return None
    asked_at = now()
    return at if (at := admit_start("at", read_start(context.query["at"]), asked_at)) > asked_at else None


def _as_new_claim(context: NativeContext, request: Request) -> Request:
    """Return a request as a new claim would have it, or raise what would forbid that claim."""
    fleet = context.ledger.fleet
    request = context.resolve_request(fleet, request)
    return admit_request(fleet, context.project, request)


def _require_may_be_granted(context: NativeContext, batch: Batch) -> None:
    """Raise the refusals that no fix removes, such as one for an address that is taken."""
    fleet = context.ledger.fleet
    give_addresses(fleet, context.project, *diff_batch(fleet, context.project, batch, uuid4(), now()))


def _statuses(success_description: str) -> dict[int, str]:
    return {200: success_description, 404: "Something that it names does not exist."}


def _question_route(
    path: str,
    handler: NativeHandler,
    success_description: str,
    body_type: object,
    reply_type: object,
    query: dict[str, str] = PROJECT_PARAMETER,
) -> NativeRoute:
    """Declare a POST that changes nothing, and that every viewer may call."""
    return NativeRoute(
        "POST",
        path,
        handler,
        _statuses(success_description),
        body_type,
        reply_type,
        query,
        roles=VIEWERS,
        is_read_only=True,
    )


_TIMED_QUERY = PROJECT_PARAMETER | {"at": "Ask about this time: as in RFC 3339, or like `+2h`."}

ROUTES = (
    _question_route("/v1/capacity", capacity, "The count.", Request, Capacity, _TIMED_QUERY),
    _question_route("/v1/plan", plan, "The answer.", Plan, PlanAnswer, _TIMED_QUERY),
    _question_route("/v1/fixes", fixes, "The fixes.", Request, Fixes),
    _question_route("/v1/batch/fixes", batch_fixes, "The fixes.", Batch, Fixes),
    NativeRoute("POST", f"{HOST_PATH}/drain", drain, _statuses("Each claim."), Cordon, list[Relocation]),
    NativeRoute("POST", "/v1/drain", drain_hosts, _statuses("Each claim."), Drain, list[Relocation]),
    NativeRoute(
        "GET", "/v1/fleet", export_fleet, {200: "The copy."}, reply_type=dict[str, Any], roles=READERS
    ),
)
