"""Finds the devices that the host itself depends on: its disks, network interfaces, consoles and NVSwitches.

Handing one of them to a tenant would take it from the host.
"""

import fcntl
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from slotwise.hardware import disks, sysfs
from slotwise.hardware.device_users import FABRIC_MANAGER, find_process_folder
from slotwise.hardware.nvidia.nvswitches import NVSWITCH_DRIVER, find_bridge_addresses
from slotwise.hardware.pci import function_folder, is_on_vfio
from slotwise.model.handles import PCI_ADDRESS

CriticalUses = dict[str, str]
"""For each PCI address, USB port and /dev path that the host depends on, the reason why it does."""

_SIOCGIFADDR = 0x8915  # This ioctl returns an interface's IPv4 address.
_IFREQ_BYTES = 40  # Its argument has this size, and begins with the interface's name.
_IFF_UP = 1
_IPV6_LINK_LOCAL, _IPV6_MULTICAST = "fe80", "ff"


class _Dependency(NamedTuple):
    """A use that the host makes of a device. `locations` name it and all that it is attached through."""

    locations: list[str]
    reason: str


def read_critical_uses(root: Path) -> CriticalUses:
    """Return the devices that the host depends on, each with the first reason that was found."""
    reasons: CriticalUses = {}
    for find in (_find_used_disks, _find_used_interfaces, _find_consoles, _find_managed_nvswitches):
        for dependency in find(root):
            for location in dependency.locations:
                reasons.setdefault(location, dependency.reason)
    return reasons


def _find_used_disks(root: Path) -> Iterator[_Dependency]:
    """Yield the disks and partitions that are mounted, are swap, or are part of another block device."""
    mount_points = _read_mount_points(root)
    swap_nodes = {row[0] for row in _read_rows(root / "proc/swaps")}
    for disk_folder in disks.list_disk_folders(root):
        for folder in (disk_folder, *disks.list_partition_folders(disk_folder)):
            node = f"/dev/{folder.name}"
            device_number = sysfs.read_text(folder / "dev")
            if mount_point := mount_points.get(device_number or node) or mount_points.get(node):
                use = f"is mounted on {mount_point}"
            elif node in swap_nodes:
                use = "is swap"
            elif holders := sysfs.list_names(folder / "holders"):
                use = f"is part of {holders[0]}"
            else:
                continue
            locations = [node, f"/dev/{disk_folder.name}", *disks.find_ancestors(disk_folder)]
            yield _Dependency(locations, f"{node} {use}")


def _read_mount_points(root: Path) -> dict[str, str]:
    """Return each mounted device's first mount point, by its number (such as 8:1) and by its /dev path.

    The path is needed because btrfs mounts under a made-up device number.
    """
    mount_points: dict[str, str] = {}
    for process in ("1", "self"):  # In a container, only the host's first process shows the host's mounts.
        for row in _read_rows(root / "proc" / process / "mountinfo"):
            if len(row) > 6:
                device_number, mount_point, source = row[2], row[4], row[-2]
                mount_points.setdefault(device_number, mount_point)
                mount_points.setdefault(source, mount_point)
    return mount_points


def _find_used_interfaces(root: Path) -> Iterator[_Dependency]:
    """Yield the network interfaces that have an address or a route, or carry a bond, bridge or VLAN."""
    proc_net = root / "proc/net"
    # Any interface that is up has IPv6's link-local address and routes, so those mean nothing.
    with_ipv6_address = {
        row[-1] for row in _read_rows(proc_net / "if_inet6") if not row[0].startswith(_IPV6_LINK_LOCAL)
    }
    with_route = {row[0] for row in _read_rows(proc_net / "route")} | {
        row[-1]
        for row in _read_rows(proc_net / "ipv6_route")
        if not row[0].startswith((_IPV6_LINK_LOCAL, _IPV6_MULTICAST))
    }
    for name in sysfs.list_names(root / "sys/class/net"):
        folder = root / "sys/class/net" / name
        uppers = [
            entry.removeprefix("upper_") for entry in sysfs.list_names(folder) if entry.startswith("upper_")
        ]
        if name in with_ipv6_address or (root == Path("/") and _has_ipv4_address(name)):
            use = "holds an address"
        elif name in with_route:
            use = "holds a route"
        elif uppers:
            use = f"carries {uppers[0]}"
        elif not proc_net.exists() and (sysfs.read_int(folder / "flags", 16) or 0) & _IFF_UP:
            use = "is up"  # A copied tree shows no addresses, so this is all that there is to go by.
        else:
            continue
        yield _Dependency(list(sysfs.read_link_parts(folder)), f"interface {name} {use}")


def _has_ipv4_address(interface: str) -> bool:
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as ioctl_socket:
            fcntl.ioctl(ioctl_socket, _SIOCGIFADDR, interface.encode().ljust(_IFREQ_BYTES, b"\0"))
    except OSError:
        return False
    return True


def _find_consoles(root: Path) -> Iterator[_Dependency]:
    """Yield the boot display if it shows a console, and the terminals that the kernel writes to."""
    for address in sysfs.list_names(root / "sys/bus/pci/devices"):
        folder = function_folder(root, address)
        if sysfs.read_int(folder / "boot_vga") and _shows_console(root, folder):
            yield _Dependency([address], f"{address} is the boot console")
    for name, *_ in _read_rows(root / "proc/consoles"):
        locations = [f"/dev/{name}", *sysfs.read_link_parts(root / "sys/class/tty" / name)]
        yield _Dependency(locations, f"/dev/{name} is a console")


def _shows_console(root: Path, boot_display_folder: Path) -> bool:
    """Tell whether the boot display has its driver's framebuffer, the firmware's, or a console in text mode.

    A framebuffer counts even while no console is bound to it, since the kernel binds one at its first output.
    """
    if is_on_vfio(boot_display_folder):
        return False
    if sysfs.list_numbered(boot_display_folder / "graphics", "fb"):
        return True
    for framebuffer in sysfs.list_numbered(root / "sys/class/graphics", "fb").values():
        addresses = [part for part in sysfs.read_link_parts(framebuffer) if PCI_ADDRESS.fullmatch(part)]
        if not addresses or boot_display_folder.name in addresses:  # The firmware's may be on no PCI device.
            return True
    return any(
        sysfs.read_int(console / "bind") and "VGA" in (sysfs.read_text(console / "name") or "")
        for console in sysfs.list_numbered(root / "sys/class/vtconsole", "vtcon").values()
    )


def _find_managed_nvswitches(root: Path) -> Iterator[_Dependency]:
    """Yield the NVSwitches, or the bridge to them, through which the host's Fabric Manager joins its GPUs."""
    bound_names = sysfs.list_names(root / "sys/bus/pci/drivers" / NVSWITCH_DRIVER)
    addresses = [name for name in bound_names if PCI_ADDRESS.fullmatch(name)]
    if (addresses or (root / "proc/driver/nvidia").exists()) and find_process_folder(root, FABRIC_MANAGER):
        for address in addresses or find_bridge_addresses(root):
            yield _Dependency([address], f"{address} is in use by {FABRIC_MANAGER}")


def _read_rows(path: Path) -> list[list[str]]:
    """Return the columns of each line of a table in procfs. One that cannot be read has no rows."""
    try:
        lines = path.read_text(errors="replace").splitlines()
    except OSError:
        return []
    return [line.split() for line in lines if line.strip()]
