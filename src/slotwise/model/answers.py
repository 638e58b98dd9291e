"""The documents that answer questions about the fleet: counts, statuses, plans and explanations."""

from datetime import datetime
from typing import Generic, TypeVar

from msgspec import field

from slotwise.model.base import Value
from slotwise.model.claims import Replica
from slotwise.model.faults import Fault
from slotwise.model.hosts import Core, Labels
from slotwise.model.kubernetes import Allocator, ResourceClaim, ZoneResource
from slotwise.model.reasons import Reason

T = TypeVar("T")


class Page(Value, Generic[T], frozen=True):
    """Part of a list. Send `next` as `after` for more; it is null at the end."""

    items: tuple[T, ...]
    next: str | None


class Capacity(Value, frozen=True):
    """How many replicas fit now: a lower bound unless `exact`."""

    fits: int
    exact: bool


class Condition(Value, frozen=True):
    """One thing that a request asks of a host, and how many hosts it removed."""

    condition: str
    removed: int
    left: int


class Explanation(Value, frozen=True):
    """Why a request was refused."""

    hosts: int
    conditions: tuple[Condition, ...]
    nearest_miss: str | None


class Shortfall(Value, frozen=True):
    """Says that request number `request` is `short` so many replicas, once those before it are placed.

    Unless `exact`, it may be fewer. `claim` is its name, if it has one. The first few say `why` one more
    replica does not fit, with an `explanation` unless the cause is a quota.
    """

    request: int
    short: int
    exact: bool
    detail: str
    claim: str | None = None
    why: str | None = None
    explanation: Explanation | None = None


class PlanAnswer(Value, frozen=True):
    """Whether a plan fits.

    `fits` is null where the search ran out of budget. `placements` has each request's replicas, and `spans`
    the domains that they are in at each level, if there are levels.
    """

    fits: bool | None
    placements: tuple[tuple[Replica, ...], ...] = ()
    shortfalls: tuple[Shortfall, ...] = ()
    detail: str | None = None
    spans: tuple[dict[str, int], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.fits)


class Verdict(Value, frozen=True):
    """The result of an audit. The ledger is sound if there are no `faults`."""

    revision: int
    hosts: int
    claims: int
    faults: tuple[str, ...]


class Problem(Value, frozen=True):
    """An error, as an RFC 9457 problem document."""

    title: str
    status: int
    code: str
    detail: str
    explanation: Explanation | None = None
    shortfalls: tuple[Shortfall, ...] = ()
    earliest: datetime | None = None  # A later start that would do.


class Count(Value, frozen=True, omit_defaults=False):
    """Units of a class or type. Each of the `total` is in exactly one of the other numbers.

    `occupied` units are in use outside the ledger. `stranded` ones are unused, but nobody can get them now.
    `displaced` ones have no room beside the units that are in use. Only Kubernetes hands out `kubernetes`.
    """

    resource_class: str = field(name="class")
    type: str | None
    total: int
    free: int
    held: int
    occupied: int
    stranded: int = 0
    displaced: int = 0
    kubernetes: int = 0


UNIT_STATES = ("free", "held", "occupied", "stranded", "displaced", "kubernetes")


class Holder(Value, frozen=True):
    """The slots that a claim holds on a device."""

    claim: str
    project: str
    resource_class: str = field(name="class")
    type: str | None
    slots: tuple[int, ...]


class Tenancy(Value, frozen=True):
    """The slots that a claim held on a device at some moment."""

    device: str
    claim: str
    project: str
    uuid: str
    resource_class: str = field(name="class")
    type: str | None
    slots: tuple[int, ...]


class DeviceStatus(Value, frozen=True):
    """The present state of a device. `states` has all that is true of it, and `state` is the gravest of them.

    `offers` has a count for each offer, `withdrawn` for what is held but no longer offered, and `classes`
    for each class. `reasons` say what keeps units from new claims, other than its `holders`, and `causes`
    are the same for programs. `faults` has each source's fault.
    """

    host: str
    id: str
    numa: int | None
    state: str
    traits: tuple[str, ...]
    attributes: dict[str, str]
    offers: tuple[Count, ...]
    holders: tuple[Holder, ...]
    reasons: tuple[str, ...] = ()
    allocator: Allocator = "slotwise"
    resource_claims: tuple[ResourceClaim, ...] = ()
    states: tuple[str, ...] = ()
    withdrawn: tuple[Count, ...] = ()
    classes: tuple[Count, ...] = ()
    causes: tuple[Reason, ...] = ()
    faults: tuple[Fault, ...] = ()
    missing_since: datetime | None = None


class NumaStatus(Value, frozen=True):
    """The present state of a NUMA node."""

    id: int
    attributes: dict[str, str]
    resources: tuple[Count, ...]
    zone: tuple[ZoneResource, ...] = ()
    cores: tuple[Core, ...] = ()  # These may be dedicated, whether or not they are held.
    distances: dict[int, int] = {}


class HostStatus(Value, frozen=True):
    """The present state of a host.

    `traits` and `attributes` include its `labels`; `classes` sums each class.
    """

    name: str
    traits: tuple[str, ...]
    attributes: dict[str, str]
    labels: Labels
    classes: tuple[Count, ...]
    numa: tuple[NumaStatus, ...]
    foreign_providers: int = 0  # They were made through Placement, and are lost if the host is removed.
    waiting: bool = False  # Whether Nova has yet to make its root provider.
    managed: bool = False
    agent: str | None = None  # It is `alive` or `silent`, once an agent has been heard.
    cordon: str | None = None  # Why the host is cordoned, if it is.
    allocator: Allocator = "slotwise"
    missing_devices: tuple[str, ...] = ()
    unhealthy_devices: tuple[str, ...] = ()
    dedicated_to: tuple[str, ...] = ()  # The only projects that may claim on it, if there are any.
    closed_from: datetime | None = None  # The start and the end of its first maintenance window.
    closed_until: datetime | None = None
    booked_from: datetime | None = None  # The first start of a reservation or a waiting claim on it.
