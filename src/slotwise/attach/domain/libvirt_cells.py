"""Writes a guest's vCPUs, memory and NUMA cells into a libvirt domain.

Values are spelt as libvirt prints them, so that merging into the output of `virsh dumpxml` changes nothing.
"""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from slotwise.attach.domain.cells import CellLayout, GuestCell
from slotwise.attach.domain.xml_document import build_element, find_or_add, put_children, remove_children
from slotwise.model.id_ranges import format_ranges


def merge_layout(domain: Element, layout: CellLayout) -> None:
    """Set the domain's memory, vCPUs, pins and cells. Its other tuning stays."""
    for tag in ("memory", "currentMemory"):
        memory = find_or_add(domain, tag)
        memory.text, memory.attrib["unit"] = str(layout.memory_kib), "KiB"
    merge_hugepages(domain, layout.cells)
    merge_pins(domain, layout)
    merge_memory_policy(domain, layout.cells)
    cpu, (sockets, cores, threads) = find_or_add(domain, "cpu"), layout.topology
    levels = {"sockets": str(sockets), "dies": "1", "cores": str(cores), "threads": str(threads)}
    topology = find_or_add(cpu, "topology")
    topology.attrib.update(levels | ({"clusters": "1"} if "clusters" in topology.attrib else {}))
    merge_cells(cpu, layout.cells)


def merge_hugepages(domain: Element, cells: Sequence[GuestCell]) -> None:
    pages = [
        build_element("page", size=page_kib, unit="KiB", nodeset=_list_cells(cells, page_kib))
        for page_kib in dict.fromkeys(cell.memory.page_kib for cell in cells)
        if page_kib
    ]
    _put_inside(domain, "memoryBacking", ["hugepages"], [build_element("hugepages", *pages)] if pages else [])


def merge_pins(domain: Element, layout: CellLayout) -> None:
    """Set the number of vCPUs, and pin them and QEMU's other threads."""
    cpuset = format_ranges(layout.cpuset) or None
    vcpu = build_element("vcpu", str(len(layout.vcpu_pins)), placement="static", cpuset=cpuset)
    put_children(domain, domain.findall("vcpu"), [vcpu])
    cpuset_by_pin = {cpus: format_ranges(cpus) for cpus in set(layout.vcpu_pins)}
    pins = [
        build_element("vcpupin", vcpu=number, cpuset=cpuset_by_pin[cpus])
        for number, cpus in enumerate(layout.vcpu_pins)
        if cpus
    ]
    if emulator_cpuset := format_ranges(layout.emulator_cpus):
        pins.append(build_element("emulatorpin", cpuset=emulator_cpuset))
        for iothread_pin in domain.iterfind("cputune/iothreadpin"):
            iothread_pin.set("cpuset", emulator_cpuset)  # The CPUs that it named may be another claim's.
    _put_inside(domain, "cputune", ["vcpupin", "emulatorpin"], pins)


def merge_memory_policy(domain: Element, cells: Sequence[GuestCell]) -> None:
    """Keep each cell's memory on its host node, and QEMU's own too if all of it was claimed."""
    policies = [
        build_element(
            "memnode", cellid=cell.id, mode="strict" if cell.is_bound else "preferred", nodeset=cell.host_node
        )
        for cell in cells
        if cell.host_node is not None
    ]
    if all(cell.is_bound for cell in cells):
        host_nodes = format_ranges(cell.host_node or 0 for cell in cells)
        policies.insert(0, build_element("memory", mode="strict", nodeset=host_nodes))
    _put_inside(domain, "numatune", ["memory", "memnode"], policies)


def merge_cells(cpu: Element, cells: Sequence[GuestCell]) -> None:
    numa = find_or_add(cpu, "numa")
    # virtiofs and vhost-user need shared memory, which a domain may ask for on its cells.
    access = "shared" if numa.find("cell[@memAccess='shared']") is not None else None
    put_children(numa, numa.findall("cell"), [_build_cell(cell, access) for cell in cells])


def _build_cell(cell: GuestCell, access: str | None) -> Element:
    siblings = [build_element("sibling", id=id, value=distance) for id, distance in enumerate(cell.distances)]
    return build_element(
        "cell",
        *([build_element("distances", *siblings)] if siblings else []),
        id=cell.id,
        cpus=format_ranges(cell.vcpus) or None,
        memory=cell.memory.kib,
        unit="KiB",
        memAccess=access,
    )


def _list_cells(cells: Iterable[GuestCell], page_kib: int) -> str:
    return format_ranges(cell.id for cell in cells if cell.memory.page_kib == page_kib)


def _put_inside(domain: Element, section_tag: str, tags: Sequence[str], wanted: Sequence[Element]) -> None:
    """Make `wanted` the children with these tags in a section of the domain. An empty section is removed."""
    section = find_or_add(domain, section_tag)
    put_children(section, [child for child in section if child.tag in tags], wanted)
    if not len(section):
        remove_children(domain, [section])
