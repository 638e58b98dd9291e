"""Writes a claim's domains as the topology.conf of Slurm's topology/tree plugin."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from slotwise.attach.launch.nodes import JobNode
from slotwise.model.fabrics import DomainPath
from slotwise.model.launch_files import LaunchFile

_ROOT: DomainPath = ()
_ROOT_NAME = "root"
_NAME_LENGTH = 56  # Slurm takes 64 characters, and a number may have to follow.
_UNSAFE = re.compile(r"[^A-Za-z0-9._-]+")
_LONG_NUMBER = re.compile(
    r"\d{10}$"
)  # A hostlist reads a name's last digits as a number, which can overflow.


def write_topology_conf(nodes: Sequence[JobNode]) -> LaunchFile:
    """Write a switch for each domain, the narrowest first, and a root so that jobs can span them."""
    nodes_by_leaf: defaultdict[DomainPath, list[str]] = defaultdict(list)
    children: defaultdict[DomainPath, dict[DomainPath, None]] = defaultdict(dict)
    for node in nodes:
        nodes_by_leaf[node.domain].append(node.name)
        for depth in range(len(node.domain)):
            children[node.domain[:depth]][node.domain[: depth + 1]] = None
    upper_domains = sorted(children, key=len, reverse=True)
    names = _name_switches([*nodes_by_leaf, *upper_domains])
    lines = [
        f"SwitchName={names[leaf]} Nodes={','.join(members)}\n" for leaf, members in nodes_by_leaf.items()
    ]
    lines += (
        f"SwitchName={names[domain]} Switches={','.join(names[child] for child in children[domain])}\n"
        for domain in upper_domains
    )
    if _ROOT in nodes_by_leaf:
        return LaunchFile("".join(lines), ("The fleet has no levels, so all the nodes are on one switch.",))
    return LaunchFile("".join(lines))


def _name_switches(domains: Sequence[DomainPath]) -> dict[DomainPath, str]:
    """Give each domain a name of its own that Slurm takes: its value, or where that repeats, its path."""
    short_names = {domain: _spell(domain) for domain in domains if domain != _ROOT}
    short_name_uses, uses = Counter(short_names.values()), Counter([_ROOT_NAME])
    names, taken = {_ROOT: _ROOT_NAME}, {_ROOT_NAME}
    for domain in sorted(short_names, key=len):
        wanted = short_names[domain]
        if short_name_uses[wanted] > 1:
            wanted = "-".join(short_names[domain[:depth]] for depth in range(1, len(domain) + 1))
        name = wanted = wanted[-_NAME_LENGTH:]
        while name in taken:
            uses[wanted] += 1
            name = f"{wanted}_{uses[wanted]}"
        names[domain] = name
        taken.add(name)
    return names


def _spell(domain: DomainPath) -> str:
    """Spell a domain's own value safely. A host that lacks the level lends its name."""
    name = _UNSAFE.sub("_", domain[-1]).strip("_") or "switch"
    return f"{name}_" if _LONG_NUMBER.search(name) else name
