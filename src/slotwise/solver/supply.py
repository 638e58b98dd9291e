"""The free units that a search draws on, and the ways in which one device can be partitioned."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from slotwise.solver.budget import Budget
from slotwise.solver.tilings import Tile, Tiling, best_tilings
from slotwise.state import device_cells
from slotwise.state.bitsets import mask_of, members, union


class Source(NamedTuple):
    """The free units of one offer of a device, or of a pool."""

    place: Hashable
    """What it competes for with other sources. The offers of one device have the same place."""
    units: int
    mode: str = ""
    size: int = 1
    starts: int = 0
    """The mask of the slots at which a unit could start."""


class Lot(NamedTuple):
    """Interchangeable units of one place, which can all be had at once."""

    demands: int
    """The mask of the demands that accept them."""
    units: int
    sources: int
    """The mask of the sources as any of which a unit may be taken."""
    starts: int


Partition = tuple[Lot, ...]  # One way to use a place: lots that can all be had together.


class Stock:
    """All the sources of one search. A set of them is a mask, in which a better source has a lower bit."""

    def __init__(self, sources: Sequence[Source], budget: Budget) -> None:
        self.sources, self.budget = sources, budget
        sources_by_place: dict[Hashable, int] = {}
        for index, source in enumerate(sources):
            sources_by_place[source.place] = sources_by_place.get(source.place, 0) | 1 << index
        self._sources_of_same_place = [sources_by_place[source.place] for source in sources]
        self._max_units: dict[int, int] = {}
        self._tilings: dict[tuple[tuple[Tile, ...], tuple[int, ...]], list[Tiling]] = {}

    def split_by_place(self, sources: int) -> list[int]:
        """Cut a set of sources into one set for each place, the best first."""
        places = []
        while sources:
            best_source = (sources & -sources).bit_length() - 1
            places.append(sources & self._sources_of_same_place[best_source])
            sources ^= places[-1]
        self.budget.spend(len(places))
        return places

    def with_competitors(self, sources: int) -> int:
        """Return these sources and all others that share a place with one of them."""
        self.budget.spend(sources.bit_count())
        return union(self._sources_of_same_place[index] for index in members(sources))

    def max_units(self, sources: int) -> int:
        """Return an upper bound on the units that some sources can give together."""
        units = self._max_units.get(sources)
        if units is None:
            units = self._max_units[sources] = sum(
                map(self._max_units_of_place, self.split_by_place(sources))
            )
        return units

    def partitions_by_place(self, demands: Mapping[int, int]) -> list[list[Partition]]:
        """Return the best partitions of each place that could serve some units from some sets of sources."""
        wanted, demands_by_source = list(demands.values()), [0] * len(self.sources)
        for demand, sources in enumerate(demands):
            self.budget.spend(sources.bit_count())
            for source in members(sources):
                demands_by_source[source] |= 1 << demand
        places = self.split_by_place(union(demands))
        return [self._partitions(place, demands_by_source, wanted) for place in places]

    def _partitions(
        self, place: int, demands_by_source: Sequence[int], wanted: Sequence[int]
    ) -> list[Partition]:
        """Return the ways to use one place's sources that no other way in the same mode beats.

        `demands_by_source` has the mask of the demands that accept each source, and `wanted` their units.
        """
        partitions: list[Partition] = []
        for indexes in self._group_by_mode(place):
            first = self.sources[indexes[0]]
            if len(indexes) == 1 and first.size == 1:
                partitions.append(
                    (Lot(demands_by_source[indexes[0]], first.units, 1 << indexes[0], first.starts),)
                )
            elif all(self.sources[index].size == 1 for index in indexes):
                partitions.append(self._partition_single_cells(indexes, demands_by_source))
            else:
                partitions += self._partition_by_tiling(indexes, demands_by_source, wanted)
        return partitions

    def _group_by_mode(self, place: int) -> Iterable[list[int]]:
        indexes_by_mode: dict[str, list[int]] = {}
        for index in members(place):
            indexes_by_mode.setdefault(self.sources[index].mode, []).append(index)
        return indexes_by_mode.values()

    def _max_units_of_place(self, place: int) -> int:
        if place.bit_count() == 1:
            return self.sources[place.bit_length() - 1].units
        most = 0
        for indexes in self._group_by_mode(place):
            sources = [self.sources[index] for index in indexes]
            free_cells = union(
                device_cells.cells_covered(source.starts, source.size) for source in sources
            ).bit_count()
            units_by_cells = free_cells // min(source.size for source in sources)
            most = max(most, min(units_by_cells, sum(source.units for source in sources)))
        return most

    def _partition_single_cells(self, indexes: list[int], demands_by_source: Sequence[int]) -> Partition:
        """Group the slots by the sources that offer them. Units of one cell never get in each other's way."""
        slots_by_sources = {0: union(self.sources[index].starts for index in indexes)}
        for index in indexes:
            self.budget.spend(len(slots_by_sources))
            offered = self.sources[index].starts
            refined = {}
            for sources, slots in slots_by_sources.items():
                if slots & offered:
                    refined[sources | 1 << index] = slots & offered
                if slots & ~offered:
                    refined[sources] = slots & ~offered
            slots_by_sources = refined
        lots = []
        for sources in sorted(slots_by_sources, key=int.bit_count):
            slots = slots_by_sources[sources]
            demands = union(demands_by_source[index] for index in members(sources))
            lots.append(Lot(demands, slots.bit_count(), sources, slots))
        return tuple(lots)

    def _partition_by_tiling(
        self, indexes: list[int], demands_by_source: Sequence[int], wanted: Sequence[int]
    ) -> list[Partition]:
        """Return a partition for each best tiling. Sources that serve the same demands are one kind."""
        kinds = sorted({demands_by_source[index] for index in indexes})
        max_units = self.max_units(mask_of(indexes))
        useful_units = tuple(
            min(sum(wanted[demand] for demand in members(kind)), max_units) for kind in kinds
        )
        tiles = tuple(
            Tile(self.sources[index].size, self.sources[index].starts, kinds.index(demands_by_source[index]))
            for index in indexes
        )
        if (tiles, useful_units) not in self._tilings:  # Equal cards are tiled once.
            self._tilings[tiles, useful_units] = best_tilings(tiles, useful_units, self.budget)
        tilings = self._tilings[tiles, useful_units]
        self.budget.spend(10 + 2 * len(indexes) * len(tilings))
        return [
            tuple(
                Lot(demands_by_source[index], starts.bit_count(), 1 << index, starts)
                for index, starts in zip(indexes, tiling, strict=True)
                if starts
            )
            for tiling in tilings
        ]
