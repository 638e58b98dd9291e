"""Lays out a guest's vCPUs and memory in NUMA cells, one for each host node that its replica uses."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from slotwise.attach.pools import KIB_PER_MIB, Backing, NodeShare, Shares, find_shared_cpus, format_size
from slotwise.model.answers import NumaStatus
from slotwise.model.base import Value
from slotwise.model.errors import Refused

MAX_VCPUS = 4096  # No q35 machine takes more.
MAX_CELLS = 16  # Each takes a slot of the guest's root bus for its expander bus.
_MIN_CELL_KIB = 128 * KIB_PER_MIB
_LOCAL_DISTANCE, _MAX_DISTANCE = 10, 255
_XAPIC_IDS = 255

_Weights = Mapping[int | None, int]


class GuestSize(NamedTuple):
    """What a guest gets if its replica holds no CPUs, or no memory."""

    vcpus: int = 2
    memory_kib: int = 2048 * KIB_PER_MIB


class GuestCell(Value, frozen=True):
    """A NUMA node of the guest. Its `host_node` is None only if the replica is on no known node."""

    id: int
    host_node: int | None
    vcpus: range
    memory: Backing
    is_bound: bool
    """Whether its memory was claimed on the host node. Other memory only favours it, since it may be full."""
    distances: tuple[int, ...]
    """Its distance to each cell, or nothing if the host reports none."""


class CpuTopology(NamedTuple):
    sockets: int
    cores: int
    threads: int

    @property
    def needs_x2apic(self) -> bool:
        """Whether some vCPU has an APIC id beyond 8 bits. Each level of an id is padded to a power of two."""
        thread_bits, core_bits = (self.threads - 1).bit_length(), (self.cores - 1).bit_length()
        last_core = (self.sockets - 1) << core_bits | (self.cores - 1)
        return (last_core << thread_bits | (self.threads - 1)) >= _XAPIC_IDS


class CellLayout(Value, frozen=True):
    """A guest's cells, and the host CPUs of its threads. An empty set of CPUs leaves a thread unpinned."""

    cells: tuple[GuestCell, ...]
    topology: CpuTopology
    vcpu_pins: tuple[frozenset[int], ...]
    emulator_cpus: frozenset[int]
    notes: tuple[str, ...]

    @property
    def memory_kib(self) -> int:
        return sum(cell.memory.kib for cell in self.cells)

    @property
    def cpuset(self) -> frozenset[int]:
        """The host CPUs of all its threads, or none if any thread is unpinned."""
        return self.emulator_cpus.union(*set(self.vcpu_pins)) if all(self.vcpu_pins) else frozenset()


def lay_out_cells(
    shares: Shares, device_weights: Mapping[int, int], host_nodes: Sequence[NumaStatus], default: GuestSize
) -> CellLayout:
    """Return the cells for a replica's CPUs and memory, and for the nodes of its devices.

    `device_weights` has each node with a device. What is held on no node, or not held at all, is dealt out
    in proportion to these weights.
    """
    known_nodes = sorted({node for node in (*shares, *device_weights) if node is not None})
    nodes: list[int | None] = [*known_nodes] or [None]
    if len(nodes) > MAX_CELLS:
        raise Refused(f"It is on {len(nodes)} NUMA nodes, and a VM can mirror {MAX_CELLS}. Claim fewer.")
    weights = {node: 0 if node is None else device_weights.get(node, 0) for node in nodes}
    weights = weights if any(weights.values()) else dict.fromkeys(nodes, 1)

    pins_by_node = _pin_vcpus(shares, weights, host_nodes, default.vcpus)
    memory_by_node = _size_memory(shares, weights, default.memory_kib)
    # The guest's memory is the cells' in a row. With the largest pages first, every page in it is aligned.
    nodes.sort(key=lambda node: -(memory_by_node[node].page_kib or 0))
    first_vcpus = accumulate((len(pins_by_node[node]) for node in nodes), initial=0)
    distances = _find_distances(nodes, host_nodes)
    cells = tuple(
        GuestCell(
            id=cell_id,
            host_node=node,
            vcpus=range(*vcpu_bounds),
            memory=memory_by_node[node],
            is_bound=node in _find_bound_nodes(shares),
            distances=distances[cell_id] if distances else (),
        )
        for cell_id, (node, vcpu_bounds) in enumerate(zip(nodes, pairwise(first_vcpus), strict=True))
    )
    pins = tuple(pin for node in nodes for pin in pins_by_node[node])
    vcpu_nodes = (node for node in nodes if pins_by_node[node])
    return CellLayout(
        cells=cells,
        topology=_choose_topology(cells, _count_threads_per_core(shares, host_nodes)),
        vcpu_pins=pins,
        # QEMU's own threads stay off the dedicated cores, unless the host has no others.
        emulator_cpus=find_shared_cpus(host_nodes, vcpu_nodes) or frozenset().union(*pins),
        notes=tuple(_write_notes(shares, cells, pins, host_nodes)),
    )


def _deal(amount: int, weights: _Weights) -> dict[int | None, int]:
    """Split an amount into whole parts that are in proportion to the weights."""
    total = sum(weights.values())
    bounds = (amount * weight_so_far // total for weight_so_far in accumulate(weights.values(), initial=0))
    return {node: end - start for node, (start, end) in zip(weights, pairwise(bounds), strict=True)}


def _pin_vcpus(
    shares: Shares, weights: _Weights, host_nodes: Sequence[NumaStatus], default_vcpus: int
) -> dict[int | None, list[frozenset[int]]]:
    """Return the host CPUs of each vCPU, by node. A shared vCPU floats over its node's shared CPUs."""
    claimed_vcpus = sum(share.vcpus for share in shares.values())
    if (count := claimed_vcpus or default_vcpus) > MAX_VCPUS:
        raise Refused(f"It would have {count:,} vCPUs, and a VM can have {MAX_VCPUS:,}. Ask for fewer.")
    dealt = _deal(shares.get(None, NodeShare()).vcpus if claimed_vcpus else default_vcpus, weights)
    pins_by_node = {}
    for node in weights:
        share = NodeShare() if node is None else shares.get(node, NodeShare())
        shared_pins = [find_shared_cpus(host_nodes, [node])] * (share.shared_vcpus + dealt[node])
        pins_by_node[node] = [frozenset([cpu]) for cpu in share.dedicated_cpus] + shared_pins
    return pins_by_node


def _find_bound_nodes(shares: Shares) -> list[int | None]:
    """Return the nodes whose own memory the guest gets. Hugepages on no node win over ordinary pages."""
    page_sizes = {node: share.backing.page_kib for node, share in shares.items() if share.backing}
    return [
        node
        for node, page_kib in page_sizes.items()
        if node is not None and (page_kib or not page_sizes.get(None))
    ]


def _size_memory(shares: Shares, weights: _Weights, default_kib: int) -> dict[int | None, Backing]:
    """Return each node's memory. None is left without, because libvirt cannot start such a cell."""
    claimed = {node: share.backing for node, share in shares.items() if share.backing}
    memory = {node: claimed[node] for node in _find_bound_nodes(shares)}
    loose = claimed.get(None) if claimed else Backing(default_kib, None)
    # Memory that is on no node is for the nodes that have none. If all have some, it is left to QEMU.
    if loose and (open_weights := {node: max(weights[node], 1) for node in weights if node not in memory}):
        grain_kib = loose.page_kib or KIB_PER_MIB
        for node, grains in _deal(loose.kib // grain_kib, open_weights).items():
            if grains:
                memory[node] = Backing(grains * grain_kib, loose.page_kib)
    for node in weights:
        if node not in memory:
            _take_from_largest_cell(memory, _MIN_CELL_KIB)
            memory[node] = Backing(_MIN_CELL_KIB, None)
    return memory


def _take_from_largest_cell(memory: dict[int | None, Backing], kib: int) -> None:
    """Shrink the largest cell of ordinary pages, if one can spare this much, so that the total stays."""
    donors = [node for node, backing in memory.items() if not backing.page_kib and backing.kib >= 2 * kib]
    if donors:
        donor = max(donors, key=lambda node: memory[node].kib)
        memory[donor] = Backing(memory[donor].kib - kib, None)


def _find_distances(nodes: Sequence[int | None], host_nodes: Sequence[NumaStatus]) -> list[tuple[int, ...]]:
    """Return the host's table of distances between these nodes, or nothing if libvirt would refuse it."""
    reported: dict[int | None, dict[int, int]] = {node.id: node.distances for node in host_nodes}
    rows = []
    for source in nodes:
        row = {target: reported.get(source, {}).get(target, 0) for target in nodes if target is not None}
        remote_distances = [distance for target, distance in row.items() if target != source]
        if not remote_distances or not all(
            _LOCAL_DISTANCE < far <= _MAX_DISTANCE for far in remote_distances
        ):
            return []
        rows.append(tuple(_LOCAL_DISTANCE if target == source else row[target] for target in row))
    return rows


def _count_threads_per_core(shares: Shares, host_nodes: Sequence[NumaStatus]) -> int:
    """Return how many vCPUs in a row are siblings on the host, if that is the same for all. Else 1."""
    if any(share.shared_vcpus for share in shares.values()):
        return 1
    core_by_cpu = {cpu: core for node in host_nodes for core in node.cores for cpu in core}
    core_sizes = {
        len(list(siblings))
        for share in shares.values()
        for _, siblings in groupby(share.dedicated_cpus, lambda cpu: core_by_cpu.get(cpu, (cpu,)))
    }
    return core_sizes.pop() if len(core_sizes) == 1 else 1


def _choose_topology(cells: Sequence[GuestCell], threads: int) -> CpuTopology:
    """Return the largest equal sockets of which none spans two cells, as Linux expects of a shared cache."""
    cores_by_cell = [len(cell.vcpus) // threads for cell in cells]
    cores_per_socket = math.gcd(*cores_by_cell)
    return CpuTopology(sum(cores_by_cell) // cores_per_socket, cores_per_socket, threads)


def _write_notes(
    shares: Shares,
    cells: Sequence[GuestCell],
    pins: Sequence[frozenset[int]],
    host_nodes: Sequence[NumaStatus],
) -> Iterator[str]:
    """Yield a sentence for each way in which the guest has more, or less, than was claimed."""
    if not any(share.vcpus for share in shares.values()):
        yield f"the claim holds no CPUs, so the VM's {len(pins)} vCPUs are not counted. Claim VCPU or PCPU."
    if not all(pins) and any(node.cores for node in host_nodes):
        yield (
            "no NUMA node reports a cpuset, so shared vCPUs are not kept off dedicated cores, and the "
            "libvirt hook refuses the domain. Claim only PCPU, or report the shared CPUs."
        )
    guest_kib = sum(cell.memory.kib for cell in cells)
    claimed_kib = sum(share.kib_by_page_size.total() for share in shares.values())
    if not claimed_kib:
        yield (
            f"the claim holds no memory, so the VM's {format_size(guest_kib)} is not counted. "
            "Claim MEMORY_MB or hugepages."
        )
        return
    if claimed_kib > guest_kib:
        yield (
            f"the guest gets {format_size(guest_kib)} of the {format_size(claimed_kib)} that is claimed, "
            "because a NUMA cell has pages of one size. The rest is left to QEMU."
        )
    if not shares.get(None, NodeShare()).backing:
        for cell in cells:
            if not cell.is_bound:
                yield (
                    f"the claim holds no memory on NUMA node {cell.host_node}, so that cell of the guest "
                    f"has only {format_size(cell.memory.kib)}."
                )
