"""Works out the machine that a replica's guest sees. libvirt's XML and QEMU's arguments follow from it."""

import re
import uuid
from collections.abc import Iterator, Sequence

from slotwise.attach.domain.cells import CellLayout, GuestSize, lay_out_cells
from slotwise.attach.domain.mmio_window import ASSUMED_GPU_BAR_BYTES, count_address_bits, size_window
from slotwise.attach.domain.pcie_tree import (
    AttributesByDevice,
    ExpanderBus,
    GuestCard,
    build_expander_buses,
    list_cards,
    weigh_nodes,
)
from slotwise.attach.handle_addresses import UsbAddress, find_usb_address
from slotwise.attach.pools import sum_pools
from slotwise.model.answers import HostStatus
from slotwise.model.bars import BAR_SIZES, format_bar_sizes
from slotwise.model.base import Value
from slotwise.model.claims import DEFAULT_PROJECT, Assignment, Claim, Replica
from slotwise.model.errors import Refused
from slotwise.model.uuids import uuid5_text

ARCHITECTURE = "x86_64"
_AMD_CPU_VENDORS = ("AuthenticAMD", "HygonGenuine")
_MAX_NAME_LENGTH = 220  # libvirt names files after a domain.
_VM_NAMESPACE = uuid.UUID("6f1d3c0a-8a57-4b0e-9c43-2d5e7f91b6a4")


class GuestMachine(Value, frozen=True):
    """A q35 machine for one replica."""

    name: str
    uuid: str
    layout: CellLayout
    cards: tuple[GuestCard, ...]
    expander_buses: tuple[ExpanderBus, ...]
    usb_devices: tuple[UsbAddress, ...]
    window_bytes: int
    needs_topoext: bool
    """Whether it has sibling threads on an AMD CPU, which shows them only through that feature."""
    notes: tuple[str, ...]

    @property
    def address_bits(self) -> int:
        """The width of physical address that it needs."""
        return count_address_bits(self.layout.memory_kib * 2**10, self.window_bytes)


def plan_machine(
    claim: Claim,
    replica: Replica,
    host: HostStatus,
    attributes_by_device: AttributesByDevice,
    default_size: GuestSize,
) -> GuestMachine:
    """Return the machine for a replica on its host. Raises `Refused` if no VM can have that shape."""
    if (architecture := host.attributes.get("architecture", ARCHITECTURE)) != ARCHITECTURE:
        raise Refused(
            f"Its host {host.name} is {architecture}, and whole VMs are made only for {ARCHITECTURE}. "
            "Use the formats libvirt and libvirt-numa in a domain of your own."
        )
    units = [assignment for assignment in replica.assignments if assignment.handle]
    cards = list_cards(units, attributes_by_device)
    layout = lay_out_cells(sum_pools(replica.assignments), weigh_nodes(cards), host.numa, default_size)
    buses = build_expander_buses(cards, layout.cells)
    usb_devices = (find_usb_address(unit.handle) for unit in units if unit.handle)
    return GuestMachine(
        name=_name_vm(claim, replica.id),
        uuid=derive_vm_uuid(claim.uuid, replica.id),
        layout=layout,
        cards=tuple(cards),
        expander_buses=buses,
        usb_devices=tuple(dict.fromkeys(filter(None, usb_devices))),
        window_bytes=size_window(buses),
        needs_topoext=layout.topology.threads > 1 and host.attributes.get("cpu_vendor") in _AMD_CPU_VENDORS,
        notes=(*layout.notes, *_write_device_notes(units, cards)),
    )


def derive_vm_uuid(claim_uuid: str, replica_id: int) -> str:
    """Return the UUID of a replica's VM. The first has its claim's, and no two have the same."""
    return uuid5_text(_VM_NAMESPACE, f"{claim_uuid}/{replica_id}") if replica_id else claim_uuid


def _name_vm(claim: Claim, replica_id: int) -> str:
    """Return a name such as `train`, or `train-1@research` for a later replica in another project."""
    replica_suffix = f"-{replica_id}" if replica_id else ""
    project_suffix = "" if claim.project == DEFAULT_PROJECT else f"@{claim.project}"
    # A project that was made through Placement may have any text as its name.
    return re.sub(r"[^A-Za-z0-9._@-]", "_", claim.name + replica_suffix + project_suffix)[:_MAX_NAME_LENGTH]


def _write_device_notes(units: Sequence[Assignment], cards: Sequence[GuestCard]) -> Iterator[str]:
    if left_out := [
        str(unit.device)
        for unit in units
        if unit.handle and not (unit.handle.address or unit.handle.uuid or find_usb_address(unit.handle))
    ]:
        yield f"the VM lacks {_join(left_out)}: only PCI functions, mdevs and USB devices pass through."
    if unsized := [card.device for card in cards if card.is_gpu and not card.bar_sizes]:
        assumed = format_bar_sizes([ASSUMED_GPU_BAR_BYTES])
        yield f"no {BAR_SIZES} are reported for {_join(unsized)}, so a BAR of {assumed} is assumed."


def _join(devices: Sequence[str]) -> str:
    return ", ".join(dict.fromkeys(devices))
