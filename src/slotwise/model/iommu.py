"""The one statement of IOMMU exclusion.

The hardware cannot isolate the functions of one IOMMU group from each other. So a VM that gets a device
whole *takes* the device's groups, and nobody else may use anything in them. Every other use, such as a VF, a
vGPU or a container's whole device, *shares* its groups with other such uses.

`solver.iommu_groups` keeps the replicas of one search from breaking this rule among themselves.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from slotwise.model.base import Value
from slotwise.model.hosts import Offer
from slotwise.model.orders import Unit


def takes_groups(unit: Offer | Unit, *, for_vm: bool) -> bool:
    """Return whether a unit, or any unit of an offer, takes its device's groups and does not share them."""
    return for_vm and unit.whole


class GroupUse(NamedTuple):
    """How others use a group, or any of one device's groups."""

    is_busy: bool
    is_taken: bool

    def excludes(self, *, taking: bool) -> bool:
        """Return whether a newcomer is kept out: one that takes by any use, one that shares by a taker."""
        return self.is_busy if taking else self.is_taken


UNUSED, _SHARED, _TAKEN = GroupUse(False, False), GroupUse(True, False), GroupUse(True, True)


class GroupUser(NamedTuple):
    """A consumer that has something in a group."""

    consumer: str
    takes_group: bool

    def has_rival_among(self, users: Iterable["GroupUser"]) -> bool:
        """Return whether any user of the same group keeps it out. A consumer never keeps itself out."""
        return any(
            user.consumer != self.consumer
            and (_TAKEN if user.takes_group else _SHARED).excludes(taking=self.takes_group)
            for user in users
        )


class GroupsInUse(Value, frozen=True):
    """The groups of one host in which anything is in use, and those of them that a VM has taken."""

    busy: frozenset[str] = frozenset()
    taken: frozenset[str] = frozenset()

    def use_of(self, groups: Collection[str]) -> GroupUse:
        if self.busy.isdisjoint(groups):
            return UNUSED
        return _SHARED if self.taken.isdisjoint(groups) else _TAKEN

    def excludes(self, groups: Collection[str], *, taking: bool) -> bool:
        """Return whether a newcomer may not take, or share, a device that is in these groups."""
        return not self.busy.isdisjoint(groups) and self.use_of(groups).excludes(taking=taking)

    def changed_since(self, before: "GroupsInUse") -> frozenset[str]:
        """Return the groups whose use differs."""
        return (self.busy ^ before.busy) | (self.taken ^ before.taken)

    def __or__(self, other: "GroupsInUse") -> "GroupsInUse":
        return GroupsInUse(self.busy | other.busy, self.taken | other.taken) if other.busy else self


NO_GROUPS = GroupsInUse()
