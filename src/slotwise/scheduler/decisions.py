"""Decides where requests go: it finds the best placement, or says why there is none."""

from collections.abc import Sequence
from typing import NamedTuple

from slotwise.model import limits
from slotwise.model.errors import BadInput, Undecided
from slotwise.model.fabrics import Levels, compact_levels
from slotwise.model.requests import Need, Rule
from slotwise.model.yield_points import with_yield_points
from slotwise.scheduler.alternatives import prefer_first_choices
from slotwise.scheduler.compaction.gangs import CompactGangs, make_compact
from slotwise.scheduler.compaction.rank_order import in_fabric_order
from slotwise.scheduler.demand_building import GangRequest, Preference, all_rules, demands_of, preferences_of
from slotwise.scheduler.demands import Demand
from slotwise.scheduler.locality import improve_locality
from slotwise.scheduler.own_hosts import keep_to_own_hosts
from slotwise.scheduler.placements import GangPlacements, ReplicaPlacement
from slotwise.scheduler.quota_headroom import NO_LIMIT, QuotaHeadroom
from slotwise.scheduler.rails import on_placed_rails, place_aligned
from slotwise.scheduler.refusals.shortfalls import explain_refusal
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.host_solver import STEPS_TO_ALLOCATE
from slotwise.state.index.host_index import HostIndex

# These budgets are in steps, of which a core takes about two million a second.
QUICK_STEPS = 60_000
THOROUGH_STEPS = 20_000_000
# The search for the least span has a budget of its own, which lets it place a large gang a few times over.
_COMPACTION_STEPS, _COMPACTION_STEPS_PER_UNIT, _MOST_COMPACTION_STEPS = 2_000_000, 200, 12_000_000


class Grant(NamedTuple):
    """What one gang gets."""

    placements: list[ReplicaPlacement]
    relaxed_rules: tuple[Rule, ...]
    """The preferred rules that were dropped to make it fit."""
    borrows_kept_units: bool = False
    is_least_span: bool | None = None
    """Whether it is proved that no placement adds fewer domains.

    It is None if the gang need not be compact.
    """


def place(
    index: HostIndex,
    gangs: Sequence[GangRequest],
    headroom: QuotaHeadroom = NO_LIMIT,
    steps: int = THOROUGH_STEPS,
) -> list[Grant]:
    """Return a grant for every gang, or raise `NoFit`, `OverQuota` or `Undecided`."""
    if (grants := try_to_place(index, gangs, headroom, steps)) is not None:
        return grants
    try:
        raise explain_refusal(index, gangs, headroom, steps, must_be_sure=steps < THOROUGH_STEPS)
    except OutOfBudget:
        raise _undecided() from None


def try_to_place(
    index: HostIndex, gangs: Sequence[GangRequest], headroom: QuotaHeadroom, steps: int
) -> list[Grant] | None:
    """Return a grant for every gang, or None if they do not fit. It may raise `Undecided`.

    It places them without their preferred rules, then restores as many of those as it can, moves replicas
    to better alternatives, then into the fewest domains, and last brings each replica's units close together.
    With fewer steps than `THOROUGH_STEPS`, any doubt about a rule or an alternative is `Undecided`, since the
    caller can ask again with more.
    """
    budget, must_be_sure = Budget(steps), steps < THOROUGH_STEPS
    dropped = preferences_of(gangs)
    demands = demands_of(index, gangs, dropped)
    try:
        if (placed := place_aligned(index, demands, headroom, budget)) is None:
            return None
    except OutOfBudget:
        raise _undecided() from None
    if dropped:
        placed, demands, dropped = _restore_preferences(
            index, gangs, headroom, placed, demands, budget, must_be_sure
        )
    if any(placement.variant for placements in placed for placement in placements):
        placed, is_best = prefer_first_choices(index, demands, headroom, placed, budget)
        if must_be_sure and not is_best:
            raise _undecided()
    if (dedicated_hosts := index.dedicated_hosts) and any(
        demand.hosts & dedicated_hosts for demand in demands
    ):
        try:
            with budget.limit_to_fraction(2):
                placed, demands = keep_to_own_hosts(index, demands, headroom, placed, budget)
        except OutOfBudget:
            if must_be_sure:
                raise _undecided() from None
    levels_by_gang = {
        gang.gang_id: levels for gang in gangs if (levels := compact_levels(gang.request, index.levels))
    }
    is_least_by_gang: dict[int, bool] = {}
    if levels_by_gang:
        placed, demands, is_least_by_gang = _compact(index, demands, levels_by_gang, headroom, placed, steps)
    placed = improve_locality(index, on_placed_rails(index, demands, placed), headroom, placed)
    grants = []
    for gang, demand, placements in zip(gangs, demands, placed, strict=True):
        if gang.gang_id in levels_by_gang:
            placements = in_fabric_order(index, demand, levels_by_gang[gang.gang_id], placements)
        grants.append(_grant(gang, placements, dropped, is_least_by_gang.get(gang.gang_id)))
    return grants


def steps_to_allocate(index: HostIndex, gangs: Sequence[GangRequest]) -> int:
    """Return about the fewest steps in which some gangs could be placed: those that list their units."""
    large_gangs = [gang.request for gang in gangs if gang.request.replicas > 1]
    if not large_gangs:
        return 0
    most_units = index.forecast.models.max_units_per_device

    def fewest_allocations(need: Need) -> int:
        return -(-need.count // most_units.get((need.resource_class, need.type), need.count))

    return STEPS_TO_ALLOCATE * sum(
        request.replicas * min(map(fewest_allocations, (need, *need.otherwise)))
        for request in large_gangs
        for need in request.needs.values()
    )


def _restore_preferences(
    index: HostIndex,
    gangs: Sequence[GangRequest],
    headroom: QuotaHeadroom,
    placed: GangPlacements,
    demands: list[Demand],
    budget: Budget,
    must_be_sure: bool,
) -> tuple[GangPlacements, list[Demand], list[Preference]]:
    """Place the gangs again with as many preferred rules as fit. Also return those that stay dropped."""
    dropped = preferences_of(gangs)
    attempts = [[preference] for preference in dropped]
    if len(dropped) > 1:
        attempts.insert(0, dropped)  # Most often all can be restored, which one search shows.
    for restored in attempts:
        still_dropped = [preference for preference in dropped if preference not in restored]
        stricter = demands_of(index, gangs, still_dropped)
        try:
            with budget.limit_to_fraction(2):
                if dropped and (better := place_aligned(index, stricter, headroom, budget)):
                    placed, dropped, demands = better, still_dropped, stricter
        except OutOfBudget:
            if must_be_sure:
                raise _undecided() from None
    return placed, demands, dropped


def _compact(
    index: HostIndex,
    demands: Sequence[Demand],
    levels_by_gang: dict[int, Levels],
    headroom: QuotaHeadroom,
    placed: GangPlacements,
    steps: int,
) -> CompactGangs:
    """Make the gangs compact. A caller that allows few steps must ask again if those were not enough."""
    is_brief = steps < _COMPACTION_STEPS
    steps_for_units = _COMPACTION_STEPS_PER_UNIT * sum(map(count_units, placed))
    budget = Budget(
        2 * steps if is_brief else min(_COMPACTION_STEPS + steps_for_units, _MOST_COMPACTION_STEPS)
    )
    compact = make_compact(index, demands, levels_by_gang, headroom, placed, budget)
    if is_brief and budget.was_exceeded:
        raise _undecided()
    return compact


def count_units(placements: Sequence[ReplicaPlacement]) -> int:
    """Count the units that a claim would list. An amount from a pool counts as one."""
    return sum(
        [
            (allocation.footprint and len(allocation.footprint.slots)) or 1
            for placement in with_yield_points(placements)
            for allocation in placement.allocations
        ]
    )


def _grant(
    gang: GangRequest,
    placements: list[ReplicaPlacement],
    dropped: list[Preference],
    is_least_span: bool | None,
) -> Grant:
    if count_units(placements) > limits.UNITS_IN_A_CLAIM:
        raise BadInput(f"a claim holds at most {limits.UNITS_IN_A_CLAIM:,} units. Split it into several.")
    relaxed = [all_rules(gang.request)[position] for gang_id, position in dropped if gang_id == gang.gang_id]
    return Grant(placements, tuple(relaxed), is_least_span=is_least_span)


def _undecided() -> Undecided:
    return Undecided(
        "The search ran out of budget before it found a placement or ruled one out. "
        "Ask for fewer replicas, drop a rule, or narrow the hosts."
    )
