"""What the ledger keeps: a forest of providers, and consumers with allocations on them.

These are stored as JSON. A new field needs a default; any other change needs a migration.
"""

from datetime import datetime
from typing import Literal

from slotwise.model.base import Value
from slotwise.model.hosts import Labels, Offer
from slotwise.model.requests import Request, Rule


class Inventory(Value, frozen=True):
    """How much of a counted class a provider has."""

    total: int


class Provider(Value, frozen=True):
    """A host, a NUMA node or a device. One that is held but no longer reported is `missing`."""

    uuid: str
    name: str
    kind: Literal["host", "numa", "device"]
    root: str
    parent: str | None = None
    numa: int | None = None
    device: str | None = None
    traits: tuple[str, ...] = ()
    attributes: dict[str, str] = {}
    labels: Labels = Labels()
    inventories: dict[str, Inventory] = {}
    offers: tuple[Offer, ...] = ()
    missing: bool = False


class Footprint(Value, frozen=True):
    """What an allocation covers on a device. Fixed at the grant, so that no report can change it."""

    mode: str
    slots: tuple[int, ...]
    size: int = 1
    iommu_group: str | None = None
    takes_group: bool = False

    @property
    def cells(self) -> list[int]:
        return [cell for slot in self.slots for cell in range(slot, slot + self.size)]


class Allocation(Value, frozen=True):
    """An amount of one class from one provider."""

    need: str
    provider: str
    resource_class: str
    amount: int
    type: str | None = None
    footprint: Footprint | None = None


class Share(Value, frozen=True):
    """One replica's allocations."""

    host: str
    allocations: tuple[Allocation, ...]


class Consumer(Value, frozen=True):
    """The record behind a claim."""

    uuid: str
    project: str
    name: str
    state: Literal["granted"]
    created_at: datetime
    request: Request
    relaxed: tuple[Rule, ...]
    shares: tuple[Share, ...]


class Change(Value, frozen=True):
    """The rows that one command leaves, and the uuids of those that it drops."""

    providers: tuple[Provider, ...] = ()
    consumers: tuple[Consumer, ...] = ()
    dropped_providers: tuple[str, ...] = ()
    dropped_consumers: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.providers or self.consumers or self.dropped_providers or self.dropped_consumers)


_NAMED = "named:"


def mode_of(offer: Offer) -> str:
    """Offers mix on a device only if this is equal."""
    if offer.mode is not None:
        return _NAMED + offer.mode
    if offer.starts is not None:
        return "placed"
    return f"{'whole' if offer.whole else 'counted'}:{offer.resource_class}:{offer.type or ''}"


def mode_name(mode: str) -> str | None:
    """The mode as its offer named it, if it did."""
    return mode.removeprefix(_NAMED) if mode.startswith(_NAMED) else None
