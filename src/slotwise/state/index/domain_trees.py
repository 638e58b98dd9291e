"""Arranges the hosts as a tree of domains, such as leaves under spines."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from slotwise.model.fabrics import DomainPath, Levels, domain_path, fabric_order
from slotwise.state.bitsets import mask_of
from slotwise.state.host import NO_HOST, HostState


class FabricDomain(NamedTuple):
    """A domain with those directly below it, in the fabric's order. The whole fleet has the empty path."""

    path: DomainPath
    children: tuple["FabricDomain", ...]
    first_position: int
    shifted_hosts: int
    """Its hosts, shifted down to the first, so that a small domain of a large fleet takes little memory."""

    @property
    def hosts(self) -> int:
        return self.shifted_hosts << self.first_position


def build_domain_tree(hosts_by_position: Sequence[HostState], levels: Levels) -> FabricDomain:
    positions_by_path: dict[DomainPath, list[int]] = {}
    for position, host in enumerate(hosts_by_position):
        if host is not NO_HOST:
            positions_by_path.setdefault(domain_path(host.attributes, levels), []).append(position)

    def build(path: DomainPath, narrowest_paths: list[DomainPath]) -> FabricDomain:
        positions = [position for narrowest in narrowest_paths for position in positions_by_path[narrowest]]
        first = min(positions, default=0)
        below = groupby(narrowest_paths, lambda narrowest: narrowest[: len(path) + 1])
        children = (
            () if len(path) == len(levels) else tuple(build(child, list(paths)) for child, paths in below)
        )
        return FabricDomain(path, children, first, mask_of([position - first for position in positions]))

    return build((), sorted(positions_by_path, key=fabric_order))
