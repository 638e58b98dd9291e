"""The network between hosts: its levels, the domain of a host at each, and the span of a claim."""

from collections.abc import Iterable, Mapping, Sequence

from slotwise.model.base import Value
from slotwise.model.requests import Request

FLEET_FABRIC = "fleet"  # The key of the one `Fabric` that a ledger has.

Levels = tuple[str, ...]
"""Names of hosts' attributes, the widest first, such as spine and leaf."""
DomainPath = tuple[str, ...]
"""A domain, named by its value at each level from the widest down to its own."""

_LACKING = "\0"  # No attribute's value can begin with it.


class Fabric(Value, frozen=True, omit_defaults=False):
    """The fleet's own `levels`, on which a gang is compact unless it asks otherwise."""

    levels: Levels = ()


def domain_path(host_attributes: Mapping[str, str], levels: Sequence[str]) -> DomainPath:
    """Return a host's narrowest domain. At a level that it lacks, a host is a domain by itself."""
    return tuple([host_attributes.get(level) or _LACKING + host_attributes["host"] for level in levels])


def domain_name(path: DomainPath) -> str | None:
    """Return the last value of a path, or None if it stands for a host that lacks the level."""
    return None if path[-1].startswith(_LACKING) else path[-1]


def fabric_order(path: Sequence[str]) -> list[tuple[bool, int, str]]:
    """Return the key that sorts domains, with leaf2 before leaf10, and hosts that lack a level last."""
    return [(value.startswith(_LACKING), len(value), value) for value in path]


def span_of(hosts_attributes: Iterable[Mapping[str, str]], levels: Levels) -> dict[str, int]:
    """Count the domains that some hosts are in, at each level."""
    paths = {domain_path(attributes, levels) for attributes in hosts_attributes} if levels else set()
    return {level: len({path[:depth] for path in paths}) for depth, level in enumerate(levels, 1) if paths}


def compact_levels(request: Request, fleet_levels: Levels) -> Levels:
    """Return the levels on which a request is compact: those that it names, or else the fleet's.

    The fleet's are not forced on a request that spreads, by its policy or by a rule that keeps all its
    replicas in different racks or the like.
    """
    if request.hosts.compact is not None:
        return request.hosts.compact
    if not fleet_levels or request.policy == "spread":
        return ()
    spreads = any(rule.distinct not in (None, "host") and not rule.every for rule in request.hosts.rules)
    return () if spreads else fleet_levels


def span_levels(request: Request | None, fleet_levels: Levels) -> Levels:
    """Return the levels at which a claim shows its span."""
    return (request and request.hosts.compact) or fleet_levels
