"""This page is a table of every device, and of each part of one that a claim holds."""

import heapq
from collections.abc import Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple

from slotwise.console.request_context import ROWS, ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute, PageContent
from slotwise.console.urls import url
from slotwise.model.handles import pci_address
from slotwise.model.id_ranges import format_ranges
from slotwise.model.records.allocations import is_whole
from slotwise.model.records.providers import product_of
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.interning import derived_with_fleet
from slotwise.views.counts import device_counts, offer_holdings
from slotwise.views.documents import DEVICE_STATES, assignments_of
from slotwise.views.fleet_totals import summarise_host
from slotwise.views.visibility import visible_hosts

_COLUMNS = {
    "name": "Name",
    "address": "Address",
    "host": "Host",
    "state": "State",
    "uuid": "UUID",
    "type": "Type",
    "parent": "Parent",
    "holder": "Holder",
}
_NO_PROJECT = "/"  # This is the project of Kubernetes' claims, which have no page and no member sees.


class DeviceRow(NamedTuple):
    """A device, or a part of the device `parent`. `project` is that of the `holder`."""

    name: str
    address: str
    host: str
    state: str  # All of its states, with spaces between them.
    uuid: str
    type: str
    parent: str
    holder: str = ""
    project: str = ""


async def list_devices(context: ConsoleContext) -> PageContent:
    words, start = context.search_words, context.first_row
    state = context["state"].choice(DEVICE_STATES) if context["state"] else None
    order, caller_project = context["sort"].choice(("host", *_COLUMNS)), context.caller.project
    is_reversed = context["reversed"].boolean()

    def hide_other_projects(rows: Iterator[DeviceRow]) -> Iterator[DeviceRow]:
        """Hide what other projects hold. Do this before any search or sort, which could give it away."""
        for row in rows:
            if row.project in ("", caller_project):
                yield row
            elif not row.parent:
                yield row._replace(holder="", project="")

    def page_values(fleet: Fleet) -> dict[str, object]:
        hosts = sorted(visible_hosts(fleet, context.caller.project), key=lambda host: host.name)
        if state:
            hosts = [
                host
                for host in hosts
                if any(state in states for states in summarise_host(fleet, host).states.values())
            ]
        rows: Iterator[DeviceRow] = chain.from_iterable(
            _rows_if_words_occur(fleet, host, words) for host in hosts
        )
        rows = hide_other_projects(rows) if caller_project else rows
        rows = (row for row in rows if state in row.state.split()) if state else rows
        rows = (row for row in rows if _has_all_words(_searchable_text(row), words)) if words else rows
        if order != "host" or is_reversed:
            rows = _sort_rows(rows, order, start + ROWS + 1, is_reversed=is_reversed)
        page = list(islice(rows, start, start + ROWS + 1))
        return {"rows": page[:ROWS], "start": start, "has_more": len(page) > ROWS}

    values = {"columns": _COLUMNS, "states": DEVICE_STATES, "order": order, "is_reversed": is_reversed}
    return PageContent("devices", await context.compute(page_values) | values)


def _sort_rows(
    rows: Iterator[DeviceRow], column: str, limit: int, *, is_reversed: bool
) -> Iterator[DeviceRow]:
    """Return at least the first `limit` rows in a column's order. Blank cells come last either way."""
    cell_of = itemgetter(DeviceRow._fields.index(column))
    blank, filled = [], []
    for row in rows:
        if cell_of(row):
            filled.append(row)
        else:
            blank.append(row)
    first_rows = heapq.nlargest if is_reversed else heapq.nsmallest
    return chain(first_rows(limit, filled, cell_of), blank)


def _rows_if_words_occur(fleet: Fleet, host: HostState, words: list[str]) -> list[DeviceRow]:
    """Return a host's rows, or none if the words are not even in all of them taken together."""
    rows, text = _rows_and_text(fleet, host)
    return rows if _has_all_words(text, words) else []


@derived_with_fleet
def _rows_and_text(fleet: Fleet, host: HostState) -> tuple[list[DeviceRow], str]:
    rows = list(_build_rows(fleet, host))
    return rows, " ".join(chain(*rows)).lower()


def _build_rows(fleet: Fleet, host: HostState) -> Iterator[DeviceRow]:
    """Yield each device's row, followed by a row for each part of it that is held."""
    states = summarise_host(fleet, host).states
    for device in host.devices:
        name, part_rows = device.provider.device or "", []
        holder = project = ""
        for holding in offer_holdings(device):
            claim, allocation = fleet.consumers.get(holding.consumer), holding.allocation
            if claim and allocation.footprint and is_whole(allocation.footprint.mode):
                holder, project = claim.name, claim.project
            elif claim:
                type_name = allocation.type or allocation.resource_class
                for unit in assignments_of(host.name, device.provider, allocation, True):
                    address, uuid = (
                        (unit.handle.address or "", unit.handle.uuid or "") if unit.handle else ("", "")
                    )
                    label = name if unit.slot is None else f"{name} #{unit.slot}"
                    part_rows.append(
                        DeviceRow(
                            label,
                            address,
                            host.name,
                            "held",
                            uuid,
                            type_name,
                            name,
                            claim.name,
                            claim.project,
                        )
                    )
        for resource_claim in device.provider.kubernetes.resource_claims:
            if resource_claim.state != "held":
                continue
            label, type_name = (
                f"{name} #{format_ranges(resource_claim.slots)}",
                resource_claim.type or resource_claim.resource_class,
            )
            part_rows.append(
                DeviceRow(
                    label, "", host.name, "kubernetes", "", type_name, name, resource_claim.label, _NO_PROJECT
                )
            )
        classes = device_counts(host, device).classes
        type_name = product_of(device.provider) or (classes[0].resource_class if classes else "")
        address = device.attributes.get("address") or pci_address(name) or ""
        yield DeviceRow(name, address, host.name, " ".join(states[name]), "", type_name, "", holder, project)
        yield from part_rows


def _searchable_text(row: DeviceRow) -> str:
    return " ".join(row).lower()


def _has_all_words(text: str, words: list[str]) -> bool:
    return all(word in text for word in words)


ROUTES = (ConsoleRoute("GET", url("devices"), list_devices),)
