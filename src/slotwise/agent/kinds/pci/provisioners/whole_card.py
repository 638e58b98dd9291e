"""Hands out a whole card: on VFIO with its IOMMU group for a VM, or on its host driver for a container."""

from collections.abc import Iterator

from slotwise.agent.config_rules import DeviceRule
from slotwise.agent.kinds.pci.card_context import (
    CardContext,
    build_pci_handle,
    find_unmanaged_bar,
    require_may_rebind,
    require_rule,
)
from slotwise.agent.kinds.pci.gpu_resets import reset_for_new_tenant
from slotwise.agent.kinds.pci.preconditions import find_group_blocker, has_dma_driver, require_idle
from slotwise.hardware import drivers, nvme, sriov
from slotwise.hardware.actuator import Hands
from slotwise.hardware.device_users import MONITORS
from slotwise.hardware.nvidia import persistence
from slotwise.hardware.pci import function_folder, read_function, read_vf_addresses
from slotwise.model.errors import DeviceFault, InUse, NotYet
from slotwise.model.hosts import Offer
from slotwise.model.iommu import takes_groups
from slotwise.model.orders import Unit

_DEFAULT_CLASSES_BY_KIND = {"gpu": "PGPU", "fpga": "FPGA", "nvswitch": "CUSTOM_NVSWITCH"}
_DRIVER_BIND_SECONDS = 10


def build_offers(context: CardContext) -> Iterator[Offer]:
    card, rule = context.card, context.selection.whole_rule
    if not (rule and card.function):
        return
    guest_uses = context.nova_guests.uses
    is_occupied = any(function.in_use or function.address in guest_uses for function in card.functions)
    # Any other use bars the offer. Calling it occupied would put the card in this mode, and block its parts.
    other_use = None if is_occupied else next(describe_uses(context), None)
    yield Offer(
        rule.resource_class or _DEFAULT_CLASSES_BY_KIND.get(card.function.kind, "PCI_DEVICE"),
        type=rule.pci_type,
        occupied=(0,) if is_occupied else (),
        handles={0: build_pci_handle(card.function, card.companions, keep_driver=rule.keep_driver)},
        barred=other_use or find_unmanaged_bar(context, rule),
        not_for_vm=find_group_blocker(context, card.functions),
    )


def describe_uses(context: CardContext) -> Iterator[str]:
    """Yield a sentence for each use that keeps the card from being handed out whole."""
    card = context.card
    for function in (*card.functions, *card.vfs.values()):
        if use := context.host_uses.get(function.address):
            yield use
        if function.in_use:
            yield f"{function.address} {function.in_use}"
    for mate in context.group_mates(*card.functions):
        if mate.in_use:
            yield f"{mate.address}, of the same IOMMU group, {mate.in_use}"
        elif guest_use := context.nova_guests.uses.get(mate.address):
            yield f"{guest_use}, and is of the same IOMMU group"
    yield from (
        f"{parent.name} carries mdev {mdev.uuid}" for parent in card.mdev_parents for mdev in parent.live
    )


def prepare(context: CardContext, unit: Unit, hands: Hands) -> None:
    address, rule = context.card.name, require_rule(context.selection.whole_rule)
    if unit.attach == "container":  # This comes first, since a reset would undo what a command sets.
        reset_for_new_tenant(unit, hands, address, rule.hooks)
    rule.hooks.run_prepare(unit, hands, address, lambda: _require_card_idle(context))
    if unit.attach == "container":
        prepare_for_container(hands, address)
    else:
        _prepare_for_vm(context, rule, hands)


def prepare_for_container(hands: Hands, address: str) -> None:
    """Give a function a driver if it has none, and wait until it has a device node or an interface.

    A function that was found on VFIO stays there, as DPDK wants it.
    """

    def is_reachable() -> bool:
        current = read_function(hands.root, address)
        return bool(current.device_nodes or current.interfaces or current.in_use)

    function = read_function(hands.root, address)
    if function.driver is None:
        drivers.bind_to_host_driver(hands, address)
    if function.kind == "nvme" and not function.on_vfio and not function.pf:
        nvme.await_namespaces(hands, function_folder(hands.root, address))
    error = NotYet(f"{address} has no device node or interface: load its driver")
    hands.expect(is_reachable, error, _DRIVER_BIND_SECONDS if function.driver is None else 0)


def clean(context: CardContext, unit: Unit, hands: Hands) -> None:
    card, rule = context.card, require_rule(context.selection.whole_rule)
    _require_card_idle(context)
    if rule.hooks.reset:
        for function in card.functions:
            drivers.reset_if_on_vfio(hands, function.address)
    if rule.hooks.erase:
        _erase_drive(context, rule, hands)
    release(context, unit, hands)
    rule.hooks.run_clean(unit, hands, card.name)
    if unit.attach == "vm" and not unit.is_new and rule.hooks.reset and not rule.hooks.clean:
        _require_reset_method(context)


def release(context: CardContext, unit: Unit, hands: Hands) -> None:
    """Restore the drivers of the card's IOMMU groups, unless a VM still has another card of them."""
    card = context.card
    mates = context.group_mates(*card.functions)
    mate_card_ids = {context.whole_card_ids.get(mate.address) for mate in mates}
    for other_unit in hands.others:
        if other_unit.device in mate_card_ids and takes_groups(other_unit, for_vm=other_unit.attach == "vm"):
            return
    addresses = (function.address for function in (*card.functions, *mates))
    moved = [address for address in addresses if drivers.was_moved(hands, address)]
    require_idle(context.root, [address for address in moved if read_function(context.root, address).on_vfio])
    for address in moved:
        drivers.restore_binding(hands, address)
    sriov.restore_vfs(hands, card.name)
    persistence.try_to_restore(hands, card.name)


def read_current_vfs(context: CardContext) -> list[str]:
    """Return the addresses of the VFs that the card has now, which may differ from the survey's."""
    return list(read_vf_addresses(function_folder(context.root, context.card.name)).values())


def _prepare_for_vm(context: CardContext, rule: DeviceRule, hands: Hands) -> None:
    """Bind to VFIO the card's functions, and the other members of their IOMMU groups that are in the way."""
    card = context.card
    if blocker := find_group_blocker(context, card.functions):
        raise InUse(blocker)
    functions = [read_function(context.root, function.address) for function in card.functions]
    mates = [read_function(context.root, mate.address) for mate in context.group_mates(*card.functions)]
    to_move = [function.address for function in functions if not function.on_vfio]
    to_move += (mate.address for mate in mates if has_dma_driver(mate))
    # A mate that was being moved when the agent stopped has no driver, and may have lost its rule with it.
    to_move += (mate.address for mate in mates if not mate.driver and drivers.was_moved(hands, mate.address))
    if to_move:
        require_may_rebind(rule, to_move[0])
        require_idle(context.root, [*to_move, *read_current_vfs(context)])
        sriov.remove_vfs(hands, card.name)  # VFIO refuses a PF that has VFs.
    for address in to_move:
        drivers.bind_to_vfio(hands, address)


def _erase_drive(context: CardContext, rule: DeviceRule, hands: Hands) -> None:
    """Put an NVMe drive on its host driver, and erase all of its namespaces."""
    card = context.card
    if not (card.function and card.function.kind == "nvme"):
        raise DeviceFault(f"{rule.selector.label} asks to erase it, but only an NVMe drive can be")
    folder = function_folder(context.root, card.name)
    drivers.bind_to_host_driver(hands, card.name)
    nvme.await_namespaces(hands, folder)
    _require_card_idle(context)  # A use of its namespaces can be seen only now.
    nvme.erase(hands, folder, rule.hooks.timeout_seconds)


def _require_reset_method(context: CardContext) -> None:
    """Raise `DeviceFault` for a GPU that the kernel cannot reset. With companions, VFIO resets their bus."""
    card = context.card
    has_method = card.companions or (function_folder(context.root, card.name) / "reset").exists()
    if card.function and card.function.kind == "gpu" and not has_method:
        raise DeviceFault(
            "the kernel has no way to reset it after its VM. Give its rule a `clean` command, or "
            "`reset: false` to hand it on as it is, and then restore it"
        )


def _require_card_idle(context: CardContext) -> None:
    addresses = [function.address for function in context.card.functions]
    require_idle(context.root, [*addresses, *read_current_vfs(context)], MONITORS)
