"""Builds, on a claim's own host, the CDI spec that a server cannot, since it needs that host's files."""

import os
from pathlib import Path
from typing import Any

from slotwise.agent.containers.specs import build_spec_to_save
from slotwise.cli.commands.machine import MachineOptions
from slotwise.model.claims import Claim, Replica, cdi_name
from slotwise.model.errors import BadInput, NotReady

_MACHINE_ROOT = Path("/")


def build_local_spec(claim: Claim, replica: Replica, problem: str) -> dict[str, Any]:
    """Return a replica's spec on its host. Elsewhere, raise `NotReady` with the server's `problem`."""
    config_path = os.environ.get("SLOTWISE_CONFIG")
    machine = MachineOptions(root=_MACHINE_ROOT, config=Path(config_path) if config_path else None)
    try:
        if machine.host_name() == replica.host:
            name = cdi_name(claim.name, claim.uuid, replica.id)
            handles = [unit.handle for unit in replica.assignments if unit.handle]
            return build_spec_to_save(machine.root, machine.read_config().cdi_folder, name, handles)
    except BadInput as error:
        problem = error.detail
    raise NotReady(f"Claim {claim.name} has no CDI spec that would work: {problem.removesuffix('.')}.")
