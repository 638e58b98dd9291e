"""Works out which of a machine's cards make up its NVSwitch board, and who holds them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from slotwise.agent.kinds.pci.cards import PciCard
from slotwise.agent.kinds.pci.rule_selection import CardSelection
from slotwise.hardware.nvidia.fabric_manager import FabricManager
from slotwise.hardware.nvidia.nvswitches import find_bridge_addresses
from slotwise.hardware.pci import PciFunction
from slotwise.model.orders import Unit


class Board(NamedTuple):
    """A board as one survey has found it. Two joined baseboards are one board. Mappings are by address."""

    root: Path
    gpus: Mapping[str, PciCard]
    switches: Mapping[str, PciCard]  # These are the NVSwitches, or the functions of the bridge to them.
    group_mates: Sequence[PciFunction]  # These share an IOMMU group with a switch, and are not of the board.
    selections: Mapping[str, CardSelection]  # This has every card of the machine.
    held_units: Mapping[str, Sequence[Unit]]
    recalled_attributes: Mapping[str, Mapping[str, str]]  # The GPUs were last reported with these.
    fabric_manager: FabricManager
    is_managed: bool
    notes: Mapping[str, str]  # These are the journal's notes from before the survey.

    def is_in_a_vm(self, address: str) -> bool:
        """Return whether a running VM has this GPU."""
        return any(function.in_use for function in self.gpus[address].functions)

    def find_tenant_gpus(self, unit: Unit) -> frozenset[str]:
        """Return the GPUs that the unit's VM or container has whole."""
        return frozenset(
            address
            for address in self.gpus
            if any(held.whole and is_same_tenant(held, unit) for held in self.held_units[address])
        )


def is_same_tenant(first: Unit, second: Unit) -> bool:
    """Return whether two units go to one VM or container.

    One grant may cover several claims and replicas. A Kubernetes claim has its own grant, and no replica.
    """
    if first.replica is None or second.replica is None:
        return first.replica == second.replica and first.grant == second.grant
    return (first.project, first.claim, first.replica) == (second.project, second.claim, second.replica)


def find_board_gpus(cards: Sequence[PciCard]) -> dict[str, PciCard]:
    """Return the GPUs that would be on a board: those of the commonest NVIDIA model, if there are several.

    This goes by PCI ids, which are the same on any driver, and leaves out a PCIe card beside the board.
    """
    models = {card.name: card.function.product_id for card in cards if card.is_nvidia_gpu and card.function}
    ((model, count),) = Counter(models.values()).most_common(1) or [(None, 0)]
    return {
        card.name: card for card in cards if count > 1 and card.name in models and models[card.name] == model
    }


def find_switches(root: Path, cards: Sequence[PciCard]) -> dict[str, PciCard]:
    switches = {card.name: card for card in cards if card.function and card.function.kind == "nvswitch"}
    if switches:
        return switches
    bridge_addresses = find_bridge_addresses(root)
    return {card.name: card for card in cards if card.name in bridge_addresses}
