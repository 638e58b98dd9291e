"""Withholds the offers whose allocations nova-compute would take for its own mdevs."""

from msgspec.structs import replace

from slotwise.agent.config import AgentConfig
from slotwise.model.hosts import Device, Offer


def bar_classes_of_nova(config: AgentConfig, devices: list[Device]) -> list[Device]:
    """Return the devices. Under Nova's provider, offers in the class of an mdev type of Nova's are barred."""
    bars_by_class = {
        mdev_type.resource_class: (
            f"Nova takes any {mdev_type.resource_class} of this host for its own, since it has the mdev type "
            f"{mdev_type.id}. Give this device's rule another `class`"
        )
        for sections in config.exclude_from
        if config.root == "nova" and not sections.is_cyborg_config
        for mdev_type in sections.mdev_types
    }

    def with_bar(offer: Offer) -> Offer:
        return replace(offer, barred=offer.barred or bars_by_class.get(offer.resource_class))

    return [replace(device, offers=tuple(map(with_bar, device.offers))) for device in devices]
