"""libvirt XML, QEMU arguments and CDI specs.

Only addresses, UUIDs, device nodes and names go into these, all checked when they were read.
"""

from collections.abc import Sequence
from xml.etree import ElementTree

from slotwise.model.handles import PCI_ADDRESS, Handle, vfio_nodes

CDI_KIND = "slotwise.local/claim"


def libvirt_xml(handles: Sequence[Handle]) -> str:
    """One `<hostdev>` for each function, to go inside a domain's `<devices>`."""
    hostdevs = []
    for handle in handles:
        if handle.uuid:
            mdev = {"type": "mdev", "managed": "no", "model": "vfio-pci"}
            hostdevs.append(_hostdev(mdev, {"uuid": handle.uuid}))
        # Managed, libvirt binds the function to vfio-pci itself, and restores it afterwards.
        pci = {"type": "pci", "managed": "no" if handle.prepared or handle.keep_driver else "yes"}
        for address in filter(None, map(PCI_ADDRESS.fullmatch, _addresses(handle))):
            fields = zip(("domain", "bus", "slot", "function"), address.groups(), strict=True)
            hostdevs.append(_hostdev(pci, {name: f"0x{digits}" for name, digits in fields}))
    return "".join(hostdevs)


def qemu_arguments(handles: Sequence[Handle]) -> tuple[str, ...]:
    """By sysfs path, because QEMU's `host=` takes no PCI domain above ffff."""
    paths = []
    for handle in handles:
        paths += [f"/sys/bus/mdev/devices/{handle.uuid}"] if handle.uuid else []
        paths += (f"/sys/bus/pci/devices/{address}" for address in _addresses(handle))
    return tuple(word for path in paths for word in ("-device", f"vfio-pci,sysfsdev={path}"))


def cdi_spec(name: str, handles: Sequence[Handle]) -> dict[str, object]:
    """One CDI device that brings all of a replica's units."""
    nodes = dict.fromkeys(node for own in handles for node in own.device_nodes or vfio_nodes(own.iommu_group))
    variables = {
        "SLOTWISE_PCI_ADDRESSES": [address for handle in handles for address in _addresses(handle)],
        "SLOTWISE_MDEV_UUIDS": [handle.uuid for handle in handles if handle.uuid],
    }
    edits = {
        "env": [f"{variable}={','.join(values)}" for variable, values in variables.items() if values],
        "deviceNodes": [{"path": node} for node in nodes],
    }
    return {"cdiVersion": "0.5.0", "kind": CDI_KIND, "devices": [{"name": name, "containerEdits": edits}]}


def _addresses(handle: Handle) -> tuple[str, ...]:
    return (handle.address, *handle.companions) if handle.address else ()


def _hostdev(attributes: dict[str, str], address: dict[str, str]) -> str:
    hostdev = ElementTree.Element("hostdev", {"mode": "subsystem", **attributes})
    ElementTree.SubElement(ElementTree.SubElement(hostdev, "source"), "address", address)
    ElementTree.indent(hostdev)
    return ElementTree.tostring(hostdev, encoding="unicode") + "\n"
