"""These routes make, show, change and release claims."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from slotwise.api import lists
from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import PROJECT_PARAMETER, WAIT_PARAMETER, NativeHandler, NativeRoute
from slotwise.attach.attachments import attachment
from slotwise.formats.claim_changes import read_batch, read_move, read_replacement, read_resize
from slotwise.formats.claim_labels import read_label_change
from slotwise.formats.domains import read_domain_options
from slotwise.formats.ends import read_new_end
from slotwise.ledger import moves
from slotwise.ledger.claim_labels import relabel
from slotwise.ledger.claims import find_claim, resize
from slotwise.ledger.extensions import set_end
from slotwise.ledger.leases import renew
from slotwise.ledger.replacements import replace_replicas
from slotwise.ledger.scheduling import Solve
from slotwise.model import limits
from slotwise.model.answers import Page
from slotwise.model.claim_changes import Batch, ClaimLabelChange, Move, NewEnd, Replacement, Resize
from slotwise.model.claims import Attachment, Claim
from slotwise.model.domains import Domain, DomainOptions
from slotwise.model.errors import BadInput
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change
from slotwise.model.requests import Request
from slotwise.server import operations
from slotwise.server.claim_views import describe_claim, describe_claims
from slotwise.server.http.replies import Reply
from slotwise.server.http.roles import CLAIMANTS, VIEWERS
from slotwise.state.fleet import Fleet
from slotwise.views.documents import claim_view, host_view_by_name
from slotwise.views.domains import domain_view


async def put_claim(context: NativeContext) -> Reply:
    """Claim devices. It is safe to send again."""
    request = await context.parse_request()
    claim, is_new = await operations.create_claim(
        context.ledger, context.project, context.name, request, context.resolve_request
    )
    return Reply(202 if claim.state == "waiting" else 201 if is_new else 200, claim, _etag_header(claim))


async def commit_batch(context: NativeContext) -> Reply:
    """Claim, resize and release several claims: all of it, or nothing."""
    batch = await context.parse_body(read_batch)
    return Reply(
        200,
        await operations.commit_batch(
            context.ledger, context.project, batch, partial(resolve_batch, context)
        ),
    )


def resolve_batch(context: NativeContext, fleet: Fleet, batch: Batch) -> Batch:
    """Fill in the batch's profiles, and check its priorities, its size and that nothing in it would queue."""
    requests = {name: context.resolve_request(fleet, request) for name, request in batch.claims.items()}
    if sum(request.replicas * len(request.needs) for request in requests.values()) > limits.NEEDS_IN_A_BATCH:
        raise BadInput(
            f"the body: claims: their replicas have over {limits.NEEDS_IN_A_BATCH:,} needs together. "
            "Split the batch."
        )
    for name, request in requests.items():
        if request.queue and (context.project, name) not in fleet.claims:
            raise BadInput(
                f"the body: claims.{name}: asks to queue, but a batch cannot wait. Claim it by itself."
            )
    return replace(batch, claims=requests)


async def get_claim(context: NativeContext) -> Reply:
    """Show a claim. With `wait`, only once it has failed, or waits for neither room nor agents."""
    claim = await (
        operations.wait_until_settled(context.ledger, context.project, context.name, context.wait_seconds)
        if context.wait_seconds
        else describe_claim(context.ledger, context.project, context.name)
    )
    return Reply(200, claim, _etag_header(claim))


async def get_attachment(context: NativeContext) -> Reply:
    """The libvirt XML, QEMU arguments and CDI spec for one replica."""
    replica = context.query["replica"].integer(0, limits.AMOUNT) if context.query["replica"] else None
    claim = find_claim(context.ledger.fleet, context.project, context.name)

    def describe(fleet: Fleet) -> Attachment:
        return attachment(claim_view(fleet, claim), replica, lambda host: host_view_by_name(fleet, host))

    return Reply(200, await describe_claims(context.ledger, [claim], describe))


async def build_domain(context: NativeContext) -> Reply:
    """A whole VM for one replica: a libvirt domain, new or merged into the caller's, and QEMU's arguments."""
    options = await context.parse_body(read_domain_options)
    fleet = context.ledger.fleet.planning_snapshot()
    claim = find_claim(context.ledger.fleet, context.project, context.name)

    def describe() -> Domain:
        return domain_view(fleet, claim_view(fleet, claim), options)

    return Reply(200, await context.ledger.run_in_worker(describe, brief=True))


async def release_claim(context: NativeContext) -> Reply:
    """Release a claim."""
    await operations.release_claim(context.ledger, context.project, context.name, context.if_match)
    return Reply(204)


async def resize_claim(context: NativeContext) -> Reply:
    """Change a claim's number of replicas. Those that stay keep their devices."""
    new_size, now = await context.parse_body(read_resize), operations.now()
    return await _alter_claim(context, lambda fleet, claim, solve: resize(fleet, claim, new_size, now, solve))


async def start_move(context: NativeContext) -> Reply:
    """Hold a destination for replicas, beside what they have."""
    move, by_admin = await context.parse_body(read_move), context.caller.role == "admin"
    return await _alter_claim(
        context, lambda fleet, claim, solve: moves.start(fleet, claim, move, solve, by_admin=by_admin)
    )


async def confirm_move(context: NativeContext) -> Reply:
    """Keep the destination, and release the source."""
    return await _alter_claim(context, lambda _, claim, __: moves.finish(claim, confirm=True))


async def revert_move(context: NativeContext) -> Reply:
    """Keep the source, and release the destination."""
    return await _alter_claim(context, lambda _, claim, __: moves.finish(claim, confirm=False))


async def start_replacement(context: NativeContext) -> Reply:
    """Swap the replicas on sick devices for spares, or for the nearest sound ones. They keep their ranks."""
    replacement, by_admin = await context.parse_body(read_replacement), context.caller.role == "admin"
    return await _alter_claim(
        context,
        lambda fleet, claim, solve: replace_replicas(fleet, claim, replacement, solve, by_admin=by_admin),
    )


async def renew_claim(context: NativeContext) -> Reply:
    """Start a claim's lease afresh."""
    now = operations.now()
    return await _alter_claim(context, lambda _, claim, __: renew(claim, now))


async def set_claim_end(context: NativeContext) -> Reply:
    """Extend or shorten a claim, within its project's longest duration."""
    new_end, now = await context.parse_body(read_new_end), operations.now()
    return await _alter_claim(context, lambda fleet, claim, _: set_end(fleet, claim, new_end.until, now))


async def relabel_claim(context: NativeContext) -> Reply:
    """Set or remove labels. What the claim has used so far stays under the old ones."""
    change = await context.parse_body(read_label_change)
    return await _alter_claim(context, lambda _, claim, __: relabel(claim, change))


async def _alter_claim(context: NativeContext, command: Callable[[Fleet, Consumer, Solve], Change]) -> Reply:
    claim = await operations.alter_claim(
        context.ledger, context.project, context.name, context.if_match, command
    )
    return Reply(200, claim, _etag_header(claim))


def _etag_header(claim: Claim) -> dict[str, str]:
    return {"ETag": f'"{claim.etag}"'} if claim.etag else {}


def _alteration_route(
    method: str, path_suffix: str, handler: NativeHandler, body_type: object = None
) -> NativeRoute:
    """Declare a route that changes one claim, and answers with the claim."""
    statuses = {
        200: "The claim.",
        409: "Refused. Nothing has changed.",
        412: "`changed` or `wrong_uuid`",
    } | _NOT_FOUND
    return NativeRoute(
        method,
        _CLAIM_PATH + path_suffix,
        handler,
        statuses,
        body_type,
        Claim,
        PROJECT_PARAMETER,
        _IF_MATCH,
        CLAIMANTS,
    )


_IF_MATCH = {"If-Match": "Only if the claim has this ETag, or this uuid."}
_CLAIM_PATH = "/v1/claims/{name}"
_NOT_FOUND = {404: "There is no such claim."}
_REFUSAL_CODES = "`no_fit`, `undecided`, `over_quota` or `name_taken`"
_PUT_STATUSES = {
    200: "The same request again.",
    201: "Granted.",
    202: "Waiting.",
    404: "There is no such profile, or a repeat's claim has been released.",
    409: _REFUSAL_CODES,
}

ROUTES = (
    NativeRoute(
        "GET",
        "/v1/claims",
        lists.list_claims,
        {200: "A page."},
        None,
        Page[Claim],
        lists.CLAIM_QUERY | PROJECT_PARAMETER,
        roles=VIEWERS,
    ),
    NativeRoute(
        "PUT", _CLAIM_PATH, put_claim, _PUT_STATUSES, Request, Claim, PROJECT_PARAMETER, roles=CLAIMANTS
    ),
    NativeRoute(
        "GET",
        _CLAIM_PATH,
        get_claim,
        {200: "The claim."} | _NOT_FOUND,
        None,
        Claim,
        PROJECT_PARAMETER | WAIT_PARAMETER,
        roles=VIEWERS,
    ),
    NativeRoute(
        "DELETE",
        _CLAIM_PATH,
        release_claim,
        {204: "Released.", 412: "`changed` or `wrong_uuid`"} | _NOT_FOUND,
        query=PROJECT_PARAMETER,
        headers=_IF_MATCH,
        roles=CLAIMANTS,
    ),
    NativeRoute(
        "GET",
        f"{_CLAIM_PATH}/attachment",
        get_attachment,
        {200: "The text that attaches it.", 409: "`not_ready`"} | _NOT_FOUND,
        reply_type=Attachment,
        query=PROJECT_PARAMETER | {"replica": "The replica's id. Default: the first."},
        roles=VIEWERS,
    ),
    NativeRoute(
        "POST",
        f"{_CLAIM_PATH}/domain",
        build_domain,
        {200: "The VM. Nothing has changed.", 409: "`not_ready` or `refused`"} | _NOT_FOUND,
        DomainOptions,
        Domain,
        PROJECT_PARAMETER,
        roles=VIEWERS,
        is_read_only=True,
    ),
    _alteration_route("PATCH", "", resize_claim, Resize),
    _alteration_route("PATCH", "/labels", relabel_claim, ClaimLabelChange),
    _alteration_route("POST", "/move", start_move, Move),
    _alteration_route("POST", "/move/confirmation", confirm_move),
    _alteration_route("DELETE", "/move", revert_move),
    _alteration_route("POST", "/replacement", start_replacement, Replacement),
    _alteration_route("POST", "/renewal", renew_claim),
    _alteration_route("PUT", "/end", set_claim_end, NewEnd),
    NativeRoute(
        "POST",
        "/v1/batch",
        commit_batch,
        {200: "The claims.", 409: _REFUSAL_CODES, 412: "`changed`"} | _NOT_FOUND,
        Batch,
        list[Claim],
        PROJECT_PARAMETER,
        roles=CLAIMANTS,
    ),
)
