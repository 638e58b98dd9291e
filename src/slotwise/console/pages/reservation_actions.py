"""The forms of the page of reservations make, claim and cancel them, and add and remove windows."""

import shlex
from datetime import UTC

from msgspec.structs import replace
from starlette.responses import Response

from slotwise.console.actions import Question, done, require_confirmation
from slotwise.console.pages.reservations import show_reservations
from slotwise.console.rendering import format_time
from slotwise.console.request_context import ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute
from slotwise.console.urls import url
from slotwise.formats.ends import read_start, read_until
from slotwise.formats.form_values import read_form_value
from slotwise.formats.names import read_name
from slotwise.formats.requests import read_request
from slotwise.formats.reservations import read_new_windows
from slotwise.formats.shorthand import needs_document
from slotwise.formats.times import read_duration
from slotwise.ledger import windows
from slotwise.ledger.allowances import require_member_may_ask
from slotwise.ledger.quotas_and_profiles import resolve_request
from slotwise.ledger.reservations.commands import cancel
from slotwise.ledger.reservations.draws import find_reservation
from slotwise.model import limits
from slotwise.model.errors import BadInput
from slotwise.model.records.registry import Change
from slotwise.model.records.reservations import MaintenanceWindow, Reservation
from slotwise.model.requests import Request
from slotwise.model.reservations import NewReservation, ReservationStatus, WindowStatus
from slotwise.model.summaries import list_some, summarise_request
from slotwise.server import operations, reservations
from slotwise.server.http.roles import ADMINS, CLAIMANTS
from slotwise.state.fleet import Fleet
from slotwise.views.reservations import claims_drawing_on

_PAGE = "reservations"


async def act_on_reservation(context: ConsoleContext) -> Response:
    actions = {"reserve": _reserve, "claim": _claim, "cancel": _cancel}
    action = actions[context["do"].choice(tuple(actions))]
    return done(context, await action(context, context.project, read_name(context["name"])), _PAGE)


async def act_on_windows(context: ConsoleContext) -> Response:
    action = _add_windows if context["do"].choice(("add", "remove")) == "add" else _remove_window
    return done(context, await action(context), _PAGE)


async def _reserve(context: ConsoleContext, project: str, name: str) -> str:
    if bool(context["until"]) == bool(context["duration"]):
        raise BadInput("Say when it ends with one of Until and Duration, and leave the other empty.")
    until = read_until(context["until"], UTC) if context["until"] else None
    body = NewReservation(_read_request(context), read_start(context["from"], UTC), until)
    by_member = context.caller.role == "member"

    def authorize(fleet: Fleet, request: Request) -> Request:
        if by_member:
            require_member_may_ask(fleet, project, request)
        return request

    made, _ = await reservations.reserve(context.ledger, project, name, body, authorize, by_member=by_member)
    return f"Reserved {summarise_request(made.request)} as {name}, {_describe_times(made)}."


def _read_request(context: ConsoleContext) -> Request:
    """Read the needs as a command's, so a type with a space in it goes between quotes."""
    try:
        words = shlex.split(context["needs"].text())
    except ValueError:
        raise context["needs"].error("has a quote that is not closed. Close it, or remove it.") from None
    document = {"needs": needs_document(words), "rules": [{"same": "numa"}] if context["numa"] else []}
    return replace(
        read_form_value(read_request, document, "Needs"),
        replicas=context["replicas"].integer(1, limits.REPLICAS, default=1),
        duration=read_duration(context["duration"]) if context["duration"] else None,
    )


async def _claim(context: ConsoleContext, project: str, name: str) -> str:
    """Claim all of a reservation under its own name. Before its start, the claim waits."""

    def authorize(fleet: Fleet, request: Request) -> Request:
        request = resolve_request(fleet, project, request)
        if context.caller.role == "member":
            require_member_may_ask(fleet, project, request)
        return request

    request = Request(reservation=name, queue=True)
    claim, _ = await operations.create_claim(context.ledger, project, name, request, authorize)
    return f"Claim {name} waits: {claim.reason}." if claim.state == "waiting" else f"Claimed {name}."


async def _cancel(context: ConsoleContext, project: str, name: str) -> str:
    uuid = context["uuid"].text()

    def command(fleet: Fleet) -> Change:
        change, reservation = cancel(fleet, project, name, uuid), find_reservation(fleet, project, name)
        loss = f"{name} gives up {summarise_request(reservation.request)}, {_describe_times(reservation)}."
        claims = sorted(claims_drawing_on(fleet, reservation), key=lambda claim: claim.name)
        losses = {loss: list[str]()}
        if waiting := [claim.name for claim in claims if claim.state == "waiting"]:
            losses["These claims wait for it, and are withdrawn:"] = [list_some(waiting)]
        if granted := [claim.name for claim in claims if claim.state != "waiting"]:
            losses["These claims keep their devices until they end:"] = [list_some(granted)]
        require_confirmation(context, Question(f"Give up {name}?", losses, f"Give up {name}", url(_PAGE)))
        return change

    await context.ledger.change(command)
    return f"Cancelled {name}."


async def _add_windows(context: ConsoleContext) -> str:
    document = {
        "hosts": context.words_of("hosts"),
        "from": read_start(context.labelled("closes", "Closes"), UTC),
        "until": read_until(context.labelled("opens", "Opens"), UTC),
        "device": context["device"].optional_text(),
        "reason": context["reason"].optional_text(),
    }
    asked = read_form_value(read_new_windows, document, "Hosts")
    added = await reservations.add_windows(context.ledger, asked, f"by {context.caller.name}")
    names = sorted({f"{claim.project}/{claim.name}" for window in added for claim in window.claims})
    occupants = (
        f"These claims would still be there: {list_some(names)}." if names else "No claim would be there."
    )
    # A form that is sent again is answered with all the windows that the hosts then have.
    times = f" {_describe_times(added[0])}" if len(added) == len(asked.hosts) else ""
    return f"Closed {_describe_place(list_some(asked.hosts), asked.device)}{times}. {occupants}"


async def _remove_window(context: ConsoleContext) -> str:
    uuid = context["uuid"].text()

    def command(fleet: Fleet) -> Change:
        change, window = windows.remove_window(fleet, uuid), fleet.windows[uuid]
        place = _describe_place(window.host, window.device)
        loss = f"Claims can then have {place} {_describe_times(window)}."
        require_confirmation(
            context, Question(f"Remove the window of {place}?", {loss: ()}, "Remove it", url(_PAGE))
        )
        return change

    await context.ledger.change(command)
    return "Removed the window."


def _describe_place(hosts: str, device: str | None) -> str:
    return f"{device} on {hosts}" if device else hosts


def _describe_times(booking: Reservation | ReservationStatus | MaintenanceWindow | WindowStatus) -> str:
    return f"from {format_time(booking.starts_at)} to {format_time(booking.until)}"


ROUTES = (
    ConsoleRoute("POST", url(_PAGE), act_on_reservation, CLAIMANTS, form_page=show_reservations),
    ConsoleRoute("POST", url("windows"), act_on_windows, ADMINS, form_page=show_reservations),
)
