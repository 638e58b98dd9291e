"""Compares the layout that a file describes with the fleet."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import chain

import msgspec

from slotwise.model.fabric_imports import FabricDiff, Layout, Relabelling
from slotwise.model.fabrics import span_of
from slotwise.model.yield_points import with_yield_points
from slotwise.state.host import HostState
from slotwise.state.index.host_index import HostIndex


def diff_layout(index: HostIndex, layout: Layout) -> FabricDiff:
    """Return what importing a layout would change. The import itself makes just these changes."""
    hosts = {host.name: host for host in index.walk(index.all_hosts)}
    candidates = _find_candidates(layout.domains_by_host, hosts)
    host_by_name = _keep_certain(candidates)
    changes, new_attributes = [], []
    for name, host_name in with_yield_points(sorted(host_by_name.items(), key=lambda pair: pair[1])):
        host = hosts[host_name]
        change = _relabel(host, dict(zip(layout.levels, layout.domains_by_host[name], strict=True)))
        new_attributes.append(host.attributes | {level: value or "" for level, value in change.after.items()})
        if change.labels:
            changes.append(change)
    return FabricDiff(
        old_levels=index.levels,
        levels=layout.levels,
        matched_hosts=len(host_by_name),
        domains=span_of(new_attributes, layout.levels),
        changes=tuple(changes),
        inexact_names={name: host for name, host in host_by_name.items() if name != host},
        ambiguous_names={
            name: found for name, found in candidates.items() if found and name not in host_by_name
        },
        unknown_names=tuple(name for name, found in candidates.items() if not found),
        unlisted_hosts=tuple(sorted(hosts.keys() - chain.from_iterable(candidates.values()))),
        notes=layout.notes,
        digest=hashlib.sha256(msgspec.json.encode((index.levels, layout.levels, changes))).hexdigest()[:32],
    )


def _relabel(host: HostState, wanted: Mapping[str, str | None]) -> Relabelling:
    root = host.root_provider
    labels = {level: value for level, value in wanted.items() if value != root.labels.attributes.get(level)}
    return Relabelling(
        host.name,
        labels,
        before={level: host.attributes.get(level) for level in labels},
        after={level: value or root.attributes.get(level) for level, value in labels.items()},
    )


def _find_candidates(names: Iterable[str], hosts: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Return the hosts that each name could mean.

    The closest kind of match decides: the very name, then that name in another case, and then a short name
    against a full one. Two full names in different DNS domains never match.
    """
    by_lower_name: defaultdict[str, list[str]] = defaultdict(list)
    by_short_name: defaultdict[str, list[str]] = defaultdict(list)
    for host in sorted(hosts):
        by_lower_name[host.lower()].append(host)
        by_short_name[_short_name(host)].append(host)

    def find(name: str) -> list[str]:
        if name in hosts:
            return [name]
        other_form = by_lower_name if "." in name else by_short_name
        return by_lower_name.get(name.lower().removesuffix(".")) or other_form.get(_short_name(name), [])

    return {name: tuple(find(name)) for name in sorted(names)}


def _keep_certain(candidates: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    """Return the host of each name that is its very name, or else the only name that can only mean it."""
    only_hosts = {name: found[0] for name, found in candidates.items() if len(found) == 1}
    name_counts = Counter(only_hosts.values())
    return {name: host for name, host in only_hosts.items() if name == host or name_counts[host] == 1}


def _short_name(name: str) -> str:
    return name.lower().partition(".")[0]
