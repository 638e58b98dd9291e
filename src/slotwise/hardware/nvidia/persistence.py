"""Takes an NVIDIA GPU out of persistence mode before it leaves its driver, and puts it back afterwards.

The mode has two forms. The daemon's holds the GPU open, so an unbind would block for good. The driver's own,
which `nvidia-smi -pm 1` sets where no daemon runs, blocks nothing but is lost with the binding.

A note in the journal says that a GPU is owed its mode, so a later agent restores it after a crash.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from slotwise.hardware import sysfs
from slotwise.hardware.actuator import Hands
from slotwise.hardware.nvidia import nvml
from slotwise.hardware.nvidia.persistence_daemon import PersistenceDaemon
from slotwise.hardware.pci import function_folder
from slotwise.model.errors import NotYet, SlotwiseError


def turn_off(hands: Hands, address: str) -> None:
    """Note that a GPU is in persistence mode, if it is, and have the daemon let go of it."""
    daemon = PersistenceDaemon.find(hands.root)
    if daemon and daemon.read_mode(address):
        hands.notes[_note_key(address)] = "on"
        hands.call(f"turn off persistence mode of {address}", partial(daemon.set_mode, address, is_on=False))
    elif (gpu := nvml.library.recall_gpu(hands.root, address)) and gpu.is_persistent:
        hands.notes[_note_key(address)] = "on"


def restore(hands: Hands, address: str) -> None:
    """Put a GPU back in persistence mode if it is owed that, and is on the nvidia driver again."""
    if not is_owed(hands.notes, address):
        return
    with nvml.library.exclusive_access():
        if sysfs.read_link_name(function_folder(hands.root, address) / "driver") != "nvidia":
            return
        if not _turn_on_through_daemon(hands, address):
            nvml.library.change(hands, "persist", address)
            error = NotYet(f"the driver declines to put {address} back in persistence mode")
            hands.expect(lambda: nvml.library.read_gpu(hands.root, address).is_persistent, error)
        hands.notes.pop(_note_key(address), None)


def try_to_restore(hands: Hands, address: str) -> None:
    """Restore the mode if that works now. The GPU is sound without it, and its note stays for a later try."""
    with suppress(SlotwiseError):
        restore(hands, address)


def is_owed(notes: Mapping[str, str], address: str) -> bool:
    return _note_key(address) in notes


def _turn_on_through_daemon(hands: Hands, address: str) -> bool:
    """Return whether the daemon has taken the GPU. It knows only the GPUs that it found at its start."""
    daemon = PersistenceDaemon.find(hands.root)
    if daemon is None:
        return False
    try:
        hands.call(f"turn on persistence mode of {address}", partial(daemon.set_mode, address, is_on=True))
    except NotYet:
        return False
    return True


def _note_key(address: str) -> str:
    return f"persistence mode of {address}"
