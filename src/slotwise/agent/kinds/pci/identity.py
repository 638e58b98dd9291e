"""Which card is which. Addresses move, and a claim must stay with its card or be told that it cannot."""

from collections.abc import Mapping, Sequence
from itertools import count

from msgspec.structs import replace

from slotwise.agent.kinds.pci.cards import Card
from slotwise.model.orders import Known

_MODEL = ("vendor_id", "product_id")
_PLACE = (*_MODEL, "address", "pcie_path")
_FROM_THE_HOST_DRIVER = ("serial", "driver", "interface", "function", "shell", "nvlink_island")


def identified(cards: Sequence[Card], known: Mapping[str, Known]) -> tuple[list[Card], dict[str, str]]:
    """The cards under their ids; and, by address, those that may be a pinned one, with its id."""
    pinned = {
        name: own.attributes for name, own in known.items() if own.pinned and "address" in own.attributes
    }
    ids: dict[str, str] = {}
    for name, was in pinned.items():
        if card := _the_same([card for card in cards if card.name not in ids], was):
            ids[card.name] = name
    lost = {name: was for name, was in pinned.items() if name not in ids.values()}
    named = []
    doubts: dict[str, str] = {}
    for card in cards:
        if card.function and card.name in ids:
            was = pinned[ids[card.name]]
            away = card.function.on_vfio or card.function.driver is None
            remembered = {key: was[key] for key in _FROM_THE_HOST_DRIVER if away and key in was}
            named.append(replace(card, id=ids[card.name], remembered=remembered))
            continue
        if not any(_agree(card, own.attributes, _PLACE) for own in known.values() if not own.pinned):
            doubts.update((card.name, name) for name, was in lost.items() if _may_be(card, was))
        spare = (f"{card.name}+{number}" for number in count(1))
        named.append(
            replace(card, id=next(n for n in spare if n not in pinned)) if card.id in pinned else card
        )
    return named, doubts


def _the_same(cards: Sequence[Card], was: Mapping[str, str]) -> Card | None:
    """By serial number, which the functions of one card share; or else by not having moved."""
    twins = [
        card
        for card in cards
        if "serial" in was and _agree(card, was, (*_MODEL, "serial")) and card.name[-1] == was["address"][-1]
    ]
    if len(twins) == 1:
        return twins[0]
    unmoved = (card for card in cards if _agree(card, was, _PLACE) and (card in twins or _may_be(card, was)))
    return next(unmoved, None)


def _may_be(card: Card, was: Mapping[str, str]) -> bool:
    return _agree(card, was, _MODEL) and not ("serial" in was and "serial" in card.attributes)


def _agree(card: Card, was: Mapping[str, str], keys: Sequence[str]) -> bool:
    now = card.attributes
    return all(now.get(key) == was.get(key) for key in keys)
