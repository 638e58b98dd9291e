"""Holds the search to whole cores, on a host whose cores differ in size.

The packer counts only threads there, which bounds what fits. `core_packing` then has the last word.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from slotwise.solver.budget import Budget
from slotwise.solver.compiled_request import CompiledNeed
from slotwise.solver.core_packing import CoreCounts, CoreDemand, free_cores_by_size, pack_cores
from slotwise.solver.draws_to_allocations import Pick
from slotwise.solver.matching_offers import Origin
from slotwise.solver.search import Cohorts
from slotwise.state.host import HostState


class MixedCores:
    """The cores of one search. `needs` are those of `PCPU`, by number, and `origins` has each source's."""

    def __init__(
        self, host: HostState, needs: Mapping[int, CompiledNeed], origins: Sequence[Origin], budget: Budget
    ) -> None:
        self._needs, self._origins, self._budget = needs, origins, budget
        pools = {origin for need in needs.values() for origin in need.origins}
        self._free = {
            source: free_cores_by_size(host.pools[origin[0]])
            for source, origin in enumerate(origins)
            if origin in pools
        }
        self._packings: dict[tuple[CoreDemand, ...], list[CoreCounts] | None] = {}

    def fits(self, cohorts: Cohorts) -> bool:
        return self._pack(cohorts) is not None

    def with_whole_cores(self, cohorts: Cohorts, picks_by_replica: list[list[Pick]]) -> list[list[Pick]]:
        """Return the picks of some cohorts that fit, with amounts of `PCPU` that whole cores add up to."""
        packed = iter(self._pack(cohorts) or ())
        parts_by_replica = (cohort.parts for cohort in cohorts for _ in range(cohort.replicas))
        corrected = []
        for parts, picks in zip(parts_by_replica, picks_by_replica, strict=True):
            threads: Counter[tuple[str, Origin]] = Counter()
            for need in (self._needs[part.need] for part in parts if part.need in self._needs):
                for (source, size), count in next(packed).items():
                    threads[need.name, self._origins[source]] += size * count
            names = {name for name, _ in threads}
            corrected.append(
                [pick for pick in picks if pick.need not in names]
                + [Pick(name, origin, amount, ()) for (name, origin), amount in threads.items()]
            )
        return corrected

    def _pack(self, cohorts: Cohorts) -> list[CoreCounts] | None:
        """Pack a demand for each replica and need. The search never cuts a pooled need into several parts."""
        demands = tuple(
            CoreDemand(part.sources, need.count, need.is_exact)
            for cohort in cohorts
            for _ in range(cohort.replicas)
            for part in cohort.parts
            if (need := self._needs.get(part.need))
        )
        self._budget.spend(len(demands))
        if demands not in self._packings:
            self._packings[demands] = pack_cores(self._free, demands, self._budget)
        return self._packings[demands]
