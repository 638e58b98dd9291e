"""What both of NVIDIA's models of virtualisation do for the GPUs of a board."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar, NamedTuple

from msgspec.structs import replace

from slotwise.agent.kinds.pci.card_context import CardContext
from slotwise.agent.kinds.pci.cards import PciCard
from slotwise.agent.kinds.pci.hgx.board import Board
from slotwise.agent.kinds.pci.nvlink import ISLAND, MODULE_ID
from slotwise.hardware import sysfs
from slotwise.hardware.actuator import Hands
from slotwise.hardware.nvidia.gpu_faults import is_link_fault
from slotwise.model.fabric_partitions import FABRIC_MODE, FABRIC_PARTITIONS
from slotwise.model.hosts import Offer
from slotwise.model.orders import Unit


class GpuSet(NamedTuple):
    """A partition, with those of its GPUs that the agent can name. With fewer than `size`, nobody gets it."""

    id: int
    size: int
    addresses: frozenset[str]

    @property
    def is_complete(self) -> bool:
        return len(self.addresses) == self.size


class BoardFabric(ABC):
    """The NVLink fabric of a board, as one survey has found it.

    Its steps run beside those of each GPU, in that GPU's thread. Whichever comes first does the work for all
    of a tenant's GPUs, and the others find it done.
    """

    mode: ClassVar[str]

    def __init__(self, board: Board) -> None:
        self.board = board
        self.module_ids = _find_module_ids(board)
        self.partitions: list[GpuSet] = []  # These are the only sets of GPUs that a VM can have.

    def adjust_card(self, card: PciCard) -> PciCard:
        """Return a card with the attributes of its place in the fabric."""
        if card.name not in self.board.gpus:
            return card
        attributes = card.nvlink_attributes | {FABRIC_MODE: self.mode}
        if card.name in self.module_ids:
            attributes[MODULE_ID] = str(self.module_ids[card.name])
        if partitions := self.find_partitions_of(card.name):
            attributes[FABRIC_PARTITIONS] = ",".join(f"{each.id}:{each.size}" for each in partitions)
        if not (card.gpu and card.gpu.mig == "on"):
            # NVML shows the links that the host has now, and not those that a tenant would get.
            attributes[ISLAND] = min(self.board.gpus)
        faults = (fault for fault in card.nvml_faults if self._are_links_up() or not is_link_fault(fault))
        return replace(card, nvlink_attributes=attributes, nvml_faults=tuple(faults))

    def adjust_offer(self, address: str, offer: Offer) -> Offer:
        """Return an offer of one of the board's GPUs, whose handle is prepared only once the fabric is."""
        if not (offer.whole and self.board.is_managed):
            return offer
        joined_grant = self.board.notes.get(_joined_note_key(address))
        is_joined = any(unit.adopted or unit.grant == joined_grant for unit in self.board.held_units[address])
        handle = offer.handles[0]
        return replace(offer, handles={0: replace(handle, prepared=handle.prepared and is_joined)})

    def is_withheld(self, address: str) -> bool:
        """Return whether this is a switch that the agent looks after, and so offers to nobody by itself."""
        board = self.board
        return board.is_managed and address in board.switches and not board.held_units[address]

    def find_partitions_of(self, address: str) -> list[GpuSet]:
        return [partition for partition in self.partitions if address in partition.addresses]

    def find_warnings(self) -> Iterator[str]:
        """Yield a message for each fault of the fabric as a whole."""
        yield from ()

    def prepare(self, context: CardContext, unit: Unit, hands: Hands) -> None:
        """Make the fabric ready for the tenant of a unit, before the unit itself is prepared."""
        self._join(context, unit, hands)
        if unit.whole:
            hands.notes[_joined_note_key(context.card.name)] = unit.grant

    def give_back(self, context: CardContext, hands: Hands, *, was_used: bool) -> None:
        """Undo `prepare`, before a whole GPU is reset or leaves VFIO. A tenant had one that `was_used`."""
        self._part(context, hands, was_used=was_used)
        hands.notes.pop(_joined_note_key(context.card.name), None)

    @abstractmethod
    def set_up(self, hands: Hands) -> None:
        """Make the changes that belong to no unit."""

    @abstractmethod
    def _join(self, context: CardContext, unit: Unit, hands: Hands) -> None: ...

    @abstractmethod
    def _part(self, context: CardContext, hands: Hands, *, was_used: bool) -> None: ...

    @abstractmethod
    def _are_links_up(self) -> bool:
        """Return whether each sound GPU on the nvidia driver should have all its links up now."""


def list_addresses(addresses: Iterable[str]) -> str:
    return ", ".join(sorted(addresses))


def _find_module_ids(board: Board) -> dict[str, int]:
    """Return the GPUs' module ids, by address. An id that two GPUs have says nothing, and is left out."""
    module_ids = {address: _find_module_id(board, address) for address in board.gpus}
    all_ids = list(module_ids.values())
    return {address: found for address, found in module_ids.items() if found and all_ids.count(found) == 1}


def _find_module_id(board: Board, address: str) -> int | None:
    """Return what the config says, or else what NVML says now, or else what it once said."""
    rule, gpu = board.selections[address].whole_rule, board.gpus[address].gpu
    configured = sysfs.parse_int(rule.attributes.get(MODULE_ID)) if rule else None
    recalled = sysfs.parse_int(board.recalled_attributes[address].get(MODULE_ID))
    return configured or (gpu.module_id if gpu else None) or recalled


def _joined_note_key(address: str) -> str:
    """Return the key of the note that names the grant for which a GPU's fabric is ready."""
    return f"fabric of {address}"
