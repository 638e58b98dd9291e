"""Orders the hosts that are tried. It leaves none out, so it never turns a fit into a refusal.

No host is visited. Each criterion is a list of bitsets from the index, and `HostIndex.in_order` puts off the
hosts in the first of them, then among equals those in the second, and so on.

Dedicated hosts come first, since only their own projects are given them to rank. Hosts with a sick or a
missing device come after the others of their kind, since a repair often takes the whole host. Within each
such set, the policy `spread` takes the emptiest host first, and `pack` goes by these criteria, in order:

1. The host has a device on which little would go to waste, such as one that is already partly used.
2. The request would not leave its free devices short of cores or memory. Better still, it eases a shortage.
3. Its free devices are of a model that few other requests depend on.
4. It has a NUMA node that the request would nearly fill.
5. It is the fullest.
"""

from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import accumulate
from operator import or_
from typing import NamedTuple, cast

from slotwise.model.requests import Request
from slotwise.scheduler.need_totals import free_units_key
from slotwise.solver.compiled_request import units_from_one_device
from slotwise.state.host import HostState
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex

_MAX_POOL_NEEDS = 4  # Only so many of a request's needs are checked for stranding devices.
_MAX_MODELS = 32  # Models that are dearer than the cheapest so many rank alike.
_MAX_SPARE_DEVICES = 3  # NUMA nodes that would keep this many devices, or more, rank alike.


class _StrandingEffect(NamedTuple):
    """How a request would change the balance between each host's free devices and its pools."""

    harmed_hosts: int
    helped_hosts: int
    scarcest_key: Hashable
    """The index's quantity of which the request takes most, compared with what is usual for a device."""


class HostRanking:
    """The order of hosts for one request, on one state of the index.

    The lead class is the class of device that matters most to the request: its own, or else the one that it
    could strand. The lead need is its need of that class, or else its first.
    """

    def __init__(self, index: HostIndex, request: Request) -> None:
        self._index, self._request, self._forecast = index, request, index.forecast
        need_names = {need.resource_class: name for name, need in reversed(request.needs.items())}
        device_classes = self._forecast.device_classes
        self._lead_class = next(
            (device_class for device_class in device_classes if device_class in need_names),
            device_classes[0] if device_classes else "",
        )
        self._device_need_name = need_names.get(self._lead_class)  # It is None if no device is asked for.
        self._lead_need = request.needs[self._device_need_name or next(iter(request.needs))]
        self._lead_resource = self._lead_class, self._lead_need.type
        self._free_devices_key = self._lead_class, None, index_keys.FREE_SHARE

    def walk(self, hosts: int) -> Iterator[HostState]:
        """Yield the hosts, the best first. The order is worked out only as far as it is read."""
        sick_hosts, own_hosts = self._index.sick_hosts, self._index.dedicated_hosts
        for by_owner in (hosts & own_hosts, hosts & ~own_hosts) if own_hosts else (hosts,):
            for tier in (by_owner & ~sick_hosts, by_owner & sick_hosts) if sick_hosts else (by_owner,):
                if tier:
                    yield from self._walk_by_policy(tier)

    def _walk_by_policy(self, hosts: int) -> Iterator[HostState]:
        index = self._index
        if self._request.policy == "spread":
            yield from index.in_order(hosts, self._emptiest_first)
            return
        for tier in self._tiers_by_waste(hosts):
            if tier.bit_count() == 1:
                yield from index.walk(tier)
                continue
            harmed_hosts, helped_hosts, scarcest_key = self._stranding_effect
            criteria = [index.all_hosts ^ helped_hosts, *self._cheapest_models_first]
            harmed = tier & harmed_hosts
            yield from index.in_order(
                tier ^ harmed, criteria + self._tightest_node_first + self._fullest_first
            )
            if harmed:
                yield from index.in_order(harmed, criteria + index.most_first(scarcest_key))

    def _tiers_by_waste(self, hosts: int) -> Iterator[int]:
        """Split hosts by the best device that each has: the one that would waste least, then the fullest."""
        if self._device_need_name:
            resource, units = (
                self._lead_resource,
                units_from_one_device(self._request, self._device_need_name),
            )
            family, waste = (index_keys.FREE_ON_DEVICE, *resource), self._forecast.waste
            device_states = sorted(
                (waste(resource, free_units, units) if units > 1 else 0, is_idle, free_units)
                for is_idle, free_units in cast(
                    "Iterator[tuple[bool, int]]", self._index.facts.values(family)
                )
                if free_units >= units and (units > 1 or not is_idle)
            )
            for _, is_idle, free_units in device_states:
                if tier := hosts & self._index.facts.hosts(family, (is_idle, free_units)):
                    yield tier
                    hosts ^= tier
        if hosts:
            yield hosts

    @cached_property
    def _stranding_effect(self) -> _StrandingEffect:
        """Find the hosts whose free devices the request would leave short of cores, memory and the like.

        Each free device is owed what usually goes with one. A request that takes more than that harms the
        hosts that have none to spare. One that takes less helps those that are short.
        """
        index, forecast, needs = self._index, self._forecast, self._request.needs.values()
        if not self._lead_class:
            return _StrandingEffect(0, 0, None)
        usual_per_device, models = forecast.usual_pool_amounts(self._lead_class), forecast.models
        devices_taken = sum(
            models.in_devices((need.resource_class, need.type), need.count)
            for need in needs
            if need.resource_class in models.related_classes[self._lead_class]
        )
        pool_needs = [need for need in needs if need.resource_class in usual_per_device][:_MAX_POOL_NEEDS]
        harmed_hosts = helped_hosts = 0
        for need in pool_needs:
            owed_per_device = usual_per_device[need.resource_class]
            excess = need.count - owed_per_device * devices_taken
            short_hosts = index.quantities.below(
                free_units_key(need),
                max(excess, 0),
                owed_per_device / index_keys.PARTS_PER_DEVICE,
                self._free_devices_key,
                index.all_hosts,
            )
            if excess > 0:
                harmed_hosts |= short_hosts
            else:
                helped_hosts |= short_hosts
        scarcest_need = max(
            pool_needs,
            key=lambda need: need.count / usual_per_device[need.resource_class],
            default=self._lead_need,
        )
        return _StrandingEffect(harmed_hosts, helped_hosts, free_units_key(scarcest_need))

    @cached_property
    def _cheapest_models_first(self) -> list[int]:
        """Order hosts by the cheapest model that they have free, and then by the dearest."""
        index, worth = self._index, self._forecast.worth
        models = self._forecast.models_by_worth(self._lead_resource) if self._device_need_name else []
        hosts_by_worth: dict[float, int] = {}
        for model in models[:_MAX_MODELS]:
            with_model = index.facts.hosts(index_keys.FREE_MODEL, model)
            hosts_by_worth[worth[model]] = hosts_by_worth.get(worth[model], 0) | with_model
        tiers = list(hosts_by_worth.values())
        with_none_so_cheap = [index.all_hosts ^ hosts for hosts in accumulate(tiers, or_)]
        return with_none_so_cheap + tiers[:0:-1]

    @cached_property
    def _tightest_node_first(self) -> list[int]:
        """Order hosts by the fewest devices that would be left on a NUMA node, so that others stay whole."""
        index, resource, count = self._index, self._lead_resource, self._lead_need.count
        if (
            index.max_numa_nodes == 1
            or not self._device_need_name
            or resource not in self._forecast.models.max_units_per_device
        ):
            return []
        units_per_device = self._forecast.models.max_units_per_device[resource]
        put_off = [index.all_hosts] * _MAX_SPARE_DEVICES
        for node_position in range(index.max_numa_nodes):
            key = (*resource, node_position)
            with_enough = index.quantities.at_least(key, count)
            for spare_devices in range(_MAX_SPARE_DEVICES):
                with_more_to_spare = index.quantities.at_least(
                    key, count + (spare_devices + 1) * units_per_device
                )
                put_off[spare_devices] ^= put_off[spare_devices] & (with_enough ^ with_more_to_spare)
        return put_off

    @cached_property
    def _fullest_first(self) -> list[int]:
        digits = self._index.quantities.digits
        tie_breaks = () if self._device_need_name else digits(free_units_key(self._lead_need))
        return [*digits(self._free_devices_key), *tie_breaks]

    @cached_property
    def _emptiest_first(self) -> list[int]:
        most_first = self._index.most_first
        return most_first(free_units_key(self._lead_need)) + most_first(self._free_devices_key)
