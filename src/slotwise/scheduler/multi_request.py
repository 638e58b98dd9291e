"""Places several demands at once. Every rule given here binds.

Cheap proofs that they cannot fit come first, then placing them in turn, and only then the exhaustive search.
"""

from collections.abc import Iterable, Sequence

from slotwise.model.yield_points import with_yield_points
from slotwise.scheduler.demands import Demand, all_variants, least_units, split_into_segments
from slotwise.scheduler.exhaustive_search import find_mixes
from slotwise.scheduler.filters import candidate_hosts
from slotwise.scheduler.gang_placement import GangPlacer
from slotwise.scheduler.need_totals import quota_charges
from slotwise.scheduler.placements import GangPlacements, ReplicaPlacement, hosts_left_for, occupy, regroup
from slotwise.scheduler.quota_headroom import QuotaHeadroom, binding_limits, replicas_within_quota
from slotwise.scheduler.segment_placement import SegmentPlacer, are_domains_too_few
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.host_solver import HostSolver
from slotwise.state.bitsets import union
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex


def place_together(
    index: HostIndex, demands: Sequence[Demand], headroom: QuotaHeadroom, budget: Budget
) -> GangPlacements | None:
    """Place all the demands, or return None if they do not fit.

    A limit on a type or a product is charged only for needs that are pinned to it. `within_quota` deals with
    the needs that have a choice.
    """
    if any(demand.spans_segments for demand in demands):
        return _place_segments(index, demands, headroom, budget)
    merged, merged_positions = _merge_equal_demands(demands)
    headroom = headroom and binding_limits(merged, headroom)
    if len(merged) == 1 and len(merged[0].variants) == 1 and not headroom:
        placements = place_one_variant(index, merged[0], budget)
        placed = [placements] if placements else None
    else:
        placed = _place_several(index, merged, headroom, budget)
    if placed is None or len(merged) == len(demands):
        return placed
    unassigned = [iter(placements) for placements in placed]
    return [
        [next(unassigned[position]) for _ in range(demand.replicas)]
        for demand, position in zip(demands, merged_positions, strict=True)
    ]


def place_one_variant(
    index: HostIndex, demand: Demand, budget: Budget, variant: int = 0
) -> list[ReplicaPlacement]:
    """Place all of a demand's replicas as one variant, whatever the quota. Return none if they do not fit."""
    placer = _placer_type(demand)(index, demand.variants[variant], budget, demand.hosts)
    placements = placer.place(demand.replicas, demand.existing_hosts) or []
    if variant:
        return [placement._replace(variant=variant) for placement in with_yield_points(placements)]
    return placements


def _placer_type(demand: Demand) -> type[SegmentPlacer] | type[GangPlacer]:
    return SegmentPlacer if demand.spans_segments else GangPlacer


def _place_segments(
    index: HostIndex, demands: Sequence[Demand], headroom: QuotaHeadroom, budget: Budget
) -> GangPlacements | None:
    """Place demands of which some have several segments: whole if that works, and else segment by segment."""
    placers = [
        (demand, SegmentPlacer(index, variant, budget, demand.hosts))
        for demand in demands
        if demand.spans_segments
        for variant in demand.variants
    ]
    if all(placer.keeps_all_rules for _, placer in placers):
        if len(placers) == len(demands) == 1 and not binding_limits(demands, headroom):
            placements = place_one_variant(index, demands[0], budget)
            return [placements] if placements else None
        if placed := _place_in_turn(index.copy(), demands, range(len(demands)), headroom, budget):
            return placed
    for demand, placer in placers:
        if len(demand.variants) == 1:
            count = placer.count_replicas(demand.replicas)
            if count.exact and count.fits < demand.replicas:
                return None
    if are_domains_too_few(index, demands, budget):
        return None
    placed = place_together(index, split_into_segments(demands), headroom, budget)
    return placed and regroup(placed, demands)


def _merge_equal_demands(demands: Sequence[Demand]) -> tuple[list[Demand], list[int]]:
    """Merge demands that differ only in their replicas, and say at which position each has ended up.

    A demand with rules on hosts stays by itself, since those bind only its own replicas.
    """
    merged: list[Demand] = []
    positions = []
    for demand in demands:
        twins = (
            position
            for position, earlier in enumerate(merged)
            if (earlier.variants, earlier.hosts) == (demand.variants, demand.hosts)
        )
        position = None if demand.variants[0].hosts.rules else next(twins, None)
        if position is None:
            position = len(merged)
            merged.append(demand)
        else:
            twin = merged[position]
            merged[position] = demand._replace(
                replicas=demand.replicas + twin.replicas,
                existing_hosts=demand.existing_hosts + twin.existing_hosts,
            )
        positions.append(position)
    return merged, positions


def _place_several(
    index: HostIndex, demands: list[Demand], headroom: QuotaHeadroom, budget: Budget
) -> GangPlacements | None:
    candidates = [
        union(candidate_hosts(index, variant) for variant in demand.variants) & demand.hosts
        for demand in demands
    ]
    all_candidates = union(candidates)
    for resource, units in least_units(demands).items():
        if index.quantities.total((*resource, index_keys.ON_HOST), all_candidates) < units:
            return None
    budget.spend(index.all_hosts.bit_count())  # This pays for the copies of the index.
    narrowest_first = sorted(range(len(demands)), key=lambda position: candidates[position].bit_count())
    if placed := _place_in_turn(index.copy(), demands, narrowest_first, headroom, budget):
        return placed
    if not all(_may_fit_alone(index, demand, headroom, budget) for demand in demands):
        return None
    widest_first = narrowest_first[::-1]
    if len(demands) > 1 and (placed := _place_in_turn(index.copy(), demands, widest_first, headroom, budget)):
        return placed
    return _place_exhaustively(index, demands, headroom, budget)


def _may_fit_alone(index: HostIndex, demand: Demand, headroom: QuotaHeadroom, budget: Budget) -> bool:
    """Return whether a demand could fit by itself, if its variants did not compete for units."""
    if len(demand.variants) == 1:
        return bool(place_one_variant(index, demand, budget))
    unplaced = demand.replicas
    for variant in demand.variants:
        if allowed := replicas_within_quota(variant, unplaced, headroom):
            count = GangPlacer(index, variant, budget, demand.hosts).count_replicas(allowed)
            unplaced -= count.fits if count.exact else allowed
    return unplaced == 0


def _place_in_turn(
    scratch: HostIndex,
    demands: Sequence[Demand],
    order: Iterable[int],
    headroom: QuotaHeadroom,
    budget: Budget,
) -> GangPlacements | None:
    """Place the demands one after another, each with its best variants first. Failure proves nothing.

    A demand that has several segments gets one variant for each.
    """
    placed: GangPlacements = [[] for _ in demands]
    for position in order:
        demand = demands[position]
        for variant, request in enumerate(demand.variants):
            count = replicas_within_quota(request, demand.replicas - len(placed[position]), headroom)
            hosts = hosts_left_for(scratch, demand, demands, placed, budget)
            if count and variant < len(demand.variants) - 1:
                count = _placer_type(demand)(scratch, request, budget, hosts).count_replicas(count).fits
            elif variant == len(demand.variants) - 1 and len(placed[position]) + count < demand.replicas:
                return None  # The last variant must take all that are left.
            if not count:
                continue
            placements = place_one_variant(
                scratch, demand._replace(replicas=count, hosts=hosts), budget, variant
            )
            placed[position] += placements
            occupy(scratch, placements, budget)
            charges = quota_charges(request.needs.values())
            headroom = {
                resource: units_left - len(placements) * charges[resource]
                for resource, units_left in headroom.items()
            }
        if len(placed[position]) < demand.replicas:
            return None
    return placed


def _place_exhaustively(
    index: HostIndex, demands: list[Demand], headroom: QuotaHeadroom, budget: Budget
) -> GangPlacements | None:
    solver = HostSolver(all_variants(demands), index.forecast, budget)
    mixes = find_mixes(index, solver, demands, headroom)
    if mixes is None:
        if not solver.is_exact:
            raise OutOfBudget
        return None
    columns = [
        (position, variant)
        for position, demand in enumerate(demands)
        for variant in range(len(demand.variants))
    ]
    placed: GangPlacements = [[] for _ in demands]
    for host, mix in mixes:
        replica_columns = (column for column, count in zip(columns, mix, strict=True) for _ in range(count))
        for (position, variant), allocations in zip(replica_columns, solver.allocate(host, mix), strict=True):
            placed[position].append(ReplicaPlacement(host.name, allocations, variant))
    return placed
