"""These pages list hosts, and show one host with what can be done to it."""

from collections.abc import Callable
from functools import partial

from starlette.responses import Response

from slotwise.console.actions import Question, done, require_confirmation
from slotwise.console.host_diagram import counts_outside_nodes, lay_out_host
from slotwise.console.request_context import ROWS, ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute, PageContent
from slotwise.console.search import natural_order, searchable
from slotwise.console.urls import url
from slotwise.formats.faults import read_fault_source
from slotwise.formats.form_values import read_form_value
from slotwise.formats.maintenance import read_dedication
from slotwise.ledger import faults, maintenance
from slotwise.ledger.dedications import dedicate
from slotwise.ledger.hosts import find_device, find_host
from slotwise.model.hosts import Cordon, Dedication, Restoration
from slotwise.model.records.registry import Change
from slotwise.model.summaries import list_some
from slotwise.planning import drains
from slotwise.server import operations
from slotwise.server.http.roles import ADMINS
from slotwise.server.operations import now
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.interning import derived
from slotwise.views.counts import host_counts
from slotwise.views.documents import TROUBLES, host_view
from slotwise.views.fleet_totals import summarise_host
from slotwise.views.visibility import as_seen_by, visible_hosts

_HOST_STATES = ("silent", "cordoned", "dedicated", "managed", "kubernetes")
_DEVICE_TROUBLES = (*(trouble for trouble in TROUBLES if trouble != "cordoned"), "device_cordoned")
_FILTERS = ("needs_attention", *_HOST_STATES, *_DEVICE_TROUBLES)
_GRAVEST_FIRST = ("silent", *_DEVICE_TROUBLES[:-1], "cordoned", "device_cordoned", *_HOST_STATES[2:])


async def list_hosts(context: ConsoleContext) -> PageContent:
    search, first = context.search, natural_order(context["first"].optional_text() or "")
    state, start = context["state"].choice(_FILTERS) if context["state"] else None, context.first_row
    order, is_reversed = context["sort"].choice(("name", "use", "state")), context["reversed"].boolean()

    def is_in_state(fleet: Fleet, host: HostState) -> bool:
        if state == "needs_attention":
            return summarise_host(fleet, host).needs_attention
        return state is None or state in _states_and_troubles(fleet, host)

    def page_values(fleet: Fleet) -> dict[str, object]:
        matching = [
            host
            for host in visible_hosts(fleet, context.caller.project)
            if natural_order(host.name) >= first
            and is_in_state(fleet, host)
            and (not search or search.matches(_searchable_text(host)))
        ]
        matching.sort(key=lambda host: natural_order(host.name), reverse=is_reversed and order == "name")
        if order == "use":
            matching.sort(key=lambda host: summarise_host(fleet, host).in_use, reverse=is_reversed)
        elif order == "state":
            matching.sort(key=partial(_gravity, fleet), reverse=is_reversed)
        rows = [
            (host_view(host), summarise_host(fleet, host), _states_and_troubles(fleet, host))
            for host in matching[start : start + ROWS]
        ]
        return {"rows": rows, "total": len(matching)}

    values = {"start": start, "states": _FILTERS, "order": order, "is_reversed": is_reversed}
    return PageContent("hosts", await context.compute(page_values) | values)


@derived
def _searchable_text(host: HostState) -> str:
    devices = [device.provider for device in host.devices]
    traits = {*host.traits, *(trait for device in devices for trait in device.traits)}
    return searchable(
        {
            ("name", host.name),
            *host.attributes.items(),
            *(("trait", trait) for trait in traits),
            *(("class", count.resource_class) for count in host_counts(host)),
            *((key, device.attributes.get(key)) for device in devices for key in ("product", "serial")),
        }
    )


async def show_host(context: ConsoleContext) -> PageContent:
    """Show a host. After an admin has drained it, also show where its claims could go."""
    host, relocations = find_host(context.fleet, context["name"].text(), context.caller.project), None
    values = {
        "host": as_seen_by(host_view(host), context.caller.project),
        "states": _states_of(host),
        "own_counts": counts_outside_nodes(host),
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
    action = context["do"].choice(("cordon", "drain", "uncordon", "restore", "forget", "clear", "dedicate"))
    name, device = context["name"].text(), context["device"].optional_text()
    command, outcome = _read_action(context, action, name, device)
    await context.ledger.change(command)
    drain_query = {"drain": "yes", "device": device} if action == "drain" else {}
    return done(context, outcome, "host", name=name, **drain_query)


def _read_action(
    context: ConsoleContext, action: str, name: str, device: str | None
) -> tuple[Callable[[Fleet], Change], str]:
    """Return the command that a button stands for, and the words for having carried it out."""
    subject = f"{device} on {name}" if device else name
    if action == "dedicate":
        return _read_dedication(context, name)
    if action == "uncordon":
        return partial(
            maintenance.uncordon, name=name, device=device, now=operations.now()
        ), f"Uncordoned {subject}."
    if action in ("cordon", "drain"):
        cordon, default_reason = (
            Cordon(device, context["reason"].optional_text()),
            f"by {context.caller.name}",
        )
        return (
            lambda fleet: maintenance.cordon(fleet, name, cordon, default_reason),
            f"Cordoned {subject}. No claim has moved.",
        )
    device = context["device"].text()
    if action == "restore":
        return (
            partial(maintenance.restore, name=name, restoration=Restoration(device)),
            f"Ended the quarantine of {subject}. It is given out again once it has been cleaned.",
        )
    if action == "forget":
        return partial(faults.forget, host_name=name, device_id=device), f"Forgot {subject}."
    call, source = faults.FaultCall(name, now(), by_admin=True), read_fault_source(context["source"])
    return (
        lambda fleet: faults.clear_fault(fleet, call, device, source, force=True),
        f"Cleared the fault that {source} set for {subject}.",
    )


def _read_dedication(context: ConsoleContext, name: str) -> tuple[Callable[[Fleet], Change], str]:
    words = context.words_of("projects")
    projects = read_form_value(read_dedication, {"projects": words}, "Projects").projects if words else ()

    def command(fleet: Fleet) -> Change:
        if not projects and (owners := find_host(fleet, name).root_provider.management.dedicated_to):
            loss = f"You left the field empty, which ends its dedication to {list_some(owners)}."
            question = Question(
                f"Open {name} to every project?", {loss: ()}, "Open it", url("host", name=name)
            )
            require_confirmation(context, question)
        return dedicate(fleet, name, Dedication(projects))

    outcome = (
        f"Dedicated {name} to {list_some(projects)}." if projects else f"Opened {name} to every project."
    )
    return command, outcome


def _gravity(fleet: Fleet, host: HostState) -> int:
    """Return a sort key that puts the hosts in the worst trouble first."""
    return min(map(_GRAVEST_FIRST.index, _states_and_troubles(fleet, host)), default=len(_GRAVEST_FIRST))


def _states_and_troubles(fleet: Fleet, host: HostState) -> list[str]:
    """Return a host's own states, and then the troubles of its devices."""
    troubles = {state for _, state in summarise_host(fleet, host).troubles}
    if "cordoned" in troubles and any(device.provider.cordon for device in host.devices):
        troubles.add("device_cordoned")
    return [*_states_of(host), *(trouble for trouble in _DEVICE_TROUBLES if trouble in troubles)]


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
    ConsoleRoute("POST", url("host"), act_on_host, ADMINS, form_page=show_host),
)
