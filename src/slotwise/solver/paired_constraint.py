"""The rule `paired`, as a constraint on one replica's parts.

`constraints` says what values and fixed and loose parts are, and `paired_sides` what a bundle is.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from slotwise.solver.constraints import Bundles, Constraint, MaxUnits, Split
from slotwise.solver.need_parts import NeedPart, Parts
from slotwise.solver.packing import Packer
from slotwise.solver.paired_sides import PairedSide
from slotwise.state.bitsets import union


class _SideTally(NamedTuple):
    """Where the units of one side of a `paired` rule stand."""

    units_per_bundle: int
    fixed_units: Counter[int]
    """How many units are fixed at each value."""
    loose: list[NeedPart]
    sources_with_value: int

    @property
    def fewest_bundles(self) -> int:
        """The bundles that it takes to hold the units that are sure to have a value."""
        sure = [part for part in self.loose if not part.sources & ~self.sources_with_value]
        return -(-(self.fixed_units.total() + sum(part.units for part in sure)) // self.units_per_bundle)

    @property
    def most_bundles(self) -> int:
        """The bundles that it would fill if every unit that can have a value had one."""
        return (self.fixed_units.total() + sum(part.units for part in self.loose)) // self.units_per_bundle

    def units_short_of(self, bundles_by_value: Mapping[int, int]) -> Counter[int]:
        """Return how many more units it takes to fill so many bundles, at the values where it takes any."""
        units = {value: bundles * self.units_per_bundle for value, bundles in bundles_by_value.items()}
        return Counter(units) - self.fixed_units


class PairedConstraint(Constraint):
    """At each value, the units of two sides make up whole bundles."""

    def __init__(
        self, sides: Sequence[PairedSide], value_by_source: Mapping[int, Hashable], packer: Packer
    ) -> None:
        super().__init__((need for side in sides for need in side.needs), value_by_source, packer)
        self._sides = sides

    def narrow(self, parts: Parts) -> Parts | None:
        tallies = [self._tally(parts, side) for side in self._sides]
        begun = _begun_bundles(tallies)
        fewest_bundles = max(begun.total(), *(tally.fewest_bundles for tally in tallies))
        if any(tally.most_bundles < fewest_bundles for tally in tallies):
            return None
        first_room, second_room = map(self._room_for_bundles, tallies)
        room = first_room & second_room
        if begun - room:
            return None
        narrowed = [part for part in parts if not any(part in tally.loose for tally in tallies)]
        for tally in tallies:
            missing = tally.units_short_of(begun)
            if missing and len(tally.loose) == 1:  # Only this part can complete the bundles.
                (part,) = tally.loose
                narrowed += (part.within(value)._replace(units=units) for value, units in missing.items())
                narrowed.append(part._replace(units=part.units - missing.total()))
            else:
                allowed = union(tally.units_short_of(room)) | ~self._with_value
                narrowed += (part.within(allowed) for part in tally.loose)
        return tuple(narrowed)

    def next_split(self, parts: Parts) -> Split | None:
        tallies = [self._tally(parts, side) for side in self._sides]
        begun = _begun_bundles(tallies)
        for tally in tallies:  # A bundle is completed before another is begun.
            for value in tally.units_short_of(begun):
                return next(part for part in tally.loose if part.sources & value), value
        loose = self._loose_parts(parts)
        return (loose[0], next(self._values_among(loose[0].sources))) if loose else None

    def may_allow(self, replicas: int, parts: Parts, max_units: MaxUnits) -> bool:
        """A value has no more bundles than its scarcer side has units for."""
        parts_by_side = [[part for part in parts if part.need in side.needs] for side in self._sides]
        sources_by_side = [union(part.sources for part in side_parts) for side_parts in parts_by_side]
        amounts = [min(part.amount for part in side_parts) for side_parts in parts_by_side]
        sides = list(zip(self._sides, parts_by_side, sources_by_side, amounts, strict=True))
        bundle_size = sum(side.units_per_bundle for side in self._sides)
        bundles = 0
        for value in self._values_among(sources_by_side[0]):
            bounds = [max_units(union(sources_by_side) & value) // bundle_size]
            for side, side_parts, sources, amount in sides:
                wanted_units = sum(part.units for part in side_parts if part.sources & value)
                bounds.append(max_units(sources & value) // amount // side.units_per_bundle)
                bounds.append(replicas * (wanted_units // side.units_per_bundle))
            bundles += min(bounds)
        return all(
            bundles * side.units_per_bundle + max_units(sources & ~self._with_value) // amount
            >= replicas * sum(part.units for part in side_parts)
            for side, side_parts, sources, amount in sides
        )

    def bundles_of(self, parts: Parts) -> Bundles | None:
        bundle, counts = [], set()
        for side in self._sides:
            side_parts = [part for part in self._covered_parts(parts) if part.need in side.needs]
            if len(side_parts) != 1 or side_parts[0].units % side.units_per_bundle:
                return None
            bundle.append(side_parts[0]._replace(units=side.units_per_bundle))
            counts.add(side_parts[0].units // side.units_per_bundle)
        return Bundles(bundle, counts.pop()) if len(counts) == 1 else None

    def _tally(self, parts: Parts, side: PairedSide) -> _SideTally:
        tally = _SideTally(side.units_per_bundle, Counter(), [], self._with_value)
        for part in parts:
            if part.need in side.needs and part.sources & self._with_value:
                if value := self._fixed_value(part):
                    tally.fixed_units[value] += part.units
                else:
                    tally.loose.append(part)
        return tally

    def _room_for_bundles(self, tally: _SideTally) -> Counter[int]:
        """Return the most bundles that one side could fill at each value."""
        units = tally.fixed_units.copy()
        for part in tally.loose:
            units.update(dict.fromkeys(self._values_among(part.sources), part.units))
        return Counter({value: count // tally.units_per_bundle for value, count in units.items()})


def _begun_bundles(tallies: Iterable[_SideTally]) -> Counter[int]:
    """Return how many bundles it takes to hold the units that are fixed at each value."""
    bundles: Counter[int] = Counter()
    for tally in tallies:
        for value, units in tally.fixed_units.items():
            bundles[value] = max(bundles[value], -(-units // tally.units_per_bundle))
    return bundles
