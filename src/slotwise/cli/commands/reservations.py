"""Holds the commands that make, list, show and cancel reservations."""

import shlex
from datetime import UTC, datetime
from typing import Annotated

from cyclopts import Parameter
from msgspec.structs import replace

from slotwise.cli.commands.claims import NeedWord
from slotwise.cli.options import (
    ConnectionOptions,
    FullFlag,
    JsonFlag,
    Project,
    ReservableOptions,
    read_request_words,
)
from slotwise.cli.output.phrases import format_command
from slotwise.cli.output.reservations import print_reservation, print_reservations
from slotwise.cli.output.terminal import print_error, print_json, print_line, warn
from slotwise.cli.times import TimeOption, format_local_time, read_start_option, read_until_option
from slotwise.model.errors import BadInput, Refused
from slotwise.model.summaries import list_some

ReservationName = Annotated[str, Parameter(help="The reservation's name.")]


def reserve(
    name: ReservationName,
    /,
    *needs: NeedWord,
    start: Annotated[str, Parameter(name="--from", allow_leading_hyphen=True)],
    until: TimeOption = None,
    duration: str | None = None,
    options: ReservableOptions = ReservableOptions(),
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> int:
    """Book devices for later, as in: slotwise reserve demo PGPU=8 --from +1d --duration 4h

    `slotwise claim NAME --reservation demo` then draws on it.

    Args:
        start: A time such as "2030-01-31 14:00", or +2h for two hours from now, or now.
        until: When it ends. A time such as +6h also counts from now.
        duration: How long it lasts, such as 4h, instead of --until.
    """
    from slotwise.formats.fields import Field
    from slotwise.formats.times import read_duration

    if "=" in name:
        raise BadInput(f"Its name comes first, as in: slotwise reserve demo {shlex.quote(name)}")
    request = read_request_words(options, needs)
    if duration is not None:
        request = replace(request, duration=read_duration(Field(duration, "--duration")))
    if (until is None and not (request.duration or request.profile)) or None not in (until, duration):
        raise BadInput("Say when it ends with one of --until and --duration, as in: --duration 4h")
    start, until = read_start_option(start, "--from"), None if until is None else read_until_option(until)
    with server.connect(project) as client:
        try:
            reservation = client.reserve(name, request, start=start, until=until)
        except Refused as refusal:
            print_error(refusal, as_json=as_json)
            if refusal.earliest and not as_json:
                times = _later_times(refusal.earliest, start, until, duration)
                words = (*needs, *options.as_words(), *times, *server.as_words())
                warn(f"To start at {format_local_time(refusal.earliest)}, run:")
                warn(f"  {format_command('reserve', project, name, words)}")
            return 1
    (print_json if as_json else print_reservation)(reservation)
    return 0


def reservations(
    name: Annotated[str | None, Parameter(help="Show this one, with its devices.")] = None,
    /,
    *,
    all_projects: Annotated[bool, Parameter(alias="-A", help="Of every project.")] = False,
    full: FullFlag = False,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> None:
    """List reservations by their starts, or show one."""
    if name is not None and all_projects:
        raise BadInput("A name is of one project. Give --project instead of --all-projects.")
    with server.connect(project) as client:
        if name is None:
            listed = list(client.reservations(all_projects=all_projects))
            (print_json if as_json else print_reservations)(listed)
        elif as_json:
            print_json(client.reservation(name))
        else:
            print_reservation(client.reservation(name), full=full)


def cancel(
    name: ReservationName,
    /,
    *,
    uuid: Annotated[str | None, Parameter(help="Only if the reservation still has this uuid.")] = None,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> None:
    """Cancel a reservation. Claims that draw on it go on to their ends, and those that wait are withdrawn."""
    with server.connect(project) as client:
        reservation = client.reservation(name)
        waiting_names = {claim.name for claim in client.claims(state="waiting")} if reservation.claims else ()
        client.cancel(name, uuid=uuid or reservation.uuid)
    if as_json:
        print_json({"cancelled": name})
        return
    print_line(f"Cancelled {name}.")
    if withdrawn := [claim for claim in reservation.claims if claim in waiting_names]:
        print_line(f"These claims waited for it, and are withdrawn: {list_some(withdrawn)}")
    if granted := [claim for claim in reservation.claims if claim not in waiting_names]:
        print_line(f"These claims keep their devices until they end: {list_some(granted)}")


def _later_times(earliest: datetime, start: str, until: str | None, duration: str | None) -> list[str]:
    """Return the options for a span that is as long as the refused one, and starts at `earliest`."""
    from slotwise.formats.ends import resolve_time

    words = ["--from", format_local_time(earliest)]
    if until is None:
        return [*words, "--duration", duration] if duration else words
    now = datetime.now(UTC).replace(microsecond=0)
    length = resolve_time(until, now) - resolve_time(start, now)
    return [*words, "--until", format_local_time(earliest + length)]
