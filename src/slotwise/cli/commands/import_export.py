"""Holds the commands that copy a ledger in and out, and the command that converts Nova's files."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from slotwise.cli.options import ConnectionOptions, DeviceProfiles, JsonFlag
from slotwise.cli.output.terminal import print_json, print_line, warn
from slotwise.model.errors import BadInput
from slotwise.model.placement import Snapshot

if TYPE_CHECKING:
    from slotwise.client.transport import Transport

_SNAPSHOT_PATH = "/v1/placement"
_TIMEOUT_SECONDS = 900
_DIFFERENCES_SHOWN = 20
_CONVERTED_FILE_GLOBS = ("*devices.conf", "profiles/*.yaml", "device-profiles/*.json")

PlacementUrl = Annotated[
    str, Parameter(name="PLACEMENT_URL", help="Its credentials come from OS_* variables, or OS_TOKEN.")
]

import_app = App(name="import", help="Copy another service into the ledger, or convert its files.")
export_app = App(name="export", help="Copy the ledger into another service, or a file.")


@import_app.command(name="placement")
def import_placement(
    source: PlacementUrl, /, *, as_json: JsonFlag = False, server: ConnectionOptions = ConnectionOptions()
) -> int:
    """Copy a Placement service whose writers are stopped: all of it, or nothing."""
    from slotwise.openstack.placement.migration.comparing import differences
    from slotwise.openstack.placement.migration.placement_client import Service
    from slotwise.openstack.placement.migration.reading import read_service

    with _connect_to_ledger(server) as ledger, Service(source, _print_progress) as service:
        # A wrong URL or token should show before the long read.
        ledger.send("GET", "/v1/hosts", query={"limit": 1})
        original = read_service(service)
        ledger.send("POST", _SNAPSHOT_PATH, original)
        imported = ledger.call(Snapshot, "GET", _SNAPSHOT_PATH)
        return _print_comparison("Imported", original, differences(original, imported), as_json)


@import_app.command(name="cyborg")
def import_cyborg(
    source: Annotated[str, Parameter(name="CYBORG_URL")], /, *, to: str, as_json: JsonFlag = False
) -> None:
    """Take over Cyborg's device profiles, and the devices of its guests: all of them, or none.

    Args:
        source: The credentials for both services come from OS_* variables, or OS_TOKEN.
        to: The URL of Slotwise's accelerator API, such as https://slotwise.example.net:7568/accelerator
    """
    from slotwise.openstack.cyborg.migration import copy_cyborg

    result = copy_cyborg(source, to)
    if as_json:
        print_json(result)
        return
    print_line(f"Device profiles imported: {result.device_profiles}")
    print_line(f"Requests imported: {result.requests}")
    print_line(f"Guests that kept their devices: {result.guests}")
    print_line(f"Providers of Cyborg's removed: {result.removed_providers}")
    _print_left_out(result.left_out)


@import_app.command(name="nova")
def import_nova(
    *config: Path,
    flavor: tuple[Path, ...] = (),
    device_profile: DeviceProfiles = (),
    into: Path = Path("slotwise"),
    force: bool = False,
    root: Path = Path("/"),
    as_json: JsonFlag = False,
) -> None:
    """Convert Nova's devices, aliases and flavors to files, and list what they leave out. It needs no server.

    Args:
        config: A nova.conf, or a folder of them. Give a compute node's and a controller's together.
        flavor: What `openstack flavor list --long -f json` printed, or `flavor show`. May repeat.
        into: The folder for the files. Default: slotwise
        force: Replace files that exist.
        root: The folder that holds a compute node's sys/, on whose devices the result is tried. Default: /
    """
    from slotwise.agent.nova_import_check import NovaImportCheck
    from slotwise.cli.nova_files import load_configs, load_device_profiles, load_flavors
    from slotwise.openstack.nova.conversion.convert import Conversion

    if not (config or flavor):
        raise BadInput("Name a nova.conf, or a --flavor.")
    ini, flavors = load_configs(config), load_flavors(flavor)
    conversion = Conversion(
        ini, flavors, load_device_profiles(device_profile), os.path.abspath, NovaImportCheck(root)
    )
    files = {into / name: text for name, text in conversion.files.items()}
    _write_files(files, force=force)
    left_out = list(dict.fromkeys(conversion.left_out))
    warnings = [*conversion.warnings, *_stale_file_warnings(into, files)]
    if as_json:
        print_json({"files": list(map(str, files)), "warnings": warnings, "left_out": left_out})
    else:
        _print_conversion(files, left_out, warnings)


@export_app.command(name="fleet")
def export_fleet(*, server: ConnectionOptions = ConnectionOptions()) -> None:
    """Print the hosts, claims, quotas and profiles as they are now, for `slotwise plan --fleet`."""
    with server.connect() as client:
        sys.stdout.buffer.write(client.export_fleet() + b"\n")


@export_app.command(name="placement")
def export_placement(
    target: PlacementUrl, /, *, as_json: JsonFlag = False, server: ConnectionOptions = ConnectionOptions()
) -> int:
    """Copy the ledger into an empty Placement service. Stop all that writes to the ledger first."""
    from slotwise.openstack.placement.migration.comparing import differences
    from slotwise.openstack.placement.migration.placement_client import Service
    from slotwise.openstack.placement.migration.reading import read_service
    from slotwise.openstack.placement.migration.writing import write_service

    with _connect_to_ledger(server) as ledger, Service(target, _print_progress) as service:
        original = ledger.call(Snapshot, "GET", _SNAPSHOT_PATH)
        write_service(service, original)
        if any("_dev_" in provider.name for provider in original.providers):
            warn("warning: Placement has no modes, so all but one inventory of each card is reserved.")
        exported = read_service(service)
        current = ledger.call(Snapshot, "GET", _SNAPSHOT_PATH)
        ignored_fields = ("generation",) if service.has_consumer_types else ("generation", "type")
        all_differences = [
            *differences(current, exported, ignored_fields),
            *(f"in the ledger, {difference}" for difference in differences(original, current)),
        ]
        return _print_comparison("Exported", original, all_differences, as_json)


def _stale_file_warnings(folder: Path, written: Collection[Path]) -> Iterator[str]:
    """Warn of each file in the folder that looks converted, but that this import did not write."""
    for glob in _CONVERTED_FILE_GLOBS:
        for path in sorted(folder.glob(glob)):
            if path not in written:
                yield f"{path}: is not of this import. If an earlier one wrote it, delete it"


def _print_conversion(written: Collection[Path], left_out: list[str], warnings: list[str]) -> None:
    for path in written:
        print_line(f"Wrote {path}")
    if not written:
        print_line(
            "Nothing can be converted." if left_out else "There is no device, alias or flavor to convert."
        )
    _print_left_out(left_out)
    for warning in warnings:
        warn(f"warning: {warning}")


def _print_left_out(left_out: list[str]) -> None:
    if left_out:
        print_line()
        print_line("Not carried over:")
    for line in left_out:
        print_line(f"  {line}")


def _write_files(files: dict[Path, str], *, force: bool) -> None:
    """Write texts to files. Without `force`, write none if any of the files exists."""
    try:
        if not force and (existing := next(filter(Path.exists, files), None)):
            raise BadInput(
                f"{existing}: exists. Name another folder with --into, or replace it with --force."
            )
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(
            f"{error.filename}: cannot be written: {error.strerror}. Name another --into."
        ) from None


def _connect_to_ledger(server: ConnectionOptions) -> "closing[Transport]":
    from slotwise.client.transport import Transport

    return closing(Transport(server.url, None, _TIMEOUT_SECONDS))


def _print_progress(stage: str, done: int, total: int) -> None:
    """Print how far a stage has come: at every percent on a terminal, and at every tenth in a log."""
    is_terminal = sys.stderr.isatty()
    steps = 100 if is_terminal else 10
    is_long_stage = total >= 10 * steps
    if done == total or (is_long_stage and done * steps // total > (done - 1) * steps // total):
        line_end = "\r" if is_terminal and done < total else "\n"
        print(f"{stage}: {done} of {total}", end=line_end, file=sys.stderr)


def _print_comparison(verb: str, snapshot: Snapshot, differences: Iterable[str], as_json: bool) -> int:
    """Print what was copied and how the copy differs, and return the exit code."""
    differences = list(differences)
    provider_count, consumer_count = len(snapshot.providers), len(snapshot.consumers)
    if as_json:
        print_json({"providers": provider_count, "consumers": consumer_count, "differences": differences})
    else:
        copied = f"{provider_count} providers and {consumer_count} consumers"
        print_line(f"{verb} {copied}, with {len(differences)} differences.")
        for difference in differences[:_DIFFERENCES_SHOWN]:
            warn(difference)
    return 1 if differences else 0
