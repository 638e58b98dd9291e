"""Hands out an NVIDIA card's vGPUs, whether they are mdevs or typed VFs, and of equal or mixed sizes.

They are counted by how many the card can hold, and not by its VFs. `vgpu_slots` says what a slot is.
"""

from collections.abc import Iterator

from slotwise.agent.kinds.pci.card_context import CardContext, require_rule
from slotwise.agent.kinds.pci.preconditions import describe_missing_iommu
from slotwise.agent.kinds.pci.provisioners.vgpu_slots import VgpuSlots
from slotwise.hardware.actuator import Hands
from slotwise.hardware.nvidia import vgpu
from slotwise.hardware.nvidia.nvml import VgpuType
from slotwise.hardware.nvidia.vgpu import Vgpu
from slotwise.model.errors import InUse, NotYet
from slotwise.model.handles import Handle, vfio_nodes
from slotwise.model.hosts import Offer
from slotwise.model.orders import Unit


def build_offers(context: CardContext) -> Iterator[Offer]:
    """Yield an offer for each selected type.

    A type that no rule selects is shown, barred, while it has a vGPU, so that its share counts as taken.
    """
    card, rules = context.card, context.selection.vgpu_rules
    if not rules or not card.function:
        return
    slots = VgpuSlots(context)
    for vgpu_type in slots.types_by_id.values():
        rule = rules.get(vgpu_type.id)
        filled_slots = [filled for filled in slots.filled if filled.type == vgpu_type]
        if not (rule or filled_slots):
            continue
        offered = slots.offered_slots(vgpu_type)
        is_counted = not offered or (not slots.is_mixed and offered == list(range(len(offered))))
        yield Offer(
            (rule and rule.resource_class) or "VGPU",
            type=vgpu_type.name,
            count=len(offered) if is_counted else None,
            size=vgpu_type.size if slots.is_mixed and not is_counted else 1,
            starts=None if is_counted else tuple(offered),
            mode=slots.mode(vgpu_type),
            occupied=tuple(sorted({filled.slot for filled in filled_slots})),
            mdev_type=vgpu_type.mdev_type if _uses_mdevs(context) else None,
            handles={slot: _build_handle(context, slots, vgpu_type, slot) for slot in offered},
            occupants={
                filled.slot: filled.vgpu.uuid
                for filled in filled_slots
                if filled.vgpu.uuid and not slots.find_vgpu(vgpu_type, filled.slot)
            },
            barred=_find_bar(context, slots, vgpu_type) if rule else "no rule selects this type",
            not_for_vm=describe_missing_iommu(card.function) if slots.uses_vfs else None,
        )


def prepare(context: CardContext, unit: Unit, hands: Hands) -> None:
    slots, vgpu_type = _require_slots_and_type(context, unit)
    hooks = require_rule(context.selection.vgpu_rules.get(vgpu_type.id)).hooks
    if live := slots.find_vgpu(vgpu_type, unit.slot):
        address, uuid = live.carrier, live.uuid
    else:
        address, uuid = _create_vgpu(context, slots, vgpu_type, unit, hands)
    if slots.is_mixed and not _starts_at(live, unit.slot):
        vgpu.pin(hands, address, uuid, unit.slot)
    hooks.run_prepare(unit, hands, uuid or address)


def clean(context: CardContext, unit: Unit, hands: Hands) -> None:
    """Remove the vGPU, which ends its contents, and run the rule's command."""
    slots, vgpu_type = _require_slots_and_type(context, unit)
    live = slots.find_vgpu(vgpu_type, unit.slot)
    _remove_vgpu(context, slots, vgpu_type, unit, hands)
    location = (live.uuid or live.carrier) if live else context.card.name
    require_rule(context.selection.vgpu_rules.get(vgpu_type.id)).hooks.run_clean(unit, hands, location)


def release(context: CardContext, unit: Unit, hands: Hands) -> None:
    """Remove the unit's vGPU. A typed VF has no name, so it is removed only if it was made for this unit."""
    if _carrier_note_key(unit) in hands.notes or _uses_mdevs(context):
        slots, vgpu_type = _require_slots_and_type(context, unit)
        _remove_vgpu(context, slots, vgpu_type, unit, hands)


def _create_vgpu(
    context: CardContext, slots: VgpuSlots, vgpu_type: VgpuType, unit: Unit, hands: Hands
) -> tuple[str, str | None]:
    """Create the unit's vGPU unless it exists by now. Return its carrier's address, and an mdev's UUID."""
    if reason := _describe_missing_set_up(context, slots):
        raise NotYet(reason)
    address = slots.carrier_address(unit.slot)
    if address is None:
        raise NotYet(f"the VF for slot {unit.slot} has not appeared")
    carrier, uuid = vgpu.read_carrier(context.root, address), slots.uuid(vgpu_type, unit.slot)
    owns_vf = _carrier_note_key(unit) in hands.notes
    if not any(_belongs_to_unit(live, vgpu_type, uuid, owns_vf=owns_vf) for live in carrier.live):
        if slots.uses_vfs and carrier.live:
            raise InUse(f"{address} carries someone else's vGPU")
        if slots.is_mixed and slots.strays:
            raise NotYet(_describe_stray(slots))
        if vgpu_type.id not in carrier.creatable:
            raise NotYet(f"{address} has no room for a {vgpu_type.name}")
        hands.notes[_carrier_note_key(unit)] = address
        vgpu.create(hands, carrier, vgpu_type, uuid)
    return address, uuid if carrier.mediated else None


def _remove_vgpu(
    context: CardContext, slots: VgpuSlots, vgpu_type: VgpuType, unit: Unit, hands: Hands
) -> None:
    """Remove the unit's vGPU from the carrier on which the survey has found it, or on which it was made."""
    surveyed = slots.find_vgpu(vgpu_type, unit.slot)
    address = surveyed.carrier if surveyed else hands.notes.get(_carrier_note_key(unit))
    if address and any(carrier.address == address for carrier in context.card.carriers):
        for live in vgpu.read_carrier(context.root, address).live:
            if _belongs_to_unit(live, vgpu_type, slots.uuid(vgpu_type, unit.slot), owns_vf=True):
                vgpu.remove(hands, live)
    hands.notes.pop(_carrier_note_key(unit), None)


def _belongs_to_unit(live: Vgpu, vgpu_type: VgpuType, uuid: str, *, owns_vf: bool) -> bool:
    """Return whether a vGPU is a unit's: an mdev by its `uuid`, and a typed VF if the unit `owns_vf`."""
    return live.uuid == uuid if live.uuid else owns_vf and live.type == vgpu_type.id


def _starts_at(live: Vgpu | None, slot: int) -> bool:
    return live is not None and live.start == slot


def _uses_mdevs(context: CardContext) -> bool:
    return any(carrier.mediated for carrier in context.card.carriers)


def _require_slots_and_type(context: CardContext, unit: Unit) -> tuple[VgpuSlots, VgpuType]:
    """Return the card's slots and the unit's type. Raise `NotYet` until that type is fully known."""
    slots = VgpuSlots(context)
    for vgpu_type in slots.types_by_id.values():
        if (
            vgpu_type.name == unit.type
            and vgpu_type.max_instances
            and (vgpu_type.starts or not slots.is_mixed)
        ):
            return slots, vgpu_type
    raise NotYet(context.card.nvml_problem or f"its type {unit.type} has not appeared")


def _build_handle(context: CardContext, slots: VgpuSlots, vgpu_type: VgpuType, slot: int) -> Handle:
    """Return a slot's handle: an mdev, a VF, or only its card while it has no VF that it can use."""
    card, live, slot_carrier = context.card, slots.find_vgpu(vgpu_type, slot), slots.carrier_address(slot)
    iommu_group = live.iommu_group if live else None
    is_prepared = live is not None and (not slots.is_mixed or _starts_at(live, slot))
    nodes = vfio_nodes(iommu_group) if is_prepared else ()
    address = live.carrier if live else slot_carrier
    if _uses_mdevs(context):
        return Handle(
            "mdev",
            prepared=is_prepared,
            uuid=slots.uuid(vgpu_type, slot),
            mdev_type=vgpu_type.mdev_type,
            parent=address,
            iommu_group=iommu_group,
            device_nodes=nodes,
        )
    is_vf_borrowed = slots.is_mixed and any(
        filled.vgpu.carrier == slot_carrier and filled.slot != slot for filled in slots.filled
    )
    if not card.carriers or address is None or (not live and is_vf_borrowed):
        return Handle("vgpu", parent=card.name)
    return Handle(
        "pci",
        prepared=is_prepared,
        address=address,
        parent=card.name,
        iommu_group=iommu_group,
        keep_driver=True,
        device_nodes=nodes,
    )


def _find_bar(context: CardContext, slots: VgpuSlots, vgpu_type: VgpuType) -> str | None:
    """Return why no further vGPU of this type can be handed out now, or None if that is up to the ledger."""
    card = context.card
    if not vgpu_type.max_instances or (slots.is_mixed and not card.gpu):
        return card.nvml_problem or "the driver does not say how many the card holds"
    if not card.gpu and (context.selection.wants_mixed_sizes or _shows_mixed_sizes(context, slots)):
        return f"only NVML can place vGPUs of mixed sizes. {card.nvml_problem}"
    if reason := _describe_missing_set_up(context, slots):
        return None if slots.held_units else reason  # After a reboot, held units wait for the set-up.
    if slots.strays:
        return _describe_stray(slots)
    for filled in slots.filled:
        if not slots.can_share_card(vgpu_type, filled.type) and not slots.is_held(filled):
            return f"it does not mix with the {filled.type.name} on {filled.vgpu.carrier}"
    should_fit = not slots.filled or (
        not slots.is_mixed
        and len(slots.filled) < vgpu_type.max_instances
        and all(slots.can_share_card(vgpu_type, filled.type) for filled in slots.filled)
    )
    has_free_carrier = not slots.uses_vfs or any(not carrier.live for carrier in card.carriers)
    is_creatable = any(vgpu_type.id in carrier.creatable for carrier in card.carriers)
    if should_fit and has_free_carrier and not is_creatable:
        return "the driver will not create it now"
    return None


def _shows_mixed_sizes(context: CardContext, slots: VgpuSlots) -> bool:
    """Return whether sysfs shows mixed-size mode: the card has a vGPU, and has or can make another size."""
    live_ids = {live.type for carrier in context.card.carriers for live in carrier.live}
    type_ids = live_ids.union(*(carrier.creatable for carrier in context.card.carriers))
    sizes = {each.framebuffer_mb for each in slots.types_by_id.values() if each.id in type_ids}
    return bool(live_ids) and len(sizes - {None}) > 1


def _describe_stray(slots: VgpuSlots) -> str:
    return f"{slots.strays[0].carrier} carries a vGPU whose type or position is unknown"


def _describe_missing_set_up(context: CardContext, slots: VgpuSlots) -> str | None:
    """Return how the card's modes keep it from making any vGPU, or None if it is ready for them."""
    gpu = context.card.gpu
    if gpu and gpu.mig == "on":
        return "MIG mode is on, and MIG-backed vGPUs are not supported"
    if not context.card.carriers:
        return "its VFs are not enabled" if slots.uses_vfs else "the vGPU manager has not started"
    if gpu and gpu.mixed_sizes != slots.is_mixed:
        return f"it is not in {'mixed' if slots.is_mixed else 'equal'}-size mode"
    return None


def _carrier_note_key(unit: Unit) -> str:
    return f"vGPU of {unit.grant} {unit.device} {unit.slot}"
