"""Works out the quota that binds a project, and its headroom: how much more that lets it hold."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from itertools import filterfalse

from msgspec.structs import replace

from slotwise.model import limits
from slotwise.model.bookings import FROM_NOW_ON, Term
from slotwise.model.hosts import PCPU
from slotwise.model.quotas import (
    EVERY_PROJECT,
    MAX_DURATION,
    Quota,
    QuotaStatus,
    format_resource_key,
    parse_resource_key,
)
from slotwise.model.records.allocations import ReplicaAllocations
from slotwise.model.records.consumers import usage_of
from slotwise.model.records.reservations import Room
from slotwise.model.requests import Need, Request, ResourceKey
from slotwise.state.fleet import Fleet
from slotwise.state.loads import Load, growth_to_peak
from slotwise.state.types_and_products import offered_unit_names

_NO_QUOTA = Quota()


def effective_quota(fleet: Fleet, project: str) -> Quota:
    """Return all that binds a project: its own quota, with what that leaves out taken from the default."""
    own, default = fleet.quotas.get(project, _NO_QUOTA), fleet.quotas.get(EVERY_PROJECT)
    if default is None or own.exempt:
        return own
    if own is _NO_QUOTA:
        return default
    return replace(
        own, limits=default.limits | own.limits, max_duration=own.max_duration or default.max_duration
    )


def known_projects(fleet: Fleet) -> set[str]:
    """Return the projects that have a quota of their own, hold something, or wait for something."""
    waiting = {claim.project for claim in fleet.queue.values()}
    return (fleet.quotas.keys() | fleet.usage.keys() | waiting) - {EVERY_PROJECT}


def quota_headroom(
    fleet: Fleet, project: str, freed: Iterable[ReplicaAllocations] = (), term: Term = FROM_NOW_ON
) -> dict[ResourceKey, int]:
    """Return a project's headroom under each of its limits, as it would be once `freed` were given up."""
    return {
        resource_key: max(balance, 0)
        for resource_key, balance in quota_balances(fleet, project, freed, term).items()
    }


def headroom_for_requests(
    fleet: Fleet,
    project: str,
    requests: Sequence[Request],
    freed: Iterable[ReplicaAllocations] = (),
    term: Term = FROM_NOW_ON,
) -> dict[ResourceKey, int]:
    """Return the headroom under just the limits that some requests could exceed."""
    if (reserved := fleet.project_reservations.total_usage(project)) and not fleet.booked_claims:
        # Times are slow to go through, and do not matter if there is room for all reservations at once.
        used = fleet.usage.get(project, Counter())
        least_headroom = {
            parse_resource_key(key): limit - used[parse_resource_key(key)] - reserved[key]
            for key, limit in effective_quota(fleet, project).limits.items()
        }
        if not reachable_limits(least_headroom, requests):
            return {}
    return reachable_limits(quota_headroom(fleet, project, freed, term), requests)


def quota_balances(
    fleet: Fleet, project: str, freed: Iterable[ReplicaAllocations] = (), term: Term = FROM_NOW_ON
) -> dict[ResourceKey, int]:
    """Return each limit of a project, less the most that it would hold or have booked during a term.

    What is `freed` does not count. A balance is negative when the project is over that limit.
    """
    quota = effective_quota(fleet, project)
    if not quota.limits:
        return {}
    freed = list(freed)
    used = fleet.usage.get(project, Counter()) - usage_of(freed, fleet.providers)
    if (rooms := _rooms_during(fleet, project, term)) or term.start != FROM_NOW_ON.start:
        used.update(_change_over_time(fleet, project, rooms, set(freed), term))
    return {
        parse_resource_key(key): limit - used[parse_resource_key(key)] for key, limit in quota.limits.items()
    }


def _rooms_during(fleet: Fleet, project: str, term: Term) -> dict[str, Room]:
    """Return what a project has booked within a term, by the owners of the bookings."""
    rooms = {each.uuid: each.room for each in fleet.project_reservations.by_name(project).values()}
    for claim in fleet.booked_claims.values():
        if claim.project == project and claim.queue.room:
            rooms[claim.uuid] = claim.queue.room
    return {
        owner: room
        for owner, room in rooms.items()
        if room.starts_at < term.end and term.start < room.until and owner not in term.without
    }


def _change_over_time(
    fleet: Fleet, project: str, rooms: dict[str, Room], freed: set[ReplicaAllocations], term: Term
) -> Counter[ResourceKey]:
    """Return by how much a project's peak usage during a term differs from what it holds now."""
    ending = (fleet.consumers[uuid] for uuid in fleet.end_times.keys() | fleet.drawing_claims.keys())
    held = [
        Load(claim.uuid, key, units, claim.leaves_by, reservation=claim.lifetime.reservation)
        for claim in ending
        if claim.project == project
        for key, units in usage_of(filterfalse(freed.__contains__, claim.shares), fleet.providers).items()
    ]
    booked = [
        Load(owner, parse_resource_key(key), units, room.until, room.starts_at)
        for owner, room in rooms.items()
        for key, units in room.usage.items()
    ]
    change = growth_to_peak([load for load in held if load.until > term.start], booked)
    for load in held:
        if load.until <= term.start:
            change[load.key] -= load.amount
    return change


def headroom_for_move(
    fleet: Fleet, project: str, moving: Collection[ReplicaAllocations]
) -> dict[ResourceKey, int]:
    """Return the headroom under those limits that could bind the destinations of some moving replicas.

    A move keeps its classes and types, but may change products, and round `PCPU` up to larger cores. Neither
    may end further over its limit.
    """
    untyped_classes = {
        allocation.resource_class
        for allocations in moving
        for allocation in allocations
        if allocation.footprint and not allocation.type
    }
    moved = usage_of(moving, fleet.providers)
    binding_headroom: dict[ResourceKey, int] = {}
    for (resource_class, product), headroom in quota_headroom(fleet, project, moving).items():
        allowed = max(headroom, moved[resource_class, product])
        if product and resource_class in untyped_classes and allowed < moved[resource_class, None]:
            binding_headroom[resource_class, product] = allowed
        elif (resource_class, product) == (PCPU, None) and moved[PCPU, None]:
            binding_headroom[PCPU, None] = allowed
    return binding_headroom


def reachable_limits(headroom: dict[ResourceKey, int], requests: Iterable[Request]) -> dict[ResourceKey, int]:
    """Keep only the limits that some requests could exceed. The others would make equal questions differ."""
    if not headroom:
        return {}
    most_by_class: Counter[str] = Counter()
    for request in requests:
        for need in request.needs.values():
            for alternative in (need, *need.otherwise):
                most_by_class[alternative.resource_class] += _most_taken(alternative) * request.replicas
    return {
        resource_key: units
        for resource_key, units in headroom.items()
        if most_by_class[resource_key[0]] > units
    }


def _most_taken(need: Need) -> int:
    """Return the most that a need could hold. One of `PCPU` gets all of its last core."""
    return need.count + (limits.THREADS_IN_A_CORE - 1 if need.resource_class == PCPU else 0)


def quota_status(fleet: Fleet, project: str) -> QuotaStatus:
    """Return a project's limits and usage, with a warning for each limit that matches nothing."""
    quota, offered = effective_quota(fleet, project), offered_unit_names(fleet.hosts)
    used = dict(
        sorted(
            (format_resource_key(resource_key), units)
            for resource_key, units in fleet.usage.get(project, {}).items()
        )
    )
    warnings = {
        key: _unmatched_limit_warning(key, offered)
        for key in quota.limits
        if key not in used and not _is_offered(key, offered)
    }
    own = fleet.quotas.get(project, _NO_QUOTA)
    inherited = sorted(quota.limits.keys() - own.limits.keys())
    if quota.max_duration != own.max_duration:
        inherited.append(MAX_DURATION)
    return QuotaStatus(
        project,
        quota.limits,
        used,
        quota.priority,
        warnings,
        quota.max_duration,
        quota.exempt,
        tuple(inherited),
    )


def _is_offered(key: str, names_by_class: dict[str, set[str]]) -> bool:
    resource_class, name = parse_resource_key(key)
    return resource_class in names_by_class and (name is None or name in names_by_class[resource_class])


def _unmatched_limit_warning(key: str, names_by_class: dict[str, set[str]]) -> str:
    _, wanted_name = parse_resource_key(key)
    known_keys = [
        format_resource_key((resource_class, name))
        for resource_class, names in names_by_class.items()
        for name in (names if wanted_name else [""])
    ]
    warning = f"No host offers {key}, so this limit binds nothing."
    suggestion = _suggest_key(key, sorted(known_keys))
    return f"{warning} Did you mean {suggestion!r}?" if suggestion else warning


def _suggest_key(key: str, known_keys: list[str]) -> str | None:
    """Return the known key that was most likely meant, preferring one that contains the given name.

    People shorten products, as in H100 for GH100 [H100 SXM5 80GB], and no spelling check finds those.
    """
    resource_class, name = parse_resource_key(key.lower())
    by_lower_case = {known.lower(): known for known in known_keys}
    containing_name = [known for known in by_lower_case if name and name in known.partition(":")[2]]
    of_same_class = [known for known in by_lower_case if known.startswith(f"{resource_class}:")]
    matches = get_close_matches(key.lower(), containing_name or of_same_class, n=1, cutoff=0)
    matches = matches or get_close_matches(key.lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None
