"""All that is read from one machine, offered or not."""

import re
from pathlib import Path

from slotwise.hardware import sysfs
from slotwise.hardware.mdev import Parent, read_parents
from slotwise.hardware.numa import Node, read_nodes
from slotwise.hardware.pci import Function, read_functions
from slotwise.model.base import Value
from slotwise.model.errors import BadInput


class Machine(Value, frozen=True):
    name: str
    numa: tuple[Node, ...]
    pci: tuple[Function, ...]
    mdev: tuple[Parent, ...]


def read_machine(root: Path) -> Machine:
    if not sysfs.names(root / "sys"):
        raise BadInput(
            f"{root}: has no readable sys folder. Give --root the folder that holds sys/ and proc/."
        )
    return Machine(
        _name(root), tuple(read_nodes(root)), tuple(read_functions(root)), tuple(read_parents(root))
    )


def _name(root: Path) -> str:
    """A copied tree is named after its folder, so that it never passes for this machine."""
    found = sysfs.text(root / "proc/sys/kernel/hostname") or sysfs.text(root / "etc/hostname")
    return re.sub(r"[^A-Za-z0-9._-]+", "-", found or root.resolve().name).lstrip("._-")[:200] or "host"
