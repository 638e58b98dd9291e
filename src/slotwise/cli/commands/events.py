"""Holds the command that shows the ledger's history."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import msgspec
from cyclopts import Parameter

from slotwise.cli.options import ConnectionOptions
from slotwise.cli.output.phrases import class_and_type
from slotwise.cli.output.terminal import printable, warn
from slotwise.cli.times import TimeOption, read_time_option
from slotwise.model.errors import HistoryGone
from slotwise.model.events import Event, Units
from slotwise.model.id_ranges import format_ranges

if TYPE_CHECKING:
    from slotwise.client.client import Client


def events(
    *,
    host: str | None = None,
    device: str | None = None,
    project: str | None = None,
    claim: str | None = None,
    since: TimeOption = None,
    until: TimeOption = None,
    after: int | None = None,
    follow: Annotated[bool, Parameter(alias="-f")] = False,
    as_json: Annotated[bool, Parameter(name="--json", help="Print one JSON object a line.")] = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Show who claimed, released or changed what, oldest first.

    Args:
        since: A time such as 2030-01-31T14:00Z, or an age such as 3d. Default: 1d, unless it is narrowed.
        until: Likewise.
        after: Go on from the event of this id.
        follow: Wait for more.
    """
    start = read_time_option(since, "--since", allow_age=True) if since else None
    is_narrowed = bool(after is not None or host or device or claim or since or until)
    has_printed = False
    with server.connect(project) as client, suppress(KeyboardInterrupt):
        if not is_narrowed:
            start = _default_start(client)
        end = read_time_option(until, "--until", allow_age=True) if until else None
        for event in client.events(
            after=after, since=start, until=end, host=host, device=device, claim=claim, follow=follow
        ):
            print(msgspec.json.encode(event).decode() if as_json else _format_event(event), flush=follow)
            has_printed = True
    if not has_printed and not as_json:
        warn("No events." if is_narrowed else "No events in the last day. --since goes further back.")


def _default_start(client: "Client") -> datetime | None:
    """Return the moment a day ago, or None if the history that is kept begins after that."""
    yesterday = datetime.now(UTC) - timedelta(days=1)
    try:
        next(client.events(since=yesterday, until=yesterday), None)
    except HistoryGone:
        return None
    return yesterday


def _format_event(event: Event) -> str:
    words = (
        event.claim and f"{event.project}/{event.claim}",
        event.reservation and f"{event.project}/{event.reservation}",
        event.host and f"on {event.host}",
        ", ".join(map(_format_units, event.units)) or event.device,
        event.detail and f"({event.detail})",
        f"by {event.actor}",
    )
    return printable(
        f"{event.id:>6}  {event.at:%Y-%m-%d %H:%M:%S}Z  {event.kind:<18}  {' '.join(filter(None, words))}"
    )


def _format_units(units: Units) -> str:
    kind = class_and_type(units)
    return f"{kind} {units.device}[{format_ranges(units.slots)}]" if units.slots else f"{kind}={units.amount}"
