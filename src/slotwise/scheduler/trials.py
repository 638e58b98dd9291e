"""Asking the solver about many hosts, once for each set of hosts that the requests cannot tell apart."""

from collections.abc import Hashable, Sequence

from slotwise.model.records import Share
from slotwise.model.requests import Request
from slotwise.scheduler.ranking import Cost, cost
from slotwise.solver.budget import Budget
from slotwise.solver.picks import Pick, share_of
from slotwise.solver.problem import Most, Problem
from slotwise.solver.sources import Worth
from slotwise.solver.state import HostState

_PROBLEMS_KEPT = 64


class Trials:
    """For one decision. `exact` turns false once any host was given up on."""

    def __init__(self, requests: Sequence[Request], worth: Worth, budget: Budget) -> None:
        self.requests, self.budget, self._worth = requests, budget, worth
        self.exact = True
        named = {rule.attribute for request in requests for rule in request.rules}
        named.update(name for request in requests for need in request.needs.values() for name in need.where)
        self._attributes = (*sorted(named), "iommu_group")
        self._likenesses: dict[Hashable, int] = {}
        self._by_name: dict[str, int] = {}
        self._problems: dict[int, Problem] = {}
        self._most: dict[tuple[int, int, int], Most] = {}
        self._fits: dict[tuple[int, tuple[int, ...]], bool] = {}
        self._picks: dict[tuple[int, tuple[int, ...]], list[list[Pick]]] = {}
        self._costs: dict[int, Cost] = {}

    def most(self, host: HostState, ceiling: int, request: int = 0) -> int:
        key = (self._likeness(host), ceiling, request)
        if key not in self._most:
            self._most[key] = self._problem(host).most(ceiling, request)
        self.exact &= self._most[key].exact
        return self._most[key].replicas

    def fits(self, host: HostState, replicas: Sequence[int]) -> bool:
        if (key := (self._likeness(host), tuple(replicas))) not in self._fits:
            self._fits[key] = self._problem(host).fits(replicas)
        return self._fits[key]

    def cost(self, host: HostState) -> Cost:
        """Of one replica of the only request, which must fit."""
        if (key := self._likeness(host)) not in self._costs:
            self._costs[key] = cost(host, self._place(host, (1,))[0], self._worth)
        return self._costs[key]

    def shares(self, host: HostState, replicas: tuple[int, ...]) -> list[Share]:
        """For so many replicas of each request, in that order. They must fit."""
        requests = (
            request for request, count in zip(self.requests, replicas, strict=True) for _ in range(count)
        )
        return [share_of(host, *pair) for pair in zip(requests, self._place(host, replicas), strict=True)]

    def _place(self, host: HostState, replicas: tuple[int, ...]) -> list[list[Pick]]:
        if (key := (self._likeness(host), replicas)) not in self._picks:
            self._picks[key] = self._problem(host).place(replicas)
        self.budget.spend(sum(20 + len(pick.slots) for picks in self._picks[key] for pick in picks))
        return self._picks[key]

    def _problem(self, host: HostState) -> Problem:
        if (key := self._likeness(host)) not in self._problems:
            if len(self._problems) == _PROBLEMS_KEPT:
                del self._problems[next(iter(self._problems))]
            self._problems[key] = Problem(host, self.requests, self._worth, self.budget)
        return self._problems[key]

    def _likeness(self, host: HostState) -> int:
        self.budget.spend(5)
        if (known := self._by_name.get(host.name)) is None:
            self.budget.spend(4 * (len(host.devices) + len(host.pools)))
            names = self._attributes
            look = (
                tuple(
                    (
                        p.resource_class,
                        p.numa,
                        p.total,
                        p.free,
                        p.strict,
                        p.traits,
                        *map(p.attributes.get, names),
                    )
                    for p in host.pools
                ),
                tuple(
                    (d.model, d.provider.numa, d.open_starts, d.idle, *map(d.attributes.get, names))
                    for d in host.devices
                ),
                host.busy_groups,
                host.taken_groups,
            )
            known = self._by_name[host.name] = self._likenesses.setdefault(look, len(self._likenesses))
        return known
