"""Routes about claims, and about what would fit."""

from slotwise.api.native import lists
from slotwise.api.native.calls import CLAIMANTS, PROJECT, VIEWERS, WAIT, Call, Reply, Route
from slotwise.attach.attachments import attachment
from slotwise.commands.claims import find_claim
from slotwise.control import operations
from slotwise.documents.requests import read_plan, read_request
from slotwise.fleet.views import claim_view, status_of
from slotwise.model import limits
from slotwise.model.answers import Capacity, Page, PlanAnswer
from slotwise.model.claims import Attachment, Claim
from slotwise.model.requests import Plan, Request


async def put_claim(call: Call) -> Reply:
    """Claim devices. It is safe to send again."""
    claim, is_new = await operations.claim(
        call.ledger, call.project, call.name, await call.body(read_request)
    )
    return Reply(201 if is_new else 200, claim, claim.uuid)


async def get_claim(call: Call) -> Reply:
    """Show a claim. With `wait`, only once it has failed, or no agent is at work on it."""
    claim = await operations.settled(call.ledger, call.project, call.name, call.wait)
    return Reply(200, claim, claim.uuid)


async def get_attachment(call: Call) -> Reply:
    """The libvirt XML, QEMU arguments and CDI spec for one replica."""
    fleet, replica = call.ledger.fleet, call.query["replica"].integer(0, limits.REPLICAS, default=0)
    claim = claim_view(fleet, find_claim(fleet, call.project, call.name))
    return Reply(200, attachment(claim, replica, lambda host: status_of(fleet, host)))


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


_CLAIM = "/v1/claims/{name}"
_ABSENT = {404: "There is no such claim."}
_CLAIMED = {200: "The same request again.", 201: "Granted.", 409: "`no_fit`, `undecided` or `name_taken`"}

ROUTES = (
    Route(
        "GET",
        "/v1/claims",
        lists.list_claims,
        {200: "A page."},
        None,
        Page[Claim],
        lists.CLAIM_QUERY | PROJECT,
        roles=VIEWERS,
    ),
    Route("PUT", _CLAIM, put_claim, _CLAIMED, Request, Claim, PROJECT, roles=CLAIMANTS),
    Route(
        "GET", _CLAIM, get_claim, {200: "The claim."} | _ABSENT, None, Claim, PROJECT | WAIT, roles=VIEWERS
    ),
    Route(
        "DELETE",
        _CLAIM,
        release_claim,
        {204: "Released.", 412: "`wrong_uuid`"} | _ABSENT,
        query=PROJECT,
        headers={"If-Match": "Release it only if it has this uuid."},
        roles=CLAIMANTS,
    ),
    Route(
        "GET",
        f"{_CLAIM}/attachment",
        get_attachment,
        {200: "The text that attaches it.", 409: "`not_ready`"} | _ABSENT,
        reply=Attachment,
        query=PROJECT | {"replica": "Which replica, from 0."},
        roles=VIEWERS,
    ),
    Route("POST", "/v1/capacity", capacity, {200: "The count."}, Request, Capacity, PROJECT, roles=VIEWERS),
    Route("POST", "/v1/plan", plan, {200: "The answer."} | _ABSENT, Plan, PlanAnswer, PROJECT, roles=VIEWERS),
)
