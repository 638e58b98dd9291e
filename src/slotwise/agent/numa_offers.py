"""The CPUs, memory and hugepages that each NUMA node offers, less what the host reserves for itself."""

from collections.abc import Sequence

from slotwise.agent.config import AgentConfig
from slotwise.agent.cpu_offers import dedicated_cores, unnamed_cpus
from slotwise.hardware.numa import SysfsNumaNode
from slotwise.model import limits
from slotwise.model.errors import BadInput
from slotwise.model.hosts import NumaNode
from slotwise.model.id_ranges import format_ranges

_KIB_PER_MIB = 2**10
_KIB_PER_GIB = 2**20


def build_numa_nodes(nodes: Sequence[SysfsNumaNode], config: AgentConfig) -> tuple[NumaNode, ...]:
    """Return the machine's NUMA nodes as they are reported, each with the pools that it offers."""
    reserve = config.reserve
    cpus = {node.id: unnamed_cpus(node, config) for node in nodes if node.cpus}
    cpu_counts = {node_id: len(node_cpus) for node_id, node_cpus in cpus.items()}
    # Memory on a node without CPUs is a GPU's, or is persistent, so it is no guest's RAM.
    memory_mb = {node.id: _memory_outside_hugepages(node) for node in nodes if node.cpus and node.memory_mb}
    amounts_by_class = {
        "VCPU": _subtract_reserve(cpu_counts, reserve.cpus, f"{config.source}: reserve.cpus"),
        "MEMORY_MB": _subtract_reserve(memory_mb, reserve.memory_mb, f"{config.source}: reserve.memory_mb"),
    }
    offered_nodes = []
    for node in nodes:
        pools = {name: amounts[node.id] for name, amounts in amounts_by_class.items() if node.id in amounts}
        pools |= {_hugepage_class(page_kib): count for page_kib, count in node.hugepages.items() if count}
        # The host gets the lowest cores, as the kernel does some of its own work only on the first.
        shared_cpus = cpus.get(node.id, [])[::-1][: pools.get("VCPU", 0)]
        attributes, cores = _build_attributes(node, shared_cpus), dedicated_cores(node, config)
        offered_nodes.append(
            NumaNode(node.id, pools, attributes, cores=cores, distances=node.distances or {})
        )
    return tuple(offered_nodes)


def _memory_outside_hugepages(node: SysfsNumaNode) -> int:
    """Return the node's ordinary memory, in MiB."""
    hugepages_kib = sum(page_kib * count for page_kib, count in node.hugepages.items())
    return max((node.memory_mb or 0) - hugepages_kib // _KIB_PER_MIB, 0)


def _build_attributes(node: SysfsNumaNode, shared_cpus: Sequence[int]) -> dict[str, str]:
    """Return the node's socket and shared CPUs. A value that is empty or too long to report is left out."""
    attributes = {
        "socket": "" if node.socket is None else str(node.socket),
        "cpuset": format_ranges(shared_cpus),
    }
    return {name: value for name, value in attributes.items() if 0 < len(value) <= limits.TEXT_BYTES}


def _subtract_reserve(amounts_by_node: dict[int, int], reserved: int, config_key: str) -> dict[int, int]:
    """Take `reserved` from the nodes in even shares, and return what each node has left.

    The smallest node goes first, so that the larger nodes make up any share that it cannot give.
    """
    total = sum(amounts_by_node.values())
    if amounts_by_node and reserved > total:
        raise BadInput(f"{config_key}: is {reserved}, but the machine has only {total} to spare. Lower it.")
    left_by_node: dict[int, int] = {}
    for node_id, amount in sorted(amounts_by_node.items(), key=lambda item: item[1]):
        remaining_nodes = len(amounts_by_node) - len(left_by_node)
        share_rounded_up = (reserved + remaining_nodes - 1) // remaining_nodes
        share = min(amount, share_rounded_up)
        left_by_node[node_id] = amount - share
        reserved -= share
    return left_by_node


def _hugepage_class(page_kib: int) -> str:
    """Return the resource class for hugepages of this size, such as CUSTOM_HUGEPAGES_2M."""
    if page_kib % _KIB_PER_GIB == 0:
        size = f"{page_kib // _KIB_PER_GIB}G"
    elif page_kib % _KIB_PER_MIB == 0:
        size = f"{page_kib // _KIB_PER_MIB}M"
    else:
        size = f"{page_kib}K"
    return f"CUSTOM_HUGEPAGES_{size}"
