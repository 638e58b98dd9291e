"""Answers every question of the form "how many replicas fit?"."""

from collections.abc import Sequence

from slotwise.model import limits
from slotwise.model.answers import Capacity
from slotwise.model.segments import replica_step
from slotwise.scheduler.demands import Demand
from slotwise.scheduler.gang_placement import GangPlacer
from slotwise.scheduler.need_totals import total_units
from slotwise.scheduler.quota_headroom import NO_LIMIT, QuotaHeadroom
from slotwise.scheduler.rails import is_aligned, place_aligned, without_alignment
from slotwise.scheduler.segment_placement import SegmentPlacer
from slotwise.solver.bisection import find_largest
from slotwise.solver.budget import Budget
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex


def capacity(
    index: HostIndex,
    demand: Demand,
    headroom: QuotaHeadroom,
    budget: Budget,
    *,
    alongside: Sequence[Demand] = (),
    known_to_fit: int = 0,
) -> Capacity:
    """Count how many of a demand's replicas fit within the quota, together with all of `alongside`.

    The count is always one that fits. It is `exact` unless the budget ran out before more were ruled out.
    A lone demand with no alternatives, rails or quota is counted host by host. Any other is found by
    bisection, in which each step searches for a whole placement. One with segments is counted in whole ones.
    """
    if known_to_fit == demand.replicas:
        return Capacity(known_to_fit, exact=True)
    upper_bound, is_bound_proved = _bound_by_free_units(index, demand, headroom), True
    if not headroom and (alongside or is_aligned(demand)):
        with budget.limit_to_fraction(2):
            looser = capacity(index, demand if alongside else without_alignment(demand), NO_LIMIT, budget)
        upper_bound, is_bound_proved = max(looser.fits, known_to_fit), looser.exact
    elif not headroom and len(demand.variants) == 1:
        if not demand.spans_segments:
            return GangPlacer(index, demand.variants[0], budget, demand.hosts).count_replicas(demand.replicas)
        placer = SegmentPlacer(index, demand.variants[0], budget, demand.hosts)
        counted = placer.count_replicas(demand.replicas)
        if placer.keeps_all_rules:
            return counted
        upper_bound, is_bound_proved = counted.fits, counted.exact
    step = replica_step(demand.host_rules) if demand.spans_segments else 1

    def can_place(multiple: int) -> bool:
        demands = [*alongside, demand._replace(replicas=multiple * step)]
        return place_aligned(index, demands, headroom, budget) is not None

    # No claim has more replicas than the limit, so no larger placement is searched for.
    largest_multiple = min(upper_bound, limits.REPLICAS) // step
    multiple, is_largest = find_largest(known_to_fit // step, largest_multiple, can_place, budget)
    is_capped = multiple == largest_multiple < upper_bound // step
    return Capacity(multiple * step, exact=is_bound_proved and is_largest and not is_capped)


def _bound_by_free_units(index: HostIndex, demand: Demand, headroom: QuotaHeadroom) -> int:
    """Bound the replicas by the fleet's free units and the quota, as if the variants did not compete."""
    bound = 0
    for variant in demand.variants:
        replicas = demand.replicas
        for resource, units in total_units(variant.needs.values()).items():
            free = index.quantities.total((*resource, index_keys.ON_HOST), index.all_hosts)
            replicas = min(replicas, min(free, headroom.get(resource, free)) // units)
        bound += replicas
    return min(bound, demand.replicas)
