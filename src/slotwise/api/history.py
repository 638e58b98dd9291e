"""These routes list past events, and say who held a device at a given moment."""

from datetime import UTC, datetime

from slotwise.api.lists import PAGING, page_size
from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import HOST_PATH, WAIT_PARAMETER, NativeRoute
from slotwise.formats.times import read_time
from slotwise.ledger.hosts import find_device, find_host
from slotwise.model.answers import Tenancy
from slotwise.model.errors import NotFound
from slotwise.model.events import EventPage, EventQuery
from slotwise.model.handles import pci_address
from slotwise.server.http.replies import Reply
from slotwise.server.http.roles import VIEWERS


async def list_events(context: NativeContext) -> Reply:
    """List events, oldest first. With `wait`, an empty page comes only when the time is up."""
    parameters, now = context.query, datetime.now(UTC)
    query = EventQuery(
        after=parameters["after"].integer(0, 2**62) if parameters["after"] else None,
        since=read_time(parameters["since"], now, UTC) if parameters["since"] else None,
        until=read_time(parameters["until"], now, UTC) if parameters["until"] else None,
        host=parameters["host"].optional_text(),
        device=parameters["device"].optional_text(),
        project=context.caller.project or parameters["project"].optional_text(),
        claim=parameters["claim"].optional_text(),
        with_tokens=context.caller.role == "admin",
    )
    return Reply(
        200, await context.services.followers.events(query, page_size(context), context.wait_seconds)
    )


async def list_holders(context: NativeContext) -> Reply:
    """Who held a host's devices at a moment."""
    device = context.query["device"].optional_text()
    await _require_known_device(context, device)
    at = read_time(context.query["at"], datetime.now(UTC), UTC)
    tenancies = await context.services.archive.holders_at(context.host_name, at)
    return Reply(
        200,
        [
            tenancy
            for tenancy in tenancies
            if context.may_see(tenancy.project)
            and (not device or tenancy.device in (device, pci_address(device)))
        ],
    )


async def _require_known_device(context: NativeContext, device: str | None) -> None:
    """Refuse a host or device that never existed, so that a typing error is not answered with "nobody".

    One that has been removed is known by its events.
    """
    try:
        host = find_host(context.ledger.fleet, context.host_name, context.caller.project)
        if device and not any(
            present.provider.device in (device, pci_address(device)) for present in host.devices
        ):
            find_device(host, device)
    except NotFound:
        page = await context.services.archive.events(EventQuery(host=context.host_name, device=device), 1)
        if not (page.items or page.more):
            raise


_HISTORY_GONE = {410: "`history_gone`"}
_TIME_DESCRIPTION = "A time, as in RFC 3339, or relative, such as `-7d`. One without a zone is in UTC."
_DEVICE_PARAMETER = {"device": "Only of this device."}
_EVENT_QUERY = (
    PAGING | WAIT_PARAMETER | _DEVICE_PARAMETER | dict.fromkeys(("since", "until"), _TIME_DESCRIPTION)
)
_EVENT_QUERY |= {name: f"Only of this {name}." for name in ("host", "project", "claim")}

ROUTES = (
    NativeRoute(
        "GET",
        "/v1/events",
        list_events,
        {200: "A page."} | _HISTORY_GONE,
        None,
        EventPage,
        _EVENT_QUERY,
        roles=VIEWERS,
    ),
    NativeRoute(
        "GET",
        f"{HOST_PATH}/holders",
        list_holders,
        {200: "The holders.", 404: "There never was such a host, or device."} | _HISTORY_GONE,
        None,
        list[Tenancy],
        _DEVICE_PARAMETER | {"at": _TIME_DESCRIPTION},
        roles=VIEWERS,
    ),
)
