"""This page is a table of every device, and of each part of one that a claim holds."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from slotwise.console.request_context import ROWS, ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute, PageContent
from slotwise.console.search import natural_order, searchable
from slotwise.console.urls import url
from slotwise.model.handles import pci_address
from slotwise.model.id_ranges import format_ranges
from slotwise.model.records.allocations import Allocation, is_whole
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.providers import product_of
from slotwise.state.device import DeviceState
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.interning import derived_with_fleet
from slotwise.views.assignments import assignments_of
from slotwise.views.counts import device_counts, offer_holdings
from slotwise.views.documents import DEVICE_STATES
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
    "project": "Project",
}


class DeviceRow(NamedTuple):
    """A device, or a part of the device `parent`.

    `project` is that of the `holder`. Kubernetes' claims have none, and so no member sees them.
    `searchable_text` has all that the row is found by, apart from these two, which some may not see.
    """

    name: str
    address: str
    host: str
    state: str  # All of its states, with spaces between them.
    uuid: str
    type: str
    parent: str
    holder: str = ""
    project: str = ""
    searchable_text: str = ""


async def list_devices(context: ConsoleContext) -> PageContent:
    search, start = context.search, context.first_row
    state = context["state"].choice(DEVICE_STATES) if context["state"] else None
    order, caller_project = context["sort"].choice(("host", *_COLUMNS)), context.caller.project
    is_reversed = context["reversed"].boolean()

    def hide_other_projects(rows: Iterable[DeviceRow]) -> Iterator[DeviceRow]:
        """Hide what other projects hold. Do this before any search or sort, which could give it away."""
        for row in rows:
            if not row.holder or row.project == caller_project:
                yield row
            elif not row.parent:
                yield row._replace(holder="", project="")

    def is_found(row: DeviceRow) -> bool:
        holder_text = searchable((("holder", row.holder), ("project", row.project))) if row.holder else ""
        return search.matches(row.searchable_text + holder_text)

    def page_values(fleet: Fleet) -> dict[str, object]:
        hosts = sorted(visible_hosts(fleet, caller_project), key=lambda host: natural_order(host.name))
        rows: Iterator[DeviceRow] = chain.from_iterable(_rows_of(fleet, host) for host in hosts)
        rows = hide_other_projects(rows) if caller_project else rows
        rows = (row for row in rows if state in row.state.split()) if state else rows
        found = list(filter(is_found, rows) if search else rows)
        is_sorted = order == "host" and not is_reversed
        leading = found if is_sorted else _sort_rows(found, order, start + ROWS, is_reversed=is_reversed)
        parts = sum(1 for row in found if row.parent)
        return {"rows": leading[start : start + ROWS], "total": len(found), "parts": parts, "start": start}

    values = {"columns": _COLUMNS, "states": DEVICE_STATES, "order": order, "is_reversed": is_reversed}
    return PageContent("devices", await context.compute(page_values) | values)


def _sort_rows(rows: list[DeviceRow], column: str, limit: int, *, is_reversed: bool) -> list[DeviceRow]:
    """Return at least the first `limit` rows in a column's order. Blank cells come last either way."""
    cell_of = itemgetter(DeviceRow._fields.index(column))
    first_rows = heapq.nlargest if is_reversed else heapq.nsmallest
    filled = first_rows(limit, filter(cell_of, rows), lambda row: natural_order(cell_of(row)))
    return filled if len(filled) == limit else [*filled, *(row for row in rows if not cell_of(row))]


@derived_with_fleet
def _rows_of(fleet: Fleet, host: HostState) -> list[DeviceRow]:
    """Return each device's row, followed by a row for each part of it that is held."""
    states, rows = summarise_host(fleet, host).states, []
    host_text = searchable(host.attributes.items())
    for device in host.devices:
        name, classes = device.provider.device or "", device_counts(host, device).classes
        shared_text = host_text + searchable(
            (*device.provider.attributes.items(), *(("trait", trait) for trait in device.provider.traits))
        )
        holder, parts = ("", ""), list[DeviceRow]()
        for holding in offer_holdings(device):
            claim, allocation = fleet.consumers.get(holding.consumer), holding.allocation
            if claim and allocation.footprint and is_whole(allocation.footprint.mode):
                holder = claim.name, claim.project
            elif claim:
                parts += _held_parts(host, device, claim, allocation, shared_text)
        type_name = product_of(device.provider) or (classes[0].resource_class if classes else "")
        address = device.attributes.get("address") or pci_address(name) or ""
        row = DeviceRow(name, address, host.name, " ".join(states[name]), "", type_name, "", *holder)
        rows.append(_findable(row, shared_text, [count.resource_class for count in classes]))
        rows += (*parts, *_kubernetes_parts(host, device, shared_text))
    return rows


def _held_parts(
    host: HostState, device: DeviceState, claim: Consumer, allocation: Allocation, shared_text: str
) -> Iterator[DeviceRow]:
    name, type_name = device.provider.device or "", allocation.type or allocation.resource_class
    size = allocation.footprint.size if allocation.footprint else 0
    for unit in assignments_of(host.name, device.provider, allocation, True):
        address, uuid = (unit.handle.address or "", unit.handle.uuid or "") if unit.handle else ("", "")
        label = name if unit.slot is None else f"{name} #{unit.slot}"
        row = DeviceRow(label, address, host.name, "held", uuid, type_name, name, claim.name, claim.project)
        cells = () if unit.slot is None else range(unit.slot, unit.slot + size)
        yield _findable(row, shared_text, [allocation.resource_class], cells)


def _kubernetes_parts(host: HostState, device: DeviceState, shared_text: str) -> Iterator[DeviceRow]:
    name = device.provider.device or ""
    for claim in device.provider.kubernetes.resource_claims:
        if claim.state == "held":
            label, type_name = f"{name} #{format_ranges(claim.slots)}", claim.type or claim.resource_class
            row = DeviceRow(label, "", host.name, "kubernetes", "", type_name, name, claim.label)
            size = next((offer.size for offer in device.offers if offer.type == claim.type), 1)
            cells = (cell for slot in claim.slots for cell in range(slot, slot + size))
            yield _findable(row, shared_text, [claim.resource_class], cells)


def _findable(row: DeviceRow, shared_text: str, classes: list[str], cells: Iterable[int] = ()) -> DeviceRow:
    """Give a row its searchable text. A part is found by each of its cells, as `cell=5` and as `#5`."""
    facts = [("name", row.name), ("address", row.address), ("uuid", row.uuid), ("type", row.type)]
    facts += [("parent", row.parent), *(("state", state) for state in row.state.split())]
    facts += (("class", resource_class) for resource_class in classes)
    facts += (fact for cell in cells for fact in (("cell", str(cell)), ("name", f"{row.parent} #{cell}")))
    return DeviceRow(*row[:-1], shared_text + searchable(facts))


ROUTES = (ConsoleRoute("GET", url("devices"), list_devices),)
