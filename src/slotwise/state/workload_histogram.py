"""A histogram of what the ledger's claims have taken, from which the requests to come are forecast.

It is a plain sum over those claims, so it is the same on every server, in whatever order they came.
"""

from collections.abc import Iterable
from typing import NamedTuple

from slotwise.model.records.consumers import Consumer
from slotwise.model.requests import Need, accepted_values
from slotwise.state.device_shape import MODEL_ATTRIBUTES

_BINARY_DIGITS_KEPT = 5


class ModelFilter(NamedTuple):
    """What a need asks of a model of device: its traits, and the values that it allows of some attributes."""

    traits: tuple[str, ...] = ()
    attributes: tuple[tuple[str, tuple[str, ...]], ...] = ()


ANY_MODEL = ModelFilter()


class RequestSize(NamedTuple):
    """A bin that counts how often a replica took so many units from one device."""

    resource_class: str
    type: str | None
    units: int
    model_filter: ModelFilter


class PoolUse(NamedTuple):
    """A bin that adds up how much of a pooled class went to replicas with devices of certain classes."""

    resource_class: str
    device_classes: frozenset[str]


Bins = dict[RequestSize | PoolUse, int]


class WorkloadHistogram:
    """The bins of all claims that hold a device, kept up to date as claims come and go."""

    def __init__(self) -> None:
        self._exact: Bins = {}
        self._rounded: Bins | None = None

    def copy(self) -> "WorkloadHistogram":
        duplicate = WorkloadHistogram()
        duplicate._exact, duplicate._rounded = self._exact.copy(), self._rounded
        return duplicate

    @property
    def rounded(self) -> Bins:
        """The bins with only the leading digits of each sum. The dict is replaced, never altered.

        It seldom changes, so what is worked out from it lasts for many decisions.
        """
        if self._rounded is None:
            self._rounded = {key: _round_off(total) for key, total in self._exact.items()}
        return self._rounded

    def count_claims(self, claims: Iterable[Consumer], sign: int) -> None:
        """Add some claims if `sign` is 1, or remove them if `sign` is -1."""
        # These are keyed by the bins' fields, since a plain tuple is several times as quick to make.
        sizes: dict[tuple[str, str | None, int, ModelFilter], int] = {}
        pool_uses: dict[tuple[str, frozenset[str]], int] = {}
        for claim in claims:
            needs = claim.request.needs if claim.request else {}
            for share in claim.shares:
                device_classes = frozenset([unit.resource_class for unit in share if unit.footprint])
                for unit in share if device_classes else ():
                    if unit.footprint:
                        model_filter = _model_filter(needs.get(unit.need), unit.resource_class)
                        size = unit.resource_class, unit.type, unit.amount, model_filter
                        sizes[size] = sizes.get(size, 0) + 1
                    else:
                        use = unit.resource_class, device_classes
                        pool_uses[use] = pool_uses.get(use, 0) + unit.amount
        for size, times in sizes.items():
            self._add(RequestSize._make(size), sign * times)
        for use, amount in pool_uses.items():
            self._add(PoolUse._make(use), sign * amount)

    def _add(self, key: RequestSize | PoolUse, amount: int) -> None:
        if total := self._exact.pop(key, 0) + amount:
            self._exact[key] = total
        if self._rounded is not None and self._rounded.get(key, 0) != _round_off(total):
            self._rounded = None


def _model_filter(need: Need | None, resource_class: str) -> ModelFilter:
    if need is None or not (need.traits or need.where) or need.resource_class != resource_class:
        return ANY_MODEL
    attributes = tuple(
        (name, accepted_values(need.where[name])) for name in MODEL_ATTRIBUTES if name in need.where
    )
    return ModelFilter(need.traits, attributes)


def _round_off(total: int) -> int:
    """Return the middle of the range of numbers that have the same leading digits."""
    dropped_digits = max(total.bit_length() - _BINARY_DIGITS_KEPT, 0)
    return (total >> dropped_digits << dropped_digits) + (1 << dropped_digits >> 1)
