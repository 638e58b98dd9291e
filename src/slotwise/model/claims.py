"""A claim as its owner sees it."""

from datetime import datetime
from typing import Any

from msgspec import field

from slotwise.model.base import Value
from slotwise.model.faults import SickDevice
from slotwise.model.handles import Handle
from slotwise.model.networks import VfSettings
from slotwise.model.reasons import Reason
from slotwise.model.requests import Request, Rule

DEFAULT_PROJECT = "default"


class Assignment(Value, frozen=True, omit_defaults=False):
    """One unit of a device (`device` and `slot`), or an `amount` of a counted class.

    `cpus` are the threads of a `PCPU` assignment, core by core. `network` has the settings of a VF.
    """

    need: str
    resource_class: str = field(name="class")
    device: str | None = None
    type: str | None = None
    slot: int | None = None
    mode: str | None = None
    numa: int | None = None
    amount: int | None = None
    missing: bool = False
    handle: Handle | None = None
    cpus: tuple[int, ...] = ()
    network: VfSettings | None = None


class Replica(Value, frozen=True, omit_defaults=False):
    """What one replica got, all on one host. Its `id` stays the same while its position may not.

    `rank` is its place in the job, from 0, or None for a spare.
    """

    host: str
    assignments: tuple[Assignment, ...]
    id: int = 0
    rank: int | None = None


class Claim(Value, frozen=True):
    """A granted request. `relaxed` lists the preferred rules that could not be kept.

    An allocation made through Placement is a claim too, named by its uuid, and without a `request`.
    `state` is `waiting`, `granted`, `ready`, `blocked` or `failed`. `pending` has the hosts whose agents
    are not done, and what each waits for. `reason` says why it waits, failed, or was placed again, and
    `cause` is the same for programs. `states` adds `degraded`, `moving`, `expired` and `preempted`, the
    gravest first. It is degraded while it has `sick_devices`, which are missing or have a fault.
    `destinations` are held for replicas that are moving. It ends at `expires_at` unless it is renewed, or at
    `preempt_at`. Where no agent can take its devices back it is only `lapsed`: `expired` or `preempted`.
    `etag` changes with its request, its units, its ends, and its states other than `degraded`.
    `span` counts the domains that it is in at each level of the fabric. `least_span` says whether that was
    proved to be the least when it was placed, and is None if no least was sought for the claim as a whole.
    """

    name: str
    project: str
    uuid: str
    state: str
    created_at: datetime
    request: Request | None
    relaxed: tuple[Rule, ...]
    replicas: tuple[Replica, ...]
    pending: dict[str, str] = {}
    reason: str | None = None
    destinations: dict[int, Replica] = {}
    position: int | None = None  # Its place in the queue, from 1.
    expires_at: datetime | None = None
    preempt_at: datetime | None = None
    lapsed: str | None = None
    states: tuple[str, ...] = ()
    cause: Reason | None = None
    etag: str = ""
    sick_devices: tuple[SickDevice, ...] = ()
    span: dict[str, int] = {}
    least_span: bool | None = None
    until: datetime | None = None  # Its end, which no renewal moves.
    starts_by: datetime | None = None  # When it will have been granted, if it waits and that is known.
    yields_at: datetime | None = None  # When it will be preempted, since its room is booked from then.

    @property
    def labels(self) -> dict[str, str]:
        return self.request.labels if self.request else {}


class Attachment(Value, frozen=True):
    """The text that attaches one replica's devices. Unless `complete`, some have no handle.

    `notes` say which are left out, missing or not prepared. `libvirt` goes inside a domain's `<devices>`,
    and `libvirt_numa` beside it. `cdi_device` is the name under which a managed host has the CDI spec.
    `cdi_problem` says why there is no `cdi`, where one that a server builds could not work.
    `cpuset` has the host CPUs on which the claimed CPUs run, if the host reports them.
    """

    host: str
    complete: bool
    prepared: bool
    libvirt: str
    qemu: tuple[str, ...]
    cdi: dict[str, Any] | None
    notes: tuple[str, ...]
    libvirt_numa: str = ""
    cdi_device: str | None = None
    variables: dict[str, str] = {}
    cpuset: str = ""
    cdi_problem: str | None = None


def cdi_name(claim: str, uuid: str, replica_id: int) -> str:
    """Return the name of a replica's CDI device.

    Part of the uuid sets it apart from older claims of that name.
    """
    return f"{claim}-{uuid[:8]}-{replica_id}"
