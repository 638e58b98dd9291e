"""Keeps the replicas of one search out of each other's IOMMU groups.

`model.iommu` states the rule, and has already removed the sources that earlier claims block. What remains is
that a replica which takes a group must not share it with another replica of the same search.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from slotwise.model.iommu import takes_groups
from slotwise.solver.constraints import MaxUnits, Split
from slotwise.solver.matching_offers import Origin
from slotwise.solver.need_parts import Parts, confined_amounts
from slotwise.solver.supply import Source
from slotwise.state.bitsets import members, union
from slotwise.state.host import HostState


class ContestedGroup(NamedTuple):
    """The sources that would take some IOMMU groups for a VM, and all the sources that this shuts out.

    A device may be in several groups, so the `sources` of two may overlap. Their `taking` ones never do.
    """

    sources: int
    taking: int


def find_contested_groups(
    host: HostState, origins: Sequence[Origin], sources: Sequence[Source]
) -> Iterator[ContestedGroup]:
    """Yield the groups that replicas could end up sharing. `origins` has the origin of each source."""
    all_groups = [
        group for index, offer in origins if offer is not None for group in host.devices[index].iommu_groups
    ]
    if len(set(all_groups)) == len(all_groups):  # Each source has its groups to itself.
        return
    sources_by_group: dict[str, int] = {}
    taking_by_groups: dict[frozenset[str], int] = {}
    for source, (index, offer) in enumerate(origins):
        if offer is None or not host.devices[index].iommu_groups:
            continue
        device = host.devices[index]
        groups = frozenset(device.iommu_groups)
        for group in groups:
            sources_by_group[group] = sources_by_group.get(group, 0) | 1 << source
        if takes_groups(device.offers[offer], for_vm=True):
            taking_by_groups[groups] = taking_by_groups.get(groups, 0) | 1 << source
    for groups, taking in taking_by_groups.items():
        contested = ContestedGroup(union(sources_by_group[group] for group in groups), taking)
        if not _is_guarded_by_modes(contested, sources):
            yield contested


def compete_for_iommu_group(host: HostState, origins: Iterable[Origin]) -> bool:
    """Return whether one of these origins could take a group that another one's device is in."""
    first_device_by_group: dict[str, int] = {}
    with_several_devices, takeable = set(), set()
    for index, offer in origins:
        if offer is not None:
            device = host.devices[index]
            for group in device.iommu_groups:
                if first_device_by_group.setdefault(group, index) != index:
                    with_several_devices.add(group)
                if takes_groups(device.offers[offer], for_vm=True):
                    takeable.add(group)
    return bool(with_several_devices & takeable)


def _is_guarded_by_modes(group: ContestedGroup, sources: Sequence[Source]) -> bool:
    """Return whether a group is one device on which each taking source has a mode to itself."""
    in_group = [sources[index] for index in members(group.sources)]
    modes = [source.mode for source in in_group]
    is_one_device = len({source.place for source in in_group}) == 1
    return is_one_device and all(modes.count(sources[index].mode) == 1 for index in members(group.taking))


class IommuConstraint:
    """The constraint on VM replicas. One has taken a group once a part of it has only that group's takers."""

    def __init__(self, groups: Sequence[ContestedGroup]) -> None:
        self._groups = groups
        self.taking_sources = union(group.taking for group in groups)

    def reserved_sources(self, parts: Parts) -> int:
        """Return all the sources in the groups that a VM replica has taken."""
        return union(group.sources for group in self._taken_groups(parts))

    def next_split(self, parts: Parts) -> Split | None:
        """Return the question whether a part takes a group, or None if none could take a further one."""
        undecided = self.taking_sources & ~union(group.taking for group in self._taken_groups(parts))
        for part in parts:
            if sources := part.sources & undecided:
                best_source = sources & -sources
                return part, next(group.taking for group in self._groups if group.taking & best_source)
        return None

    def may_allow(self, replicas: int, parts: Parts, max_units: MaxUnits) -> bool:
        """Return False if there are too few units, given that only one replica can take each group."""
        for sources, amount in confined_amounts(parts):
            units = max_units(sources & ~self.taking_sources)
            units += sum(min(max_units(sources & group.taking), amount) for group in self._groups)
            if units < replicas * amount:
                return False
        return True

    def _taken_groups(self, parts: Parts) -> list[ContestedGroup]:
        must_take = [part.sources for part in parts if not part.sources & ~self.taking_sources]
        return [group for group in self._groups if any(not sources & ~group.taking for sources in must_take)]
