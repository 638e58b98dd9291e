"""Describes allocations as the assignments of a claim's document, each unit with its handle."""

from msgspec.structs import replace

from slotwise.model.claims import Assignment
from slotwise.model.handles import Handle, mdev_uuid, pci_address
from slotwise.model.hosts import Offer
from slotwise.model.records.allocations import Allocation, Footprint, mode_name, mode_of
from slotwise.model.records.providers import Provider


class GangAssignments:
    """`assignments_of` for the replicas of one claim, which on alike hosts mostly get the very same."""

    def __init__(self) -> None:
        self._known: dict[object, tuple[tuple[Offer, ...], list[Assignment]]] = {}

    def of(self, host: str, provider: Provider, allocation: Allocation, for_vm: bool) -> list[Assignment]:
        footprint = allocation.footprint
        if footprint is None or footprint.uuids or not provider.device:
            return assignments_of(host, provider, allocation, for_vm)
        # With the offers, which have no hash, this is all else that the answer depends on.
        key = (
            allocation.need,
            allocation.resource_class,
            allocation.type,
            footprint.mode,
            footprint.slots,
            footprint.nominal,
            provider.device,
            provider.numa,
            provider.missing,
            for_vm,
        )
        if (known := self._known.get(key)) and known[0] == provider.offers:
            return known[1]
        assignments = assignments_of(host, provider, allocation, for_vm)
        if not any(unit.handle and unit.handle.uuid for unit in assignments):  # That may come from the host.
            self._known[key] = provider.offers, assignments
        return assignments


def assignments_of(host: str, provider: Provider, allocation: Allocation, for_vm: bool) -> list[Assignment]:
    """Return an assignment for each unit of an allocation, or a single one for an amount of a pool."""
    need, resource_class, footprint = allocation.need, allocation.resource_class, allocation.footprint
    if footprint is None:
        amount = Assignment(
            need,
            resource_class,
            device=provider.device,
            numa=provider.numa,
            amount=allocation.held_amount,
            missing=provider.missing,
            cpus=allocation.cpus,
        )
        return [amount]
    # Offers are matched by mode, because a report may give the same slots another class.
    offers: list[Offer] = []
    for offer in provider.offers:
        if offer.type == allocation.type and mode_of(offer) == footprint.mode:
            offers.insert(0 if offer.resource_class == resource_class else len(offers), offer)
    device, mode, assignments = provider.device or provider.name, mode_name(footprint.mode), []
    for slot in footprint.slots:
        handle, missing = None, provider.missing or not footprint.nominal
        # Where a missing unit was last seen, there may now be another tenant's device.
        for offer in () if provider.missing else offers:
            if slot in offer.slots:
                handle, missing = handle_of(host, provider, offer, slot), False
                break
        if handle and (footprint.uuids or not for_vm):
            handle = _as_held(handle, footprint, slot, for_vm)
        assignments.append(
            Assignment(
                need,
                resource_class,
                device,
                allocation.type,
                slot,
                mode,
                provider.numa,
                None,
                missing,
                handle,
            )
        )
    return assignments


def handle_of(host: str, provider: Provider, offer: Offer, slot: int) -> Handle | None:
    """Return the handle that was reported for a slot, or else as much of one as the offer implies."""
    device = provider.device or ""
    if slot in offer.handles:
        return offer.handles[slot]
    if offer.whole:
        return Handle("pci", address=address) if (address := pci_address(device)) else None
    if mdev_type := offer.mdev_type or offer.type:
        return Handle(
            "mdev", uuid=mdev_uuid(host, device, mdev_type, slot), mdev_type=mdev_type, parent=device
        )
    return None


def _as_held(handle: Handle, footprint: Footprint, slot: int, for_vm: bool) -> Handle:
    """Return a unit's handle as its holder must see it."""
    if uuid := dict(footprint.uuids).get(slot):  # The agent may not have heard of the adoption yet.
        handle = replace(handle, uuid=uuid)
    if not for_vm:  # A container takes device nodes, and VFIO's are among them.
        handle = replace(handle, prepared=bool(handle.device_nodes or handle.interfaces or handle.location))
    return handle
