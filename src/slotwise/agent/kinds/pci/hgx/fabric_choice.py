"""Decides which of NVIDIA's models of virtualisation, if any, a machine's GPUs are handed out in."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from slotwise.agent.kinds.pci import nvlink
from slotwise.agent.kinds.pci.cards import PciCard
from slotwise.agent.kinds.pci.hgx.board import Board, find_board_gpus, find_switches
from slotwise.agent.kinds.pci.hgx.fabric import BoardFabric
from slotwise.agent.kinds.pci.hgx.full_passthrough import FullPassthrough, is_board_away
from slotwise.agent.kinds.pci.hgx.shared_nvswitch import SharedNvswitch
from slotwise.agent.kinds.pci.rule_selection import CardSelection
from slotwise.hardware.nvidia.fabric_manager import find_fabric_manager
from slotwise.model.fabric_partitions import FABRIC_MODE
from slotwise.model.orders import Known, Unit


def find_board(
    root: Path,
    cards: Sequence[PciCard],
    selections: Mapping[str, CardSelection],
    units_by_card: Mapping[str, Sequence[Unit]],
    known_devices: Mapping[str, Known],
    notes: Mapping[str, str],
    *,
    is_managed: bool,
) -> Board | None:
    """Return the machine's NVSwitch board, if it has one and offers any of its GPUs. Mappings are by id."""
    gpus = find_board_gpus(cards)
    is_offered = any(selections[card.id].rules or units_by_card[card.id] for card in gpus.values())
    if not (is_offered or is_board_away(notes)):
        return None
    switches = find_switches(root, cards)
    members = (gpus | switches).values()
    switch_groups = {card.function.iommu_group for card in switches.values() if card.function} - {None}
    other_functions = (
        function for card in cards if card.name not in gpus | switches for function in card.functions
    )
    board = Board(
        root=root,
        gpus=gpus,
        switches=switches,
        group_mates=[function for function in other_functions if function.iommu_group in switch_groups],
        selections={card.name: selections[card.id] for card in cards},
        held_units={card.name: units_by_card[card.id] for card in members},
        recalled_attributes={
            address: nvlink.recall_attributes(card, known_devices.get(card.id), notes)
            for address, card in gpus.items()
        },
        fabric_manager=find_fabric_manager(root),
        is_managed=is_managed,
        notes=notes,
    )
    return board if switches or _is_shared(board) else None


def choose_fabric(board: Board) -> BoardFabric | None:
    """Return the board's fabric, or None if the agent leaves the switches to the operator."""
    if is_board_away(board.notes):  # What has been lent must come back, whatever has changed since.
        return FullPassthrough(board)
    if _is_shared(board):
        return SharedNvswitch(board)
    is_any_switch_excluded = any(board.selections[address].exclusions for address in board.switches)
    return FullPassthrough(board) if board.is_managed and not is_any_switch_excluded else None


def _is_shared(board: Board) -> bool:
    """Return whether Fabric Manager is in shared NVSwitch mode.

    While it does not run, the config that it was given may be unknown. So held GPUs then keep their mode.
    """
    if board.fabric_manager.mode == "shared":
        return True
    return not board.fabric_manager.is_running and any(
        board.held_units[address] and attributes.get(FABRIC_MODE) == SharedNvswitch.mode
        for address, attributes in board.recalled_attributes.items()
    )
