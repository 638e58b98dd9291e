"""Builds the documents that users read of reservations and maintenance windows."""

from datetime import datetime

from msgspec.structs import replace

from slotwise.model.claims import Replica
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.reservations import MaintenanceWindow, Reservation
from slotwise.model.reservations import Occupant, ReservationState, ReservationStatus, WindowStatus
from slotwise.model.segments import rank_at
from slotwise.state.clashes import find_clashes
from slotwise.state.fleet import Fleet
from slotwise.views.documents import replica_on
from slotwise.views.visibility import may_look_at


def reservation_state(reservation: Reservation, now: datetime) -> ReservationState:
    return "at_risk" if reservation.risk else "active" if reservation.starts_at <= now else "upcoming"


def claims_drawing_on(fleet: Fleet, reservation: Reservation) -> list[Consumer]:
    """Return the claims that hold units on a reservation's behalf, or wait to."""
    return [
        fleet.consumers[uuid]
        for uuid, drawn_on in fleet.drawing_claims.items()
        if drawn_on == reservation.uuid
    ]


def reservation_view(fleet: Fleet, reservation: Reservation, now: datetime) -> ReservationStatus:
    request, replicas = reservation.request, []
    for position, booked in enumerate(reservation.room.replicas):
        host, rank = fleet.hosts.get(booked.host), rank_at(request, position)
        units = [unit for unit in booked.allocations if host and unit.provider in host.providers]
        replicas.append(
            replica_on(host, units, request.attach, position, rank)
            if host
            else Replica(booked.host, (), position, rank)
        )
    return ReservationStatus(
        name=reservation.name,
        project=reservation.project,
        uuid=reservation.uuid,
        state=reservation_state(reservation, now),
        starts_at=reservation.starts_at,
        until=reservation.until,
        created_at=reservation.created_at,
        request=request,
        replicas=tuple(map(_without_handles, replicas)),
        relaxed=reservation.room.relaxed,
        reason=reservation.risk,
        claims=tuple(sorted(claim.name for claim in claims_drawing_on(fleet, reservation))),
    )


def window_view(fleet: Fleet, window: MaintenanceWindow, project: str | None = None) -> WindowStatus:
    """Describe a window. With a `project`, it names only that one's claims and reservations."""
    host = fleet.hosts.get(window.host)
    owners = {owner for clash in (find_clashes(host, {window.uuid}) if host else ()) for owner in clash.units}
    claims = [
        Occupant(claim.project, claim.name, None if claim.lifetime.lapsed else claim.lifetime.until)
        for claim in map(fleet.consumers.get, owners)
        if claim and claim.shares
    ]
    reservations = [
        Occupant(each.project, each.name, each.until) for each in map(fleet.reservations.get, owners) if each
    ]

    def shown(occupants: list[Occupant]) -> tuple[Occupant, ...]:
        visible = (occupant for occupant in occupants if project in (None, occupant.project))
        return tuple(sorted(visible, key=lambda occupant: (occupant.project, occupant.name)))

    return WindowStatus(
        window.uuid,
        window.host,
        window.starts_at,
        window.until,
        window.reason,
        window.device,
        shown(claims),
        shown(reservations),
    )


def _without_handles(replica: Replica) -> Replica:
    """Leave out what would attach the units, since another project may be using them until the start."""
    return replace(replica, assignments=tuple(replace(unit, handle=None) for unit in replica.assignments))


def listed_reservations(fleet: Fleet, project: str | None) -> dict[str, Reservation]:
    """Return a project's reservations, or else all, under keys that sort by their starts."""
    found = fleet.reservations if project is None else fleet.project_reservations.by_name(project)
    return {f"{each.starts_at.timestamp():012.0f}.{each.uuid}": each for each in found.values()}


def listed_windows(
    fleet: Fleet, project: str | None, host: str | None = None
) -> dict[str, MaintenanceWindow]:
    """Return the windows on the hosts that a project may see, under keys that sort by start and host."""
    return {
        f"{window.starts_at.timestamp():012.0f}.{window.host}.{window.uuid}": window
        for window in fleet.windows.values()
        if host in (None, window.host) and may_look_at(fleet, window.host, project)
    }
