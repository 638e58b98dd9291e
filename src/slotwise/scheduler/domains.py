"""Lists the domains in which a gang keeps its `same` rules on hosts, without those that are too small.

To rank a domain, or even to visit one, takes far longer than to count its free units. So where there are
many, the index counts them all at once.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice

from slotwise.model.requests import Request
from slotwise.scheduler.need_totals import free_units_key
from slotwise.scheduler.same_rules import split_by_value
from slotwise.solver.budget import Budget
from slotwise.state.bitsets import union
from slotwise.state.host import HostState
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex

_DOMAINS_TRIED_UNCOUNTED = 3  # A small gang mostly fits in one of the best few.
_STEPS_TO_COUNT = 2  # This is for one need in one domain.

Ranked = Callable[[int], Iterator[HostState]]


class Domains:
    """The largest sets of hosts that agree on each of a request's `same` rules."""

    def __init__(self, index: HostIndex, request: Request, budget: Budget) -> None:
        self._index, self._needs, self._budget = index, request.needs.values(), budget
        self._attributes = [rule.same for rule in request.hosts.rules if rule.same]

    def best_first(self, hosts: int, replicas: int, ranked: Ranked) -> Iterable[int]:
        """List the domains in the order of their best hosts. It may leave out any that lack the units."""
        if not self._attributes:
            return [hosts]
        return self._split_ranked(self._large_enough(hosts, replicas), self._attributes, replicas, ranked)

    def roomiest_first(self, hosts: int, is_too_few: Callable[[int], bool]) -> Iterator[int]:
        """Yield the domains that are worth counting replicas in. It may stop where they allow too few."""
        hosts = self._large_enough(hosts, 1)
        if not (self._attributes and self._is_worth_counting(hosts, self._attributes[0])):
            yield from self._split(hosts, self._attributes)
            return
        attribute, *inner_attributes = self._attributes
        without_value = self._without_value(hosts, attribute)
        for bound, value in sorted(self._bounds(hosts, attribute), reverse=True):
            if is_too_few(bound):
                return
            self._budget.spend(_STEPS_TO_COUNT)
            if alike := hosts & self._with_value(attribute, value):
                yield from self._split(alike | without_value, inner_attributes)

    def _large_enough(self, hosts: int, replicas: int) -> int:
        """Remove the hosts that are too small, if each host is a domain."""
        for need in self._needs if "host" in self._attributes else ():
            hosts &= self._index.quantities.at_least(free_units_key(need), replicas * need.count)
        return hosts

    def _split(self, hosts: int, attributes: Sequence[str]) -> Iterator[int]:
        if not attributes:
            yield hosts
            return
        for alike in split_by_value(self._index, hosts, attributes[0], self._budget):
            yield from self._split(alike, attributes[1:])

    def _split_ranked(
        self, hosts: int, attributes: Sequence[str], replicas: int, ranked: Ranked
    ) -> Iterator[int]:
        if not attributes:
            yield hosts
            return
        for alike in self._ranked_values(hosts, attributes[0], replicas, ranked):
            yield from self._split_ranked(alike, attributes[1:], replicas, ranked)

    def _ranked_values(self, hosts: int, attribute: str, replicas: int, ranked: Ranked) -> Iterator[int]:
        """Yield the hosts that have each value. Once the best few have not done, it counts the others."""
        without_value = self._without_value(hosts, attribute)
        untried = hosts ^ without_value
        sets = split_by_value(self._index, hosts, attribute, self._budget, ranked)
        for alike in islice(sets, _DOMAINS_TRIED_UNCOUNTED):
            yield alike
            untried &= ~alike
        if not self._is_worth_counting(untried, attribute):
            yield from sets
            return
        bounds = self._bounds(hosts, attribute)
        untried &= union(self._with_value(attribute, value) for bound, value in bounds if bound >= replicas)
        if untried:
            yield from split_by_value(self._index, untried | without_value, attribute, self._budget, ranked)

    def _is_worth_counting(self, hosts: int, attribute: str) -> bool:
        """Return whether some hosts outnumber the fleet's domains, all of which would be counted."""
        with_value = hosts ^ self._without_value(hosts, attribute)
        return self._index.facts.value_count((index_keys.HOST_ATTRIBUTE, attribute)) < with_value.bit_count()

    def _bounds(self, hosts: int, attribute: str) -> Iterator[tuple[int, Hashable]]:
        """Pair the most replicas that its free units on these hosts allow with each value in the fleet."""
        facts, quantities = self._index.facts, self._index.quantities
        family, without_value = (index_keys.HOST_ATTRIBUTE, attribute), self._without_value(hosts, attribute)
        self._budget.spend(_STEPS_TO_COUNT * len(self._needs) * facts.value_count(family))
        bounds: list[int] = []
        for need in self._needs:
            key = free_units_key(need)
            totals = facts.totals(family, [digit & hosts for digit in quantities.digits(key)])
            in_every_domain = quantities.total(key, without_value)
            of_need = [(units + in_every_domain) // need.count for units in totals]
            bounds = list(map(min, bounds, of_need)) if bounds else of_need
        return zip(bounds, facts.values(family), strict=True)

    def _with_value(self, attribute: str, value: Hashable) -> int:
        return self._index.facts.hosts((index_keys.HOST_ATTRIBUTE, attribute), value)

    def _without_value(self, hosts: int, attribute: str) -> int:
        """Return the hosts that lack an attribute. They are in every domain."""
        return hosts & ~self._index.facts.hosts(index_keys.HOST_ATTRIBUTE_NAME, attribute)
