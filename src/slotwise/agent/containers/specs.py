"""The CDI specs through which podman and containerd find a claim's devices."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from slotwise.agent.containers.file_sets import write_file_set
from slotwise.agent.containers.nvidia_toolkit import ToolkitSpec, find_toolkit_spec, select_edits
from slotwise.agent.journal import JournalEntry
from slotwise.attach.cdi import HostEdits, cdi_marker, cdi_spec, lacks_rdma_cm, needs_nvidia_libraries
from slotwise.attach.container_edits import CdiHook, ContainerEdits
from slotwise.attach.handle_addresses import list_device_nodes
from slotwise.hardware.device_users import find_mounting_process
from slotwise.hardware.host_files import node_exists
from slotwise.model.errors import BadInput, NotYet
from slotwise.model.handles import RDMA_CM_NODE, Handle

_FILE_PREFIX = "slotwise-claim-"
_CREATE_NVIDIA_NODES = "`nvidia-modprobe -u -c 0` and `nvidia-smi` as root"


def build_spec(
    root: Path,
    name: str,
    handles: Sequence[Handle],
    toolkit: ToolkitSpec | None,
    *,
    request: str | None = None,
    interface_hooks: Iterable[CdiHook] = (),
) -> dict[str, Any]:
    """Return the spec of these units on this host. `toolkit` is given if any of them is NVIDIA's."""
    paths_by_node = {node: root / node.removeprefix("/") for node in list_device_nodes(handles)}
    link_targets = {node: str(path.resolve()) for node, path in paths_by_node.items() if path.is_symlink()}
    vendor_edits = select_edits(root, toolkit, handles) if toolkit else ContainerEdits()
    return cdi_spec(name, handles, request, HostEdits(vendor_edits, tuple(interface_hooks), link_targets))


def build_spec_to_save(root: Path, cdi_folder: str, name: str, handles: Sequence[Handle]) -> dict[str, Any]:
    """Return a spec for its user to save, and make no change. Raise `BadInput` if it could not work."""
    needs_toolkit = any(map(needs_nvidia_libraries, handles))
    toolkit = find_toolkit_spec(root, cdi_folder) if needs_toolkit else None
    handles = [as_on_its_driver(handle) for handle in handles]
    for handle in handles:
        if problem := find_missing_node(root, handle):
            raise BadInput(problem)
    return build_spec(root, name, handles, toolkit)


def as_on_its_driver(handle: Handle) -> Handle:
    """Return a handle that implies no VFIO nodes for a PCI function which is not on VFIO."""
    return replace(handle, iommu_group=None) if handle.kind == "pci" and not handle.prepared else handle


def find_missing_node(root: Path, handle: Handle) -> str | None:
    """Return a sentence if a node that a unit needs does not exist, so that no container would start."""
    if lacks_rdma_cm(handle):
        return f"{RDMA_CM_NODE} does not exist: run `modprobe rdma_ucm`"
    for node in list_device_nodes([handle]):
        if not node_exists(root, node):
            fix = f"run {_CREATE_NVIDIA_NODES}" if node.startswith("/dev/nvidia") else "load its driver"
            return f"{node} does not exist: {fix}"
    return None


def write_specs(folder: Path, specs: Mapping[str, dict[str, Any]]) -> None:
    """Make Slotwise's files in the folder hold these specs, by name, and leave all other files alone."""
    write_file_set(folder, _FILE_PREFIX, {name: msgspec.json.encode(spec) for name, spec in specs.items()})


def require_no_container(root: Path, entry: JournalEntry) -> None:
    """Raise `NotYet` while a container that was given the entry's unit still runs.

    A container that has closed its device can open it again, whoever has the device by then. So the
    container is found by the marker that its spec has mounted, and not by its open files.
    """
    if not entry.cdi_names:
        return
    if process := find_mounting_process(root, {cdi_marker(name) for name in entry.cdi_names}):
        raise NotYet(f"a container that was given it still runs, with {process}")
