"""Writes a claim's nodes for MPI's launchers and DeepSpeed's."""

from collections.abc import Sequence

from slotwise.attach.launch.nodes import JobNode
from slotwise.model.launch_files import LaunchFile
from slotwise.model.summaries import list_some


def write_hostfile(nodes: Sequence[JobNode]) -> LaunchFile:
    """Write the form that Open MPI and DeepSpeed read."""
    return _write(nodes, "{name} slots={slots}\n")


def write_machinefile(nodes: Sequence[JobNode]) -> LaunchFile:
    """Write the form that MPICH reads. It refuses `slots=`."""
    return _write(nodes, "{name}:{slots}\n")


def _write(nodes: Sequence[JobNode], line: str) -> LaunchFile:
    """Write one line for each node, and no comment, so that a node's rank is its line's number."""
    text = "".join(
        line.format(name=node.name, slots=len(node.gpus) or node.cpus or len(node.ranks)) for node in nodes
    )
    if scattered := [node.name for node in nodes if node.ranks[-1] - node.ranks[0] >= len(node.ranks)]:
        note = (
            f"The ranks on {list_some(scattered)} are not consecutive. A host is listed once, "
            "at its first rank, so the launcher's ranks differ from the claim's."
        )
        return LaunchFile(text, (note,))
    return LaunchFile(text)
