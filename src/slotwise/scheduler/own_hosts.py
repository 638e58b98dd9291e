"""Keeps a project on the hosts that are dedicated to it, where those are enough."""

from collections.abc import Sequence
from itertools import chain

from slotwise.scheduler.demands import Demand
from slotwise.scheduler.placements import GangPlacements
from slotwise.scheduler.quota_headroom import QuotaHeadroom
from slotwise.scheduler.rails import place_aligned
from slotwise.solver.budget import Budget
from slotwise.state.index.host_index import HostIndex


def keep_to_own_hosts(
    index: HostIndex,
    demands: Sequence[Demand],
    headroom: QuotaHeadroom,
    placed: GangPlacements,
    budget: Budget,
) -> tuple[GangPlacements, list[Demand]]:
    """Return placements and demands that are confined to dedicated hosts, or else those that were given.

    The ranking has tried those hosts first, but a rule may have led it away from them. No replica gives up a
    better alternative for them.
    """
    confined = [
        demand._replace(hosts=demand.hosts & index.dedicated_hosts or demand.hosts) for demand in demands
    ]
    if not any(
        index.mask_of_names(placement.host for placement in placements) & ~demand.hosts
        for demand, placements in zip(confined, placed, strict=True)
    ):
        return placed, confined
    if not any(placement.variant for placement in chain(*placed)):
        first_choices = [demand._replace(variants=demand.variants[:1]) for demand in confined]
        if on_own_hosts := place_aligned(index, first_choices, headroom, budget):
            return on_own_hosts, confined
    return placed, list(demands)
