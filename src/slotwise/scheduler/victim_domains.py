"""Guides the search for victims where a gang needs whole domains, so that no victim goes in vain.

A segment of 16 gains nothing from one host emptied in each of 16 racks. So the hosts are taken domain by
domain: first those that complete a segment at the cost of the fewest victims.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from slotwise.solver.budget import Budget


class EmptiableHost(NamedTuple):
    """A host's evictable claims, and how many replicas it could hold with and without them."""

    name: str
    tenants: frozenset[str]
    replicas_now: int
    replicas_if_emptied: int


class DomainRoom(NamedTuple):
    """The units of one resource that each domain has free, and that each claim's end could free there."""

    units_per_segment: int
    free: dict[str, int]
    gains_by_claim: dict[str, dict[str, int]]

    def segments_now(self) -> int:
        return sum(units // self.units_per_segment for units in self.free.values())

    def segments_gained(self, victims: Iterable[str]) -> int:
        """Return the most further segments that the domains could hold without these claims."""
        gains: dict[str, int] = {}
        for victim in victims:
            for domain, units in self.gains_by_claim.get(victim, {}).items():
                gains[domain] = gains.get(domain, 0) + units
        size = self.units_per_segment
        return sum([(self.free[domain] % size + units) // size for domain, units in gains.items()])


def order_by_domain(
    hosts_by_domain: Mapping[str, Collection[EmptiableHost]], segment_size: int, budget: Budget
) -> list[str]:
    """Return the names of the hosts that complete segments, those of the cheapest segments first."""
    steps = []
    for hosts in hosts_by_domain.values():
        dearest = 0
        for victim_count, names in _completing_steps(hosts, segment_size, budget):
            dearest = max(dearest, victim_count)  # A domain's later steps rest on its earlier ones.
            steps.append((dearest, names))
    return [name for _, names in sorted(steps, key=lambda step: step[0]) for name in names]


def _completing_steps(
    hosts: Collection[EmptiableHost], segment_size: int, budget: Budget
) -> Iterator[tuple[int, list[str]]]:
    """Yield, for each further segment that one domain could hold, the new victims and the hosts to empty."""
    room = sum(host.replicas_now for host in hosts)
    unemptied = [host for host in hosts if host.replicas_if_emptied > host.replicas_now]
    victims: set[str] = set()
    names: list[str] = []
    victims_before, goal = 0, (room // segment_size + 1) * segment_size

    def victims_per_replica(host: EmptiableHost) -> float:
        return len(host.tenants - victims) / min(host.replicas_if_emptied - host.replicas_now, goal - room)

    while unemptied:
        budget.spend(2 * len(unemptied))
        unemptied.remove(cheapest := min(unemptied, key=victims_per_replica))
        victims |= cheapest.tenants
        names.append(cheapest.name)
        room += cheapest.replicas_if_emptied - cheapest.replicas_now
        if room >= goal:
            yield len(victims) - victims_before, names
            names, victims_before, goal = [], len(victims), (room // segment_size + 1) * segment_size
