"""Gives each NVIDIA GPU the attributes that say what NVLink joins it to.

NVML sees only the GPUs that are on the nvidia driver. So what it said of one that has since gone to VFIO is
recalled: from the journal's notes, or else from the device as the ledger last heard of it.
"""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from slotwise.agent.kinds.pci.card_context import CardContext
from slotwise.agent.kinds.pci.cards import PciCard
from slotwise.hardware.actuator import Hands
from slotwise.model.fabric_partitions import FABRIC_MODE, FABRIC_PARTITIONS
from slotwise.model.orders import Known

ISLAND, _DOMAIN, _CLIQUE = "nvlink_island", "nvlink_domain", "nvlink_clique"
# The package `hgx` gives these, and `fabric_partitions`, to the GPUs of an NVSwitch board.
MODULE_ID = "module_id"
NVLINK_ATTRIBUTES = (ISLAND, _DOMAIN, _CLIQUE, MODULE_ID, FABRIC_MODE, FABRIC_PARTITIONS)

_Attributes = dict[str, str]


def with_nvlink_attributes(
    cards: Sequence[PciCard], known_devices: Mapping[str, Known], notes: Mapping[str, str]
) -> list[PciCard]:
    """Return the cards with their NVLink attributes, given NVML's readings of them."""
    gpus = [card for card in cards if card.is_nvidia_gpu]
    recalled = {card.name: recall_attributes(card, known_devices.get(card.id), notes) for card in gpus}
    islands = _name_islands(gpus, {address: values.get(ISLAND) for address, values in recalled.items()})
    attributes = {
        card.name: _find_fabric_attributes(card, recalled[card.name]) | {ISLAND: islands[card.name]}
        for card in gpus
        if card.name in islands
    }
    return [replace(card, nvlink_attributes=attributes.get(card.name, {})) for card in cards]


def note_attributes(context: CardContext, hands: Hands) -> None:
    """Note a card's NVLink attributes for a later agent, which may find the card on VFIO and no ledger."""
    card = context.card
    has_nvlink = card.gpu is not None and bool(card.gpu.peers or card.gpu.fabric)
    is_on_board = FABRIC_MODE in card.nvlink_attributes
    if not (has_nvlink or is_on_board or _note_key(ISLAND, card) in hands.notes):
        return
    for name in NVLINK_ATTRIBUTES:
        if value := card.nvlink_attributes.get(name):
            hands.notes[_note_key(name, card)] = value
        else:
            hands.notes.pop(_note_key(name, card), None)


def find_host_attributes(cards: Iterable[PciCard]) -> _Attributes:
    """Return the host's NVLink domain and clique, each unless its GPUs are in several or in none."""
    all_attributes = [card.nvlink_attributes for card in cards]
    host_attributes = {}
    for name in (_DOMAIN, _CLIQUE):
        values = {attributes[name] for attributes in all_attributes if name in attributes}
        if len(values) == 1:
            host_attributes[name] = values.pop()
    return host_attributes


def _note_key(attribute_name: str, card: PciCard) -> str:
    return f"{attribute_name} of {card.name}"


def recall_attributes(card: PciCard, known: Known | None, notes: Mapping[str, str]) -> _Attributes:
    """Return the card's earlier NVLink attributes. It inherits none from another model at its address."""
    noted = {name: notes[key] for name in NVLINK_ATTRIBUTES if (key := _note_key(name, card)) in notes}
    if noted or known is None or known.attributes.get("product_id") != card.attributes.get("product_id"):
        return noted
    return {name: known.attributes[name] for name in NVLINK_ATTRIBUTES if name in known.attributes}


def _find_fabric_attributes(card: PciCard, recalled: _Attributes) -> _Attributes:
    """Return a GPU's domain and clique. A clique's number is unique only in its domain, so it has both."""
    if card.gpu is None:
        return {name: recalled[name] for name in (_DOMAIN, _CLIQUE) if name in recalled}
    if fabric := card.gpu.fabric:
        return {_DOMAIN: fabric.cluster_uuid, _CLIQUE: f"{fabric.cluster_uuid}.{fabric.clique_id}"}
    return {}


def _name_islands(gpus: Sequence[PciCard], earlier_islands: Mapping[str, str | None]) -> dict[str, str]:
    """Return the lowest address in each GPU's island, by its address. A GPU never read by NVML has none.

    A GPU that NVML cannot read now stays joined to all that shared its island.
    """
    placed_gpus = [card for card in gpus if card.gpu or earlier_islands[card.name]]
    islands = {card.name: {card.name} for card in placed_gpus}
    for card in placed_gpus:
        peers = set(card.gpu.peers if card.gpu else ())
        earlier_island = earlier_islands[card.name]
        if earlier_island and (card.gpu is None or card.nvml_problem):
            peers.update(address for address, island in earlier_islands.items() if island == earlier_island)
        members = islands[card.name].union(*(islands[peer] for peer in peers if peer in islands))
        islands |= dict.fromkeys(members, members)
    return {address: min(members) for address, members in islands.items()}
