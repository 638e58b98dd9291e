"""Gives as many replicas as possible their first choice, then their second, and so on."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from slotwise.scheduler.capacity import capacity
from slotwise.scheduler.demands import Demand
from slotwise.scheduler.placements import GangPlacements
from slotwise.scheduler.quota_headroom import NO_LIMIT, QuotaHeadroom
from slotwise.scheduler.rails import place_aligned
from slotwise.solver.bisection import find_largest
from slotwise.solver.budget import Budget
from slotwise.state.index.host_index import HostIndex


class _DemandPart(NamedTuple):
    """Some replicas of the demand at `position`. The part's variants begin at that one's `first_variant`."""

    position: int
    first_variant: int
    demand: Demand


def prefer_first_choices(
    index: HostIndex,
    demands: Sequence[Demand],
    headroom: QuotaHeadroom,
    placed: GangPlacements,
    budget: Budget,
) -> tuple[GangPlacements, bool]:
    """Improve a placement that fits. Return the best one found, and whether it is known to be the best.

    Demand by demand and variant by variant, it finds the most replicas that can have that variant while all
    the others still fit, and fixes that number before it goes on. A demand with several segments is
    left as it is, since it was given its better variants for as many whole segments as fit.
    """
    settled: list[_DemandPart] = []

    def try_giving(position: int, variant: int, unsettled: int, replicas: int) -> bool:
        """Try to give this variant to so many of a demand's unsettled replicas, and keep what is found."""
        nonlocal placed
        demand = demands[position]
        favoured = demand._replace(variants=(demand.variants[variant],), replicas=replicas)
        rest = demand._replace(variants=demand.variants[variant:], replicas=unsettled - replicas)
        parts = [
            *settled,
            _DemandPart(position, variant, favoured),
            _DemandPart(position, variant, rest),
            *(_DemandPart(later, 0, demands[later]) for later in range(position + 1, len(demands))),
        ]
        better = _place_parts(index, parts, len(demands), headroom, budget)
        placed = better or placed
        return better is not None

    def count_with_variant(position: int, variant: int) -> int:
        return sum(placement.variant == variant for placement in placed[position])

    is_best = True
    for position, demand in enumerate(demands):
        if demand.spans_segments:
            settled.append(_DemandPart(position, 0, demand))
            continue
        unsettled = demand.replicas
        for variant, request in enumerate(demand.variants):
            only_this_variant = demand._replace(variants=(request,), replicas=unsettled)
            if (with_variant := count_with_variant(position, variant)) < unsettled:
                with budget.limit_to_fraction(2):
                    upper_bound = capacity(index, only_this_variant, NO_LIMIT, budget)
                can_give = partial(try_giving, position, variant, unsettled)
                _, is_largest = find_largest(with_variant, upper_bound.fits, can_give, budget)
                is_best &= is_largest and upper_bound.exact
                with_variant = count_with_variant(position, variant)
            settled.append(_DemandPart(position, variant, only_this_variant._replace(replicas=with_variant)))
            unsettled -= with_variant
    best_first = [
        placements if demand.spans_segments else sorted(placements, key=lambda placement: placement.variant)
        for demand, placements in zip(demands, placed, strict=True)
    ]
    return best_first, is_best


def _place_parts(
    index: HostIndex, parts: list[_DemandPart], demand_count: int, headroom: QuotaHeadroom, budget: Budget
) -> GangPlacements | None:
    """Place the parts together, and gather their replicas under the demands that they came from."""
    parts = [part for part in parts if part.demand.replicas]
    placed_parts = place_aligned(index, [part.demand for part in parts], headroom, budget)
    if placed_parts is None:
        return None
    placed: GangPlacements = [[] for _ in range(demand_count)]
    for part, placements in zip(parts, placed_parts, strict=True):
        placed[part.position] += (
            placement._replace(variant=part.first_variant + placement.variant) for placement in placements
        )
    return placed
