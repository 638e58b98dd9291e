"""What concerns an NVIDIA card as a whole: NVML's reading of it, and the modes that its parts need."""

from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from slotwise.agent.config import AgentConfig
from slotwise.agent.kinds.pci.card_context import CardContext, visible_devices_variables
from slotwise.agent.kinds.pci.cards import PciCard
from slotwise.agent.kinds.pci.preconditions import require_idle
from slotwise.agent.kinds.pci.provisioners import mig
from slotwise.agent.kinds.pci.provisioners.vgpu_slots import VgpuSlots
from slotwise.hardware import drivers
from slotwise.hardware.actuator import Hands
from slotwise.hardware.device_users import MONITORS
from slotwise.hardware.nvidia import nvml, persistence, sriov_manage
from slotwise.hardware.nvidia.gpu_faults import find_gpu_faults, is_unreadable_alone
from slotwise.hardware.nvidia.mig_support import has_mig_instances, may_have_mig
from slotwise.hardware.pci import read_function
from slotwise.model.errors import NotYet
from slotwise.model.hosts import Offer

_MIG_IS_ON = "MIG mode is on: offer `mig`, or turn it off"


def with_nvml_readings(root: Path, cards: Sequence[PciCard], config: AgentConfig) -> list[PciCard]:
    """Return the cards with what NVML says of them. It opens every GPU, so it is asked only at need."""
    if not any(_is_on_nvidia_driver(card) and _matches_any_rule(card, config) for card in cards):
        return list(cards)
    reading = nvml.library.read(root)
    on_driver = {card.name for card in cards if _is_on_nvidia_driver(card)}
    return [_with_reading(card, reading, on_driver) if card.name in on_driver else card for card in cards]


def adjust_whole_offer(context: CardContext, offer: Offer) -> Offer:
    """Return an offer of the whole card with CUDA's variables, and barred while MIG mode may be on."""
    if gpu := context.card.gpu:
        handle = replace(offer.handles[0], variables=visible_devices_variables(gpu.uuid))
        offer = replace(offer, handles={0: handle})
    return replace(offer, barred=offer.barred or _find_mig_bar(context))


def set_up_modes(context: CardContext, hands: Hands) -> None:
    """Turn on MIG mode, VFs or mixed vGPU sizes, if the card's rules or units need them.

    All of these are lost at a reboot. None is changed under a tenant of the whole card.
    """
    card = context.card
    is_held_whole = any(
        unit.whole and unit.device == card.id for unit in (*context.held_units, *hands.others)
    )
    if not _is_on_nvidia_driver(card) or is_held_whole:
        return
    has_current_reading = card.gpu is not None and not card.nvml_problem
    needs_vfs = _lacks_vfs(context)
    needs_mig = has_current_reading and _lacks_mig(context)
    needs_mixed_sizes = has_current_reading and _lacks_mixed_sizes(context) and (needs_vfs or card.carriers)
    if not (needs_vfs or needs_mig or needs_mixed_sizes):
        return
    with nvml.library.exclusive_access():
        function = read_function(context.root, card.name)
        if function.driver != "nvidia":
            raise NotYet(f"{card.name} has just left its driver")
        require_idle(context.root, [card.name, *function.vfs.values()], MONITORS)
        if needs_mig:
            _enable_mig(hands, card)
            return
        if needs_vfs and not function.vfs:
            sriov_manage.set_vfs(hands, card.name, enabled=True)
            error = NotYet(f"the VFs of {card.name} have not appeared")
            hands.expect(lambda: read_function(context.root, card.name).vfs, error)
        if needs_mixed_sizes:
            _switch_mode(hands, "mix-sizes", card.name, lambda gpu: gpu.mixed_sizes)


def restore_persistence(context: CardContext, hands: Hands) -> None:
    """Give a GPU the persistence mode that it is still owed, as after a crash or a failed try."""
    address = context.card.name
    if persistence.is_owed(hands.notes, address):
        with nvml.library.exclusive_access():
            if not drivers.was_moved(hands, address):
                persistence.restore(hands, address)


def find_warnings(context: CardContext) -> Iterator[str]:
    """Yield a message for each reason why the card offers less than its rules ask for."""
    card, gpu, selection = context.card, context.card.gpu, context.selection
    uses_vendor_vfio = selection.wants_vgpus and any(not carrier.mediated for carrier in card.carriers)
    needs_nvml = selection.wants_only_mig or selection.wants_mixed_sizes or uses_vendor_vfio
    if card.nvml_problem and (needs_nvml or (selection.rules and context.root == nvml.library.root)):
        yield f"{card.nvml_problem}. MIG, NVLink, and vGPUs that are not equal-size mdevs depend on it"
    if gpu and selection.wants_only_mig and gpu.mig != "on":
        enabling_advice = "" if context.is_managed else f": run `nvidia-smi -i {card.name} -mig 1`"
        pending_cause = f"MIG mode waits for a reset: run `nvidia-smi -i {card.name} -r`"
        if _mig_retry_key(card) in context.notes:
            pending_cause = "MIG mode waits for the GPU to be idle: stop what has it open, such as DCGM"
        elif not context.is_managed:
            pending_cause = f"MIG mode is pending{enabling_advice} once the GPU is idle, or else reset it"
        causes_by_mode = {
            None: "it does not support MIG",
            "pending": pending_cause,
            "off": f"MIG mode is off{enabling_advice}",
        }
        yield f"{card.id} offers no MIG instance: {causes_by_mode[gpu.mig]}"
    if gpu and _awaits_vfs(context) and not sriov_manage.find_command(context.root):
        yield (
            f"{card.id} offers no vGPU until it has VFs, and {sriov_manage.SCRIPT} is missing: install "
            "NVIDIA's vGPU manager on the host, or enable the VFs from the container that has it"
        )
    elif not context.is_managed and _lacks_vfs(context):
        yield f"{card.id} offers no vGPU until it has VFs: run `{sriov_manage.SCRIPT} -e {card.name}`"
    elif selection.wants_vgpus and not (card.vgpu_types or uses_vendor_vfio or _lacks_vfs(context)):
        yield f"{card.id} shows no vGPU type: install NVIDIA's vGPU manager, or offer it another way"
    if gpu and selection.wants_mixed_sizes and not any(vgpu_type.starts for vgpu_type in gpu.vgpu_types):
        yield f"{card.id} stays in equal-size mode: it or its driver does not support mixed sizes"


def _find_mig_bar(context: CardContext) -> str | None:
    """Return why the card cannot go whole. CUDA sees nothing of a card in MIG mode but its instances."""
    card, function = context.card, context.card.function
    if card.gpu:
        return _MIG_IS_ON if card.gpu.mig == "on" else None
    if function is None or not _is_on_nvidia_driver(card):
        return None
    if has_mig_instances(context.root, function):
        return _MIG_IS_ON
    if may_have_mig(function) and context.root == nvml.library.root:  # A copied tree has no NVML to mend.
        return f"it may be in MIG mode, which only NVML can tell. {card.nvml_problem}"
    return None


def _matches_any_rule(card: PciCard, config: AgentConfig) -> bool:
    all_facts = [card.facts(function) for function in card.pf_and_vfs]
    return any(rule.selector.matches(facts) for rule in config.devices for facts in all_facts)


def _with_reading(card: PciCard, reading: nvml.NvmlReading, on_driver: Container[str]) -> PciCard:
    gpu, problem = reading.gpus.get(card.name), reading.find_problem(card.name)
    return replace(
        card,
        gpu=gpu,
        nvml_problem=f"NVML: {problem}" if problem else None,
        nvml_faults=tuple(find_gpu_faults(reading, card.name, on_driver)),
        is_unreadable_alone=is_unreadable_alone(reading, card.name),
    )


def _enable_mig(hands: Hands, card: PciCard) -> None:
    """Ask for MIG mode. If the GPU is in use, this raises and leaves a note, so that it is asked again.

    NVML shows the mode as pending then, just as when the GPU needs a reset.
    """
    hands.notes[_mig_retry_key(card)] = "yes"
    _switch_mode(hands, "enable-mig", card.name, lambda gpu: gpu.mig != "off")
    del hands.notes[_mig_retry_key(card)]


def _mig_retry_key(card: PciCard) -> str:
    return f"unfinished MIG switch of {card.name}"


def _switch_mode(hands: Hands, verb: str, address: str, is_switched: Callable[[nvml.NvmlGpu], bool]) -> None:
    """Have NVML change a mode, and raise `NotYet` unless the GPU then `is_switched`."""
    nvml.library.change(hands, verb, address)
    error = NotYet(f"the driver declines to change the mode of {address}, as when it is in use")
    hands.expect(lambda: is_switched(nvml.library.read_gpu(hands.root, address)), error)


def _is_on_nvidia_driver(card: PciCard) -> bool:
    return card.is_nvidia_gpu and card.function is not None and card.function.driver == "nvidia"


def _lacks_vfs(context: CardContext) -> bool:
    """Return whether VFs can and must be enabled before the card can have the vGPUs that are wanted."""
    return _awaits_vfs(context) and sriov_manage.find_command(context.root) is not None


def _awaits_vfs(context: CardContext) -> bool:
    card = context.card
    # Some cards have SR-IOV but put their vGPUs on the GPU itself, which only NVML can tell.
    puts_vgpus_on_vfs = card.gpu.needs_vfs if card.gpu else bool(card.function and card.function.total_vfs)
    return (
        context.selection.wants_vgpus
        and _is_on_nvidia_driver(card)
        and not (card.vfs or card.carriers)
        and puts_vgpus_on_vfs
    )


def _lacks_mig(context: CardContext) -> bool:
    """Return whether MIG mode is wanted and off, and no held unit needs it to be off."""
    gpu, units = context.card.gpu, context.held_units
    is_wanted = context.selection.wants_only_mig or any(unit.mode in mig.MODES for unit in units)
    has_other_units = any(unit.mode not in mig.MODES for unit in units)
    modes_to_leave = ("off", "pending") if _mig_retry_key(context.card) in context.notes else ("off",)
    return is_wanted and not has_other_units and gpu is not None and gpu.mig in modes_to_leave


def _lacks_mixed_sizes(context: CardContext) -> bool:
    """Return whether the card is in equal-size mode, and its vGPUs are to be of mixed sizes."""
    gpu = context.card.gpu
    return bool(gpu and context.selection.vgpu_rules and not gpu.mixed_sizes and VgpuSlots(context).is_mixed)
