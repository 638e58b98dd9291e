"""Dedicates hosts to projects, and keeps other projects' own choices of units off them."""

from collections import Counter
from collections.abc import Iterable

from slotwise.ledger.hosts import find_host
from slotwise.model.errors import Refused
from slotwise.model.hosts import Dedication
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, by_uuid, written
from slotwise.state.fleet import Fleet


def dedicate(fleet: Fleet, name: str, dedication: Dedication) -> Change:
    """Dedicate a host to just these projects, or open it to all if there are none. No claim is ended."""
    root = find_host(fleet, name).root_provider
    if root.management.dedicated_to == dedication.projects:
        return Change()
    return Change(providers=by_uuid([root.with_management(dedicated_to=dedication.projects)]))


def require_open_hosts(fleet: Fleet, change: Change) -> None:
    """Refuse allocations that a caller has chosen, if a project would hold more on another project's host.

    What it holds there already may be written again, or handed to another of its consumers.
    """
    if not fleet.hosts.dedicated_hosts:
        return

    def amounts_on_closed_hosts(consumers: Iterable[Consumer]) -> Counter[tuple[str, str, str]]:
        amounts: Counter[tuple[str, str, str]] = Counter()
        for consumer in consumers:
            for allocation in consumer.allocations:
                host = fleet.host_of(allocation.provider)
                if not host.is_open_to(consumer.project):
                    amounts[host.name, consumer.project, allocation.resource_class] += allocation.amount
        return amounts

    before = amounts_on_closed_hosts(filter(None, map(fleet.consumers.get, change.consumers)))
    for host_name, project, _ in amounts_on_closed_hosts(written(change.consumers)) - before:
        raise Refused(f"Host {host_name!r} is dedicated to other projects than {project!r}. Choose another.")
