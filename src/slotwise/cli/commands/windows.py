"""Holds the commands that list and remove maintenance windows, and the options with which cordon adds one."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import App, Parameter

from slotwise.cli.options import ConnectionOptions, JsonFlag, OnHostFilter
from slotwise.cli.output.reservations import describe_times, print_windows
from slotwise.cli.output.terminal import print_json, print_line
from slotwise.cli.times import TimeOption, read_start_option, read_until_option
from slotwise.model.errors import BadInput, NotFound

app = App(name="windows", help="List and remove maintenance windows. `hosts cordon --until` adds them.")


@Parameter(name="*", group="Maintenance window")
@dataclass(frozen=True, kw_only=True)
class WindowOptions:
    start: Annotated[TimeOption, Parameter(name="--from")] = None
    """Close it at this time, such as +2d or "2030-01-31 14:00". Default: now"""
    until: TimeOption = None
    """Open it again at this time. Until it closes, it takes only claims that end in time."""

    def read_times(self) -> tuple[str, str] | None:
        """Return the window's start and end, or None for a plain cordon."""
        if self.until is not None:
            start = "now" if self.start is None else self.start
            return read_start_option(start, "--from"), read_until_option(self.until)
        if self.start is not None:
            raise BadInput("A maintenance window needs an end. Add --until, or leave --from out.")
        return None


@app.default
@app.command(name="list")
def list_windows(
    *, host: OnHostFilter = None, as_json: JsonFlag = False, server: ConnectionOptions = ConnectionOptions()
) -> None:
    """List maintenance windows by their starts, with what would still be there."""
    with server.connect() as client:
        windows = list(client.windows(host=host))
    (print_json if as_json else print_windows)(windows)


@app.command
def remove(
    *uuids: Annotated[str, Parameter(help="The windows' uuids, as `slotwise windows` lists them.")],
    host: Annotated[tuple[str, ...], Parameter(help="Every window on this host. May repeat.")] = (),
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Remove maintenance windows, or end them early."""
    if not (uuids or host):
        raise BadInput("No window is given. Give uuids from `slotwise windows`, or a --host.")
    wanted_uuids = [uuid.lower() for uuid in uuids]
    with server.connect() as client:
        windows = [each for each in client.windows() if each.uuid in wanted_uuids or each.host in host]
        found = {word for window in windows for word in (window.uuid, window.host)}
        if unknown := [word for word in (*wanted_uuids, *host) if word not in found]:
            raise NotFound(
                f"No window has the uuid or --host {' or '.join(map(repr, unknown))}, so nothing was "
                "changed. `slotwise windows` lists them."
            )
        for window in windows:
            client.remove_window(window.uuid)
            if not as_json:
                place = f"{window.device} on {window.host}" if window.device else window.host
                print_line(f"Removed the window of {place} {describe_times(window.starts_at, window.until)}.")
    if as_json:
        print_json({"removed": [window.uuid for window in windows]})
