"""A machine's functions, gathered into what the ledger calls a device."""

from slotwise.agent.config import Facts
from slotwise.hardware.machine import Machine
from slotwise.hardware.mdev import Parent
from slotwise.hardware.pci import Function
from slotwise.model.base import Value

_COMPANION_CLASSES = {"0403", "0c03", "0c80"}  # a GPU's audio, USB and USB-C controller
_ATTRIBUTES = (
    *("kind", "vendor_id", "product_id", "pci_class", "vendor", "product", "serial", "address"),
    *("driver", "iommu_group", "pcie_root", "pcie_switch", "pcie_path"),
)


class Card(Value, frozen=True):
    """A physical function with all that belongs to it, or an mdev parent that is not on PCI.

    `name` is its address now, or the parent's name. `id` is the same, unless it is held and has moved.
    `remembered` attributes are those that its host driver gave before it went to VFIO.
    """

    id: str
    name: str
    function: Function | None
    numa: int | None
    companions: tuple[Function, ...] = ()
    vfs: dict[int, Function] = {}
    parents: tuple[Parent, ...] = ()
    remembered: dict[str, str] = {}

    @property
    def functions(self) -> tuple[Function, ...]:
        """Those that go with the whole."""
        return (self.function, *self.companions) if self.function else ()

    @property
    def attributes(self) -> dict[str, str]:
        if self.function is None:
            return {}
        found = {name: getattr(self.function, name) for name in _ATTRIBUTES}
        found["interface"] = next(iter(self.function.interfaces), None)
        return {name: str(value) for name, value in found.items() if value is not None} | self.remembered

    def facts(self, function: Function | None) -> Facts:
        """What a rule sees of the card itself, or of one of its functions."""
        name = function.address if function else self.name
        facts = {"mdev_parent": [name] if any(parent.name == name for parent in self.parents) else []}
        if function:
            for key in ("kind", "vendor_id", "product_id", "pci_class", "address", "driver"):
                facts[key] = [value] if (value := getattr(function, key)) else []
            facts["interface"] = list(function.interfaces)
        if function is self.function:
            facts |= {key: [value] for key, value in self.remembered.items()}
        return facts


def cards_of(machine: Machine) -> list[Card]:
    functions = {function.address: function for function in machine.pci}
    parents = {parent.name: parent for parent in machine.mdev}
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
        return Card(names[0], names[0], function, machine.node_of(function.numa), beside, vfs, own)

    off_pci = [
        Card(name, name, None, machine.node_of(None), parents=(parent,))
        for name, parent in parents.items()
        if name not in functions
    ]
    return [*map(card, cards), *off_pci]
