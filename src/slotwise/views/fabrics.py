"""Shows the fleet as a tree of domains, by the levels of its fabric.

The tree is never built whole: a domain is divided, and counted, only when that is asked for.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from slotwise.model.errors import NotFound
from slotwise.model.fabric_domains import DomainStatus, ShownPath
from slotwise.model.fabrics import Levels, fabric_order, span_of
from slotwise.model.records.consumers import Consumer
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.views.fleet_totals import sum_classes, summarise_host
from slotwise.views.visibility import visible_hosts


@dataclass(frozen=True, eq=False)
class DomainNode:
    """The hosts of a domain, or of the whole fleet, or those of a domain that lack the next level."""

    levels: Levels
    path: ShownPath
    hosts: list[HostState]

    @property
    def level(self) -> str | None:
        return self.levels[len(self.path) - 1] if self.path else None

    @property
    def lacks_level(self) -> bool:
        return None in self.path

    @property
    def is_narrowest(self) -> bool:
        """Whether only hosts are below it. Hosts that lack a level share no domain at a narrower one."""
        return self.lacks_level or len(self.path) == len(self.levels)

    @cached_property
    def children(self) -> list["DomainNode"]:
        """Its domains at the next level in the fabric's order, and last the hosts that lack that level."""
        if self.is_narrowest:
            return []
        level = self.levels[len(self.path)]
        hosts_by_name: defaultdict[str | None, list[HostState]] = defaultdict(list)
        for host in self.hosts:
            hosts_by_name[host.attributes.get(level) or None].append(host)
        return [
            DomainNode(self.levels, (*self.path, name), hosts_by_name[name])
            for name in sorted(hosts_by_name, key=lambda name: _path_order((name,)))
        ]


def find_domain(fleet: Fleet, levels: Levels, path: ShownPath = (), project: str | None = None) -> DomainNode:
    """Return the domain at a path as a project sees it, or raise `NotFound`. `fleet` may be a snapshot."""
    domain = DomainNode(levels, (), list(visible_hosts(fleet, project)))
    for name in path:
        child = next((child for child in domain.children if child.path[-1] == name), None)
        if child is None:
            raise NotFound(f"{_why_no_child(domain, name)} `slotwise fabric` lists the domains.")
        domain = child
    return domain


def walk_domains(domain: DomainNode, depth: int, after: ShownPath | None = None) -> Iterator[DomainNode]:
    """Yield a domain and those up to `depth` levels below it, each before its children.

    With `after`, start behind that path, whether or not it is still a domain's.
    """
    if after is None or _path_order(domain.path) > _path_order(after):
        yield domain
    elif domain.path != after[: len(domain.path)]:
        return
    for child in domain.children if depth else ():
        yield from walk_domains(child, depth - 1, after)


def domain_status(fleet: Fleet, domain: DomainNode) -> DomainStatus:
    summaries = [summarise_host(fleet, host) for host in domain.hosts]
    return DomainStatus(
        path=domain.path,
        level=domain.level,
        hosts=len(summaries),
        idle_hosts=sum(summary.is_idle for summary in summaries),
        hosts_needing_attention=sum(summary.needs_attention for summary in summaries),
        classes=tuple(sorted(sum_classes(summaries), key=lambda count: count.resource_class)),
    )


def span_below(domain: DomainNode, hosts: Iterable[HostState]) -> dict[str, int]:
    """Count the domains that some of a domain's hosts are in, at each level below its own."""
    span = span_of((host.attributes for host in hosts), domain.levels)
    return {level: span.get(level, 0) for level in domain.levels[len(domain.path) :]}


def replicas_by_host(fleet: Fleet, claim: Consumer) -> Counter[str]:
    """Count a claim's replicas on each host. As in its span, a move's destinations are left out."""
    return Counter(
        name for share in claim.replicas for name in {fleet.host_name(unit.provider) for unit in share}
    )


def _path_order(path: ShownPath) -> list[tuple[bool, object]]:
    return [(name is None, fabric_order([name or ""])) for name in path]


def _why_no_child(domain: DomainNode, name: str | None) -> str:
    if domain.is_narrowest:
        return f"That path is too long: the levels are {', '.join(domain.levels) or 'not set'}."
    level = domain.levels[len(domain.path)]
    place = f"{domain.level} {domain.path[-1]!r}" if domain.path else "the fleet"
    return (
        f"No host in {place} lacks {level}." if name is None else f"There is no {level} {name!r} in {place}."
    )
