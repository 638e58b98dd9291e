"""Takes hosts and devices out of service, and puts them back."""

from datetime import datetime

from msgspec.structs import replace

from slotwise.ledger.hosts import find_device, find_host
from slotwise.ledger.windows import windows_under_way
from slotwise.model.bookings import LONG_AGO
from slotwise.model.errors import Refused
from slotwise.model.hosts import Cordon, Drain, Restoration
from slotwise.model.id_ranges import format_ranges
from slotwise.model.records.providers import Provider
from slotwise.model.records.registry import Change, by_uuid, deleting
from slotwise.state.fleet import Fleet


def cordon(fleet: Fleet, name: str, options: Cordon, default_reason: str) -> Change:
    """Cordon a host or a device. If no reason is given, the reason of an earlier cordon is kept."""
    provider = _find_host_or_device(fleet, name, options.device)
    return _set_cordon(provider, options.reason or provider.cordon or default_reason)


def cordon_hosts(fleet: Fleet, drain: Drain, default_reason: str) -> Change:
    changes = [cordon(fleet, name, Cordon(reason=drain.reason), default_reason) for name in drain.hosts]
    return Change(providers={uuid: root for change in changes for uuid, root in change.providers.items()})


def uncordon(fleet: Fleet, name: str, device: str | None = None, now: datetime = LONG_AGO) -> Change:
    """Put a host or a device back in service, which also ends the windows that have begun by `now`."""
    provider = _find_host_or_device(fleet, name, device)
    begun = windows_under_way(fleet, fleet.host_name(provider.uuid), provider.device if device else None, now)
    return replace(_set_cordon(provider, None), windows=deleting(begun))


def _find_host_or_device(fleet: Fleet, name: str, device: str | None) -> Provider:
    host = find_host(fleet, name)
    return host.root_provider if device is None else find_device(host, device)


def _set_cordon(provider: Provider, reason: str | None) -> Change:
    if provider.cordon == reason:
        return Change()
    return Change(providers=by_uuid([replace(provider, cordon=reason)]))


def restore(fleet: Fleet, name: str, restoration: Restoration) -> Change:
    """Take a device's units out of quarantine, by cleaning them again or by skipping the cleaning.

    Skipping also ends a cleaning that cannot finish, but only where it is plain which unit is meant.
    """
    host = find_host(fleet, name)
    device = find_device(host, restoration.device)
    if any(resource_claim.state != "held" for resource_claim in device.kubernetes.resource_claims):
        raise Refused(
            f"Kubernetes left {restoration.device} unclean, so only its agent can restore it. "
            f"In that one's pod, run: slotwise kubernetes restore {restoration.device}"
        )
    cleanups = [
        cleanup
        for cleanup in fleet.cleanups_on([device.uuid])
        if not restoration.slots or cleanup.allocation.slots[0] in restoration.slots
    ]
    if cleanups and not host.root_provider.management.can_carry_out_orders:
        if not restoration.skip_cleaning:
            raise Refused(
                f"{name} has no agent that could clean {restoration.device}. Start it, or skip the cleaning."
            )
        # An agent that returns finds units that the ledger does not know, and reports them as occupied.
        return Change(cleanups=deleting(cleanup.uuid for cleanup in cleanups))
    to_restore = [cleanup for cleanup in cleanups if cleanup.state == "quarantined"]
    if restoration.skip_cleaning and (restoration.slots or device.missing or not to_restore):
        if len(cleanups) > 1 and not (restoration.slots or device.missing):
            slots = format_ranges(cleanup.allocation.slots[0] for cleanup in cleanups)
            raise Refused(
                f"Slots {slots} of {restoration.device} are being cleaned. Say with --slot which need not be."
            )
        to_restore = [cleanup for cleanup in cleanups if cleanup.state == "quarantined" or not cleanup.skip]
    return Change(
        cleanups=by_uuid(
            replace(
                cleanup.after("restored"),
                reason=None,
                skip=restoration.skip_cleaning,
                attempt=cleanup.attempt + 1,
            )
            for cleanup in to_restore
        )
    )
