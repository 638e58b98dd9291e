"""The exhaustive search over hosts, for what filling cannot decide: several requests, or crossing rules."""

from collections.abc import Generator, Iterator, Sequence
from operator import ge, sub

from slotwise.fleet.index import HostIndex
from slotwise.model.requests import Request
from slotwise.scheduler.trials import Trials
from slotwise.solver.bits import union
from slotwise.solver.budget import recurse
from slotwise.solver.state import HostState

Counts = tuple[int, ...]  # replicas of each request
Mix = list[tuple[HostState, Counts]]
_Value = tuple[int, str, str | None]  # a request, an attribute, and a value that its replicas have
_State = tuple[int, Counts, frozenset[_Value]]  # the next host, replicas left, and values in use


def search(
    index: HostIndex, trials: Trials, requests: Sequence[Request], allowed: Sequence[int]
) -> Mix | None:
    """`allowed` has the hosts that each request may use. None is a proof only while `trials.exact`."""
    joint = _Joint(index, trials, requests, allowed)
    start: _State = (0, tuple(request.replicas for request in requests), frozenset())
    return recurse(joint.place, start, {})


class _Joint:
    def __init__(
        self, index: HostIndex, trials: Trials, requests: Sequence[Request], allowed: Sequence[int]
    ) -> None:
        self._trials = trials
        self._rules = [(i, rule) for i, request in enumerate(requests) for rule in request.hosts.rules]
        self._hosts: list[tuple[HostState, Counts]] = []
        for host in index.walk(union(allowed)):
            alone = tuple(
                trials.most(host, self._ceiling(host, request), i) if index.bit(host) & allowed[i] else 0
                for i, request in enumerate(requests)
            )
            if any(alone):
                self._hosts.append((host, alone))
        self._to_come = self._upper_bounds(len(requests))

    def place(self, state: _State) -> Generator[_State, Mix | None, Mix | None]:
        position, left, values = state
        self._trials.budget.spend(10 + len(values) // 4 + len(left))
        if not any(left):
            return []
        if not all(map(ge, self._to_come[position], left)):
            return None
        host, alone = self._hosts[position]
        limits = list(map(min, alone, left))
        for i, rule in self._rules:
            if (value := host.attributes.get(rule.attribute)) is not None:
                seen = (i, rule.attribute, value) in values
                if seen if rule.distinct else not seen and (i, rule.attribute, None) in values:
                    limits[i] = 0
        for counts in self._mixes(host, limits):
            used = {
                (i, rule.attribute, value)
                for i, rule in self._rules
                if counts[i] and rule.attribute in host.attributes and rule.distinct != "host"
                for value in (host.attributes[rule.attribute], None)  # None: it has some value by now
            }
            rest = yield position + 1, tuple(map(sub, left, counts)), values | used
            if rest is not None:
                return [(host, counts), *rest] if any(counts) else rest
        return None

    def _mixes(self, host: HostState, limits: list[int]) -> Iterator[Counts]:
        """What the host could take, the most first, but for mixes that an earlier one can only beat."""
        given: list[Counts] = []
        for counts in self._fitting(host, (), limits):
            self._trials.budget.spend(5 + len(given))
            if not any(
                all(map(ge, better, counts)) and all(counts[i] or not better[i] for i, _ in self._rules)
                for better in given
            ):
                given.append(counts)
                yield counts

    def _fitting(self, host: HostState, start: Counts, limits: list[int]) -> Iterator[Counts]:
        if len(start) == len(limits):
            yield start
            return
        fits = not any(start)  # a limit is known to fit alone, and so is less of what fits
        for count in range(limits[len(start)], -1, -1):
            self._trials.budget.spend(5)
            rest = (0,) * (len(limits) - len(start) - 1)
            if fits := fits or not count or self._trials.fits(host, (*start, count, *rest)):
                yield from self._fitting(host, (*start, count), limits)

    def _upper_bounds(self, requests: int) -> list[Counts]:
        """The most replicas of each request that the hosts from each position on could hold."""
        totals = [0] * requests
        apart = {(i, rule.attribute): 0 for i, rule in self._rules if rule.distinct}
        seen: set[_Value] = set()
        bounds = [tuple(totals)]
        for host, alone in reversed(self._hosts):
            totals = [total + count for total, count in zip(totals, alone, strict=True)]
            bound = totals.copy()
            for i, attribute in apart:
                value = (i, attribute, host.attributes.get(attribute))
                if alone[i] and (value[2] is None or value not in seen):
                    apart[i, attribute] += alone[i]
                    seen.add(value)
                bound[i] = min(bound[i], apart[i, attribute])
            bounds.append(tuple(bound))
        return bounds[::-1]

    @staticmethod
    def _ceiling(host: HostState, request: Request) -> int:
        return (
            1 if any(rule.distinct in host.attributes for rule in request.hosts.rules) else request.replicas
        )
