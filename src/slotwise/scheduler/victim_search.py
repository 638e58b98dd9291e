"""Finds the fewest claims that stand between a request and its grant.

It first empties whole hosts until the request fits, and then spares each claim that turns out not to matter.
That gives a set from which no claim can be left out. To prove that no other set is smaller, it tries the
smaller sets, but for those that could not free enough units even at best.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate, chain, combinations
from typing import NamedTuple

from slotwise.model.records.allocations import Allocation
from slotwise.model.requests import ResourceKey, Rule
from slotwise.scheduler.demand_building import GangRequest, required_demands
from slotwise.scheduler.demands import UNBOUNDED, least_units
from slotwise.scheduler.filters import equipped_hosts
from slotwise.scheduler.fit_checks import find_placement
from slotwise.scheduler.placements import STEPS_TO_REINDEX, ReplicaPlacement
from slotwise.scheduler.quota_headroom import QuotaHeadroom
from slotwise.scheduler.victim_domains import DomainRoom, EmptiableHost, order_by_domain
from slotwise.solver.bisection import find_largest
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.bitsets import union
from slotwise.state.device import Holding
from slotwise.state.host import HostState
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex
from slotwise.state.occupancy import units_upper_bound

_PROOF_STEPS = 2_000_000
_MAX_HOSTS_IN_A_DOMAIN = 512  # To order a larger domain would take long, and gain little.

EvictableHoldings = Callable[[str], Mapping[str, Sequence[Holding]] | None]
"""It takes a claim's uuid, and gives its holdings by host, or None if the claim must stay."""
_GainsByClaim = dict[str, Counter[ResourceKey]]
"""For each claim's uuid, the most units that its end could free."""


class Eviction(NamedTuple):
    """Without the claims whose uuids are `victims`, the gangs would get these placements."""

    victims: tuple[str, ...]
    placements: list[ReplicaPlacement]
    is_fewest: bool = False


class VictimSearch:
    """Finds evictions for gangs that do not fit as things are. Its methods may raise `OutOfBudget`."""

    def __init__(
        self,
        index: HostIndex,
        gangs: Sequence[GangRequest],
        headroom: QuotaHeadroom,
        evictable_holdings: EvictableHoldings,
        budget: Budget,
    ) -> None:
        self._index, self._gangs, self._headroom, self._budget = index, gangs, headroom, budget
        self._evictable_holdings = cache(evictable_holdings)
        self._scratch = index.copy()
        self._evicted_in_scratch: frozenset[str] = frozenset()
        demands = required_demands(index, gangs)
        self._first_demand = demands[0]
        self._is_one_replica = sum(demand.replicas for demand in demands) == 1
        same_rules = [rule for rule in demands[0].host_rules if rule.same and rule.same != "host"]
        self._domain_rule = (
            None if self._is_one_replica else min(same_rules, key=self._segment_size, default=None)
        )
        """The rule that keeps the smallest segments of the first gang, or all of it, in one domain."""
        self._units_needed = +least_units(demands)
        self._units_per_replica = +least_units([demands[0]._replace(replicas=1)])
        self._equipped_hosts = union(
            equipped_hosts(index, variant) & demand.hosts for demand in demands for variant in demand.variants
        )
        self._gains_by_host = {
            host.name: gains
            for host in index.in_order(self._equipped_hosts)
            if (gains := self._gains_on(host))
        }

    def by_emptying_hosts(self) -> Eviction | None:
        """Empty as few hosts as will do, taking first those that are nearest to having room."""
        host_names = sorted(
            self._gains_by_host,
            key=lambda name: (self._victims_to_gain_a_replica(name), len(self._gains_by_host[name])),
        )
        host_names = list(dict.fromkeys([*self._completing_domains(), *host_names]))
        best: Eviction | None = None

        def is_enough(host_count: int) -> bool:
            nonlocal best
            eviction = self._try_evicting(self._tenants(host_names[:host_count]), self._budget)
            best = eviction or best
            return eviction is not None

        too_few, host_count = 0, 1
        while too_few < len(host_names) and not is_enough(host_count):
            too_few, host_count = host_count, min(2 * host_count, len(host_names))
        if best is not None:
            most_spared = host_count - too_few - 1
            _, is_largest = find_largest(
                0, most_spared, lambda spared: is_enough(host_count - spared), self._budget
            )
            if not is_largest:
                raise OutOfBudget
        return best

    def smallest_first(self) -> Iterator[Eviction]:
        """Yield evictions by size. The first is proved to be the smallest, if that takes no long search."""
        if (known := self.by_emptying_hosts()) is None:
            return
        known, smallest_size = self._spare_needless_victims(known), None
        budget, could_complete = Budget(_PROOF_STEPS), self._could_complete_domains()
        with suppress(OutOfBudget):
            for size in range(1, len(known.victims) + 1):
                if size == len(known.victims):
                    smallest_size = smallest_size or size
                    yield known._replace(is_fewest=smallest_size == size)
                for victims in filter(could_complete, self._promising_sets(size, budget)):
                    if set(victims) != set(known.victims) and (
                        eviction := self._try_evicting(victims, budget)
                    ):
                        smallest_size = smallest_size or size
                        yield eviction._replace(is_fewest=smallest_size == size)
        if smallest_size is None:
            yield known

    def _completing_domains(self) -> list[str]:
        """Return the hosts to empty first, if the first gang or its segments must each be in one domain."""
        if (rule := self._domain_rule) is None:
            return []
        hosts_by_domain: dict[str, list[EmptiableHost]] = {}
        for host in self._index.in_order(self._equipped_hosts):
            if (domain := host.attributes.get(rule.attribute)) is not None:
                hosts_by_domain.setdefault(domain, []).append(self._as_emptiable(host))
        small_domains = {
            domain: hosts for domain, hosts in hosts_by_domain.items() if len(hosts) <= _MAX_HOSTS_IN_A_DOMAIN
        }
        return order_by_domain(small_domains, self._segment_size(rule), self._budget)

    def _segment_size(self, rule: Rule) -> int:
        return min(rule.every or UNBOUNDED, self._first_demand.replicas)

    def _could_complete_domains(self) -> Callable[[Sequence[str]], bool]:
        """Return a test, by counting, of whether some victims could give the first gang all its segments."""
        rule, resource = self._domain_rule, next(iter(self._units_per_replica), None)
        if rule is None or resource is None or rule.strength == "if_known":
            return lambda _: True
        room = DomainRoom(self._segment_size(rule) * self._units_per_replica[resource], {}, {})
        for host in self._index.walk(self._equipped_hosts):
            domain = host.attributes.get(rule.attribute, "")
            room.free[domain] = room.free.get(domain, 0) + self._free_units(
                resource, self._index.mask_of_host(host)
            )
            for uuid, gain in self._gains_by_host.get(host.name, {}).items():
                gains = room.gains_by_claim.setdefault(uuid, {})
                gains[domain] = gains.get(domain, 0) + gain[resource]
        missing = self._first_demand.replicas // self._segment_size(rule) - room.segments_now()
        return lambda victims: room.segments_gained(victims) >= missing

    def _as_emptiable(self, host: HostState) -> EmptiableHost:
        """Count, by units alone, the replicas that a host holds now and without its evictable claims."""
        self._budget.spend(20)
        gains, host_bit = self._gains_by_host.get(host.name, {}), self._index.mask_of_host(host)
        now = if_emptied = 1 if Rule(distinct="host") in self._first_demand.host_rules else UNBOUNDED
        for resource, units in self._units_per_replica.items():
            free = self._free_units(resource, host_bit)
            now = min(now, free // units)
            if_emptied = min(if_emptied, (free + sum(gain[resource] for gain in gains.values())) // units)
        return EmptiableHost(host.name, frozenset(gains), now, if_emptied)

    def _spare_needless_victims(self, eviction: Eviction) -> Eviction:
        """Drop each victim without which the gangs still fit. Those on crowded devices are spared first."""
        holdings_per_device = Counter(
            holding.allocation.provider
            for uuid in eviction.victims
            for holding in self._holdings_of(uuid)
            if holding.allocation.footprint
        )

        def crowding(uuid: str) -> int:
            return max(
                holdings_per_device[holding.allocation.provider] for holding in self._holdings_of(uuid)
            )

        on_used_hosts = self._tenants({placement.host for placement in eviction.placements})
        eviction = eviction._replace(
            victims=tuple(uuid for uuid in eviction.victims if uuid in on_used_hosts)
        )
        with suppress(OutOfBudget):
            for spared in sorted(eviction.victims, key=crowding, reverse=True):
                remaining = [uuid for uuid in eviction.victims if uuid != spared]
                eviction = self._try_evicting(remaining, self._budget) or eviction
        return eviction

    def _promising_sets(self, size: int, budget: Budget) -> Iterator[tuple[str, ...]]:
        """Yield the sets of so many claims that counting does not rule out.

        One replica needs room on only one host, so its victims are sought host by host.
        """
        all_names = list(self._gains_by_host)
        for host_names in [[name] for name in all_names] if self._is_one_replica else [all_names]:
            budget.spend(10 * len(host_names))
            gains: _GainsByClaim = {}
            for name in host_names:
                for uuid, gain in self._gains_by_host[name].items():
                    gains[uuid] = gains.get(uuid, Counter()) + gain
            hosts = self._index.mask_of_names(host_names) if self._is_one_replica else self._equipped_hosts
            shortage = self._shortage(hosts, self._units_needed)
            if _fewest_to_cover(shortage, gains) > size:
                continue
            for victims in combinations(gains, size):
                budget.spend(5 + size * len(shortage))
                if all(
                    sum(gains[uuid][resource] for uuid in victims) >= units
                    for resource, units in shortage.items()
                ):
                    yield victims

    def _try_evicting(self, victims: Collection[str], budget: Budget) -> Eviction | None:
        """Place the gangs without these claims. Only hosts that differ from the last try are rebuilt."""
        evicted = frozenset(victims)
        changed_hosts = {
            name
            for uuid in evicted ^ self._evicted_in_scratch
            for name in self._evictable_holdings(uuid) or ()
        }
        budget.spend(len(evicted) + STEPS_TO_REINDEX * len(changed_hosts))
        for name in sorted(changed_hosts):
            host = self._index[name]
            self._scratch.put(
                host.with_holdings_removed(
                    [holding for holding in host.holdings if holding.consumer in evicted]
                )
            )
        self._evicted_in_scratch = evicted
        placed = find_placement(self._scratch, self._gangs, self._headroom, budget)
        return Eviction(tuple(victims), list(chain(*placed))) if placed else None

    def _tenants(self, host_names: Collection[str]) -> Collection[str]:
        """Return the uuids of the evictable claims on these hosts, in order and each once."""
        return dict.fromkeys(uuid for name in host_names for uuid in self._gains_by_host.get(name, ()))

    def _holdings_of(self, uuid: str) -> Iterator[Holding]:
        return chain.from_iterable((self._evictable_holdings(uuid) or {}).values())

    def _shortage(self, hosts: int, wanted: Counter[ResourceKey]) -> Counter[ResourceKey]:
        return wanted - Counter({resource: self._free_units(resource, hosts) for resource in wanted})

    def _free_units(self, resource: ResourceKey, hosts: int) -> int:
        return self._index.quantities.total((*resource, index_keys.ON_HOST), hosts)

    def _victims_to_gain_a_replica(self, host_name: str) -> int:
        """Return the fewest victims, by counting alone, after which a host holds one replica more."""
        host_bit, per_replica = self._index.mask_of_host(self._index[host_name]), self._units_per_replica
        fitting_now = min(
            (self._free_units(resource, host_bit) // units for resource, units in per_replica.items()),
            default=0,
        )
        replicas = 1 if self._is_one_replica else fitting_now + 1
        wanted = Counter({resource: units * replicas for resource, units in per_replica.items()})
        return _fewest_to_cover(self._shortage(host_bit, wanted), self._gains_by_host[host_name])

    def _gains_on(self, host: HostState) -> _GainsByClaim:
        """Bound what the end of each evictable claim could free on a host.

        A claim may block all of each device that it touches, and of the others in its IOMMU groups.
        """
        self._budget.spend(20 + 10 * len(host.holdings))
        gains: _GainsByClaim = {}
        touched_by_claim: dict[str, set[str]] = {}  # These are providers' uuids and IOMMU groups.
        devices = {device.provider.uuid: device for device in host.devices}
        for holding in host.holdings:
            if holding.given_up or self._evictable_holdings(holding.consumer) is None:
                continue
            gain, allocation = gains.setdefault(holding.consumer, Counter()), holding.allocation
            if not allocation.footprint:
                gain[allocation.resource_class, None] += _most_freed(host, allocation)
            touched = touched_by_claim.setdefault(holding.consumer, set())
            touched.add(allocation.provider)
            if allocation.provider in devices:
                touched.update(devices[allocation.provider].iommu_groups_used_by(allocation))
        for device in host.devices:
            device_and_groups = {device.provider.uuid, *device.iommu_groups}
            blockers = [uuid for uuid, touched in touched_by_claim.items() if touched & device_and_groups]
            if not blockers:
                continue
            for resource_class, unit_type in self._units_needed:
                units = units_upper_bound(
                    (offer, None)
                    for offer in device.offers
                    if offer.resource_class == resource_class and unit_type in (None, offer.type)
                )
                for uuid in blockers:
                    gains[uuid][resource_class, unit_type] += units
        return gains


def _most_freed(host: HostState, allocation: Allocation) -> int:
    """Bound what the end of a pooled allocation frees. After a new report, it may block parts of cores."""
    cores = [
        core for pool in host.pools if pool.resource_class == allocation.resource_class for core in pool.cores
    ]
    if cores and not allocation.cpus:
        return allocation.amount + max(host.shape.core_sizes) - 1
    threads = set(allocation.cpus)
    return max(allocation.amount, sum(len(core) for core in cores if not threads.isdisjoint(core)))


def _fewest_to_cover(shortage: Counter[ResourceKey], gains: _GainsByClaim) -> int:
    """Return a lower bound on the number of claims whose gains cover a shortage."""

    def fewest_for(resource: ResourceKey) -> int:
        running_totals = accumulate(sorted((gain[resource] for gain in gains.values()), reverse=True))
        enough = (count for count, freed in enumerate(running_totals, 1) if freed >= shortage[resource])
        return next(enough, UNBOUNDED)

    return max(map(fewest_for, shortage), default=1)
