"""Bounds how many of a gang's replicas each domain could hold.

To solve every host would cost far more than to place the gang. So each leaf starts with what the index can
tell at once, and only those that a choice rests on are counted by the solver. A bound is never too low.
"""

from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace

from slotwise.model.fabrics import DomainPath
from slotwise.model.requests import Request, Rule, with_host_rules
from slotwise.model.segments import replica_step
from slotwise.scheduler.compaction.cheapest_domains import DomainBound
from slotwise.scheduler.demands import Demand
from slotwise.scheduler.filters import candidate_hosts
from slotwise.scheduler.gang_placement import GangPlacer
from slotwise.scheduler.need_totals import total_units
from slotwise.scheduler.same_rules import hosts_sharing_value
from slotwise.scheduler.segment_placement import SegmentPlacer
from slotwise.solver.budget import Budget
from slotwise.state.bitsets import union
from slotwise.state.index import index_keys
from slotwise.state.index.bitmaps import QuantityBitmaps
from slotwise.state.index.domain_trees import FabricDomain
from slotwise.state.index.host_index import HostIndex

_ROOM_TOLD_APART = 64  # Hosts with room for more replicas than this, and than are wanted, are equally tight.


class DomainBounds:
    """The bounds for one gang, whose `parts` each have one variant, on the hosts in `within`."""

    def __init__(
        self, index: HostIndex, tree: FabricDomain, parts: Sequence[Demand], within: int, budget: Budget
    ) -> None:
        self._index, self._budget = index, budget
        self._wanted = sum(part.replicas for part in parts)
        self._variants: list[Request] = []
        for part in parts:
            if (variant := _as_counted(part, is_whole_gang=len(parts) == 1)) not in self._variants:
                self._variants.append(variant)
        rules = self._variants[0].hosts.rules
        self.whole_gang_rules = [rule for rule in rules if not rule.every]
        self._segment_rules = [rule for rule in rules if rule.every and rule.same]
        within &= union(part.hosts for part in parts)
        candidates = [candidate_hosts(index, variant) & within for variant in self._variants]
        self.hosts = union(candidates)
        """The hosts that pass the filters."""
        self._room_by_host = [
            self._bound_each_host(*pair) for pair in zip(self._variants, candidates, strict=True)
        ]
        self._placers = [
            GangPlacer(index, with_host_rules(variant, self.whole_gang_rules), budget, hosts)
            for variant, hosts in zip(self._variants, candidates, strict=True)
        ]
        self._segment_placer = (
            SegmentPlacer(index, self._variants[0], budget, within) if self._segment_rules else None
        )
        self._counted: set[DomainPath] = set()
        self._corrections = 0
        self.fleet = self._bound(tree)

    def confirm(self, leaves: Sequence[DomainBound]) -> bool:
        """Count some leaves exactly, and return whether their bounds stand.

        Where the index is often wrong, a choice would fall many times. So after each correction, the leaves
        around these are counted too, up to one level wider than the last time.
        """
        verdicts = list(map(self._confirm_leaf, leaves))  # All are counted, also after one has fallen.
        if all(verdicts):
            return True
        self._corrections += 1
        depth = max(len(leaves[0].domain.path) - self._corrections, 0)
        surroundings = {leaf.domain.path[:depth] for leaf in leaves}
        for leaf in self.fleet.leaves():
            if leaf.domain.path[:depth] in surroundings:
                self._confirm_leaf(leaf)
        return False

    def _confirm_leaf(self, leaf: DomainBound) -> bool:
        if leaf.domain.path in self._counted:
            return True
        self._counted.add(leaf.domain.path)
        ceiling, hosts = min(leaf.replicas, self._wanted), leaf.domain.hosts
        if self._segment_placer and all(self._contains_domains(hosts, rule) for rule in self._segment_rules):
            counts = [self._segment_placer.count_replicas(ceiling, hosts)]
        else:
            counts = [placer.count_replicas(ceiling, hosts) for placer in self._placers]
        total = sum(count.fits if count.exact else ceiling for count in counts)
        if total >= ceiling:
            return True
        leaf.replicas = total - total % leaf.step
        return False

    def _bound_each_host(self, variant: Request, candidates: int) -> QuantityBitmaps:
        """Return how many replicas each host's free units would suffice for."""
        units_by_resource = total_units(variant.needs.values())
        is_one_per_host = any(rule.distinct == "host" for rule in self.whole_gang_rules)
        most = 1 if is_one_per_host else max(self._wanted, _ROOM_TOLD_APART)
        room, with_room = QuantityBitmaps(), candidates
        for replicas in count(1):
            self._budget.spend(10 * len(units_by_resource))
            with_more = with_room if replicas < most else 0
            for resource, units in units_by_resource.items():
                with_more &= self._index.quantities.at_least(
                    (*resource, index_keys.ON_HOST), (replicas + 1) * units
                )
            room.flip([(None, replicas)], with_room ^ with_more)
            if not (with_room := with_more):
                break
        return room

    def _bound(self, domain: FabricDomain) -> DomainBound:
        self._budget.spend(8)
        if not (hosts := domain.hosts & self.hosts):
            return DomainBound(domain, 0)
        children = [child for child in map(self._bound, domain.children) if child.replicas]
        if domain.children:
            replicas = sum(child.replicas for child in children)
        else:
            replicas = sum([room.total(None, hosts) for room in self._room_by_host])
        if not self._segment_rules:
            return DomainBound(domain, replicas, 1, children)
        step = replica_step(rule for rule in self._segment_rules if self._contains_domains(hosts, rule))
        return DomainBound(domain, replicas - replicas % step, step, children)

    def _contains_domains(self, hosts: int, rule: Rule) -> bool:
        """Return whether each segment of a `same` rule is either all on these hosts, or all elsewhere."""
        index = self._index
        if self.hosts & ~index.facts.hosts(index_keys.HOST_ATTRIBUTE_NAME, rule.attribute):
            return False
        unvisited = hosts & self.hosts
        while unvisited:
            self._budget.spend(10)
            host = next(index.walk(unvisited & -unvisited))
            alike = hosts_sharing_value(index, host, rule.attribute) & self.hosts
            if alike & ~hosts:
                return False
            unvisited ^= alike
        return True


def _as_counted(part: Demand, *, is_whole_gang: bool) -> Request:
    """Return a part's variant with only the rules on hosts that may be counted on.

    Rails are not counted. Nor are the segments of a gang in several parts, which fill them together.
    """
    rules = [
        rule if part.spans_segments_of(rule) else replace(rule, every=None)
        for rule in part.variants[0].hosts.rules
        if not rule.aligned and (is_whole_gang or not rule.every)
    ]
    return with_host_rules(part.variants[0], rules)
