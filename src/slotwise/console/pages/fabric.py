"""This page draws the fleet by the levels of its fabric, shows a claim's span there, and sets the levels."""

from collections import Counter
from collections.abc import Mapping
from functools import partial

from starlette.responses import Response

from slotwise.console.actions import done
from slotwise.console.fabric_diagram import lay_out_domain
from slotwise.console.request_context import ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute, PageContent
from slotwise.console.urls import url
from slotwise.formats.fabrics import read_levels
from slotwise.formats.form_values import read_form_value
from slotwise.ledger.claims import find_claim
from slotwise.ledger.fabrics import set_fabric
from slotwise.model.errors import BadInput
from slotwise.model.fabric_domains import ShownPath, domain_title
from slotwise.model.fabrics import Fabric, Levels, span_levels
from slotwise.model.records.consumers import Consumer
from slotwise.server.http.roles import ADMINS
from slotwise.state.fleet import Fleet
from slotwise.views.fabrics import DomainNode, find_domain, replicas_by_host, span_below, walk_domains


async def show_fabric(context: ConsoleContext) -> PageContent:
    """Draw one domain. With a claim, draw it by the levels at which that claim shows its span."""
    claim = find_claim(context.fleet, context.project, context["claim"].text()) if context["claim"] else None
    fleet_levels, start = context.fleet.hosts.levels, context.first_row
    levels = span_levels(claim.request if claim else None, fleet_levels)
    path = _read_path(context.fields, levels)
    replicas = replicas_by_host(context.fleet, claim) if claim else Counter()

    def drawing(fleet: Fleet) -> dict[str, object]:
        domain = find_domain(fleet, levels, path, context.caller.project)
        return {
            "outer": lay_out_domain(fleet, domain, replicas, start),
            "total": len(domain.hosts if domain.is_narrowest else domain.children),
            **(_span_values(domain, replicas) if claim else {}),
        }

    values = {
        "claim": claim,
        "levels": levels,
        "fleet_levels": fleet_levels,
        "ancestors": [
            (domain_title(levels[depth - 1], path[:depth]), path[:depth]) for depth in range(len(path))
        ],
        "domain_url": partial(_domain_url, levels, claim),
        "url_without_claim": _domain_url(levels, None, path if levels == fleet_levels else ()),
        "start": start,
    }
    return PageContent("fabric", values | await context.compute(drawing))


def _span_values(domain: DomainNode, replicas: Counter[str]) -> dict[str, object]:
    claim_hosts = [host for host in domain.hosts if host.name in replicas]
    return {
        "claim_hosts": len(claim_hosts),
        "span": span_below(domain, claim_hosts),
        "domain_counts": span_below(domain, domain.hosts),
        "some_lack_a_level": any(node.lacks_level for node in walk_domains(domain, len(domain.levels))),
    }


async def set_levels(context: ConsoleContext) -> Response:
    names = context.words_of("levels")
    if context["do"].choice(("set", "clear")) == "clear":
        names = []
    elif not names:
        raise BadInput("Name the levels, the widest first, such as: spine leaf")
    fabric = Fabric(read_form_value(read_levels, names, "The levels"))
    await context.ledger.change(lambda fleet: set_fabric(fleet, fabric))
    outcome = f"Set the levels to {', '.join(fabric.levels)}." if names else "Cleared the levels."
    return done(context, outcome, "fabric")


def _domain_url(levels: Levels, claim: Consumer | None, path: ShownPath) -> str:
    """Return the URL of a domain, which has `in.LEVEL=NAME` for each level, or at last `without=LEVEL`."""
    place = dict(
        ("without", level) if name is None else (f"in.{level}", name)
        for level, name in zip(levels, path, strict=False)
    )
    return url("fabric", project=claim and claim.project, claim=claim and claim.name, **place)


def _read_path(fields: Mapping[str, str], levels: Levels) -> ShownPath:
    path: ShownPath = ()
    for level in levels:
        if not (name := fields.get(f"in.{level}")):
            return (*path, None) if fields.get("without") == level else path
        path += (name,)
    return path


ROUTES = (
    ConsoleRoute("GET", url("fabric"), show_fabric),
    ConsoleRoute("POST", url("fabric"), set_levels, ADMINS, form_page=show_fabric),
)
