"""Builds the `Domain` of one replica: a whole VM, for libvirt and for plain QEMU."""

from slotwise.attach.domain.libvirt_domain import NEW_DOMAIN, find_claim_elements, merge_machine
from slotwise.attach.domain.machine import plan_machine
from slotwise.attach.domain.merge_checks import read_guest_size
from slotwise.attach.domain.metadata import ClaimMetadata, asks_for_release
from slotwise.attach.domain.pcie_tree import AttributesByDevice
from slotwise.attach.domain.qemu_machine import build_machine_arguments
from slotwise.attach.domain.xml_document import XmlDocument
from slotwise.attach.readiness_notes import require_ready
from slotwise.model.answers import HostStatus
from slotwise.model.claims import Claim, Replica
from slotwise.model.domains import Domain, DomainOptions
from slotwise.model.errors import NotReady, Refused
from slotwise.model.id_ranges import format_ranges


def build_domain(
    claim: Claim,
    replica: Replica,
    host: HostStatus,
    attributes_by_device: AttributesByDevice,
    options: DomainOptions,
) -> Domain:
    """Return a VM that has all that a replica holds.

    Raises `NotReady` while a unit is missing or waits for its agent, `Refused` if no VM can have the replica,
    and `BadInput` if it cannot be merged into `options.into`.
    """
    if claim.request and claim.request.attach != "vm":
        raise Refused(f"Claim {claim.name!r} is for a container. Claim its devices again with --attach vm.")
    if not claim.project.isprintable():
        raise Refused(
            f"Claim {claim.name!r} is in a project whose name XML cannot hold. Use another project."
        )
    readiness_notes = require_ready(claim, replica)
    if any(unit.missing or (unit.slot is not None and not unit.handle) for unit in replica.assignments):
        reason = " ".join(readiness_notes) or "a NUMA node is no longer reported."
        raise NotReady(f"Claim {claim.name!r} makes no whole VM: on {host.name}, {reason}")

    document = XmlDocument(NEW_DOMAIN if options.into is None else options.into)
    default_size = read_guest_size(document.root)
    try:
        machine = plan_machine(claim, replica, host, attributes_by_device, default_size)
    except Refused as refusal:
        raise Refused(f"Claim {claim.name!r} makes no whole VM. {refusal.detail}") from None
    releases = options.release_on_shutdown
    if releases is None:
        releases = any(
            asks_for_release(element, claim.uuid) for element in find_claim_elements(document.root)
        )
    metadata = ClaimMetadata(claim.name, claim.project, claim.uuid, replica.id, releases)
    merge_notes = merge_machine(document.root, machine, metadata)
    return Domain(
        host=host.name,
        xml=document.to_text(),
        qemu=build_machine_arguments(machine),
        cpuset=format_ranges(machine.layout.cpuset),
        vcpu_pins=tuple(map(format_ranges, machine.layout.vcpu_pins)),
        notes=(*readiness_notes, *machine.notes, *merge_notes),
    )
