"""Withholds the GPUs and disks whose users an agent without root cannot see, since they may be in use."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from slotwise.agent.kinds.pci.cards import PciCard
from slotwise.agent.kinds.pci.foreign_workloads import list_nvml_processes
from slotwise.hardware.disks import read_disk_nodes_by_location
from slotwise.model.hosts import Device

_BAR = "only root can see whether another user's process is using it. Run the agent as root"


def bar_devices_with_hidden_users(
    root: Path, devices: list[Device], cards: Iterable[PciCard]
) -> list[Device]:
    """Return the devices. Those that only the processes' open files show in use are barred, if need be."""
    if _can_see_every_process(root):
        return devices
    gpu_ids = {card.id for card in cards if _is_gpu_without_process_list(card)}
    disk_locations = read_disk_nodes_by_location(root).keys()
    return [
        _barred(device) if device.id in gpu_ids or disk_locations & _locations_of(device) else device
        for device in devices
    ]


def _can_see_every_process(root: Path) -> bool:
    """Return whether this process may inspect init, which takes the same right as any other's open files."""
    try:
        (root / "proc/1/exe").readlink()
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


def _is_gpu_without_process_list(card: PciCard) -> bool:
    """Return whether this is a GPU on its host driver, whose processes NVML does not list."""
    function = card.function
    is_on_host_driver = function is not None and function.kind == "gpu" and not function.is_off_host_driver
    return is_on_host_driver and list_nvml_processes(card) is None


def _locations_of(device: Device) -> set[str | None]:
    handles = (handle for offer in device.offers for handle in offer.handles.values())
    return {place for handle in handles for place in (handle.address, handle.location, *handle.device_nodes)}


def _barred(device: Device) -> Device:
    return replace(
        device, offers=tuple(replace(offer, barred=offer.barred or _BAR) for offer in device.offers)
    )
