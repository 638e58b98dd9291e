"""These pages list claims, and show one claim."""

from collections import Counter
from collections.abc import Iterator

from slotwise.console.actions import digest_of
from slotwise.console.claim_history import history_of
from slotwise.console.losses import amounts_by_label
from slotwise.console.replica_attachments import attachment_panel
from slotwise.console.request_context import ROWS, ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute, PageContent
from slotwise.console.search import natural_order, searchable
from slotwise.console.urls import url
from slotwise.model.errors import NotFound
from slotwise.model.events import EventQuery
from slotwise.model.records.consumers import Consumer
from slotwise.model.transitions import CLAIM_STATES
from slotwise.planning.cluster_form import cluster_of, pools_of, stamp_of
from slotwise.state.fleet import Fleet
from slotwise.views.documents import claim_view
from slotwise.views.health import claim_states

_REPLICAS_PER_PAGE = 10
_EVENTS_READ = 200
_OWN_KEYS = ("name", "project", "cluster", "path", "class", "type", "host")


async def list_claims(context: ConsoleContext) -> PageContent:
    search, start = context.search, context.first_row
    state = context["state"].choice(CLAIM_STATES) if context["state"] else None

    def matches(fleet: Fleet, claim: Consumer) -> bool:
        return (
            context.may_see(claim.project)
            and (state is None or state in claim_states(fleet, claim))
            and (not search or search.matches(searchable(set(_facts_of(fleet, claim)))))
        )

    def page_values(fleet: Fleet) -> dict[str, object]:
        matching = sorted(
            (claim for claim in fleet.consumers.values() if matches(fleet, claim)),
            key=lambda claim: (natural_order(claim.project), natural_order(claim.name)),
        )
        rows = [_claim_row(fleet, claim) for claim in matching[start : start + ROWS]]
        return {"rows": rows, "total": len(matching), "start": start, "states": CLAIM_STATES}

    return PageContent("claims", await context.compute(page_values))


def _facts_of(fleet: Fleet, claim: Consumer) -> Iterator[tuple[str, str | None]]:
    """Yield what a claim is found by. A label cannot pass for one of the list's own keys."""
    yield from (("name", claim.name), ("project", claim.project), ("cluster", cluster_of(claim)))
    yield "path", f"{claim.project}/{claim.name}"
    for key, value in claim.labels.items():
        yield f"label:{key}", value
        if key.lower() not in _OWN_KEYS:
            yield key, value
    for need in claim.request.needs.values() if claim.request else ():
        yield from (("class", need.resource_class), ("type", need.type))
    for allocation in claim.allocations:
        yield from (("class", allocation.resource_class), ("type", allocation.type))
        yield "host", fleet.host_name(allocation.provider)


def _claim_row(fleet: Fleet, claim: Consumer) -> tuple[Consumer, tuple[str, ...], list[str], Counter[str]]:
    """Return the claim, its states, the names of its hosts, and how much it holds of each type or class."""
    host_names = dict.fromkeys(fleet.host_name(allocation.provider) for allocation in claim.allocations)
    return claim, claim_states(fleet, claim), list(host_names), amounts_by_label(claim.allocations)


def digest_of_claim(claim: Consumer) -> str:
    """Return a text that differs once a claim has changed in a way that bears on its page's forms.

    Its ETag would also differ after each renewal, and so refuse someone who takes time over a question.
    """
    lifetime = claim.lifetime
    return digest_of((stamp_of(claim), claim.request, claim.share_ids, lifetime.until, lifetime.lapsed))


async def show_claim(context: ConsoleContext) -> PageContent:
    fleet, project, name = context.fleet, context.project, context["name"].text()
    if (consumer := fleet.claims.get((project, name))) is None:
        raise NotFound(f"There is no claim {name!r} in project {project!r}. It may have been released.")
    claim, start = claim_view(fleet, consumer), context.first_row // ROWS * _REPLICAS_PER_PAGE
    replicas, cluster = [*claim.replicas, *claim.destinations.values()], cluster_of(consumer)
    values = {
        "claim": claim,
        "claim_digest": digest_of_claim(consumer),
        "unhealthy_devices": {(sick.host, sick.device) for sick in claim.sick_devices if sick.faults},
        "cluster": cluster,
        "pools": len(pools_of(fleet, project, cluster)) if cluster != name else 0,
        "replicas": [
            (replica, attachment_panel(fleet, claim, replica))
            for replica in replicas[start : start + _REPLICAS_PER_PAGE]
        ],
        "start": start,
        "total": len(replicas),
        "page_size": _REPLICAS_PER_PAGE,
        "is_replacing": consumer.is_replacing,
    }
    events = await context.services.archive.latest_events(
        EventQuery(project=project, claim=name), _EVENTS_READ
    )
    history = list(history_of(event for event in events if event.uuid == claim.uuid))
    return PageContent("claim", values | {"history": history})


ROUTES = (
    ConsoleRoute("GET", url("claims"), list_claims),
    ConsoleRoute("GET", url("claim"), show_claim),
)
