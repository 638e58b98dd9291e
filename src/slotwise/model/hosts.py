"""A host as it is reported: NUMA nodes, devices, and the ways in which each can be handed out."""

from collections.abc import Mapping
from typing import Literal

from msgspec import field

from slotwise.model.base import Value
from slotwise.model.handles import Handle
from slotwise.model.kubernetes import Allocator, ResourceClaim, ZoneResource
from slotwise.model.requests import Attach

Root = Literal["slotwise", "nova"]
ROOTS: tuple[Root, ...] = ("slotwise", "nova")
COMPANION_GROUPS = "companion_iommu_groups"
PCPU = "PCPU"

Core = tuple[int, ...]
"""The threads of one CPU core, by the numbers that the kernel gives its CPUs."""


def iommu_groups(attributes: Mapping[str, str]) -> tuple[str, ...]:
    """Those that a device is in: its own, and then those of the functions that travel with it."""
    first_group = (attributes["iommu_group"],) if "iommu_group" in attributes else ()
    return (*first_group, *companion_groups(attributes)) if COMPANION_GROUPS in attributes else first_group


def companion_groups(attributes: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(attributes.get(COMPANION_GROUPS, "").replace(",", " ").split())


class Offer(Value, frozen=True):
    """One way to hand out a device: whole, counted (`count`) or placed (`size` and `starts`).

    `barred` says why nobody may have it now, and `not_for_vm` why only a container may.
    `occupants` are the UUIDs of the mdevs that others made, by slot.
    """

    resource_class: str = field(name="class")
    type: str | None = None
    count: int | None = None
    size: int = 1
    starts: tuple[int, ...] | None = None
    mode: str | None = None
    occupied: tuple[int, ...] = ()
    mdev_type: str | None = None
    handles: dict[int, Handle] = {}
    occupants: dict[int, str] = {}
    barred: str | None = None
    not_for_vm: str | None = None

    @property
    def whole(self) -> bool:
        return self.count is None and self.starts is None

    @property
    def slots(self) -> range | tuple[int, ...]:
        if self.starts is not None:
            return self.starts
        return range(1 if self.count is None else self.count)


class Device(Value, frozen=True):
    """A card, or one physical function of it.

    One with a `fault` is unhealthy, and takes no new claim. `remedy` says what clears the fault.
    """

    id: str
    offers: tuple[Offer, ...]
    numa: int | None = None
    traits: tuple[str, ...] = ()
    attributes: dict[str, str] = {}
    fault: str | None = None
    allocator: Allocator = "slotwise"
    resource_claims: tuple[ResourceClaim, ...] = ()
    remedy: str | None = None


class NumaNode(Value, frozen=True):
    """A NUMA node and what is counted on it. `zone` is what Kubernetes counts there.

    `cores` may be dedicated, and their threads are the node's `PCPU`. `distances` has the relative cost of
    reaching each node's memory, by that node's id.
    """

    id: int
    resources: dict[str, int] = {}
    attributes: dict[str, str] = {}
    zone: tuple[ZoneResource, ...] = ()
    cores: tuple[Core, ...] = ()
    distances: dict[int, int] = {}

    @property
    def totals(self) -> dict[str, int]:
        """How much it has of each counted class."""
        return self.resources | {PCPU: sum(map(len, self.cores))} if self.cores else self.resources


class Host(Value, frozen=True):
    """What an agent reports and a fleet file lists.

    With `root="nova"`, its devices go under the provider of this name that Nova makes, once that exists.
    `machine` tells the hardware apart from its name, so that it is not counted twice under two.
    `machine_aliases` are the other values that it may have had, before its NICs changed.
    On a `managed` host an agent prepares each claim's devices, and cleans them afterwards.
    A host or device whose `allocator` is Kubernetes takes no new claim.
    `unoffered` has the ids of the devices that the machine has, but does not offer. A device that a report
    no longer lists is missing, unless it is among these.
    """

    name: str
    traits: tuple[str, ...] = ()
    attributes: dict[str, str] = {}
    resources: dict[str, int] = {}
    numa: tuple[NumaNode, ...] = ()
    devices: tuple[Device, ...] = ()
    root: Root = "slotwise"
    machine: str | None = None
    managed: bool = False
    allocator: Allocator = "slotwise"
    machine_aliases: tuple[str, ...] = ()
    unoffered: tuple[str, ...] = ()


class Labels(Value, frozen=True):
    """What an operator has set on a host. Labels survive reports, and win over them."""

    attributes: dict[str, str] = {}
    traits: tuple[str, ...] = ()


class LabelChange(Value, frozen=True):
    """An edit of a host's labels. An attribute set to null is removed."""

    attributes: dict[str, str | None] = {}
    add_traits: tuple[str, ...] = ()
    remove_traits: tuple[str, ...] = ()


class Cordon(Value, frozen=True):
    """Keeps new claims off a host, or off one `device` of it."""

    device: str | None = None
    reason: str | None = None


class Dedication(Value, frozen=True):
    """Sets a host aside for some `projects`."""

    projects: tuple[str, ...]


class Drain(Value, frozen=True):
    """Cordons `hosts`, and asks where all their claims could go."""

    hosts: tuple[str, ...]
    reason: str | None = None


class Restoration(Value, frozen=True):
    """Ends a device's quarantine, by cleaning it again or on the operator's word."""

    device: str
    skip_cleaning: bool = False
    slots: tuple[int, ...] = ()


class Adoption(Value, frozen=True):
    """Which occupied units become claims: one claim for each, or one for all if that has a `name`."""

    name: str | None = None
    devices: tuple[str, ...] = ()
    slots: tuple[int, ...] = ()
    attach: Attach = "vm"
