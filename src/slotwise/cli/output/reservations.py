"""Prints reservations and maintenance windows for people."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from slotwise.cli.output.phrases import abridged_list, command_for
from slotwise.cli.output.replicas import ReplicaGroup, print_replicas, replica_label
from slotwise.cli.output.terminal import Row, print_line, print_table
from slotwise.cli.times import format_local_time
from slotwise.model.reservations import Occupant, ReservationStatus, WindowStatus
from slotwise.model.summaries import list_some, summarise_request


def print_reservation(reservation: ReservationStatus, *, full: bool = False) -> None:
    """Print a reservation and its room. A large room is summed up, unless `full`."""
    print_line(f"Reservation {reservation.name}: {_state(reservation)} (uuid {reservation.uuid})")
    print_line(f"It lasts {describe_times(reservation.starts_at, reservation.until)}.")
    if reservation.reason:
        print_line(f"Its room cannot be had, and no other has been found: {reservation.reason}")
    if reservation.claims:
        names = ", ".join(reservation.claims) if full else list_some(reservation.claims)
        print_line(f"Claims that draw on it or wait for it: {names}")
    for rule in reservation.relaxed:
        print_line(f"Could not keep the preference: {rule}")
    print_replicas(
        [ReplicaGroup([(replica_label(replica), replica) for replica in reservation.replicas])],
        full=full,
        see_all=f"To list every device, run: {command_for(reservation, 'reservations', '--full')}",
    )


def print_reservations(reservations: Iterable[ReservationStatus]) -> None:
    rows = (
        (
            reservation.name,
            reservation.project,
            _state(reservation),
            format_local_time(reservation.starts_at),
            format_local_time(reservation.until),
            summarise_request(reservation.request),
            abridged_list(replica.host for replica in reservation.replicas),
            abridged_list(reservation.claims),
        )
        for reservation in reservations
    )
    headers = ("NAME", "PROJECT", "STATE", "FROM", "UNTIL", "RESERVES", "HOSTS", "CLAIMS")
    print_table(headers, rows, "No reservations.")


def print_windows(windows: Iterable[WindowStatus]) -> None:
    rows = (
        (
            window.uuid,
            window.host,
            window.device,
            format_local_time(window.starts_at),
            format_local_time(window.until),
            abridged_list(map(_full_name, window.claims)),
            abridged_list(map(_full_name, window.reservations)),
            window.reason,
        )
        for window in windows
    )
    headers = ("UUID", "HOST", "DEVICE", "FROM", "UNTIL", "CLAIMS", "RESERVATIONS", "REASON")
    print_table(headers, rows, "No maintenance windows.")


def print_new_windows(subject: str, windows: Sequence[WindowStatus]) -> None:
    """Say when some hosts or a device will be closed, and list all that would still be there."""
    print_line(f"Closed {subject} {describe_times(windows[0].starts_at, windows[0].until)}.")
    claim_rows = [_occupant_row(window, claim) for window in windows for claim in window.claims]
    reservation_rows = [_occupant_row(window, each) for window in windows for each in window.reservations]
    if claim_rows:
        print_line()
        print_line("These claims would still be there. None is ended: move, shorten or release them.")
        print_table(("HOST", "CLAIM", "PROJECT", "ENDS"), claim_rows)
    else:
        print_line("No claim would still be there.")
    if reservation_rows:
        print_line()
        print_line("These reservations have room there. Each is placed again, or else goes at risk.")
        print_table(("HOST", "RESERVATION", "PROJECT", "ENDS"), reservation_rows)


def describe_times(starts_at: datetime, until: datetime) -> str:
    return f"from {format_local_time(starts_at)} to {format_local_time(until)}"


def _state(reservation: ReservationStatus) -> str:
    return reservation.state.replace("_", " ")


def _full_name(occupant: Occupant) -> str:
    return f"{occupant.project}/{occupant.name}"


def _occupant_row(window: WindowStatus, occupant: Occupant) -> Row:
    end = format_local_time(occupant.until) if occupant.until else "when released"
    return window.host, occupant.name, occupant.project, end
