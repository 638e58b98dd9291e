"""The orders that a server gives an agent, and the outcomes that the agent sends back."""

from typing import Literal

from msgspec import field
from msgspec.structs import replace

from slotwise.model.base import Value
from slotwise.model.hosts import Host
from slotwise.model.networks import VfSettings
from slotwise.model.records.allocations import Footprint
from slotwise.model.requests import Attach

Goal = Literal["prepare", "clean", "release", "leave"]
Result = Literal["done", "waiting", "refused", "failed"]
UnitKey = tuple[str, str, int]


class Unit(Value, frozen=True):
    """One slot of a device, for one tenant.

    `grant` is new each time that a slot is handed out, so an order about one tenant never touches
    another's. An `adopted` unit was in use before the ledger knew it, perhaps as the mdev `uuid`.
    If it `is_new`, its tenant cannot have it yet, so whoever is using it is someone else.
    `project` is that of the claim that holds it. A Kubernetes claim's is `namespace/` and its namespace.
    `claim` is that claim's name, and `replica` the id of the replica that has the unit.
    `network` has the settings that a VF is to have for this tenant.
    """

    grant: str
    device: str
    slot: int
    resource_class: str = field(name="class")
    type: str | None = None
    mode: str | None = None
    whole: bool = False
    attach: Attach = "vm"
    adopted: bool = False
    uuid: str | None = None
    is_new: bool = False
    project: str | None = None
    claim: str | None = None
    replica: int | None = None
    network: VfSettings | None = None

    @property
    def key(self) -> UnitKey:
        return self.grant, self.device, self.slot


class Order(Value, frozen=True):
    """What an agent must do with one unit. The goal `clean` includes `release`.

    A `used` unit may have had its tenant, and one that `was_ready` has.

    `attempt` rises when a quarantine is lifted, so that the old failure is not taken for a new one.
    `request` is the part of a Kubernetes claim that it is for.
    """

    goal: Goal
    unit: Unit
    footprint: Footprint
    cdi_name: str | None = None
    used: bool = False
    attempt: int = 0
    was_ready: bool = False
    request: str | None = None


class Known(Value, frozen=True):
    """A device as it was last reported. One that is `pinned` must keep its id, wherever it has moved.

    `fault` describes the faults that were set through the API, which the agent cannot find by itself. Such a
    device also counts as `cordoned`, so that Kubernetes stops handing it out.
    """

    attributes: dict[str, str]
    pinned: bool = False
    cordoned: bool = False
    fault: str | None = None


class Orders(Value, frozen=True):
    """All that the ledger wants of one host. `version` changes whenever any of it does.

    Unless `heard`, the ledger may not have the agent's last report. They are for one `machine` alone.
    """

    version: str = ""
    heard: bool = False
    orders: tuple[Order, ...] = ()
    devices: dict[str, Known] = {}
    machine: str | None = None
    heartbeat_seconds: float = 15
    unmanaged: bool = False  # The ledger has been giving its devices out without an agent's knowledge.


def with_ledger_faults(host: Host, orders: Orders) -> Host:
    """Return a host whose otherwise sound devices have the faults that were set through the API.

    It is for the agent's own decisions. If it were reported, those faults would become the agent's.
    """
    faults = {device_id: known.fault for device_id, known in orders.devices.items() if known.fault}
    devices = (replace(device, fault=device.fault or faults.get(device.id)) for device in host.devices)
    return replace(host, devices=tuple(devices)) if faults else host


class Outcome(Value, frozen=True):
    """How an order stands. A device that `refused` is sound and untouched; one that `failed` is not."""

    grant: str
    device: str
    slot: int
    goal: Goal
    result: Result
    reason: str | None = None
    attempt: int = 0

    @property
    def key(self) -> UnitKey:
        return self.grant, self.device, self.slot


class Progress(Value, frozen=True):
    """An agent's heartbeat. `version` is that of the orders against which it made its last report."""

    version: str = ""
    outcomes: tuple[Outcome, ...] = ()
