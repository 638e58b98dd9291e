"""Writes a claim's GPUs as Slurm's gres.conf, and the lines of slurm.conf that must match that."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from slotwise.attach.launch.nodes import JobGpu, JobNode
from slotwise.model.handles import AMD_COMPUTE_NODE
from slotwise.model.launch_files import LaunchFile
from slotwise.model.summaries import list_some

_NVIDIA_VENDOR_ID = "10de"
_NVIDIA_FILE = re.compile(r"/dev/nvidia\d+")
_MIG_FILE = re.compile(r"/dev/nvidia\d+|/dev/nvidia-caps/nvidia-cap\d+")
_RENDER_FILE = re.compile(r"/dev/dri/renderD\d+")
_UNSAFE_IN_A_TYPE = re.compile(r"[^a-z0-9.-]+")
_LIKE_A_COUNT = re.compile(r"\d+[kmgtp]?")
_NVIDIA_FLAG, _AMD_FLAG = " Flags=nvidia_gpu_env", " Flags=amd_gpu_env"


def write_gres_conf(nodes: Sequence[JobNode]) -> LaunchFile:
    """Write a line for each GPU. Where a node's device files are not all known, its GPUs are only counted."""
    lines: list[str] = []
    fileless_nodes = []
    for node in nodes:
        starts = [f"NodeName={node.name} Name=gpu{name and f' Type={name}'}" for name in _name_types(node)]
        files = _find_vm_files(node.gpus) if node.is_vm else _find_host_files(node.gpus)
        if files is None:  # Slurm refuses a node on which only some have files.
            fileless_nodes.append(node.name)
            lines += (f"{start} Count={count}\n" for start, count in Counter(starts).items())
        else:
            gpus = sorted(zip(starts, files, strict=True), key=lambda gpu: gpu[1].order)
            lines += (f"{start} {own.settings}\n" for start, own in gpus)
    if not fileless_nodes:
        return LaunchFile("".join(lines), () if lines else ("The claim holds no GPU, so the file is empty.",))
    fix = (
        "Only NVIDIA's can be foretold. Add each File as the VM shows it."
        if nodes[0].is_vm
        else "If the GPUs go to VMs, use --vms. Otherwise their host must report them on their own driver."
    )
    note = f"slurmd needs the GPUs' device files, which are not known on {list_some(fileless_nodes)}. {fix}"
    return LaunchFile("".join(lines), (note,), complete=False)


def write_nodes_conf(nodes: Sequence[JobNode]) -> LaunchFile:
    """Write the lines that declare the nodes, for slurm.conf to include.

    Memory is left out: a node's system keeps some, and Slurm drains a node that has less than is declared.
    """
    lines = ["GresTypes=gpu\n"] if any(node.gpus for node in nodes) else []
    for node in nodes:
        gres = ",".join(
            f"gpu:{name and f'{name}:'}{count}" for name, count in Counter(_name_types(node)).items()
        )
        lines.append(
            f"NodeName={node.name}{f' CPUs={node.cpus}' if node.cpus else ''}{gres and f' Gres={gres}'}\n"
        )
    return LaunchFile("".join(lines))


class _GpuFiles(NamedTuple):
    """The device files that tell one GPU from the rest, and the flag that picks its vendor's variables."""

    paths: tuple[str, ...]
    flag: str = ""

    @property
    def order(self) -> list[tuple[int, str]]:
        """The key that sorts files by their numbers. Slurm numbers a node's GPUs by their lines."""
        return [(len(path), path) for path in self.paths]

    @property
    def settings(self) -> str:
        return f"{'File' if len(self.paths) == 1 else 'MultipleFiles'}={','.join(self.paths)}{self.flag}"


def _name_types(node: JobNode) -> list[str]:
    """Return each GPU's type, or else empty names for all.

    Slurm refuses a node on which only some have a type. Which of unlike GPUs a VM numbers first is unknown.
    """
    names = [_spell_type(gpu.unit.type or gpu.attributes.get("product", "")) for gpu in node.gpus]
    return names if all(names) and not (node.is_vm and len(set(names)) > 1) else [""] * len(names)


def _spell_type(product: str) -> str:
    name = _UNSAFE_IN_A_TYPE.sub("_", product.lower()).strip("_")
    return f"gpu_{name}" if _LIKE_A_COUNT.fullmatch(name) else name


def _find_vm_files(gpus: Sequence[JobGpu]) -> list[_GpuFiles] | None:
    """Return the files as a VM has them. It sees only its own GPUs, which NVIDIA's driver numbers from 0."""
    if any(gpu.attributes.get("vendor_id") != _NVIDIA_VENDOR_ID for gpu in gpus):
        return None
    return [_GpuFiles((f"/dev/nvidia{number}",), _NVIDIA_FLAG) for number in range(len(gpus))]


def _find_host_files(gpus: Sequence[JobGpu]) -> list[_GpuFiles] | None:
    """Return the files that the host reports, or None unless each GPU has files of its own."""
    files = [_find_reported_files(gpu) for gpu in gpus]
    return files if all(own.paths for own in files) and len(set(files)) == len(files) else None


def _find_reported_files(gpu: JobGpu) -> _GpuFiles:
    handle = gpu.unit.handle
    if handle is None or gpu.unit.missing:  # A missing GPU's file may be another's by now.
        return _GpuFiles(())
    if handle.kind == "mig":
        return _GpuFiles(tuple(filter(_MIG_FILE.fullmatch, handle.device_nodes)), _NVIDIA_FLAG)
    if nvidia_files := tuple(filter(_NVIDIA_FILE.fullmatch, handle.device_nodes)):
        # A share of a card does not own the card's file.
        return _GpuFiles(() if gpu.unit.resource_class == "VGPU" else nvidia_files, _NVIDIA_FLAG)
    render_files = tuple(filter(_RENDER_FILE.fullmatch, handle.device_nodes))
    return _GpuFiles(render_files, _AMD_FLAG if AMD_COMPUTE_NODE in handle.device_nodes else "")
