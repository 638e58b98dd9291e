"""Decides exactly whether whole cores can serve some needs of threads, where the cores differ in size.

Where all cores have one size, a need is rounded up to a multiple of it, and then threads can be counted like
anything else. With several sizes that is not enough, since what a need wastes depends on which it gets.

For example, a pool has two cores of two threads and one core of one. Its five threads serve needs of three
and two, but not needs of three, one and one:

>>> free = {0: {2: 2, 1: 1}}
>>> def pack(*threads):
...     return pack_cores(free, [CoreDemand(0b1, count) for count in threads], Budget(10_000))
>>> pack(3, 2)
[{(0, 2): 1, (0, 1): 1}, {(0, 2): 1}]
>>> print(pack(3, 1, 1))
None
"""

from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from itertools import accumulate
from operator import mul, sub
from typing import NamedTuple

from slotwise.solver.budget import Budget, run_recursive_search
from slotwise.state.bitsets import members, merge_overlapping, union
from slotwise.state.pools import PoolState

FreeCores = Mapping[int, Mapping[int, int]]  # For each pool's number, how many cores of each size are free.
CoreCounts = dict[tuple[int, int], int]  # A number of cores for each pool and size.
_Tally = tuple[int, ...]  # A number of cores for each kind.
_Progress = tuple[int, _Tally]  # The position of the next demand, and the cores that are left.


class CoreDemand(NamedTuple):
    """One replica's need for `threads`, from any in a mask of `pools`. If it `is_exact`, it takes no more."""

    pools: int
    threads: int
    is_exact: bool = False


class _CoreKind(NamedTuple):
    """Cores that no demand can tell apart: they have one size, and the same masks of pools accept them."""

    size: int
    accepted_by: frozenset[int]


class _Bound(NamedTuple):
    """The cores that are left, each with its kind's weight, must weigh what a position has `needed`."""

    weights: list[int]
    needed: list[int]


def free_cores_by_size(pool: PoolState) -> Mapping[int, int]:
    return Counter(map(len, pool.free_cores)) if pool.cores else {1: pool.free}


def pack_cores(free: FreeCores, demands: Sequence[CoreDemand], budget: Budget) -> list[CoreCounts] | None:
    """Return the cores of each demand, or None if there are too few. Lower pools are used up first."""
    cores_by_position: dict[int, CoreCounts] = {}
    narrowest_first = sorted(enumerate(demands), key=lambda item: item[1].pools.bit_count())
    for pools in merge_overlapping({demand.pools for demand in demands}):
        competing = {position: demand for position, demand in narrowest_first if demand.pools & pools}
        search = _CoreSearch({pool: free[pool] for pool in members(pools)}, [*competing.values()], budget)
        if (packed := search.run()) is None:
            return None
        cores_by_position.update(zip(competing, packed, strict=True))
    return [cores_by_position[position] for position in range(len(demands))]


class _CoreSearch:
    """Serves one demand after another, depth first.

    It prunes by two sums for each set of pools: the demands to come need so many threads there, and so many
    cores even of the largest size. With cores of one thread or two, that leaves hardly anything to search.
    """

    def __init__(self, free: FreeCores, demands: Sequence[CoreDemand], budget: Budget) -> None:
        self._demands, self._budget = demands, budget
        masks = {demand.pools for demand in demands}
        self._free_by_kind: dict[_CoreKind, dict[int, int]] = {}
        for pool, counts_by_size in free.items():
            accepted_by = frozenset(mask for mask in masks if mask >> pool & 1)
            for size, count in counts_by_size.items():
                self._free_by_kind.setdefault(_CoreKind(size, accepted_by), {})[pool] = count
        self._kinds = sorted(self._free_by_kind, key=lambda kind: -kind.size)
        self._sizes = [kind.size for kind in self._kinds]
        self._largest = max(self._sizes, default=1)
        self._bounds = [bound for pools in masks | {union(masks)} for bound in self._bounds_within(pools)]

    def run(self) -> list[CoreCounts] | None:
        free = tuple(sum(self._free_by_kind[kind].values()) for kind in self._kinds)
        tallies = run_recursive_search(self._serve_rest, (0, free), {})
        return None if tallies is None else list(map(self._take_from_pools, tallies))

    def _bounds_within(self, pools: int) -> Iterator[_Bound]:
        self._budget.spend(len(self._demands))
        threads = [0 if demand.pools & ~pools else demand.threads for demand in self._demands]
        sizes = [
            kind.size if any(not mask & ~pools for mask in kind.accepted_by) else 0 for kind in self._kinds
        ]
        largest = max([1, *sizes])
        yield _Bound(sizes, _sums_from_each(threads))
        yield _Bound(
            [min(size, 1) for size in sizes], _sums_from_each([-(-count // largest) for count in threads])
        )

    def _serve_rest(
        self, progress: _Progress
    ) -> Generator[_Progress, list[_Tally] | None, list[_Tally] | None]:
        position, left = progress
        self._budget.spend(10 + len(left) * len(self._bounds) // 2)
        if position == len(self._demands):
            return []
        if any(sum(map(mul, left, weights)) < needed[position] for weights, needed in self._bounds):
            return None
        for tally in self._ways_to_serve(self._demands[position], left):
            later_tallies = yield position + 1, tuple(map(sub, left, tally))
            if later_tallies is not None:
                return [tally, *later_tallies]
        return None

    def _ways_to_serve(self, demand: CoreDemand, left: _Tally) -> Iterator[_Tally]:
        """Yield the sets of cores that serve a demand and have none to spare, the least wasteful first."""
        for surplus in range(1 if demand.is_exact else self._largest):
            usable = [
                count if kind.size > surplus and demand.pools in kind.accepted_by else 0
                for kind, count in zip(self._kinds, left, strict=True)
            ]
            yield from self._ways_to_make(demand.threads + surplus, usable, self._sizes)

    def _ways_to_make(self, threads: int, counts: Sequence[int], sizes: Sequence[int]) -> Iterator[_Tally]:
        """Yield the ways to make exactly so many threads, with the most of the first kind first."""
        self._budget.spend(2 + len(counts))
        if not counts:
            yield ()
            return
        threads_of_later_kinds = sum(map(mul, counts[1:], sizes[1:]))
        for count in range(min(counts[0], threads // sizes[0]), -1, -1):
            if (missing := threads - count * sizes[0]) > threads_of_later_kinds:
                return
            for later_counts in self._ways_to_make(missing, counts[1:], sizes[1:]):
                yield count, *later_counts

    def _take_from_pools(self, tally: _Tally) -> CoreCounts:
        taken: CoreCounts = {}
        for kind, wanted in zip(self._kinds, tally, strict=True):
            free_by_pool = self._free_by_kind[kind]
            for pool, free in free_by_pool.items():
                if count := min(wanted, free):
                    taken[pool, kind.size] = count
                    free_by_pool[pool] -= count
                    wanted -= count
        return taken


def _sums_from_each(numbers: Sequence[int]) -> list[int]:
    return list(accumulate(reversed(numbers)))[::-1]
