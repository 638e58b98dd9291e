"""Finds the unit behind an accelerator request, afresh each time, since addresses move."""

from collections.abc import Iterator
from typing import NamedTuple

from slotwise.model.accelerators import AcceleratorRequest, BindTarget
from slotwise.model.fabric_partitions import find_switch_refusal
from slotwise.model.handles import Handle, pci_address
from slotwise.model.provider_trees import type_uuid
from slotwise.model.records.allocations import Allocation
from slotwise.state.fleet import Fleet
from slotwise.views.assignments import assignments_of


class AttachHandle(NamedTuple):
    """What Nova needs to attach a unit. For an mdev, `address` is that of its parent."""

    handle: Handle
    address: str
    slot: int
    physical_network: str | None


def held_slots(fleet: Fleet, request: AcceleratorRequest) -> Iterator[tuple[Allocation, int]]:
    """Yield each slot that the request's guest holds of its resource class, on its target provider."""
    if (target := request.target) and (guest := fleet.consumers.get(target.instance)):
        for allocation in guest.allocations:
            is_on_provider = type_uuid(allocation.provider, allocation.type) == target.provider
            if is_on_provider and allocation.resource_class == request.resource_class:
                yield from ((allocation, slot) for slot in allocation.slots)


def allocation_of(fleet: Fleet, request: AcceleratorRequest) -> Allocation | None:
    """Return the guest's allocation that holds the request's slot, or None if the guest has lost it."""
    return next((allocation for allocation, slot in held_slots(fleet, request) if slot == request.slot), None)


def find_fabric_refusal(fleet: Fleet, target: BindTarget) -> str | None:
    """Return why Nova cannot give a guest the GPUs that it holds on a host, if they need their NVSwitches."""
    guest = fleet.consumers.get(target.instance)
    whole_devices = [
        fleet.providers[allocation.provider].attributes
        for allocation in (guest.allocations if guest else ())
        if allocation.footprint
        and allocation.footprint.takes_group
        and fleet.host_name(allocation.provider) == target.host
    ]
    return find_switch_refusal(whole_devices, "Nova")


def attach_handle_of(fleet: Fleet, request: AcceleratorRequest) -> AttachHandle | str:
    """Return how Nova attaches the request's unit, or else a sentence that says why it cannot."""
    if (allocation := allocation_of(fleet, request)) is None or request.slot is None:
        return "the instance's allocation no longer holds the device"
    return attach_handle_of_slot(fleet, allocation, request.slot)


def attach_handle_of_slot(fleet: Fleet, allocation: Allocation, slot: int) -> AttachHandle | str:
    """Return how Nova attaches one slot of an allocation, or else a sentence that says why it cannot."""
    provider = fleet.providers[allocation.provider]
    host = fleet.host_name(allocation.provider)
    (unit,) = assignments_of(host, provider, allocation.with_slots((slot,)), for_vm=True)
    if unit.missing:
        return f"{provider.name} is missing from its host's report"
    if (handle := unit.handle) is None:
        return f"no agent has reported an address for {provider.name}"
    address = pci_address({"pci": handle.address, "mdev": handle.parent}.get(handle.kind) or "")
    if address is None or (handle.kind == "mdev" and not (handle.uuid and handle.mdev_type)):
        return f"Nova attaches only PCI functions and their mdevs, and {provider.name} gives neither"
    if handle.keep_driver:
        return f"{address} must keep its driver, and Nova has libvirt rebind each accelerator"
    return AttachHandle(handle, address, slot, provider.attributes.get("physical_network"))
