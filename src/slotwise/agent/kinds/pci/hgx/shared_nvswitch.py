"""NVIDIA's shared NVSwitch model: Fabric Manager keeps the switches, and each tenant gets a partition.

A partition is activated before any of its GPUs leaves the nvidia driver, and deactivated before any is reset.
Fabric Manager is the truth about which are active, and is asked in every round. The journal notes those that
the agent has activated, for the times when Fabric Manager does not answer, or has restarted and asks.
"""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from slotwise.agent.kinds.pci.card_context import CardContext
from slotwise.agent.kinds.pci.hgx.board import Board
from slotwise.agent.kinds.pci.hgx.fabric import BoardFabric, GpuSet, list_addresses
from slotwise.agent.kinds.pci.nvlink import MODULE_ID
from slotwise.agent.kinds.pci.preconditions import require_idle
from slotwise.hardware.actuator import Hands
from slotwise.hardware.device_users import MONITORS
from slotwise.hardware.nvidia import nvfm
from slotwise.model.errors import InUse, NotYet
from slotwise.model.fabric_partitions import FABRIC_MODE, FABRIC_PARTITIONS, PartitionEntry, parse_partitions
from slotwise.model.hosts import Offer
from slotwise.model.orders import Unit

_ACTIVE, _CHANGING = "active", "changing"  # A partition's note has one of these values.


class SharedNvswitch(BoardFabric):
    """The fabric of a board whose Fabric Manager is in shared NVSwitch mode."""

    mode = "shared"

    def __init__(self, board: Board) -> None:
        super().__init__(board)
        self._address = board.fabric_manager.address
        self.reading = nvfm.library.read(board.root, self._address)
        self.partitions = self._recall_partitions() if self.reading.failure else self._match_partitions()

    def adjust_offer(self, address: str, offer: Offer) -> Offer:
        offer = super().adjust_offer(address, offer)
        if not offer.whole or self.board.held_units[address]:
            return offer
        if self.board.is_managed:
            return replace(offer, barred=offer.barred or self._find_bar(address))
        return replace(offer, not_for_vm=offer.not_for_vm or self._describe_lack_of_partitions(address))

    def find_warnings(self) -> Iterator[str]:
        if failure := self._describe_failure():
            yield f"{failure}. `slotwise doctor` says how to mend that"

    def set_up(self, hands: Hands) -> None:
        """Tell a Fabric Manager that has restarted which partitions are active. It serves none till then."""
        if not (self.reading.is_starting and self.board.fabric_manager.is_resuming):
            return
        with nvfm.library.exclusive_access():
            active = [
                each
                for each in self.partitions
                if _is_noted_active(hands.notes, each) and self._is_held(each)
            ]
            for address in filter(self.board.is_in_a_vm, self.board.gpus):
                if not any(address in partition.addresses for partition in active):
                    raise NotYet(
                        f"Fabric Manager asks which partitions are active, and the agent has activated none "
                        f"for the VM that has {address}. Tell it with `fmpm --set-activated-list`"
                    )
            nvfm.library.change(hands, "resume", self._address, *(partition.id for partition in active))

    def _join(self, context: CardContext, unit: Unit, hands: Hands) -> None:
        partition = self._choose_partition(context.card.name, unit) if unit.whole else None
        if partition is None:
            return
        # The switches keep their routes while Fabric Manager is away.
        seems_active = self.reading.failure or partition.id in self.reading.active_ids
        if seems_active and _is_noted_active(hands.notes, partition):
            return
        with nvfm.library.exclusive_access():
            active_ids = self._read_active_ids()
            if partition.id not in active_ids:
                self._require_no_overlap(partition, active_ids)
                if unit.is_new:
                    require_idle(hands.root, sorted(partition.addresses), MONITORS)
                self._change(hands, partition, to_active=True)
            hands.notes[_note_key(partition)] = _ACTIVE

    def _part(self, context: CardContext, hands: Hands, *, was_used: bool) -> None:
        """Deactivate the GPU's partition. Unless the GPU `was_used`, one without a note is another's."""
        with nvfm.library.exclusive_access():
            partitions = [
                partition
                for partition in self.find_partitions_of(context.card.name)
                if was_used or _note_key(partition) in hands.notes
            ]
            active_ids = self._read_active_ids() if partitions or was_used else set()
            for partition in partitions:
                if partition.id in active_ids:
                    require_idle(hands.root, sorted(partition.addresses), MONITORS)
                    self._change(hands, partition, to_active=False)
                hands.notes.pop(_note_key(partition), None)

    def _are_links_up(self) -> bool:
        return False  # An HGX A100 trains a GPU's links only while its partition is active.

    def _choose_partition(self, address: str, unit: Unit) -> GpuSet | None:
        """Return the partition in which a GPU serves its tenant. Raise if there is none, unless its VM runs.

        A VM's GPUs must be exactly one partition. A container's may be several, each as large as it can be.
        """
        tenant_gpus = self.board.find_tenant_gpus(unit)
        candidates = [each for each in self.partitions if each.is_complete and each.addresses <= tenant_gpus]
        if unit.attach == "vm":
            candidates = [partition for partition in candidates if partition.addresses == tenant_gpus]
        chosen = next((each for each in _pick_disjoint(candidates) if address in each.addresses), None)
        if chosen or (not unit.is_new and self.board.is_in_a_vm(address)):
            return chosen
        if failure := self._describe_failure():
            raise NotYet(failure)
        reason = f"Fabric Manager has no partition that is exactly {list_addresses(tenant_gpus)}"
        raise InUse(reason) if unit.is_new else NotYet(reason)

    def _require_no_overlap(self, partition: GpuSet, active_ids: set[int]) -> None:
        for other in self.partitions:
            if other.id in active_ids and other.addresses & partition.addresses:
                raise NotYet(
                    f"fabric partition {other.id} is still active, and overlaps partition {partition.id}"
                )

    def _change(self, hands: Hands, partition: GpuSet, *, to_active: bool) -> None:
        hands.notes[_note_key(partition)] = _CHANGING
        nvfm.library.change(hands, "activate" if to_active else "deactivate", self._address, partition.id)
        error = NotYet(f"Fabric Manager has left partition {partition.id} as it was")
        hands.expect(lambda: (partition.id in self._read_active_ids()) == to_active, error)

    def _read_active_ids(self) -> set[int]:
        return nvfm.library.read_active_ids(self.board.root, self._address)

    def _is_held(self, partition: GpuSet) -> bool:
        return any(self.board.held_units[address] for address in partition.addresses)

    def _find_bar(self, address: str) -> str | None:
        """Return why a GPU that nobody holds can get no partition now, or None if it can."""
        for partition in self.find_partitions_of(address):
            if partition.id in self.reading.active_ids and not self._is_held(partition):
                return f"its fabric partition {partition.id} is active, and no claim holds that"
        return self._describe_failure() or self._describe_lack_of_partitions(address)

    def _describe_failure(self) -> str | None:
        failure = self.reading.failure
        return f"Fabric Manager lists no partitions: {failure}" if failure else None

    def _describe_lack_of_partitions(self, address: str) -> str | None:
        if self.find_partitions_of(address):
            return None
        if address not in self.module_ids:
            return f"its `{MODULE_ID}` is unknown, so it is in no fabric partition"
        return self._describe_failure() or "Fabric Manager has no partition with it"

    def _match_partitions(self) -> list[GpuSet]:
        """Return the partitions of the reading. Their GPUs' order on the PCI bus has no bearing on them."""
        addresses_by_id = {module_id: address for address, module_id in self.module_ids.items()}
        return [
            GpuSet(
                partition.id,
                len(partition.module_ids),
                frozenset(addresses_by_id[each] for each in partition.module_ids if each in addresses_by_id),
            )
            for partition in self.reading.partitions
        ]

    def _recall_partitions(self) -> list[GpuSet]:
        """Return the partitions with which the GPUs were last reported."""
        addresses_by_partition: dict[PartitionEntry, set[str]] = {}
        for address, attributes in self.board.recalled_attributes.items():
            if attributes.get(FABRIC_MODE) == self.mode:
                for entry in parse_partitions(attributes.get(FABRIC_PARTITIONS, "")):
                    addresses_by_partition.setdefault(entry, set()).add(address)
        return [
            GpuSet(*entry, frozenset(addresses))
            for entry, addresses in sorted(addresses_by_partition.items())
        ]


def _pick_disjoint(partitions: Sequence[GpuSet]) -> Iterator[GpuSet]:
    """Yield partitions that share no GPU, the largest first."""
    taken: set[str] = set()
    for partition in sorted(partitions, key=lambda partition: (-partition.size, partition.id)):
        if taken.isdisjoint(partition.addresses):
            taken |= partition.addresses
            yield partition


def _is_noted_active(notes: Mapping[str, str], partition: GpuSet) -> bool:
    return notes.get(_note_key(partition)) == _ACTIVE


def _note_key(partition: GpuSet) -> str:
    return f"fabric partition {partition.id}"
