"""This page puts reservations, maintenance windows and booked starts on a timeline, and lists them."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from slotwise.console.request_context import ROWS, ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute, PageContent
from slotwise.console.timeline import TimeAxis, axis_for
from slotwise.console.urls import url
from slotwise.formats.times import read_duration
from slotwise.model.bookings import FOREVER
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.reservations import MaintenanceWindow, Reservation
from slotwise.server import operations
from slotwise.state.fleet import Fleet
from slotwise.views.reservations import (
    claims_drawing_on,
    listed_reservations,
    listed_windows,
    reservation_state,
    window_view,
)

_KINDS = ("all", "reservation", "window", "claim")


class _TimelineRow(NamedTuple):
    kind: str
    starts_at: datetime
    until: datetime
    record: Reservation | MaintenanceWindow | Consumer


async def show_reservations(context: ConsoleContext) -> PageContent:
    fleet, project, now = context.fleet, context.caller.project, operations.now()
    kind = context["show"].choice(_KINDS)
    horizon = now + timedelta(seconds=read_duration(context["within"])) if context["within"] else FOREVER
    matching = [row for row in _rows(fleet, project) if kind in ("all", row.kind) and row.starts_at < horizon]
    matching.sort(key=lambda row: row.starts_at)
    rows = matching[context.first_row : context.first_row + ROWS]
    spans, records = [(row.starts_at, row.until) for row in rows], [row.record for row in rows]
    values = {
        "rows": rows,
        "axis": axis_for(spans, now) if horizon == FOREVER else TimeAxis(now, horizon),
        "forever": FOREVER,
        "reservations": [
            (
                each,
                reservation_state(each, now),
                sorted(claim.name for claim in claims_drawing_on(fleet, each)),
            )
            for each in records
            if isinstance(each, Reservation)
        ],
        "windows": [
            window_view(fleet, each, project) for each in records if isinstance(each, MaintenanceWindow)
        ],
        "start": context.first_row,
        "total": len(matching),
    }
    # A refused form shows this page at the form's own URL, from which it could not stay live.
    return PageContent("reservations", values | ({"own_url": url("reservations")} if context.refusal else {}))


def _rows(fleet: Fleet, project: str | None) -> Iterator[_TimelineRow]:
    """Yield what a project may see, or else all, in an order that stays the same."""
    for _, reservation in sorted(listed_reservations(fleet, project).items()):
        yield _TimelineRow("reservation", reservation.starts_at, reservation.until, reservation)
    for _, window in sorted(listed_windows(fleet, project).items()):
        yield _TimelineRow("window", window.starts_at, window.until, window)
    for claim in fleet.queue.values():
        if (room := claim.queue.room) and project in (None, claim.project):
            yield _TimelineRow("claim", room.starts_at, room.until, claim)


ROUTES = (ConsoleRoute("GET", url("reservations"), show_reservations),)
