"""Sorts a gang's replicas in the fabric's order, so that those of one domain or host are neighbours."""

from collections.abc import Callable, Sequence
from itertools import chain
from math import gcd

from slotwise.model.fabrics import Levels, domain_path, fabric_order
from slotwise.model.requests import Rule
from slotwise.model.segments import replica_step, segment_sizes
from slotwise.scheduler.demands import Demand
from slotwise.scheduler.placements import ReplicaPlacement
from slotwise.state.index.host_index import HostIndex

_SortKey = Callable[[ReplicaPlacement], list[object]]


def in_fabric_order(
    index: HostIndex, demand: Demand, levels: Levels, placements: list[ReplicaPlacement]
) -> list[ReplicaPlacement]:
    """Sort a demand's placements, as far as its segments allow.

    The domains of its segments may lie within the leaves, or above the widest level. If they cut across the
    levels, only whole segments are sorted, and the replicas within each.
    """
    if len(placements) == 1:
        return placements
    rules = [rule for rule in demand.variants[0].hosts.rules if demand.spans_segments_of(rule)]
    by_size = sorted(rules, key=lambda rule: -(rule.every or 0))
    segment_levels = tuple(rule.same for rule in by_size if rule.same and rule.same != "host")
    for all_levels in ((*levels, *segment_levels), (*segment_levels, *levels)):
        ordered = sorted(placements, key=_sort_key(index, demand, all_levels))
        if all(_holds(index, rule, ordered) for rule in rules):
            return ordered
    key, sizes = _sort_key(index, demand, levels), segment_sizes(rules)
    within_segments = chain(*(sorted(run, key=key) for run in _runs(placements, gcd(*sizes))))
    segments = _runs(list(within_segments), replica_step(rules))
    return list(chain(*sorted(segments, key=lambda segment: key(segment[0]))))


def _sort_key(index: HostIndex, demand: Demand, levels: Levels) -> _SortKey:
    """Return the key of the fabric's order. A claim that grows goes on in the domains of its last replica."""
    last_host = index.get(demand.existing_hosts[-1]) if demand.existing_hosts else None
    levels = (*levels, "host")
    last_path = domain_path(last_host.attributes, levels) if last_host else ()

    def key(placement: ReplicaPlacement) -> list[object]:
        path = domain_path(index[placement.host].attributes, levels)
        return [
            (path[:depth] != last_path[:depth], order) for depth, order in enumerate(fabric_order(path), 1)
        ]

    return key


def _holds(index: HostIndex, rule: Rule, placements: list[ReplicaPlacement]) -> bool:
    for segment in _runs(placements, rule.every or len(placements)):
        attributes = [index[placement.host].attributes for placement in segment]
        values = [of_host[rule.attribute] for of_host in attributes if rule.attribute in of_host]
        if len(set(values)) > 1 if rule.same else len(set(values)) < len(values):
            return False
    return True


def _runs(placements: Sequence[ReplicaPlacement], size: int) -> list[Sequence[ReplicaPlacement]]:
    return [placements[start : start + size] for start in range(0, len(placements), size)]
