"""A rule as a constraint on one replica's parts, and the rules `same` and `distinct`.

A *value* of a rule's attribute, such as NUMA node 0, is represented by the mask of the sources that have it.
A part is *fixed* if all its sources have one value, and *loose* if it could still get one of several.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from slotwise.solver.matching import match_lots
from slotwise.solver.need_parts import NeedPart, Parts, confined_amounts, total_demands
from slotwise.solver.packing import Packer
from slotwise.state.bitsets import lowest, union

Split = tuple[NeedPart, int]  # The question whether any unit of a part comes from a set of sources.
MaxUnits = Callable[[int], int]  # It gives an upper bound on the units that a set of sources has left.


def group_sources(value_by_source: Mapping[int, Hashable]) -> dict[Hashable, int]:
    """Return the mask of the sources that have each value."""
    sources_by_value: dict[Hashable, int] = {}
    for source, value in value_by_source.items():
        sources_by_value[value] = sources_by_value.get(value, 0) | 1 << source
    return sources_by_value


class Bundles(NamedTuple):
    """Some of a replica's needs, as so many copies of the same parts."""

    parts: list[NeedPart]
    per_replica: int


class Constraint(ABC):
    """A rule over some needs. It leaves out the sources that have no value of its attribute."""

    def __init__(self, needs: Iterable[int], value_by_source: Mapping[int, Hashable], packer: Packer) -> None:
        self._needs, self._packer, self._budget = frozenset(needs), packer, packer.stock.budget
        sources_by_value = group_sources(value_by_source)
        self._value_of = {source: sources_by_value[value] for source, value in value_by_source.items()}
        self._with_value = union(sources_by_value.values())

    @abstractmethod
    def narrow(self, parts: Parts) -> Parts | None:
        """Return the parts without the sources that the rule excludes, or None if it is already broken."""

    @abstractmethod
    def next_split(self, parts: Parts) -> Split | None:
        """Return the question to branch on, or None if no choice of sources could break the rule."""

    @abstractmethod
    def may_allow(self, replicas: int, parts: Parts, max_units: MaxUnits) -> bool:
        """Return False if counting shows that so many replicas cannot all keep the rule."""

    def bundles_of(self, parts: Parts) -> Bundles | None:
        """Cut the covered parts into equal bundles that keep the rule if each is at one value, if it can."""
        return None

    def deal_out(self, replicas: int, parts: Parts) -> list[Parts] | None:
        """Return parts for each replica that fill one value after another, or None if they are not found."""
        if (bundles := self.bundles_of(parts)) is None:
            return None
        wanted, stock = replicas * bundles.per_replica, self._packer.stock
        dealt: list[list[NeedPart]] = []
        for value in self._values_among(bundles.parts[0].sources):
            bundle = [part.within(value) for part in bundles.parts]
            most = min(stock.max_units(part.sources) // (part.units * part.amount) for part in bundle)
            dealt += [bundle] * self._count_packable(bundle, min(most, wanted - len(dealt)))
            if len(dealt) == wanted:
                break
        else:
            return None
        self._budget.spend(wanted * len(parts))
        covered = self._covered_parts(parts)
        uncovered = [part for part in parts if part not in covered]
        return [
            (*uncovered, *chain.from_iterable(dealt[first : first + bundles.per_replica]))
            for first in range(0, wanted, bundles.per_replica)
        ]

    def _count_packable(self, parts: list[NeedPart], ceiling: int) -> int:
        """Return how many replicas of some parts the packer can serve, up to `ceiling`."""

        def is_too_many(replicas: int) -> bool:
            return not self._packer.fits(total_demands([(replicas, parts)]))

        if not ceiling or not is_too_many(ceiling):
            return ceiling
        return bisect_left(range(1, ceiling), True, key=is_too_many)

    def _covered_parts(self, parts: Parts) -> list[NeedPart]:
        return [part for part in parts if part.need in self._needs and part.sources & self._with_value]

    def _loose_parts(self, parts: Parts) -> list[NeedPart]:
        return [part for part in self._covered_parts(parts) if not self._fixed_value(part)]

    def _values_among(self, sources: int) -> Iterator[int]:
        """Yield the values that some sources have, beginning with that of the best source."""
        sources &= self._with_value
        while sources:
            self._budget.spend(1)
            value = self._value_of[lowest(sources)]
            yield value
            sources &= ~value

    def _fixed_value(self, part: NeedPart) -> int:
        """Return the one value that all of a part's sources have, or 0 if there is none."""
        value = self._value_of.get(lowest(part.sources), 0)
        return 0 if part.sources & ~value else value


class SameConstraint(Constraint):
    """All units have one value."""

    def narrow(self, parts: Parts) -> Parts | None:
        allowed = self._with_value
        for part in self._covered_parts(parts):
            if not part.sources & ~self._with_value:
                allowed &= union(self._values_among(part.sources))
        allowed |= ~self._with_value
        return tuple(part.within(allowed) if part.need in self._needs else part for part in parts)

    def next_split(self, parts: Parts) -> Split | None:
        covered = self._covered_parts(parts)
        if not covered:
            return None
        value = next(self._values_among(covered[0].sources))
        other_values = self._with_value & ~value
        return (covered[0], value) if any(part.sources & other_values for part in covered) else None

    def may_allow(self, replicas: int, parts: Parts, max_units: MaxUnits) -> bool:
        """Each replica is at one value, so the replicas that each value could hold alone must add up."""
        covered = self._covered_parts(parts)
        amounts = confined_amounts(covered)
        unplaced = replicas
        for value in self._values_among(union(part.sources for part in covered)):
            allowed = value | ~self._with_value
            ceiling = min(unplaced, *(max_units(sources & allowed) // amount for sources, amount in amounts))
            unplaced -= self._count_packable([part.within(allowed) for part in covered], ceiling)
            if not unplaced:
                return True
        return False

    def bundles_of(self, parts: Parts) -> Bundles | None:
        return Bundles(self._covered_parts(parts), per_replica=1)


class DistinctConstraint(Constraint):
    """No two units have the same value."""

    def narrow(self, parts: Parts) -> Parts | None:
        used_values = 0
        for part in self._covered_parts(parts):
            if value := self._fixed_value(part):
                if part.units > 1 or value & used_values:
                    return None
                used_values |= value
        loose = self._loose_parts(parts)
        return tuple(part.within(~used_values) if part in loose else part for part in parts)

    def next_split(self, parts: Parts) -> Split | None:
        loose = self._loose_parts(parts)
        for part in loose:
            contested = union(rival.sources for rival in loose if rival is not part or part.units > 1)
            for value in self._values_among(part.sources):
                if value & contested:
                    return part, value
        return None

    def may_allow(self, replicas: int, parts: Parts, max_units: MaxUnits) -> bool:
        """Each value serves at most one unit of each replica, so the values are matched to the parts."""
        loose = self._loose_parts(parts)
        all_sources = union(part.sources for part in loose)
        lots = [
            (1 << index, max_units(part.sources & ~self._with_value) // part.amount)
            for index, part in enumerate(loose)
        ]
        for value in self._values_among(all_sources):
            units_by_part = [max_units(part.sources & value) // part.amount for part in loose]
            served_parts = union(1 << index for index, units in enumerate(units_by_part) if units)
            lots.append((served_parts, min(replicas, sum(units_by_part), max_units(all_sources & value))))
        return match_lots([replicas * part.units for part in loose], lots, self._budget) is not None
