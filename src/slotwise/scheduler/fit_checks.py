"""Finds whether requests fit at all, without the cost of the best placement or a reason."""

from collections.abc import Sequence

from slotwise.scheduler.demand_building import GangRequest, required_demands
from slotwise.scheduler.placements import GangPlacements
from slotwise.scheduler.quota_headroom import QuotaHeadroom
from slotwise.scheduler.rails import place_aligned
from slotwise.solver.budget import Budget
from slotwise.state.index.host_index import HostIndex


def find_placement(
    index: HostIndex, gangs: Sequence[GangRequest], headroom: QuotaHeadroom, budget: Budget
) -> GangPlacements | None:
    """Return some placement of all the gangs, with no regard for preferences, or None if there is none."""
    return place_aligned(index, required_demands(index, gangs), headroom, budget) if gangs else []
