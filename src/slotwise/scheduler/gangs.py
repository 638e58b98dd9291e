"""Placing the replicas of one request. Every rule given here binds.

Hosts do not share devices, so it is exact to fill one host after another with as many replicas as the
solver proves that it holds. Only rules across hosts complicate that.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from slotwise.fleet import profile
from slotwise.fleet.index import HostIndex
from slotwise.model.answers import Capacity
from slotwise.model.records import Share
from slotwise.model.requests import Request, Rule
from slotwise.scheduler import joint
from slotwise.scheduler.filters import free_on_host, survivors
from slotwise.scheduler.ranking import Ranking
from slotwise.scheduler.trials import Trials
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.state import HostState

Spread = list[tuple[HostState, int]]  # replicas on each host
Placed = list[tuple[str, Share]]  # each replica's host and share

_NARROW_LOOK = 8  # hosts at a time, where each that is taken rules out others
_WIDEST_LOOK = 4096


class Gang:
    def __init__(self, index: HostIndex, request: Request, budget: Budget, hosts: int = -1) -> None:
        self._index, self._request, self._hosts = index, request, hosts
        self._trials = Trials([request], index.forecast, budget)
        self._ranking = Ranking(index, request)
        self._apart = sorted({rule.distinct for rule in request.hosts.rules if rule.distinct})
        self._apart_by_value = bool(set(self._apart) - {"host"})

    def place(self) -> Placed | None:
        """None where it is proved not to fit. Raises `OutOfBudget` where that is not known."""
        wanted = self._request.replicas
        for domain in self._domains():
            if not domain or (wanted > 1 and self._at_most(domain) < wanted):
                continue
            evenly = self._request.policy == "spread"
            spread = self._fill_evenly(domain, wanted) if evenly else list(self._fill(domain, wanted, wanted))
            if _replicas(spread) < wanted:
                spread = self._search(domain, wanted)
            if spread:
                return self._shares(spread)
        if not self._trials.exact:
            raise OutOfBudget
        return None

    def capacity(self, ceiling: int) -> Capacity:
        best = 0
        try:
            for domain in self._domains():
                if (limit := min(self._at_most(domain), ceiling)) <= best:
                    continue
                found = 0
                for count in self._counts(domain, ceiling):
                    found += count
                    if (best := max(best, min(found, ceiling))) == ceiling:
                        break
                while best < limit and self._search(domain, best + 1):
                    best += 1
        except OutOfBudget:
            return Capacity(best, exact=False)
        return Capacity(best, exact=self._trials.exact)

    def _domains(self) -> Iterator[int]:
        """The largest sets of hosts that agree on each `same` rule, the best first."""
        together = [rule for rule in self._request.hosts.rules if rule.same]
        return self._agreeing(survivors(self._index, self._request) & self._hosts, together)

    def _agreeing(self, hosts: int, rules: Sequence[Rule]) -> Iterator[int]:
        if not rules:
            yield hosts
            return
        known = hosts & self._index.facts.hosts(profile.HOST_HAS, rules[0].attribute)
        unknown = hosts ^ known  # only `if_known` lets these through the filters
        if not known:
            yield from self._agreeing(unknown, rules[1:])
        while known:
            self._trials.budget.spend(40)
            alike = known & self._sharing(next(self._ranking.walk(known)), rules[0].attribute)
            known ^= alike
            yield from self._agreeing(alike | unknown, rules[1:])

    def _sharing(self, host: HostState, attribute: str) -> int:
        return self._index.facts.hosts((profile.HOST_ATTRIBUTE, attribute), host.attributes.get(attribute))

    def _at_most(self, hosts: int) -> int:
        needs = self._request.needs.values()
        return min(self._index.quantities.total(free_on_host(need), hosts) // need.count for need in needs)

    def _counts(self, hosts: int, ceiling: int) -> Iterator[int]:
        """Parts of what filling would place. The order matters only where one host rules out others."""
        if self._apart_by_value:
            yield from (count for _, count in self._fill(hosts, ceiling, ceiling))
            return
        walk, size = self._index.walk(hosts), min(ceiling, _WIDEST_LOOK)
        while some := list(islice(walk, size)):
            self._trials.budget.spend(40 + len(some))
            yield from self._trials.room_on(some, 1 if self._apart else ceiling)
            size = min(4 * size, _WIDEST_LOOK)

    def _fill(self, pending: int, wanted: int, ceiling: int) -> Iterator[tuple[HostState, int]]:
        """It looks at as many hosts as could do, and at more each time that they do not."""
        trials, taken = self._trials, set[tuple[str, str]]()
        widest = _NARROW_LOOK if self._apart_by_value else _WIDEST_LOOK
        size = min(wanted, widest)
        while pending and (hosts := list(islice(self._ranking.walk(pending), size))):
            trials.budget.spend(40 + 10 * len(hosts))
            trials.survey(hosts)
            for host in hosts:
                values = self._values(host)
                if taken.isdisjoint(values) and (count := trials.most(host, 1 if values else ceiling)):
                    yield host, (count := min(count, wanted))
                    if not (wanted := wanted - count):
                        return
                    taken.update(values)
                    for name, _ in values:
                        pending &= ~self._sharing(host, name)
            pending &= ~sum(map(self._index.bit, hosts))
            size = min(4 * size, widest)

    def _fill_evenly(self, hosts: int, wanted: int) -> Spread:
        """One to each host that has room, then a second to each, and so on."""
        rooms, ceiling = list(self._fill(hosts, wanted, 1)), 1
        while _replicas(rooms) < wanted and any(room == ceiling for _, room in rooms):
            for number, (host, room) in enumerate(rooms):
                if room == ceiling and not self._values(host):
                    rooms[number] = host, max(room, self._trials.most(host, 2 * ceiling))
            ceiling *= 2
        turns = sorted((turn, number) for number, (_, room) in enumerate(rooms) for turn in range(room))
        counts = Counter(number for _, number in turns[:wanted])
        return [(rooms[number][0], count) for number, count in counts.items()]

    def _values(self, host: HostState) -> list[tuple[str, str]]:
        return [(name, host.attributes[name]) for name in self._apart if name in host.attributes]

    def _search(self, domain: int, wanted: int) -> Spread:
        """Filling can go wrong only where two `distinct` rules cross, such as rack and power feed."""
        if len(set(self._apart) - {"host"}) < 2:
            return []
        found = joint.search(
            self._index, self._trials, [joint.Demand((self._request,), wanted, hosts=domain)]
        )
        return [(host, counts[0]) for host, counts in found or ()]

    def _shares(self, spread: Spread) -> Placed:
        return [(host.name, share) for host, count in spread for share in self._trials.shares(host, (count,))]


def _replicas(spread: Spread) -> int:
    return sum(count for _, count in spread)
