"""The rules of an NVSwitch board, chiefly that a VM's whole GPUs are exactly one partition.

A GPU on such a fabric has the attribute `fabric_partitions`, with an entry `ID:SIZE` for each partition that
it is in. The rule says nothing of containers, of parts of GPUs, or of GPUs without the attribute.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

FABRIC_PARTITIONS = "fabric_partitions"
FABRIC_MODE, PASSTHROUGH = "fabric_mode", "passthrough"
PARTITION_ENTRY = re.compile(r"\s*(\d{1,10}):([1-9]\d{0,3})\s*", re.ASCII)


class PartitionEntry(NamedTuple):
    """A partition as one of its GPUs names it. `size` is its number of GPUs."""

    id: int
    size: int


@lru_cache(1024)
def parse_partitions(text: str) -> frozenset[PartitionEntry]:
    entries = filter(None, map(PARTITION_ENTRY.fullmatch, text.split(",")))
    return frozenset(PartitionEntry(int(entry[1]), int(entry[2])) for entry in entries)


def may_share_a_vm(attributes: Sequence[dict[str, str]]) -> bool:
    """Return whether the rule lets one VM have just these devices of a host whole."""
    on_fabric = [
        parse_partitions(each[FABRIC_PARTITIONS]) for each in attributes if FABRIC_PARTITIONS in each
    ]
    if not on_fabric:
        return True
    return any(partition.size == len(on_fabric) for partition in frozenset.intersection(*on_fabric))


def find_switch_refusal(attributes: Sequence[dict[str, str]], launcher: str) -> str | None:
    """Return why a VM cannot have these whole devices of a host, if its `launcher` attaches no NVSwitch."""
    gpu_count = sum(each.get(FABRIC_MODE) == PASSTHROUGH for each in attributes)
    if gpu_count < 2:
        return None
    return (
        f"a VM with {gpu_count} GPUs of this board needs its NVSwitches, which {launcher} does not attach. "
        "Set FABRIC_MODE=1 for the host's Fabric Manager, or exclude the switches in the agent's config"
    )
