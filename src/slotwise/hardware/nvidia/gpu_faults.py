"""Works out what is wrong with a GPU from NVML's reading."""

from collections.abc import Container, Iterator, Mapping

from slotwise.hardware.health.faults import HardwareFault
from slotwise.hardware.nvidia.nvml import NVSWITCH, NvmlGpu, NvmlReading

_REPLACEMENT_ADVICE = "Replace the GPU."
_LINK_DOWN = "has an NVLink that is down"
# Other problems, such as a lack of permission, say nothing about the GPU itself.
_UNREADABLE_PROBLEMS = ("Unknown Error", "Not Found", "not listed")


def find_gpu_faults(reading: NvmlReading, address: str, on_driver: Container[str]) -> Iterator[HardwareFault]:
    """Yield the faults that NVML shows now, the gravest first. `on_driver` has the nvidia driver's GPUs."""
    gpu = None if reading.find_problem(address) else reading.gpus[address]
    outage, reset_advice = reading.outages.get(address), _advise_reset(address)
    if outage == "lost":
        yield HardwareFault(f"{address} is lost to its driver", "Power-cycle the host.")
    if gpu and gpu.memory_errors.has_remap_failed:
        yield HardwareFault(f"{address} has failed to remap a bad row of its memory", _REPLACEMENT_ADVICE)
    if outage == "needs_reset":
        yield HardwareFault(f"{address} needs a reset, its driver says", reset_advice)
    if gpu is None:
        return
    if gpu.memory_errors.uncorrectable_count:
        yield HardwareFault(f"{address} has had an uncorrectable ECC error", reset_advice)
    if gpu.memory_errors.is_remap_pending:
        yield HardwareFault(f"{address} has a bad row of memory that waits to be remapped", reset_advice)
    linked_gpus = {
        other_address: other
        for other_address, other in reading.gpus.items()
        if other_address in on_driver and not reading.find_problem(other_address) and _keeps_links_up(other)
    }
    if address in linked_gpus and _has_link_down(gpu, linked_gpus):
        remedy = f"{reset_advice} If the link stays down, check Fabric Manager, or the GPU's NVLink bridge."
        yield HardwareFault(f"{address} {_LINK_DOWN}", remedy)


def is_unreadable_alone(reading: NvmlReading, address: str) -> bool:
    """Return whether NVML fails to read a GPU for no reason that it names, while it reads another."""
    has_read_any = any(not reading.find_problem(other_address) for other_address in reading.gpus)
    return has_read_any and reading.find_problem(address) in _UNREADABLE_PROBLEMS


def describe_unreadable_gpu(address: str) -> HardwareFault:
    return HardwareFault(f"{address} does not answer NVML, though other GPUs do", _advise_reset(address))


def is_link_fault(fault: HardwareFault) -> bool:
    return fault.description.endswith(_LINK_DOWN)


def outlives_reboot(fault: HardwareFault) -> bool:
    """Return whether one of this module's faults is sure to be there still after a reboot."""
    return fault.remedy == _REPLACEMENT_ADVICE


def _advise_reset(address: str) -> str:
    return f"Once the GPU is idle, run `nvidia-smi -i {address} -r`, or reboot the host."


def _keeps_links_up(gpu: NvmlGpu) -> bool:
    """Return whether a sound GPU in this state has its NVLinks up. MIG and vGPU modes may turn them off."""
    return gpu.links is not None and gpu.mig != "on" and not gpu.vgpu_types


def _has_link_down(gpu: NvmlGpu, linked_gpus: Mapping[str, NvmlGpu]) -> bool:
    """Return whether the GPU lacks an NVLink that it should have.

    An inactive link alone proves nothing: a PCIe card may have no bridge, and many models never use some of
    their links. But NVSwitches give all GPUs of a model equally many, and a link between two GPUs does not
    go down by design while both stay in service.
    """
    link_counts_on_switches = (
        len(other.links)
        for other in linked_gpus.values()
        if other.model == gpu.model and other.links and NVSWITCH in other.links.values()
    )
    has_fewer_links = len(gpu.links or {}) < max(link_counts_on_switches, default=0)
    return has_fewer_links or any(far_end in linked_gpus for far_end in gpu.dropped_links.values())
