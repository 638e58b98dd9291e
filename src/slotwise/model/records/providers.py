"""The record of a host, a NUMA node or a device, or of a provider that was made through Placement."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from slotwise.model.base import Value
from slotwise.model.faults import REPORT_SOURCE, ClearedFault, Fault
from slotwise.model.hosts import Core, Labels, Offer
from slotwise.model.kubernetes import Allocator, ResourceClaim, ZoneResource
from slotwise.model.records.allocations import Allocation, Inventory
from slotwise.model.records.stored_form import RecordPart


class Management(RecordPart, frozen=True):
    """How a host is looked after. Only a root provider has anything but the defaults."""

    machine: str | None = None
    """The fingerprint of the machine that reports under the host's name."""
    managed: bool = False
    """Whether the agent prepares and cleans devices, and does not only report them."""
    agent: Literal["alive", "silent"] | None = None
    """It is None if no agent has ever been heard."""
    unconfirmed: bool = False
    """Whether nobody has vouched for the host since the ledger was restored."""
    dedicated_to: tuple[str, ...] = ()
    """The only projects that may claim on the host. If there are none, all may."""

    @property
    def can_carry_out_orders(self) -> bool:
        return self.managed and self.agent == "alive"


class KubernetesUse(RecordPart, frozen=True):
    """Whether Kubernetes allocates a provider in Slotwise's place, and what it has given out of it."""

    allocator: Allocator = "slotwise"
    resource_claims: tuple[ResourceClaim, ...] = ()
    """The Kubernetes claims on a device."""
    zone: tuple[ZoneResource, ...] = ()
    """A NUMA node's resources, as the kubelet counts them."""


class HealthDetails(RecordPart, frozen=True):
    """What stands behind a device's `fault` and `missing`."""

    faults: tuple[Fault, ...] = ()
    cleared_faults: tuple[ClearedFault, ...] = ()
    """The last few that were cleared through the API, by which one that flaps is known."""
    missing_since: datetime | None = None
    vanished: bool = False
    """Whether it is missing with no known cause. It then stays until it returns or is forgotten."""


class Provider(Value, frozen=True):
    """One node of a host's tree. Those of kind `placement` were made through that API, the rest reported."""

    uuid: str
    name: str
    kind: Literal["host", "numa", "device", "placement"]
    root: str
    """The uuid of the tree's root, which is the host."""
    parent: str | None = None
    numa: int | None = None
    device: str | None = None
    """The device's id on its host, such as a PCI address."""
    traits: tuple[str, ...] = ()
    aggregates: tuple[str, ...] = ()
    attributes: dict[str, str] = {}
    labels: Labels = Labels()
    """The traits and attributes that an operator added, which outlast any report."""
    inventories: dict[str, Inventory] = {}
    """The counted classes, by name."""
    offers: tuple[Offer, ...] = ()
    missing: bool = False
    """Whether the host's report no longer has it. It stays while it is held, marked or `vanished`."""
    cordon: str | None = None
    """Why an operator has closed it to new claims."""
    fault: str | None = None
    """The text of all its `faults`, which close it to new claims. `with_faults` keeps the two in step."""
    kept_units: tuple[Allocation, ...] = ()
    """What waiting claims keep on it."""
    cores: tuple[Core, ...] = ()
    """The cores of a NUMA node that may be dedicated. Their threads are its inventory of `PCPU`."""
    distances: dict[int, int] = {}
    """How far a NUMA node is from each node, by that node's id."""
    management: Management = Management()
    kubernetes: KubernetesUse = KubernetesUse()
    health: HealthDetails = HealthDetails()

    @property
    def reported(self) -> bool:
        return self.kind != "placement"

    @property
    def is_sick(self) -> bool:
        """Whether it is a device that is missing or has a fault."""
        return bool(self.fault) or (self.missing and self.kind == "device")

    @property
    def faults(self) -> tuple[Fault, ...]:
        """Each source's fault. Ledgers of format 3 stored only the text of the report's."""
        return self.health.faults or ((Fault(REPORT_SOURCE, self.fault),) if self.fault else ())

    @property
    def api_faults(self) -> tuple[Fault, ...]:
        """The faults that were set through the API, which outlast any report."""
        return tuple(fault for fault in self.health.faults if fault.source != REPORT_SOURCE)

    def fault_from(self, source: str) -> Fault | None:
        return next((fault for fault in self.faults if fault.source == source), None)

    def with_faults(self, faults: Iterable[Fault]) -> "Provider":
        """Return the device with just these faults, the report's first and the others by source."""
        ordered = tuple(sorted(faults, key=lambda fault: (fault.source != REPORT_SOURCE, fault.source)))
        text = "; ".join(dict.fromkeys(fault.description for fault in ordered))
        return replace(self, fault=text or None, health=replace(self.health, faults=ordered))

    def with_health(self, **changes: object) -> "Provider":
        return replace(self, health=replace(self.health, **changes))

    def with_management(self, **changes: object) -> "Provider":
        return replace(self, management=replace(self.management, **changes))


def product_of(device: Provider) -> str | None:
    """Return the name of a device's model, as people know it."""
    return device.attributes.get("product") if device.kind == "device" else None


def unit_name(of_type: str | None, product: str | None) -> str:
    """Return what the overview and quotas call a unit: its type, or else its product, or else nothing."""
    return of_type or product or ""
