"""Binds the `PCPU` that Placement's callers allocate on reported nodes to whole cores.

An amount stays as it was written. If it is part of a core, the rest of that core shows as reserved.
"""

from collections.abc import Mapping

from slotwise.model.hosts import PCPU
from slotwise.model.placement import PlacementError
from slotwise.model.records.allocations import Allocation, ReplicaAllocations
from slotwise.model.records.consumers import Consumer
from slotwise.openstack.placement.commands.binding import BUDGET_STEPS, capacity_exceeded_error
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.core_binding import bind_cores
from slotwise.state.device import Holding
from slotwise.state.fleet import Fleet
from slotwise.state.placement_view import ResourceProvider

_Unbound = dict[str, Allocation]  # The allocations on one node that still lack cores, by consumer.


def with_cores(
    fleet: Fleet,
    shares: Mapping[str, ReplicaAllocations],
    old_consumers: Mapping[str, Consumer],
    nodes: Mapping[str, ResourceProvider],
) -> Mapping[str, ReplicaAllocations]:
    """Return each consumer's new allocations, with threads for those of `PCPU`.

    Threads stay with an amount that the write repeats, or passes to another consumer such as a migration.
    """
    replaced = [consumer for consumer in old_consumers.values() if not consumer.request]
    bound: dict[tuple[str, str], Allocation] = {}  # By consumer and provider.
    unbound_by_node: dict[str, _Unbound] = {}
    for uuid, share in shares.items():
        for allocation in share:
            if allocation.resource_class == PCPU and not allocation.footprint:
                unbound_by_node.setdefault(allocation.provider, {})[uuid] = allocation
    if not unbound_by_node:
        return shares
    for provider, unbound in unbound_by_node.items():
        for uuid, allocation in _passed_on(provider, unbound, replaced).items():
            bound[uuid, provider] = allocation
            del unbound[uuid]
    released_by_host, budget = fleet.holdings_by_host(replaced), Budget(BUDGET_STEPS)
    for provider, unbound in unbound_by_node.items():
        if not (unbound and nodes[provider].record.cores):
            continue
        host = fleet.host_of(provider)
        staying = [
            Holding(uuid, unit) for (uuid, _), unit in bound.items() if unit.provider in host.providers
        ]
        host = host.with_holdings_removed(released_by_host.get(host.name, ())).with_holdings_added(staying)
        try:
            solved = bind_cores(host, [tuple(unbound.values())], budget, is_exact=False)
        except OutOfBudget:
            raise PlacementError(503, "The search for free cores ran out of budget. Ask for less.") from None
        if solved is None:
            raise capacity_exceeded_error(nodes[provider], PCPU)
        bound.update(((uuid, provider), unit) for uuid, unit in zip(unbound, solved[0], strict=True))
    return {
        uuid: tuple(
            bound.get((uuid, unit.provider), unit) if unit.resource_class == PCPU else unit for unit in share
        )
        for uuid, share in shares.items()
    }


def _passed_on(provider: str, unbound: _Unbound, replaced: list[Consumer]) -> dict[str, Allocation]:
    """Match released allocations on a node to equal amounts, each first with the consumer that had it."""
    spare = {
        consumer.uuid: allocation
        for consumer in replaced
        for allocation in consumer.allocations
        if (allocation.provider, allocation.resource_class) == (provider, PCPU)
    }
    passed: dict[str, Allocation] = {}
    for only_to_giver in (True, False):
        for taker, wanted in unbound.items():
            givers = spare.keys() & {taker} if only_to_giver else spare
            giver = next((giver for giver in givers if spare[giver].amount == wanted.amount), None)
            if giver is not None and taker not in passed:
                passed[taker] = spare.pop(giver)
    return passed
