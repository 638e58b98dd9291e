"""The scheduler's door: where a request goes, how many of it fit, and whether a plan does."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.fleet import profile
from slotwise.fleet.index import HostIndex
from slotwise.model.answers import Capacity
from slotwise.model.errors import Undecided
from slotwise.model.records import Allocation
from slotwise.model.requests import Request, Rule
from slotwise.scheduler import joint
from slotwise.scheduler.explanations import refusal
from slotwise.scheduler.filters import survivors, totals
from slotwise.scheduler.gangs import Gang, Placed
from slotwise.scheduler.trials import Trials
from slotwise.solver.bits import union
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.devices import Holding

# In steps, of which a core takes about two million a second.
QUICK = 60_000
THOROUGH = 20_000_000
_STEPS_TO_REINDEX = 500


class Grant(NamedTuple):
    placed: Placed
    relaxed: tuple[Rule, ...]


def place(index: HostIndex, request: Request, steps: int = THOROUGH) -> Grant:
    """Raises `NoFit` or `Undecided`. Below `THOROUGH`, a preference that is in doubt is undecided too."""
    budget = Budget(steps)
    dropped = preferences(request)
    try:
        shares = Gang(index, without(request, dropped), budget).place()
    except OutOfBudget:
        raise _undecided() from None
    if shares is None:
        raise refusal(index, without(request, dropped), steps)
    for preference in preferences(request):
        others = [other for other in dropped if other != preference]
        try:
            with budget.share(2):
                if better := Gang(index, without(request, others), budget).place():
                    shares, dropped = better, others
        except OutOfBudget:
            if steps < THOROUGH:
                raise _undecided() from None
    rules = request.rules + request.hosts.rules
    return Grant(shares, tuple(rules[position] for position in dropped))


def capacity(index: HostIndex, request: Request, steps: int = THOROUGH) -> Capacity:
    return Gang(index, without(request, preferences(request)), Budget(steps)).capacity(2**62)


def plan(
    index: HostIndex,
    requests: Sequence[Request],
    released: Mapping[str, list[Holding]],
    steps: int = THOROUGH,
) -> bool | None:
    """Whether all would fit together, were `released` (by host) free; or None if that is not known."""
    budget = Budget(steps)
    if len(released) * _STEPS_TO_REINDEX > steps:
        return None
    index = index.copy() if released else index
    for name, own in released.items():
        index.put(index[name].minus(own))
    requests = _merged([without(request, preferences(request)) for request in requests])
    allowed = [survivors(index, request) for request in requests]
    if _short_in_total(index, requests, union(allowed)):
        return False
    try:
        if not all(Gang(index, request, budget).place() for request in requests):
            return False
        if len(requests) < 2:
            return True
        budget.spend(index.everyone.bit_count() * 10)  # for the copies
        narrowest_first = sorted(range(len(requests)), key=lambda i: allowed[i].bit_count())
        for order in (narrowest_first, narrowest_first[::-1]):
            if _fit_in_turn(index.copy(), [requests[i] for i in order], budget):
                return True
        trials = Trials(requests, index.worth, budget)
        if joint.search(index, trials, requests, allowed) is not None:
            return True
    except OutOfBudget:
        return None
    return False if trials.exact else None


def by_host(placed: Placed) -> dict[str, list[Allocation]]:
    found: dict[str, list[Allocation]] = {}
    for name, share in placed:
        found.setdefault(name, []).extend(share)
    return found


def preferences(request: Request) -> list[int]:
    """The positions of the preferred rules, counted through `rules` and then `hosts.rules`."""
    return [i for i, rule in enumerate(request.rules + request.hosts.rules) if rule.strength == "preferred"]


def without(request: Request, dropped: Collection[int]) -> Request:
    if not dropped:
        return request
    rules = tuple(rule for i, rule in enumerate(request.rules) if i not in dropped)
    across = tuple(rule for i, rule in enumerate(request.hosts.rules, len(request.rules)) if i not in dropped)
    return replace(request, rules=rules, hosts=replace(request.hosts, rules=across))


def _merged(requests: Sequence[Request]) -> list[Request]:
    """Requests that differ only in `replicas` are one, unless a rule binds the hosts of each."""
    merged: list[Request] = []
    for request in requests:
        twins = (i for i, other in enumerate(merged) if replace(other, replicas=request.replicas) == request)
        if request.hosts.rules or (twin := next(twins, None)) is None:
            merged.append(request)
        else:
            merged[twin] = replace(request, replicas=request.replicas + merged[twin].replicas)
    return merged


def _short_in_total(index: HostIndex, requests: Sequence[Request], hosts: int) -> bool:
    wanted: Counter[tuple[str, str | None]] = Counter()
    for request in requests:
        wanted.update({kind: n * request.replicas for kind, n in totals(request.needs.values()).items()})
    return any(index.quantities.total((*kind, profile.ON_HOST), hosts) < n for kind, n in wanted.items())


def _fit_in_turn(scratch: HostIndex, requests: Sequence[Request], budget: Budget) -> bool:
    for request in requests:
        if not (shares := Gang(scratch, request, budget).place()):
            return False
        for name, own in by_host(shares).items():
            budget.spend(_STEPS_TO_REINDEX)
            scratch.put(scratch[name].plus([Holding("", allocation) for allocation in own]))
    return True


def _undecided() -> Undecided:
    return Undecided(
        "The search ran out of budget before it found a placement or ruled one out. "
        "Ask for fewer replicas, drop a rule, or narrow the hosts."
    )
