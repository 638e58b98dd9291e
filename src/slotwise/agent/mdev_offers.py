"""The offers that a card's mdev types make."""

from collections.abc import Iterator

from slotwise.agent.cards import Card
from slotwise.agent.selection import Selection
from slotwise.hardware.mdev import MdevType, Parent
from slotwise.model import limits
from slotwise.model.handles import Handle, mdev_uuid, vfio_nodes
from slotwise.model.hosts import Offer


def type_name(mdev_type: MdevType) -> str:
    """NVIDIA's ids are numbers that mean nothing to people; other drivers' ids are the better name."""
    return mdev_type.name if mdev_type.name and mdev_type.id.startswith("nvidia-") else mdev_type.id


def mdev_offers(host: str, card: Card, selection: Selection) -> Iterator[Offer]:
    """A card runs one type at a time, but NVIDIA's SR-IOV cards mix types of one frame-buffer size."""
    on_vfs = any(parent.name != card.id for parent in selection.parents)
    modes: dict[str, list[MdevType]] = {}
    for own in {own.id: own for parent in selection.parents for own in parent.types}.values():
        modes.setdefault(f"{own.framebuffer_mb}M" if on_vfs and own.framebuffer_mb else own.id, []).append(
            own
        )
    for mode, types in modes.items():
        count = _mdev_count(card, selection.parents, types)
        live = _live_slots(host, card, types, count)
        homes = _homes(selection.parents, live, count) if on_vfs else {}
        unclaimed = sorted(live)
        for own in (own for own in types if own.id in selection.types):
            occupied = tuple(
                slot for slot in unclaimed if live[slot][0] == own.id or live[slot][0] not in selection.types
            )
            unclaimed = [slot for slot in unclaimed if slot not in occupied]
            handles = {
                slot: Handle("mdev", uuid=mdev_uuid(host, card.id, own.id, slot), mdev_type=own.id, parent=vf)
                for slot, vf in homes.items()
            }
            handles |= {
                slot: handle for slot, (of_type, handle) in live.items() if handle and of_type == own.id
            }
            yield Offer(
                selection.types[own.id].resource_class or "VGPU",
                type=type_name(own),
                count=count,
                mode=None if mode == own.id else mode,
                occupied=occupied,
                mdev_type=own.id,
                handles=handles,
            )


def _mdev_count(card: Card, parents: list[Parent], types: list[MdevType]) -> int:
    ids = {own.id for own in types}
    alive = sum(mdev.type in ids for parent in card.parents for mdev in parent.live)
    available = sum(max((t.available for t in parent.types if t.id in ids), default=0) for parent in parents)
    return min(alive + available, limits.CELLS, *(own.most for own in types if own.most))


def _live_slots(
    host: str, card: Card, types: list[MdevType], count: int
) -> dict[int, tuple[str, Handle | None]]:
    """The type in each slot in use. Someone else's mdev takes a slot from the top, with no handle."""
    ids = {own.id for own in types}
    alive = [(parent, mdev) for parent in card.parents for mdev in parent.live if mdev.type in ids]
    ours = (
        {mdev_uuid(host, card.id, own, slot): slot for own in ids for slot in range(count)} if alive else {}
    )
    slots: dict[int, tuple[str, Handle | None]] = {}
    for parent, mdev in alive:
        if mdev.uuid in ours:
            handle = Handle(
                "mdev",
                prepared=True,
                uuid=mdev.uuid,
                mdev_type=mdev.type,
                parent=parent.name,
                iommu_group=mdev.iommu_group,
                device_nodes=vfio_nodes(mdev.iommu_group),
            )
            slots[ours[mdev.uuid]] = (mdev.type or "", handle)
    spare = [slot for slot in reversed(range(count)) if slot not in slots]
    others = [(mdev.type or "", None) for _, mdev in alive if mdev.uuid not in ours]
    return slots | dict(zip(spare, others, strict=False))


def _homes(parents: list[Parent], live: dict[int, tuple[str, Handle | None]], count: int) -> dict[int, str]:
    """The VF on which to make each empty slot's mdev: its own where that is empty, or else a spare."""
    empty = [slot for slot in range(count) if slot not in live]
    homes = {slot: parents[slot].name for slot in empty if slot < len(parents) and not parents[slot].live}
    spare = [
        parent.name for parent in reversed(parents) if not parent.live and parent.name not in homes.values()
    ]
    return homes | dict(zip((slot for slot in empty if slot not in homes), spare, strict=False))
