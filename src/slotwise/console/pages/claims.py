"""These pages list claims, and show one claim with what can be done to it."""

import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter

import msgspec
from starlette.responses import Response

from slotwise.attach.attachments import attachment
from slotwise.console.request_context import ROWS, ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute, PageContent, redirect
from slotwise.console.urls import url
from slotwise.formats.claim_labels import labels_document, read_label_change
from slotwise.formats.ends import read_end
from slotwise.formats.fields import Field
from slotwise.formats.names import read_name
from slotwise.ledger import claims
from slotwise.ledger.claim_labels import relabel
from slotwise.ledger.extensions import set_end
from slotwise.ledger.replacements import replace_replicas
from slotwise.ledger.scheduling import Solve
from slotwise.model import limits
from slotwise.model.claim_changes import Replacement, Resize
from slotwise.model.claims import Claim
from slotwise.model.domains import DomainOptions
from slotwise.model.errors import BadInput, NotReady, Refused
from slotwise.model.events import EventQuery
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change
from slotwise.model.summaries import describe_replacements
from slotwise.model.transitions import CLAIM_STATES
from slotwise.planning.cluster_form import cluster_of
from slotwise.server import operations
from slotwise.server.http.roles import CLAIMANTS
from slotwise.state.fleet import Fleet
from slotwise.views.documents import claim_view, host_view_by_name
from slotwise.views.domains import domain_view
from slotwise.views.health import claim_states

_REPLICAS_PER_PAGE = 10
_EVENTS_SHOWN = 50


async def list_claims(context: ConsoleContext) -> PageContent:
    words, start = context.search_words, context.first_row
    state = context["state"].choice(CLAIM_STATES) if context["state"] else None

    def matches(fleet: Fleet, claim: Consumer) -> bool:
        return (
            context.may_see(claim.project)
            and (state is None or state in claim_states(fleet, claim))
            and (not words or all(word in f"{claim.project}/{claim.name}".lower() for word in words))
        )

    def page_values(fleet: Fleet) -> dict[str, object]:
        matching = sorted(
            filter(partial(matches, fleet), fleet.consumers.values()), key=attrgetter("project", "name")
        )
        rows = [_claim_row(fleet, claim) for claim in matching[start : start + ROWS]]
        return {"rows": rows, "total": len(matching), "start": start, "states": CLAIM_STATES}

    return PageContent("claims", await context.compute(page_values))


def _claim_row(fleet: Fleet, claim: Consumer) -> tuple[Consumer, tuple[str, ...], list[str], Counter[str]]:
    """Return the claim, its states, the names of its hosts, and how much it holds of each type or class."""
    amounts: Counter[str] = Counter()
    for allocation in claim.allocations:
        amounts[allocation.type or allocation.resource_class] += allocation.amount
    host_names = dict.fromkeys(fleet.host_name(allocation.provider) for allocation in claim.allocations)
    return claim, claim_states(fleet, claim), list(host_names), amounts


async def show_claim(
    context: ConsoleContext, problem: str | None = None, replacements: Sequence[str] = ()
) -> PageContent:
    """Show a claim, with the `problem` that refused a change, or the `replacements` that were just made."""
    consumer = claims.find_claim(context.fleet, context.project, context["name"].text())
    claim, start = claim_view(context.fleet, consumer), context.first_row // ROWS * _REPLICAS_PER_PAGE
    replicas = [*claim.replicas, *claim.destinations.values()]
    values = {
        "claim": claim,
        "unhealthy_devices": {(sick.host, sick.device) for sick in claim.sick_devices if sick.faults},
        "cluster": cluster_of(consumer),
        "replicas": [
            (replica, _attachment_texts(context.fleet, claim, replica.id))
            for replica in replicas[start : start + _REPLICAS_PER_PAGE]
        ],
        "start": start,
        "total": len(replicas),
        "page_size": _REPLICAS_PER_PAGE,
        "problem": problem,
        "replacements": replacements,
        "is_replacing": consumer.is_replacing,
        "typed_label": context.fields.get("label"),
        "typed_replicas": context.fields.get("replicas"),
        "typed_until": context.fields.get("until"),
    }
    events = await context.services.archive.latest_events(
        EventQuery(project=claim.project, claim=claim.name), _EVENTS_SHOWN
    )
    return PageContent(
        "claim",
        {**values, "events": [event for event in events if event.uuid == claim.uuid]},
        409 if problem else 200,
    )


async def act_on_claim(context: ConsoleContext) -> PageContent | Response:
    """Resize, repair, relabel or release a claim, or set its end, unless it has changed since shown."""
    project, name, etag = context.project, read_name(context["name"]), context["etag"].text()
    try:
        action = context["do"].choice(("resize", "release", "replace", "end", "relabel"))
        if action == "replace":
            return await show_claim(context, replacements=await _replace(context, project, name, etag))
        if action == "release":
            await operations.release_claim(context.ledger, project, name, etag)
            return redirect(url("claims"))
        if action == "end":
            await _set_end(context, project, name, etag)
            return redirect(url("claim", project=project, name=name))
        if action == "relabel":
            await _relabel(context, project, name, etag)
            return redirect(url("claim", project=project, name=name))
        new_size, now = Resize(context["replicas"].integer(1, limits.REPLICAS)), operations.now()

        def resize(fleet: Fleet, claim: Consumer, solve: Solve) -> Change:
            return claims.resize(fleet, claim, new_size, now, solve)

        await operations.alter_claim(context.ledger, project, name, etag, resize)
    except (Refused, BadInput) as error:
        return await show_claim(context, error.detail)
    return redirect(url("claim", project=project, name=name))


async def _set_end(context: ConsoleContext, project: str, name: str, etag: str) -> None:
    until, now = read_end(context["until"]), operations.now()
    await operations.alter_claim(
        context.ledger, project, name, etag, lambda fleet, claim, _: set_end(fleet, claim, until, now)
    )


async def _relabel(context: ConsoleContext, project: str, name: str, etag: str) -> None:
    labels = labels_document((context["label"].text(),), may_remove=True)
    change = read_label_change(Field({"labels": labels}, "the form"))
    await operations.alter_claim(
        context.ledger, project, name, etag, lambda _, claim, __: relabel(claim, change)
    )


async def _replace(context: ConsoleContext, project: str, name: str, etag: str) -> list[str]:
    """Replace a claim's replicas on sick devices, and say where each went."""
    before = claim_view(context.fleet, claims.find_claim(context.fleet, project, name))
    by_admin = context.caller.role == "admin"

    def replace(fleet: Fleet, claim: Consumer, solve: Solve) -> Change:
        return replace_replicas(fleet, claim, Replacement(), solve, by_admin=by_admin)

    return describe_replacements(
        before, await operations.alter_claim(context.ledger, project, name, etag, replace)
    )


def _attachment_texts(fleet: Fleet, claim: Claim, replica_id: int) -> dict[str, str]:
    """Return the texts that attach a replica, by title. A replica that is not ready has none."""
    try:
        attached = attachment(claim, replica_id, lambda host: host_view_by_name(fleet, host))
    except NotReady:
        return {}
    cdi_spec = (
        msgspec.json.format(msgspec.json.encode(attached.cdi), indent=2).decode() if attached.cdi else None
    )
    is_for_container = claim.request is not None and claim.request.attach == "container"
    texts: dict[str, str | None] = {}
    with suppress(Refused):  # A container's claim makes no VM, nor does one that lacks a unit.
        domain = domain_view(fleet, claim, DomainOptions(replica_id))
        texts = {"libvirt domain": domain.xml, "QEMU machine": shlex.join(domain.qemu)}
    texts |= {
        "libvirt XML": attached.libvirt,
        "QEMU arguments": shlex.join(attached.qemu),
        "CDI device": attached.cdi_device,
        "CDI spec": cdi_spec,
        "Why there is no CDI spec": attached.cdi_problem if is_for_container else None,
    }
    return {title: text.strip() for title, text in texts.items() if text}


ROUTES = (
    ConsoleRoute("GET", url("claims"), list_claims),
    ConsoleRoute("GET", url("claim"), show_claim),
    ConsoleRoute("POST", url("claim"), act_on_claim, CLAIMANTS),
)
