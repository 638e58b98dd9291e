"""Gathers what a claim's launch files need to know of the fleet."""

from collections.abc import Mapping
from functools import cache

from slotwise.attach.launch.files import write_launch_file
from slotwise.attach.launch.nodes import list_nodes
from slotwise.model.claims import Claim
from slotwise.model.fabrics import domain_path, span_levels
from slotwise.model.launch_files import LaunchFile, LaunchFormat
from slotwise.state.fleet import Fleet


def launch_file_view(fleet: Fleet, claim: Claim, file_format: LaunchFormat, *, vms: bool) -> LaunchFile:
    """Write a file for a claim, on the levels at which it shows its span."""
    levels = span_levels(claim.request, fleet.hosts.levels)

    @cache
    def attributes_by_device(host: str) -> dict[str | None, Mapping[str, str]]:
        return {provider.device: provider.attributes for provider in fleet.hosts[host].providers.values()}

    nodes = list_nodes(
        claim,
        lambda host: domain_path(fleet.hosts[host].attributes, levels),
        lambda host, device: attributes_by_device(host).get(device, {}),
        vms=vms,
    )
    return write_launch_file(nodes, file_format)
