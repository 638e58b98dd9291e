"""The scheduler's door: where a request goes, how many of it fit, and whether a plan does."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.fleet import profile
from slotwise.fleet.fleet import holdings
from slotwise.fleet.index import HostIndex
from slotwise.model.answers import Capacity
from slotwise.model.errors import Undecided
from slotwise.model.records import Consumer, Share
from slotwise.model.requests import Request, Rule
from slotwise.scheduler import joint
from slotwise.scheduler.explanations import refusal
from slotwise.scheduler.filters import survivors, totals
from slotwise.scheduler.gangs import Gang
from slotwise.scheduler.trials import Trials
from slotwise.solver.bits import union
from slotwise.solver.budget import Budget, OutOfBudget

# In steps, of which a core takes about two million a second.
QUICK = 60_000
THOROUGH = 20_000_000


class Grant(NamedTuple):
    shares: tuple[Share, ...]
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
    return Grant(tuple(shares), tuple(rules[position] for position in dropped))


def capacity(index: HostIndex, request: Request, steps: int = THOROUGH) -> Capacity:
    return Gang(index, without(request, preferences(request)), Budget(steps)).capacity(2**62)


def plan(index: HostIndex, requests: Sequence[Request], released: Iterable[Consumer] = ()) -> bool | None:
    """Whether all would fit together, or None if that is not known."""
    index, budget = index.copy(), Budget(THOROUGH)
    for consumer in released:
        for name, own in holdings(consumer.uuid, consumer.shares).items():
            index.put(index[name].minus(own))
    requests = [without(request, preferences(request)) for request in requests]
    allowed = [survivors(index, request) for request in requests]
    if _short_in_total(index, requests, union(allowed)):
        return False
    try:
        if not all(Gang(index, request, budget).place() for request in requests):
            return False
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


def preferences(request: Request) -> list[int]:
    """The positions of the preferred rules, counted through `rules` and then `hosts.rules`."""
    return [i for i, rule in enumerate(request.rules + request.hosts.rules) if rule.strength == "preferred"]


def without(request: Request, dropped: Collection[int]) -> Request:
    if not dropped:
        return request
    rules = tuple(rule for i, rule in enumerate(request.rules) if i not in dropped)
    across = tuple(rule for i, rule in enumerate(request.hosts.rules, len(request.rules)) if i not in dropped)
    return replace(request, rules=rules, hosts=replace(request.hosts, rules=across))


def _short_in_total(index: HostIndex, requests: Sequence[Request], hosts: int) -> bool:
    wanted: Counter[tuple[str, str | None]] = Counter()
    for request in requests:
        wanted.update({kind: n * request.replicas for kind, n in totals(request.needs.values()).items()})
    return any(index.quantities.total((*kind, profile.ON_HOST), hosts) < n for kind, n in wanted.items())


def _fit_in_turn(scratch: HostIndex, requests: Sequence[Request], budget: Budget) -> bool:
    for request in requests:
        if not (shares := Gang(scratch, request, budget).place()):
            return False
        for name, own in holdings("", shares).items():
            scratch.put(scratch[name].plus(own))
    return True


def _undecided() -> Undecided:
    return Undecided(
        "The search ran out of budget before it found a placement or ruled one out. "
        "Ask for fewer replicas, drop a rule, or narrow the hosts."
    )
