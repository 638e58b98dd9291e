"""What a project's quota leaves it."""

from collections import Counter
from collections.abc import Iterable

from slotwise.fleet.fleet import Fleet
from slotwise.model.requests import Request, Sort
from slotwise.model.sharing import Quota, QuotaStatus, key_of, sort_of


def rooms_of(fleet: Fleet, project: str, freed: Counter[Sort] | None = None) -> dict[Sort, int]:
    if (quota := fleet.quotas.get(project)) is None:
        return {}
    used = fleet.usage.get(project, Counter()) - (freed or Counter())
    return {sort_of(key): max(limit - used[sort_of(key)], 0) for key, limit in quota.limits.items()}


def within_reach(rooms: dict[Sort, int], requests: Iterable[Request]) -> dict[Sort, int]:
    """Those that the requests could exceed. The others would only make equal questions look different."""
    most: Counter[str] = Counter()
    for request in requests if rooms else ():
        for choice in (choice for need in request.needs.values() for choice in (need, *need.otherwise)):
            most[choice.resource_class] += choice.count * request.replicas
    return {sort: room for sort, room in rooms.items() if most[sort[0]] > room}


def quota_status(fleet: Fleet, project: str) -> QuotaStatus:
    quota, used = fleet.quotas.get(project, Quota()), fleet.usage.get(project, Counter())
    return QuotaStatus(
        project, quota.limits, dict(sorted((key_of(s), n) for s, n in used.items())), quota.priority
    )
