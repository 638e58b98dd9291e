"""Ranks a host's offers and pools, so that taking the first leaves the most for later requests."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from slotwise.model.requests import Request
from slotwise.solver.budget import Budget
from slotwise.solver.compiled_request import CompiledNeed, units_from_one_device
from slotwise.solver.fabric_partitions import free_partitions
from slotwise.solver.matching_offers import Origin
from slotwise.solver.slot_choice import best_start
from slotwise.state.cost_model import CostModel
from slotwise.state.host import HostState

Rank = tuple[object, ...]  # A sort key: the lower is the better to take.


class NodeOrder(NamedTuple):
    """What the ranks of a host's offers leave for those of its pools to go by."""

    preferred_node: int | None
    """The NUMA node that the tightest need will try first."""
    free_on_node: dict[int | None, int]


def rank_origins(
    host: HostState, needs: Sequence[tuple[Request, CompiledNeed]], cost_model: CostModel, budget: Budget
) -> dict[Origin, Rank]:
    """Rank the origins of some needs, which come tightest first, each for the first need that has it."""
    on_devices = [(request, need) for request, need in needs if not need.is_pooled]
    ranks, node_order = rank_offers(host, on_devices, cost_model, budget)
    return ranks | rank_pools(host, [need for _, need in needs if need.is_pooled], node_order)


def rank_offers(
    host: HostState, needs: Iterable[tuple[Request, CompiledNeed]], cost_model: CostModel, budget: Budget
) -> tuple[dict[Origin, Rank], NodeOrder]:
    """Rank the origins of needs that are served by devices. It reads nothing of the host's pools."""
    ranker = _OfferRanker(host, cost_model)
    budget.spend(2 * len(host.devices))
    ranks: dict[Origin, Rank] = {}
    for request, need in needs:
        units_per_device = units_from_one_device(request, need.name)
        for index, offer_number in need.origins:
            assert offer_number is not None
            if (index, offer_number) not in ranks:
                budget.spend(4 + host.devices[index].shape.ranking_steps)
                ranks[index, offer_number] = ranker.rank(index, offer_number, need, units_per_device)
        if ranker.preferred_node is None and need.origins:
            index, _ = min(need.origins, key=ranks.__getitem__)
            ranker.preferred_node = host.devices[index].provider.numa
    return ranks, NodeOrder(ranker.preferred_node, ranker.free_on_node)


def rank_pools(host: HostState, needs: Iterable[CompiledNeed], node_order: NodeOrder) -> dict[Origin, Rank]:
    """Rank the origins of pooled needs."""
    preferred_node, free_on_node = node_order
    ranks: dict[Origin, Rank] = {}
    for need in needs:
        for origin in need.origins:
            if origin not in ranks:
                pool = host.pools[origin[0]]
                ranks[origin] = (
                    True,  # Pools come after offers.
                    pool.free < need.count,
                    pool.numa != preferred_node,
                    free_on_node.get(pool.numa, 0),
                    pool.free,
                )
        if preferred_node is None and need.origins:
            index, _ = min(need.origins, key=ranks.__getitem__)
            preferred_node = host.pools[index].numa
    return ranks


class _OfferRanker:
    """Builds the ranks on one host. Fuller nodes and switches come first, so that emptier ones stay whole."""

    def __init__(self, host: HostState, cost_model: CostModel) -> None:
        self._host, self._cost_model = host, cost_model
        self.preferred_node: int | None = None
        # Both are in thousandths of a device, so that their sums are exact.
        self.free_on_node: dict[int | None, int] = {}
        self._free_on_switch: dict[str | None, int] = {}
        # For each GPU, the partitions of Fabric Manager that taking it would break, the largest first.
        self._broken_sizes: list[tuple[int, ...]] = [()] * len(host.devices)
        self._broken_partitions: list[tuple[tuple[int, ...], ...]] = [()] * len(host.devices)
        for partition in free_partitions(host) if host.shape.partitions else ():
            for index in partition:
                self._broken_sizes[index] += (len(partition),)
                self._broken_partitions[index] += (partition,)
        for device in host.devices:
            if free := int(1000 * device.occupancy.free_share):
                numa, switch = device.provider.numa, device.attributes.get("pcie_switch")
                worth = cost_model.worth.get(device.shape.model, 1)
                self.free_on_node[numa] = self.free_on_node.get(numa, 0) + int(free * worth)
                self._free_on_switch[switch] = self._free_on_switch.get(switch, 0) + free

    def rank(self, index: int, offer_number: int, need: CompiledNeed, units_per_device: int) -> Rank:
        device, cost_model = self._host.devices[index], self._cost_model
        occupancy, numa = device.occupancy, device.provider.numa
        free = occupancy.free[offer_number]
        return (
            False,  # Offers come before pools.
            free < units_per_device,
            cost_model.waste(need.resource_key, free, units_per_device)
            if free >= units_per_device > 1
            else 0,
            self._broken_sizes[index],
            device.is_idle,
            best_start(occupancy, offer_number, 0).loss * cost_model.worth.get(device.shape.model, 1),
            occupancy.free_share,
            numa is None,
            self.preferred_node is not None and numa != self.preferred_node,
            self._broken_partitions[index],  # This keeps the replicas of one claim side by side.
            self.free_on_node.get(numa, 0),
            numa,
            self._free_on_switch.get(device.attributes.get("pcie_switch"), 0),
        )
