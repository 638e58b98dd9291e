"""Says which hosts a caller is shown. A member is not shown those that are dedicated to other projects.

`project` is a member's, or None for a caller who may see every project.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from slotwise.model.answers import HostStatus
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState


def visible_hosts(fleet: Fleet, project: str | None) -> Iterator[HostState]:
    """Yield the hosts that a caller's lists and counts cover. `fleet` may be a planning snapshot."""
    index = fleet.hosts
    return index.walk(index.all_hosts if project is None else index.hosts_open_to(project))


def is_listed(host: HostState | None, project: str | None) -> bool:
    return host is None or project is None or host.is_open_to(project)


def may_look_at(fleet: Fleet, name: str, project: str | None) -> bool:
    """Return whether a caller may ask for a host by name. It may for one that its project is still on."""
    return is_listed(fleet.hosts.get(name), project) or any(
        claim.project == project for claim in fleet.consumers_on_host(name)
    )


def as_seen_by(status: HostStatus, project: str | None) -> HostStatus:
    """Leave out of a host's status the other projects that it is dedicated to."""
    if project is None or not status.dedicated_to:
        return status
    return replace(status, dedicated_to=tuple(owner for owner in status.dedicated_to if owner == project))
