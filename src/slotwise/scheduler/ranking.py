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

from collections.abc import Iterator
from itertools import accumulate
from operator import or_
from typing import NamedTuple, cast

from slotwise.model.requests import Need, Request
from slotwise.scheduler.need_totals import free_units_key
from slotwise.solver.compiled_request import units_from_one_device
from slotwise.state.host import HostState
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex

_MAX_POOL_NEEDS = 4  # Only so many of a request's needs are checked for stranding devices.
_MAX_MODELS = 32  # Models that are dearer than the cheapest so many rank alike.
_MAX_SPARE_DEVICES = 3  # NUMA nodes that would keep this many devices, or more, rank alike.


class _PackingOrder(NamedTuple):
    """The criteria for hosts whose best devices are equally good. Those that the request harms come last."""

    harmed_hosts: int
    first_criteria: list[int]
    """All hosts go by these."""
    criteria_if_unharmed: list[int]


class HostRanking:
    """The order of hosts for one request, on one state of the index.

    The lead class is the class of device that matters most to the request: its own, or else the one that it
    could strand. The lead need is its need of that class, or else its first.
    """

    def __init__(self, index: HostIndex, request: Request) -> None:
        self._index, self._request, self._forecast = index, request, index.forecast
        need_names = {need.resource_class: name for name, need in reversed(request.needs.items())}
        device_classes = self._forecast.device_classes
        asked_classes = filter(need_names.__contains__, device_classes)
        self._lead_class = next(asked_classes, device_classes[0] if device_classes else "")
        self._device_need_name = need_names.get(self._lead_class)  # It is None if no device is asked for.
        self._lead_need = request.needs[self._device_need_name or next(iter(request.needs))]
        self._lead_resource = self._lead_class, self._lead_need.type
        self._free_devices_key = self._lead_class, None, index_keys.FREE_SHARE
        self._packing_order: _PackingOrder | None = None  # Many requests never need it.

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
            yield from index.in_order(hosts, self._emptiest_first())
            return
        for tier in self._tiers_by_waste(hosts):
            if tier.bit_count() == 1:
                yield from index.walk(tier)
                continue
            self._packing_order = self._packing_order or self._find_packing_order()
            harmed_hosts, first_criteria, criteria_if_unharmed = self._packing_order
            harmed = tier & harmed_hosts
            yield from index.in_order(tier ^ harmed, first_criteria + criteria_if_unharmed)
            if harmed:
                yield from index.in_order(harmed, first_criteria + self._most_of_scarcest_first())

    def _find_packing_order(self) -> _PackingOrder:
        harmed_hosts, helped_hosts = self._stranding_effect()
        return _PackingOrder(
            harmed_hosts,
            [self._index.all_hosts ^ helped_hosts, *self._cheapest_models_first()],
            self._tightest_node_first() + self._fullest_first(),
        )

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

    def _stranding_effect(self) -> tuple[int, int]:
        """Return the hosts that the request harms and those that it helps, by the pools that it takes.

        Each free device is owed the cores, memory and the like that usually go with one. A request that takes
        more harms the hosts that have none to spare. One that takes less helps those that are short.
        """
        if not (pool_needs := self._pool_needs()):
            return 0, 0
        index, models = self._index, self._forecast.models
        related_classes = models.related_classes[self._lead_class]
        devices_taken = sum(
            [
                models.in_devices((need.resource_class, need.type), need.count)
                for need in self._request.needs.values()
                if need.resource_class in related_classes
            ]
        )
        harmed_hosts = helped_hosts = 0
        for need, owed_per_device in pool_needs:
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
        return harmed_hosts, helped_hosts

    def _pool_needs(self) -> list[tuple[Need, float]]:
        """Return the needs of pools that go with the lead class, each with what is usual for one device."""
        usual = self._forecast.usual_pool_amounts(self._lead_class) if self._lead_class else {}
        needs = self._request.needs.values()
        return [(need, usual[need.resource_class]) for need in needs if need.resource_class in usual][
            :_MAX_POOL_NEEDS
        ]

    def _most_of_scarcest_first(self) -> list[int]:
        """Order hosts by the pool of which the request takes most, compared with what is usual."""
        need, _ = max(self._pool_needs(), key=lambda pair: pair[0].count / pair[1])
        return self._index.most_first(free_units_key(need))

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

    def _fullest_first(self) -> list[int]:
        digits = self._index.quantities.digits
        tie_breaks = () if self._device_need_name else digits(free_units_key(self._lead_need))
        return [*digits(self._free_devices_key), *tie_breaks]

    def _emptiest_first(self) -> list[int]:
        most_first = self._index.most_first
        return most_first(free_units_key(self._lead_need)) + most_first(self._free_devices_key)
