"""Writes a guest's PCIe tree and its passed-through devices into a libvirt domain.

What an earlier merge wrote is known by its alias, which libvirt keeps. So a merge replaces only that.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from xml.etree.ElementTree import Element

from slotwise.attach.domain.aliases import ALIAS_PREFIX
from slotwise.attach.domain.machine import GuestMachine
from slotwise.attach.domain.pcie_tree import GuestCard, GuestFunction, GuestSwitch, address_port
from slotwise.attach.domain.xml_document import (
    add_child,
    build_element,
    find_or_add,
    is_element,
    put_children,
    remove_children,
)
from slotwise.attach.handle_addresses import UsbAddress
from slotwise.model.errors import BadInput
from slotwise.model.handles import PCI_ADDRESS

_PCI_CONTROLLERS = "controller[@type='pci']"
_PCI_ADDRESS_PARTS = ("domain", "bus", "slot", "function")

_Source = tuple[object, ...]  # It tells one host device from another, however its address is spelt.


def build_hostdev(function: GuestFunction) -> Element:
    handle = function.handle
    if not (match := PCI_ADDRESS.fullmatch(function.address or "")):
        return _build_hostdev({"uuid": str(handle.uuid)}, type="mdev", managed="no", model="vfio-pci")
    parts = {part: f"0x{digits}" for part, digits in zip(_PCI_ADDRESS_PARTS, match.groups(), strict=True)}
    # With managed="yes", libvirt binds the function to vfio-pci itself, and restores it afterwards.
    return _build_hostdev(parts, type="pci", managed="no" if handle.prepared or handle.keep_driver else "yes")


def build_usb_hostdev(usb: UsbAddress) -> Element:
    return _build_hostdev({"bus": usb.bus, "device": usb.device}, type="usb", managed="no")


def name_source(hostdev: Element) -> str:
    """Return a name for the host's device that a `<hostdev>` takes, in characters that an alias may have."""
    return "-".join(map(str, _source_of(hostdev)))


def merge_devices(devices: Element, machine: GuestMachine) -> list[str]:
    """Put the machine's controllers and hostdevs among a domain's `<devices>`, and return notes about it."""
    old_controllers = [controller for controller in devices.findall(_PCI_CONTROLLERS) if _is_ours(controller)]
    old_buses = {_read_number(controller.get("index")) for controller in old_controllers}
    claimed_sources = {_source_of(hostdev) for hostdev in _TreeWriter(machine, count(1)).hostdevs}
    old_hostdevs = [
        hostdev
        for hostdev in devices.findall("hostdev")
        if _is_ours(hostdev) or _bus_of(hostdev) in old_buses or _source_of(hostdev) in claimed_sources
    ]
    replaced = {*old_controllers, *old_hostdevs}
    others = [device for device in devices if is_element(device) and device not in replaced]
    _refuse_conflicts(others, old_buses, claimed_sources, machine)

    taken_buses = {_bus_of(device) for device in others} | {
        _read_number(device.get("index")) for device in others if _is_pci_controller(device)
    }
    tree = _TreeWriter(machine, (index for index in count(1) if index not in taken_buses))
    if not _all_say(old_controllers, tree.controllers):
        put_children(devices, old_controllers, tree.controllers)
    _merge_hostdevs(devices, old_hostdevs, tree.hostdevs)
    if unclaimed := sum(device.tag == "hostdev" for device in others):
        return [f"the domain keeps {unclaimed} <hostdev> of its own, which the claim does not hold."]
    return []


class _TreeWriter:
    """Builds the `controllers` and `hostdevs` of a machine. Each controller takes the next of `indexes`."""

    def __init__(self, machine: GuestMachine, indexes: Iterator[int]) -> None:
        self._indexes = indexes
        self.controllers: list[Element] = []
        self.hostdevs = [build_usb_hostdev(usb) for usb in machine.usb_devices]
        for bus in machine.expander_buses:
            node = [] if bus.cell is None else [build_element("node", str(bus.cell))]
            # It has no address, so that libvirt finds it a free slot on the root bus.
            target = build_element("target", *node, busNr=bus.bus_number)
            index = self._add_controller("pcie-expander-bus", bus.name, target)
            self._add_ports("pcie-root-port", bus.name, index, bus.root_ports)

    def _add_controller(self, model: str, name: str, *content: Element) -> int:
        index, alias = next(self._indexes), build_element("alias", name=ALIAS_PREFIX + name)
        self.controllers.append(
            build_element("controller", *content, alias, type="pci", index=index, model=model)
        )
        return index

    def _add_ports(
        self, model: str, parent_name: str, parent_index: int, children: Sequence[GuestCard | GuestSwitch]
    ) -> None:
        for position, child in enumerate(children):
            name = f"{parent_name}-{position}"
            address = _build_guest_address(parent_index, *address_port(position, len(children)))
            # For each port that allows hot-plugging, OVMF keeps scarce I/O ports and part of the window.
            index = self._add_controller(model, name, build_element("target", hotplug="off"), address)
            if isinstance(child, GuestSwitch):
                name = f"{name}-switch"
                index = self._add_controller("pcie-switch-upstream-port", name, _build_guest_address(index))
                self._add_ports("pcie-switch-downstream-port", name, index, child.cards)
                continue
            for number, function in enumerate(child.functions):
                self.hostdevs.append(hostdev := build_hostdev(function))
                hostdev.append(
                    _build_guest_address(index, 0, number, number == 0 and len(child.functions) > 1)
                )


def _merge_hostdevs(devices: Element, old_hostdevs: Sequence[Element], wanted: Sequence[Element]) -> None:
    """Edit in place the hostdevs that stay, so that they keep such settings as a ROM or a boot order."""
    old_by_source = {_source_of(hostdev): hostdev for hostdev in old_hostdevs}
    kept = set()
    for hostdev in wanted:
        source = _source_of(hostdev)
        if (old_hostdev := old_by_source.get(source)) is None:
            add_child(devices, present := hostdev)
        else:
            kept.add(present := old_hostdev)
            present.attrib.update(hostdev.attrib)
            if guest_address := hostdev.findall("address"):
                put_children(present, present.findall("address"), guest_address)
        alias = find_or_add(present, "alias")
        # Ours may name an earlier claim, and libvirt drops an alias that does not start with `ua-`.
        if _is_ours(present) or not alias.get("name", "").startswith("ua-"):
            alias.set("name", ALIAS_PREFIX + name_source(hostdev))
    remove_children(devices, [hostdev for hostdev in old_hostdevs if hostdev not in kept])


def _refuse_conflicts(
    others: Sequence[Element],
    old_buses: set[int],
    claimed_sources: set[_Source],
    machine: GuestMachine,
) -> None:
    """Raise `BadInput` if one of the operator's own devices is in the way of the machine's."""
    for device in others:
        if device.get("model") == "pcie-expander-bus":
            raise BadInput(
                "The domain has a pcie-expander-bus of its own, which would clash with the claim's. "
                "Remove it, and the controllers below it."
            )
        if (bus := _bus_of(device)) in old_buses:
            raise BadInput(
                f"The domain has a <{device.tag}> on bus {bus}, which is for the claim's devices. "
                "Remove its <address>, and libvirt will give it another."
            )
        if device.get("type") == "hostdev" and _source_of(device, "pci") in claimed_sources:
            raise BadInput(
                "The domain has an <interface type='hostdev'> for a VF that the claim passes through. "
                "Remove it, and give its MAC and VLAN in the claim's request."
            )
        if machine.usb_devices and (device.get("type"), device.get("model")) == ("usb", "none"):
            raise BadInput(
                "The domain turns USB off, but the claim has a USB device. Remove that controller."
            )
    root_bus_ports = sum(_is_pci_controller(device) and device.get("index") != "0" for device in others)
    if machine.expander_buses and root_bus_ports >= (first_bus := machine.expander_buses[0].bus_number):
        raise BadInput(
            f"The domain has {root_bus_ports} PCI controllers, and the claim's devices leave bus numbers for "
            f"{first_bus - 1}. Remove those that are empty."
        )


def _build_hostdev(source_address: dict[str, str], **attributes: str) -> Element:
    source = build_element("source", Element("address", source_address))
    return build_element("hostdev", source, mode="subsystem", **attributes)


def _build_guest_address(
    bus: int, slot: int = 0, function: int = 0, is_multifunction: bool = False
) -> Element:
    return build_element(
        "address",
        type="pci",
        domain="0x0000",
        bus=f"{bus:#04x}",
        slot=f"{slot:#04x}",
        function=f"{function:#x}",
        multifunction="on" if is_multifunction else None,
    )


def _all_say(present: Sequence[Element], wanted: Sequence[Element]) -> bool:
    return len(present) == len(wanted) and all(map(_says, present, wanted))


def _says(present: Element, wanted: Element) -> bool:
    """Return whether an element has all that `wanted` has. libvirt adds more when it defines a domain."""
    return (
        present.tag == wanted.tag
        and wanted.attrib.items() <= present.attrib.items()
        and (wanted.text or "") == (present.text or "").strip()
        and all(any(_says(child, wanted_child) for child in present) for wanted_child in wanted)
    )


def _is_ours(device: Element) -> bool:
    return any(alias.get("name", "").startswith(ALIAS_PREFIX) for alias in device.iterfind("alias"))


def _is_pci_controller(device: Element) -> bool:
    return device.tag == "controller" and device.get("type") == "pci"


def _bus_of(device: Element) -> int | None:
    """Return the index of the PCI controller that a device is plugged into, if it names one."""
    address = device.find("address[@type='pci']")
    return None if address is None else _read_number(address.get("bus", "0"))


def _source_of(device: Element, kind: str | None = None) -> _Source:
    kind = kind or device.get("type")
    address = device.find("source/address")
    if address is None:
        return (kind,)
    if kind == "mdev":
        return kind, address.get("uuid", "").lower()
    parts = ("bus", "device") if kind == "usb" else _PCI_ADDRESS_PARTS
    return (kind, *(_read_number(address.get(part, "0")) for part in parts))


def _read_number(text: str | None) -> int:
    """Read a number as libvirt does: in hex after `0x`, and in octal after `0`. Other text reads as -1."""
    digits = (text or "").strip().lower()
    try:
        number = int(digits, 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10)
    except ValueError:
        return -1
    return number if number.bit_length() <= 32 else -1
