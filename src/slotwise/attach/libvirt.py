"""Builds the pieces of libvirt XML that give a VM its devices, and its CPUs and memory beside them."""

from collections.abc import Iterable, Iterator, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from slotwise.attach.domain.aliases import ReplicaReference, build_claim_alias
from slotwise.attach.domain.cells import CellLayout
from slotwise.attach.domain.libvirt_cells import merge_cells, merge_hugepages, merge_memory_policy, merge_pins
from slotwise.attach.domain.libvirt_devices import build_hostdev, build_usb_hostdev, name_source
from slotwise.attach.domain.pcie_tree import list_functions
from slotwise.attach.domain.xml_document import build_element, find_or_add
from slotwise.attach.handle_addresses import find_usb_address
from slotwise.attach.pools import Shares
from slotwise.model.claims import Assignment
from slotwise.model.handles import Handle
from slotwise.model.id_ranges import format_ranges


def build_hostdev_xml(handles: Sequence[Handle], replica: ReplicaReference) -> str:
    """Return a `<hostdev>` for each function of a replica's units, to go inside a domain's `<devices>`.

    Each names the replica in its alias, for the libvirt hook to check.
    """
    hostdevs: list[Element] = []
    for handle in handles:
        hostdevs += map(build_hostdev, list_functions(handle))
        if usb := find_usb_address(handle):
            hostdevs.append(build_usb_hostdev(usb))
    for hostdev in hostdevs:
        hostdev.append(build_element("alias", name=build_claim_alias(replica, name_source(hostdev))))
    return _format_elements(hostdevs)


def build_numa_xml(assignments: Sequence[Assignment], shares: Shares, layout: CellLayout | None) -> str:
    """Return the elements, to go beside `<devices>`, that give a VM the CPUs and the memory that it claimed.

    `layout` is that of its `shares`, if it has any.
    """
    domain = Element("domain")
    cells = layout.cells if layout else ()
    if layout and any(share.backing for share in shares.values()):
        domain.append(build_element("memory", str(layout.memory_kib), unit="KiB"))
    if layout and any(share.vcpus for share in shares.values()):
        merge_pins(domain, layout)
    if len(cells) > 1 and any(cell.memory.page_kib for cell in cells):
        # Without cells, the VM could take all its hugepages from one node, and so some of another claim's.
        merge_hugepages(domain, cells)
        merge_memory_policy(domain, cells)
        merge_cells(find_or_add(domain, "cpu"), cells)
    else:
        if cells and (page_kib := cells[0].memory.page_kib):
            pages = build_element("hugepages", build_element("page", size=page_kib, unit="KiB"))
            domain.append(build_element("memoryBacking", pages))
        domain.extend(_build_numatune(assignments, shares))
    return _format_elements(domain)


def _build_numatune(assignments: Sequence[Assignment], shares: Shares) -> Iterator[Element]:
    """Bind memory to the nodes on which it was claimed, or else favour the nodes of the other assignments.

    Memory that was not claimed is never bound strictly, because the node may not have enough.
    """
    nodes = {node for node, share in shares.items() if node is not None and share.backing}
    mode = "strict"
    if not nodes:
        nodes = {assignment.numa for assignment in assignments if assignment.numa is not None}
        mode = "preferred" if len(nodes) == 1 else "interleave"
    if nodes:
        yield build_element("numatune", build_element("memory", mode=mode, nodeset=format_ranges(nodes)))


def _format_elements(elements: Iterable[Element]) -> str:
    lines = []
    for element in elements:
        ElementTree.indent(element)
        lines.append(ElementTree.tostring(element, encoding="unicode") + "\n")
    return "".join(lines)
