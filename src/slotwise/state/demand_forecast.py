"""Forecasts the requests to come from those in the ledger, so that a placement leaves few units unusable.

Sums of fractions use `fsum`, so that they do not depend on the order in which claims came.
"""

from collections import Counter
from collections.abc import Mapping
from math import ceil, fsum

from slotwise.model.requests import ResourceKey, has_traits
from slotwise.state.cost_model import CostModel
from slotwise.state.device import DeviceState
from slotwise.state.fill_odds import log_odds_by_free_units
from slotwise.state.workload_histogram import ANY_MODEL, Bins, ModelFilter, PoolUse, RequestSize

_SIZE_RESOLUTION = 128  # How often a size is asked for is rounded to one part in so many.
_FILTER_RESOLUTION = 1024  # A filter that is used less than once in so many requests is left out.
_FILTERS_REMEMBERED = 1024
_MAX_STEPS_ON_A_DEVICE = 256  # The units of a device that has more are forecast in steps of several.


class DeviceModels:
    """The models of device in the fleet, each known by one sample device."""

    def __init__(self, samples: Mapping[str, DeviceState], device_counts: Mapping[str, int]) -> None:
        self.device_counts = dict(device_counts)
        self._samples = {model: samples[model] for model in device_counts}
        self._serving: dict[tuple[ResourceKey, ModelFilter], frozenset[str]] = {}
        self.max_units_per_device: dict[ResourceKey, int] = {}
        """The most units of each class and type that one device gives."""
        self.related_classes: dict[str, set[str]] = {}
        """For each class, all the classes that are offered by the devices that offer it."""
        for device in self._samples.values():
            for offer, total in zip(device.offers, device.shape.totals, strict=True):
                self.related_classes.setdefault(offer.resource_class, set()).update(device.offers_by_class)
                for resource_key in ((offer.resource_class, offer.type), (offer.resource_class, None)):
                    self.max_units_per_device[resource_key] = max(
                        self.max_units_per_device.get(resource_key, 1), total
                    )

    def serving(self, resource_key: ResourceKey, model_filter: ModelFilter = ANY_MODEL) -> frozenset[str]:
        """Return the models that offer a class and type, and that pass a filter."""
        models = self._serving.get((resource_key, model_filter))
        if models is None:
            if len(self._serving) > _FILTERS_REMEMBERED:
                self._serving = {}
            models = self._serving[resource_key, model_filter] = frozenset(
                model
                for model, device in self._samples.items()
                if _can_serve(device, resource_key, model_filter)
            )
        return models

    def in_devices(self, resource_key: ResourceKey, units: int) -> float:
        """Return how many devices some units amount to, on the model that gives most of them."""
        return (
            units / self.max_units_per_device[resource_key]
            if resource_key in self.max_units_per_device
            else 0
        )


def _can_serve(device: DeviceState, resource_key: ResourceKey, model_filter: ModelFilter) -> bool:
    resource_class, unit_type = resource_key
    return (
        any(
            unit_type in (None, device.offers[number].type)
            for number in device.offers_by_class.get(resource_class, ())
        )
        and has_traits(model_filter.traits, device.provider.traits)
        and all(device.attributes.get(name) in values for name, values in model_filter.attributes)
    )


class Forecast(CostModel):
    """What one state of the workload's histogram says of the requests to come, on some models of device."""

    def __init__(self, bins: Bins, models: DeviceModels) -> None:
        self.bins, self.models = bins, models
        self._times_by_size = {key: times for key, times in bins.items() if isinstance(key, RequestSize)}
        self._devices_in_use = self._count_devices_in_use()
        # NICs come last, since they go with other devices far more often than they are wanted for themselves.
        self.device_classes = sorted(
            models.related_classes,
            key=lambda name: (name == "SRIOV_NET_VF", -self._devices_in_use[name], name),
        )
        """The classes that devices offer, the most used first."""
        self.worth = self._rate_models()
        self._models_by_worth: dict[ResourceKey, list[str]] = {}
        self._usual_amounts: dict[str, dict[str, float]] = {}
        self._log_odds: dict[ResourceKey, list[float]] = {}

    def models_by_worth(self, resource_key: ResourceKey) -> list[str]:
        """Return the models that offer a class and type, the cheapest first."""
        if resource_key not in self.models.max_units_per_device:
            return []
        if resource_key not in self._models_by_worth:
            models = self.models.serving(resource_key)
            self._models_by_worth[resource_key] = sorted(models, key=lambda model: (self.worth[model], model))
        return self._models_by_worth[resource_key]

    def usual_pool_amounts(self, device_class: str) -> Mapping[str, float]:
        """Return how much of each pooled class usually goes with one whole device that offers a class."""
        if device_class not in self._usual_amounts:
            amounts: Counter[str] = Counter()
            for key, amount in self.bins.items():
                if (
                    isinstance(key, PoolUse)
                    and key.device_classes & self.models.related_classes[device_class]
                ):
                    amounts[key.resource_class] += amount
            devices = self._devices_in_use[device_class]
            self._usual_amounts[device_class] = {
                name: amount / devices for name, amount in amounts.items() if devices
            }
        return self._usual_amounts[device_class]

    def waste(self, resource_key: ResourceKey, free_units: int, taken_units: int) -> float:
        most_units = self.models.max_units_per_device.get(resource_key, 1)
        step = ceil(most_units / _MAX_STEPS_ON_A_DEVICE)
        log_odds = self._log_odds.get(resource_key)
        if log_odds is None:
            log_odds = log_odds_by_free_units(self._size_weights(resource_key, step), most_units // step)
            self._log_odds[resource_key] = log_odds
        free_units = min(free_units, most_units)
        return log_odds[free_units // step] - log_odds[max(free_units - taken_units, 0) // step]

    def _count_devices_in_use(self) -> dict[str, float]:
        """Return, for each class, how many of the devices that offer it the claims add up to."""
        units_by_key: Counter[ResourceKey] = Counter()
        for size, times in self._times_by_size.items():
            units_by_key[size.resource_class, size.type] += size.units * times
        return {
            name: fsum(
                self.models.in_devices(key, units) for key, units in units_by_key.items() if key[0] in related
            )
            for name, related in self.models.related_classes.items()
        }

    def _size_weights(self, resource_key: ResourceKey, step: int) -> tuple[tuple[int, int], ...]:
        """Return each number of steps that is asked of one device, the smallest first, with its weight."""
        resource_class, unit_type = resource_key
        times_by_units: Counter[int] = Counter()
        for size, times in self._times_by_size.items():
            if size.resource_class == resource_class and unit_type in (None, size.type):
                # Rounding down keeps together the sizes that exactly fill a device.
                times_by_units[max(size.units // step, 1)] += times
        total = times_by_units.total()
        weights = (
            (units, round(_SIZE_RESOLUTION * times / total))
            for units, times in sorted(times_by_units.items())
        )
        return tuple((units, weight) for units, weight in weights if weight)

    def _rate_models(self) -> dict[str, float]:
        """Return each model's worth, which rises by a quarter for each rank in load and then in rarity."""
        loads = self._load_by_model()
        commonest = max(self.models.device_counts.values(), default=0)
        scarcities = {
            model: (loads[model], (commonest // devices).bit_length())
            for model, devices in self.models.device_counts.items()
        }
        ranks = {scarcity: rank for rank, scarcity in enumerate(sorted(set(scarcities.values())))}
        return {model: 1 + ranks[scarcity] / 4 for model, scarcity in scarcities.items()}

    def _load_by_model(self) -> dict[str, float]:
        """Return the load on a device of each model, if claims were spread over all that could serve them."""
        models, all_times = self.models, sum(self._times_by_size.values())
        times_by_kind: Counter[tuple[ResourceKey, ModelFilter]] = Counter()
        units_by_kind: Counter[tuple[ResourceKey, ModelFilter]] = Counter()
        for size, times in self._times_by_size.items():
            kind = (size.resource_class, size.type), size.model_filter
            times_by_kind[kind] += times
            units_by_kind[kind] += size.units * times
        loads: dict[str, list[float]] = {model: [] for model in models.device_counts}
        for (resource_key, model_filter), units in units_by_kind.items():
            if times_by_kind[resource_key, model_filter] * _FILTER_RESOLUTION >= all_times:
                serving = models.serving(resource_key, model_filter)
                devices = sum(models.device_counts[model] for model in serving)
                for model in serving:
                    loads[model].append(models.in_devices(resource_key, units) / devices)
        return {model: fsum(model_loads) for model, model_loads in loads.items()}
