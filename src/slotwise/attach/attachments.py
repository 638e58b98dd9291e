"""Builds the `Attachment` of one replica, which has all that is needed to attach its units."""

from collections.abc import Callable
from contextlib import suppress

from slotwise.attach.cdi import build_cdi_attachment
from slotwise.attach.domain.aliases import ReplicaReference
from slotwise.attach.domain.cells import GuestSize, lay_out_cells
from slotwise.attach.domain.machine import derive_vm_uuid
from slotwise.attach.environment import build_variables
from slotwise.attach.libvirt import build_hostdev_xml, build_numa_xml
from slotwise.attach.pools import find_cpuset, sum_pools
from slotwise.attach.qemu import build_qemu_arguments
from slotwise.attach.readiness_notes import require_ready
from slotwise.model.answers import HostStatus
from slotwise.model.claims import Attachment, Claim, Replica, cdi_name
from slotwise.model.errors import NotFound, Refused
from slotwise.model.id_ranges import format_ranges


def attachment(claim: Claim, replica: int | None, status_of: Callable[[str], HostStatus]) -> Attachment:
    """Return the libvirt XML, QEMU arguments, CDI spec and variables that attach one replica of a claim.

    `replica` is the id of a replica or of a move's destination, or None for the first replica. `status_of`
    looks up a host by its name. Raises `NotReady` while the host's agent has yet to prepare the units.
    """
    chosen_replica = find_replica(claim, replica)
    host = status_of(chosen_replica.host)
    units = [assignment for assignment in chosen_replica.assignments if assignment.device is not None]
    handles = [unit.handle for unit in units if unit.handle]
    for_vm = claim.request is None or claim.request.attach == "vm"
    notes = require_ready(claim, chosen_replica)

    cdi_device_name = cdi_name(claim.name, claim.uuid, chosen_replica.id)
    # Agents write specs only for containers. With a unit missing, the spec is withdrawn or out of date.
    has_spec_on_host = (
        host.managed and not for_vm and bool(handles) and not any(unit.missing for unit in units)
    )
    cdi = build_cdi_attachment(cdi_device_name, handles, host.name, is_written_on_host=has_spec_on_host)
    shares = sum_pools(chosen_replica.assignments)
    layout = None
    with suppress(Refused):  # CPUs that no VM could have are no reason to withhold the devices.
        layout = lay_out_cells(shares, {}, host.numa, GuestSize()) if shares else None
    cpuset = format_ranges(find_cpuset(shares, host.numa))
    return Attachment(
        host=host.name,
        complete=len(handles) == len(units),
        prepared=not notes,
        libvirt=build_hostdev_xml(handles, ReplicaReference(claim.uuid, chosen_replica.id)),
        qemu=build_qemu_arguments(handles, derive_vm_uuid(claim.uuid, chosen_replica.id), shares, layout),
        cdi=cdi.spec,
        notes=notes,
        libvirt_numa=build_numa_xml(chosen_replica.assignments, shares, layout),
        cdi_device=cdi.device,
        cdi_problem=cdi.problem,
        variables=build_variables(handles) | ({"SLOTWISE_CPUSET": cpuset} if cpuset else {}),
        cpuset=cpuset,
    )


def find_replica(claim: Claim, replica_id: int | None) -> Replica:
    """Return the replica with this id, or else the destination with it. None means the first replica."""
    candidates = (*claim.replicas, *claim.destinations.values())
    if not candidates:
        raise NotFound(f"Claim {claim.name!r} is {claim.state}, and holds nothing: {claim.reason}")
    if replica_id is None:
        return claim.replicas[0]
    for replica in candidates:
        if replica.id == replica_id:
            return replica
    known_ids = {replica.id for replica in candidates}
    raise NotFound(f"Claim {claim.name!r} has no replica {replica_id}. Use {format_ranges(known_ids)}.")
