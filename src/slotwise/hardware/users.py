"""Who has a device open. This is too slow and too intrusive for every scan, so it is asked before a write."""

import errno
import os
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from slotwise.hardware import sysfs

_SHARED_NODES = {"/dev/vfio/vfio", "/dev/kfd", "/dev/nvidiactl", "/dev/nvidia-uvm"}
MONITORS = ("nvidia-persiste", "nv-hostengine", "nv-fabricmanage", "dcgm-exporter")  # as `comm` cuts them


def user_of(root: Path, nodes: Iterable[str], ignoring: Collection[str] = ()) -> str | None:
    """A sentence about one user of these device nodes, if there is any."""
    numbers = {}
    for node in set(nodes) - _SHARED_NODES:
        with suppress(OSError):
            status = (root / node[1:]).stat()
            if (stat.S_ISBLK(status.st_mode) or node.startswith("/dev/vfio/")) and _is_busy(root / node[1:]):
                return f"{node} is in use"
            if status.st_rdev:
                numbers[stat.S_IFMT(status.st_mode), status.st_rdev] = node
    for process in filter(str.isdecimal, sysfs.names(root / "proc") if numbers else ()):
        folder = root / "proc" / process
        for descriptor in sysfs.names(folder / "fd"):
            with suppress(OSError):
                # A stat of any other file could hang on a dead network mount.
                if str((folder / "fd" / descriptor).readlink()).startswith("/dev/"):
                    status = (folder / "fd" / descriptor).stat()
                    opened = numbers.get((stat.S_IFMT(status.st_mode), status.st_rdev))
                    if opened and (name := sysfs.text(folder / "comm")) not in ignoring:
                        return f"{opened} is open in process {process} ({name})"
    return None


def _is_busy(node: Path) -> bool:
    """A VFIO group opens only once. A disk refuses O_EXCL while it is mounted, in any namespace."""
    try:
        os.close(os.open(node, os.O_RDONLY | os.O_EXCL))
    except OSError as error:
        return error.errno == errno.EBUSY
    return False
