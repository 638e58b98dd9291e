"""Derives the events of reservations and maintenance windows."""

from collections.abc import Callable, Iterator

from slotwise.formats.times import format_utc
from slotwise.model.events import Event
from slotwise.model.records.registry import Change
from slotwise.model.records.reservations import MaintenanceWindow, Reservation
from slotwise.state.fleet import Fleet

ENDED, CANCELLED = "reservation ended", "reservation cancelled"  # These are the reasons of changes.


def booking_events(make_event: Callable[..., Event], fleet: Fleet, change: Change) -> Iterator[Event]:
    for uuid, new in change.reservations.items():
        old = fleet.reservations.get(uuid)
        verb, detail = _what_happened(old, new, change.reason)
        subject = new or fleet.reservations[uuid]
        yield make_event(
            f"reservation.{verb}", project=subject.project, reservation=subject.name, uuid=uuid, detail=detail
        )
    for uuid, new_window in change.windows.items():
        window = new_window or fleet.windows[uuid]
        kind, detail = "window.added" if new_window else "window.removed", f"{_span(window)}: {window.reason}"
        yield make_event(kind, window.host, window.device, uuid=uuid, detail=detail)


def _what_happened(
    old: Reservation | None, new: Reservation | None, reason: str | None
) -> tuple[str, str | None]:
    if new is None:
        return "ended" if reason == ENDED else "cancelled", None
    if old is None:
        return "made", _span(new)
    if new.risk:
        return "at_risk", new.risk
    if new.room == old.room:
        return "recovered", None
    hosts = new.room.hosts
    return "moved", f"to {hosts[0]}" if len(hosts) == 1 else f"to {len(hosts):,} hosts"


def _span(record: Reservation | MaintenanceWindow) -> str:
    return f"from {format_utc(record.starts_at)} to {format_utc(record.until)}"
