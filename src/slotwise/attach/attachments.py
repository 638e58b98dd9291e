"""All that is needed to attach one replica, and what stands in the way."""

from slotwise.attach.formats import cdi_spec, libvirt_xml, qemu_arguments
from slotwise.model.claims import Assignment, Attachment, Claim
from slotwise.model.errors import NotFound


def attachment(claim: Claim, replica: int) -> Attachment:
    if not 0 <= replica < len(claim.replicas):
        raise NotFound(f"Claim {claim.name!r} has no replica {replica}. Use 0 to {len(claim.replicas) - 1}.")
    units = [own for own in claim.replicas[replica].assignments if own.device is not None]
    for_vm = claim.request is None or claim.request.attach == "vm"
    handles = [unit.handle for unit in units if unit.handle]
    notes = dict.fromkeys(note for unit in units if (note := _obstacle(unit, for_vm)))
    return Attachment(
        host=claim.replicas[replica].host,
        complete=len(handles) == len(units),
        prepared=not notes,
        libvirt=libvirt_xml(handles),
        qemu=qemu_arguments(handles),
        cdi=cdi_spec(f"{claim.name}-{claim.uuid[:8]}-{replica}", handles) if handles else None,
        notes=tuple(notes),
    )


def _obstacle(unit: Assignment, for_vm: bool) -> str | None:
    handle = unit.handle
    if unit.missing:
        return f"{unit.device} is missing: its host no longer reports this unit."
    if handle is None:
        return f"{unit.device} is left out: its host reports no handle for this {unit.resource_class}."
    if handle.prepared:
        return None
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
