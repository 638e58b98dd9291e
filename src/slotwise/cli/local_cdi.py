"""Builds, on a claim's own host, the CDI spec that a server cannot, since it needs that host's files."""

import os
from pathlib import Path

from msgspec.structs import replace

from slotwise.agent.containers.specs import build_spec_to_save
from slotwise.attach.attachments import find_replica
from slotwise.cli.commands.machine import MachineOptions
from slotwise.model.claims import Attachment, Claim, cdi_name
from slotwise.model.errors import BadInput, NotReady

_MACHINE_ROOT = Path("/")


def with_local_spec(claim: Claim, replica_id: int | None, attachment: Attachment, problem: str) -> Attachment:
    """Return the attachment with the spec that it lacks because of `problem`, or raise `NotReady`."""
    replica = find_replica(claim, replica_id)
    config_path = os.environ.get("SLOTWISE_CONFIG")
    machine = MachineOptions(root=_MACHINE_ROOT, config=Path(config_path) if config_path else None)
    try:
        if machine.host_name() == replica.host:
            name = cdi_name(claim.name, claim.uuid, replica.id)
            handles = [unit.handle for unit in replica.assignments if unit.handle]
            spec = build_spec_to_save(machine.root, machine.read_config().cdi_folder, name, handles)
            return replace(attachment, cdi=spec)
    except BadInput as error:
        problem = error.detail
    raise NotReady(f"Claim {claim.name} has no CDI spec that would work: {problem.removesuffix('.')}.")
