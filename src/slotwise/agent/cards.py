"""A machine's functions, gathered into what the ledger calls a device."""

from slotwise.agent.config import Facts
from slotwise.hardware.machine import Machine
from slotwise.hardware.mdev import Parent
from slotwise.hardware.pci import Function
from slotwise.model.base import Value

_COMPANION_CLASSES = {"0403", "0c03", "0c80"}  # a GPU's audio, USB and USB-C controller


class Card(Value, frozen=True):
    """A physical function with all that belongs to it, or an mdev parent that is not on PCI."""

    id: str
    function: Function | None
    numa: int | None
    companions: tuple[Function, ...] = ()
    vfs: dict[int, Function] = {}
    parents: tuple[Parent, ...] = ()
    busy_neighbours: tuple[Function, ...] = ()  # in its IOMMU group, selected or not

    def facts(self, function: Function | None) -> Facts:
        """What a rule sees of the card itself, or of one of its functions."""
        name = function.address if function else self.id
        facts = {"mdev_parent": [name] if any(parent.name == name for parent in self.parents) else []}
        if function:
            for key in ("kind", "vendor_id", "product_id", "pci_class", "address", "driver"):
                facts[key] = [value] if (value := getattr(function, key)) else []
            facts["interface"] = list(function.interfaces)
        return facts


def cards_of(machine: Machine) -> list[Card]:
    functions = {function.address: function for function in machine.pci}
    parents = {parent.name: parent for parent in machine.mdev}
    nodes = [node.id for node in machine.numa]

    def node_of(reported: int | None) -> int | None:
        return nodes[0] if len(nodes) == 1 else reported if reported in nodes else None

    busy = [function for function in machine.pci if function.in_use and function.iommu_group is not None]
    companions: dict[str, list[Function]] = {}
    cards = []
    for function in machine.pci:
        first = functions.get(function.address[:-1] + "0")
        if first and first.kind == "gpu" and function.pci_class in _COMPANION_CLASSES:
            companions.setdefault(first.address, []).append(function)
        elif function.kind != "bridge" and function.pf not in functions:
            cards.append(function)

    def card(function: Function) -> Card:
        vfs = {index: functions[address] for index, address in function.vfs.items() if address in functions}
        names = [function.address, *(vf.address for vf in vfs.values())]
        own = tuple(parents[name] for name in names if name in parents)
        beside = tuple(companions.get(function.address, ()))
        parts = (function, *beside, *vfs.values())
        neighbours = tuple(f for f in busy if f.iommu_group == function.iommu_group and f not in parts)
        return Card(function.address, function, node_of(function.numa), beside, vfs, own, neighbours)

    off_pci = [
        Card(name, None, node_of(None), parents=(p,)) for name, p in parents.items() if name not in functions
    ]
    return [*map(card, cards), *off_pci]
