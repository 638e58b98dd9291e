"""Adds up amounts over time. This is the one statement of how bookings and claims share a pool or a quota.

A claim that draws on a reservation lies within it, so the two count once for as long as both last.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Generic, NamedTuple, TypeVar

from slotwise.model.bookings import LONG_AGO

Key = TypeVar("Key", bound=Hashable)


class Load(NamedTuple, Generic[Key]):
    """An amount of something that its owner takes for a span of time."""

    owner: str
    key: Key
    amount: int
    until: datetime
    starts_at: datetime = LONG_AGO
    reservation: str | None = None
    """The uuid of the reservation that it draws on."""


class Overload(NamedTuple, Generic[Key]):
    """From `at`, these loads together take `excess` more than there is."""

    at: datetime
    key: Key
    excess: int
    loads: list[Load[Key]]


def beyond_reservations(held: Iterable[Load[Key]], booked: Sequence[Load[Key]]) -> Iterator[Load[Key]]:
    """Yield the loads of claims, without the parts that their reservations count already."""
    undrawn: Counter[tuple[str | None, Key]] = Counter()
    ends = {load.owner: load.until for load in booked}
    for load in booked:
        undrawn[load.owner, load.key] += load.amount
    for load in held:
        if load.reservation in ends and (drawn := min(undrawn[load.reservation, load.key], load.amount)):
            undrawn[load.reservation, load.key] -= drawn
            yield load._replace(amount=drawn, starts_at=ends[load.reservation])
            yield load._replace(amount=load.amount - drawn)
        else:
            yield load


def growth_to_peak(held: Sequence[Load[Key]], booked: Sequence[Load[Key]]) -> Counter[Key]:
    """Return by how much the bookings raise the highest total of each key above what is held now."""
    peaks: Counter[Key] = Counter()
    for _, key, total in _totals([*beyond_reservations(held, booked), *booked]):
        peaks[key] = max(peaks[key], total)
    for load in held:
        peaks[load.key] -= load.amount
    return +peaks


def find_overloads(
    held: Sequence[Load[Key]], booked: Sequence[Load[Key]], capacities: Mapping[Key, int]
) -> Iterator[Overload[Key]]:
    """Yield, in the order of time, each rise of a total to more than its capacity."""
    loads = [*beyond_reservations(held, booked), *booked]
    seen: set[tuple[datetime, Key]] = set()
    for at, key, total in _totals(loads):
        if total > capacities.get(key, total) and (at, key) not in seen:
            seen.add((at, key))
            active = [load for load in loads if load.key == key and load.starts_at <= at < load.until]
            yield Overload(at, key, sum(load.amount for load in active) - capacities[key], active)


def _totals(loads: Iterable[Load[Key]]) -> Iterator[tuple[datetime, Key, int]]:
    """Yield the time, the key and the new total at each start of a load. Ends come before starts."""
    steps = []
    for load in loads:
        if load.starts_at < load.until:
            steps += [(load.starts_at, load.amount, load.key), (load.until, -load.amount, load.key)]
    totals: Counter[Key] = Counter()
    for at, change, key in sorted(steps, key=lambda step: step[:2]):
        totals[key] += change
        if change > 0:
            yield at, key, totals[key]
