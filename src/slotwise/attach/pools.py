"""Sums up the CPUs and the memory that a replica holds, and finds the host CPUs on which it may run."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from slotwise.model.answers import NumaStatus
from slotwise.model.claims import Assignment
from slotwise.model.id_ranges import parse_ranges

KIB_PER_MIB = 2**10
_HUGEPAGE_CLASS = re.compile(r"CUSTOM_HUGEPAGES_([1-9][0-9]{0,3})([KMG])")
_KIB_PER_UNIT = {"K": 1, "M": 2**10, "G": 2**20}


class Backing(NamedTuple):
    """An amount of memory, in hugepages of `page_kib`, or in ordinary pages if that is None."""

    kib: int
    page_kib: int | None


@dataclass
class NodeShare:
    """What a replica holds on one NUMA node, or on none."""

    dedicated_cpus: list[int] = field(default_factory=list)  # They come core by core.
    shared_vcpus: int = 0
    kib_by_page_size: Counter[int | None] = field(default_factory=Counter)

    @property
    def vcpus(self) -> int:
        return len(self.dedicated_cpus) + self.shared_vcpus

    @property
    def backing(self) -> Backing | None:
        """The memory that a guest gets here. A NUMA cell has pages of one size, so the hugepages win."""
        backings = (Backing(kib, page_kib) for page_kib, kib in self.kib_by_page_size.items())
        return max(backings, key=lambda backing: (backing.page_kib is not None, backing), default=None)


Shares = dict[int | None, NodeShare]
"""A replica's shares by host node. None stands for what is counted on the host as a whole."""


def sum_pools(assignments: Iterable[Assignment]) -> Shares:
    """Return the CPUs and the memory among a replica's assignments. Other pools mean nothing to a VM."""
    shares: Shares = {}
    for assignment in assignments:
        amount, resource_class = assignment.amount or 0, assignment.resource_class
        if not amount:
            continue
        if assignment.cpus:
            shares.setdefault(assignment.numa, NodeShare()).dedicated_cpus += assignment.cpus
        elif resource_class in ("VCPU", "PCPU"):  # A host that lists no cores gives PCPU as a mere count.
            shares.setdefault(assignment.numa, NodeShare()).shared_vcpus += amount
        elif resource_class == "MEMORY_MB":
            shares.setdefault(assignment.numa, NodeShare()).kib_by_page_size[None] += amount * KIB_PER_MIB
        elif size := _HUGEPAGE_CLASS.fullmatch(resource_class):
            page_kib = int(size[1]) * _KIB_PER_UNIT[size[2]]
            shares.setdefault(assignment.numa, NodeShare()).kib_by_page_size[page_kib] += amount * page_kib
    return dict(sorted(shares.items(), key=lambda item: (item[0] is None, item[0])))


def find_shared_cpus(host_nodes: Sequence[NumaStatus], near: Iterable[int | None]) -> frozenset[int]:
    """Return the shared CPUs of the nodes `near`, or of all nodes if those have none.

    The result is empty if the host reports none.
    """
    cpus_by_node = {
        node.id: set(parse_ranges(node.attributes.get("cpuset"))).difference(*node.cores)
        for node in host_nodes
    }
    near_cpus = frozenset(cpu for node in near if node is not None for cpu in cpus_by_node.get(node, ()))
    return near_cpus or frozenset().union(*cpus_by_node.values())


def find_cpuset(shares: Shares, host_nodes: Sequence[NumaStatus]) -> frozenset[int]:
    """Return all the host CPUs on which the claimed CPUs run, or none if some of those are unknown.

    A replica without CPUs may run anywhere but on dedicated cores.
    """
    if not any(share.vcpus for share in shares.values()) and any(node.cores for node in host_nodes):
        return find_shared_cpus(host_nodes, near=())
    cpus: set[int] = set()
    for node, share in shares.items():
        cpus.update(share.dedicated_cpus)
        if share.shared_vcpus:
            if not (shared_cpus := find_shared_cpus(host_nodes, [node])):
                return frozenset()
            cpus |= shared_cpus
    return frozenset(cpus)


def format_size(kib: int) -> str:
    """Write a size as QEMU reads it, in the largest unit that divides it, such as `2M`."""
    unit = next(unit for unit in "GMK" if kib % _KIB_PER_UNIT[unit] == 0)
    return f"{kib // _KIB_PER_UNIT[unit]}{unit}"
