"""Makes each gang of a decision compact in turn, beside the earlier ones and leaving room for the later ones.

Every replica keeps the variant that it has, so a better alternative counts for more than a smaller span.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby
from typing import NamedTuple

from slotwise.model.fabrics import Levels
from slotwise.scheduler.compaction.search import SpanSearch
from slotwise.scheduler.demands import ALL_HOSTS, Demand, split_into_segments
from slotwise.scheduler.need_totals import free_units_key
from slotwise.scheduler.placements import GangPlacements, ReplicaPlacement, occupy, quota_usage, regroup
from slotwise.scheduler.quota_headroom import QuotaHeadroom, headroom_after
from slotwise.scheduler.rails import place_aligned
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.bitsets import union
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex


class CompactGangs(NamedTuple):
    placed: GangPlacements
    demands: list[Demand]
    """The demands, each confined to the domains that its gang is now in."""
    is_least_by_gang: dict[int, bool]
    """For each gang's id, whether it is proved that no placement adds fewer domains."""


def make_compact(
    index: HostIndex,
    demands: Sequence[Demand],
    levels_by_gang: Mapping[int, Levels],
    headroom: QuotaHeadroom,
    placed: GangPlacements,
    budget: Budget,
) -> CompactGangs:
    """Move the gangs that have levels into the fewest domains, as far as the budget goes."""
    compaction = _Compaction(index, demands, headroom, placed)
    is_least_by_gang = {}
    for turn, (gang_id, levels) in enumerate(levels_by_gang.items()):
        with budget.limit_to_fraction(len(levels_by_gang) - turn):
            is_least_by_gang[gang_id] = compaction.compact(gang_id, levels, budget)
    with_variants = [
        moved._replace(variant=before.variant)
        for moved, before in zip(chain(*compaction.placed), chain(*placed), strict=True)
    ]
    confined = [
        demand._replace(hosts=demand.hosts & compaction.hosts_by_gang.get(demand.gang_id, ALL_HOSTS))
        for demand in demands
    ]
    return CompactGangs(regroup([with_variants], demands), confined, is_least_by_gang)


class _Compaction:
    """The placements of a decision's demands, in parts that each have one variant."""

    def __init__(
        self, index: HostIndex, demands: Sequence[Demand], headroom: QuotaHeadroom, placed: GangPlacements
    ) -> None:
        self._parts = [
            part for pair in zip(demands, placed, strict=True) for part in _parts_by_variant(*pair)
        ]
        self.placed = regroup(placed, self._parts)
        self.hosts_by_gang: dict[int, int] = {}
        """The hosts of the leaves that each settled gang is in. Its placement no longer changes."""
        self._is_one_gang = len({demand.gang_id for demand in demands}) == 1
        self._index, self._headroom = index if self._is_one_gang else index.copy(), headroom

    def compact(self, gang_id: int, levels: Levels, budget: Budget) -> bool:
        """Settle one gang, and return whether its span is proved least. Unsettled ones may move for it."""
        unsettled = [
            position for position, part in enumerate(self._parts) if part.gang_id not in self.hosts_by_gang
        ]
        unsettled.sort(key=lambda position: self._parts[position].gang_id != gang_id)
        gang = [part for part in self._parts if part.gang_id == gang_id]
        others = [self._parts[position] for position in unsettled[len(gang) :]]
        current = [self.placed[position] for position in unsettled]

        def place(parts: Sequence[Demand]) -> GangPlacements | None:
            return place_aligned(self._index, [*parts, *others], self._headroom, budget)

        search = SpanSearch(self._index, levels, gang, current, place, budget)
        preferred = _preferred_hosts(self._index, gang, current[: len(gang)], is_alone=self._is_one_gang)
        is_least = _improve(search, preferred, budget)
        self.hosts_by_gang[gang_id] = search.hosts_in_span()
        for position, placements in zip(unsettled, search.best, strict=True):
            self.placed[position] = placements
        if others:
            settled = list(chain(*search.best[: len(gang)]))
            occupy(self._index, settled, Budget.unlimited())
            self._headroom = headroom_after(self._headroom, quota_usage(self._index, settled))
        return is_least


def _improve(search: SpanSearch, preferred: int, budget: Budget) -> bool:
    """Search for the least span, and return whether the best that was found is proved to be that."""
    try:
        with budget.limit_to_fraction(2):
            search.find_least(preferred)
    except OutOfBudget:
        with suppress(OutOfBudget):
            if not search.is_plainly_least:
                search.take_largest_domains()
        return search.is_plainly_least
    return True


def _preferred_hosts(
    index: HostIndex, gang: Sequence[Demand], placed: GangPlacements, *, is_alone: bool
) -> int:
    """Return the hosts that the ranking likes as well as those that it chose, among which a tie is broken.

    They are sound, and have the same models free. A gang on one host spans no less anywhere else. It moves
    only to spare an idle leaf, so only from an idle host, and to one that is as empty.
    """
    placements = list(chain(*placed))
    host_names = {placement.host for placement in placements}
    hosts = ~index.sick_hosts
    if len(host_names) == 1 and not gang[0].existing_hosts:
        if index[placements[0].host].holdings or not is_alone:
            return 0
        chosen = index.mask_of_names(host_names)
        for key in map(free_units_key, gang[0].variants[0].needs.values()):
            hosts &= index.quantities.at_least(key, index.quantities.total(key, chosen) or 1)
    for models in _models_by_need(index, placements).values():
        hosts &= union(index.facts.hosts(index_keys.FREE_MODEL, model) for model in models)
    return hosts | index.mask_of_names(host_names)


def _models_by_need(index: HostIndex, placements: Sequence[ReplicaPlacement]) -> dict[str, set[str]]:
    models: dict[str, set[str]] = {}
    for placement in placements:
        need_by_provider = {unit.provider: unit.need for unit in placement.allocations if unit.footprint}
        for device in index[placement.host].devices:
            if need := need_by_provider.get(device.provider.uuid):
                models.setdefault(need, set()).add(device.shape.model)
    return models


def _parts_by_variant(demand: Demand, placements: list[ReplicaPlacement]) -> Iterator[Demand]:
    """Yield a demand with one variant for each run of replicas that has that variant."""
    pieces = (
        split_into_segments([demand])
        if len({placement.variant for placement in placements}) > 1
        else [demand]
    )
    for piece, in_piece in zip(pieces, regroup([placements], pieces), strict=True):
        for variant, run in groupby(in_piece, lambda placement: placement.variant):
            yield piece._replace(variants=(demand.variants[variant],), replicas=len(list(run)))
