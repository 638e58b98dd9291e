"""Routes about the past."""

from slotwise.api.native.calls import VIEWERS, WAIT, Call, Reply, Route
from slotwise.api.native.hosts import HOST
from slotwise.api.native.lists import PAGING, page_size
from slotwise.documents.times import read_moment
from slotwise.model.answers import Tenancy
from slotwise.model.events import EventPage, EventQuery
from slotwise.model.handles import pci_address


async def list_events(call: Call) -> Reply:
    """List events, oldest first. With `wait`, an empty page comes only when the time is up."""
    given = call.query
    query = EventQuery(
        after=given["after"].integer(0, 2**62) if given["after"] else None,
        since=read_moment(given["since"]) if given["since"] else None,
        until=read_moment(given["until"]) if given["until"] else None,
        host=given["host"].optional_text(),
        device=given["device"].optional_text(),
        project=call.caller.project or given["project"].optional_text(),
        claim=given["claim"].optional_text(),
    )
    return Reply(200, await call.services.archive.events(query, page_size(call), call.wait))


async def list_holders(call: Call) -> Reply:
    """Who held a host's devices at a moment."""
    device = call.query["device"].optional_text()
    found = await call.services.archive.holders(call.host, read_moment(call.query["at"]))
    return Reply(
        200,
        [
            own
            for own in found
            if call.may_see(own.project) and (not device or own.device in (device, pci_address(device)))
        ],
    )


_GONE = {410: "`history_gone`"}
_MOMENT = "A time, as in ISO 8601."
_DEVICE = {"device": "Only of this device."}
_EVENTS = PAGING | WAIT | _DEVICE | dict.fromkeys(("since", "until"), _MOMENT)
_EVENTS |= {name: f"Only of this {name}." for name in ("host", "project", "claim")}

ROUTES = (
    Route(
        "GET", "/v1/events", list_events, {200: "A page."} | _GONE, None, EventPage, _EVENTS, roles=VIEWERS
    ),
    Route(
        "GET",
        f"{HOST}/holders",
        list_holders,
        {200: "The holders."} | _GONE,
        None,
        list[Tenancy],
        _DEVICE | {"at": _MOMENT},
        roles=VIEWERS,
    ),
)
