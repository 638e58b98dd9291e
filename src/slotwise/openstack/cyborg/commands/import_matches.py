"""Finds the unit behind each request that Cyborg has bound.

Three sources must agree on every guest, or the import is refused: Cyborg's requests, the guest's allocation,
and what the agents report as occupied. So a list that Cyborg has cut short cannot cost a guest its device.
"""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from slotwise.ledger.adoption import adoptable_shares
from slotwise.model.errors import Refused
from slotwise.model.hosts import Adoption
from slotwise.model.records.allocations import Allocation
from slotwise.openstack.cyborg.commands.units import attach_handle_of_slot
from slotwise.openstack.cyborg.copies import BoundRequest
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.placement_lookups import placement_amounts
from slotwise.views.assignments import assignments_of

_PROBLEMS_SHOWN = 10


class Match(NamedTuple):
    """A request, and the unit that its guest has for it."""

    request: BoundRequest
    unit: Allocation


class _OccupiedUnit(NamedTuple):
    """A unit that is in use and that nothing holds. Units of one `share` must go to the same VM."""

    unit: Allocation
    share: str


_Place = tuple[str, str]  # This is a host's name, and a PCI address or an mdev's UUID.


def match_units(
    fleet: Fleet, requests: list[BoundRequest], providers: Collection[str]
) -> dict[str, list[Match]]:
    """Return the matches by guest, in the requests' order. A request whose guest is gone gets none."""
    live = [request for request in requests if request.target.instance in fleet.consumers]
    gone = [request for request in requests if request.target.instance not in fleet.consumers]
    _require_same_as_allocations(fleet, live, providers)
    hosts = filter(None, map(fleet.hosts.get, {_place_of(fleet, request)[0] for request in requests}))
    occupied = {place: unit for host in hosts for place, unit in _occupied_units(host).items()}
    _require_own_units(fleet, live, occupied)
    unclaimed = occupied.keys() - {_place_of(fleet, request) for request in live}
    refuse_import(
        [
            f"{_describe(request)} is in use, but the instance has no allocation"
            for request in gone
            if _place_of(fleet, request) in unclaimed
        ],
        "If the guest exists, give it its allocation back. If not, remove its mdev or its libvirt domain.",
    )
    matches: dict[str, list[Match]] = {}
    for request in live:
        match = Match(request, occupied[_place_of(fleet, request)].unit)
        matches.setdefault(request.target.instance, []).append(match)
    refuse_import(
        [problem for each in matches.values() for match in each if (problem := _find_misfit(fleet, match))],
        "Change the agent's rule for the device, or shelve its guest.",
    )
    return matches


def refuse_import(problems: list[str], advice: str) -> None:
    """Raise `Refused` if there are any problems."""
    if problems:
        more = f"; and {len(problems) - _PROBLEMS_SHOWN:,} more" if len(problems) > _PROBLEMS_SHOWN else ""
        raise Refused(f"Nothing was imported: {'; '.join(problems[:_PROBLEMS_SHOWN])}{more}. {advice}")


def _require_same_as_allocations(fleet: Fleet, live: list[BoundRequest], providers: Collection[str]) -> None:
    """Refuse unless each unit that is held on Cyborg's providers has exactly one bound request."""
    holders = fleet.consumers_on(providers)
    refuse_import(
        [
            f"the claim {claim.name} of {claim.project} holds Cyborg's units"
            for claim in holders
            if claim.request
        ],
        "Release it first.",
    )
    # Nova would attach the devices of both sets of requests, although they may be of different hosts.
    refuse_import(
        [
            f"instance {instance} has other requests in Slotwise"
            for instance in dict.fromkeys(request.target.instance for request in live)
            if fleet.accelerator_requests.bound_to(instance)
        ],
        "Nova has used Slotwise for it since. Delete its requests in Cyborg, or shelve it.",
    )
    refuse_import(
        [
            f"{_describe(request)} is on a provider that Cyborg does not list, or that the ledger lacks"
            for request in live
            if request.target.provider not in providers
        ],
        "Let Cyborg's agent on that host report again and import Placement anew, or shelve the guest.",
    )
    bound = Counter((request.target.instance, request.target.provider) for request in live)
    allocated: Counter[tuple[str, str]] = Counter()
    for guest in holders:
        for allocation in guest.allocations:
            if allocation.provider in providers:
                allocated[guest.uuid, allocation.provider] += allocation.amount
    refuse_import(
        [
            f"instance {instance} is allocated {allocated[instance, provider]} of "
            f"{fleet.providers[provider].name}, "
            f"but Cyborg lists {bound[instance, provider]} as bound"
            for instance, provider in allocated | bound
            if allocated[instance, provider] != bound[instance, provider]
        ],
        "Cyborg lists other projects' requests only to the role `admin`. If you have that role, let the "
        "guest's boot or evacuation end, or shelve it.",
    )


def _require_own_units(fleet: Fleet, live: list[BoundRequest], occupied: dict[_Place, _OccupiedUnit]) -> None:
    """Refuse unless each request has an occupied unit that no other request has, nor another guest needs."""
    places = [(request, _place_of(fleet, request)) for request in live]
    refuse_import(
        [
            f"{_describe(request)} is not `occupied` in an agent's report"
            for request, place in places
            if place not in occupied
        ],
        "Start an agent with `root: nova` that offers each device, and release any claim that has taken "
        "one. Or shelve the guest.",
    )
    requests_by_place = Counter(place for _, place in places)
    guests_by_share: dict[tuple[str, str], set[str]] = {}
    for request, place in places:
        guests_by_share.setdefault((place[0], occupied[place].share), set()).add(request.target.instance)
    refuse_import(
        [
            f"{_describe(request)}, or its IOMMU group, is bound twice"
            for request, place in places
            if requests_by_place[place] > 1 or len(guests_by_share[place[0], occupied[place].share]) > 1
        ],
        "Shelve one of the guests.",
    )


def _occupied_units(host: HostState) -> dict[_Place, _OccupiedUnit]:
    units = {}
    for share, allocations in adoptable_shares(host, Adoption()).items():
        for unit in allocations:
            (assignment,) = assignments_of(host.name, host.providers[unit.provider], unit, for_vm=True)
            handle = assignment.handle
            if handle and (location := handle.uuid if handle.kind == "mdev" else handle.address):
                units[host.name, location] = _OccupiedUnit(unit, share)
    return units


def _find_misfit(fleet: Fleet, match: Match) -> str | None:
    """Return why the unit could not serve the request at the guest's next start, if there is a reason."""
    request, unit = match
    classes = placement_amounts(fleet.consumers[request.target.instance])[request.target.provider]
    if unit.resource_class not in classes:
        return f"{_describe(request)} is {unit.resource_class} to the agent, but {min(classes)} to Cyborg"
    handle_or_reason = attach_handle_of_slot(fleet, unit, unit.slots[0])
    return f"{_describe(request)}: {handle_or_reason}" if isinstance(handle_or_reason, str) else None


def _place_of(fleet: Fleet, request: BoundRequest) -> _Place:
    target = request.target
    host_name = fleet.host_name(target.provider) if target.provider in fleet.providers else target.host
    return host_name, request.location


def _describe(request: BoundRequest) -> str:
    return f"{request.location} of instance {request.target.instance} on {request.target.host}"
