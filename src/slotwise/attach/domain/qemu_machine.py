"""Writes a guest's machine as the arguments of plain QEMU. The caller adds disks, networks and a display."""

from collections.abc import Iterator, Sequence
from itertools import count

from slotwise.attach.domain.cells import CellLayout, GuestCell
from slotwise.attach.domain.machine import GuestMachine
from slotwise.attach.domain.mmio_window import OVMF_WINDOW_OPTION
from slotwise.attach.domain.pcie_tree import ExpanderBus, GuestCard, GuestFunction, GuestSwitch, address_port
from slotwise.attach.handle_addresses import UsbAddress
from slotwise.attach.pools import Backing, format_size

Option = tuple[str, str]

_USB_CONTROLLER = "qemu-xhci,p2=15,p3=15"
_X2APIC_IOMMU = "intel-iommu,intremap=on,eim=on,caching-mode=on,aw-bits=48"


def build_machine_arguments(machine: GuestMachine) -> tuple[str, ...]:
    return tuple(word for option in _machine_options(machine) for word in option)


def smp_option(layout: CellLayout) -> Option:
    sockets, cores, threads = layout.topology
    return "-smp", f"{len(layout.vcpu_pins)},sockets={sockets},cores={cores},threads={threads}"


def memory_options(cells: Sequence[GuestCell], *, with_vcpus: bool = True) -> Iterator[Option]:
    """Yield the options for the memory of these cells, and for the guest's NUMA nodes."""
    yield "-m", format_size(sum(cell.memory.kib for cell in cells))
    for cell in cells:
        backend = _describe_backend(f"slotwise-ram{cell.id}", cell.memory)
        if cell.host_node is not None:
            backend += f",host-nodes={cell.host_node},policy={'bind' if cell.is_bound else 'preferred'}"
        cpus = f",cpus={cell.vcpus[0]}-{cell.vcpus[-1]}" if cell.vcpus and with_vcpus else ""
        yield "-object", backend
        yield "-numa", f"node,nodeid={cell.id}{cpus},memdev=slotwise-ram{cell.id}"
    for cell in cells:
        for other_id, distance in enumerate(cell.distances):
            if other_id != cell.id:
                yield "-numa", f"dist,src={cell.id},dst={other_id},val={distance}"


def describe_vfio_device(function: GuestFunction) -> str:
    # This names the sysfs path, because QEMU's `host=` takes no PCI domain above ffff.
    path = f"pci/devices/{function.address}" if function.address else f"mdev/devices/{function.handle.uuid}"
    return f"vfio-pci,sysfsdev=/sys/bus/{path}"


def describe_usb_device(usb: UsbAddress) -> str:
    return f"usb-host,hostbus={usb.bus},hostaddr={usb.device}"


def _machine_options(machine: GuestMachine) -> Iterator[Option]:
    topology = machine.layout.topology
    yield "-name", f"guest={machine.name},debug-threads=on"  # The threads' names let a caller pin them.
    yield "-uuid", machine.uuid
    yield "-machine", "q35,accel=kvm" + (",kernel-irqchip=split" if topology.needs_x2apic else "")
    # Under KVM, `max` is the host's CPU. Unlike `host`, it also works with another accelerator.
    yield "-cpu", "max,host-phys-bits=on" + (",topoext=on" if machine.needs_topoext else "")
    yield smp_option(machine.layout)
    yield from memory_options(machine.layout.cells)
    yield "-bios", "OVMF.fd"
    yield "-fw_cfg", f"name={OVMF_WINDOW_OPTION},string={machine.window_bytes >> 20}"
    devices = [_X2APIC_IOMMU] if topology.needs_x2apic else []
    chassis_numbers = count(255, -1)  # The caller's own ports are free to count up from 0.
    for bus in machine.expander_buses:
        devices += _describe_expander_bus(bus, chassis_numbers)
    if machine.usb_devices:
        devices += [f"{_USB_CONTROLLER},id=slotwise-usb,bus=pcie.0"]
        devices += (f"{describe_usb_device(usb)},bus=slotwise-usb.0" for usb in machine.usb_devices)
    yield from (("-device", device) for device in devices)


def _describe_backend(backend_id: str, memory: Backing) -> str:
    identity = f"id={backend_id},size={format_size(memory.kib)}"
    if not memory.page_kib:
        return f"memory-backend-ram,{identity}"
    # A memfd needs no mount of hugetlbfs.
    return (
        f"memory-backend-memfd,{identity},hugetlb=on,hugetlbsize={format_size(memory.page_kib)},prealloc=on"
    )


def _describe_expander_bus(bus: ExpanderBus, chassis_numbers: Iterator[int]) -> Iterator[str]:
    def describe_ports(model: str, parent: str, children: Sequence[GuestCard | GuestSwitch]) -> Iterator[str]:
        for position, child in enumerate(children):
            port, address = f"{parent}-{position}", _format_address(*address_port(position, len(children)))
            yield f"{model},id={port},bus={parent},{address},chassis={next(chassis_numbers)},hotplug=off"
            if isinstance(child, GuestSwitch):
                yield f"x3130-upstream,id={port}-switch,bus={port}"
                yield from describe_ports("xio3130-downstream", f"{port}-switch", child.cards)
                continue
            for number, function in enumerate(child.functions):
                address = _format_address(0, number, number == 0 and len(child.functions) > 1)
                yield f"{describe_vfio_device(function)},bus={port},{address}"

    bus_id, node = f"slotwise-{bus.name}", "" if bus.cell is None else f",numa_node={bus.cell}"
    yield f"pxb-pcie,id={bus_id},bus=pcie.0,bus_nr={bus.bus_number}{node}"
    yield from describe_ports("pcie-root-port", bus_id, bus.root_ports)


def _format_address(slot: int, function: int, is_multifunction: bool) -> str:
    return f"addr={slot:#x}.{function}" + (",multifunction=on" if is_multifunction else "")
