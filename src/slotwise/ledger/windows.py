"""Closes hosts and devices for a span of time. Like a cordon, a window ends no claim."""

from datetime import datetime
from uuid import UUID, uuid5

from slotwise.ledger.hosts import find_device, find_host
from slotwise.ledger.time_spans import admit_span
from slotwise.model import limits
from slotwise.model.errors import NotFound, Refused
from slotwise.model.records.registry import Change, by_uuid, deleting
from slotwise.model.records.reservations import MaintenanceWindow
from slotwise.model.reservations import NewWindows
from slotwise.state.fleet import Fleet

_NAMESPACE = UUID("6c1f0f0e-5a0b-4f0c-9d55-7d1e3a4b8c21")


def asked_windows(
    fleet: Fleet, asked: NewWindows, default_reason: str, now: datetime
) -> list[MaintenanceWindow]:
    """Return a window for each host. Its uuid follows from its place and its times, so a repeat adds none."""
    starts_at, until = admit_span(asked.starts_at, asked.until, now)
    windows = []
    for host in (find_host(fleet, name) for name in asked.hosts):
        device = find_device(host, asked.device).device if asked.device else None
        uuid = str(uuid5(_NAMESPACE, repr((host.name, device, starts_at.timestamp(), until.timestamp()))))
        old = fleet.windows.get(uuid)
        reason = asked.reason or (old.reason if old else default_reason)
        windows.append(
            MaintenanceWindow(
                uuid, host.name, device, old.created_at if old else now, starts_at, until, reason
            )
        )
    return windows


def add_windows(fleet: Fleet, windows: list[MaintenanceWindow]) -> Change:
    if len(fleet.windows) + sum(window.uuid not in fleet.windows for window in windows) > limits.WINDOWS:
        raise Refused(
            f"That would make over {limits.WINDOWS:,} maintenance windows, which is the limit. Remove some."
        )
    return Change(windows=by_uuid(window for window in windows if fleet.windows.get(window.uuid) != window))


def remove_window(fleet: Fleet, uuid: str) -> Change:
    if uuid not in fleet.windows:
        raise NotFound(f"There is no maintenance window {uuid!r}. `slotwise windows` lists them.")
    return Change(windows=deleting([uuid]))


def windows_under_way(fleet: Fleet, host: str, device: str | None, now: datetime) -> list[str]:
    """Return the uuids of the windows on a host, or on one of its devices, that have begun."""
    return [
        booking.owner
        for booking in fleet.calendar.on_host(host)
        if booking.kind == "maintenance" and booking.device == device and booking.starts_at <= now
    ]
