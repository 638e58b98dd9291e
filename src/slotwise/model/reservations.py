"""Reservations and maintenance windows, as callers ask for them and see them."""

from datetime import datetime
from typing import Literal

from msgspec import field

from slotwise.model.base import Value
from slotwise.model.claims import Replica
from slotwise.model.requests import Request, Rule

ReservationState = Literal["upcoming", "active", "at_risk"]


class NewReservation(Value, frozen=True):
    """Asks for room for a `request`. Times are as in RFC 3339, or like `+2h`, and `from` may be `now`.

    Without `until`, it lasts for the request's `duration`.
    """

    request: Request
    starts_at: str = field(name="from")
    until: str | None = None


class ReservationStatus(Value, frozen=True):
    """Room that is booked for a project. `replicas` are where it is now, which may change until it is used.

    It is `at_risk` while that room cannot be had and no other has been found, and `reason` says why.
    `claims` are the names of the claims that draw on it or wait for it.
    """

    name: str
    project: str
    uuid: str
    state: ReservationState
    starts_at: datetime = field(name="from")
    until: datetime
    created_at: datetime
    request: Request
    replicas: tuple[Replica, ...]
    relaxed: tuple[Rule, ...] = ()
    reason: str | None = None
    claims: tuple[str, ...] = ()


class NewWindows(Value, frozen=True):
    """Closes each of some `hosts`, or one `device` of each, for a span of time."""

    hosts: tuple[str, ...]
    starts_at: str = field(name="from")
    until: str
    device: str | None = None
    reason: str | None = None


class Occupant(Value, frozen=True):
    """A claim or a reservation that would be there during a maintenance window. It may have no end."""

    project: str
    name: str
    until: datetime | None = None


class WindowStatus(Value, frozen=True):
    """A maintenance window, with the `claims` that would still be there when it starts.

    `reservations` are those that have room there and have not been placed elsewhere.
    """

    uuid: str
    host: str
    starts_at: datetime = field(name="from")
    until: datetime
    reason: str
    device: str | None = None
    claims: tuple[Occupant, ...] = ()
    reservations: tuple[Occupant, ...] = ()
