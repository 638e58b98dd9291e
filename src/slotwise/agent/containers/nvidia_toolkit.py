"""Takes what a container needs of NVIDIA's driver from the spec that `nvidia-ctk cdi generate` has written.

That spec has edits that all GPUs share: the driver's libraries and programs, the hooks that link them, and
the control nodes. It also has a device for each GPU, which may be out of date in ways that do not show: a
GPU's minor number can change, and MIG instances come and go. So a unit's own nodes always come from its
handle, and the toolkit's numbers are never copied.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import msgspec

from slotwise.attach.container_edits import CdiDeviceNode, CdiHook, CdiMount, ContainerEdits
from slotwise.attach.handle_addresses import list_device_nodes
from slotwise.formats.syntax import parse_file
from slotwise.hardware import sysfs
from slotwise.hardware.host_files import host_file_exists, locate_host_file, node_exists
from slotwise.model.base import Value
from slotwise.model.errors import BadInput
from slotwise.model.handles import PCI_ADDRESS, Handle

# The first is the toolkit's own. NVIDIA's GPU Operator has it write only the second, with the same libraries.
_KINDS = ("nvidia.com/gpu", "management.nvidia.com/gpu")
_FOLDERS = ("/var/run/cdi", "/etc/cdi")  # Runtimes prefer them in this order.
_MAX_SPEC_BYTES = 4 << 20
_CUDA_LIBRARY = re.compile(r"/libcuda\.so(\.[\d.]+)?$")
_DRIVER_VERSION = re.compile(r"/libcuda\.so\.(\d{3,}\.[\d.]+)$")
# These reach one GPU, one MIG instance or one IMEX channel, or are folders of such nodes.
_TENANTS_NODE = re.compile(r"/dev(/?|/nvidia\d+|/nvidia-caps.*|/dri(/.*)?)$")
# A mount in these is a daemon's socket, which exists only while the daemon runs.
_SOCKET_FOLDERS = ("/run/", "/var/run/", "/tmp/")


class _ToolkitDevice(Value, frozen=True, rename="camel"):
    container_edits: ContainerEdits = ContainerEdits()


class ToolkitSpec(Value, frozen=True, rename="camel"):
    kind: str
    devices: tuple[_ToolkitDevice, ...] = ()
    container_edits: ContainerEdits = ContainerEdits()


def find_toolkit_spec(root: Path, cdi_folder: str) -> ToolkitSpec:
    """Return the first spec that fits the host's driver. Raise `BadInput`, with the fix, if none does."""
    problems, specs = [], []
    for name, data in _read_candidates(root, cdi_folder):
        try:
            if (spec := _parse_spec(data, name)).kind in _KINDS:
                specs.append((name, spec))
        except BadInput as error:
            problems.append(f"{error.detail} Or else run {_generate_command(name)}")
    for name, spec in sorted(specs, key=lambda named: _KINDS.index(named[1].kind)):
        cause = _find_staleness(root, spec)
        if cause is None:
            return spec
        problems.append(f"{name} is out of date: {cause}. Run {_generate_command(name)}")
    command = _generate_command(f"{_FOLDERS[0]}/nvidia.yaml")
    missing = f"no CDI spec has NVIDIA's libraries. Install the NVIDIA Container Toolkit, and run {command}"
    raise BadInput(problems[0] if problems else missing)


def select_edits(root: Path, spec: ToolkitSpec, handles: Sequence[Handle]) -> ContainerEdits:
    """Return what a container with these units needs of the toolkit's spec, which is no other GPU's node."""
    shared, own_nodes = spec.container_edits, set(list_device_nodes(handles))
    return ContainerEdits(
        env=tuple(line for line in shared.env if not line.partition("=")[0].endswith("_VISIBLE_DEVICES")),
        device_nodes=tuple(
            CdiDeviceNode(node.path)
            for node in shared.device_nodes
            if node.path not in own_nodes
            and not _TENANTS_NODE.search(node.path)
            and node_exists(root, node.path)  # Its module may not be loaded.
        ),
        mounts=tuple(
            mount
            for mount in shared.mounts
            if not _TENANTS_NODE.search(mount.host_path)
            and (not _is_socket(mount) or host_file_exists(root, mount.host_path))
        ),
        hooks=tuple(dict.fromkeys((*shared.hooks, *_find_own_hooks(spec, handles)))),
    )


def _find_own_hooks(spec: ToolkitSpec, handles: Sequence[Handle]) -> Iterator[CdiHook]:
    """Yield the hooks of the toolkit's devices that are these units, such as those that link DRM nodes."""
    for handle in handles:
        for device in spec.devices:
            nodes = {node.path for node in device.container_edits.device_nodes}
            if not nodes or not nodes.issubset(handle.device_nodes):
                continue
            for hook in device.container_edits.hooks:
                addresses = {match[0] for match in PCI_ADDRESS.finditer(" ".join(hook.args))}
                if addresses.issubset({handle.address, handle.parent}):
                    yield hook


def _read_candidates(root: Path, cdi_folder: str) -> Iterator[tuple[str, bytes]]:
    """Yield the path on the host and the contents of each spec that mentions one of the toolkit's kinds."""
    for folder in dict.fromkeys((str(Path(cdi_folder).absolute()), *_FOLDERS)):
        for file_name in sysfs.list_names(locate_host_file(root, folder)):
            if not file_name.endswith((".yaml", ".json")):
                continue
            name = f"{folder}/{file_name}"
            try:
                with locate_host_file(root, name).open("rb") as file:
                    data = file.read(_MAX_SPEC_BYTES)
            except OSError:
                continue
            if _KINDS[0].encode() in data:
                yield name, data


@lru_cache(maxsize=8)  # The files are read in every round, and parsing takes far longer.
def _parse_spec(data: bytes, name: str) -> ToolkitSpec:
    try:
        return msgspec.convert(parse_file(data, name), ToolkitSpec, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"{name} is no CDI spec: {error}. Mend it.") from None


def _find_staleness(root: Path, spec: ToolkitSpec) -> str | None:
    """Return how a spec shows that it was not generated for the driver and the toolkit that the host has."""
    edits = spec.container_edits
    files = [mount.host_path for mount in edits.mounts if not _is_socket(mount)]
    if not any(map(_CUDA_LIBRARY.search, files)):
        return "it has no libcuda.so"
    versions = {match[1] for path in files if (match := _DRIVER_VERSION.search(path))}
    loaded_version = sysfs.read_text(root / "sys/module/nvidia/version")
    if versions and loaded_version and loaded_version not in versions:
        return f"it is for driver {min(versions)}, but {loaded_version} is loaded"
    for path in dict.fromkeys((*files, *(hook.path for hook in edits.hooks))):
        if not host_file_exists(root, path):
            return f"{path} does not exist"
    return None


def _is_socket(mount: CdiMount) -> bool:
    return mount.container_path.startswith(_SOCKET_FOLDERS)


def _generate_command(name: str) -> str:
    return f"`nvidia-ctk cdi generate --output={name}`"
