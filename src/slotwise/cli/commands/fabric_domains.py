"""Holds the command that lists the domains of the fabric."""

from typing import Annotated

from cyclopts import Parameter

from slotwise.cli.options import ConnectionOptions, JsonFlag
from slotwise.cli.output.listings import format_counts
from slotwise.cli.output.terminal import Row, print_json, print_table, warn
from slotwise.model.fabric_domains import DomainStatus


def list_domains(
    *,
    within: Annotated[
        tuple[str, ...],
        Parameter(help="Only this domain, by its path, as in --within s1 leaf2", consume_multiple=True),
    ] = (),
    depth: Annotated[int | None, Parameter(help="Go only so many levels down.")] = None,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """List the fleet's domains as a tree, with what is free in each."""
    with server.connect() as client:
        domains, levels = list(client.fabric_domains(within, depth=depth)), client.fabric().levels
    if as_json:
        print_json(domains)
        return
    rows = (_domain_row(domain, indent=len(domain.path) - len(within)) for domain in domains)
    print_table(("DOMAIN", "HOSTS", "IDLE", "NEED ATTENTION", "FREE/TOTAL"), rows)
    if not levels:
        warn("The fleet has no levels. Set them, as in: slotwise fabric levels spine leaf")


def _domain_row(domain: DomainStatus, indent: int) -> Row:
    return (
        "  " * indent + domain.title,
        domain.hosts,
        domain.idle_hosts,
        domain.hosts_needing_attention,
        format_counts(domain.classes),
    )
