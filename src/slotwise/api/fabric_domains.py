"""This route lists the domains of the fabric."""

from itertools import islice

import msgspec

from slotwise.api.lists import PAGING, page_size
from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import NativeRoute
from slotwise.formats.fields import Field
from slotwise.model import limits
from slotwise.model.answers import Page
from slotwise.model.fabric_domains import DomainStatus, ShownPath
from slotwise.server.http.replies import Reply
from slotwise.server.http.roles import VIEWERS
from slotwise.views.fabrics import domain_status, find_domain, walk_domains

_QUERY = PAGING | {
    "within": "Only this domain and those in it. Repeat it for each level of its path, the widest first.",
    "depth": "Only so many levels below the fleet, or below `within`.",
}


async def list_fabric_domains(context: NativeContext) -> Reply:
    """List the fleet and the domains of its fabric, each before those in it, with their counts."""
    within = tuple(item.text() for item in context.query["within"].items(limits.LEVELS))
    depth = context.query["depth"].integer(0, limits.LEVELS, default=limits.LEVELS)
    after, size = _read_cursor(context.query["after"]), page_size(context)
    fleet = context.ledger.fleet.planning_snapshot()

    def fill_page() -> Page[DomainStatus]:
        domains = walk_domains(
            find_domain(fleet, fleet.hosts.levels, within, context.caller.project), depth, after
        )
        items = tuple(domain_status(fleet, domain) for domain in islice(domains, size))
        return Page(items, msgspec.json.encode(items[-1].path).decode() if next(domains, None) else None)

    return Reply(200, await context.ledger.run_in_worker(fill_page, brief=True))


def _read_cursor(after: Field) -> ShownPath | None:
    try:
        return msgspec.json.decode(str(after.value), type=ShownPath) if after else None
    except ValueError:
        raise after.error("is not a cursor. Send the `next` of the page before.") from None


ROUTES = (
    NativeRoute(
        "GET",
        "/v1/fabric/domains",
        list_fabric_domains,
        {200: "A page.", 404: "`within` names no domain."},
        None,
        Page[DomainStatus],
        _QUERY,
        roles=VIEWERS,
    ),
)
