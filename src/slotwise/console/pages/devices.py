"""A table of every device, and of each part of one that a claim holds."""

import heapq
from collections.abc import Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple, cast

from slotwise.console.visits import ROWS, Page, Shown, Visit
from slotwise.fleet.census import product_of, summary
from slotwise.fleet.fleet import Fleet
from slotwise.fleet.views import DEVICE_STATES, assignments_of
from slotwise.model.handles import pci_address
from slotwise.model.ranges import ranges
from slotwise.model.records import is_whole
from slotwise.solver.state import HostState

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
_NO_PROJECT = "/"  # of Kubernetes' claims: they have no page, and no member sees them
_UNITS_SHOWN = 64  # of one allocation; a percent of a GPU is not a thing to look up


class Row(NamedTuple):
    name: str
    address: str
    host: str
    state: str
    uuid: str
    type: str
    parent: str
    holder: str = ""
    project: str = ""


async def list_devices(visit: Visit) -> Shown:
    words, start = (visit["q"].optional_text() or "").lower().split(), visit.start
    state = visit["state"].choice(DEVICE_STATES) if visit["state"] else None
    order, own_project = visit["sort"].choice(("host", *_COLUMNS)), visit.caller.project
    is_reversed = visit["reversed"].boolean()

    def seen(rows: Iterator[Row]) -> Iterator[Row]:
        """Before any search or sort, which could otherwise tell what is hidden."""
        for row in rows:
            if row.project in ("", own_project):
                yield row
            elif not row.parent:
                yield row._replace(holder="", project="")

    def find(fleet: Fleet) -> dict[str, object]:
        hosts = sorted(fleet.hosts.walk(fleet.hosts.everyone), key=lambda own: own.name)
        if state and state != "held":
            hosts = [own for own in hosts if _may_have(fleet, own, state)]
        rows: Iterator[Row] = chain.from_iterable(_rows(fleet, host, words) for host in hosts)
        rows = seen(rows) if own_project else rows
        rows = (row for row in rows if row.state == state) if state else rows
        rows = (row for row in rows if _has_all(_text(row), words)) if words else rows
        if order != "host" or is_reversed:
            key = itemgetter(Row._fields.index(order))
            blank, filled = [], []  # blanks come last either way
            for row in rows:
                filled.append(row) if key(row) else blank.append(row)
            rows = chain(
                (heapq.nlargest if is_reversed else heapq.nsmallest)(start + ROWS + 1, filled, key), blank
            )
        page = list(islice(rows, start, start + ROWS + 1))
        return {"rows": page[:ROWS], "start": start, "has_more": len(page) > ROWS}

    values = {"columns": _COLUMNS, "states": DEVICE_STATES, "order": order, "is_reversed": is_reversed}
    return Shown("devices", await visit.ask(find) | values)


def _may_have(fleet: Fleet, host: HostState, state: str) -> bool:
    own = summary(fleet, host)
    return state in own.troubles.values() or any(look.use == state for look in own.looks)


def _rows(fleet: Fleet, host: HostState, words: list[str]) -> list[Row]:
    """None, if the words are not even among all of them together."""
    if "rows" not in host.views:
        rows = list(_rows_of(fleet, host))
        host.views["rows"] = rows, " ".join(chain(*rows)).lower()
    rows, text = cast("tuple[list[Row], str]", host.views["rows"])
    return rows if _has_all(text, words) else []


def _rows_of(fleet: Fleet, host: HostState) -> Iterator[Row]:
    known = summary(fleet, host)
    for device, look in zip(host.devices, known.looks, strict=True):
        name, parts = device.provider.device or "", []
        holder = project = ""
        for holding in device.holdings:
            claim, own = fleet.consumers.get(holding.consumer), holding.allocation
            if claim and own.footprint and is_whole(own.footprint.mode):
                holder, project = claim.name, claim.project
            elif claim:
                for unit in islice(assignments_of(host.name, device.provider, own, True), _UNITS_SHOWN):
                    address, uuid = (
                        (unit.handle.address or "", unit.handle.uuid or "") if unit.handle else ("", "")
                    )
                    label, kind = (
                        f"{name} #{unit.slot}" if unit.slot is not None else name,
                        own.type or own.resource_class,
                    )
                    parts.append(
                        Row(label, address, host.name, "held", uuid, kind, name, claim.name, claim.project)
                    )
        for theirs in (own for own in device.provider.resource_claims if own.state == "held"):
            label, kind = f"{name} #{ranges(theirs.slots)}", theirs.type or theirs.resource_class
            parts.append(Row(label, "", host.name, "kubernetes", "", kind, name, theirs.label, _NO_PROJECT))
        kind = product_of(device) or (device.offers[0].resource_class if device.offers else "")
        address = device.attributes.get("address") or pci_address(name) or ""
        yield Row(name, address, host.name, known.troubles.get(name, look.use), "", kind, "", holder, project)
        yield from parts


def _text(row: Row) -> str:
    return " ".join(row).lower()


def _has_all(text: str, words: list[str]) -> bool:
    return all(word in text for word in words)


PAGES = (Page("GET", "devices", list_devices),)
