"""The records that book room ahead of time: reservations and maintenance windows."""

from collections.abc import Iterable
from datetime import datetime

from slotwise.model.base import Value
from slotwise.model.bookings import Booking, BookingKind
from slotwise.model.records.allocations import Allocation, ReplicaAllocations
from slotwise.model.requests import Request, Rule


class BookedReplica(Value, frozen=True):
    """One replica's units. It names its host, because a booking does not keep a host from being removed."""

    host: str
    allocations: ReplicaAllocations


class Room(Value, frozen=True):
    """A placement that is booked from `starts_at` to `until`. It holds nothing, and no agent hears of it."""

    starts_at: datetime
    until: datetime
    replicas: tuple[BookedReplica, ...]
    usage: dict[str, int] = {}
    """What it counts against a quota, by the keys of limits."""
    relaxed: tuple[Rule, ...] = ()
    least_span: bool | None = None

    @property
    def allocations(self) -> list[Allocation]:
        return [allocation for replica in self.replicas for allocation in replica.allocations]

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(replica.host for replica in self.replicas))

    def bookings(self, owner: str, kind: BookingKind) -> dict[str, Booking]:
        """Return what it books on each host, by the host's name."""
        return {
            host: Booking(owner, kind, self.starts_at, self.until, tuple(units))
            for host, units in units_by_host(self.replicas).items()
        }


class Reservation(Value, frozen=True):
    """Room that a project has booked for a request. Its claims draw on it once it has started."""

    uuid: str
    project: str
    name: str
    created_at: datetime
    request: Request
    room: Room
    asked_times: tuple[str, str | None]
    """Its start and its end as they were asked for, by which the same request is known again."""
    by_member: bool = False
    risk: str | None = None
    """Why its room cannot be had, while no other has been found."""

    @property
    def starts_at(self) -> datetime:
        return self.room.starts_at

    @property
    def until(self) -> datetime:
        return self.room.until

    @property
    def bookings(self) -> dict[str, Booking]:
        return self.room.bookings(self.uuid, "reserved")


class MaintenanceWindow(Value, frozen=True):
    """A cordon on a host, or on one `device` of it, from `starts_at` to `until`."""

    uuid: str
    host: str
    device: str | None
    created_at: datetime
    starts_at: datetime
    until: datetime
    reason: str

    @property
    def bookings(self) -> dict[str, Booking]:
        return {self.host: Booking(self.uuid, "maintenance", self.starts_at, self.until, device=self.device)}


def units_by_host(replicas: Iterable[BookedReplica]) -> dict[str, list[Allocation]]:
    by_host: dict[str, list[Allocation]] = {}
    for replica in replicas:
        by_host.setdefault(replica.host, []).extend(replica.allocations)
    return by_host
