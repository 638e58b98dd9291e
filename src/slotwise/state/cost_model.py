"""The interface by which the solver learns what taking a unit now costs the requests to come."""

from collections.abc import Mapping

from slotwise.model.requests import ResourceKey


class CostModel:
    """A model that knows nothing of the requests to come. `demand_forecast.Forecast` does."""

    worth: Mapping[str, float] = {}
    """How much each model of device is worth keeping free. It is 1 for any that is not listed."""

    def waste(self, resource_key: ResourceKey, free_units: int, taken_units: int) -> float:
        """Return how much less likely a device is to be used up, once some of its free units are taken."""
        return 0


NEUTRAL_COSTS = CostModel()
