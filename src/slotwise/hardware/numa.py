"""Reads a machine's NUMA nodes: their CPUs, cores, memory, hugepages, distances and sockets."""

import re
from collections.abc import Sequence
from pathlib import Path

from slotwise.hardware import sysfs
from slotwise.model.base import Value
from slotwise.model.hosts import Core
from slotwise.model.id_ranges import parse_ranges

_UNKNOWN_SOCKET = -1


class SysfsNumaNode(Value, frozen=True, omit_defaults=False):
    """A NUMA node as sysfs shows it."""

    id: int
    cpus: tuple[int, ...]
    """The CPUs that are online."""
    memory_mb: int | None
    hugepages: dict[int, int]
    """How many pages there are of each size, by that size in KiB."""
    distances: dict[int, int] | None
    """The relative cost of reaching each node's memory, by that node's id."""
    socket: int | None
    """None unless all of its CPUs are in one socket."""
    cores: tuple[Core, ...] = ()
    """Its CPUs, by the core that they are threads of. One whose siblings are not shown is in none."""


def read_numa_nodes(root: Path) -> list[SysfsNumaNode]:
    system = root / "sys/devices/system"
    online_cpus = set(parse_ranges(sysfs.read_text(system / "cpu/online")))
    folders_by_id = sysfs.list_numbered(system / "node", "node")
    if not folders_by_id and online_cpus:  # A kernel that was built without NUMA counts as one node.
        only_node = SysfsNumaNode(
            id=0,
            cpus=tuple(sorted(online_cpus)),
            memory_mb=_read_memory_mb(root / "proc"),
            hugepages=_read_hugepages(root / "sys/kernel/mm"),
            distances=None,
            socket=None,
            cores=_read_cores(system, sorted(online_cpus)),
        )
        return [only_node]

    present_ids = list(folders_by_id)
    online_ids = parse_ranges(sysfs.read_text(system / "node/online"))
    possible_ids = parse_ranges(sysfs.read_text(system / "node/possible"))
    nodes = []
    for node_id, folder in folders_by_id.items():
        cpus = tuple(cpu for cpu in _read_cpus(folder) if cpu in online_cpus or not online_cpus)
        nodes.append(
            SysfsNumaNode(
                id=node_id,
                cpus=cpus,
                memory_mb=_read_memory_mb(folder),
                hugepages=_read_hugepages(folder),
                distances=_read_distances(folder, present_ids, online_ids, possible_ids),
                socket=_read_socket(system, cpus),
                cores=_read_cores(system, cpus),
            )
        )
    return nodes


def read_memory_bytes(root: Path, node_id: int) -> int:
    """Return the size of a node's memory. On a kernel without NUMA, that is all of the machine's."""
    folder = root / f"sys/devices/system/node/node{node_id}"
    return 1024 * (_read_memory_kib(folder if folder.exists() else root / "proc") or 0)


def _read_cpus(node_folder: Path) -> list[int]:
    """Return a node's CPUs, from its list or else from its bit mask."""
    if cpu_list := sysfs.read_text(node_folder / "cpulist"):
        return parse_ranges(cpu_list)
    mask = sysfs.parse_int((sysfs.read_text(node_folder / "cpumap") or "").replace(",", ""), 16) or 0
    return [cpu for cpu in range(mask.bit_length()) if (mask >> cpu) & 1]


def _read_cores(system: Path, cpus: Sequence[int]) -> tuple[Core, ...]:
    """Return the cores of some online CPUs. It reads one file for each core."""
    cores, unseen = [], set(cpus)
    for cpu in cpus:
        if cpu in unseen:
            siblings = parse_ranges(sysfs.read_text(system / f"cpu/cpu{cpu}/topology/thread_siblings_list"))
            if cpu in siblings:
                cores.append(tuple(sorted(unseen.intersection(siblings))))
                unseen.difference_update(siblings)
    return tuple(cores)


def _read_memory_mb(folder: Path) -> int | None:
    size_kib = _read_memory_kib(folder)
    return None if size_kib is None else size_kib // 1024


def _read_memory_kib(folder: Path) -> int | None:
    total = re.search(r"MemTotal:\s*(\d{1,20}) kB", sysfs.read_text(folder / "meminfo") or "")
    return int(total[1]) if total else None


def _read_hugepages(folder: Path) -> dict[int, int]:
    counts_by_size_kib = {}
    for name in sysfs.list_names(folder / "hugepages"):
        if size := re.fullmatch(r"hugepages-(\d+)kB", name):
            count = sysfs.read_int(folder / "hugepages" / name / "nr_hugepages")
            counts_by_size_kib[int(size[1])] = count or 0
    return counts_by_size_kib


def _read_distances(
    node_folder: Path, present_ids: list[int], online_ids: list[int], possible_ids: list[int]
) -> dict[int, int] | None:
    """Return the distances from a node to those that are present, or None if they cannot be told.

    The file has no ids, only a value for each node that the kernel knows. So the values are paired with
    the first list of ids that is as long as they are.
    """
    row = sysfs.read_text(node_folder / "distance") or ""
    distances = [int(word) for word in re.findall(r"\b\d{1,20}\b", row)]
    for node_ids in (present_ids, online_ids, possible_ids):
        if distances and len(node_ids) == len(distances):
            pairs = zip(node_ids, distances, strict=True)
            return {node_id: distance for node_id, distance in pairs if node_id in present_ids}
    return None


def _read_socket(system: Path, cpus: tuple[int, ...]) -> int | None:
    """Return the socket that these CPUs are in, or None unless there is exactly one."""
    sockets = {sysfs.read_int(system / f"cpu/cpu{cpu}/topology/physical_package_id") for cpu in cpus}
    sockets -= {None, _UNKNOWN_SOCKET}
    return sockets.pop() if len(sockets) == 1 else None
