"""Says why an offer or booked room cannot be had. Refusals and a device's status both give these reasons."""

from collections.abc import Iterator

from slotwise.formats.times import format_utc
from slotwise.model.quotas import format_resource_key
from slotwise.model.reasons import Reason
from slotwise.model.records.providers import Provider
from slotwise.state.device import DeviceState
from slotwise.state.host import HostState


def booking_obstacles(host: HostState, provider: Provider) -> Iterator[Reason]:
    """Yield a reason for the first booking of each kind that has some of a device or a pool."""
    kinds = set()
    for booking in host.bookings:
        is_on_it = booking.closes(provider.device) or any(
            unit.provider == provider.uuid for unit in booking.units
        )
        if is_on_it and booking.kind not in kinds:
            kinds.add(booking.kind)
            device = booking.device if booking.kind == "maintenance" else provider.device
            yield Reason(
                booking.kind,
                host.name,
                device,
                detail=f"the booking starts at {format_utc(booking.starts_at)}",
            )


def offer_obstacles(
    host: HostState, device: DeviceState, offer_index: int, *, for_vm: bool
) -> Iterator[Reason]:
    """Yield the reasons why one offer cannot be had, beyond those that withhold the whole device."""
    offer, device_id = device.offers[offer_index], device.provider.device
    if offer.barred:
        # One cause often bars every type of a class, and is then given once.
        is_shared = all(
            device.offers[index].barred == offer.barred
            for index in device.offers_by_class[offer.resource_class]
        )
        resource = format_resource_key((offer.resource_class, None if is_shared else offer.type))
        yield Reason("barred", host.name, device_id, resource=resource, detail=offer.barred)
    if for_vm and offer.not_for_vm:
        yield Reason("not_for_vm", host.name, device_id, detail=offer.not_for_vm)
    if host.group_blocks(device, offer, for_vm=for_vm) and device.occupancy.in_service().free[offer_index]:
        yield Reason("iommu_group_in_use", host.name, device_id)
