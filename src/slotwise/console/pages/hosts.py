"""These pages list hosts, and show one host with what can be done to it."""

from functools import partial

from starlette.responses import Response

from slotwise.console.host_diagram import lay_out_host
from slotwise.console.request_context import ROWS, ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute, PageContent, redirect
from slotwise.console.urls import url
from slotwise.formats.faults import read_fault_source
from slotwise.formats.fields import Field
from slotwise.formats.maintenance import read_dedication
from slotwise.ledger import faults, maintenance
from slotwise.ledger.dedications import dedicate
from slotwise.ledger.hosts import find_device, find_host
from slotwise.model.hosts import Cordon, Dedication, Restoration
from slotwise.planning import drains
from slotwise.server.http.roles import ADMINS
from slotwise.server.operations import now
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.views.documents import host_view
from slotwise.views.fleet_totals import summarise_host
from slotwise.views.visibility import as_seen_by, visible_hosts

_HOST_STATES = ("silent", "cordoned", "dedicated", "managed", "kubernetes")


async def list_hosts(context: ConsoleContext) -> PageContent:
    words, first_name = context.search_words, context["first"].optional_text() or ""
    state, start = context["state"].choice(_HOST_STATES) if context["state"] else None, context.first_row

    def matches(host: HostState) -> bool:
        if host.name < first_name or (state and state not in _states_of(host)):
            return False
        text = " ".join((*host.traits, *map("=".join, host.attributes.items()))).lower() if words else ""
        return all(word in text for word in words)

    def page_values(fleet: Fleet) -> dict[str, object]:
        matching = sorted(
            filter(matches, visible_hosts(fleet, context.caller.project)), key=lambda host: host.name
        )
        rows = [
            (host_view(host), summarise_host(fleet, host), _states_of(host))
            for host in matching[start : start + ROWS]
        ]
        return {"rows": rows, "total": len(matching), "start": start, "states": _HOST_STATES}

    return PageContent("hosts", await context.compute(page_values))


async def show_host(context: ConsoleContext) -> PageContent:
    """Show a host. After an admin has drained it, also show where its claims could go."""
    host, relocations = find_host(context.fleet, context["name"].text(), context.caller.project), None
    values = {
        "host": as_seen_by(host_view(host), context.caller.project),
        "states": _states_of(host),
        "has_kubernetes": any(
            device.provider.kubernetes.allocator == "kubernetes" for device in host.devices
        ),
        "numa_boxes": lay_out_host(context.fleet, host, context.may_see),
    }
    if context["drain"] and context.caller.role == "admin":
        device = find_device(host, context["device"].text()) if context["device"] else None
        if host.root_provider.cordon or (device and device.cordon):
            relocations = await context.compute(
                partial(drains.plan_drain, hosts=[host.name], provider=device.uuid if device else None)
            )
    return PageContent("host", {**values, "relocations": relocations})


async def act_on_host(context: ConsoleContext) -> Response:
    name, device = context["name"].text(), context["device"].optional_text()
    action = context["do"].choice(("cordon", "drain", "uncordon", "restore", "forget", "clear", "dedicate"))
    if action == "dedicate":
        projects = (context["projects"].optional_text() or "").replace(",", " ").split()
        dedication = (
            read_dedication(Field({"projects": projects}, "the form")) if projects else Dedication(())
        )
        await context.ledger.change(partial(dedicate, name=name, dedication=dedication))
    elif action == "restore":
        await context.ledger.change(
            partial(maintenance.restore, name=name, restoration=Restoration(context["device"].text()))
        )
    elif action == "forget":
        await context.ledger.change(
            partial(faults.forget, host_name=name, device_id=context["device"].text())
        )
    elif action == "clear":
        call, source = faults.FaultCall(name, now(), by_admin=True), read_fault_source(context["source"])
        await context.ledger.change(
            lambda fleet: faults.clear_fault(fleet, call, context["device"].text(), source, force=True)
        )
    elif action == "uncordon":
        await context.ledger.change(partial(maintenance.uncordon, name=name, device=device))
    else:
        await context.ledger.change(
            lambda fleet: maintenance.cordon(fleet, name, Cordon(device), f"by {context.caller.name}")
        )
    return redirect(
        url("host", name=name, drain="yes", device=device) if action == "drain" else url("host", name=name)
    )


def _states_of(host: HostState) -> list[str]:
    root = host.root_provider
    applies = {
        "silent": root.management.agent == "silent",
        "cordoned": bool(root.cordon),
        "dedicated": bool(root.management.dedicated_to),
        "managed": root.management.managed,
        "kubernetes": root.kubernetes.allocator == "kubernetes",
    }
    return [state for state in _HOST_STATES if applies[state]]


ROUTES = (
    ConsoleRoute("GET", url("hosts"), list_hosts),
    ConsoleRoute("GET", url("host"), show_host),
    ConsoleRoute("POST", url("host"), act_on_host, ADMINS),
)
