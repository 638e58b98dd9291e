"""Places demands within a project's quota, where needs may have a choice of limited names.

A name is a type or a product. `type_quotas` explains how a need is split among names, and `core_quotas` how
one of `PCPU` is split by the threads that it gets.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from slotwise.model.requests import Request, ResourceKey
from slotwise.scheduler.core_quotas import THREADS, is_thread_limit_tight, pin_forced_threads, thread_splits
from slotwise.scheduler.demands import Demand, least_units, split_into_segments
from slotwise.scheduler.gang_placement import GangPlacer
from slotwise.scheduler.multi_request import place_one_variant, place_together
from slotwise.scheduler.need_totals import quota_charges
from slotwise.scheduler.placements import (
    GangPlacements,
    ReplicaPlacement,
    hosts_left_for,
    hosts_of_gang,
    occupy,
    quota_usage,
    regroup,
)
from slotwise.scheduler.quota_headroom import (
    QuotaHeadroom,
    exceeded_limits,
    headroom_after,
    replicas_within_quota,
)
from slotwise.scheduler.type_quotas import is_any_class_short, pin_forced_names, splits_of, tight_limits
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.index.host_index import HostIndex

_SPLITS_PER_SEARCH = (16, 256)  # The exhaustive search is tried with few splits, and then with many.
# That search gets one part in so many of the budget. It grows so fast that more hardly ever decides it.
_BUDGET_PARTS_FOR_SPLITS = 8


class _Split(NamedTuple):
    """A request whose needs are split among names, and the position of the variant that it was made from."""

    variant: int
    request: Request


def place_within_quota(
    index: HostIndex, demands: Sequence[Demand], headroom: QuotaHeadroom, budget: Budget
) -> GangPlacements | None:
    """Place all the demands, or return None if they do not fit. Raise `OutOfBudget` if that is unknown."""
    if not all(demand.variants for demand in demands):
        return None
    if not headroom:
        return place_together(index, demands, headroom, budget)
    demands = pin_forced_charges(index, demands, headroom)
    if exceeded_limits(least_units(demands, quota_charges), headroom):
        return None
    tight = tight_limits(index, demands, headroom)
    if tight and is_any_class_short(index, demands, tight, headroom):
        return None
    if is_thread_limit_tight(index, demands, headroom):
        tight.append(THREADS)
    # This obeys the limits only where a need's charge is known, so it can refute, and is often right.
    placed = place_together(index, demands, headroom, budget)
    if placed is None or not (tight and exceeded_limits(quota_usage(index, chain(*placed)), headroom)):
        return placed
    pieces = split_into_segments(demands)
    placed = _place_splits_in_turn(index.copy(), pieces, tight, headroom, budget)
    if not placed and sum(demand.replicas for demand in demands) > 1:  # For one, every split has been tried.
        with budget.limit_to_fraction(_BUDGET_PARTS_FOR_SPLITS):
            placed = _place_splits_together(index, pieces, tight, headroom, budget)
    return placed and regroup(placed, demands)


def pin_forced_charges(
    index: HostIndex, demands: Sequence[Demand], headroom: QuotaHeadroom
) -> Sequence[Demand]:
    """Write into the needs what they will be charged wherever they go."""
    return pin_forced_threads(index, pin_forced_names(index, demands, headroom), headroom)


def _all_splits(
    index: HostIndex, request: Request, tight: list[ResourceKey], headroom: QuotaHeadroom, budget: Budget
) -> Iterator[Request]:
    """Yield the forms of one replica whose charge under the tight limits is known, and within them."""
    tight_names = [resource for resource in tight if resource != THREADS]
    for split in thread_splits(index, request) if THREADS in tight else [request]:
        budget.spend(5 * len(split.needs))
        yield from splits_of(index, split, tight_names, headroom, budget)


def _place_splits_in_turn(
    scratch: HostIndex,
    demands: Sequence[Demand],
    tight: list[ResourceKey],
    headroom: QuotaHeadroom,
    budget: Budget,
) -> GangPlacements | None:
    """Again and again, give as many replicas as fit the first split that the headroom still allows."""
    placed: GangPlacements = [[] for _ in demands]
    gang_ids = [demand.gang_id for demand in demands]

    def place_first_split(demand: Demand, wanted: int) -> list[ReplicaPlacement]:
        gang_hosts = hosts_of_gang(demand.gang_id, gang_ids, placed)
        hosts = hosts_left_for(scratch, demand, demands, placed, budget)
        for variant, request in enumerate(demand.variants):
            for split in _all_splits(scratch, request, tight, headroom, budget):
                allowed = replicas_within_quota(split, wanted, headroom)
                count = GangPlacer(scratch, split, budget, hosts).count_replicas(allowed)
                if count.fits:
                    part = Demand(
                        (split,), count.fits, demand.gang_id, hosts, (*demand.existing_hosts, *gang_hosts)
                    )
                    placements = place_one_variant(scratch, part, budget)
                    return [placement._replace(variant=variant) for placement in placements]
                if not count.exact:
                    raise OutOfBudget
        return []

    for demand, placements in zip(demands, placed, strict=True):
        while len(placements) < demand.replicas:
            added = place_first_split(demand, demand.replicas - len(placements))
            if not added:
                return None
            placements += added
            occupy(scratch, added, budget)
            headroom = headroom_after(headroom, quota_usage(scratch, added))
    return placed


def _place_splits_together(
    index: HostIndex,
    demands: Sequence[Demand],
    tight: list[ResourceKey],
    headroom: QuotaHeadroom,
    budget: Budget,
) -> GangPlacements | None:
    """Search exhaustively, with each split as a variant of its demand."""

    def usable_splits(demand: Demand) -> Iterator[_Split]:
        """Yield the splits of which at least one replica fits."""
        for variant, request in enumerate(demand.variants):
            for split in _all_splits(index, request, tight, headroom, budget):
                if place_one_variant(index, demand._replace(variants=(split,), replicas=1), budget):
                    yield _Split(variant, split)

    untried_splits = [usable_splits(demand) for demand in demands]
    splits_by_demand: list[list[_Split]] = [[] for _ in demands]
    for total_splits in _SPLITS_PER_SEARCH:
        splits_per_demand = max(total_splits // len(demands), 1)
        for splits, untried in zip(splits_by_demand, untried_splits, strict=True):
            splits += islice(untried, splits_per_demand - len(splits))
        if not all(splits_by_demand):
            return None
        split_demands = [
            demand._replace(variants=tuple(split.request for split in splits))
            for demand, splits in zip(demands, splits_by_demand, strict=True)
        ]
        if placed := place_together(index, split_demands, headroom, budget):
            return [
                [placement._replace(variant=splits[placement.variant].variant) for placement in placements]
                for placements, splits in zip(placed, splits_by_demand, strict=True)
            ]
        if all(len(splits) < splits_per_demand for splits in splits_by_demand):  # No split was left out.
            return None
    raise OutOfBudget
