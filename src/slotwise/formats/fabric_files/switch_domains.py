"""Groups the switches of a fat tree into nested domains.

A real fabric is no tree. A host has a link to a leaf switch on each rail, and a leaf has links to many
spines. So at each tier, the switches that serve mostly the same members form one domain, and each member
joins the domain that has most of its switches. Joining all that is connected would let one stray cable, or
one storage server, merge two domains.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slotwise.formats.fields import quoted
from slotwise.model import limits
from slotwise.model.errors import BadInput
from slotwise.model.fabric_imports import Layout
from slotwise.model.fabrics import fabric_order
from slotwise.model.summaries import list_some

_TIER_NAMES = ("leaf", "spine", "core", *(f"tier{number}" for number in range(4, limits.LEVELS + 2)))


class Switch(NamedTuple):
    """A switch, with the names of its hosts if it is a leaf, and otherwise of switches in lower tiers."""

    name: str
    children: frozenset[str]


class _Grouping(NamedTuple):
    """The domains of one tier. Its members are hosts, or else the domains of the tier below."""

    domain_by_switch: dict[str, str]
    domain_by_member: dict[str, str]
    straddlers: list[str]
    """The members that also hang on the switches of another domain."""


def layout_of_switches(tiers: Sequence[Sequence[Switch]], source: str) -> Layout:
    """Return the layout of some tiers of switches, the leaves first.

    A top tier that is all one domain tells no hosts apart, so it gives no level.
    """
    if len(tiers) > len(_TIER_NAMES):
        raise BadInput(f"{source}: has {len(tiers)} tiers of switches, so it is no fat tree. Give it as CSV.")
    grouping = _group({switch.name: switch.children for switch in tiers[0]}, source)
    notes = _write_notes(grouping, _TIER_NAMES[0])
    paths: dict[str, tuple[str, ...]] = {host: (leaf,) for host, leaf in grouping.domain_by_member.items()}
    top_by_switch, depth = grouping.domain_by_switch, 1
    for level, tier in zip(_TIER_NAMES[1:], tiers[1:], strict=False):
        members_by_switch = {
            switch.name: frozenset(
                top_by_switch[child] for child in switch.children if child in top_by_switch
            )
            for switch in tier
        }
        grouping = _group(members_by_switch, source)
        # A domain with no parent here stands for itself, since hosts that lack a level share none below it.
        parents = {top: grouping.domain_by_member.get(top, top) for top in top_by_switch.values()}
        if len(set(parents.values())) <= 1 or not grouping.domain_by_member:
            break
        paths = {host: (parents[path[0]], *path) for host, path in paths.items()}
        top_by_switch = {
            name: parents[top] for name, top in top_by_switch.items()
        } | grouping.domain_by_switch
        notes += _write_notes(grouping, level)
        depth += 1
    return Layout(_TIER_NAMES[:depth][::-1], dict(paths), tuple(notes))


def _group(members_by_switch: Mapping[str, frozenset[str]], source: str) -> _Grouping:
    """Put each switch and each member of one tier in a domain, which is named after its first switch."""
    switches_by_leader = _gather_switches(members_by_switch, source)
    links_by_member: defaultdict[str, Counter[str]] = defaultdict(Counter)
    size_by_domain, domain_by_switch = {}, {}
    for leader, switches in switches_by_leader.items():
        domain = min(switches, key=lambda name: fabric_order([name]))
        size_by_domain[domain] = len(members_by_switch[leader])
        for switch in switches:
            domain_by_switch[switch] = domain
            for member in members_by_switch[switch]:
                links_by_member[member][domain] += 1
    domain_by_member, straddlers = {}, []
    for member, links in links_by_member.items():
        # A switch with one member, such as an empty leaf that looks like a core, joins it to nothing.
        shared = [domain for domain in links if size_by_domain[domain] > 1] or list(links)
        domain_by_member[member] = min(shared, key=lambda domain: (-links[domain], size_by_domain[domain]))
        if len(shared) > 1:
            straddlers.append(member)
    used = set(domain_by_member.values())
    return _Grouping(
        {switch: domain for switch, domain in domain_by_switch.items() if domain in used},
        dict(sorted(domain_by_member.items())),
        sorted(straddlers),
    )


def _gather_switches(members_by_switch: Mapping[str, frozenset[str]], source: str) -> dict[str, list[str]]:
    """Gather switches, the largest first. One joins an earlier leader if it has over half of its members."""
    switches_by_leader: dict[str, list[str]] = {}
    leaders_by_member: defaultdict[str, list[str]] = defaultdict(list)
    for switch in sorted(
        members_by_switch, key=lambda name: (-len(members_by_switch[name]), fabric_order([name]))
    ):
        members = members_by_switch[switch]
        overlaps = Counter(leader for member in members for leader in leaders_by_member[member])
        alike = [leader for leader in overlaps if 2 * overlaps[leader] > len(members_by_switch[leader])]
        if alike:
            closest = min(
                alike, key=lambda leader: (-overlaps[leader], len(members_by_switch[leader]), leader)
            )
            switches_by_leader[closest].append(switch)
            continue
        switches_by_leader[switch] = [switch]
        for member in members:
            leaders_by_member[member].append(switch)
            if len(leaders_by_member[member]) > limits.DOMAINS_ABOVE:
                raise BadInput(
                    f"{source}: {quoted(member)} hangs on over {limits.DOMAINS_ABOVE} unlike switches, "
                    "so this is no fat tree. Give it as CSV."
                )
    return switches_by_leader


def _write_notes(grouping: _Grouping, level: str) -> list[str]:
    notes = []
    switch_count, domain_count = len(grouping.domain_by_switch), len(set(grouping.domain_by_switch.values()))
    if switch_count > domain_count:
        notes.append(
            f"The {switch_count:,} {level} switches form {domain_count:,} "
            f"{'domain' if domain_count == 1 else 'domains, each'} named after its first switch."
        )
    if grouping.straddlers:
        notes.append(
            f"These hang on the {level} switches of several domains, "
            f"and are put where most of their links go: {list_some(grouping.straddlers)}."
        )
    return notes
