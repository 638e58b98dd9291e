"""Reads PCI functions from sysfs: what they are, where they sit, and whether they are in use."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Literal

from slotwise.hardware import nvme, sysfs
from slotwise.hardware.amdgpu import KFD_NODE, AmdGpu, has_compute_driver, read_amd_gpu
from slotwise.hardware.fpga import FPGA_SYSFS_ENTRIES, Fpga, read_fpga
from slotwise.hardware.network_ports import list_own_interfaces
from slotwise.hardware.pci_ids import look_up_names
from slotwise.hardware.pci_topology import read_pcie_position
from slotwise.model.base import Value
from slotwise.model.handles import NVIDIA_CONTROL_NODE, PCI_ADDRESS, RDMA_CM_NODE, has_rdma_verbs, vfio_nodes

FunctionKind = Literal["gpu", "fpga", "nic", "nvme", "nvswitch", "bridge", "other"]

NVIDIA = "10de"
XILINX = "10ee"
_AMD_VENDOR_ID = "1002"
_INTEL_VENDOR_ID = "8086"
# Matrox, ASPEED, Huawei, XGI, Silicon Motion and Inspur make the displays of servers' BMCs.
_BMC_VENDOR_IDS = {"102b", "1a03", "19e5", "18ca", "126f", "1bd4"}
_ATI_BMC_IDS = {"4752", "5159", "515e", "515f", "5969"}  # These are the Rage XL, Radeon 7000 and ES1000.
_EMULATED_DISPLAY_VENDOR_IDS = {
    *("1234", "1013", "1b36", "1af4"),  # QEMU shows Bochs, Cirrus, QXL and virtio displays.
    *("15ad", "1414", "80ee", "1ab8", "5853", "fb5d"),  # VMware, Hyper-V, VirtualBox, Parallels, Xen, bhyve
    *("1d0f", "1ae0"),  # AWS, Google
}
_INTEL_FPGA_IDS = {"bcbd", "bcbf", "bcc0", "bcc1", "09c4", "09c5", "0b30", "0b2b", "0b2c", "bcce", "bccf"}

# A class code has two hex digits for the base class, and two for the subclass.
_STORAGE_CLASS, _NETWORK_CLASS, _DISPLAY_CLASS, _BRIDGE_CLASS = "01", "02", "03", "06"
_NVME_CLASS, _INFINIBAND_CLASS, _ACCELERATOR_CLASS = "0108", "0c06", "1200"
_OTHER_BRIDGE_CLASS = "0680"  # Functions of this class are endpoints, with no bus behind them.
_LOWEST_NVSWITCH_ID = "1000"  # NVIDIA's lower ids in that class are parts of its nForce chipsets.

_DEV_FOLDERS_BY_SYSFS_ENTRY = {
    "drm": "/dev/dri",
    "accel": "/dev/accel",
    "nvme": "/dev",
    "infiniband_verbs": "/dev/infiniband",
}
# A container can give its interface almost any bytes for a name, and a report with those would be refused.
_PLAIN_INTERFACE_NAME = re.compile(r"[!-~]+")
_EXTENDED_CAPABILITIES_OFFSET = 0x100
_SERIAL_CAPABILITY_ID = 3
_SERIAL_CAPABILITY_BYTES = 12  # A header of 4 bytes comes before the serial number.


class PciFunction(Value, frozen=True, omit_defaults=False, rename={"pci_class": "class"}):
    """A PCI function as sysfs shows it."""

    address: str
    vendor_id: str | None
    product_id: str | None
    pci_class: str | None
    numa: int | None
    kind: FunctionKind
    vendor: str | None
    product: str | None
    serial: str | None
    driver: str | None
    iommu_group: int | None
    pcie_root: str | None
    pcie_switch: str | None
    pcie_path: str | None
    """Its slot, in a spelling that stays the same when bus numbers move."""
    pf: str | None
    """For a VF, the address of its physical function."""
    vfs: dict[int, str]
    """The addresses of the VFs that it has now, by their index."""
    total_vfs: int | None
    """How many VFs it can have."""
    interfaces: tuple[str, ...]
    """The network interfaces of its own ports."""
    device_nodes: tuple[str, ...]
    """The /dev paths that reach it on its present driver."""
    on_vfio: bool
    in_use: str | None
    """How sysfs shows it to be in use, as a phrase that follows its address."""
    fpga: Fpga | None = None
    amd_gpu: AmdGpu | None = None
    shared_nodes: tuple[str, ...] = ()
    """Further /dev paths that its tenant needs. They serve other devices too, so their users are not its."""

    @property
    def is_storage(self) -> bool:
        """Whether it is a drive, or a controller of drives."""
        return (self.pci_class or "").startswith(_STORAGE_CLASS)

    @property
    def is_display(self) -> bool:
        return (self.pci_class or "").startswith(_DISPLAY_CLASS)

    @property
    def is_off_host_driver(self) -> bool:
        return self.on_vfio or self.driver is None


def function_folder(root: Path, address: str) -> Path:
    return root / "sys/bus/pci/devices" / address


def read_vf_addresses(folder: Path) -> dict[int, str]:
    """Return the addresses of a physical function's VFs, by their index."""
    links = sysfs.list_numbered(folder, "virtfn")
    return {index: sysfs.read_link_name(link) or "" for index, link in links.items()}


def read_future_vfs(folder: Path) -> tuple[str | None, list[str]]:
    """Return the product id that a physical function's VFs will have, and all their addresses."""
    domain, bus, slot, function = re.split("[:.]", folder.name)
    routing_id = int(bus, 16) << 8 | int(slot, 16) << 3 | int(function)
    first = routing_id + (sysfs.read_int(folder / "sriov_offset") or 1)
    stride = sysfs.read_int(folder / "sriov_stride") or 1
    vf_ids = (first + index * stride for index in range(sysfs.read_int(folder / "sriov_totalvfs") or 0))
    addresses = [f"{domain}:{vf_id >> 8:02x}:{vf_id >> 3 & 0x1F:02x}.{vf_id & 7}" for vf_id in vf_ids]
    return _read_hex_id(folder / "sriov_vf_device"), addresses


def is_on_vfio(folder: Path) -> bool:
    return "vfio" in (sysfs.read_link_name(folder / "driver") or "") or (folder / "vfio-dev").is_dir()


def read_functions(root: Path) -> list[PciFunction]:
    """Return all of a machine's PCI functions, in the order of their addresses."""
    addresses = [
        name for name in sysfs.list_names(root / "sys/bus/pci/devices") if PCI_ADDRESS.fullmatch(name)
    ]
    addresses.sort(key=lambda address: (len(address), address))  # A domain may have more than four digits.
    return [read_function(root, address) for address in addresses]


def read_function(root: Path, address: str) -> PciFunction:
    folder = function_folder(root, address)
    entries = set(sysfs.list_names(folder))
    vendor_id = _read_hex_id(folder / "vendor")
    product_id = _read_hex_id(folder / "device")
    pci_class = _read_hex_id(folder / "class", drop_bits=8)  # The last byte is the programming interface.
    numa = sysfs.read_int(folder / "numa_node")
    driver = sysfs.read_link_name(folder / "driver")
    iommu_group = sysfs.parse_int(sysfs.read_link_name(folder / "iommu_group"))
    pf = sysfs.read_link_name(folder / "physfn")
    kind = classify_function(vendor_id, product_id, pci_class or "", entries)
    on_vfio = is_on_vfio(folder)
    names = look_up_names(root, vendor_id, product_id)
    position = read_pcie_position(folder)
    fpga = read_fpga(folder, entries, driver) if kind == "fpga" else None
    amd_gpu = read_amd_gpu(root, folder) if driver == "amdgpu" else None
    if on_vfio:
        device_nodes = vfio_nodes(iommu_group)
    else:
        device_nodes = _list_host_driver_nodes(root, folder, entries, driver) + (fpga.ports if fpga else ())
    if amd_gpu and has_compute_driver(root):
        further_nodes = (node for nodes in amd_gpu.partitions[1:] for node in nodes)
        device_nodes = (*device_nodes, *further_nodes, KFD_NODE)
    has_rdma_cm = has_rdma_verbs(device_nodes) and (root / "sys/class/misc/rdma_cm").exists()
    return PciFunction(
        address=folder.name,
        vendor_id=vendor_id,
        product_id=product_id,
        pci_class=pci_class,
        numa=numa if numa is not None and numa >= 0 else None,
        kind=kind,
        vendor=names.vendor,
        product=names.product,
        serial=None if pf or kind == "bridge" else _read_serial(folder),
        driver=driver,
        iommu_group=iommu_group,
        pcie_root=position.root_complex,
        pcie_switch=position.switch,
        pcie_path=position.slot_path,
        pf=pf,
        vfs=read_vf_addresses(folder),
        total_vfs=sysfs.read_int(folder / "sriov_totalvfs"),
        interfaces=tuple(filter(_PLAIN_INTERFACE_NAME.fullmatch, list_own_interfaces(folder))),
        device_nodes=device_nodes,
        on_vfio=on_vfio,
        in_use=_describe_use(root, folder, is_on_vfio_pci=on_vfio and driver != "nvidia"),
        fpga=fpga,
        amd_gpu=amd_gpu,
        shared_nodes=(RDMA_CM_NODE,) if has_rdma_cm else (),
    )


def classify_function(
    vendor_id: str | None, product_id: str | None, pci_class: str, entries: set[str]
) -> FunctionKind:
    """Tell what kind of device a function is, from its ids and the `entries` of its sysfs folder."""
    if pci_class == _OTHER_BRIDGE_CLASS:
        return "nvswitch" if vendor_id == NVIDIA and (product_id or "") >= _LOWEST_NVSWITCH_ID else "other"
    if pci_class.startswith(_BRIDGE_CLASS):
        return "bridge"
    if entries & FPGA_SYSFS_ENTRIES or (vendor_id == _INTEL_VENDOR_ID and product_id in _INTEL_FPGA_IDS):
        return "fpga"
    if pci_class.startswith((_NETWORK_CLASS, _INFINIBAND_CLASS)):  # Xilinx makes NICs too, so this is first.
        return "nic"
    if vendor_id == XILINX:
        return "fpga"
    if pci_class.startswith(_DISPLAY_CLASS):
        return "other" if _is_console_display(vendor_id, product_id) else "gpu"
    if pci_class == _ACCELERATOR_CLASS and vendor_id == _AMD_VENDOR_ID:
        return "gpu"  # AMD's Instinct cards call themselves accelerators.
    return "nvme" if pci_class == _NVME_CLASS else "other"


def _is_console_display(vendor_id: str | None, product_id: str | None) -> bool:
    """Tell whether a display is a BMC's or a hypervisor's, which can show a console and do no more."""
    if vendor_id == _AMD_VENDOR_ID:
        return product_id in _ATI_BMC_IDS
    return vendor_id in _BMC_VENDOR_IDS or vendor_id in _EMULATED_DISPLAY_VENDOR_IDS


def _read_hex_id(path: Path, drop_bits: int = 0) -> str | None:
    """Return a file's number as four hex digits, without its lowest `drop_bits` bits."""
    value = sysfs.read_int(path, 16)
    return None if value is None else f"{value >> drop_bits:04x}"


def _list_host_driver_nodes(
    root: Path, folder: Path, entries: set[str], driver: str | None
) -> tuple[str, ...]:
    """Return the /dev paths that a process needs to use a function which is on its host driver."""
    nodes = [
        f"{dev_folder}/{name}"
        for entry, dev_folder in _DEV_FOLDERS_BY_SYSFS_ENTRY.items()
        if entry in entries
        for name in sysfs.list_names(folder / entry)
        if re.fullmatch(r"(?!control)[a-zA-Z]+\d+", name)  # DRM's controlD64 has no node.
    ]
    if "nvme" in entries:
        nodes += nvme.list_namespaces(folder)
    if driver == "nvidia":
        information = sysfs.read_text(root / "proc/driver/nvidia/gpus" / folder.name / "information") or ""
        if minor := re.search(r"Device Minor:\s*(\d+)", information):
            nodes += [f"/dev/nvidia{minor[1]}", NVIDIA_CONTROL_NODE, "/dev/nvidia-uvm"]
    return tuple(nodes)


def _describe_use(root: Path, folder: Path, *, is_on_vfio_pci: bool) -> str | None:
    """Say how sysfs shows a function to be in use, or return None if it does not.

    Being bound to VFIO is not use: vfio-pci enables a device only while a process has it open. A VF on
    NVIDIA's driver is always enabled, and is in use when it has a vGPU type.
    """
    if is_on_vfio_pci and sysfs.read_int(folder / "enable"):
        return "is open through VFIO"
    if root == Path("/") and (folder / "net").is_dir() and not list_own_interfaces(folder):
        return "has its interface in another network namespace"
    if sysfs.read_int(folder / "nvidia/current_vgpu_type"):
        return "carries a vGPU"
    return None


def _read_serial(folder: Path) -> str | None:
    """Return the serial number of an NVMe controller, or else the one in the function's config space."""
    if controllers := sysfs.list_names(folder / "nvme"):
        return sysfs.read_text(folder / "nvme" / controllers[0] / "serial")
    try:
        inode = (folder / "config").stat().st_ino
    except OSError:
        return None
    return _read_serial_capability(folder / "config", inode)


@lru_cache(maxsize=4096)
def _read_serial_capability(config_path: Path, _inode: int) -> str | None:
    """Return the Device Serial Number from the linked list of PCIe extended capabilities.

    Reading config space wakes a device, so the result is cached. The `_inode` is in the cache's key because
    it is new each time that a device appears. Only root is shown the extended capabilities.
    """
    config = sysfs.read_bytes(config_path)
    offset = _EXTENDED_CAPABILITIES_OFFSET
    for _ in range(len(config) // 8):  # The bound ends a list that loops.
        if not _EXTENDED_CAPABILITIES_OFFSET <= offset <= len(config) - _SERIAL_CAPABILITY_BYTES:
            break
        header = int.from_bytes(config[offset : offset + 4], "little")
        capability_id, next_offset = header & 0xFFFF, (header >> 20) & 0xFFC
        if capability_id == _SERIAL_CAPABILITY_ID:
            serial = config[offset + 4 : offset + _SERIAL_CAPABILITY_BYTES][::-1]  # It is little-endian.
            is_blank = set(serial) <= {0x00, 0xFF}
            return None if is_blank else serial.hex("-")
        offset = next_offset
    return None
