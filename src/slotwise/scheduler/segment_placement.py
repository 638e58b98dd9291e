"""Places and counts the replicas of one request whose rules on hosts have segments.

Under `{same: nvlink_domain, every: 16}`, domains do not compete. One with room for 37 replicas holds two
segments whatever the others hold, so the fleet holds the sum over its domains, each rounded down. Smaller
segments within those, such as `{same: host, every: 4}`, are counted in the same way inside each domain.

That is not true of a `distinct` rule on racks, of sizes that do not divide each other, or of hosts that may
join any segment under `if_known`. The placer leaves such rules out, so its count is only an upper bound, and
`multi_request` places the segments one by one.
"""

from collections.abc import Sequence

from slotwise.model.answers import Capacity
from slotwise.model.requests import Request, Rule, with_host_rules
from slotwise.model.segments import replica_step
from slotwise.scheduler.demands import ALL_HOSTS, Demand, all_variants, least_units
from slotwise.scheduler.filters import candidate_hosts
from slotwise.scheduler.gang_placement import GangPlacer
from slotwise.scheduler.placements import ReplicaPlacement
from slotwise.scheduler.ranking import HostRanking
from slotwise.scheduler.same_rules import split_by_value
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.bitsets import union
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex


class SegmentPlacer:
    """Places or counts whole segments of one request, on a given set of hosts."""

    def __init__(self, index: HostIndex, request: Request, budget: Budget, hosts: int = ALL_HOSTS) -> None:
        self._index, self._budget, self._ranking = index, budget, HostRanking(index, request)
        self._hosts = hosts & candidate_hosts(index, request)
        rules = request.hosts.rules
        self._step = replica_step(rules)
        self._same_rules = [rule for rule in rules if rule.same and not rule.every] + self._nested(rules)
        one_per_host = [rule for rule in rules if rule.distinct == "host" and not rule.every]
        self._placer = GangPlacer(index, with_host_rules(request, one_per_host), budget, self._hosts)
        self.keeps_all_rules = len(self._same_rules) + len(one_per_host) == len(rules)
        self._is_exact = True

    def place(self, replicas: int, existing_hosts: Sequence[str] = ()) -> list[ReplicaPlacement] | None:
        """Place the replicas segment by segment, or return None if they do not fit."""
        assert self.keeps_all_rules
        if self._count(self._hosts, self._same_rules, replicas) == replicas:
            return self._place(self._hosts, self._same_rules, replicas, existing_hosts)
        if not self._is_exact:
            raise OutOfBudget
        return None

    def count_replicas(self, ceiling: int, within: int = ALL_HOSTS) -> Capacity:
        """Count the replicas that fit in whole segments, up to `ceiling`."""
        ceiling -= ceiling % self._step
        count = self._count(self._hosts & within, self._same_rules, ceiling)
        return Capacity(count - count % self._step, exact=self._is_exact or count == ceiling)

    def _nested(self, rules: Sequence[Rule]) -> list[Rule]:
        """Return the `same` rules whose segments each lie within the last one's, the largest first."""
        nested: list[Rule] = []
        for rule in sorted(rules, key=lambda rule: -(rule.every or 0)):
            lacking = self._hosts & ~self._index.facts.hosts(index_keys.HOST_ATTRIBUTE_NAME, rule.attribute)
            if (
                rule.same
                and rule.every
                and not lacking
                and not (replica_step(nested) % rule.every and nested)
            ):
                nested.append(rule)
        return nested

    def _count(self, hosts: int, rules: Sequence[Rule], ceiling: int) -> int:
        if not (hosts and ceiling):
            return 0
        if not rules:
            count = self._placer.count_replicas(ceiling, hosts)
            self._is_exact &= count.exact
            return count.fits
        rule, total = rules[0], 0
        try:
            for domain in split_by_value(self._index, hosts, rule.attribute, self._budget):
                if rule.every:
                    total += self._count_in_domain(domain, rules, ceiling - total)
                else:
                    total = max(total, self._count(domain, rules[1:], ceiling))
                if total == ceiling:
                    break
        except OutOfBudget:
            self._is_exact = False
        return total

    def _count_in_domain(self, domain: int, rules: Sequence[Rule], ceiling: int) -> int:
        """Count the replicas that one domain of the first rule holds, in whole segments of that rule."""
        size = rules[0].every or ceiling
        if self._placer.bound_by_free_units(domain) < size:
            return 0
        return self._count(domain, rules[1:], ceiling) // size * size

    def _place(
        self, hosts: int, rules: Sequence[Rule], replicas: int, existing_hosts: Sequence[str]
    ) -> list[ReplicaPlacement]:
        """Place replicas that are known to fit, filling the domains in the order of their best hosts."""
        placements: list[ReplicaPlacement] = []
        if not rules:
            placements += self._placer.place(replicas, existing_hosts, hosts) or ()
        else:
            for domain in split_by_value(
                self._index, hosts, rules[0].attribute, self._budget, self._ranking.walk
            ):
                if count := self._count_in_domain(domain, rules, replicas - len(placements)):
                    placements += self._place(domain, rules[1:], count, existing_hosts)
                if len(placements) == replicas:
                    break
        if len(placements) < replicas:  # A count was cut short this time.
            raise OutOfBudget
        return placements


def are_domains_too_few(index: HostIndex, demands: Sequence[Demand], budget: Budget) -> bool:
    """Return whether the demands under one `same` rule have more segments together than there is room for."""
    for rule in {rule: None for demand in demands for rule in demand.host_rules}:
        if not (rule.same and (size := rule.every)) or rule.strength == "if_known":
            continue
        bound = [demand for demand in demands if rule in demand.host_rules and demand.replicas % size == 0]
        variants: list[Request] = []
        for variant in all_variants(bound):
            if (alone := with_host_rules(variant, [Rule(same=rule.same)])) not in variants:
                variants.append(alone)
        hosts = union(demand.hosts for demand in bound) & union(
            candidate_hosts(index, each) for each in variants
        )
        placers = [GangPlacer(index, with_host_rules(variant, ()), budget, hosts) for variant in variants]
        units_of_each = least_units([Demand(tuple(variants), 1)]) if variants else {}
        missing = sum(demand.replicas for demand in bound)
        for domain in split_by_value(index, hosts, rule.same, budget):
            counts = [placer.count_replicas(missing, domain) for placer in placers]
            room = sum(count.fits if count.exact else missing for count in counts)
            for resource, units in units_of_each.items():
                if units:
                    room = min(room, index.quantities.total((*resource, index_keys.ON_HOST), domain) // units)
            if (missing := missing - room // size * size) <= 0:
                break
        if missing > 0:
            return True
    return False
