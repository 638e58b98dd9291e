"""The offers that a card's selected parts make, with their handles and what is occupied."""

from collections.abc import Iterator

from slotwise.agent.cards import Card
from slotwise.agent.mdev_offers import mdev_offers
from slotwise.agent.selection import Selection
from slotwise.hardware.pci import Function
from slotwise.model.handles import Handle
from slotwise.model.hosts import Offer

_WHOLE_CLASSES = {"gpu": "PGPU", "fpga": "FPGA"}
_VF_CLASSES = {"gpu": "VGPU", "fpga": "FPGA", "nic": "SRIOV_NET_VF"}


def offers_of(host: str, card: Card, selection: Selection) -> list[Offer]:
    parts = [*_vf_offers(card, selection), *mdev_offers(host, card, selection)]
    if not (selection.whole and card.function):
        return parts
    busy = bool(uses(card))
    # Occupied parts block the whole by their mode. Marking the whole itself would block the parts.
    if busy and parts and not any(offer.occupied for offer in parts):
        return parts
    whole = Offer(
        selection.whole.resource_class or _WHOLE_CLASSES.get(card.function.kind, "PCI_DEVICE"),
        occupied=(0,) if busy and not parts else (),
        handles={0: _pci_handle(card.function, card.companions)},
    )
    return [whole, *parts]


def uses(card: Card) -> list[str]:
    """What keeps the card from being handed out whole."""
    functions = [*([card.function] if card.function else []), *card.companions, *card.vfs.values()]
    return [
        *(
            f"interface {name} is up"
            for function in functions
            if not function.pf
            for name in function.interfaces_up
        ),
        *(f"{function.address} {function.in_use}" for function in functions if function.in_use),
        *(f"{other.address}, of the same IOMMU group, {other.in_use}" for other in card.busy_neighbours),
        *(f"{parent.name} carries mdev {mdev.uuid}" for parent in card.parents for mdev in parent.live),
    ]


def _pci_handle(function: Function, companions: tuple[Function, ...] = ()) -> Handle:
    return Handle(
        "pci",
        prepared=all(own.on_vfio for own in (function, *companions)) and not function.vfs,
        address=function.address,
        companions=tuple(companion.address for companion in companions),
        parent=function.pf,
        iommu_group=function.iommu_group,
        keep_driver=bool(function.pf) and function.driver == "nvidia",
        device_nodes=function.device_nodes,
    )


def _vf_offers(card: Card, selection: Selection) -> Iterator[Offer]:
    """A VF's slot is its index, whichever of them are selected."""
    by_class: dict[str, list[int]] = {}
    kind = card.function.kind if card.function else ""
    for index, rule in selection.vfs.items():
        by_class.setdefault(rule.resource_class or _VF_CLASSES.get(kind, "PCI_DEVICE"), []).append(index)
    carrying = {parent.name for parent in card.parents if parent.live}
    for resource_class, slots in by_class.items():
        from_zero = slots == list(range(len(slots)))
        yield Offer(
            resource_class,
            count=len(slots) if from_zero else None,
            starts=None if from_zero else tuple(slots),
            mode="vfs",
            occupied=tuple(i for i in slots if card.vfs[i].in_use or card.vfs[i].address in carrying),
            handles={index: _pci_handle(card.vfs[index]) for index in slots},
        )
