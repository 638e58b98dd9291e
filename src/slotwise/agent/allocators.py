"""Which of a host's devices Kubernetes allocates, and which Slotwise."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from slotwise.agent.config import Match
from slotwise.model.hosts import Device, Host


def as_configured(host: Host, matches: Sequence[Match]) -> Host:
    """A match that names only hosts gives them up whole, with their CPUs and memory."""
    if any(match.patterns.keys() == {"host"} and match({"host": [host.name]}) for match in matches):
        return given_up(replace(host, allocator="kubernetes"), {own.id for own in host.devices})

    def is_chosen(device: Device) -> bool:
        facts = {name: [value] for name, value in device.attributes.items()}
        facts |= {"host": [host.name], "id": [device.id], "class": [o.resource_class for o in device.offers]}
        return any(match(facts) for match in matches)

    return given_up(host, {own.id for own in host.devices if is_chosen(own)}) if matches else host


def given_up(host: Host, devices: Collection[str]) -> Host:
    """With these devices as Kubernetes'."""
    theirs = with_group_mates(host, devices)
    marked = (replace(own, allocator="kubernetes") if own.id in theirs else own for own in host.devices)
    return replace(host, devices=tuple(marked))


def with_group_mates(host: Host, devices: Collection[str]) -> set[str]:
    """An IOMMU group has one allocator, since a VM takes all of it."""
    groups = {own.attributes.get("iommu_group") for own in host.devices if own.id in devices} - {None}
    return {*devices, *(own.id for own in host.devices if own.attributes.get("iommu_group") in groups)}
