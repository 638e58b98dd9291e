"""Names a claim's GPUs to a program on the host, which can open other tenants' GPUs too.

Only UUIDs will do. CUDA and ROCm also take numbers, but those shift whenever an earlier GPU leaves its driver
for a VM or a reset, and a job's next program would then get another tenant's GPU.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from slotwise.attach.environment import CUDA_LIST, GPU_LISTS, ROCM_LIST, find_unnamed_gpus
from slotwise.hardware.amdgpu import read_rocm_uuids
from slotwise.hardware.nvidia.device_nodes import read_cuda_uuids
from slotwise.model.handles import Handle

_UUID_READERS = {CUDA_LIST: read_cuda_uuids, ROCM_LIST: read_rocm_uuids}


class GpuLists(NamedTuple):
    variables: dict[str, str]
    impossible: list[str]  # No value of these variables would name just the claim's GPUs.


def complete_gpu_lists(root: Path, handles: Sequence[Handle]) -> GpuLists:
    """Work out, from this machine, the lists for which the handles do not have every name."""
    lists = GpuLists({}, [])
    for variable in find_unnamed_gpus(handles):
        gpus = [handle for handle in handles if GPU_LISTS[variable] in handle.device_nodes]
        uuids_by_node = _UUID_READERS[variable](root)
        if names := _name_gpus(gpus, variable, uuids_by_node):
            lists.variables[variable] = ",".join(names)
        elif not _has_every_gpu(gpus, uuids_by_node):
            lists.impossible.append(variable)
    return lists


def hide_unclaimed_gpus(root: Path, handles: Sequence[Handle]) -> dict[str, str]:
    """Return an empty list for each vendor that has GPUs on this machine, but none in the claim."""
    own_nodes = {node for handle in handles for node in handle.device_nodes}
    if GPU_LISTS[ROCM_LIST] in own_nodes:
        return {}  # HIP reads CUDA's list too, so an empty one could hide the claim's AMD GPUs.
    return {
        variable: ""
        for variable, shared_node in GPU_LISTS.items()
        if shared_node not in own_nodes
        and not any(variable in handle.variables for handle in handles)
        and (gpu_nodes := _UUID_READERS[variable](root))
        and own_nodes.isdisjoint(gpu_nodes)
    }


def _name_gpus(gpus: Sequence[Handle], variable: str, uuids_by_node: Mapping[str, str | None]) -> list[str]:
    """Return the names of all these GPUs and their partitions, or none unless each has one."""
    names = []
    for gpu in gpus:
        local_uuids = [uuids_by_node[node] for node in gpu.device_nodes if node in uuids_by_node]
        if variable in gpu.variables:
            names.append(gpu.variables[variable])
        elif local_uuids and all(local_uuids):
            names += filter(None, local_uuids)
        else:
            return []
    return list(dict.fromkeys(names))


def _has_every_gpu(gpus: Sequence[Handle], uuids_by_node: Mapping[str, str | None]) -> bool:
    """Return whether these are all of the vendor's GPUs on this machine, so that they need no list."""
    own_nodes = {node for gpu in gpus for node in gpu.device_nodes}
    return bool(uuids_by_node) and own_nodes.issuperset(uuids_by_node)
