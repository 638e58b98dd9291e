"""Finds the work that runs on a card through its host driver, and that no claim accounts for."""

from collections.abc import Iterator, Sequence

from slotwise.agent.kinds.pci.cards import PciCard
from slotwise.agent.kinds.pci.rule_selection import CardSelection
from slotwise.hardware.device_users import MONITORS, DeviceUsers
from slotwise.hardware.pci import PciFunction
from slotwise.model.orders import Unit

COMPUTING_KINDS = ("gpu", "fpga")
"""A program that has a node of such a function open works on it. Many may share a NIC's nodes."""


def find_foreign_workloads(
    card: PciCard, selection: CardSelection, held_units: Sequence[Unit], users: DeviceUsers
) -> dict[str, str]:
    """Return, by address, a sentence about the workload on each offered function that has one.

    A partition of an AMD GPU is listed by its render node. What is held is left out, since its user is its
    tenant.
    """
    workloads = {
        function.address: _describe_workload(card, function, users)
        for function in _unheld_offered_functions(card, selection, held_units)
    }
    if card.amd_gpu and selection.partition_rule:
        workloads |= {
            nodes[-1]: users.find_user(nodes, MONITORS)
            for slot, nodes in enumerate(card.amd_gpu.partitions)
            if not _is_held(slot, held_units)
        }
    return {location: workload for location, workload in workloads.items() if workload}


def list_nvml_processes(card: PciCard) -> Sequence[int] | None:
    """Return the ids of the processes that work on a GPU, or None if NVML cannot say now."""
    return card.gpu.processes if card.gpu and not card.nvml_problem else None


def _is_held(slot: int, held_units: Sequence[Unit]) -> bool:
    return any(unit.whole or unit.slot == slot for unit in held_units)


def _unheld_offered_functions(
    card: PciCard, selection: CardSelection, held_units: Sequence[Unit]
) -> Iterator[PciFunction]:
    if card.function and selection.whole_rule and not held_units:
        yield card.function
    for index, vf in card.vfs.items():
        if not _is_held(index, held_units) and (selection.whole_rule or index in selection.vf_rules):
            yield vf


def _describe_workload(card: PciCard, function: PciFunction, users: DeviceUsers) -> str | None:
    if function.on_vfio:
        return None
    if function.kind not in COMPUTING_KINDS:
        accelerator_nodes = [node for node in function.device_nodes if node.startswith("/dev/accel/")]
        disk_user = users.find_disk_user(function.address, *function.device_nodes)
        return disk_user or users.find_user(accelerator_nodes, MONITORS)
    # A CUDA program may open every GPU's node, so only NVML can say which GPUs it works on.
    if function is card.function and (pids := list_nvml_processes(card)) is not None:
        process = users.describe_first_workload(pids)
        return f"{function.address} runs the work of {process}" if process else None
    return users.find_user(function.device_nodes, MONITORS)
