"""Creates the device nodes of NVIDIA's driver, which neither the kernel nor a udev rule makes.

On a host, NVIDIA's libraries have nvidia-modprobe make a node when they first need it. A container cannot,
and its runtime refuses a node that the host lacks. The chart's pod has no nvidia-modprobe, so the nodes are
made here, with the numbers, the owner and the mode that the driver gives in /proc.
"""

import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from slotwise.hardware import sysfs
from slotwise.hardware.actuator import Hands
from slotwise.hardware.host_files import locate_host_file
from slotwise.model.errors import DeviceFault, NotYet
from slotwise.model.handles import NVIDIA_CONTROL_NODE

UVM_NODE = "/dev/nvidia-uvm"
_GPU_NODE = re.compile(r"/dev/nvidia(\d+)")
_NVIDIA_MAJOR = 195  # The other majors are handed out anew each time that a module is loaded.
_CONTROL_MINOR, _MODESET_MINOR = 255, 254
_DEFAULT_MODE = 0o666
_PROC_FOLDER = "/proc/driver/nvidia"


class Capability(NamedTuple):
    """A right that the driver grants to whoever can open a node, such as the use of a MIG instance."""

    minor: int
    mode: int

    @property
    def node(self) -> str:
        return f"/dev/nvidia-caps/nvidia-cap{self.minor}"


class _Permissions(NamedTuple):
    mode: int
    user: int = 0
    group: int = 0


def read_capability(root: Path, name: str) -> Capability | None:
    """Read a capability such as gpu0/mig/gi1/access, or return None if the driver does not show it."""
    numbers = _read_numbers(root, f"capabilities/{name}")
    if "DeviceFileMinor" not in numbers:
        return None
    return Capability(numbers["DeviceFileMinor"], numbers.get("DeviceFileMode", stat.S_IRUSR))


def read_cuda_uuids(root: Path) -> dict[str, str | None]:
    """Return each GPU that is on the driver, by its node, with its UUID if the driver has read that yet."""
    folder = root / _PROC_FOLDER.removeprefix("/") / "gpus"
    uuids = {}
    for address in sysfs.list_names(folder):
        information = sysfs.read_text(folder / address / "information") or ""
        uuid = re.search(r"GPU UUID:\s*(GPU-[0-9a-f-]{36})", information)
        if minor := re.search(r"Device Minor:\s*(\d+)", information):
            uuids[f"/dev/nvidia{minor[1]}"] = uuid[1] if uuid else None
    return uuids


def create_compute_nodes(hands: Hands, wanted_nodes: Iterable[str]) -> None:
    """Create the GPUs' nodes among `wanted_nodes`, and those that all GPUs share, unless they exist."""
    if _read_major(hands.root, "nvidia-uvm") is None:
        _run(hands, "modprobe", "nvidia-uvm")
    numbers = {NVIDIA_CONTROL_NODE: (_NVIDIA_MAJOR, _CONTROL_MINOR)}
    for node in wanted_nodes:
        if gpu := _GPU_NODE.fullmatch(node):
            numbers[node] = (_NVIDIA_MAJOR, int(gpu[1]))
    if uvm_major := _read_major(hands.root, "nvidia-uvm"):  # After a dry run's modprobe there is none.
        numbers |= {UVM_NODE: (uvm_major, 0), f"{UVM_NODE}-tools": (uvm_major, 1)}
    if (hands.root / "sys/module/nvidia_modeset").is_dir():
        numbers["/dev/nvidia-modeset"] = (_NVIDIA_MAJOR, _MODESET_MINOR)
    parameters = _read_numbers(hands.root, "params")
    permissions = _Permissions(
        parameters.get("DeviceFileMode", _DEFAULT_MODE),
        parameters.get("DeviceFileUID", 0),
        parameters.get("DeviceFileGID", 0),
    )
    for node, (major, minor) in numbers.items():
        _create_node(hands, node, major, minor, permissions)


def create_capability_node(hands: Hands, capability: Capability) -> None:
    if major := _read_major(hands.root, "nvidia-caps"):
        _create_node(hands, capability.node, major, capability.minor, _Permissions(capability.mode))


def _create_node(hands: Hands, node: str, major: int, minor: int, permissions: _Permissions) -> None:
    """Create a node unless it exists. One that has the numbers of a module's earlier loading is replaced."""
    path = hands.root / node.removeprefix("/")
    if os.path.lexists(path):
        found = path.lstat()
        if not stat.S_ISCHR(found.st_mode) or found.st_rdev == os.makedev(major, minor):
            return
        _run(hands, "rm", "-f", path)
    if not path.parent.is_dir():
        _run(hands, "mkdir", "-p", "-m", "755", path.parent)
    _run(hands, "mknod", "-m", f"{permissions.mode & 0o777:o}", path, "c", major, minor)
    if permissions.user or permissions.group:
        _run(hands, "chown", f"{permissions.user}:{permissions.group}", path)


def _run(hands: Hands, *words: object) -> None:
    """Run a command whose failure is the host's and not the GPU's, so that it must not cause a quarantine."""
    try:
        hands.run([str(word) for word in words])
    except DeviceFault as error:
        raise NotYet(f"NVIDIA's device nodes cannot be made: {error.detail}") from None


def _read_major(root: Path, driver: str) -> int | None:
    major = re.search(rf"^\s*(\d+) {driver}$", sysfs.read_text(root / "proc/devices") or "", re.MULTILINE)
    return int(major[1]) if major else None


def _read_numbers(root: Path, name: str) -> dict[str, int]:
    """Return the numbers in a file of the driver's. NVIDIA's runtime masks those in a container's /proc."""
    text = sysfs.read_text(locate_host_file(root, f"{_PROC_FOLDER}/{name}")) or ""
    return {key: int(value) for key, value in re.findall(r"^(\w+):\s*(\d{1,10})$", text, re.MULTILINE)}
