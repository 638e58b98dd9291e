"""Reads a Nova cloud's files for `import nova` and `capacity --flavor`, and counts a flavor's guests."""

from collections.abc import Sequence
from pathlib import Path

from slotwise.agent.config_files import read_conf_files
from slotwise.assembly.option_files import display_name, read_bytes
from slotwise.cli.output.terminal import warn
from slotwise.client.client import Client
from slotwise.model.answers import Capacity
from slotwise.model.errors import BadInput
from slotwise.openstack.nova.config.aliases import read_aliases
from slotwise.openstack.nova.config.device_sections import read_device_sections
from slotwise.openstack.nova.config.ini import IniConfig
from slotwise.openstack.nova.flavors.flavor_files import (
    ExtraSpecs,
    Flavor,
    read_device_profiles,
    read_flavors,
)
from slotwise.openstack.nova.flavors.guest_requests import Cloud, Guest
from slotwise.openstack.nova.resource_names import PCI_TYPES


def load_configs(paths: Sequence[Path]) -> IniConfig:
    return IniConfig(read_conf_files(list(paths), read_bytes))


def load_flavors(paths: Sequence[Path]) -> list[Flavor]:
    flavors: list[Flavor] = []
    for path in paths:
        flavors += read_flavors(read_bytes(path), display_name(path), path.stem)
    return flavors


def load_device_profiles(paths: Sequence[Path]) -> dict[str, list[ExtraSpecs]]:
    profiles: dict[str, list[ExtraSpecs]] = {}
    for path in paths:
        profiles |= read_device_profiles(read_bytes(path), display_name(path), path.stem)
    return profiles


def load_flavor_and_cloud(
    flavor_path: Path, config_paths: Sequence[Path], device_profile_paths: Sequence[Path]
) -> tuple[Flavor, Cloud]:
    """Read a file with one flavor, and the aliases and device profiles to which that may refer."""
    flavors = load_flavors([flavor_path])
    if len(flavors) > 1:
        raise BadInput(
            f"{flavor_path}: has {len(flavors)} flavors. Save one: openstack flavor show NAME -f json"
        )
    flavor = flavors[0]
    alias_list = flavor.extra_specs.get("pci_passthrough:alias")
    if alias_list is not None and not config_paths:
        raise alias_list.error("needs its aliases. Give their file with --nova-conf.")
    ini = load_configs(config_paths)
    aliases, bad_aliases = read_aliases(ini, read_device_sections(ini).specs)
    return flavor, Cloud(aliases, load_device_profiles(device_profile_paths), bad_aliases=bad_aliases)


def count_guests(
    flavor: Flavor, cloud: Cloud, client: Client, at: str | None = None
) -> tuple[Capacity, str | None]:
    """Return how many guests of a flavor fit, and the reason if none does. Notes are printed as warnings."""
    hosts = list(client.hosts())
    cloud = cloud._replace(host_traits={trait for host in hosts for trait in host.traits})
    if _may_ask_for_type(flavor, cloud):
        types = {offer.type for device in client.devices() for offer in device.offers if offer.type}
        cloud = cloud._replace(types=sorted({*PCI_TYPES, *types}))
    guest = Guest(flavor, cloud)
    for note in dict.fromkeys(guest.notes):
        warn(f"note: {note}")
    if guest.unread_keys:
        warn(f"note: the count does not allow for {', '.join(guest.unread_keys)}")
    request, capacity = guest.request, client.capacity(guest.request, at=at)
    if guest.is_stricter_than_nova:
        loose_request = Guest(flavor, cloud, {node.id for host in hosts for node in host.numa}).request
        upper_bound = client.capacity(loose_request, at=at)
        # On a host with no more nodes than the guest, every node is one of the guest's.
        if all(len(host.numa) <= guest.node_count for host in hosts) or upper_bound.fits == capacity.fits:
            request, capacity = loose_request, upper_bound
        else:
            capacity = Capacity(capacity.fits, exact=False)
            warn(
                "note: with its devices split unevenly among its NUMA nodes, "
                f"up to {upper_bound.fits} may start"
            )
    return capacity, None if capacity.fits else client.plan([request], at=at).detail


def _may_ask_for_type(flavor: Flavor, cloud: Cloud) -> bool:
    """Return whether the flavor or a device profile has a trait that stands for a type."""
    keys = list(flavor.extra_specs)
    for groups in cloud.device_profiles.values():
        keys += (key for group in groups for key in group)
    return any(":CUSTOM_TYPE_" in key.upper() for key in keys)
