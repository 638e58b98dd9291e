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
    path = hands.root / lock_path(address)
    if path.exists():
        hands.write(path, "1")
        error = NotYet(f"the driver refuses the unbindLock of {address}, because something has the GPU open")
        hands.expect(lambda: is_taken(hands.root, address), error)


def release(hands: Hands, address: str) -> None:
    """Give up the lock of a GPU that has stayed on its driver, so that it can be opened again."""
    if is_taken(hands.root, address):
        hands.write(hands.root / lock_path(address), "0")


def is_taken(root: Path, address: str) -> bool:
    return bool(sysfs.read_int(root / lock_path(address)))


def lock_path(address: str) -> str:
    """Return the path of a GPU's lock, from the machine's root."""
    return f"proc/driver/nvidia/gpus/{address}/unbindLock"
