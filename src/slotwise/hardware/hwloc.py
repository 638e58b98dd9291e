"""A host from hwloc's XML (`lstopo --of xml`), so that a machine can be judged before it is bought."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from slotwise.hardware.pci import kind_of, switch_of
from slotwise.hardware.sysfs import integer
from slotwise.model import limits
from slotwise.model.errors import BadInput

_CLASSES = {"gpu": "PGPU", "fpga": "FPGA", "nic": "CUSTOM_NIC", "nvme": "CUSTOM_NVME"}
_PCI_TYPE = re.compile(r"([0-9a-f]{4}) \[([0-9a-f]{4}):([0-9a-f]{4})\]")

Document = dict[str, object]


def host_document(text: str, name: str, source: str) -> Document:
    """Each GPU, FPGA, NIC and NVMe drive is offered whole: the file does not say how one can be divided."""
    if "<!ENTITY" in text:
        raise BadInput(f"{source}: declares entities, which lstopo never does. Give its output as it is.")
    try:
        topology = ElementTree.fromstring(re.sub(r"^\s*<\?xml[^>]*>", "", text))
    except ElementTree.ParseError as error:
        raise BadInput(f"{source}: is not well-formed XML: {error}. Run `lstopo --of xml` again.") from None
    nodes = [own for own in topology.iter("object") if own.get("type") == "NUMANode"]
    if topology.tag != "topology" or not nodes:
        raise BadInput(
            f"{source}: has no NUMA node. Give the output of `lstopo --of xml`, from hwloc 2 or later."
        )
    with_cpus = {own.get("os_index"): cpus for own in reversed(nodes) if (cpus := _mask(own.get("cpuset")))}
    with_cpus = {node: cpus for cpus, node in {cpus: node for node, cpus in with_cpus.items()}.items()}
    numa = [
        {"id": own.get("os_index"), "resources": _resources(own, with_cpus.get(own.get("os_index"), 0))}
        for own in nodes
    ]
    return {"name": name, "numa": numa, "devices": list(_devices(topology, with_cpus, None, (), 0))}


def _resources(node: Element, cpus: int) -> Document:
    """Memory that is not the first beside some CPUs is a GPU's, or persistent."""
    return (
        {"VCPU": cpus.bit_count(), "MEMORY_MB": (integer(node.get("local_memory")) or 0) >> 20}
        if cpus
        else {}
    )


def _devices(
    parent: Element, nodes: dict[str | None, int], numa: str | None, bridges: tuple[str, ...], depth: int
) -> Iterator[Document]:
    """`bridges` begin with the root complex."""
    for own in parent.findall("object") if depth < limits.DEPTH else ():
        address, found = own.get("pci_busid"), _PCI_TYPE.match(own.get("pci_type", ""))
        if own.get("type") == "Bridge":
            root = "pci{}:{}".format(*re.findall(r"\w+", own.get("bridge_pci", "") + " 0 0"))
            yield from _devices(own, nodes, numa, (*bridges, address or root), depth + 1)
        elif address and found and bridges:
            pci_class, vendor_id, product_id = found.groups()
            kind = kind_of(vendor_id, product_id, pci_class, set())
            infos = {info.get("name"): info.get("value") for info in own.findall("info")}
            attributes: Document = {
                "kind": kind,
                "vendor_id": vendor_id,
                "product_id": product_id,
                "pci_class": pci_class,
            }
            attributes |= {"pcie_root": bridges[0], "pcie_switch": switch_of(bridges[0], bridges[1:])}
            if kind in _CLASSES:
                attributes |= {"product": infos.get("PCIDevice")}
                yield {
                    "id": address,
                    "numa": numa,
                    "attributes": attributes,
                    "offers": [{"class": _CLASSES[kind]}],
                }
        else:
            near = [node for node, cpus in nodes.items() if cpus & _mask(own.get("cpuset"))]
            yield from _devices(own, nodes, near[0] if len(near) == 1 else None, bridges, depth + 1)


def _mask(cpuset: str | None) -> int:
    """Words of 32 bits, the highest first. One that is zero may be left empty."""
    mask = 0
    for word in (cpuset or "").split(","):
        mask = mask << 32 | (integer(word, 16) or 0) & 0xFFFFFFFF
    return mask
