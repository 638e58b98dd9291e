"""Serves gangs in turn, each with as many replicas as fit beside those before it."""

from itertools import chain

from slotwise.model.answers import Capacity
from slotwise.scheduler.capacity import capacity
from slotwise.scheduler.demand_building import GangRequest, required_demands
from slotwise.scheduler.fit_checks import find_placement
from slotwise.scheduler.placements import occupy
from slotwise.scheduler.quota_headroom import NO_LIMIT, QuotaHeadroom
from slotwise.solver.budget import Budget
from slotwise.state.index.host_index import HostIndex


class IncrementalCapacity:
    """A growing list of gangs that are known to fit together, and the capacity that they leave.

    A served gang keeps its number of replicas, but not its hosts: it may be placed anew to make room for a
    later one. `placing_steps` bounds each search that places what is already known to fit.
    """

    def __init__(self, index: HostIndex, headroom: QuotaHeadroom, placing_steps: int) -> None:
        self.served: list[GangRequest] = []
        """The gangs so far, each cut down to the replicas that it got."""
        self._index, self._headroom, self._placing_steps = index, headroom, placing_steps
        self._occupied_index, self._placed_count = index, 0  # It is copied before it is first changed.

    @property
    def served_replicas(self) -> int:
        return sum(gang.request.replicas for gang in self.served)

    def capacity_for(self, gang: GangRequest, budget: Budget) -> Capacity:
        """Count how many of a gang's replicas fit beside all that has been served."""
        (demand,) = required_demands(self._index, [gang])
        known_to_fit = 0
        is_bound_to_served = demand.host_rules and any(other.gang_id == gang.gang_id for other in self.served)
        # Counting beside one placement of the others is quick, and mostly settles it.
        if not (self._headroom or is_bound_to_served):
            with budget.limit_to_fraction(2):
                beside_others = capacity(self._index_with_served(), demand, NO_LIMIT, budget)
            if not self.served:
                return beside_others
            known_to_fit = beside_others.fits
        served = required_demands(self._index, self.served)
        return capacity(
            self._index, demand, self._headroom, budget, alongside=served, known_to_fit=known_to_fit
        )

    def serve(self, gang: GangRequest, budget: Budget) -> Capacity:
        """Add as many of a gang's replicas as fit, and return how many that is."""
        count = self.capacity_for(gang, budget)
        if count.fits:
            self.served.append(gang.with_replicas(count.fits))
        return count

    def _index_with_served(self) -> HostIndex:
        """Return the hosts, with some placement of all that has been served."""
        for gang in self.served[self._placed_count :]:
            if self._occupied_index is self._index:
                self._occupied_index = self._index.copy()
            self._placed_count += 1
            budget = Budget(self._placing_steps)
            placed = find_placement(self._occupied_index, [gang], NO_LIMIT, budget)
            if placed is None:  # The earlier gangs must give way, so all are placed again.
                self._occupied_index = self._index.copy()
                placed = find_placement(
                    self._occupied_index, self.served[: self._placed_count], NO_LIMIT, budget
                )
            occupy(self._occupied_index, chain(*placed or ()), budget)
        return self._occupied_index
