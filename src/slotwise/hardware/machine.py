"""Reads all of a machine's hardware into one value, which `slotwise discover --raw` prints."""

import re
from pathlib import Path

from slotwise.hardware import sysfs
from slotwise.hardware.mdev import MdevParent, read_mdev_parents
from slotwise.hardware.numa import SysfsNumaNode, read_numa_nodes
from slotwise.hardware.nvidia.vgpu import VgpuCarrier, read_carriers
from slotwise.hardware.pci import NVIDIA, PciFunction, read_functions
from slotwise.hardware.pci_bars import BarSizes, read_bar_sizes
from slotwise.hardware.processor import read_processor_attributes
from slotwise.hardware.usb import UsbDevice, read_usb_devices
from slotwise.model.base import Value
from slotwise.model.errors import BadInput

_MAX_NAME_LENGTH = 200


class Machine(Value, frozen=True):
    """A machine's NUMA nodes and devices, whether or not its config offers them."""

    name: str
    numa: tuple[SysfsNumaNode, ...]
    pci: tuple[PciFunction, ...]
    mdev: tuple[MdevParent, ...]
    vgpu: tuple[VgpuCarrier, ...]
    usb: tuple[UsbDevice, ...]
    bars: dict[str, BarSizes] = {}  # These are by the address of a physical function.
    processor: dict[str, str] = {}  # These become attributes of the host.

    def resolve_numa_node(self, reported_node: int | None) -> int | None:
        """Return the NUMA node of a device for which the kernel reports `reported_node`, if that is known.

        On a machine with one node every device is on it, though the kernel may report none.
        """
        node_ids = [node.id for node in self.numa]
        if len(node_ids) == 1:
            return node_ids[0]
        return reported_node if reported_node in node_ids else None


def read_machine(root: Path) -> Machine:
    if not sysfs.list_names(root / "sys"):
        raise BadInput(
            f"{root}: has no readable sys folder. Give --root the folder that holds sys/ and proc/."
        )
    functions = tuple(read_functions(root))
    mdev_parents = tuple(read_mdev_parents(root))
    nvidia_addresses = (function.address for function in functions if function.vendor_id == NVIDIA)
    return Machine(
        name=read_host_name(root),
        numa=tuple(read_numa_nodes(root)),
        pci=functions,
        mdev=mdev_parents,
        vgpu=tuple(read_carriers(root, nvidia_addresses, mdev_parents)),
        usb=tuple(read_usb_devices(root)),
        bars=read_bar_sizes(root, functions),
        processor=read_processor_attributes(root),
    )


def read_host_name(root: Path) -> str:
    """Return the machine's hostname, made into a valid name for a host.

    A copied tree that has none is named after its folder, so that it never passes for this machine.
    """
    hostname = (
        sysfs.read_text(root / "proc/sys/kernel/hostname")
        or sysfs.read_text(root / "etc/hostname")
        or root.resolve().name
    )
    valid_name = re.sub(r"[^A-Za-z0-9._-]+", "-", hostname).lstrip("._-")
    return valid_name[:_MAX_NAME_LENGTH] or "host"
