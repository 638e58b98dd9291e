"""These handlers give filtered lists, a page at a time.

A page's cursor is the key of its last item, so changes never shift it.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import takewhile
from typing import TypeVar
from urllib.parse import quote, unquote

from msgspec import Raw
from msgspec.structs import replace

from slotwise.api.encoding import encode_in_pieces
from slotwise.api.request_context import NativeContext
from slotwise.formats.fields import Field
from slotwise.formats.names import read_class, read_traits
from slotwise.formats.requests import read_where
from slotwise.formats.shorthand import where_document
from slotwise.ledger.hosts import require_known_host
from slotwise.model import limits
from slotwise.model.answers import Count, DeviceStatus, Page
from slotwise.model.hosts import Offer
from slotwise.model.records.consumers import Consumer
from slotwise.model.requests import has_attributes, has_traits
from slotwise.model.transitions import CLAIM_STATES
from slotwise.server.claim_views import describe_claims
from slotwise.server.http.replies import Reply
from slotwise.state.device import DeviceState
from slotwise.state.host import HostState
from slotwise.views.counts import device_counts, host_counts
from slotwise.views.documents import DEVICE_STATES, claim_view, device_states, device_view, host_view_by_name
from slotwise.views.health import claim_states
from slotwise.views.visibility import as_seen_by, is_listed

T = TypeVar("T")

_DEFAULT_PAGE_SIZE = 100
_MAX_SCANNED_ITEMS = 2000
PAGING = {"limit": f"Items a page, up to {limits.PAGE}.", "after": "The `next` of the page before."}
_FILTER_PARAMETERS = {
    "class": "Only those that have this class.",
    "trait": "A trait, or !TRAIT. May repeat.",
    "where": "ATTRIBUTE=VALUE. May repeat.",
}
HOST_QUERY = PAGING | _FILTER_PARAMETERS
DEVICE_QUERY = HOST_QUERY | {"host": "Only on this host.", "state": f"One of {', '.join(DEVICE_STATES)}."}
CLAIM_QUERY = PAGING | {
    "class": "Only those that hold this class.",
    "host": "Only those with a replica on this host.",
    "state": f"One of {', '.join(CLAIM_STATES)}.",
    "all_projects": "`true` lists every project.",
}


async def list_hosts(context: NativeContext) -> Reply:
    """List hosts, by name."""
    fleet, list_filter = context.ledger.fleet, _ListFilter(context.query)

    def is_selected(name: str) -> bool:
        if (host := fleet.hosts.get(name)) is None:
            return list_filter.accepts(lambda: (), (), fleet.reports[name].attributes)
        return list_filter.accepts(
            lambda: (count.resource_class for count in host_counts(host)), host.traits, host.attributes
        )

    all_names = fleet.host_names.irange(context.query["after"].optional_text(), inclusive=(False, True))
    # They are left out before paging, since a cursor is a host's name.
    names = (name for name in all_names if is_listed(fleet.hosts.get(name), context.caller.project))
    return _page_reply(
        context,
        ((name, name if is_selected(name) else None) for name in names),
        lambda name: as_seen_by(host_view_by_name(fleet, name), context.caller.project),
    )


async def list_devices(context: NativeContext) -> Reply:
    """List devices, by host and id."""
    fleet, query, list_filter = context.ledger.fleet, context.query, _ListFilter(context.query)
    project = context.caller.project
    only_host = require_known_host(fleet, query["host"].text(), project) if query["host"] else None
    state = query["state"].choice(DEVICE_STATES) if query["state"] else None
    last_host, last_id = _decode_cursor(query["after"])

    def scan() -> Iterator[tuple[str, tuple[HostState, DeviceState] | None]]:
        for name in fleet.host_names.irange(max(last_host, only_host or ""), only_host):
            if (host := fleet.hosts.get(name)) is None or not (only_host or is_listed(host, project)):
                continue
            for device in sorted(
                host.devices, key=lambda device: _natural_order(device.attributes["device"])
            ):
                if name == last_host and _natural_order(device.attributes["device"]) <= _natural_order(
                    last_id
                ):
                    continue
                is_selected = list_filter.accepts(
                    partial(_classes_of, host, device), device.provider.traits, device.attributes
                ) and (
                    state is None or state in device_states(fleet, host, device, device_counts(host, device))
                )
                yield (
                    _encode_cursor(name, device.attributes["device"]),
                    (host, device) if is_selected else None,
                )

    def view(host_and_device: tuple[HostState, DeviceState]) -> DeviceStatus:
        status = device_view(fleet, *host_and_device)
        if context.caller.project is None:
            return status
        # A reason may quote what another project's workload was doing.
        holders = tuple(holder for holder in status.holders if context.may_see(holder.project))
        return replace(status, holders=holders, reasons=(), causes=(), faults=(), resource_claims=())

    return _page_reply(context, scan(), view)


async def list_claims(context: NativeContext) -> Reply:
    """List claims, by project and name."""
    fleet, query, list_filter = context.ledger.fleet, context.query, _ListFilter(context.query)
    project = context.caller.project if query["all_projects"].boolean() else context.project
    state = query["state"].choice(CLAIM_STATES) if query["state"] else None
    start = max(_decode_cursor(query["after"]), (project or "", ""))
    keys: Iterable[tuple[str, str]] = fleet.claims.irange(start, inclusive=(False, True))
    if query["host"]:
        tenants = fleet.consumers_on_host(query["host"].text())
        keys = sorted(key for tenant in tenants if (key := (tenant.project, tenant.name)) > start)
    consumers = (fleet.claims[key] for key in takewhile(lambda key: project in (None, key[0]), keys))

    def is_selected(claim: Consumer) -> bool:
        return (state is None or state in claim_states(fleet, claim)) and list_filter.accepts(
            lambda: (allocation.resource_class for allocation in claim.allocations), (), {}
        )

    scanned = (
        (_encode_cursor(claim.project, claim.name), claim if is_selected(claim) else None)
        for claim in consumers
    )
    page_items, next_cursor = _fill_page(context, scanned)
    page = await describe_claims(
        context.ledger,
        (claim for _, claim in page_items),
        lambda snapshot: _encoded_page(page_items, next_cursor, partial(claim_view, snapshot)),
    )
    return Reply(200, page)


async def list_tokens(context: NativeContext) -> Reply:
    """List tokens, by name."""
    credentials = context.ledger.fleet.credentials
    return page_of_names(context, credentials, lambda name: credentials[name].token)


def page_of_names(context: NativeContext, names: Iterable[str], view: Callable[[str], object]) -> Reply:
    """Answer with a page of the sorted names, each turned into a document by `view`."""
    after = context.query["after"].optional_text() or ""
    return _page_reply(
        context, ((name, name) for name in sorted(name for name in names if name > after)), view
    )


def page_size(context: NativeContext) -> int:
    return context.query["limit"].integer(1, limits.PAGE, default=_DEFAULT_PAGE_SIZE)


class _ListFilter:
    """The `class`, `trait` and `where` parameters of a list."""

    def __init__(self, query: Field) -> None:
        self._class = read_class(query["class"]) if query["class"] else None
        self._traits = read_traits(query["trait"], may_forbid=True)
        pairs = [item.text() for item in query["where"].items()]
        self._where = read_where(Field(where_document(pairs), "the query's where"))

    def accepts(
        self, classes: Callable[[], Iterable[str]], traits: Iterable[str], attributes: dict[str, str]
    ) -> bool:
        """Whether an item passes. Its `classes` are worked out only if the query names one."""
        return (
            (self._class is None or self._class in classes())
            and has_traits(self._traits, tuple(traits))
            and has_attributes(self._where, attributes)
        )


def _classes_of(host: HostState, device: DeviceState) -> list[str]:
    """Return the resource classes that are held on a device, or that it offers or last offered."""
    units: list[Count | Offer] = [*device_counts(host, device).classes, *device.provider.offers]
    return [unit.resource_class for unit in units]


def _encode_cursor(outer: str, inner: str) -> str:
    """Join a key of two parts. The first is quoted, since it may contain slashes."""
    return f"{quote(outer, safe='')}/{inner}"


def _decode_cursor(after: Field) -> tuple[str, str]:
    outer, _, inner = str(after.value or "").partition("/")
    return unquote(outer), inner


def _natural_order(device: str) -> tuple[int, str]:
    return len(device), device  # This puts gpu2 before gpu10.


def _page_reply(
    context: NativeContext, scanned: Iterable[tuple[str, T | None]], view: Callable[[T], object]
) -> Reply:
    return Reply(200, _encoded_page(*_fill_page(context, scanned), view))


def _fill_page(
    context: NativeContext, scanned: Iterable[tuple[str, T | None]]
) -> tuple[list[tuple[str, T]], str | None]:
    """Return a page's items with their keys, and the cursor of the next page.

    In `scanned`, None stands for an item that the filters leave out. The scan is bounded, so that no list
    holds up other requests.
    """
    limit, next_cursor = page_size(context), None
    page_items: list[tuple[str, T]] = []
    for count, (key, item) in enumerate(scanned):
        if count == _MAX_SCANNED_ITEMS or (item is not None and len(page_items) == limit):
            return page_items, next_cursor
        if item is not None:
            page_items.append((key, item))
        next_cursor = key
    return page_items, None


def _encoded_page(
    page_items: list[tuple[str, T]], next_cursor: str | None, view: Callable[[T], object]
) -> Page[Raw]:
    """Encode a page, and end it early if its items are large."""
    items: list[Raw] = []
    size_bytes = 0
    for key, item in page_items:
        items.append(Raw(encode_in_pieces(view(item))))
        size_bytes += len(items[-1])
        if size_bytes > limits.PAGE_BYTES and len(items) < len(page_items):
            return Page(tuple(items), key)
    return Page(tuple(items), next_cursor)
