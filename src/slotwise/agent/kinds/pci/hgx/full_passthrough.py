"""NVIDIA's full passthrough model: a VM with all of a board's GPUs gets its switches too.

The switches are *lent* with the first GPU that is prepared, and are in the handle of the board's first GPU.
They are reset and returned with the first GPU that is cleaned, so no GPU meets the last tenant's routes. The
host's own Fabric Manager has nobody to serve meanwhile. It is stopped, and started once all GPUs are back.

Some of the GPUs would have no NVLink in a VM. So the only sets on offer are the whole board, and single GPUs
unless a Fabric Manager has routed between them in this boot, and no reset has undone that.
"""

import threading
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from slotwise.agent.kinds.pci.card_context import CardContext, require_may_rebind, require_rule
from slotwise.agent.kinds.pci.hgx.board import Board, is_same_tenant
from slotwise.agent.kinds.pci.hgx.fabric import BoardFabric, GpuSet
from slotwise.agent.kinds.pci.preconditions import describe_missing_iommu, has_dma_driver, require_idle
from slotwise.hardware import drivers
from slotwise.hardware.actuator import Hands
from slotwise.hardware.device_users import DRIVER_DAEMONS, find_device_user
from slotwise.hardware.nvidia import fabric_manager
from slotwise.hardware.nvidia.nvswitches import list_switch_nodes
from slotwise.hardware.pci import PciFunction, read_function
from slotwise.model.errors import DeviceFault, InUse, NotYet
from slotwise.model.fabric_partitions import PASSTHROUGH
from slotwise.model.hosts import Offer
from slotwise.model.orders import Unit

_LENT_NOTE = "lent NVSwitches"  # This has their addresses.
_STOPPED_NOTE = "stopped Fabric Manager"
_ROUTED_NOTE = "Fabric Manager has run"  # Its routes between all the GPUs may outlast it.
_NOT_BACK = "its NVSwitch board is not yet back from a VM: all its GPUs must be cleaned first"
UNSTOPPABLE = "Fabric Manager has the GPUs open, and is no systemd service that the agent can stop"

_board_lock = threading.Lock()


def is_board_away(notes: Mapping[str, str]) -> bool:
    """Return whether the host lacks its switches or its Fabric Manager because of a VM."""
    return _LENT_NOTE in notes or _STOPPED_NOTE in notes


class FullPassthrough(BoardFabric):
    """The fabric of a board on a managed host whose Fabric Manager, if any, is not in shared mode."""

    mode = PASSTHROUGH

    def __init__(self, board: Board) -> None:
        super().__init__(board)
        self.partitions = [GpuSet(0, len(board.gpus), frozenset(board.gpus))]
        if self.takes_single_gpu_vms:
            numbered_gpus = enumerate(sorted(board.gpus), start=1)
            self.partitions += (GpuSet(number, 1, frozenset([address])) for number, address in numbered_gpus)

    @property
    def takes_single_gpu_vms(self) -> bool:
        notes = self.board.notes
        return not (self.board.fabric_manager.is_running or _ROUTED_NOTE in notes or _STOPPED_NOTE in notes)

    @property
    def is_blocked_by_fabric_manager(self) -> bool:
        return self.board.fabric_manager.is_running and not self.board.fabric_manager.is_service

    @property
    def switch_blocker(self) -> str | None:
        """Why the switches' IOMMU groups cannot go to a VM with the GPUs, or None if they can."""
        for mate in self.board.group_mates:
            selection = self.board.selections.get(mate.address)
            if has_dma_driver(mate) or mate.in_use or (selection and selection.rules):
                return f"an NVSwitch shares IOMMU group {mate.iommu_group} with {mate.address}"
        return next(filter(None, map(describe_missing_iommu, self._list_switches())), None)

    def adjust_offer(self, address: str, offer: Offer) -> Offer:
        offer, board = super().adjust_offer(address, offer), self.board
        if not board.held_units[address] and is_board_away(board.notes):
            return replace(offer, barred=offer.barred or _NOT_BACK)
        if offer.whole and self.is_blocked_by_fabric_manager:
            offer = replace(offer, not_for_vm=offer.not_for_vm or UNSTOPPABLE)
        is_first_gpu = address == min(board.gpus)
        if offer.whole and is_first_gpu and any(map(self._has_board, board.held_units[address])):
            return self._with_lent_switches(offer)
        return offer

    def find_warnings(self) -> Iterator[str]:
        """Warn of each VM with only some of the GPUs, such as one from before the host was managed."""
        units = (unit for address in self.board.gpus for unit in self.board.held_units[address])
        for unit in units:
            tenant_gpus = self.board.find_tenant_gpus(unit)
            if unit.claim and unit.attach == "vm" and 1 < len(tenant_gpus) < len(self.board.gpus):
                yield f"the GPUs of {unit.claim} have no NVLink: only a VM with all GPUs gets the NVSwitches"

    def set_up(self, hands: Hands) -> None:
        """Start the host's Fabric Manager again, once its switches and all its GPUs are back."""
        if self.board.fabric_manager.is_running:
            hands.notes[_ROUTED_NOTE] = "yes"
        if _STOPPED_NOTE not in hands.notes:
            return
        with _board_lock:
            is_any_gpu_away = any(drivers.was_moved(hands, address) for address in self.board.gpus)
            if _LENT_NOTE not in hands.notes and not is_any_gpu_away:
                fabric_manager.start_service(hands)
                del hands.notes[_STOPPED_NOTE]

    def _join(self, context: CardContext, unit: Unit, hands: Hands) -> None:
        if self._has_board(unit):
            with _board_lock:
                self._lend_switches(context, unit, hands)
        elif unit.is_new:  # Any other tenant has had its GPUs so, and may be running.
            if unit.whole and unit.attach == "vm":
                self._require_partition(self.board.find_tenant_gpus(unit))
            if is_board_away(hands.notes):
                raise NotYet(_NOT_BACK)

    def _part(self, context: CardContext, hands: Hands, *, was_used: bool) -> None:
        """Reset the lent switches, and put them back on their drivers."""
        with _board_lock:
            lent_addresses = hands.notes.get(_LENT_NOTE, "").split()
            on_vfio = [address for address in lent_addresses if read_function(hands.root, address).on_vfio]
            if on_vfio:
                require_idle(hands.root, on_vfio)
            for address in on_vfio:
                drivers.reset_if_on_vfio(hands, address)
            for address in lent_addresses:
                drivers.restore_binding(hands, address)
            hands.notes.pop(_LENT_NOTE, None)

    def _are_links_up(self) -> bool:
        return not is_board_away(self.board.notes)

    def _has_board(self, unit: Unit) -> bool:
        """Return whether the unit is of a VM that has all the GPUs."""
        return unit.attach == "vm" and self.board.find_tenant_gpus(unit) == self.board.gpus.keys()

    def _with_lent_switches(self, offer: Offer) -> Offer:
        lent_addresses = self.board.notes.get(_LENT_NOTE, "").split()
        switches = [switch for switch in self._list_switches() if switch.address in lent_addresses]
        handle = offer.handles[0]
        nodes = (*handle.device_nodes, *(node for switch in switches for node in switch.device_nodes))
        handle = replace(
            handle,
            prepared=handle.prepared and all(switch.on_vfio for switch in switches),
            companions=(*handle.companions, *(switch.address for switch in switches)),
            device_nodes=tuple(dict.fromkeys(nodes)),
        )
        return replace(offer, handles={0: handle})

    def _require_partition(self, tenant_gpus: frozenset[str]) -> None:
        if not any(partition.addresses == tenant_gpus for partition in self.partitions):
            remedy = (
                "disable Fabric Manager and reboot, or put it"
                if len(tenant_gpus) == 1
                else "put Fabric Manager"
            )
            raise InUse(
                f"a VM cannot have {len(tenant_gpus)} of this NVSwitch board's {len(self.board.gpus)} GPUs. "
                f"Claim them all, or {remedy} in shared NVSwitch mode"
            )

    def _list_switches(self) -> list[PciFunction]:
        """Return the switches that go with the GPUs. One that a claim holds as a device is that claim's."""
        cards = (card for address, card in self.board.switches.items() if self.is_withheld(address))
        return [card.function for card in cards if card.function]

    def _lend_switches(self, context: CardContext, unit: Unit, hands: Hands) -> None:
        addresses = [switch.address for switch in self._list_switches()]
        to_move = [address for address in addresses if not read_function(hands.root, address).on_vfio]
        if _LENT_NOTE in hands.notes and not to_move:
            return
        is_vm_running = not unit.is_new and any(map(self.board.is_in_a_vm, self.board.gpus))
        if is_vm_running and to_move:
            return  # It was started without them, and gets them once it has been shut down.
        if not is_vm_running:
            self._require_nobody_else(unit, [address for address in addresses if address not in to_move])
        if any(switch.kind != "nvswitch" for switch in self._list_switches()):
            hands.notes[_ROUTED_NOTE] = "yes"  # A reset of a bridge may leave the guest's routes behind it.
        hands.notes[_LENT_NOTE] = " ".join(addresses)
        if to_move:
            require_may_rebind(require_rule(context.selection.whole_rule), to_move[0])
            _stop_fabric_manager(hands)
            require_idle(hands.root, to_move)
        for address in to_move:
            drivers.bind_to_vfio(hands, address)

    def _require_nobody_else(self, unit: Unit, switches_on_vfio: list[str]) -> None:
        """Raise unless the switches serve nobody: no other claim, no other VM, and no work on any GPU."""
        if blocker := self.switch_blocker:
            raise InUse(blocker)
        for address in self.board.switches:
            if any(not is_same_tenant(held, unit) for held in self.board.held_units[address]):
                raise NotYet(f"another claim holds the NVSwitch {address}")
        gpu_addresses = (
            function.address for card in self.board.gpus.values() for function in card.pf_and_vfs
        )
        require_idle(self.board.root, [*gpu_addresses, *switches_on_vfio], DRIVER_DAEMONS)
        if use := find_device_user(self.board.root, list_switch_nodes(self.board.root), DRIVER_DAEMONS):
            raise NotYet(use)


def _stop_fabric_manager(hands: Hands) -> None:
    """Stop the service. One that is only enabled is stopped too, since a boot may be about to start it."""
    if fabric_manager.find_fabric_manager(hands.root).is_service:
        hands.notes[_STOPPED_NOTE] = "yes"
        try:
            fabric_manager.stop_service(hands)
        except DeviceFault as error:  # This is no fault of the GPU.
            raise NotYet(error.detail) from None
