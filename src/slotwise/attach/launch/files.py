"""Picks the writer of a launch file, and checks what all the formats need."""

import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from slotwise.attach.launch.hostfiles import write_hostfile, write_machinefile
from slotwise.attach.launch.nodes import JobNode
from slotwise.attach.launch.slurm_gres import write_gres_conf, write_nodes_conf
from slotwise.attach.launch.slurm_topology import write_topology_conf
from slotwise.model.errors import Refused
from slotwise.model.launch_files import LaunchFile, LaunchFormat
from slotwise.model.summaries import list_some

_WRITERS: dict[LaunchFormat, Callable[[Sequence[JobNode]], LaunchFile]] = {
    "hostfile": write_hostfile,
    "machinefile": write_machinefile,
    "topology.conf": write_topology_conf,
    "gres.conf": write_gres_conf,
    "nodes.conf": write_nodes_conf,
}
_NODE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")  # A host made through Placement may have any name.
_SLURM_KEYWORDS = ("all", "default")


def write_launch_file(nodes: Sequence[JobNode], file_format: LaunchFormat) -> LaunchFile:
    """Write a file. A node whose name it cannot hold is refused, since no other name would reach it."""
    keywords = _SLURM_KEYWORDS if file_format.endswith(".conf") else ()
    for node in nodes:
        if not _NODE_NAME.fullmatch(node.name) or node.name.lower() in keywords:
            raise Refused(f"A {file_format} cannot name a node {node.name!r}. Rename the host, or use --vms.")
    file = _WRITERS[file_format](nodes)
    if lacking := [node.name for node in nodes if any(gpu.unit.missing for gpu in node.gpus)]:
        note = f"GPUs that the file counts are missing from {list_some(lacking)}. `slotwise show` names them."
        return replace(file, notes=(note, *file.notes), complete=False)
    return file
