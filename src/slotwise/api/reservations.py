"""These routes make, show and cancel reservations and maintenance windows."""

from slotwise.api import lists
from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import PROJECT_PARAMETER, NativeRoute
from slotwise.formats.reservations import read_new_reservation, read_new_windows
from slotwise.ledger import windows
from slotwise.ledger.reservations.commands import cancel
from slotwise.ledger.reservations.draws import find_reservation
from slotwise.model.answers import Page
from slotwise.model.reservations import NewReservation, NewWindows, ReservationStatus, WindowStatus
from slotwise.server import reservations
from slotwise.server.http.replies import Reply
from slotwise.server.http.roles import CLAIMANTS, VIEWERS
from slotwise.server.operations import now
from slotwise.views.reservations import listed_reservations, listed_windows, reservation_view, window_view


async def put_reservation(context: NativeContext) -> Reply:
    """Reserve room for a span of time. It is safe to send again."""
    body = await context.parse_body(read_new_reservation)
    reservation, is_new = await reservations.reserve(
        context.ledger,
        context.project,
        context.name,
        body,
        context.resolve_request,
        by_member=context.caller.role == "member",
    )
    return Reply(201 if is_new else 200, reservation)


async def get_reservation(context: NativeContext) -> Reply:
    """Show a reservation."""
    fleet = context.ledger.fleet
    return Reply(200, reservation_view(fleet, find_reservation(fleet, context.project, context.name), now()))


async def list_reservations(context: NativeContext) -> Reply:
    """List reservations, by their starts."""
    fleet, asked_at = context.ledger.fleet, now()
    project = context.caller.project if context.query["all_projects"].boolean() else context.project
    by_key = listed_reservations(fleet, project)
    return lists.page_of_names(context, by_key, lambda key: reservation_view(fleet, by_key[key], asked_at))


async def cancel_reservation(context: NativeContext) -> Reply:
    """Cancel a reservation. Claims that draw on it go on to their ends, and those that wait are withdrawn."""
    await context.ledger.change(lambda fleet: cancel(fleet, context.project, context.name, context.if_match))
    return Reply(204)


async def add_windows(context: NativeContext) -> Reply:
    """Close hosts or devices for a span of time, and say what would still be there. No claim is ended."""
    asked = await context.parse_body(read_new_windows)
    return Reply(200, await reservations.add_windows(context.ledger, asked, f"by {context.caller.name}"))


async def list_windows(context: NativeContext) -> Reply:
    """List maintenance windows, by their starts."""
    fleet, project = context.ledger.fleet, context.caller.project
    by_key = listed_windows(fleet, project, context.query["host"].optional_text())
    return lists.page_of_names(context, by_key, lambda key: window_view(fleet, by_key[key], project))


async def remove_window(context: NativeContext) -> Reply:
    """Remove a maintenance window, or end it early."""
    await context.ledger.change(lambda fleet: windows.remove_window(fleet, context.name.lower()))
    return Reply(204)


_PATH = "/v1/reservations/{name}"
_NOT_FOUND = {404: "There is no such reservation."}
_PUT_STATUSES = {
    200: "The same request again.",
    201: "Reserved.",
    404: "There is no such profile.",
    409: "`no_fit`, `undecided`, `over_quota` or `name_taken`. `earliest` is a start that would do.",
}

ROUTES = (
    NativeRoute(
        "GET",
        "/v1/reservations",
        list_reservations,
        {200: "A page."},
        reply_type=Page[ReservationStatus],
        query=lists.PAGING | PROJECT_PARAMETER | {"all_projects": "`true` lists every project."},
        roles=VIEWERS,
    ),
    NativeRoute(
        "PUT",
        _PATH,
        put_reservation,
        _PUT_STATUSES,
        NewReservation,
        ReservationStatus,
        PROJECT_PARAMETER,
        roles=CLAIMANTS,
    ),
    NativeRoute(
        "GET",
        _PATH,
        get_reservation,
        {200: "The reservation."} | _NOT_FOUND,
        reply_type=ReservationStatus,
        query=PROJECT_PARAMETER,
        roles=VIEWERS,
    ),
    NativeRoute(
        "DELETE",
        _PATH,
        cancel_reservation,
        {204: "Cancelled.", 412: "`wrong_uuid`"} | _NOT_FOUND,
        query=PROJECT_PARAMETER,
        headers={"If-Match": "Only if the reservation has this uuid."},
        roles=CLAIMANTS,
    ),
    NativeRoute(
        "GET",
        "/v1/windows",
        list_windows,
        {200: "A page."},
        reply_type=Page[WindowStatus],
        query=lists.PAGING | {"host": "Only on this host."},
        roles=VIEWERS,
    ),
    NativeRoute(
        "POST",
        "/v1/windows",
        add_windows,
        {200: "A window for each host.", 404: "There is no such host, or device.", 409: "`refused`"},
        NewWindows,
        list[WindowStatus],
    ),
    NativeRoute(
        "DELETE", "/v1/windows/{name}", remove_window, {204: "Removed.", 404: "No window has that uuid."}
    ),
)
