"""Finds the processes that are using a device, so that it is not taken from them."""

import errno
import os
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from slotwise.hardware import sysfs
from slotwise.hardware.disks import read_disk_nodes_by_location

# Each of these serves many devices, so having one open says nothing about any of them.
_SHARED_NODES = {"/dev/vfio/vfio", "/dev/kfd", "/dev/nvidiactl", "/dev/nvidia-uvm"}
HOST_ROOT = "proc/1/root"  # An agent in a pod with the host's processes sees the host's files here.
_PROCESS_NAME_LENGTH = 15  # The kernel cuts a longer name short.


def _to_process_names(*programs: str) -> tuple[str, ...]:
    return tuple(program[:_PROCESS_NAME_LENGTH] for program in programs)


PERSISTENCE_DAEMON, FABRIC_MANAGER = "nvidia-persistenced", "nv-fabricmanager"
DRIVER_DAEMONS = _to_process_names(PERSISTENCE_DAEMON, FABRIC_MANAGER)
YIELDING_DAEMONS = _to_process_names(PERSISTENCE_DAEMON)
"""The process names of daemons that let go of a device when the agent asks, and so are never in its way."""
MONITORS = frozenset(
    DRIVER_DAEMONS
    + _to_process_names("nvidia-powerd", "nvidia-gridd", "nvidia-imex", "nv-hostengine", "dcgm-exporter")
    + _to_process_names("nvidia-smi", "nvidia-device-plugin", "gpu-feature-discovery")
    + _to_process_names("amd-smi", "rocm-smi", "rdcd", "xpumd", "xpu-smi", "intel_gpu_top")
    + _to_process_names("nvtop", "nvitop", "gpustat")
    + _to_process_names("node_exporter", "telegraf", "netdata", "collectd", "smartd", "smartctl")
)
"""The process names of programs that watch a device and do no work on it."""

_UDEV_PROCESSES = ("systemd-udevd", "(udev-worker)")  # udev reads each disk that appears, for a moment.


class _DeviceNumber(NamedTuple):
    """What identifies a device node under any path, such as the one that it has in a container."""

    file_type: int
    number: int


class DeviceUsers:
    """A snapshot of which processes have which device nodes open.

    The processes' open files are read once, and only when a question needs them.
    """

    def __init__(self, root: Path) -> None:
        self._root = root

    def find_user(self, nodes: Iterable[str], ignoring: Collection[str] = ()) -> str | None:
        """Return a sentence about one user of these device nodes, or None if they are not in use.

        Processes whose names are in `ignoring` do not count.
        """
        nodes = sorted(set(nodes) - _SHARED_NODES)
        for node in nodes:
            for pid in self._find_pids(node):
                name = self._read_process_name(pid)
                if name not in ignoring:
                    return f"{node} is open in process {pid} ({name})"
        for node in nodes:
            if _is_held_exclusively(self._root, node):
                return f"{node} is in use"
        return None

    def find_disk_user(self, *locations: str) -> str | None:
        """Return a sentence about one user of the disks at these PCI addresses, USB ports or /dev paths."""
        nodes = (node for location in locations for node in self._disk_nodes_by_location.get(location, ()))
        return self.find_user(nodes, {*MONITORS, *_UDEV_PROCESSES})

    def find_monitors(self, nodes: Iterable[str]) -> set[str]:
        """Return the names of the monitoring programs that keep any of these device nodes open."""
        pids = (pid for node in set(nodes) - _SHARED_NODES for pid in self._find_pids(node))
        return {self._read_process_name(pid) for pid in pids} & MONITORS.difference(YIELDING_DAEMONS)

    def describe_first_workload(self, pids: Iterable[int]) -> str | None:
        """Describe the first of these processes that is not a monitoring program, if there is one."""
        for pid in pids:
            name = self._read_process_name(pid)
            if name not in MONITORS:
                return f"process {pid} ({name})"
        return None

    def _find_pids(self, node: str) -> list[int]:
        """Return the processes that have a node open. It is matched by path only in a tree that lacks it."""
        device_number = _read_device_number(self._root / node.removeprefix("/"))
        return self._pids_by_open_node.get(device_number or node, [])

    def _read_process_name(self, pid: int) -> str:
        name = sysfs.read_text(self._root / "proc" / str(pid) / "comm") or "unnamed"
        return "".join(filter(str.isprintable, name))

    @cached_property
    def _disk_nodes_by_location(self) -> dict[str, list[str]]:
        return read_disk_nodes_by_location(self._root)

    @cached_property
    def _pids_by_open_node(self) -> dict[_DeviceNumber | str, list[int]]:
        """The processes that have each device node open, both by its path and by its number."""
        pids_by_node: dict[_DeviceNumber | str, list[int]] = {}
        for pid in _list_pids(self._root):
            folder = self._root / "proc" / pid / "fd"
            for name in sysfs.list_names(folder):
                descriptor = folder / name
                with suppress(OSError):
                    path = str(descriptor.readlink())
                    if not path.startswith("/dev/"):
                        continue  # A stat of any other file could hang on a dead network mount.
                    pids_by_node.setdefault(path, []).append(int(pid))
                    if device_number := _read_device_number(descriptor):
                        pids_by_node.setdefault(device_number, []).append(int(pid))
        return pids_by_node


def find_device_user(root: Path, nodes: Iterable[str], ignoring: Collection[str] = ()) -> str | None:
    """Return a sentence about one user of these device nodes, read afresh for the check before a change."""
    return DeviceUsers(root).find_user(nodes, ignoring)


def find_mounting_process(root: Path, paths: Collection[str]) -> str | None:
    """Describe a process whose mount namespace has a mount at one of these paths, if there is one."""
    checked_namespaces = set()
    for pid in _list_pids(root):
        folder = root / "proc" / pid
        with suppress(OSError):
            namespace = (folder / "ns/mnt").readlink()
            if namespace in checked_namespaces:
                continue
            for line in (folder / "mountinfo").read_text(errors="replace").splitlines():
                columns = line.split()
                if len(columns) > 4 and columns[4] in paths:  # The fifth column is the mount point.
                    return f"process {pid}"
            checked_namespaces.add(namespace)
    return None


def find_process_folder(root: Path, program: str) -> Path | None:
    """Return the folder in procfs of a process that runs this program, if there is one."""
    names = _to_process_names(program)
    folders = (root / "proc" / pid for pid in _list_pids(root))
    return next((folder for folder in folders if sysfs.read_text(folder / "comm") in names), None)


def _list_pids(root: Path) -> list[str]:
    return [name for name in sysfs.list_names(root / "proc") if name.isdecimal()]


def _read_device_number(path: Path) -> _DeviceNumber | None:
    """Return None if the path is missing, or is not a device node."""
    try:
        status = path.stat()
    except OSError:
        return None
    return _DeviceNumber(stat.S_IFMT(status.st_mode), status.st_rdev) if status.st_rdev else None


def _is_held_exclusively(root: Path, node: str) -> bool:
    """Tell whether a VFIO group or a disk is in use, by trying to open it exclusively.

    A VFIO group opens only once, and a disk refuses O_EXCL while the kernel holds it. That shows uses which
    no process's open files do: a member of a ZFS pool, and a mount in any namespace.
    """
    path = root / node.removeprefix("/")
    try:
        if node.startswith("/dev/vfio/") or path.is_block_device():
            os.close(os.open(path, os.O_RDONLY | os.O_EXCL))
    except OSError as error:
        return error.errno == errno.EBUSY
    return False
