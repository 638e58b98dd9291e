"""The checks of `slotwise doctor` on what NVIDIA's GPUs need on their way to a VM, and on NVSwitches."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from slotwise.agent.doctor_checks import DoctorCheck
from slotwise.agent.kinds.pci.hgx.board import Board
from slotwise.agent.kinds.pci.hgx.fabric import list_addresses
from slotwise.agent.kinds.pci.hgx.full_passthrough import UNSTOPPABLE, FullPassthrough
from slotwise.agent.kinds.pci.hgx.shared_nvswitch import SharedNvswitch
from slotwise.agent.kinds.pci.kind import CardSummary, PciKind
from slotwise.agent.survey import Survey
from slotwise.hardware.device_users import DRIVER_DAEMONS, PERSISTENCE_DAEMON, DeviceUsers
from slotwise.hardware.nvidia import unbind_lock
from slotwise.hardware.nvidia.fabric_manager import SERVICE
from slotwise.hardware.nvidia.persistence_daemon import PersistenceDaemon
from slotwise.model.errors import NotYet

_FABRIC_MANAGER, _SWITCHES = "Fabric Manager", "NVSwitches"
_SWITCH_IDS_BEFORE_H100 = ("1ac2", "1af1")  # These are the NVSwitches of the HGX-2 and the HGX A100.


def check_hgx(root: Path, surveyed: Survey) -> Iterator[DoctorCheck]:
    """Yield the findings about the machine's offered NVIDIA GPUs. A machine without any has none."""
    gpus = [summary for summary in surveyed.card_summaries if summary.device and summary.card.is_nvidia_gpu]
    if gpus and surveyed.config.manage:
        yield from _check_persistence(root, [summary.card.name for summary in gpus])
        yield from _check_unbinding(root, gpus)
    pci = surveyed.kinds["pci"]
    if not isinstance(pci, PciKind) or pci.board is None:
        return
    if isinstance(pci.fabric, SharedNvswitch):
        yield from _check_shared_mode(pci.fabric)
    elif isinstance(pci.fabric, FullPassthrough):
        yield from _check_passthrough(pci.fabric)
    else:
        yield _describe_unmanaged_switches(pci.board)
    if pci.board.fabric_manager.mode == "vgpu":
        finding = "it is in vGPU mode, and the agent activates no partition for a vGPU"
        yield DoctorCheck("warning", _FABRIC_MANAGER, finding, "Activate it in the rule's `prepare` command.")


def _check_persistence(root: Path, addresses: Sequence[str]) -> Iterator[DoctorCheck]:
    daemon = PersistenceDaemon.find(root)
    if daemon is None:
        return
    try:
        held_count = sum(bool(daemon.read_mode(address)) for address in addresses)
    except NotYet as error:
        remedy = f"Restart {PERSISTENCE_DAEMON}."
        yield DoctorCheck("fault", "persistence", f"{error.detail}, so no GPU can leave its driver", remedy)
    else:
        finding = f"{PERSISTENCE_DAEMON} holds {held_count} of the GPUs, and lets go of each for a hand-over"
        yield DoctorCheck("ok", "persistence", finding)


def _check_unbinding(root: Path, gpus: Sequence[CardSummary]) -> Iterator[DoctorCheck]:
    """Warn of what would keep a GPU from leaving the nvidia driver, and of one that is stuck on its way."""
    users = DeviceUsers(root)
    monitors: set[str] = set()
    for card, device, *_ in gpus:
        if card.function and card.function.driver == "nvidia" and device:
            if any(offer.whole for offer in device.offers):
                monitors |= users.find_monitors(card.function.device_nodes).difference(DRIVER_DAEMONS)
            if unbind_lock.is_taken(root, card.name):
                remedy = f"Unless it is on its way to a VM, write 0 to /{unbind_lock.lock_path(card.name)}."
                yield DoctorCheck(
                    "warning", card.id, "its unbindLock is taken, so nothing can open it", remedy
                )
    if monitors:
        finding = f"GPUs are open in {', '.join(sorted(monitors))}, so a VM's claim on one would wait"
        yield DoctorCheck("warning", "hand-over", finding, "Stop that on a host whose GPUs go to VMs.")


def _check_shared_mode(fabric: SharedNvswitch) -> Iterator[DoctorCheck]:
    board = fabric.board
    if failure := fabric.reading.failure:
        finding = f"it is in shared NVSwitch mode, but lists no partitions: {failure}"
        remedy = f"Start {SERVICE}, with its SDK installed. The agent calls {board.fabric_manager.address}."
        yield DoctorCheck("fault", _FABRIC_MANAGER, finding, remedy)
        return
    sizes = sorted({partition.size for partition in fabric.partitions if partition.is_complete})
    if sizes:
        finding = f"it is in shared NVSwitch mode, and a VM can have {_list_choices(sizes)} GPUs"
        yield DoctorCheck("ok", _FABRIC_MANAGER, finding)
    if unplaced := board.gpus.keys() - fabric.module_ids.keys():
        finding = f"no partition has {list_addresses(unplaced)}, whose module ids are unknown or not unique"
        remedy = "Put each on the nvidia driver once, or give its rule `attributes: {module_id: N}`."
        yield DoctorCheck("fault", _FABRIC_MANAGER, finding, remedy)
    if not board.is_managed:
        finding = "the host is not managed, so the agent activates no partition"
        yield DoctorCheck(
            "warning", _FABRIC_MANAGER, finding, "Set `manage: true`, or activate them yourself."
        )
    switch_ids = {card.function.product_id for card in board.switches.values() if card.function}
    if switch_ids.intersection(_SWITCH_IDS_BEFORE_H100):
        finding = "this board trains NVLinks at activation, and the reset at a VM's start takes them down"
        yield DoctorCheck(
            "warning", _FABRIC_MANAGER, finding, "Set FABRIC_MODE=0, and give a VM all the GPUs."
        )


def _check_passthrough(fabric: FullPassthrough) -> Iterator[DoctorCheck]:
    board = fabric.board
    unoffered = [address for address in board.gpus if not board.selections[address].whole_rule]
    if len(unoffered) == len(board.gpus):
        return
    if fabric.is_blocked_by_fabric_manager:
        remedy = f"Run it as {SERVICE}, or stop it, or set FABRIC_MODE=1 in its config."
        yield DoctorCheck("warning", _SWITCHES, f"no VM can have a GPU: {UNSTOPPABLE}", remedy)
    elif unoffered:
        finding = f"no VM can have several GPUs, since {list_addresses(unoffered)} cannot go with them"
        remedy = "Offer all of the board's GPUs whole, or set FABRIC_MODE=1 in Fabric Manager's config."
        yield DoctorCheck("warning", _SWITCHES, finding, remedy)
    elif blocker := fabric.switch_blocker:
        remedy = "Turn on the IOMMU and ACS, or bind the group's other members to pci-stub."
        yield DoctorCheck("fault", _SWITCHES, f"they cannot go to a VM: {blocker}", remedy)
    else:
        finding = f"a VM with all {len(board.gpus)} GPUs gets them"
        if fabric.takes_single_gpu_vms:
            finding += ". Any other VM can have one GPU, without NVLink"
        else:
            finding += ", and the host's Fabric Manager is stopped meanwhile. No VM can have fewer GPUs"
        yield DoctorCheck("ok", _SWITCHES, finding)


def _describe_unmanaged_switches(board: Board) -> DoctorCheck:
    if board.is_managed:
        finding = "the config excludes them, so a VM's GPUs have no NVLink"
        return DoctorCheck("warning", _SWITCHES, finding, "Take that exclusion out, unless PCIe is enough.")
    finding = "the host is not managed, so a VM has NVLink only if it claims all GPUs and all NVSwitches"
    return DoctorCheck("warning", _SWITCHES, finding, "Set `manage: true`, or offer `kind: nvswitch` too.")


def _list_choices(numbers: Sequence[int]) -> str:
    *others, last = map(str, numbers)
    return f"{', '.join(others)} or {last}" if others else last
