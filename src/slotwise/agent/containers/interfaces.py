"""Moves a unit's network interfaces into a container, and puts them back as they were.

A hook in the CDI spec moves an interface, after it has written a *record* of how the host had it. CDI's own
`netDevices` is not used: a runtime from before CDI 1.1 rejects the whole spec, and a runc or crun from
before 2025 ignores the field. When the container's network namespace ends, the kernel returns the interface
with whatever name, MTU and address its tenant gave it, and the agent restores those from the record.
"""

import hashlib
import re
import shutil
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.attach.container_edits import CdiHook
from slotwise.hardware import sysfs
from slotwise.hardware.actuator import Hands
from slotwise.hardware.host_files import locate_host_file
from slotwise.hardware.network_ports import list_own_interfaces
from slotwise.hardware.pci import function_folder
from slotwise.model.errors import NotYet
from slotwise.model.handles import Handle
from slotwise.model.orders import Unit

_RECORDS_FOLDER = "/run/slotwise/interfaces"  # A reboot ends the records, as it ends what they would undo.
_KERNEL_GIVEN_NAME = re.compile(r"(eth|ib)\d+")
_HOOK_PATH = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"
_HOOK_TIMEOUT_SECONDS = 60


class _InterfaceRecord(NamedTuple):
    """An interface as the host had it. Its port identifies it, since its tenant can change all the rest."""

    name: str
    pci_address: str
    port: str
    mtu: str
    link_address: str


def build_move_hooks(unit: Unit, handle: Handle) -> Iterator[CdiHook]:
    """Yield a hook for each of a PCI unit's interfaces."""
    if handle.address:
        for name in handle.interfaces:
            arguments = ("sh", "-c", _read_script(), "sh", _records_folder(unit), handle.address, name)
            yield CdiHook("createRuntime", "/bin/sh", arguments, (_HOOK_PATH,), _HOOK_TIMEOUT_SECONDS)


def with_moved_interfaces(root: Path, unit: Unit, handle: Handle) -> Handle:
    """Return the handle with each interface under the host's name for it, even while a container has it."""
    records = _read_records(root, unit) if handle.address else []
    if not records:
        return handle
    names_by_port = {_read_port(root, name): name for name in handle.interfaces}
    names_by_port |= {record.port: record.name for record in records}
    return replace(handle, interfaces=tuple(name for _, name in sorted(names_by_port.items())))


def restore_names(hands: Hands, unit: Unit) -> None:
    """Give the interfaces that have come back their names, under which the next container looks for them.

    One whose name is taken still gives up the name that it has, since two may have swapped theirs.
    """
    taken_names = []
    for record in _read_records(hands.root, unit):
        current_name = _find_on_host(hands.root, record)
        if current_name is None or current_name == record.name:
            continue
        new_name = _keep_or_renumber(hands, unit, record.name)
        if _interface_folder(hands.root, new_name).exists():
            taken_names.append(new_name)
            new_name = f"returned{sysfs.read_int(_interface_folder(hands.root, current_name) / 'ifindex')}"
        if new_name != current_name:
            hands.run(["ip", "link", "set", "dev", current_name, "name", new_name])
    if taken_names:
        raise NotYet(f"an interface cannot get its name back while another is called {taken_names[0]}")


def take_back(hands: Hands, unit: Unit) -> None:
    """Put a released unit's interfaces back as they were. Raise `NotYet` while one is in a container."""
    restore_names(hands, unit)
    for record in _read_records(hands.root, unit):
        if not (function_folder(hands.root, record.pci_address) / "net").is_dir():
            continue  # The function has lost its driver, and with that all that its tenant had set.
        if _find_on_host(hands.root, record) != record.name:
            raise NotYet(f"its interface {record.name} is still in a container's network namespace")
        for setting, value in (("mtu", record.mtu), ("address", record.link_address)):
            if sysfs.read_text(_interface_folder(hands.root, record.name) / setting) != value:
                hands.run(["ip", "link", "set", "dev", record.name, setting, value])
    forget(hands, unit)


def forget(hands: Hands, unit: Unit) -> None:
    """Remove a unit's records, if it has any."""
    folder = locate_host_file(hands.root, _records_folder(unit))
    if sysfs.list_names(folder):
        hands.call(f"remove {_records_folder(unit)}", lambda: shutil.rmtree(folder))


def _keep_or_renumber(hands: Hands, unit: Unit, name: str) -> str:
    """Return the name that an interface is to have on the host, and keep its record under that name.

    The kernel gives a name such as eth2 to the next new interface as soon as it is free, and for good.
    """
    match = _KERNEL_GIVEN_NAME.fullmatch(name)
    if not (match and _interface_folder(hands.root, name).exists()):
        return name
    names = (f"{match[1]}{number}" for number in count())
    folder = locate_host_file(hands.root, _records_folder(unit))
    free_name = next(
        other
        for other in names
        if not (_interface_folder(hands.root, other).exists() or (folder / other).exists())
    )
    hands.call(f"{name} is taken, so use {free_name}", lambda: (folder / name).rename(folder / free_name))
    return free_name


def _find_on_host(root: Path, record: _InterfaceRecord) -> str | None:
    """Return the name that the interface has now, or None if it is not in the host's network namespace."""
    names = list_own_interfaces(function_folder(root, record.pci_address))
    return next((name for name in names if _read_port(root, name) == record.port), None)


def _read_port(root: Path, name: str) -> str:
    return sysfs.read_text(_interface_folder(root, name) / "dev_port") or "0"


def _interface_folder(root: Path, name: str) -> Path:
    return root / "sys/class/net" / name


def _read_records(root: Path, unit: Unit) -> list[_InterfaceRecord]:
    """Return a unit's records, but for one that its hook is still writing."""
    if unit.attach != "container":
        return []
    folder = locate_host_file(root, _records_folder(unit))
    names = (name for name in sysfs.list_names(folder) if not name.endswith(":namespace"))
    rows = ([name, *(sysfs.read_text(folder / name) or "").split()] for name in names)
    return [_InterfaceRecord(*row) for row in rows if len(row) == len(_InterfaceRecord._fields)]


def _records_folder(unit: Unit) -> str:
    # The id is hashed because it may be no valid file name.
    return f"{_RECORDS_FOLDER}/{hashlib.sha256(unit.device.encode()).hexdigest()[:16]}-{unit.slot}"


@cache
def _read_script() -> str:
    return files(__package__).joinpath("move_interface.sh").read_text()
