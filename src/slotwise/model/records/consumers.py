"""The record behind a claim, with a part each for preparation, the queue, its lifetime and its networks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec.structs import replace

from slotwise.model.base import Value
from slotwise.model.bookings import FOREVER
from slotwise.model.networks import VfSettings
from slotwise.model.reasons import Reason
from slotwise.model.records.allocations import Allocation, ReplicaAllocations
from slotwise.model.records.providers import Provider, product_of, unit_name
from slotwise.model.records.reservations import Room
from slotwise.model.records.stored_form import RecordPart
from slotwise.model.requests import Attach, Request, ResourceKey, Rule
from slotwise.model.segments import rank_at
from slotwise.model.transitions import ClaimState, ClaimTrigger, next_claim_state

ReplicaAddresses = dict[str, tuple[str, ...]]
"""The MACs or GUIDs of one replica, by need, in the order of that need's VFs."""


class Preparation(RecordPart, frozen=True):
    """How far the agents of managed hosts have come in preparing a claim's devices."""

    pending: dict[str, str] = {}
    """The hosts that are not ready yet, each with what it waits for."""
    deadline: datetime | None = None
    """When the claim is rolled back unless it is ready. Without one, a workload may be on its devices."""
    established: int = 0
    """How many replicas were there before the deadline was set. They stay if it is missed."""
    placements: int = 1
    """How often the claim has been placed or rolled back, counting its first grant."""


class QueueEntry(RecordPart, frozen=True):
    """A waiting claim's place in the queue, and what it keeps from other claims."""

    ticket: int = 0
    """Its turn among the waiting claims of its priority."""
    by_admin: bool = False
    """Whether an admin asked. A member's claim may keep only its project's share of the fleet."""
    kept_units: ReplicaAllocations = ()
    chose_at: datetime | None = None
    """When it last looked for units to keep."""
    sought_victims_at: datetime | None = None
    """When it last looked for claims to preempt, from behind the first in the queue."""
    room: Room | None = None
    """What it has booked in place of `kept_units`, where all that is in its way has an end."""


class Lifetime(RecordPart, frozen=True):
    """What ends a claim that its owner does not release: its end, a lease, or preemption."""

    expires_at: datetime | None = None
    preempt_at: datetime | None = None
    preempted_by: str | None = None
    """The uuid of the waiting claim that gave it notice."""
    lapsed: Literal["expired", "preempted"] | None = None
    """Why its time is up, if it still holds devices that no agent can take back."""
    borrows_from: tuple[str, ...] = ()
    """The uuids of the waiting claims on whose kept units it was allowed to run."""
    until: datetime | None = None
    """Its end. No renewal, outage or step of a clock moves this date."""
    term_seconds: int = 0
    """How far off `until` was when it was set, by the clock of the server that set it."""
    granted_at: datetime | None = None
    """When it was granted, if that was later than it was made."""
    reservation: str | None = None
    """The uuid of the reservation that it draws on."""
    yields_at: datetime | None = None
    """When a booking needs its room, if it is preemptible and was let into that room."""
    yields_to: str | None = None
    """The owner of that booking."""

    def ending_at(self, until: datetime | None, now: datetime) -> "Lifetime":
        return replace(self, until=until, term_seconds=int((until - now).total_seconds()) if until else 0)

    @property
    def ends_at(self) -> datetime | None:
        """The first of its own end, the lease's and the notice's, unless the claim has lapsed already."""
        ends = self.until, self.expires_at, self.preempt_at
        return None if self.lapsed else min(filter(None, ends), default=None)

    def is_past_its_end(self, now: datetime) -> bool:
        return self.until is not None and self.until <= now


class Networking(RecordPart, frozen=True):
    """What a claim's VFs have beyond the settings in its request."""

    addresses: dict[int, ReplicaAddresses] = {}
    """By replica id. Those of a replica that has gone may linger here: `Consumer.addresses` has the rest."""
    had_allowance: bool = False
    """Whether its settings came from an allowance. Without one, they were an admin's own choice."""


class Consumer(Value, frozen=True):
    """The record behind a claim. One written through Placement has no `request`, and is named by its uuid."""

    uuid: str
    project: str
    name: str
    state: ClaimState
    """Only `after` changes it."""
    created_at: datetime
    request: Request | None
    relaxed: tuple[Rule, ...]
    """The preferred rules that its placement does not meet."""
    shares: tuple[ReplicaAllocations, ...]
    """The allocations of each replica, and then those of the destinations of a move."""
    user: str = "slotwise"
    type: str | None = "SLOTWISE_CLAIM"
    generation: int = 1
    """With `user` and `type`, this is what Placement knows of a consumer."""
    revision: int = 1
    """The number in its ETag."""
    reason: Reason | str | None = None
    """Why it waits or has failed. Ledgers of format 3 stored it as text."""
    ids: tuple[int, ...] = ()
    """The replica id of each of `shares`. It is empty if they are simply 0, 1, 2 and so on."""
    moving: tuple[int, ...] = ()
    """The positions of the replicas whose destinations are the last of `shares`."""
    is_replacing: bool = False
    """Whether its move replaces sick replicas, and so confirms itself."""
    suspect_ids: tuple[int, ...] = ()
    """The replicas that its owner has had replaced by spares. They must not get a rank again."""
    least_span: bool | None = None
    """Whether its span was proved to be the least. It is None if no least was sought for all of it."""
    usage_since: int | None = None
    """When its open period of usage began, in milliseconds since 1970. Only `with_usage_dated` sets it."""
    preparation: Preparation = Preparation()
    queue: QueueEntry = QueueEntry()
    lifetime: Lifetime = Lifetime()
    networking: Networking = Networking()

    def after(self, trigger: ClaimTrigger) -> "Consumer":
        """Return the claim in the state that `trigger` leads to. An illegal move raises."""
        return replace(self, state=next_claim_state(self.state, trigger))

    def with_preparation(self, **changes: object) -> "Consumer":
        return replace(self, preparation=replace(self.preparation, **changes))

    def with_queue(self, **changes: object) -> "Consumer":
        return replace(self, queue=replace(self.queue, **changes))

    def with_lifetime(self, **changes: object) -> "Consumer":
        return replace(self, lifetime=replace(self.lifetime, **changes))

    def with_networking(self, **changes: object) -> "Consumer":
        return replace(self, networking=replace(self.networking, **changes))

    def with_shares_at(self, positions: Sequence[int]) -> "Consumer":
        """Return the claim with only the shares at these positions, in this order. Each keeps its id."""
        ids = tuple(self.share_ids[position] for position in positions)
        shares = tuple(self.shares[position] for position in positions)
        return replace(self, shares=shares, ids=() if ids == tuple(range(len(ids))) else ids)

    def after_move(self, *, confirmed: bool) -> "Consumer":
        """Return the claim with its destinations in the places of their sources, or else without them."""
        staying = list(range(len(self.replicas)))
        for destination, source in enumerate(self.moving if confirmed else (), len(staying)):
            staying[source] = destination
        return replace(
            self.with_shares_at(staying),
            moving=(),
            is_replacing=False,
            least_span=None if confirmed else self.least_span,
            generation=self.generation + 1,
        )

    @property
    def granted_at(self) -> datetime:
        return self.lifetime.granted_at or self.created_at

    @property
    def leaves_by(self) -> datetime:
        """When bookings may count on its room. Not so if it has outstayed its time, or is Nova's to end."""
        lifetime = self.lifetime
        if lifetime.lapsed or self.request is None:
            return FOREVER
        return min(lifetime.until or FOREVER, lifetime.yields_at or FOREVER)

    @property
    def etag(self) -> str:
        return f"{self.uuid}.{self.revision}"

    @property
    def allocations(self) -> list[Allocation]:
        return [allocation for share in self.shares for allocation in share]

    @property
    def awaited_allocations(self) -> list[Allocation]:
        """What must be prepared for it to be ready: all that it holds, but for replicas being replaced."""
        replaced = set(self.moving) if self.is_replacing else ()
        shares = (share for position, share in enumerate(self.shares) if position not in replaced)
        return [allocation for share in shares for allocation in share]

    @property
    def attach(self) -> Attach:
        return self.request.attach if self.request else "vm"

    @property
    def replicas(self) -> tuple[ReplicaAllocations, ...]:
        """Its shares, without the destinations of a move."""
        return self.shares[: len(self.shares) - len(self.moving)]

    @property
    def share_ids(self) -> Sequence[int]:
        return self.ids or range(len(self.shares))

    def rank_at(self, position: int) -> int | None:
        """Return the rank of the share at `position`, or None for a spare. A destination has its source's."""
        destination = position - (len(self.shares) - len(self.moving))
        return rank_at(self.request, position if destination < 0 else self.moving[destination])

    @property
    def addresses(self) -> dict[int, ReplicaAddresses]:
        """The MACs and GUIDs that it holds, by replica id. A waiting claim has them for all that it wants."""
        ids = range(self.request.replicas) if self.request and self.state == "waiting" else self.share_ids
        stored = self.networking.addresses
        return {replica_id: stored[replica_id] for replica_id in ids if replica_id in stored}

    def vf_settings(self, position: int) -> dict[tuple[str, int], VfSettings]:
        """Return the settings of the VFs of the replica at `position`, by provider and slot."""
        settings = {}
        for name, need in self.request.needs.items() if self.request else ():
            if need.network:
                addresses = iter(self.networking.addresses.get(self.share_ids[position], {}).get(name, ()))
                for allocation in self.shares[position]:
                    for slot in allocation.slots if allocation.need == name else ():
                        settings[allocation.provider, slot] = need.network.for_vf(next(addresses, None))
        return settings

    @property
    def labels(self) -> dict[str, str]:
        return self.request.labels if self.request else {}

    @property
    def priority(self) -> int:
        return self.request.priority if self.request else 0

    def states(self, *, is_degraded: bool) -> tuple[str, ...]:
        """Return all the states that it is in, the gravest first. It is degraded while on a sick device."""
        trouble = self.state if self.state in ("blocked", "failed") else None
        moving = "moving" if self.moving else None
        states = self.lifetime.lapsed, trouble, "degraded" if is_degraded else None, moving, self.state
        return tuple(dict.fromkeys(filter(None, states)))

    @property
    def lasting_reason(self) -> Reason | str | None:
        """The reason that outlasts preparation: why it was placed again, or lost what it grew by."""
        return self.reason if self.preparation.placements > 1 else None

    def was_ready(self, share: int, host: str) -> bool:
        """Return whether the replica at position `share` is known to have been ready on this host.

        Nova does not wait for an agent, so an allocation that was never ready may or may not have run.
        """
        is_known = self.request is not None or self.state in ("ready", "blocked")
        return host not in self.preparation.pending or (is_known and self.may_be_used(share, host))

    def may_be_used(self, share: int, host: str) -> bool:
        """Return whether a workload may have started on the replica at position `share`, on this host."""
        return (
            self.preparation.deadline is None
            or share < self.preparation.established
            or host not in self.preparation.pending
        )


def usage_of(shares: Iterable[ReplicaAllocations], providers: Mapping[str, Provider]) -> Counter[ResourceKey]:
    """Count what these replicas hold as quotas do: by class, and by class and `unit_name`."""
    amounts: dict[ResourceKey, int] = {}  # A plain dict is quicker to fill than a Counter.
    for share in shares:
        for allocation in share:
            key: ResourceKey = allocation.resource_class, None
            amounts[key] = amounts.get(key, 0) + allocation.held_amount
            if name := unit_name(allocation.type, product_of(providers[allocation.provider])):
                key = allocation.resource_class, name
                amounts[key] = amounts.get(key, 0) + allocation.amount
    return Counter(amounts)


class Cell(NamedTuple):
    """A cell of a device or a thread of a NUMA node, and the mode in which it is held."""

    device: str
    cell: int
    mode: str


def cells_of(consumers: Iterable[Consumer]) -> Iterator[Cell]:
    for consumer in consumers:
        for allocation in consumer.allocations:
            for mode, cells in allocation.guarded_cells:
                held = (cell for cell in range(cells.bit_length()) if cells >> cell & 1)
                yield from (Cell(allocation.provider, cell, mode) for cell in held)
