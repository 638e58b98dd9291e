"""Takes and gives up a GPU's `unbindLock`, which NVIDIA's driver has on a vGPU host.

The driver grants the lock only while nothing has the GPU open, and then lets nothing open it. So an unbind
under the lock cannot block. The lock ends with the binding. A refused write succeeds, and so is read back.
"""

from pathlib import Path

from slotwise.hardware import sysfs
from slotwise.hardware.actuator import Hands
from slotwise.model.errors import NotYet


def acquire(hands: Hands, address: str) -> None:
    """Take the lock if the GPU has one. Raise `NotYet` if the driver refuses it."""
    path = _lock_file(hands.root, address)
    if path.exists():
        hands.write(path, "1")
        error = NotYet(f"the driver refuses the unbindLock of {address}, because something has the GPU open")
        hands.expect(lambda: sysfs.read_int(path), error)


def release(hands: Hands, address: str) -> None:
    """Give up the lock of a GPU that has stayed on its driver, so that it can be opened again."""
    path = _lock_file(hands.root, address)
    if sysfs.read_int(path):
        hands.write(path, "0")


def _lock_file(root: Path, address: str) -> Path:
    return root / "proc/driver/nvidia/gpus" / address / "unbindLock"
