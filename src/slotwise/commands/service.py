"""Taking hosts and devices out of service, and putting them back."""

from msgspec.structs import replace

from slotwise.commands.hosts import find_device, rooted_host
from slotwise.fleet.fleet import Fleet
from slotwise.model.errors import Refused
from slotwise.model.hosts import Restoration
from slotwise.model.life import after
from slotwise.model.records import Change


def cordon(fleet: Fleet, name: str, device: str | None, reason: str | None) -> Change:
    """No `reason` lifts it."""
    host = rooted_host(fleet, name)
    provider = host.record if device is None else find_device(host, device)
    return Change(providers=(replace(provider, cordon=reason),) * (provider.cordon != reason))


def restore(fleet: Fleet, name: str, wish: Restoration) -> Change:
    """Skipping also ends a cleaning that cannot finish."""
    host = rooted_host(fleet, name)
    cleanups = fleet.cleanups_on([find_device(host, wish.device).uuid])
    if cleanups and not host.record.tended:
        if not wish.skip_cleaning:
            raise Refused(
                f"{name} has no agent that could clean {wish.device}. Start it, or skip the cleaning."
            )
        # An agent that returns finds units that the ledger does not know, and reports them as occupied.
        return Change(dropped_cleanups=tuple(own.uuid for own in cleanups))
    return Change(
        cleanups=tuple(
            replace(
                own,
                state=after(own.state, "restored"),
                reason=None,
                skip=wish.skip_cleaning,
                attempt=own.attempt + 1,
            )
            for own in cleanups
            if own.state == "quarantined" or (wish.skip_cleaning and not own.skip)
        )
    )
