"""Hands out a card's SR-IOV VFs. A VF's slot is its index, whichever of the VFs are selected."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from slotwise.agent.kinds.pci import vf_settings
from slotwise.agent.kinds.pci.card_context import (
    CardContext,
    build_pci_handle,
    find_unmanaged_bar,
    require_may_rebind,
    require_rule,
)
from slotwise.agent.kinds.pci.gpu_resets import reset_for_new_tenant
from slotwise.agent.kinds.pci.preconditions import describe_missing_iommu, require_idle
from slotwise.agent.kinds.pci.provisioners.whole_card import prepare_for_container, read_current_vfs
from slotwise.hardware import drivers, sriov, sysfs
from slotwise.hardware.actuator import Hands
from slotwise.hardware.pci import function_folder, read_function, read_vf_addresses
from slotwise.model.errors import InUse, NotYet
from slotwise.model.hosts import Offer
from slotwise.model.orders import Unit
from slotwise.model.requests import ResourceKey

_DEFAULT_CLASSES_BY_KIND = {"gpu": "VGPU", "fpga": "FPGA", "nic": "SRIOV_NET_VF"}


def build_offers(context: CardContext) -> Iterator[Offer]:
    """Yield an offer for each class and type of the selected VFs, which need not exist yet."""
    card, rules = context.card, context.selection.vf_rules
    if card.function is None:
        return
    default_class = _DEFAULT_CLASSES_BY_KIND.get(card.function.kind, "PCI_DEVICE")
    slots_by_class_and_type: dict[ResourceKey, list[int]] = {}
    for slot, rule in rules.items():
        key = (rule.resource_class or default_class, rule.pci_type)
        slots_by_class_and_type.setdefault(key, []).append(slot)
    used_addresses = {parent.name for parent in card.mdev_parents if parent.live} | context.host_uses.keys()
    for (resource_class, pci_type), slots in slots_by_class_and_type.items():
        is_numbered_from_zero = slots == list(range(len(slots)))
        vfs = {slot: card.vfs[slot] for slot in slots if slot in card.vfs}
        if vfs:
            bars = (find_unmanaged_bar(context, rules[slot]) for slot in slots)
            vm_blockers = (
                _describe_shared_group(context.root, vf.address) or describe_missing_iommu(vf)
                for vf in vfs.values()
            )
            bar, vm_blocker = next(filter(None, bars), None), next(filter(None, vm_blockers), None)
        else:
            bar, vm_blocker = _find_creation_bar(context), describe_missing_iommu(card.function)
        yield Offer(
            resource_class,
            type=pci_type,
            count=len(slots) if is_numbered_from_zero else None,
            starts=None if is_numbered_from_zero else tuple(slots),
            mode="vfs",
            occupied=tuple(slot for slot, vf in vfs.items() if vf.in_use or vf.address in used_addresses),
            handles={
                slot: build_pci_handle(vf, keep_driver=rules[slot].keep_driver) for slot, vf in vfs.items()
            },
            barred=bar,
            not_for_vm=vm_blocker,
        )


def prepare(context: CardContext, unit: Unit, hands: Hands) -> None:
    """Make the card's VFs if it has none, and give the unit's VF its tenant's settings and driver."""
    card, rules = context.card, context.selection.vf_rules
    if unit.slot not in rules and unit.slot >= len(card.vfs):
        raise NotYet(f"it has only {len(card.vfs)} VFs, and making more would destroy those")
    rule = require_rule(rules.get(unit.slot))
    sriov.create_vfs(hands, card.name, len(rules))
    address = _read_vf_address(context, unit)
    if address is None:
        raise NotYet(f"VF {unit.slot} has not appeared")
    if unit.attach == "container":
        reset_for_new_tenant(unit, hands, address, rule.hooks)
    vf_settings.apply(hands, unit, card.name, address)
    rule.hooks.run_prepare(unit, hands, address, lambda: require_idle(context.root, [address]))
    if unit.attach == "container":
        prepare_for_container(hands, address)
        vf_settings.require_address_taken(hands, unit, address)
        return
    vf = read_function(context.root, address)
    if not vf.on_vfio and not build_pci_handle(vf).keep_driver:
        require_may_rebind(rule, address)
        if blocker := _describe_shared_group(context.root, address):
            raise InUse(blocker)
        require_idle(context.root, [address])
        drivers.bind_to_vfio(hands, address)


def clean(context: CardContext, unit: Unit, hands: Hands) -> None:
    address = _read_vf_address(context, unit)
    if address is None:  # The VF is gone, and so is all that it held.
        return
    hooks = require_rule(context.selection.vf_rules.get(unit.slot)).hooks
    require_idle(context.root, [address])
    if hooks.reset:
        drivers.reset_if_on_vfio(hands, address)
    # This comes before the host driver, which would otherwise take up the tenant's MAC.
    vf_settings.restore(hands, unit, context.card.name, address, is_cleaning=True)
    drivers.restore_binding(hands, address)
    hooks.run_clean(unit, hands, address)


def release(context: CardContext, unit: Unit, hands: Hands) -> None:
    """Restore the VF's settings and driver.

    VFs that were made for claims go with the last claim, unless one is in use.
    """
    address = _read_vf_address(context, unit)
    if address:
        vf_settings.restore(hands, unit, context.card.name, address, is_cleaning=False)
    if address and drivers.was_moved(hands, address):
        require_idle(context.root, [address])
        drivers.restore_binding(hands, address)
    vf_settings.forget(hands, unit, context.card.name)
    if not any(other_unit.device == unit.device for other_unit in hands.others):
        with suppress(NotYet):
            require_idle(context.root, read_current_vfs(context))
            sriov.restore_vfs(hands, context.card.name)


def _read_vf_address(context: CardContext, unit: Unit) -> str | None:
    return read_vf_addresses(function_folder(context.root, context.card.name)).get(unit.slot)


def _describe_shared_group(root: Path, address: str) -> str | None:
    """Return a sentence if a VF shares its IOMMU group. Unlike a card, it cannot take the group along."""
    for member_address in sysfs.list_names(function_folder(root, address) / "iommu_group/devices"):
        if member_address == address:
            continue
        mate = read_function(root, member_address)
        if mate.kind != "bridge":
            return f"{address} shares IOMMU group {mate.iommu_group} with {mate.address}: its slot lacks ACS"
    return None


def _find_creation_bar(context: CardContext) -> str | None:
    """Return why the card cannot be given VFs, or None if it can."""
    function = context.card.function
    if function and (function.on_vfio or not function.driver) and not context.held_units:
        return f"{function.address} is not on its host driver, so it cannot have VFs"
    return None
