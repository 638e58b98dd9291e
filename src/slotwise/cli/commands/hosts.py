"""Holds the commands that list, show, load and remove hosts, and the command that lists devices."""

from typing import Annotated

from cyclopts import App, Parameter

from slotwise.cli.commands import cordons, dedications, labels
from slotwise.cli.fleet_files import read_hosts_and_levels
from slotwise.cli.host_selection import HostFilter
from slotwise.cli.options import (
    ClassFilter,
    ConnectionOptions,
    FileOrStdin,
    JsonFlag,
    OnHostFilter,
    TraitFilter,
    WhereFilter,
    read_where_words,
)
from slotwise.cli.output.fabric_diffs import print_levels
from slotwise.cli.output.listings import print_devices, print_host, print_hosts
from slotwise.cli.output.terminal import print_json, print_line, warn
from slotwise.model.errors import Refused, SlotwiseError

HostName = Annotated[str, Parameter(help="The host's name.")]

app = App(name="hosts", help="List, show, label, cordon, dedicate and remove hosts.")


@app.default
@app.command(name="list")
def list_hosts(
    *,
    selector: HostFilter = HostFilter(),
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """List hosts, with what is free on each."""
    with server.connect() as client:
        hosts = selector.find_hosts(client)
    if as_json:
        print_json(hosts)
    else:
        print_hosts(hosts)


@app.command
def show(
    name: HostName, /, *, as_json: JsonFlag = False, server: ConnectionOptions = ConnectionOptions()
) -> None:
    """Show a host, its NUMA nodes and its devices."""
    import msgspec

    with server.connect() as client:
        host, host_devices = client.get_host(name), list(client.devices(host=name))
    if as_json:
        print_json({**msgspec.to_builtins(host), "devices": host_devices})
    else:
        print_host(host, host_devices)


app.command(labels.label)
app.command(cordons.cordon)
app.command(cordons.uncordon)
app.command(dedications.dedicate)
app.command(dedications.undedicate)


@app.command
def remove(
    name: HostName,
    /,
    *,
    force: bool = False,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Remove a host on which nothing is held. Stop its agent first, or it will come back.

    Args:
        force: Also delete its providers that were made through Placement.
    """
    with server.connect() as client:
        if not force and (foreign_count := client.get_host(name).foreign_providers):
            raise Refused(
                f"{foreign_count} of {name}'s providers were made through Placement. "
                "--force deletes them too."
            )
        client.remove_host(name)
    if as_json:
        print_json({"removed": name})
    else:
        print_line(f"Removed {name}.")


def devices(
    *,
    host: OnHostFilter = None,
    state: Annotated[
        str | None,
        Parameter(help="Such as free, held, occupied, cleaning, quarantined, unhealthy or missing."),
    ] = None,
    resource_class: ClassFilter = None,
    trait: TraitFilter = (),
    where: WhereFilter = (),
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """List devices, with what is free on each and who holds the rest."""
    with server.connect() as client:
        statuses = list(
            client.devices(
                host=host,
                state=state,
                resource_class=resource_class,
                traits=trait,
                where=read_where_words(where),
            )
        )
    if as_json:
        print_json(statuses)
    else:
        print_devices(statuses)


def load(
    file: FileOrStdin, /, *, as_json: JsonFlag = False, server: ConnectionOptions = ConnectionOptions()
) -> None:
    """Report the hosts of a fleet file, and set its levels. The whole file is checked before any is sent.

    A device that the file no longer lists is removed. But where the host names its machine, as in what
    discover prints, that device is missing.

    Args:
        file: YAML or JSON with a list under hosts; one host; or hwloc XML. Use - for standard input.
    """
    hosts, levels = read_hosts_and_levels(file)
    loaded_names: list[str] = []
    with server.connect() as client:
        try:
            for host in hosts:
                loaded_names.append(client.report(host, forget_absent=not host.machine).name)
        except SlotwiseError:
            warn(
                f"Stopped at {hosts[len(loaded_names)].name}, with {len(loaded_names)} loaded. "
                "Loading again is safe."
            )
            raise
        fabric = None if levels is None else client.set_levels(levels)
    if as_json:
        print_json({"loaded": loaded_names} | ({"levels": list(fabric.levels)} if fabric else {}))
        return
    print_line(f"Loaded {len(loaded_names)} {'host' if len(loaded_names) == 1 else 'hosts'}.")
    if fabric:
        print_levels(fabric)
