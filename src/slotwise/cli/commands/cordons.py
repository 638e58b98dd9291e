"""Holds the commands that take hosts out of service and put them back: cordon, uncordon and drain."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import takewhile
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from slotwise.cli.commands.windows import WindowOptions
from slotwise.cli.host_selection import HostFilter, HostNames, change_hosts, choose_hosts, describe_hosts
from slotwise.cli.options import ConnectionOptions, JsonFlag
from slotwise.cli.output.phrases import abridged_list, names_by_reason
from slotwise.cli.output.reservations import print_new_windows
from slotwise.cli.output.terminal import print_json, print_line, print_table, warn
from slotwise.model import limits
from slotwise.model.answers import DeviceStatus, HostStatus
from slotwise.model.claim_changes import Relocation
from slotwise.model.errors import NotFound, TooLarge
from slotwise.model.handles import pci_address
from slotwise.model.id_ranges import format_ranges

if TYPE_CHECKING:
    from slotwise.client.client import Client

Reason = Annotated[str | None, Parameter(help="Why, for whoever finds the cordon.")]


def cordon(
    *hosts: HostNames,
    selector: HostFilter = HostFilter(),
    reason: Reason = None,
    window: WindowOptions = WindowOptions(),
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Keep new claims off hosts, from now on or for a maintenance window. Those that they have stay."""
    if times := window.read_times():
        with server.connect() as client:
            names = [host.name for host in choose_hosts(client, hosts, selector)]
            windows = client.add_windows(names, start=times[0], until=times[1], reason=reason)
        if as_json:
            print_json(windows)
        else:
            print_new_windows(describe_hosts(names), windows)
        return

    def cordon_host(host: HostStatus) -> bool:
        if host.cordon and reason in (None, host.cordon):  # The default reason must not replace a real one.
            return False
        client.cordon(host.name, reason=reason)
        return True

    with server.connect() as client:
        target_hosts = choose_hosts(client, hosts, selector)
        names_by_outcome = change_hosts(target_hosts, cordon_host)
    if as_json:
        print_json(names_by_outcome)
    else:
        _print_cordons(target_hosts, names_by_outcome["changed"])


def uncordon(
    *hosts: HostNames,
    selector: HostFilter = HostFilter(),
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Let hosts take claims again. This also ends a maintenance window that is under way."""

    def uncordon_host(host: HostStatus) -> bool:
        if is_closed := bool(host.cordon) or host.name in names_in_maintenance:
            client.uncordon(host.name)
        return is_closed

    with server.connect() as client:
        now = datetime.now(UTC)
        begun = takewhile(lambda window: window.starts_at <= now, client.windows())
        names_in_maintenance = {window.host for window in begun if not window.device}
        names_by_outcome = change_hosts(choose_hosts(client, hosts, selector), uncordon_host)
    if as_json:
        print_json(names_by_outcome)
        return
    if names_by_outcome["changed"]:
        print_line(f"Uncordoned {describe_hosts(names_by_outcome['changed'])}.")
    if names_by_outcome["unchanged"]:
        print_line(f"There was no cordon on {abridged_list(names_by_outcome['unchanged'])}.")


def drain(
    *hosts: Annotated[
        str, Parameter(help="The hosts' names; or one host, and then one of its devices. Or select hosts.")
    ],
    selector: HostFilter = HostFilter(),
    reason: Reason = None,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> int:
    """Cordon hosts or a device, and show where all their claims could go at once. None is moved."""
    with server.connect() as client:
        if not selector and (device := _find_named_device(client, hosts)):
            relocations = client.drain(device.host, device=device.id, reason=reason)
            if not as_json:
                print_line(f"Cordoned {device.id} on {device.host}.")
            devices = [status for status in client.devices(host=device.host) if status.id == device.id]
        else:
            target_hosts = _hosts_to_drain(client, hosts, selector)
            relocations = client.drain_hosts([host.name for host in target_hosts], reason=reason)
            if not as_json:
                changed = [host.name for host in target_hosts if _has_new_cordon(client, host)]
                _print_cordons(target_hosts, changed)
            devices = [status for host in target_hosts for status in client.devices(host=host.name)]
    resource_claims = dict.fromkeys(
        claim.label for status in devices for claim in status.resource_claims if claim.state == "held"
    )
    if as_json:
        print_json(relocations)
    else:
        _print_relocations(relocations)
    if resource_claims:
        warn(f"The pods of these ResourceClaims must end first: {', '.join(resource_claims)}")
    can_empty = not resource_claims and all(relocation.to for relocation in relocations)
    return 0 if can_empty else 1


def _find_named_device(client: "Client", words: Sequence[str]) -> DeviceStatus | None:
    """Return the device if the words are HOST DEVICE. If that host has no such device, they are two hosts."""
    if len(words) == 2:
        with suppress(NotFound):
            devices = {device.id: device for device in client.devices(host=words[0])}
            return devices.get(words[1]) or devices.get(pci_address(words[1]) or "")
    return None


def _hosts_to_drain(client: "Client", names: Sequence[str], selector: HostFilter) -> list[HostStatus]:
    hint = "To drain a device, give its host and then its id, as `slotwise devices` lists them."
    hosts = choose_hosts(client, names, selector, hint=hint if len(names) > 1 else "")
    if len(hosts) > limits.HOSTS_IN_A_DRAIN:
        raise TooLarge(
            f"One drain takes at most {limits.HOSTS_IN_A_DRAIN:,} hosts, and these are {len(hosts):,}, "
            "so nothing was changed. Drain them in parts."
        )
    return hosts


def _has_new_cordon(client: "Client", before: HostStatus) -> bool:
    """Return whether a drain has cordoned a host, or has replaced the reason for its cordon."""
    return not before.cordon or client.get_host(before.name).cordon != before.cordon


def _print_cordons(before: Sequence[HostStatus], changed: Sequence[str]) -> None:
    """Say which hosts were cordoned, which got a new reason, and which stayed as they were."""
    were_cordoned = {host.name for host in before if host.cordon}
    if cordoned := [name for name in changed if name not in were_cordoned]:
        print_line(f"Cordoned {describe_hosts(cordoned)}.")
    if reworded := [name for name in changed if name in were_cordoned]:
        print_line(f"Replaced the reason for the cordon on {describe_hosts(reworded)}.")
    if unchanged := sorted(were_cordoned.difference(changed)):
        print_line(f"There was already a cordon on {describe_hosts(unchanged)}.")


def _print_relocations(relocations: Sequence[Relocation]) -> None:
    rows = (
        (
            relocation.claim,
            relocation.project,
            format_ranges(relocation.replica_ids),
            ",".join(dict.fromkeys(relocation.to)) or "nowhere",
        )
        for relocation in relocations
    )
    print_table(("CLAIM", "PROJECT", "REPLICAS", "COULD GO TO"), rows, "No claim of Slotwise's is there.")
    reason_by_stuck_claim = {
        f"{relocation.project}/{relocation.claim}": relocation.reason
        for relocation in relocations
        if relocation.reason
    }
    if reason_by_stuck_claim:
        print_line()
    for reason, claims in names_by_reason(reason_by_stuck_claim).items():
        print_line(f"{', '.join(claims)}: {reason}")
