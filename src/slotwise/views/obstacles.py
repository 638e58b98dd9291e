"""Lists the reasons that keep a device's units from new claims, other than the claims that hold it."""

from collections.abc import Iterator, Mapping

from slotwise.model.reasons import Reason
from slotwise.model.records.allocations import is_whole
from slotwise.model.records.cleanups import Cleanup
from slotwise.state.device import DeviceState
from slotwise.state.host import HostState
from slotwise.state.offer_obstacles import booking_obstacles, offer_obstacles


def device_obstacles(
    host: HostState, device: DeviceState, cleanups: Mapping[str, Cleanup]
) -> tuple[Reason, ...]:
    """Return every reason why some of a device cannot be had, each once, the gravest first."""
    reasons: list[Reason] = []
    if device.provider.missing:
        reasons.append(Reason("missing", host.name, device.provider.device))
    reasons += device.withheld
    if device.kept_units:
        reasons.append(Reason("kept", host.name, device.provider.device))
    reasons += booking_obstacles(host, device.provider)
    reasons += unclean_units(host, device, cleanups)
    for offer_index in range(len(device.offers)):
        reasons += offer_obstacles(host, device, offer_index, for_vm=True)
    return tuple(dict.fromkeys(reasons))


def unclean_units(host: HostState, device: DeviceState, cleanups: Mapping[str, Cleanup]) -> Iterator[Reason]:
    """Yield a reason for each unit that is being cleaned or is quarantined, here or in Kubernetes."""
    device_id = device.provider.device
    for cleanup in (cleanups[holding.consumer] for holding in device.holdings if holding.given_up):
        footprint = cleanup.allocation.footprint
        slots = () if footprint is None or is_whole(footprint.mode) else footprint.slots
        yield Reason(cleanup.state, host.name, device_id, slots, detail=cleanup.reason)
    for claim in device.provider.kubernetes.resource_claims:
        if claim.state != "held":
            yield Reason(claim.state, host.name, device_id, claim.slots, detail=claim.reason)
