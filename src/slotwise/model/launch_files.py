"""The files with which MPI, torchrun and Slurm run on a whole claim."""

from typing import Literal

from slotwise.model.base import Value

LaunchFormat = Literal["hostfile", "machinefile", "topology.conf", "gres.conf", "nodes.conf"]


class LaunchFile(Value, frozen=True, omit_defaults=False):
    """The `text` of one such file. Unless it is `complete`, a job cannot use all that it lists.

    `notes` say why, and what else its user should know.
    """

    text: str
    notes: tuple[str, ...] = ()
    complete: bool = True
