"""Defines a demand: a request in the form that the searches take, in which every rule binds."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from slotwise.model.requests import Need, Request, ResourceKey, Rule
from slotwise.model.segments import segment_at, segment_sizes
from slotwise.scheduler.need_totals import total_units
from slotwise.state.bitsets import union
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex

ALL_HOSTS = -1  # This bitset has every bit set.
UNBOUNDED = 2**62  # No fleet holds this many of anything.


class Demand(NamedTuple):
    """A number of replicas to place, each of which may be any of `variants`."""

    variants: tuple[Request, ...]
    """One replica's request for each choice among its needs' alternatives, the best first."""
    replicas: int
    gang_id: int = 0
    """Demands with the same id belong to one claim, so its rules on hosts bind them all together."""
    hosts: int = ALL_HOSTS
    """The bitset of the hosts that it may use."""
    existing_hosts: tuple[str, ...] = ()
    """The host of each replica that its claim has already."""
    first_position: int = 0
    """The position of its first replica in its claim. It has whole segments, or lies within one."""

    @property
    def host_rules(self) -> tuple[Rule, ...]:
        return self.variants[0].hosts.rules

    @property
    def spans_segments(self) -> bool:
        return any(map(self.spans_segments_of, self.host_rules))

    def spans_segments_of(self, rule: Rule) -> bool:
        """Return whether its replicas are in several of a rule's segments.

        If not, the rule binds them all.
        """
        return segment_at(rule, self.first_position) != segment_at(
            rule, self.first_position + self.replicas - 1
        )

    def scope_of(self, rule: Rule) -> tuple[int, int]:
        """Return its gang and its segment. A rule on hosts binds together the demands that have one scope."""
        return self.gang_id, segment_at(rule, self.first_position)


def split_into_segments(demands: Iterable[Demand]) -> list[Demand]:
    """Split each demand into as few as lie within one segment of every rule, in the order of its replicas."""
    pieces = []
    for demand in demands:
        start, end = demand.first_position, demand.first_position + demand.replicas
        sizes = segment_sizes(demand.host_rules)
        while start < end:
            stop = min([end, *(start - start % size + size for size in sizes)])
            pieces.append(demand._replace(replicas=stop - start, first_position=start))
            start = stop
    return pieces


def all_variants(demands: Iterable[Demand]) -> list[Request]:
    return [variant for demand in demands for variant in demand.variants]


def least_units(
    demands: Iterable[Demand], count_units: Callable[[Collection[Need]], Counter[ResourceKey]] = total_units
) -> Counter[ResourceKey]:
    """Count the units that the demands take, whichever variants they get."""
    least: Counter[ResourceKey] = Counter()
    for demand in demands:
        units_by_variant = [count_units(variant.needs.values()) for variant in demand.variants]
        for resource in units_by_variant[0]:
            least[resource] += demand.replicas * min([units[resource] for units in units_by_variant])
    return least


def hosts_allowed_beside(index: HostIndex, rule: Rule, bound_hosts: Iterable[str]) -> int:
    """Return the hosts that a rule on hosts allows, beside those of the replicas that it binds."""
    hosts_in_use = filter(None, map(index.get, set(bound_hosts)))
    values = {value for host in hosts_in_use if (value := host.attributes.get(rule.attribute)) is not None}
    if rule.aligned or not values:
        return ALL_HOSTS
    family = (index_keys.HOST_ATTRIBUTE, rule.attribute)
    sharing_a_value = union(index.facts.hosts(family, value) for value in values)
    if rule.distinct:
        return ~sharing_a_value
    return sharing_a_value | ~index.facts.hosts(index_keys.HOST_ATTRIBUTE_NAME, rule.attribute)
