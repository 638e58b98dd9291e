"""Holds the commands about one device, and the command that adopts a host's occupied units."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from cyclopts import App, Parameter

from slotwise.cli.commands.hosts import HostName
from slotwise.cli.commands.windows import WindowOptions
from slotwise.cli.options import ConnectionOptions, JsonFlag, Project
from slotwise.cli.output.faults import sickness_lines
from slotwise.cli.output.listings import print_claims
from slotwise.cli.output.reservations import print_new_windows
from slotwise.cli.output.terminal import print_json, print_line, print_table, warn
from slotwise.cli.times import read_time_option
from slotwise.model.errors import BadInput
from slotwise.model.faults import OPERATOR_SOURCE, SickDevice
from slotwise.model.id_ranges import format_ranges

DeviceId = Annotated[str, Parameter(help="The device's id, as `slotwise devices` lists it.")]
FaultSource = Annotated[str, Parameter(help="Who found the fault, such as dcgm. Each source has its own.")]

app = App(name="device", help="Cordon, restore or forget a device, set its faults, or ask who held it.")


@app.command
def cordon(
    host: HostName,
    device: DeviceId,
    /,
    *,
    reason: str | None = None,
    window: WindowOptions = WindowOptions(),
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Keep new claims off a device, from now on or for a maintenance window. Those that it has stay."""
    with server.connect() as client:
        if times := window.read_times():
            windows = client.add_windows(host, start=times[0], until=times[1], device=device, reason=reason)
            print_new_windows(f"{device} on {host}", windows)
        else:
            client.cordon(host, device=device, reason=reason)
            print_line(f"Cordoned {device} on {host}.")


@app.command
def uncordon(host: HostName, device: DeviceId, /, *, server: ConnectionOptions = ConnectionOptions()) -> None:
    """Let a device take claims again."""
    with server.connect() as client:
        client.uncordon(host, device=device)
    print_line(f"Uncordoned {device} on {host}.")


@app.command
def restore(
    host: HostName,
    device: DeviceId,
    /,
    *,
    skip_cleaning: bool = False,
    slot: tuple[int, ...] = (),
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """End a device's quarantine. The agent cleans it again, and then it is free.

    Args:
        skip_cleaning: Free it as it is: you have cleaned or replaced it yourself.
        slot: Only this slot. May repeat.
    """
    with server.connect() as client:
        client.restore_device(host, device, skip_cleaning=skip_cleaning, slots=slot)
    print_line(
        f"Nothing on {device} is in quarantine now. `slotwise devices --host {host}` shows when it is free."
    )


@app.command
def set_fault(
    host: HostName,
    device: DeviceId,
    description: str,
    /,
    *,
    source: FaultSource = OPERATOR_SOURCE,
    remedy: str | None = None,
    force: bool = False,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Mark a device unhealthy. It takes no new claim, and the claims on it are told.

    Args:
        description: What is wrong.
        remedy: What mends it.
        force: Replace this source's text, even if that is under ten minutes old.
    """
    with server.connect() as client:
        sick = client.set_fault(host, device, description, source=source, remedy=remedy, force=force)
    _print_health(sick, as_json=as_json)
    if any(
        fault.source == source and (fault.description, fault.remedy) != (description, remedy)
        for fault in sick.faults
    ):
        warn("The fault keeps its earlier text, which is under ten minutes old. --force replaces it.")


@app.command
def clear_fault(
    host: HostName,
    device: DeviceId,
    /,
    *,
    source: FaultSource = OPERATOR_SOURCE,
    force: bool = False,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Clear one source's fault from a device, and show what is still wrong with it.

    Args:
        force: Clear it even while it is held because it flaps.
    """
    with server.connect() as client:
        _print_health(client.clear_fault(host, device, source=source, force=force), as_json=as_json)


def _print_health(sick: SickDevice, *, as_json: bool) -> None:
    if as_json:
        print_json(sick)
        return
    for line in list(sickness_lines(sick, with_commands=True)) or [
        f"{sick.device} on {sick.host} has no fault."
    ]:
        print_line(line)


@app.command
def forget(
    host: HostName,
    device: Annotated[str | None, Parameter(help="The missing device's id.")] = None,
    /,
    *,
    all_missing: Annotated[bool, Parameter(name="--all", help="Every missing device of the host.")] = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Forget a missing device that is gone for good, with its cordon and its faults."""
    if bool(device) == all_missing:
        raise BadInput("Give either a device or --all. `slotwise devices --state missing` lists them.")
    with server.connect() as client:
        client.forget_missing(host, device=device or None)
    print_line(f"Forgot {device} on {host}." if device else f"{host} has no missing device now.")


@app.command
def holders(
    host: HostName,
    device: DeviceId,
    /,
    *,
    at: Annotated[str, Parameter(allow_leading_hyphen=True)],
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Show who held a device at some moment.

    Args:
        at: A time such as 2030-01-31T14:00Z, or an age such as 3d.
    """
    moment = read_time_option(at, "--at", allow_age=True)
    with server.connect() as client:
        tenancies = client.holders(host, device=device, at=moment)
    if moment > datetime.now(UTC):
        warn("That time has not come yet, so this is who holds it now.")
    if as_json:
        print_json(tenancies)
        return
    rows = (
        (
            tenancy.claim,
            tenancy.project,
            tenancy.uuid,
            tenancy.resource_class,
            tenancy.type,
            format_ranges(tenancy.slots),
        )
        for tenancy in tenancies
    )
    print_table(
        ("CLAIM", "PROJECT", "UUID", "CLASS", "TYPE", "SLOTS"),
        rows,
        f"No claim held {device} on {host} then.",
    )


def adopt(
    host: HostName,
    /,
    *devices: Annotated[str, Parameter(help="Only these devices.")],
    name: Annotated[str | None, Parameter(help="Make one claim of this name, not one for each unit.")] = None,
    slot: Annotated[tuple[int, ...], Parameter(help="Only this slot. May repeat.")] = (),
    attach: Annotated[Literal["vm", "container"], Parameter(help="What is using them. Default: vm")] = "vm",
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
    project: Project = None,
) -> None:
    """Turn a host's occupied units into claims, without touching them."""
    with server.connect(project) as client:
        claims = client.adopt(host, name=name, devices=devices, slots=slot, attach=attach)
    if as_json:
        print_json(claims)
    elif claims:
        print_claims(claims)
    else:
        warn(f"{host} has no occupied unit there that a claim could hold.")
