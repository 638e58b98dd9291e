"""Giving amounts on reported devices their concrete slots.

Slots stay where they are through a rewrite, a reshape, or a move to a migration's consumer: whatever the
write gives up is offered first to its own consumer, then to the others, and only the rest is solved for.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from slotwise.fleet.fleet import Fleet
from slotwise.fleet.trees import Node
from slotwise.model.placement import ConsumerWrite, PlacementError
from slotwise.model.records import Allocation, Consumer, Share
from slotwise.scheduler.exact import slots_for
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.devices import Holding
from slotwise.solver.state import HostState, groups_in_use

_STEPS = 2_000_000

_Kind = tuple[str, str | None, str]  # a device, a type and a class


def bind(
    fleet: Fleet, writes: Sequence[ConsumerWrite], old: Mapping[str, Consumer], nodes: Mapping[str, Node]
) -> dict[str, Share]:
    """By consumer. A native claim that is kept holds on to all that it has."""
    native = [own.uuid for own in writes if own.amounts and own.uuid in old and old[own.uuid].request]
    given_up = [consumer for uuid, consumer in old.items() if uuid not in native]
    shares: dict[str, list[Allocation]] = {own.uuid: [] for own in writes}
    short: dict[str, Counter[_Kind]] = {own.uuid: Counter() for own in writes if own.uuid not in native}
    for own in (own for own in writes if own.uuid in short):
        for node, classes in ((nodes[uuid], classes) for uuid, classes in own.amounts.items()):
            for name, amount in classes.items():
                if node.device:
                    short[own.uuid][node.record.uuid, node.type, name] = amount
                else:
                    shares[own.uuid].append(Allocation(name.lower(), node.uuid, name, amount))
    if any(short.values()):
        _inherit(given_up, short, shares)
        _solve(fleet, given_up, short, shares, nodes)
    return {uuid: tuple(share) for uuid, share in shares.items()}


def exceeded(node: Node, resource_class: str) -> PlacementError:
    return PlacementError(
        409,
        f"Unable to allocate inventory for '{resource_class}' on resource provider '{node.uuid}'. "
        "The requested amount would exceed the capacity.",
    )


def _inherit(
    given_up: list[Consumer], short: dict[str, Counter[_Kind]], shares: dict[str, list[Allocation]]
) -> None:
    spare = [(consumer.uuid, own) for consumer in given_up for own in consumer.allocations if own.footprint]
    for from_itself in (True, False):
        for position, (giver, own) in enumerate(spare):
            kind = (own.provider, own.type, own.resource_class)
            for taker in [giver] if from_itself else short:
                if own.footprint and (count := min(own.amount, short[taker][kind])):
                    slots = own.footprint.slots
                    shares[taker].append(_with_slots(own, slots[:count]))
                    short[taker][kind] -= count
                    own = _with_slots(own, slots[count:])
            spare[position] = giver, own


def _with_slots(allocation: Allocation, slots: tuple[int, ...]) -> Allocation:
    footprint = allocation.footprint and replace(allocation.footprint, slots=slots)
    return replace(allocation, amount=len(slots), footprint=footprint)


def _solve(
    fleet: Fleet,
    given_up: list[Consumer],
    short: dict[str, Counter[_Kind]],
    shares: dict[str, list[Allocation]],
    nodes: Mapping[str, Node],
) -> None:
    leaving, budget = fleet.holdings(given_up), Budget(_STEPS)
    hosts = {(host := fleet.host_of(kind[0])).name: host for own in short.values() for kind in own}
    for name, host in hosts.items():
        kept = [Holding(uuid, a) for uuid, own in shares.items() for a in own if a.provider in host.providers]
        host = host.minus(leaving.get(name, ())).plus(kept)
        for uuid, kinds in short.items():
            here = {kind: count for kind, count in kinds.items() if kind[0] in host.providers}
            if not here:
                continue
            others = _without_groups_of(host, uuid)
            try:
                new = slots_for(others, {kind: count for kind, count in here.items() if count}, budget)
            except OutOfBudget:
                raise PlacementError(
                    503, "The search for free slots ran out of budget. Ask for less."
                ) from None
            if new is None or _shares_a_group(others, shares[uuid]):
                device, of_type, resource_class = max(here, key=here.__getitem__)
                node = next(n for n in nodes.values() if (n.record.uuid, n.type) == (device, of_type))
                raise exceeded(node, resource_class)
            shares[uuid] += new
            host = host.plus([Holding(uuid, own) for own in new])


def _without_groups_of(host: HostState, consumer: str) -> HostState:
    """An IOMMU group keeps out other consumers, not the one that has it."""
    busy, taken = groups_in_use(
        replace(device, holdings=tuple(own for own in device.holdings if own.consumer != consumer))
        for device in host.devices
    )
    return replace(host, busy_groups=busy, taken_groups=taken)


def _shares_a_group(others: HostState, share: list[Allocation]) -> bool:
    """As when the devices of one group would be split between two consumers."""
    footprints = [own.footprint for own in share if own.footprint and own.provider in others.providers]
    held = {
        (footprint.iommu_group, footprint.takes_group)
        for device in others.devices
        for holding in device.holdings
        if (footprint := holding.allocation.footprint) and holding.allocation not in share
    }
    return any(
        own.iommu_group is not None
        and ((own.iommu_group, True) in held or (own.takes_group and (own.iommu_group, False) in held))
        for own in footprints
    )
