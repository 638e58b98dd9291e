"""Reads what amdgpu shows of a GPU: its XGMI hive, and the partitions of an MI300 or later.

The first partition has the GPU's own DRM nodes. Each further one has those of a platform device,
amdgpu_xcp_N, which does not say whose it is, and exists even if the mode leaves it unused. The topology of
KFD, the compute driver, has a node for each partition in use, with its render node and its GPU's location.
"""

import re
from pathlib import Path
from typing import NamedTuple

from slotwise.hardware import sysfs
from slotwise.model.base import Value
from slotwise.model.handles import AMD_COMPUTE_NODE

KFD_NODE = AMD_COMPUTE_NODE
COMPUTE_MODE_FILE = "current_compute_partition"
_UNPARTITIONED_MODE = "SPX"
_KFD_FOLDER = "sys/class/kfd/kfd"


class AmdGpu(Value, frozen=True, omit_defaults=False):
    """A GPU that is on amdgpu."""

    xgmi_hive: str | None
    uuid: str | None
    """What ROCm calls it. A partitioned GPU has none, since its partitions may all answer to the same."""
    partition_type: str | None
    """Its compute mode and its memory mode, such as cpx_nps4, if it is a model that can be partitioned."""
    partitions: tuple[tuple[str, ...], ...]
    """The DRM nodes of each partition."""


class _KfdNode(NamedTuple):
    domain: int
    location_id: int
    render_node: str
    unique_id: int

    @property
    def pci_slot(self) -> tuple[int, int]:
        """The lowest three bits of the location, a PCI function's number, hold the partition's instead."""
        return self.domain, self.location_id >> 3


def read_amd_gpu(root: Path, folder: Path) -> AmdGpu:
    """Read the GPU whose PCI function has this sysfs folder."""
    own_nodes = _list_drm_nodes(folder)
    kfd_nodes = _read_kfd_nodes(root)
    first_kfd_node = next((node for node in kfd_nodes if node.render_node in own_nodes), None)
    compute_mode = sysfs.read_text(folder / COMPUTE_MODE_FILE)
    memory_mode = sysfs.read_text(folder / "current_memory_partition")
    is_partitioned = compute_mode not in (None, _UNPARTITIONED_MODE)
    partitions: list[tuple[str, ...]] = []
    if compute_mode and first_kfd_node:
        partitions.append(own_nodes)
        if is_partitioned:
            siblings = [node for node in kfd_nodes if node.pci_slot == first_kfd_node.pci_slot]
            partitions += _list_platform_partitions(root, siblings)
    return AmdGpu(
        xgmi_hive=name_xgmi_hive(sysfs.read_int(folder / "xgmi_hive_info/xgmi_hive_id")),
        uuid=_find_uuid(first_kfd_node, kfd_nodes) if first_kfd_node and not is_partitioned else None,
        partition_type="_".join(filter(None, (compute_mode, memory_mode))).lower() if partitions else None,
        partitions=tuple(partitions),
    )


def read_rocm_uuids(root: Path) -> dict[str, str | None]:
    """Return, by render node, each GPU and partition that ROCm can see, with the UUID that names it alone."""
    kfd_nodes = _read_kfd_nodes(root)
    return {node.render_node: _find_uuid(node, kfd_nodes) for node in kfd_nodes}


def has_compute_driver(root: Path) -> bool:
    """Return whether amdgpu has KFD, without which there is no /dev/kfd."""
    return (root / _KFD_FOLDER).is_dir()


def name_xgmi_hive(hive_id: int | None) -> str | None:
    """Return a hive's id in hex, as AMD's tools print it. An id of 0 means that there is no hive."""
    return f"{hive_id:x}" if hive_id else None


def _find_uuid(node: _KfdNode, all_nodes: list[_KfdNode]) -> str | None:
    """Return a node's UUID, unless it has none or shares it. ROCm takes a shared one to name no GPU."""
    is_unique = [other.unique_id for other in all_nodes].count(node.unique_id) == 1
    return f"GPU-{node.unique_id:016x}" if node.unique_id and is_unique else None


def _list_platform_partitions(root: Path, kfd_nodes: list[_KfdNode]) -> list[tuple[str, ...]]:
    """Return the DRM nodes of each of these KFD nodes that is on a platform device."""
    platform = root / "sys/devices/platform"
    names = (name for name in sysfs.list_names(platform) if name.startswith("amdgpu_xcp"))
    candidates = [_list_drm_nodes(platform / name) for name in names]
    return [nodes for kfd_node in kfd_nodes for nodes in candidates if kfd_node.render_node in nodes]


def _list_drm_nodes(device_folder: Path) -> tuple[str, ...]:
    names = sysfs.list_names(device_folder / "drm")
    return tuple(f"/dev/dri/{name}" for name in names if re.fullmatch(r"(card|renderD)\d+", name))


def _read_kfd_nodes(root: Path) -> list[_KfdNode]:
    """Return the GPUs and partitions in KFD's topology, in the order of their locations."""
    nodes = []
    for folder in sysfs.list_numbered(root / _KFD_FOLDER / "topology/nodes", "").values():
        lines = re.findall(r"^(\w+) (\d{1,20})$", sysfs.read_text(folder / "properties") or "", re.MULTILINE)
        values = {name: int(value) for name, value in lines}
        if render_minor := values.get("drm_render_minor"):  # A CPU's node has 0.
            nodes.append(
                _KfdNode(
                    domain=values.get("domain", 0),
                    location_id=values.get("location_id", 0),
                    render_node=f"/dev/dri/renderD{render_minor}",
                    unique_id=values.get("unique_id", 0),
                )
            )
    return sorted(nodes)
