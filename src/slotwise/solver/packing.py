"""Decides exactly whether devices can serve some demands. It knows nothing of rules or replicas.

A *demand* is a number of units, each of which may come from any of a set of sources. If sources never
competed, this would be a bipartite matching. But the offers of one device do compete, for its mode and its
cells. So the packer first chooses a *partition* of each device: a mode, and how many units of each offer to
cut from it. Those units no longer compete, and a matching shares them out.

Devices are partitioned one after another. All that matters to the devices that follow is the *tally*: how
many units have been cut so far for each set of demands. The search remembers tallies, so equal devices are
never tried in another order. Demands that share no device are packed apart.

For example, each of two cards has four cells. It gives a small unit in any cell, or a large one in cells 0-1
or 2-3. Its best partitions are 4 small, 2 small and 1 large, or 2 large. Sources 0 and 2 are the small
offers, and sources 1 and 3 the large ones:

>>> from slotwise.solver.budget import Budget
>>> from slotwise.solver.supply import Source
>>> def card(name):
...     return [Source(name, units=4, size=1, starts=0b1111), Source(name, units=2, size=2, starts=0b0101)]
>>> packer = Packer(Stock(card("a") + card("b"), Budget(10_000)))
>>> small, large = 0b0101, 0b1010

Three large units leave two cells. So two small ones fit beside them and three do not, although eight small
ones would fit alone:

>>> packer.fits({small: 2, large: 3}), packer.fits({small: 3, large: 3}), packer.fits({small: 8})
(True, False, True)
>>> packer.draws({small: 2, large: 3})[large]
[Draw(source=1, amount=1, slots=(2,)), Draw(source=3, amount=2, slots=(0, 2))]
"""

from collections.abc import Generator, Sequence
from itertools import islice
from operator import add, ge, mul
from typing import NamedTuple

from slotwise.solver.budget import run_recursive_search
from slotwise.solver.matching import match_lots
from slotwise.solver.supply import Lot, Partition, Stock
from slotwise.state.bitsets import lowest, members, merge_overlapping, union

Demands = dict[int, int]  # The units that are wanted from each set of sources.
_Tally = tuple[int, ...]  # The units of each kind, where lots that the same demands accept are one kind.
_Progress = tuple[int, _Tally]  # The index of the next place to partition, and the tally so far.


class Draw(NamedTuple):
    """Units that are taken from one source. Those of a pool have no `slots`."""

    source: int
    amount: int
    slots: tuple[int, ...]


DrawsByDemand = dict[int, list[Draw]]  # It has the same keys as the `Demands` that it serves.


class Packer:
    """Packs demands into one stock, and remembers its answers."""

    def __init__(self, stock: Stock) -> None:
        self.stock = stock
        self._packings: dict[frozenset[tuple[int, int]], DrawsByDemand | None] = {}

    def fits(self, demands: Demands) -> bool:
        return all(map(self._pack, self._split_independent(demands)))

    def draws(self, demands: Demands) -> DrawsByDemand:
        """Return the units that serve each demand. The demands must fit."""
        draws: DrawsByDemand = {}
        for competing_demands in self._split_independent(demands):
            draws |= self._pack(competing_demands) or {}
        return draws

    def _split_independent(self, demands: Demands) -> list[Demands]:
        """Split demands into groups that share no place."""
        clusters = merge_overlapping(map(self.stock.with_competitors, demands))
        self.stock.budget.spend(len(clusters) * len(demands) // 8)
        return [
            {sources: units for sources, units in demands.items() if sources & cluster}
            for cluster in clusters
        ]

    def _pack(self, demands: Demands) -> DrawsByDemand | None:
        key = frozenset(demands.items())
        if key not in self._packings:
            self._packings[key] = _find_packing(self.stock, demands)
        return self._packings[key]


def _find_packing(stock: Stock, demands: Demands) -> DrawsByDemand | None:
    """Partition each place, and then match the lots to the demands."""
    if any(stock.max_units(sources) < units for sources, units in demands.items()):
        return None
    wanted, partitions_by_place = list(demands.values()), stock.partitions_by_place(demands)
    if all(len(partitions) == 1 for partitions in partitions_by_place):
        lots: Sequence[Lot] | None = [lot for (partition,) in partitions_by_place for lot in partition]
    else:
        lots = _PartitionSearch(stock, demands, partitions_by_place).find_lots()
    if not lots:
        return None
    assigned = match_lots(wanted, [(lot.demands, lot.units) for lot in lots], stock.budget)
    if not assigned:
        return None
    unused_slots = [members(lot.starts) for lot in lots]
    return {
        sources: [
            Draw(lowest(lots[lot].sources & sources), amount, tuple(islice(unused_slots[lot], amount)))
            for lot, amount in sorted(amounts_by_lot.items())
        ]
        for sources, amounts_by_lot in zip(demands, assigned, strict=True)
    }


class _PartitionSearch:
    """Chooses a partition for each place, depth first.

    It prunes by weighing. Whatever weights the demands are given, the units cut so far and the heaviest
    partitions of the places to come must together weigh as much as all that is wanted.
    """

    def __init__(self, stock: Stock, demands: Demands, partitions_by_place: list[list[Partition]]) -> None:
        self._budget, self._partitions_by_place = stock.budget, partitions_by_place
        self._wanted = wanted = list(demands.values())
        all_partitions = [partition for partitions in partitions_by_place for partition in partitions]
        self._kinds = sorted({lot.demands for partition in all_partitions for lot in partition})
        self._useful_units = [sum(wanted[demand] for demand in members(kind)) for kind in self._kinds]
        weightings = _demand_weightings(stock, demands)
        self._steps_per_tally = 2 + len(weightings) * (4 + len(self._kinds)) // 4
        self._budget.spend(self._steps_per_tally * len(all_partitions))
        # A unit weighs as much as the heaviest demand that accepts it.
        self._kind_weightings = [
            [max(weights[demand] for demand in members(kind)) for kind in self._kinds]
            for weights in weightings
        ]
        self._wanted_weights = [sum(map(mul, weights, wanted)) for weights in weightings]
        self._tallies_by_place = [list(map(self._tally, partitions)) for partitions in partitions_by_place]
        self._weights_to_come = self._sum_heaviest_from_each_place()

    def find_lots(self) -> Partition | None:
        """Return lots that can be had together and that serve every demand, if there are any."""
        # First suppose that each place could give its most units to any demand that it could serve at all.
        optimistic_lots = [
            (
                union(lot.demands for partition in partitions for lot in partition),
                max(sum(lot.units for lot in partition) for partition in partitions),
            )
            for partitions in self._partitions_by_place
        ]
        if not match_lots(self._wanted, optimistic_lots, self._budget):
            return None
        return run_recursive_search(self._partition_rest, (0, (0,) * len(self._kinds)), {})

    def _partition_rest(
        self, progress: _Progress
    ) -> Generator[_Progress, Partition | None, Partition | None]:
        """Return the lots that the remaining places add to a tally, or None if they cannot add enough."""
        place, tally = progress
        self._budget.spend(self._steps_per_tally)
        weights = self._weigh(tally)
        if not all(map(ge, map(add, weights, self._weights_to_come[place]), self._wanted_weights)):
            return None
        if all(map(ge, weights, self._wanted_weights)):
            lots_so_far = list(zip(self._kinds, tally, strict=True))
            if match_lots(self._wanted, lots_so_far, self._budget):
                return ()
        if place == len(self._partitions_by_place):
            return None
        next_tallies = [
            tuple(map(min, map(add, tally, added), self._useful_units))
            for added in self._tallies_by_place[place]
        ]
        self._budget.spend(3 * len(next_tallies))
        scarcities = self._kind_weightings[0]
        most_useful_first = sorted(
            range(len(next_tallies)), key=lambda index: -sum(map(mul, next_tallies[index], scarcities))
        )
        for index in most_useful_first:
            later_lots = yield place + 1, next_tallies[index]
            if later_lots is not None:
                return self._partitions_by_place[place][index] + later_lots
        return None

    def _sum_heaviest_from_each_place(self) -> list[list[int]]:
        """Return, for each place and for the end, the most weight that the places from there on could add."""
        sums = [[0] * len(self._kind_weightings)]
        for tallies in reversed(self._tallies_by_place):
            heaviest = map(max, zip(*map(self._weigh, tallies), strict=True))
            sums.append(list(map(add, sums[-1], heaviest)))
        return sums[::-1]

    def _tally(self, partition: Partition) -> _Tally:
        units_by_kind = dict.fromkeys(self._kinds, 0)
        for lot in partition:
            units_by_kind[lot.demands] += lot.units
        return tuple(map(min, units_by_kind.values(), self._useful_units))

    def _weigh(self, tally: _Tally) -> list[int]:
        """Return a tally's weight under each weighting."""
        return [sum(map(mul, weights, tally)) for weights in self._kind_weightings]


def _demand_weightings(stock: Stock, demands: Demands) -> list[list[int]]:
    """Return several ways to weigh the demands: by scarcity, by size, equally, and each one alone."""
    by_scarcity = [2**20 // stock.max_units(sources) + 1 for sources in demands]
    by_size = [min(stock.sources[source].size for source in members(sources)) for sources in demands]
    one_at_a_time = [[int(sources == chosen) for sources in demands] for chosen in demands]
    return [by_scarcity, by_size, [1] * len(demands), *one_at_a_time]
