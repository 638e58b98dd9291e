"""What the ledger knows of the hosts and devices that Kubernetes allocates. Only their agent changes it."""

from typing import Literal, get_args

from msgspec import field

from slotwise.model.base import Value

Allocator = Literal["slotwise", "kubernetes"]
ALLOCATORS: tuple[Allocator, ...] = get_args(Allocator)
HoldState = Literal["held", "cleaning", "quarantined"]


class ResourceClaim(Value, frozen=True):
    """The slots of one device that a Kubernetes claim holds, or has left behind unclean."""

    namespace: str
    name: str
    resource_class: str = field(name="class")
    slots: tuple[int, ...]
    type: str | None = None
    state: HoldState = "held"
    reason: str | None = None

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"


class ZoneResource(Value, frozen=True):
    """One of a NUMA node's resources, as Kubernetes names and counts it."""

    name: str
    capacity: int
    allocatable: int
    available: int
