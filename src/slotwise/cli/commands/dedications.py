"""Holds the commands that set hosts aside for projects, and open them to all again."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from slotwise.cli.host_selection import HostFilter, HostNames, change_hosts, choose_hosts, describe_hosts
from slotwise.cli.options import ConnectionOptions, JsonFlag
from slotwise.cli.output.phrases import abridged_list
from slotwise.cli.output.terminal import print_json, print_line, warn
from slotwise.model.answers import HostStatus
from slotwise.scheduler.refusals.phrases import join_with_and

if TYPE_CHECKING:
    from slotwise.client.client import Client


def dedicate(
    *hosts: HostNames,
    to: Annotated[
        tuple[str, ...],
        Parameter(consume_multiple=True, help="The projects. They replace any that the hosts had."),
    ],
    selector: HostFilter = HostFilter(),
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Set hosts aside for some projects. No other gets or counts them. The claims that they have stay."""
    from slotwise.formats.fields import Field
    from slotwise.formats.maintenance import read_dedication

    projects = read_dedication(Field({"projects": list(to)}, "--to")).projects
    with server.connect() as client:
        target_hosts = choose_hosts(client, hosts, selector)
        names_by_outcome = _set_projects(client, target_hosts, projects)
        other_claims = dict.fromkeys(
            f"{claim.project}/{claim.name}"
            for host in target_hosts
            if any(count.held for count in host.classes)
            for claim in client.claims(host=host.name, all_projects=True)
            if claim.project not in projects
        )
    if as_json:
        print_json(names_by_outcome)
    else:
        print_line(
            f"Dedicated {describe_hosts([host.name for host in target_hosts])} to {join_with_and(projects)}."
        )
    if other_claims:
        warn(f"These claims of other projects stay until they move or end: {abridged_list(other_claims)}")


def undedicate(
    *hosts: HostNames,
    selector: HostFilter = HostFilter(),
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Open dedicated hosts to every project again."""
    with server.connect() as client:
        names_by_outcome = _set_projects(client, choose_hosts(client, hosts, selector), ())
    if as_json:
        print_json(names_by_outcome)
        return
    if names_by_outcome["changed"]:
        print_line(f"Opened {describe_hosts(names_by_outcome['changed'])} to every project.")
    if names_by_outcome["unchanged"]:
        print_line(f"There was no dedication on {abridged_list(names_by_outcome['unchanged'])}.")


def _set_projects(
    client: "Client", hosts: Sequence[HostStatus], projects: tuple[str, ...]
) -> dict[str, list[str]]:
    def set_on(host: HostStatus) -> bool:
        if host.dedicated_to == projects:
            return False
        if projects:
            client.dedicate(host.name, projects)
        else:
            client.undedicate(host.name)
        return True

    return change_hosts(hosts, set_on)
