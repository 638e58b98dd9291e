"""Moves a PCI function between its host driver and VFIO, and resets it.

Before a function is first moved, its driver and its `driver_override` are saved in `hands.notes`, so that
`restore_binding` can put them back, even in a later run of the agent.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

from slotwise.hardware import sysfs
from slotwise.hardware.actuator import Hands
from slotwise.hardware.amdgpu import COMPUTE_MODE_FILE
from slotwise.hardware.nvidia import nvml, persistence, unbind_lock
from slotwise.hardware.pci import function_folder, is_on_vfio
from slotwise.model.errors import DeviceFault, InUse

GENERIC_VFIO_DRIVER = "vfio-pci"


class _VariantDriver(NamedTuple):
    """A VFIO driver for particular devices, such as that of the module mlx5_vfio_pci."""

    alias_pattern: str
    module: str


def bind_to_vfio(hands: Hands, address: str) -> None:
    """Bind a function to VFIO, unless it is bound to it already."""
    folder = function_folder(hands.root, address)
    if is_on_vfio(folder):
        return
    module = choose_vfio_module(hands.root, sysfs.read_text(folder / "modalias") or "")
    if not (hands.root / "sys/bus/pci/drivers" / _read_driver_name(hands.root, module)).exists():
        hands.run(["modprobe", module])
    driver = _read_driver_name(hands.root, module)
    _rebind(hands, address, driver)
    hands.expect(lambda: is_on_vfio(folder), DeviceFault(f"{driver} refused {address}: see dmesg"))


def bind_to_host_driver(hands: Hands, address: str) -> None:
    """Bind a function that is on VFIO, or on no driver, to whichever driver the kernel picks, if any."""
    folder = function_folder(hands.root, address)
    if not _read_driver(folder) or is_on_vfio(folder):
        _rebind(hands, address, "")


def restore_binding(hands: Hands, address: str) -> None:
    """Put a function back on the driver that it had before it was first moved."""
    folder = function_folder(hands.root, address)
    saved_binding = hands.notes.get(_note_key(address))
    if saved_binding is not None and folder.exists():
        driver, _, override = saved_binding.partition(" ")
        if _read_override(folder) != override:
            hands.write(folder / "driver_override", override)
        if _read_driver(folder) != driver:
            _unbind(hands, folder)
            if driver:
                hands.write(hands.root / "sys/bus/pci/drivers" / driver / "bind", address)
        else:  # It has never left, but may have been locked for that.
            unbind_lock.release(hands, address)
        _restore_compute_mode(hands, folder)
    hands.notes.pop(_compute_mode_note_key(address), None)
    hands.notes.pop(_note_key(address), None)


def was_moved(hands: Hands, address: str) -> bool:
    """Tell whether a function has been moved from its driver, and not yet restored."""
    return has_saved_binding(hands.notes, address)


def has_saved_binding(notes: Mapping[str, str], address: str) -> bool:
    """Tell whether the journal's notes name a driver that a function is yet to be put back on."""
    return _note_key(address) in notes


def reset_if_on_vfio(hands: Hands, address: str) -> None:
    """Reset a function if it is on VFIO, where no host driver can be surprised by that."""
    folder = function_folder(hands.root, address)
    methods = (sysfs.read_text(folder / "reset_method") or "").split()
    # A bus reset needs the function to be alone there. VFIO has done what it could of one at the last close.
    if is_on_vfio(folder) and (folder / "reset").exists() and methods != ["bus"]:
        hands.write(folder / "reset", "1")


def reset_unbound(hands: Hands, address: str) -> None:
    """Take a function off its host driver, reset it, and put it back, even if the reset fails."""
    folder = function_folder(hands.root, address)
    if not (folder / "reset").exists():
        raise DeviceFault("the kernel has no way to reset it")
    _save_binding(hands, address)
    _unbind(hands, folder)
    try:
        hands.write(folder / "reset", "1")
    except (DeviceFault, InUse):  # After `NotYet` the reset is still under way, so no driver may bind.
        _return_from_reset(hands, address)
        raise
    _return_from_reset(hands, address)


def _return_from_reset(hands: Hands, address: str) -> None:
    restore_binding(hands, address)
    persistence.try_to_restore(hands, address)


def _rebind(hands: Hands, address: str, override: str) -> None:
    """Have the kernel bind a function anew: to the driver `override`, or, if that is empty, to any."""
    folder = function_folder(hands.root, address)
    _save_binding(hands, address)
    hands.write(folder / "driver_override", override)
    _unbind(hands, folder)
    hands.write(hands.root / "sys/bus/pci/drivers_probe", address)


def _unbind(hands: Hands, folder: Path) -> None:
    driver = _read_driver(folder)
    if driver == "nvidia":
        # An unbind blocks while the GPU is open, as it is in NVML and in the persistence daemon.
        with nvml.library.exclusive_access():
            persistence.turn_off(hands, folder.name)
            unbind_lock.acquire(hands, folder.name)
            hands.write(folder / "driver/unbind", folder.name)
    elif driver:
        hands.write(folder / "driver/unbind", folder.name)


def _save_binding(hands: Hands, address: str) -> None:
    """Note a function's driver and override, unless an earlier move has noted the original ones."""
    folder = function_folder(hands.root, address)
    if not was_moved(hands, address) and (compute_mode := sysfs.read_text(folder / COMPUTE_MODE_FILE)):
        hands.notes[_compute_mode_note_key(address)] = compute_mode
    hands.notes.setdefault(_note_key(address), f"{_read_driver(folder)} {_read_override(folder)}")


def _restore_compute_mode(hands: Hands, folder: Path) -> None:
    """Partition an AMD GPU as it was. amdgpu starts each GPU that it binds to in a default mode."""
    saved_mode = hands.notes.get(_compute_mode_note_key(folder.name))
    if saved_mode and sysfs.read_text(folder / COMPUTE_MODE_FILE) not in (None, saved_mode):
        # The driver may refuse while other GPUs are at work. This one is sound, and is offered as it is.
        with suppress(DeviceFault, InUse):
            hands.write(folder / COMPUTE_MODE_FILE, saved_mode)


def _compute_mode_note_key(address: str) -> str:
    return f"compute mode of {address}"


def _note_key(address: str) -> str:
    return f"driver of {address}"


def _read_driver(folder: Path) -> str:
    return sysfs.read_link_name(folder / "driver") or ""


def _read_override(folder: Path) -> str:
    return (sysfs.read_text(folder / "driver_override") or "").replace("(null)", "")


def choose_vfio_module(root: Path, modalias: str) -> str:
    """Return the module of the variant VFIO driver for a device's `modalias`, or else the generic one."""
    for variant in _read_variant_drivers(root):
        if fnmatchcase(f"vfio_{modalias}", variant.alias_pattern):
            return variant.module
    return GENERIC_VFIO_DRIVER


def _read_driver_name(root: Path, module: str) -> str:
    """Return the name of a loaded module's PCI driver, which may differ: xe_vfio_pci has xe-vfio-pci."""
    entries = sysfs.list_names(root / "sys/module" / module / "drivers")
    return next((entry.removeprefix("pci:") for entry in entries if entry.startswith("pci:")), module)


@cache
def _read_variant_drivers(root: Path) -> list[_VariantDriver]:
    """Return the variant drivers of the running kernel, from its lines `alias vfio_pci:PATTERN MODULE`."""
    try:
        with (root / "lib/modules" / os.uname().release / "modules.alias").open() as file:
            rows = [line.split() for line in file if line.startswith("alias vfio_pci:")]
    except OSError:
        return []
    drivers = (_VariantDriver(alias_pattern=row[1], module=row[2]) for row in rows)
    return [driver for driver in drivers if driver.module != "vfio_pci"]
