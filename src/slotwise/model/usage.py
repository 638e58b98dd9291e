"""Usage: what claims have held, and for how long.

A claim's life is cut into periods, in each of which its project, labels and units stay the same. A period
that has ended is a row in the database. The open one is the claim itself, from its `usage_since`.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from msgspec import field

from slotwise.model.base import Value
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.providers import Provider, product_of

DIMENSIONS = ("project", "claim", "label", "class", "type", "model")
LABEL_PREFIX = "label:"  # Before a key, it makes a dimension of that one label.

_EPOCH, _MILLISECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)

HeldUnits = tuple[tuple[str, str, str, int], ...]
"""Each class, type and model with its amount, in order. A type or a model that a unit lacks is empty."""


class UsagePeriod(NamedTuple):
    """A time for which a claim held the same units. Both ends are in milliseconds since 1970."""

    started: int
    ended: int
    project: str
    claim: str
    uuid: str
    labels: dict[str, str]
    units: HeldUnits


class UsageQuery(NamedTuple):
    """Asks for the usage from `start` to `end`, summed by some dimensions, which always include the class.

    With `every_seconds`, that time is cut into intervals of this length, of which the last may be shorter.
    """

    start: datetime
    end: datetime
    by: tuple[str, ...] = ("project", "class")
    every_seconds: int | None = None
    project: str | None = None
    resource_class: str | None = None

    @property
    def label_keys(self) -> list[str]:
        return [name.removeprefix(LABEL_PREFIX) for name in self.by if name.startswith(LABEL_PREFIX)]

    @property
    def interval_ms(self) -> int:
        if self.every_seconds:
            return self.every_seconds * 1000
        return to_milliseconds(self.end) - to_milliseconds(self.start)


class PeriodGroup(NamedTuple):
    """So many periods that a query cannot tell apart, and that begin and end in the same intervals.

    Together they spent `first_ms` in the first of those, and `last_ms` in the last, if that is another.
    Each lasted through all the intervals between.
    """

    project: str | None
    claim: str | None
    uuid: str | None
    labels: tuple[tuple[str, str], ...]
    units: HeldUnits
    first_interval: int
    last_interval: int
    periods: int
    first_ms: int
    last_ms: int


class UsageRow(Value, frozen=True):
    """The usage of one class from `start` to `end`. A unit that is held for an hour is one unit-hour.

    A field is None if the usage was not asked for by it, or if the units have no such thing.
    """

    start: datetime = field(name="from")
    end: datetime = field(name="to")
    resource_class: str = field(name="class")
    unit_seconds: float
    unit_hours: float
    project: str | None = None
    claim: str | None = None
    uuid: str | None = None
    labels: dict[str, str] = {}
    type: str | None = None
    model: str | None = None


class Usage(Value, frozen=True):
    """The usage from `start` to `end`, which is never later than now, by the dimensions in `by`.

    `counted_since` is set if the ledger was upgraded to count usage after `start`. It has none from before.
    """

    start: datetime = field(name="from")
    end: datetime = field(name="to")
    by: tuple[str, ...]
    rows: tuple[UsageRow, ...]
    counted_since: datetime | None = None


def held_units(claim: Consumer, providers: Mapping[str, Provider]) -> HeldUnits:
    """Return all that a claim keeps from others, with its spares and the destinations of a move."""
    amounts: dict[tuple[str, str, str], int] = {}
    for share in claim.shares:
        for allocation in share:
            model = product_of(providers[allocation.provider])
            kind = allocation.resource_class, allocation.type or "", model or ""
            amounts[kind] = amounts.get(kind, 0) + allocation.held_amount
    return tuple(sorted([(*kind, amount) for kind, amount in amounts.items()]))


def period_until(claim: Consumer, units: HeldUnits, ended: int) -> UsagePeriod | None:
    """Return a claim's open period as if it ended then, or None if it would be empty."""
    if not units or claim.usage_since is None or ended <= claim.usage_since:
        return None
    return UsagePeriod(claim.usage_since, ended, claim.project, claim.name, claim.uuid, claim.labels, units)


def format_labels(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in labels.items())


def to_milliseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def from_milliseconds(milliseconds: int) -> datetime:
    return _EPOCH + milliseconds * _MILLISECOND
