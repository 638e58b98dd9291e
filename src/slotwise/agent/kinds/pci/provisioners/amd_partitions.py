"""Hands out the partitions of an AMD GPU, in whichever mode its operator has set.

A slot is a partition's index. A container gets that partition's DRM nodes, and ROCm sees no other.

A partition cannot be reset by itself. amdgpu wipes the memory that a compute process frees, and its *cleaner
shader* wipes the rest of what a tenant leaves: the partition's registers and local data store.
"""

from collections.abc import Iterator
from pathlib import Path

from slotwise.agent.kinds.hooks import LifecycleHooks
from slotwise.agent.kinds.pci.card_context import CardContext, require_rule
from slotwise.hardware import sysfs
from slotwise.hardware.actuator import Hands
from slotwise.hardware.amdgpu import KFD_NODE, AmdGpu
from slotwise.hardware.device_users import MONITORS, find_device_user
from slotwise.hardware.pci import function_folder, read_function
from slotwise.model.errors import DeviceFault, NotYet
from slotwise.model.handles import Handle
from slotwise.model.hosts import Offer
from slotwise.model.orders import Unit

MODE = "partitions"
_MI300_ID_PREFIX = "74"
_FIRST_MI300_FIRMWARE_WITH_CLEANER = 153
_NO_CLEANER_SHADER = (
    "its driver has no cleaner shader to wipe a partition between tenants. Upgrade amdgpu and its firmware, "
    "or give its rule a `clean` command, or `reset: false` to hand partitions on as they are"
)


def build_offers(context: CardContext) -> Iterator[Offer]:
    card, rule = context.card, context.selection.partition_rule
    gpu = card.amd_gpu
    if not (rule and gpu):
        return
    yield Offer(
        rule.resource_class or "VGPU",
        type=gpu.partition_type,
        count=len(gpu.partitions),
        mode=MODE,
        occupied=tuple(slot for slot, nodes in enumerate(gpu.partitions) if nodes[-1] in context.host_uses),
        handles={
            slot: Handle("partition", prepared=True, parent=card.name, device_nodes=(*nodes, KFD_NODE))
            for slot, nodes in enumerate(gpu.partitions)
        },
        barred=_find_bar(context, gpu, rule.hooks),
        not_for_vm="a partition is no PCI function: attach it to a container",
    )


def prepare(context: CardContext, unit: Unit, hands: Hands) -> None:
    nodes = _read_partition_nodes(context, unit)
    if not nodes:
        raise NotYet(
            f"{context.card.name} is no longer partitioned as {unit.type}: set that mode with amd-smi"
        )
    hooks = require_rule(context.selection.partition_rule).hooks
    hooks.run_prepare(unit, hands, nodes[-1], lambda: _require_unused(context, nodes))


def clean(context: CardContext, unit: Unit, hands: Hands) -> None:
    """Wait for the tenant to go, wipe the partition, and run the rule's command."""
    nodes = _read_partition_nodes(context, unit)
    _require_unused(context, nodes)
    # A reboot may have undone the partitions, and then the same rule offers the card whole.
    rule = require_rule(context.selection.partition_rule or context.selection.whole_rule)
    if rule.hooks.reset:
        _run_cleaner_shader(context, unit, hands, rule.hooks)
    rule.hooks.run_clean(unit, hands, nodes[-1] if nodes else context.card.name)


def release(context: CardContext, unit: Unit, hands: Hands) -> None:
    """Do nothing, since preparing a partition changes nothing."""


def _find_bar(context: CardContext, gpu: AmdGpu, hooks: LifecycleHooks) -> str | None:
    if any(unit.mode == MODE and unit.type != gpu.partition_type for unit in context.held_units):
        return "a claim holds a partition of the mode that it had before"
    if context.is_managed and hooks.reset and not hooks.clean and not _has_cleaner_shader(context):
        return _NO_CLEANER_SHADER
    return None


def _run_cleaner_shader(context: CardContext, unit: Unit, hands: Hands, hooks: LifecycleHooks) -> None:
    """Wipe the unit's partition, or every partition if the mode has changed, since any may have its cores."""
    gpu = read_function(context.root, context.card.name).amd_gpu
    if gpu is None:
        raise NotYet(f"{context.card.name} is not on amdgpu, which must wipe the partition: bind it again")
    if _has_cleaner_shader(context):
        for index in [unit.slot] if gpu.partition_type == unit.type else range(len(gpu.partitions)):
            hands.write(_cleaner_shader_file(context), str(index))
    elif not hooks.clean:
        raise DeviceFault(_NO_CLEANER_SHADER)


def _has_cleaner_shader(context: CardContext) -> bool:
    """Return whether the shader runs. Linux 6.12 has its file even where an MI300's firmware is too old."""
    file, function = _cleaner_shader_file(context), context.card.function
    if function and (function.product_id or "").startswith(_MI300_ID_PREFIX):
        firmware = sysfs.read_text(file.parent / "fw_version/mec_fw_version") or "0"
        return file.exists() and int(firmware, 16) >= _FIRST_MI300_FIRMWARE_WITH_CLEANER
    return file.exists()


def _cleaner_shader_file(context: CardContext) -> Path:
    return function_folder(context.root, context.card.name) / "run_cleaner_shader"


def _read_partition_nodes(context: CardContext, unit: Unit) -> tuple[str, ...]:
    """Return the unit's DRM nodes, the render node last, or none if the card has no such partition now."""
    gpu = read_function(context.root, context.card.name).amd_gpu
    if gpu is None or gpu.partition_type != unit.type or unit.slot >= len(gpu.partitions):
        return ()
    return gpu.partitions[unit.slot]


def _require_unused(context: CardContext, nodes: tuple[str, ...]) -> None:
    if use := find_device_user(context.root, nodes, MONITORS):
        raise NotYet(use)
