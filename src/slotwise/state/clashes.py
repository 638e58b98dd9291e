"""Finds where a host's bookings clash with each other, or with claims that would still be there."""

from collections import Counter
from collections.abc import Container, Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.model.bookings import LONG_AGO, Booking
from slotwise.model.records.allocations import Allocation
from slotwise.state.booked_parts import AmountKey, booked_loads, held_loads, is_amount
from slotwise.state.host import HostState
from slotwise.state.loads import find_overloads


class Clash(NamedTuple):
    """From `at`, these owners cannot all have their units. Each is a booking's owner or a claim's uuid."""

    at: datetime
    units: dict[str, Allocation | None]
    """One slot or thread of each, or all that each takes of an amount. A window has no unit."""
    excess: int = 0
    """How much is missing, if they clash over an amount."""


class _TimedUnit(NamedTuple):
    owner: str
    unit: Allocation
    starts_at: datetime
    until: datetime
    reservation: str | None = None


def find_clashes(host: HostState, owners: Container[str]) -> list[Clash]:
    """Return the clashes, the earliest first, that involve a booking and at least one of these owners."""
    if not host.bookings:
        return []
    booked = [
        _TimedUnit(booking.owner, unit, booking.starts_at, booking.until)
        for booking in host.bookings
        for unit in booking.units
    ]
    held = [
        _TimedUnit(holding.consumer, holding.allocation, LONG_AGO, holding.until, holding.reservation)
        for holding in host.holdings
    ]
    clashes = [
        *_clashes_with_windows(host, booked + held, owners),
        *_clashes_over_units(host, booked, held, owners),
        *_clashes_over_amounts(host, owners),
    ]
    return sorted(clashes, key=lambda clash: clash.at)


def is_closed_by(host: HostState, window: Booking, unit: Allocation) -> bool:
    provider = host.providers_with_roles.get(unit.provider)
    return window.closes(provider.device if provider else None)


def _clashes_with_windows(host: HostState, uses: list[_TimedUnit], owners: Container[str]) -> Iterator[Clash]:
    for window in (booking for booking in host.bookings if booking.kind == "maintenance"):
        for use in uses:
            is_wanted = use.owner in owners or window.owner in owners
            if (
                is_wanted
                and window.overlaps(use.starts_at, use.until)
                and is_closed_by(host, window, use.unit)
            ):
                yield Clash(max(window.starts_at, use.starts_at), {use.owner: use.unit, window.owner: None})


def _clashes_over_units(
    host: HostState, booked: list[_TimedUnit], held: list[_TimedUnit], owners: Container[str]
) -> Iterator[Clash]:
    groups_by_provider = {device.provider.uuid: device.iommu_groups for device in host.devices}

    def groups_of(unit: Allocation) -> set[str]:
        return {
            *groups_by_provider.get(unit.provider, ()),
            *(unit.footprint.groups if unit.footprint else ()),
        }

    def exclude_each_other(one: Allocation, other: Allocation) -> bool:
        if not (one.footprint and other.footprint):
            return not set(one.cpus).isdisjoint(other.cpus)
        if one.provider == other.provider and one.footprint.excludes(other.footprint):
            return True
        is_taken = one.footprint.takes_group or other.footprint.takes_group
        return is_taken and not groups_of(one).isdisjoint(groups_of(other))

    booked, held = ([use for use in uses if not is_amount(use.unit)] for uses in (booked, held))
    for uses, rivals in ((booked, booked + held), (held, booked)):
        for use in (use for use in uses if use.owner in owners):
            for rival in rivals:
                at = max(use.starts_at, rival.starts_at)
                is_own = use.owner in (rival.owner, rival.reservation) or use.reservation == rival.owner
                if (
                    at < min(use.until, rival.until)
                    and not is_own
                    and exclude_each_other(use.unit, rival.unit)
                ):
                    unit, rival_unit = _contested_parts(use.unit, rival.unit)
                    yield Clash(at, {use.owner: unit, rival.owner: rival_unit})


def _contested_parts(one: Allocation, other: Allocation) -> tuple[Allocation, Allocation]:
    """Narrow two allocations that exclude each other to one slot or thread each, which still do."""
    if not (one.footprint and other.footprint):
        thread = (min(set(one.cpus).intersection(other.cpus)),)
        return replace(one, cpus=thread), replace(other, cpus=thread)
    is_same_mode = (one.provider, one.footprint.mode) == (other.provider, other.footprint.mode)
    common_cells = set(one.footprint.cells).intersection(other.footprint.cells) if is_same_mode else set()

    def contested_slot(unit: Allocation, size: int) -> Allocation:
        covering = (slot for slot in unit.slots if common_cells and slot <= min(common_cells) < slot + size)
        return unit.with_slots((next(covering, unit.slots[0]),))

    return contested_slot(one, one.footprint.size), contested_slot(other, other.footprint.size)


def _clashes_over_amounts(host: HostState, owners: Container[str]) -> Iterator[Clash]:
    capacities: dict[AmountKey, int] = {
        (device.provider.uuid, offer.resource_class): len(offer.slots)
        for device in host.devices
        if device.independent
        for offer in device.offers
    }
    capacities |= {(pool.provider, pool.resource_class): pool.total for pool in host.pools}
    booking_owners = {booking.owner for booking in host.bookings}
    for overload in find_overloads(held_loads(host.holdings), booked_loads(host.bookings), capacities):
        amounts: Counter[str] = Counter()
        for load in overload.loads:
            amounts[load.owner] += load.amount
        if any(owner in owners for owner in +amounts) and not booking_owners.isdisjoint(amounts):
            units = {owner: Allocation("", *overload.key, amount) for owner, amount in (+amounts).items()}
            yield Clash(overload.at, dict(units), overload.excess)
