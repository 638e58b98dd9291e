"""Withholds the devices whose users the agent cannot see, since they may be in use."""

import re
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from slotwise.agent.kinds.pci.cards import PciCard
from slotwise.agent.kinds.pci.foreign_workloads import COMPUTING_KINDS, list_nvml_processes
from slotwise.hardware import sysfs
from slotwise.hardware.disks import read_disk_nodes_by_location
from slotwise.model.hosts import Device

_CAP_SYS_PTRACE = 19  # This capability lets a process inspect those of other users.
_HOST_PID_NAMESPACE = "pid:[4026531836]"  # The kernel gives its first PID namespace this fixed number.
_WITHOUT_ROOT = "only root can see whether another user's process is using it. Run the agent as root"
_IN_A_NAMESPACE = (
    "the agent cannot see whether the host's processes use it. Run it in the host's PID namespace"
)
_IN_A_PLAIN_CONTAINER = f"{_IN_A_NAMESPACE}, as root with CAP_SYS_PTRACE"


def bar_devices_with_hidden_users(
    root: Path, devices: list[Device], cards: Iterable[PciCard], *, is_managed: bool
) -> list[Device]:
    """Return the devices. Those that only the processes' open files show in use are barred, if need be."""
    if (bar := _describe_blindness(root)) is None:
        return devices
    card_ids = {card.id for card in cards if _computes_without_process_list(root, card)}
    disk_locations = read_disk_nodes_by_location(root).keys()

    def may_have_hidden_user(device: Device) -> bool:
        # Cleaning must wait for a tenant, who may be another user.
        may_hide_tenant = is_managed and bar != _IN_A_NAMESPACE and _has_exclusive_nodes(device)
        return (
            may_hide_tenant or device.id in card_ids or not disk_locations.isdisjoint(_locations_of(device))
        )

    return [_barred(device, bar) if may_have_hidden_user(device) else device for device in devices]


def _describe_blindness(root: Path) -> str | None:
    """Return why this process cannot see every process's open files, or None if it can."""
    status = sysfs.read_text(root / "proc/self/status") or ""
    if not (capabilities := re.search(r"^CapEff:\s*(\w+)", status, re.MULTILINE)):
        return None  # This is a copied tree, whose processes are only files.
    can_inspect_others = int(capabilities[1], 16) >> _CAP_SYS_PTRACE & 1
    if _is_in_host_pid_namespace(root):
        return None if can_inspect_others else _WITHOUT_ROOT
    return _IN_A_NAMESPACE if can_inspect_others else _IN_A_PLAIN_CONTAINER


def _is_in_host_pid_namespace(root: Path) -> bool:
    return sysfs.read_link_name(root / "proc/self/ns/pid") == _HOST_PID_NAMESPACE


def _computes_without_process_list(root: Path, card: PciCard) -> bool:
    """Return whether this is a GPU or an FPGA on its host driver, whose processes NVML does not all list.

    NVIDIA's driver lists every user's processes, but silently omits those outside the caller's PID namespace.
    """
    function = card.function
    if function is None or function.kind not in COMPUTING_KINDS or function.is_off_host_driver:
        return False
    return list_nvml_processes(card) is None or not _is_in_host_pid_namespace(root)


def _has_exclusive_nodes(device: Device) -> bool:
    return any(
        handle.device_nodes for offer in device.offers if offer.whole for handle in offer.handles.values()
    )


def _locations_of(device: Device) -> set[str | None]:
    handles = (handle for offer in device.offers for handle in offer.handles.values())
    return {place for handle in handles for place in (handle.address, handle.location, *handle.device_nodes)}


def _barred(device: Device, bar: str) -> Device:
    return replace(
        device, offers=tuple(replace(offer, barred=offer.barred or bar) for offer in device.offers)
    )
