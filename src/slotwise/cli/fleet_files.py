"""Reads fleets from files: for `slotwise load`, and for the commands that plan without a server."""

import re
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from slotwise.assembly.option_files import display_name, read_bytes
from slotwise.cli.output.terminal import warn
from slotwise.model import limits
from slotwise.model.errors import BadInput, TooLarge
from slotwise.model.fabrics import Fabric
from slotwise.model.hosts import Host

if TYPE_CHECKING:
    from slotwise.formats.hosts import FleetFile
    from slotwise.planning.sandbox import Sandbox
    from slotwise.state.fleet import Fleet

FleetFileOption = Annotated[
    Path | None,
    Parameter(
        allow_leading_hyphen=True,
        help="Use no server, but this: a fleet file, hwloc XML, or what `slotwise export fleet` printed.",
    ),
]


@Parameter(name="*", group="What if")
@dataclass(frozen=True, kw_only=True)
class FleetOptions:
    fleet: FleetFileOption = None
    add: tuple[str, ...] = ()
    """FILE[=COUNT]: add so many copies of its hosts. May repeat."""
    lose: tuple[str, ...] = ()
    """This host is gone, and its claims must fit elsewhere. May repeat."""

    def __bool__(self) -> bool:
        return bool(self.fleet or self.add or self.lose)

    def build_sandbox(self) -> "Sandbox":
        """Return the fleet of `--fleet` with the hosts of `--add`. Those of `--lose` are only checked."""
        from slotwise.formats.hosts import FleetFile
        from slotwise.ledger.hosts import find_host
        from slotwise.planning.sandbox import Sandbox

        if not (self.fleet or self.add):
            raise BadInput("Give a --fleet. For the live one, first run: slotwise export fleet > fleet.json")
        contents = _read_fleet_file(self.fleet) if self.fleet else FleetFile([])
        if isinstance(contents, FleetFile):
            sandbox = Sandbox(None)
            for host in contents.hosts:
                sandbox.add(host)
            _adopt_levels(sandbox, contents)
        else:
            sandbox = Sandbox(contents)
        for word in self.add:
            _add_copies(sandbox, word)
        for name in self.lose:
            find_host(sandbox.fleet, name)  # A misspelt name is an error.
        return sandbox


def read_hosts_and_levels(path: Path) -> "FleetFile":
    """Read a fleet file, or the one host of hwloc's XML."""
    from slotwise.formats.hosts import FleetFile

    contents = _read_fleet_file(path)
    if not isinstance(contents, FleetFile):
        raise BadInput(
            f"{path}: is a copy of a ledger, which only --fleet takes. Give a fleet file, or hwloc XML."
        )
    return contents


def _adopt_levels(sandbox: "Sandbox", file: "FleetFile") -> None:
    """Give the fleet a file's levels, unless it has its own."""
    from slotwise.ledger.fabrics import set_fabric

    if file.levels and not sandbox.fleet.hosts.levels:
        sandbox.enact(set_fabric(sandbox.fleet, Fabric(file.levels)))


def _add_copies(sandbox: "Sandbox", word: str) -> None:
    """Add the hosts that one `--add FILE[=COUNT]` asks for, each under a name that is still free."""
    from msgspec.structs import replace

    match = re.fullmatch(r"(.+)=(\d{1,9})", word, re.ASCII)
    file_name, copies = (match[1], int(match[2])) if match else (word, 1)
    file = read_hosts_and_levels(Path(file_name))
    if len(sandbox.fleet.host_names) + copies * len(file.hosts) > limits.HOSTS_IN_A_FILE:
        raise BadInput(
            f"--add {word}: gives over {limits.HOSTS_IN_A_FILE:,} hosts, which is the limit. Add fewer."
        )
    first_number = 1 if copies > 1 else 0  # A lone copy keeps the host's own name, if that is free.
    for host in file.hosts:
        names = (f"{host.name}-{number}" if number else host.name for number in count(first_number))
        free_names = (name for name in names if name not in sandbox.fleet.host_names)
        for name in islice(free_names, copies):
            sandbox.add(replace(host, name=name, machine=None))
    _adopt_levels(sandbox, file)


def _read_fleet_file(path: Path) -> "FleetFile | Fleet":
    """Return the hosts of a fleet file or of hwloc's XML, or the whole fleet of `slotwise export fleet`."""
    from slotwise.formats.fields import Field
    from slotwise.formats.hosts import FleetFile, read_fleet
    from slotwise.formats.syntax import decode_text, parse_file

    data, source = read_bytes(path, limits.IMPORT_BYTES), display_name(path)
    text = decode_text(data, source)
    if re.match(r'\s*\{\s*"slotwise_fleet"', text):
        return _read_exported_fleet(text, source)
    if len(data) > limits.FILE_BYTES:
        raise TooLarge(f"{source}: is over {limits.FILE_BYTES >> 20} MiB. Split it.")
    if text.lstrip().startswith("<"):
        return FleetFile([_read_hwloc_file(path, text, source)])
    return read_fleet(Field(parse_file(data, source), source))


def _read_hwloc_file(path: Path, text: str, source: str) -> Host:
    """Return the host of hwloc's XML, named after the file, and warn of what it leaves out."""
    from slotwise.agent.hwloc_hosts import read_hwloc_host

    name = re.sub(r"[^A-Za-z0-9._-]+", "-", path.stem).lstrip("._-")[:180] or "host"
    host, warnings = read_hwloc_host(text, name, source)
    for warning in warnings:
        warn(f"warning: {warning}")
    return host


def _read_exported_fleet(text: str, source: str) -> "Fleet":
    import msgspec

    from slotwise.planning.fleet_export import FleetExport
    from slotwise.state.fleet import Fleet

    fleet = Fleet()
    try:
        export = msgspec.json.decode(text, type=FleetExport)
        if export.slotwise_fleet != 1:
            raise BadInput(f"{source}: is from a newer Slotwise. Upgrade this one.")
        fleet.apply(export.as_change())
    except (ValueError, LookupError, StopIteration) as error:
        raise BadInput(f"{source}: is damaged: {error}. Run `slotwise export fleet` again.") from None
    return fleet
