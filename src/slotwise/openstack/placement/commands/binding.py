"""Placement allocates only amounts. This module binds the amounts on reported devices to concrete slots.

Slots stay where they are through a rewrite, a reshape, or a move to a migration's consumer: whatever the
write releases is offered first to its own consumer, then to the others, and only the rest is solved for.
On a managed host, a slot passes to another project, or to the solver, only after it has been cleaned.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from slotwise.model.fabric_partitions import may_share_a_vm
from slotwise.model.iommu import GroupUser
from slotwise.model.placement import ConsumerWrite, PlacementError
from slotwise.model.provider_trees import type_uuid
from slotwise.model.records.allocations import Allocation, ReplicaAllocations
from slotwise.model.records.consumers import Consumer
from slotwise.scheduler.slot_binding import choose_slots_for
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.device import Holding, groups_occupied
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.placement_view import ResourceProvider

BUDGET_STEPS = 2_000_000

_UnitKind = tuple[str, str | None, str]  # This is a device's uuid, a type and a resource class.
_SpareSlots = list[tuple[str, Allocation]]  # Each allocation comes with the uuid of the consumer that had it.


class _Binding(NamedTuple):
    """A binding in progress. By consumer, it has the allocations so far, and the units that lack a slot."""

    allocations: dict[str, list[Allocation]]
    unbound: dict[str, Counter[_UnitKind]]


def bind_slots(
    fleet: Fleet,
    writes: Sequence[ConsumerWrite],
    old_consumers: Mapping[str, Consumer],
    nodes: Mapping[str, ResourceProvider],
) -> dict[str, ReplicaAllocations]:
    """Return each consumer's new allocations, with slots for those that are on devices.

    A native claim that the write repeats holds on to all that it has, and gets nothing new.
    """
    if not any(node.device for node in nodes.values()):
        return {write.uuid: tuple(_counted_allocations(write, nodes)) for write in writes}
    binding = _Binding({write.uuid: [] for write in writes}, {})
    for write in writes:
        old_consumer = old_consumers.get(write.uuid)
        if not (write.amounts and old_consumer and old_consumer.request):
            binding.allocations[write.uuid] = _counted_allocations(write, nodes)
            binding.unbound[write.uuid] = _device_units(write, nodes)
    if any(binding.unbound.values()):
        replaced = [consumer for uuid, consumer in old_consumers.items() if uuid in binding.unbound]
        new_projects = {write.uuid: write.project for write in writes}

        def may_pass(giver: str, taker: str, allocation: Allocation) -> bool:
            is_same_tenant = giver == taker or old_consumers[giver].project == new_projects[taker]
            return is_same_tenant or not _needs_cleaning(fleet, allocation)

        released = [
            (consumer.uuid, allocation) for consumer in replaced for allocation in consumer.allocations
        ]
        uncleaned = [
            Holding(giver, allocation)
            for giver, allocation in _hand_out(released, binding, may_pass)
            if allocation.amount and _needs_cleaning(fleet, allocation)
        ]
        _solve_unbound(fleet, binding, replaced, uncleaned, nodes)
    return {uuid: tuple(allocations) for uuid, allocations in binding.allocations.items()}


def capacity_exceeded_error(node: ResourceProvider, resource_class: str) -> PlacementError:
    return PlacementError(
        409,
        f"Unable to allocate inventory for '{resource_class}' on resource provider '{node.uuid}'. "
        "The requested amount would exceed the capacity.",
    )


def _counted_allocations(write: ConsumerWrite, nodes: Mapping[str, ResourceProvider]) -> list[Allocation]:
    """Return the write's allocations on providers that are not reported devices. They need no slots."""
    return [
        Allocation(resource_class.lower(), uuid, resource_class, amount)
        for uuid, by_class in write.amounts.items()
        if not nodes[uuid].device
        for resource_class, amount in by_class.items()
    ]


def _device_units(write: ConsumerWrite, nodes: Mapping[str, ResourceProvider]) -> Counter[_UnitKind]:
    units: Counter[_UnitKind] = Counter()
    for uuid, by_class in write.amounts.items():
        if (node := nodes[uuid]).device:
            for resource_class, amount in by_class.items():
                units[node.record.uuid, node.type, resource_class] = amount
    return units


def _needs_cleaning(fleet: Fleet, allocation: Allocation) -> bool:
    has_grant = bool(allocation.footprint and allocation.footprint.grant)
    return has_grant and fleet.host_of(allocation.provider).root_provider.management.managed


def _hand_out(
    spare: _SpareSlots,
    binding: _Binding,
    may_pass: Callable[[str, str, Allocation], bool] = lambda *_: True,
) -> _SpareSlots:
    """Give spare slots to the consumers that lack units of their kind, and return what is left over.

    Each slot is offered first to the consumer that had it.
    """
    for only_to_giver in (True, False):
        left_over = []
        for giver, allocation in spare:
            kind = (allocation.provider, allocation.type, allocation.resource_class)
            takers = binding.unbound.keys() & {giver} if only_to_giver else binding.unbound
            for taker in takers:
                count = min(allocation.amount, binding.unbound[taker][kind])
                if allocation.footprint and count and may_pass(giver, taker, allocation):
                    binding.allocations[taker].append(allocation.with_slots(allocation.slots[:count]))
                    binding.unbound[taker][kind] -= count
                    allocation = allocation.with_slots(allocation.slots[count:])
            left_over.append((giver, allocation))
        spare = left_over
    return spare


def _solve_unbound(
    fleet: Fleet,
    binding: _Binding,
    replaced: list[Consumer],
    uncleaned: list[Holding],
    nodes: Mapping[str, ResourceProvider],
) -> None:
    """Find free slots for the units that still lack one, host by host, and add them to the binding."""
    released_by_host, budget = fleet.holdings_by_host(replaced), Budget(BUDGET_STEPS)
    for host_name, counts in _unbound_by_host(fleet, binding).items():
        host = fleet.hosts[host_name].with_holdings_removed(released_by_host.get(host_name, ()))
        host = host.with_holdings_added(
            [holding for holding in uncleaned if holding.allocation.provider in host.providers]
        )
        reused = _holdings_on(host, binding)
        # All consumers' units are solved for at once, so IOMMU groups are checked afterwards, by consumer.
        without_groups = host.with_holdings_added(reused).ignoring_iommu_groups()
        try:
            solved = choose_slots_for(
                without_groups, {kind: count for kind, count in counts.items() if count}, budget
            )
        except OutOfBudget:
            raise PlacementError(503, "The search for free slots ran out of budget. Ask for less.") from None
        if solved is None:
            device_uuid, unit_type, resource_class = max(counts, key=counts.__getitem__)
            raise capacity_exceeded_error(nodes[type_uuid(device_uuid, unit_type)], resource_class)
        _hand_out([("", allocation) for allocation in solved], binding)
        holdings = _holdings_on(host, binding)
        _check_iommu_groups(host, holdings, new_holdings=set(holdings).difference(reused))
        if host.shape.has_fabric:
            _check_fabric_partitions(host, holdings, replaced)


def _unbound_by_host(fleet: Fleet, binding: _Binding) -> dict[str, dict[_UnitKind, int]]:
    """Sum the unbound units of all consumers. A kind that is fully bound stays, with a count of 0."""
    by_host: dict[str, dict[_UnitKind, int]] = {}
    for unbound in binding.unbound.values():
        for kind, count in unbound.items():
            device_uuid, _, _ = kind
            counts = by_host.setdefault(fleet.host_of(device_uuid).name, {})
            counts[kind] = counts.get(kind, 0) + count
    return by_host


def _holdings_on(host: HostState, binding: _Binding) -> list[Holding]:
    return [
        Holding(consumer_uuid, allocation)
        for consumer_uuid, allocations in binding.allocations.items()
        for allocation in allocations
        if allocation.provider in host.providers
    ]


def _check_fabric_partitions(host: HostState, holdings: list[Holding], replaced: list[Consumer]) -> None:
    """Refuse whole GPUs that are no partition of Fabric Manager, unless a consumer had just those before."""

    def whole_devices(allocations: Iterable[Allocation]) -> set[str]:
        whole = (unit for unit in allocations if unit.footprint and unit.footprint.takes_group)
        return {unit.provider for unit in whole if unit.provider in host.providers}

    held_before = [whole_devices(consumer.allocations) for consumer in replaced]
    for consumer in dict.fromkeys(holding.consumer for holding in holdings):
        uuids = whole_devices(holding.allocation for holding in holdings if holding.consumer == consumer)
        if uuids not in held_before and not may_share_a_vm(
            [host.providers[uuid].attributes for uuid in uuids]
        ):
            raise PlacementError(
                409,
                f"Unable to allocate inventory for consumer {consumer}: its whole GPUs on {host.name} are "
                "not one partition of Fabric Manager. Use one of the allocation candidates.",
            )


def _check_iommu_groups(host: HostState, holdings: list[Holding], new_holdings: set[Holding]) -> None:
    """Refuse holdings that share an IOMMU group with another consumer, where either takes the whole group.

    Use from outside the ledger, or a group that a later report has changed, bars only the new holdings.
    """
    devices = host.with_holdings_added(holdings).devices
    users_now: dict[str, set[GroupUser]] = {}
    users_as_granted: dict[str, set[GroupUser]] = {}
    for device in devices:
        for holding in device.holdings:
            if footprint := holding.allocation.footprint:
                user = GroupUser(holding.consumer, footprint.takes_group)
                for group in device.iommu_groups_used_by(holding.allocation):
                    users_now.setdefault(group, set()).add(user)
                    if group in footprint.groups:
                        users_as_granted.setdefault(group, set()).add(user)
    occupied = groups_occupied(devices)
    for holding in holdings:
        if (footprint := holding.allocation.footprint) is None:
            continue
        user, is_new = GroupUser(holding.consumer, footprint.takes_group), holding in new_holdings
        users_by_group = users_now if is_new else users_as_granted
        for group in footprint.groups:
            has_rival = user.has_rival_among(users_by_group.get(group, ()))
            if has_rival or (is_new and occupied.excludes([group], taking=footprint.takes_group)):
                raise PlacementError(
                    409,
                    f"Unable to allocate inventory on resource provider '{holding.allocation.provider}': "
                    f"its IOMMU group, {group}, is in use by another. "
                    "A device that goes whole takes its group with it.",
                )
