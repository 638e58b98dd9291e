"""Every /v1 route."""

import asyncio

from slotwise.api.bodies import read_body
from slotwise.api.native import lists
from slotwise.api.native.calls import Call, Reply, Route
from slotwise.attach.attachments import attachment
from slotwise.commands.claims import find_claim
from slotwise.commands.hosts import known_host
from slotwise.commands.placement import snapshots
from slotwise.control import operations
from slotwise.documents.hosts import read_host, read_label_change
from slotwise.documents.requests import read_plan, read_request
from slotwise.documents.snapshots import read_snapshot
from slotwise.fleet.views import claim_view, status_of
from slotwise.model import limits
from slotwise.model.answers import Capacity, DeviceStatus, HostStatus, Page, PlanAnswer
from slotwise.model.claims import Attachment, Claim
from slotwise.model.errors import BadInput
from slotwise.model.hosts import Host, LabelChange
from slotwise.model.placement import Snapshot
from slotwise.model.requests import Plan, Request


async def report_host(call: Call) -> Reply:
    """Report a host. This replaces its last report, but ends no claim and drops no label."""
    host = await call.body(read_host)
    if host.name != call.name:
        raise BadInput(f"the body: name: is {host.name!r}, but the path says {call.name!r}. Make them equal.")
    status, is_new = await operations.report_host(call.ledger, host)
    return Reply(201 if is_new else 200, status)


async def get_host(call: Call) -> Reply:
    """Show a host."""
    return Reply(200, status_of(call.ledger.fleet, known_host(call.ledger.fleet, call.host)))


async def label_host(call: Call) -> Reply:
    """Set or remove attributes and traits that survive reports."""
    return Reply(200, await operations.label_host(call.ledger, call.host, await call.body(read_label_change)))


async def remove_host(call: Call) -> Reply:
    """Remove a host on which nothing is held."""
    await operations.remove_host(call.ledger, call.host)
    return Reply(204)


async def put_claim(call: Call) -> Reply:
    """Claim devices. It is safe to send again."""
    claim, is_new = await operations.claim(
        call.ledger, call.project, call.name, await call.body(read_request)
    )
    return Reply(201 if is_new else 200, claim, claim.uuid)


async def get_claim(call: Call) -> Reply:
    """Show a claim."""
    claim = _claim(call)
    return Reply(200, claim, claim.uuid)


async def get_attachment(call: Call) -> Reply:
    """The libvirt XML, QEMU arguments and CDI spec for one replica."""
    return Reply(200, attachment(_claim(call), call.query["replica"].integer(0, limits.REPLICAS, default=0)))


async def release_claim(call: Call) -> Reply:
    """Release a claim."""
    uuid = call.http.headers.get("if-match", "*").strip().strip('"').lower()
    await operations.release(call.ledger, call.project, call.name, None if uuid == "*" else uuid)
    return Reply(204)


async def capacity(call: Call) -> Reply:
    """How many replicas of a request fit now."""
    return Reply(200, await operations.capacity(call.ledger, await call.body(read_request)))


async def plan(call: Call) -> Reply:
    """Whether several requests would fit together. Nothing is held."""
    return Reply(200, await operations.plan(call.ledger, call.project, await call.body(read_plan)))


async def export_placement(call: Call) -> Reply:
    """All that the ledger holds, as Placement sees it."""
    return Reply(200, snapshots.snapshot(call.ledger.fleet))


async def import_placement(call: Call) -> Reply:
    """Add all that a Placement service holds, or nothing."""
    copy = await asyncio.to_thread(read_snapshot, await read_body(call.http, limits.IMPORT_BYTES))
    await operations.restore(call.ledger, copy)
    return Reply(204)


def _claim(call: Call) -> Claim:
    return claim_view(call.ledger.fleet, find_claim(call.ledger.fleet, call.project, call.name))


_HOST, _CLAIM = "/v1/hosts/{name}", "/v1/claims/{name}"
_PROJECT = {"project": "The project; `default` if left out."}
_NO_HOST, _NO_CLAIM = {404: "There is no such host."}, {404: "There is no such claim."}
_PAGE = {200: "A page."}

ROUTES = (
    Route("GET", "/v1/hosts", lists.list_hosts, _PAGE, reply=Page[HostStatus], query=lists.HOST_QUERY),
    Route("PUT", _HOST, report_host, {200: "Replaced.", 201: "New.", 409: "`name_taken`"}, Host, HostStatus),
    Route("GET", _HOST, get_host, {200: "The host."} | _NO_HOST, reply=HostStatus),
    Route("DELETE", _HOST, remove_host, {204: "Removed.", 409: "`in_use`"} | _NO_HOST),
    Route("PATCH", f"{_HOST}/labels", label_host, {200: "The host."} | _NO_HOST, LabelChange, HostStatus),
    Route(
        "GET",
        "/v1/devices",
        lists.list_devices,
        _PAGE | _NO_HOST,
        reply=Page[DeviceStatus],
        query=lists.DEVICE_QUERY,
    ),
    Route(
        "GET", "/v1/claims", lists.list_claims, _PAGE, reply=Page[Claim], query=lists.CLAIM_QUERY | _PROJECT
    ),
    Route(
        "PUT",
        _CLAIM,
        put_claim,
        {200: "The same request again.", 201: "Granted.", 409: "`no_fit`, `undecided` or `name_taken`"},
        Request,
        Claim,
        _PROJECT,
    ),
    Route("GET", _CLAIM, get_claim, {200: "The claim."} | _NO_CLAIM, reply=Claim, query=_PROJECT),
    Route(
        "DELETE",
        _CLAIM,
        release_claim,
        {204: "Released.", 412: "`wrong_uuid`"} | _NO_CLAIM,
        query=_PROJECT,
        headers={"If-Match": "Release it only if it has this uuid."},
    ),
    Route(
        "GET",
        f"{_CLAIM}/attachment",
        get_attachment,
        {200: "The text that attaches it."} | _NO_CLAIM,
        reply=Attachment,
        query=_PROJECT | {"replica": "Which replica, from 0."},
    ),
    Route("POST", "/v1/capacity", capacity, {200: "The count."}, Request, Capacity, _PROJECT),
    Route("POST", "/v1/plan", plan, {200: "The answer."} | _NO_CLAIM, Plan, PlanAnswer, _PROJECT),
    Route("GET", "/v1/placement", export_placement, {200: "The snapshot."}, reply=Snapshot),
    Route("POST", "/v1/placement", import_placement, {204: "Added.", 409: "`name_taken`"}, Snapshot),
)
