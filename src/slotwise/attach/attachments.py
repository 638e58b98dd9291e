"""All that is needed to attach one replica, and what stands in the way."""

from collections.abc import Callable

from slotwise.attach.formats import CDI_KIND, cdi_spec, libvirt_xml, qemu_arguments, variables
from slotwise.attach.numa import libvirt_numa
from slotwise.model.answers import HostStatus
from slotwise.model.claims import Assignment, Attachment, Claim, cdi_name
from slotwise.model.errors import NotFound, NotReady
from slotwise.model.ranges import ranges


def attachment(claim: Claim, replica: int | None, status_of: Callable[[str], HostStatus]) -> Attachment:
    """`replica` is an id, and may be that of a destination."""
    by_id = {own.id: own for own in reversed((*claim.replicas, *claim.destinations.values()))}
    if not by_id:
        raise NotFound(f"Claim {claim.name!r} is {claim.state}, and holds nothing: {claim.reason}")
    if (chosen := claim.replicas[0] if replica is None else by_id.get(replica)) is None:
        raise NotFound(f"Claim {claim.name!r} has no replica {replica}. Use {ranges(by_id)}.")
    units = [own for own in chosen.assignments if own.device is not None]
    for_vm = claim.request is None or claim.request.attach == "vm"
    handles = [unit.handle for unit in units if unit.handle]
    notes = dict.fromkeys(note for unit in units if (note := _obstacle(unit, for_vm)))
    host, name = status_of(chosen.host), cdi_name(claim.name, claim.uuid, chosen.id)
    if notes and claim.state != "blocked" and host.name in claim.pending:
        why = claim.pending[host.name]  # used now, it might be neither prepared nor cleaned
        raise NotReady(
            f"Claim {claim.name!r} is not ready on {host.name}: {why}. Use `slotwise show --wait`."
        )
    cpusets = {node.id: node.attributes.get("cpuset", "") for node in host.numa}
    return Attachment(
        host=host.name,
        complete=len(handles) == len(units),
        prepared=not notes,
        libvirt=libvirt_xml(handles),
        qemu=qemu_arguments(handles, claim.uuid),
        cdi=cdi_spec(name, handles) if handles else None,
        notes=tuple(notes),
        libvirt_numa=libvirt_numa(chosen.assignments, cpusets),
        cdi_device=f"{CDI_KIND}={name}" if host.managed and handles and not for_vm else None,
        variables=variables(handles),
    )


def _obstacle(unit: Assignment, for_vm: bool) -> str | None:
    handle = unit.handle
    if unit.missing:
        return f"{unit.device} is missing: its host no longer reports this unit."
    if handle is None:
        return f"{unit.device} is left out: its host reports no handle for this {unit.resource_class}."
    if handle.prepared:
        return None
    if not (handle.uuid or handle.address):
        return f"{unit.device} is not prepared: its {handle.kind} unit does not exist yet."
    if handle.uuid:
        return (
            f"mdev {handle.uuid} is not prepared: create it on {handle.parent}, of type {handle.mdev_type}."
        )
    if handle.keep_driver:
        return f"{handle.address} is not prepared: set its vGPU type, and leave it on the nvidia driver."
    if for_vm:
        return (
            f"{handle.address} is not prepared: libvirt binds it to vfio-pci; for QEMU or CDI, bind it first."
        )
    return (
        f"{handle.address} is not prepared: it has no device node. Load its driver, or bind it to vfio-pci."
    )
