"""Builds a guest's PCIe tree, in which devices are as close to each other as they are on the host.

Drivers such as NCCL read that tree to pair each GPU with a NIC. For one host node it is:

    expander bus ─┬─ root port ── switch ─┬─ downstream port ── GPU, with its audio as function 1
                  │                       └─ downstream port ── NIC
                  └─ root port ── a device that is under no switch on the host
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from slotwise.attach.domain.cells import GuestCell
from slotwise.attach.gpus import is_gpu
from slotwise.attach.handle_addresses import list_pci_addresses
from slotwise.model.bars import BAR_SIZES, VF_BAR_SIZES, parse_bar_sizes
from slotwise.model.base import Value
from slotwise.model.claims import Assignment
from slotwise.model.errors import Refused
from slotwise.model.handles import Handle

ROOT_BUS_PORTS = 32
"""How many bus numbers stay with the root bus, for the ports of the guest's disks and networks."""

_LAST_BUS = 254  # libvirt starts no expander bus beyond it.
_SLOTS_PER_BUS = 32

AttributesByDevice = Mapping[str, Mapping[str, str]]


class GuestFunction(NamedTuple):
    """A PCI function of the host, or the mdev of its `handle` if there is no `address`."""

    handle: Handle
    address: str | None


class GuestCard(Value, frozen=True):
    """The functions in one slot of the guest, with what is known of their place on the host."""

    device: str
    functions: tuple[GuestFunction, ...]
    host_node: int | None = None
    host_switch: str | None = None
    is_gpu: bool = False
    bar_sizes: tuple[int, ...] = ()  # These are in bytes, and there are none if they are unknown.


class GuestSwitch(Value, frozen=True):
    """A PCIe switch, with a downstream port for each card."""

    cards: tuple[GuestCard, ...]


class ExpanderBus(Value, frozen=True):
    """A root complex of a cell, or of no cell for the devices whose node is unknown."""

    cell: int | None
    bus_number: int
    root_ports: tuple[GuestCard | GuestSwitch, ...]

    @property
    def name(self) -> str:
        return "nocell" if self.cell is None else f"cell{self.cell}"


class PortAddress(NamedTuple):
    slot: int
    function: int
    is_multifunction: bool


def address_port(position: int, port_count: int) -> PortAddress:
    """Return where one of a bus's ports sits. Ports share slots only once every slot is taken."""
    function, slot = divmod(position, _SLOTS_PER_BUS)
    return PortAddress(slot, function, function == 0 and position + _SLOTS_PER_BUS < port_count)


def list_functions(handle: Handle) -> list[GuestFunction]:
    """Return what passes through for a unit over PCI: its mdev, or its function and then its companions."""
    mdevs = [GuestFunction(handle, None)] if handle.uuid else []
    return mdevs + [GuestFunction(handle, address) for address in list_pci_addresses(handle)]


def list_cards(units: Iterable[Assignment], attributes_by_device: AttributesByDevice) -> list[GuestCard]:
    """Return a card for each mdev of these units, and for each host slot in which one has functions."""
    cards = []
    seen_functions: set[str | None] = set()
    for unit in units:
        if (handle := unit.handle) is None:
            continue
        functions_by_slot: dict[str, list[GuestFunction]] = {}
        for function in list_functions(handle):
            if (function.address or handle.uuid) not in seen_functions:
                seen_functions.add(function.address or handle.uuid)
                functions_by_slot.setdefault((function.address or "").rpartition(".")[0], []).append(function)
        device = unit.device or ""
        attributes = attributes_by_device.get(device, {})
        switch, bar_sizes = attributes.get("pcie_switch"), _find_bar_sizes(handle, attributes)
        for functions in map(tuple, functions_by_slot.values()):
            if functions[0].address in (None, handle.address):
                cards.append(
                    GuestCard(device, functions, unit.numa, switch, is_gpu(unit, attributes), bar_sizes)
                )
            else:  # A companion in another slot is a card of its own, whose place the unit does not tell.
                cards.append(GuestCard(device, functions))
    return cards


def weigh_nodes(cards: Sequence[GuestCard]) -> dict[int, int]:
    """Return the number of GPUs on each node that has a card, or of all cards if none is a GPU."""
    has_gpus = any(card.is_gpu for card in cards)
    weights: Counter[int] = Counter()
    for card in cards:
        if card.host_node is not None:
            weights[card.host_node] += card.is_gpu or not has_gpus
    return weights


def build_expander_buses(cards: Sequence[GuestCard], cells: Sequence[GuestCell]) -> tuple[ExpanderBus, ...]:
    """Return an expander bus for each cell, and one more if the node of some card is unknown.

    They take the highest bus numbers, which leaves all others to the root bus.
    """
    node_by_cell: dict[int | None, int | None] = {
        cell.id: cell.host_node for cell in cells if cell.host_node is not None
    }
    if any(card.host_node is None for card in cards):
        node_by_cell[None] = None
    ports_by_cell = {
        cell: _group_by_switch([card for card in cards if card.host_node == node])
        for cell, node in node_by_cell.items()
    }
    needed, available = sum(map(_count_buses, ports_by_cell.values())), _LAST_BUS - ROOT_BUS_PORTS
    if needed > available:
        raise Refused(
            f"Its {len(cards)} devices need {needed} PCI buses, and a VM has {available} for them. "
            "Split them over several replicas."
        )
    buses, bus_number = [], _LAST_BUS + 1 - needed
    for cell, ports in ports_by_cell.items():
        buses.append(ExpanderBus(cell, bus_number, ports))
        bus_number += _count_buses(ports)
    return tuple(buses)


def _find_bar_sizes(handle: Handle, attributes: Mapping[str, str]) -> tuple[int, ...]:
    """Return a unit's BARs. A vGPU's depend on its type, so a share gets the card's or a VF's, the larger."""
    card_sizes = parse_bar_sizes(attributes.get(BAR_SIZES, ""))
    if not (handle.parent or handle.uuid):
        return card_sizes
    return max(card_sizes, parse_bar_sizes(attributes.get(VF_BAR_SIZES, "")), key=sum)


def _group_by_switch(cards: Sequence[GuestCard]) -> tuple[GuestCard | GuestSwitch, ...]:
    cards_by_switch: dict[str, list[GuestCard]] = {}
    for card in cards:
        if card.host_switch:
            cards_by_switch.setdefault(card.host_switch, []).append(card)
    switches = (GuestSwitch(tuple(members)) for _, members in sorted(cards_by_switch.items()))
    return (*switches, *(card for card in cards if not card.host_switch))


def _count_buses(root_ports: Sequence[GuestCard | GuestSwitch]) -> int:
    """Count the bus numbers of an expander bus: its own, and one below each port, upstream ports too."""
    return 1 + sum(2 + len(port.cards) if isinstance(port, GuestSwitch) else 1 for port in root_ports)
