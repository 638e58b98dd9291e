"""This page shows the fleet at a glance: its capacity, what needs attention, and a map of its hosts."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from slotwise.console.rendering import display_order
from slotwise.console.request_context import ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute, PageContent
from slotwise.console.search import natural_order
from slotwise.console.urls import url
from slotwise.model.answers import Count
from slotwise.model.records.consumers import Consumer
from slotwise.model.summaries import list_some
from slotwise.planning.blockages import find_lapsed_blockers, find_stuck_claims
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.views.fleet_totals import TROUBLES_NEEDING_ATTENTION, Offering, summarise_host, total_fleet
from slotwise.views.health import claims_on_sick_devices
from slotwise.views.visibility import visible_hosts

_MAX_SQUARES = 400
_MAX_EXAMPLES = 3


class ClassCounts(NamedTuple):
    """The count of a class, and those of its types and products."""

    total: Count
    by_type: list[tuple[Offering, Count]]


class MapSquare(NamedTuple):
    """One host, or several that are next to each other by name."""

    label: str
    link: str
    fraction_in_use: float
    needs_attention: bool


class AttentionItem(NamedTuple):
    """A `number` of hosts, devices or claims in a bad `state`, with labelled links to a few `examples`.

    Where no one state says what is wrong, `phrase` does.
    """

    number: int
    noun: str
    state: str
    link: str
    examples: list[tuple[str, str]]
    phrase: str = ""


async def show_overview(context: ConsoleContext) -> PageContent:
    return PageContent("overview", await context.compute(lambda snapshot: _page_values(snapshot, context)))


def _page_values(fleet: Fleet, context: ConsoleContext) -> dict[str, object]:
    totals = total_fleet(fleet, context.caller.project)
    wares = sorted(totals.offerings.items(), key=lambda pair: display_order(pair[0]))
    class_counts = [
        ClassCounts(
            count, [(ware, part) for ware, part in wares if ware.resource_class == count.resource_class]
        )
        for count in sorted(totals.classes, key=lambda count: count.resource_class)
    ]
    hosts = sorted(visible_hosts(fleet, context.caller.project), key=lambda host: natural_order(host.name))
    hosts_per_square = math.ceil(len(hosts) / _MAX_SQUARES) or 1
    return {
        "class_counts": sorted(
            class_counts, key=lambda counts: (not counts.by_type, "GPU" not in counts.total.resource_class)
        ),
        "has_kubernetes": any(count.kubernetes for count in totals.classes),
        "hosts": len(hosts),
        "devices": sum(len(host.devices) for host in hosts),
        "claims": sum(context.may_see(claim.project) for claim in fleet.consumers.values()),
        "hosts_per_square": hosts_per_square,
        "squares": [
            _map_square(fleet, hosts[start : start + hosts_per_square])
            for start in range(0, len(hosts), hosts_per_square)
        ],
        "attention_items": [item for item in _attention_items(fleet, hosts, context) if item.number],
        # This comes last, because planning a drain alters the snapshot.
        "blockages": [item for item in _blockages(fleet, context) if item.number],
    }


def _map_square(fleet: Fleet, hosts: list[HostState]) -> MapSquare:
    first_name, summaries = hosts[0].name, [summarise_host(fleet, host) for host in hosts]
    return MapSquare(
        first_name if len(hosts) == 1 else f"{first_name} to {hosts[-1].name}",
        url("host", name=first_name) if len(hosts) == 1 else url("hosts", first=first_name),
        sum(host_summary.in_use for host_summary in summaries) / len(hosts),
        any(host_summary.needs_attention for host_summary in summaries),
    )


def _attention_items(fleet: Fleet, hosts: list[HostState], context: ConsoleContext) -> list[AttentionItem]:
    silent = [host.name for host in hosts if host.root_provider.management.agent == "silent"]
    examples = [(name, url("host", name=name)) for name in silent[:_MAX_EXAMPLES]]
    items = [AttentionItem(len(silent), "host", "silent", url("hosts", state="silent"), examples)]
    troubles = [(host.name, *trouble) for host in hosts for trouble in summarise_host(fleet, host).troubles]
    for state in TROUBLES_NEEDING_ATTENTION:
        devices = [
            (host_name, device) for host_name, device, device_state in troubles if device_state == state
        ]
        examples = [
            (f"{device} on {host_name}", url("host", name=host_name))
            for host_name, device in devices[:_MAX_EXAMPLES]
        ]
        items.append(AttentionItem(len(devices), "device", state, url("devices", state=state), examples))
    degraded = claims_on_sick_devices(fleet)
    unsettled = [
        (claim, claim.states(is_degraded=claim.uuid in degraded))
        for claim in fleet.consumers.values()
        if (claim.lifetime.lapsed or claim.state not in ("granted", "ready") or claim.uuid in degraded)
        and context.may_see(claim.project)
    ]
    for state in ("blocked", "failed", "degraded", "expired", "preempted", "waiting"):
        claims = [claim for claim, states in unsettled if state in states]
        link = url("queue") if state == "waiting" else url("claims", state=state)
        items.append(AttentionItem(len(claims), "claim", state, link, _claim_examples(claims)))
    at_risk = [
        each.name for each in fleet.reservations.values() if each.risk and context.may_see(each.project)
    ]
    examples = [(name, url("reservations", q=name)) for name in at_risk[:_MAX_EXAMPLES]]
    return [*items, AttentionItem(len(at_risk), "reservation", "at_risk", url("reservations"), examples)]


def _blockages(snapshot: Fleet, context: ConsoleContext) -> list[AttentionItem]:
    """List what only a person can clear. A member is told of its own claims, whoever's are in their way."""

    def visible(claims: Iterable[Consumer]) -> list[Consumer]:
        return list({claim.uuid: claim for claim in claims if context.may_see(claim.project)}.values())

    def hosts_item(names: list[str], examples: list[tuple[str, str]], phrase: str) -> AttentionItem:
        return AttentionItem(
            len(names), "cordoned host", "", url("hosts", state="cordoned"), examples, phrase
        )

    def claims_item(claims: list[Consumer], noun: str, link: str, phrase: str) -> AttentionItem:
        return AttentionItem(len(claims), noun, "", link, _claim_examples(claims), phrase)

    pairs = list(find_lapsed_blockers(snapshot))
    waiting, lapsed = visible(pair[0] for pair in pairs), visible(pair[1] for pair in pairs)
    cordoned = [host for host in visible_hosts(snapshot, None) if host.root_provider.cordon]
    stuck = find_stuck_claims(snapshot, sorted(cordoned, key=lambda host: natural_order(host.name)))
    names = sorted((name for name, claims in stuck.by_host.items() if visible(claims)), key=natural_order)
    examples = [
        (
            f"{name} ({list_some([claim.name for claim in visible(stuck.by_host[name])], 2)})",
            url("host", name=name, drain="yes"),
        )
        for name in names[:_MAX_EXAMPLES]
    ]
    unchecked = [] if context.caller.project else stuck.unchecked_hosts
    return [
        hosts_item(names, examples, "with claims that have nowhere to go"),
        hosts_item(unchecked, [], "with more claims than this page checks. Drain one to see where they fit."),
        claims_item(lapsed, "lapsed claim", url("claims"), "blocking the queue until released"),
        claims_item(waiting, "claim", url("queue"), "waiting for what a lapsed claim still holds"),
    ]


def _claim_examples(claims: list[Consumer]) -> list[tuple[str, str]]:
    return [
        (claim.name, url("claim", project=claim.project, name=claim.name)) for claim in claims[:_MAX_EXAMPLES]
    ]


ROUTES = (ConsoleRoute("GET", url(), show_overview),)
