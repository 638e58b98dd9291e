"""Works out which devices are sick, and which claims are on them.

A device is sick while it is missing or has a fault. A claim that holds any of one is `degraded`.
"""

from collections.abc import Mapping

from slotwise.model.faults import SickDevice
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.providers import Provider
from slotwise.state.device import DeviceState
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.interning import derived


def claims_on_sick_devices(fleet: Fleet) -> dict[str, list[Provider]]:
    """Return the sick devices of each claim that has any, by its uuid. `fleet` may be a planning snapshot."""
    devices_by_claim: dict[str, list[Provider]] = {}
    for host in fleet.hosts.walk(fleet.hosts.all_hosts):
        for device in sick_devices_on(host):
            for uuid in dict.fromkeys(
                holding.consumer for holding in device.holdings if not holding.given_up
            ):
                devices_by_claim.setdefault(uuid, []).append(device.provider)
    return devices_by_claim


@derived
def sick_devices_on(host: HostState) -> tuple[DeviceState, ...]:
    return tuple(device for device in host.devices if device.provider.is_sick)


def sick_devices_of(claim: Consumer, providers: Mapping[str, Provider]) -> dict[str, Provider]:
    """Return the sick devices that a claim holds any of, by uuid. A move's destinations count too."""
    return {
        provider.uuid: provider
        for share in claim.shares
        for allocation in share
        if (provider := providers[allocation.provider]).is_sick
    }


def unsound_positions(fleet: Fleet, claim: Consumer) -> list[int]:
    """Return the positions of the replicas that are on a sick device or a silent host, or are suspects."""

    def is_unsound(provider: Provider) -> bool:
        return provider.is_sick or fleet.providers[provider.root].management.agent == "silent"

    return [
        position
        for position, share in enumerate(claim.replicas)
        if claim.share_ids[position] in claim.suspect_ids
        or any(is_unsound(fleet.providers[unit.provider]) for unit in share)
    ]


def claim_states(fleet: Fleet, claim: Consumer) -> tuple[str, ...]:
    """Return all the states that a claim is in, the gravest first."""
    return claim.states(is_degraded=bool(sick_devices_of(claim, fleet.providers)))


def sick_device_view(fleet: Fleet, device: Provider) -> SickDevice:
    host_name = fleet.host_name(device.uuid)
    return SickDevice(
        host_name, device.device or "", device.missing, device.health.missing_since, device.faults
    )
