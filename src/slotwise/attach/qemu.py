"""Builds the QEMU arguments that give the caller's own machine a claim's devices, CPUs and memory."""

from collections.abc import Sequence

from slotwise.attach.domain.cells import CellLayout
from slotwise.attach.domain.pcie_tree import list_functions
from slotwise.attach.domain.qemu_machine import (
    Option,
    describe_usb_device,
    describe_vfio_device,
    memory_options,
    smp_option,
)
from slotwise.attach.handle_addresses import find_usb_address
from slotwise.attach.pools import Shares
from slotwise.model.handles import Handle


def build_qemu_arguments(
    handles: Sequence[Handle], vm_uuid: str, shares: Shares, layout: CellLayout | None
) -> tuple[str, ...]:
    """Return options for the claimed CPUs and memory, a `-device` for each function, and `-uuid` for a vGPU.

    `layout` is that of the replica's `shares`, if it has any.
    """
    options: list[Option] = []
    has_vcpus = any(share.vcpus for share in shares.values())
    if layout and has_vcpus:
        options.append(smp_option(layout))
    if layout and any(share.backing for share in shares.values()):
        options += memory_options(layout.cells, with_vcpus=has_vcpus)
    for handle in handles:
        options += (("-device", describe_vfio_device(function)) for function in list_functions(handle))
        if usb := find_usb_address(handle):
            options.append(("-device", describe_usb_device(usb)))
    if any(map(_is_nvidia_vgpu, handles)):
        options.append(("-uuid", vm_uuid))  # NVIDIA's vGPU manager refuses a VM that has no UUID.
    return tuple(word for option in options for word in option)


def _is_nvidia_vgpu(handle: Handle) -> bool:
    """Return whether this is a VF that stays on NVIDIA's driver, or one of NVIDIA's mdevs."""
    return handle.keep_driver or (handle.mdev_type or "").startswith("nvidia-")
