"""Limits how much a project's members may keep for their waiting claims, and how much they may reserve."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.model.errors import OverQuota
from slotwise.model.quotas import parse_resource_key
from slotwise.model.records.allocations import Allocation
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.providers import product_of, unit_name
from slotwise.model.records.reservations import Reservation
from slotwise.model.requests import ResourceKey
from slotwise.state.fleet import Fleet
from slotwise.state.quotas import effective_quota
from slotwise.views.counts import device_counts
from slotwise.views.fleet_totals import total_fleet


class KeepableUnits(NamedTuple):
    """The part of some units that may be kept, and a resource class of which some had to be left out."""

    units: list[Allocation]
    short_class: str | None


def keepable_units(
    snapshot: Fleet, claim: Consumer, wanted: Iterable[Allocation], victims: Iterable[str] = ()
) -> KeepableUnits:
    """Return as much of `wanted` as a claim may keep, after what its project's earlier claims keep.

    A class is limited by its quota. One that has none is limited to half of the fleet's units, plus those
    that the `victims` are to give up. An admin's claim has no limit.
    """
    if claim.queue.by_admin:
        return KeepableUnits(list(wanted), None)
    allowance = _Allowance(snapshot, claim.project)
    for earlier in takewhile(lambda earlier: earlier.uuid != claim.uuid, snapshot.queue.values()):
        if earlier.project == claim.project and not earlier.queue.by_admin:
            allowance.take_all(
                earlier.queue.room.allocations if earlier.queue.room else earlier.queue.kept_units
            )
    for victim in victims:
        for unit in snapshot.consumers[victim].allocations:
            allowance.raise_default_limit(unit)
    units, short_class = [], None
    for unit in wanted:
        if (amount := allowance.take(unit)) < unit.amount:
            short_class = short_class or unit.resource_class
        if amount:
            units.append(
                unit.with_slots(unit.slots[:amount]) if unit.footprint else replace(unit, amount=amount)
            )
    return KeepableUnits(units, short_class)


def require_within_share(fleet: Fleet, reservation: Reservation) -> None:
    """Refuse a member's reservation if, with the others that members have made, it is over the same limits.

    They count together whatever their times, since each keeps its room from every claim that has no end.
    """
    allowance = _Allowance(fleet, reservation.project)
    for other in fleet.project_reservations.by_name(reservation.project).values():
        if other.by_member:
            allowance.take_all(other.room.allocations)
    for unit in reservation.room.allocations:
        if unit.provider in fleet.providers and allowance.take(unit) < unit.amount:
            raise OverQuota(
                f"A project's members may have no more {unit.resource_class} reserved, at whatever "
                "times, than its quota, or without one than half of the fleet's. Cancel a reservation, or "
                "have an admin make this one or raise the quota."
            )


class _Allowance:
    """What a project may still keep: of its quota, or by default of half the fleet."""

    def __init__(self, snapshot: Fleet, project: str) -> None:
        self._snapshot = snapshot
        limits = effective_quota(snapshot, project).limits
        self._quota_left = {parse_resource_key(key): limit for key, limit in limits.items()}
        self._default_left = {
            count.resource_class: Fraction(max(count.total // 2, 1))
            for count in total_fleet(snapshot, project).classes
            if count.resource_class not in limits
        }

    def take(self, unit: Allocation) -> int:
        """Charge as much of a unit's amount as is left, and return that amount."""
        name = unit_name(unit.type, product_of(self._snapshot.providers[unit.provider]))
        resources: list[ResourceKey] = [(unit.resource_class, None), (unit.resource_class, name)]
        limited = [resource for resource in resources if resource in self._quota_left]
        amount = min([unit.amount, *(self._quota_left[resource] for resource in limited)])
        if unit.resource_class in self._default_left:
            weight = self._weight(unit)
            amount = min(amount, self._default_left[unit.resource_class] // weight)
            self._default_left[unit.resource_class] -= amount * weight
        for resource in limited:
            self._quota_left[resource] -= amount
        return amount

    def take_all(self, units: Iterable[Allocation]) -> None:
        for unit in units:
            if unit.provider in self._snapshot.providers:
                self.take(unit)

    def raise_default_limit(self, unit: Allocation) -> None:
        if unit.resource_class in self._default_left:
            self._default_left[unit.resource_class] += unit.amount * self._weight(unit)

    def _weight(self, unit: Allocation) -> Fraction:
        """Return what one unit counts towards its class's total.

        That total counts a card's smallest units, so a larger slice weighs as much as those that it
        displaces.
        """
        host = self._snapshot.host_of(unit.provider)
        for device in host.devices if unit.type else ():
            if device.provider.uuid == unit.provider:
                counts = device_counts(host, device)
                totals = {
                    (count.resource_class, count.type): count.total
                    for count in (*counts.resources, *counts.classes)
                }
                if type_total := totals.get((unit.resource_class, unit.type)):
                    return Fraction(totals[unit.resource_class, None], type_total)
        return Fraction(1)
