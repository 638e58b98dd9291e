"""Writes an attachment's notes, which say why some of its units cannot be attached as they are."""

from collections.abc import Iterable
from typing import NamedTuple

from slotwise.model.claims import Assignment, Claim, Replica
from slotwise.model.errors import NotReady


class _Predicate(NamedTuple):
    """The end of a note, in the forms that follow the name of one unit and the names of several."""

    singular: str
    plural: str


def require_ready(claim: Claim, replica: Replica) -> tuple[str, ...]:
    """Return the notes on a replica's units. Raise `NotReady` while their agent has yet to prepare them."""
    units = (assignment for assignment in replica.assignments if assignment.device is not None)
    notes = _write_readiness_notes(units, for_vm=claim.request is None or claim.request.attach == "vm")
    if notes and claim.state != "blocked" and replica.host in claim.pending:
        # A unit that was used now might be neither prepared nor cleaned.
        reason = claim.pending[replica.host]
        raise NotReady(
            f"Claim {claim.name!r} is not ready on {replica.host}: {reason}. Use `slotwise show --wait`."
        )
    return notes


def _write_readiness_notes(units: Iterable[Assignment], for_vm: bool) -> tuple[str, ...]:
    """Return a sentence for each thing that is wrong, which names all the units that it is wrong with."""
    names_by_predicate: dict[_Predicate, list[str]] = {}
    for unit in units:
        if not (unit.handle and unit.handle.prepared):
            name, predicate = _describe_unready_unit(unit, for_vm)
            names_by_predicate.setdefault(predicate, []).append(name)
    notes = []
    for predicate, names in names_by_predicate.items():
        distinct_names = dict.fromkeys(names)
        ending = predicate.singular if len(distinct_names) == 1 else predicate.plural
        notes.append(f"{', '.join(distinct_names)} {ending}.")
    return tuple(notes)


def _describe_unready_unit(unit: Assignment, for_vm: bool) -> tuple[str, _Predicate]:
    """Return what to call a unit that is not ready, and what is wrong with it."""
    handle, device = unit.handle, str(unit.device)
    if unit.missing:
        return device, _Predicate(
            "is missing: its host no longer reports this unit",
            "are missing: their host no longer reports these units",
        )
    if handle is None:
        return device, _Predicate(
            f"is left out: its host reports no handle for this {unit.resource_class}",
            f"are left out: their host reports no handles for their {unit.resource_class}",
        )
    if handle.uuid:
        where = f"on {handle.parent}, of type {handle.mdev_type}"
        return f"mdev {handle.uuid}", _say_not_prepared(f"create it {where}", f"create them {where}")
    if not handle.address:
        return device, _say_not_prepared(
            f"its {handle.kind} unit does not exist yet", f"their {handle.kind} units do not exist yet"
        )
    if handle.keep_driver:
        return handle.address, _say_not_prepared(
            "set its vGPU type, and leave it on the nvidia driver",
            "set their vGPU types, and leave them on the nvidia driver",
        )
    if for_vm:
        return handle.address, _say_not_prepared(
            "libvirt binds it to vfio-pci; for QEMU or CDI, bind it first",
            "libvirt binds them to vfio-pci; for QEMU or CDI, bind them first",
        )
    return handle.address, _say_not_prepared(
        "it has no device node. Load its driver, or bind it to vfio-pci",
        "they have no device nodes. Load their drivers, or bind them to vfio-pci",
    )


def _say_not_prepared(singular_advice: str, plural_advice: str) -> _Predicate:
    return _Predicate(f"is not prepared: {singular_advice}", f"are not prepared: {plural_advice}")
