"""One host as it is now: its providers, its pools and devices, and what is held on them."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import repeat
from operator import attrgetter

from msgspec.structs import replace

from slotwise.model.base import Value
from slotwise.model.bookings import FOREVER, LONG_AGO, Booking, Term
from slotwise.model.fabric_partitions import FABRIC_PARTITIONS, parse_partitions
from slotwise.model.hosts import Offer
from slotwise.model.iommu import GroupsInUse, GroupUse, takes_groups
from slotwise.model.reasons import Reason
from slotwise.model.records.allocations import Allocation
from slotwise.model.records.providers import Provider, product_of
from slotwise.state.bitsets import mask_of
from slotwise.state.booked_parts import BookedParts
from slotwise.state.device import (
    DeviceState,
    Holding,
    build_device,
    came_from,
    groups_held,
    groups_occupied,
    groups_used_by,
)
from slotwise.state.host_shape import HostShape, PlacedDevice, PlacedPool, host_shape, partial_shape
from slotwise.state.interning import DerivedAnswers, derived
from slotwise.state.pools import PoolState, Usage, build_pool, threads_of, with_held_threads, with_usage
from slotwise.state.provider_roles import with_roles


class HostState(Value, frozen=True):
    """A host with its holdings. It is immutable: each change makes a new state."""

    name: str
    root: str
    """The uuid of its root provider."""
    shape: HostShape
    providers: dict[str, Provider] = {}
    """Its records, by uuid."""
    providers_with_roles: dict[str, Provider] = {}
    """The same providers as a native request sees them: each as a host, a NUMA node or a device."""
    traits: frozenset[str] = frozenset()
    attributes: dict[str, str] = {}
    numa_nodes: tuple[int, ...] = ()
    """The ids of its NUMA nodes."""
    pools: tuple[PoolState, ...] = ()
    devices: tuple[DeviceState, ...] = ()
    usage: Usage = {}
    pool_holdings: tuple[Holding, ...] = ()
    """The holdings that are on no device."""
    has_cores: bool = False
    """Whether any of its nodes lists cores that may be dedicated."""
    held_threads: frozenset[int] = frozenset()
    """The threads of the cores that are dedicated to claims."""
    iommu: GroupsInUse = GroupsInUse()
    free: tuple[int, ...] = ()
    """The free units of each pool and then of each offer, in one row, for counting many hosts at once."""
    has_blocked_units: bool = False
    """Whether an IOMMU group keeps some of `free` from being had."""
    bookings: tuple[Booking, ...] = ()
    """What is booked on it, in the order of time. None of that counts as free."""
    unbooked: "HostState | None" = None
    """The same host without its bookings, if it has any."""
    derived_answers: DerivedAnswers = {}

    @property
    def root_provider(self) -> Provider:
        """Its root provider."""
        return self.providers[self.root]

    @property
    def holdings(self) -> list[Holding]:
        return [*self.pool_holdings, *(holding for device in self.devices for holding in device.holdings)]

    def is_open_to(self, project: str) -> bool:
        """Return whether it is dedicated to this project, or to none."""
        projects = self.root_provider.management.dedicated_to
        return not projects or project in projects

    def shape_with(self, attribute_names: Sequence[str]) -> HostShape:
        """Return its shape, refined by the values of some attributes that a shape leaves out."""
        if not attribute_names:
            return self.shape
        return self.shape.refine(attribute_names, _attributes_in_order(self.pools, self.devices))

    def without_kept_units(self, providers: Container[str] | None = None) -> "HostState":
        """Return the host with nothing kept for the queue on these providers, or on any."""
        cleared = {
            uuid: replace(provider, kept_units=())
            for uuid, provider in self.providers.items()
            if provider.kept_units and (providers is None or uuid in providers)
        }
        if not cleared:
            return self
        return build_host_state((self.providers | cleared).values(), self.holdings).with_bookings(
            self.bookings
        )

    def with_bookings(self, bookings: tuple[Booking, ...]) -> "HostState":
        """Return the host with these bookings in place of any that it has."""
        if bookings == self.bookings:
            return self
        unbooked = self.unbooked or self
        return _apply_bookings(unbooked, bookings) if bookings else unbooked

    def during(self, term: Term) -> "HostState":
        """Return the host with only the holdings and the bookings that are in the way of a term."""
        positions = tuple(
            position
            for position, booking in enumerate(self.bookings)
            if booking.overlaps(term.start, term.end) and booking.owner not in term.without
        )
        gone = [] if term.start == LONG_AGO else [each for each in self.holdings if each.until <= term.start]
        if gone:
            bookings = tuple(self.bookings[position] for position in positions)
            return (self.unbooked or self).with_holdings_removed(gone).with_bookings(bookings)
        return self if len(positions) == len(self.bookings) else _with_bookings_at(self, positions)

    def with_units_closed(self, units: Sequence[Allocation]) -> "HostState":
        """Return the host unable to give just these units of its devices."""
        if not units:
            return self
        unbooked = self.unbooked or self
        devices = tuple(
            device.with_units_closed(own_units)
            if (own_units := [unit for unit in units if unit.provider == device.provider.uuid])
            else device
            for device in unbooked.devices
        )
        return _with_parts(unbooked, unbooked.pools, devices, unbooked.iommu).with_bookings(self.bookings)

    def restricted_to(self, pools: tuple[PoolState, ...], devices: tuple[DeviceState, ...]) -> "HostState":
        """Return the host with only some of its pools and devices, which must be given in its own order.

        The result is fit for the solver, and nothing else.
        """
        if len(pools) == len(self.pools) and len(devices) == len(self.devices):
            return self
        uuids = {device.provider.uuid for device in devices}
        shape = partial_shape(
            self.shape,
            tuple([index for index, device in enumerate(self.devices) if device.provider.uuid in uuids]),
            tuple([index for index, pool in enumerate(self.pools) if pool in pools]),
        )
        free = _free_row(pools, devices)
        return replace(self, pools=pools, devices=devices, shape=shape, free=free, derived_answers={})

    def ignoring_iommu_groups(self) -> "HostState":
        """Return the host as if no IOMMU group were in use, for a caller that checks the groups itself."""
        return replace(self, iommu=GroupsInUse(), has_blocked_units=False, derived_answers={})

    def ignoring_fabric_partitions(self) -> "HostState":
        """Return the host as if a VM could have any of its GPUs together, to learn what else it lacks."""
        return replace(self, shape=self.shape.without_fabric(), derived_answers={})

    def blocks(self, device: DeviceState, offer: Offer, *, for_vm: bool) -> bool:
        """Return whether a new replica cannot have this offer, even if it has free units."""
        return bool(for_vm and offer.not_for_vm) or self.group_blocks(device, offer, for_vm=for_vm)

    def group_blocks(self, device: DeviceState, offer: Offer, *, for_vm: bool) -> bool:
        """Return whether the use of an IOMMU group keeps a new replica from this offer."""
        if self.iommu.busy.isdisjoint(
            device.iommu_groups
        ):  # This is the usual case, and the solver asks often.
            return False
        return self.group_use(device).excludes(taking=takes_groups(offer, for_vm=for_vm))

    def group_use(self, device: DeviceState) -> GroupUse:
        return self.iommu.use_of(device.iommu_groups)

    def with_holdings_added(self, holdings: Sequence[Holding]) -> "HostState":
        return _apply_holdings(self, holdings, 1) if holdings else self

    def with_holdings_removed(self, holdings: Sequence[Holding]) -> "HostState":
        return _apply_holdings(self, holdings, -1) if holdings else self

    def has_free(self, allocations: Iterable[Allocation]) -> bool:
        """Return whether allocations that were chosen together, on these providers, are all still free."""
        free_in_pool = {(pool.provider, pool.resource_class): pool.free for pool in self.pools}
        free_threads = {thread for pool in self.pools for core in pool.free_cores for thread in core}
        devices = {device.provider.uuid: device for device in self.devices}
        for allocation in allocations:
            if not free_threads.issuperset(allocation.cpus):
                return False
            footprint = allocation.footprint
            if footprint is None:
                free_in_pool[allocation.provider, allocation.resource_class] -= allocation.amount
                continue
            device = devices[allocation.provider]
            number = next(
                number for number, offer in enumerate(device.offers) if came_from(allocation, offer)
            )
            if mask_of(footprint.slots) & ~device.open_starts[number]:
                return False
            if self.blocks(device, device.offers[number], for_vm=footprint.takes_group):
                return False
        return min(free_in_pool.values(), default=0) >= 0


NO_HOST = HostState(name="", root="", shape=host_shape((), (), ()))
"""A host that has nothing, which stands for one that has not come yet or has gone."""


def build_host_state(
    providers: Iterable[Provider], holdings: Sequence[Holding] = (), similar: HostState = NO_HOST
) -> HostState:
    """Build a host's state from the providers of its tree and what is held on them.

    A `similar` host, such as its own earlier state, saves working out the shapes that the two share.
    """
    records = {provider.uuid: provider for provider in providers}
    tree = sorted(with_roles(records), key=_natural_order)
    root = next(provider for provider in tree if provider.kind == "host")
    node_attributes = {
        provider.numa: _unit_attributes(provider, {})
        for provider in tree
        if provider.kind == "numa" and not provider.missing
    }
    pools: list[PoolState] = []
    devices: list[DeviceState] = []
    for provider in tree:
        record = records[provider.uuid]
        # A host's own attributes select hosts: its units do not inherit them.
        attributes = (
            {} if provider is root else _unit_attributes(provider, node_attributes.get(provider.numa, {}))
        )
        withheld = tuple(_reasons_withheld(records[root.uuid], record))
        if provider.inventories and not provider.missing:
            pools += (
                build_pool(provider, name, attributes, withheld) for name in sorted(provider.inventories)
            )
        if provider.offers or record.kind == "device":
            counterpart = similar.devices[len(devices)] if len(devices) < len(similar.devices) else None
            devices.append(_build_as_device(provider, attributes, withheld, not record.reported, counterpart))
    has_cores, iommu = any(pool.cores for pool in pools), groups_occupied(devices)
    empty_pools = with_held_threads(pools, (), records) if has_cores else tuple(pools)
    empty_host = HostState(
        name=root.name,
        root=root.uuid,
        shape=similar.shape if _has_shape_of(similar, pools, devices) else _shape_of(pools, devices),
        providers=records,
        providers_with_roles={provider.uuid: provider for provider in tree},
        traits=frozenset(root.traits),
        attributes={**root.attributes, **root.labels.attributes, "host": root.name},
        numa_nodes=tuple(numa for numa in node_attributes if numa is not None),
        pools=empty_pools,
        devices=tuple(devices),
        has_cores=has_cores,
        iommu=iommu,
        free=_free_row(empty_pools, devices),
        has_blocked_units=_has_blocked_units(devices, iommu),
    )
    return empty_host.with_holdings_added(holdings)


def _natural_order(provider: Provider) -> tuple[int, int, str]:
    """Order by NUMA node and then by name, with gpu2 before gpu10."""
    return provider.numa or 0, len(provider.name), provider.name


def _shape_of(pools: Sequence[PoolState], devices: Sequence[DeviceState]) -> HostShape:
    return host_shape(
        map(_placed_device, devices), map(_placed_pool, pools), _attributes_in_order(pools, devices)
    )


def _has_shape_of(host: HostState, pools: Sequence[PoolState], devices: Sequence[DeviceState]) -> bool:
    """Return whether a host's pools and devices equal these in all that `_shape_of` reads."""
    return (
        list(map(_shaping_fields, devices)) == list(map(_shaping_fields, host.devices))
        and tuple(map(_placed_pool, pools)) == host.shape.pools
    )


_shaping_fields = attrgetter(
    "shape", "attributes", "provider.attributes", "provider.numa", "provider.kind", "provider.missing"
)


def _placed_pool(pool: PoolState) -> PlacedPool:
    attributes = tuple(pool.attributes.items())
    return PlacedPool(
        pool.resource_class, pool.numa, pool.strict_inventory, pool.traits, attributes, pool.core_sizes
    )


def _placed_device(device: DeviceState) -> PlacedDevice:
    provider = device.provider
    listed = None if provider.missing else provider.attributes.get(FABRIC_PARTITIONS)
    partitions = None if listed is None else parse_partitions(listed)
    return PlacedDevice(device.shape, provider.numa, product_of(provider), partitions)


def _attributes_in_order(pools: Sequence[PoolState], devices: Sequence[DeviceState]) -> list[dict[str, str]]:
    return [device.attributes for device in devices] + [pool.attributes for pool in pools]


def _reasons_withheld(root: Provider, provider: Provider) -> Iterator[Reason]:
    """Yield each reason why a provider takes no new claim."""
    host, is_reported = root.name, provider.reported
    device = provider.device or (provider.name if provider.parent and not is_reported else None)
    if provider.fault:
        yield Reason("unhealthy", host, device, detail=provider.fault)
    if provider.cordon and provider is not root:
        yield Reason("device_cordoned", host, device, detail=provider.cordon)
    if root.cordon:
        yield Reason("host_cordoned", host, detail=root.cordon)
    # An agent's silence says nothing about what Nova counts, so it bears only on what was reported.
    if is_reported and root.management.agent == "silent":
        yield Reason("agent_silent", host)
    if is_reported and root.management.unconfirmed:
        yield Reason("unconfirmed", host)
    if provider.kubernetes.allocator == "kubernetes":
        if root.kubernetes.allocator == "kubernetes":
            yield Reason("host_in_kubernetes", host)
        else:
            yield Reason("device_in_kubernetes", host, device)


def _unit_attributes(provider: Provider, inherited: dict[str, str]) -> dict[str, str]:
    """Return the attributes of a provider's units. It cannot set `numa`, `device` or `type` itself."""
    attributes = provider.attributes
    if "numa" in attributes or "device" in attributes or "type" in attributes:
        attributes = {
            name: value for name, value in attributes.items() if name not in ("numa", "device", "type")
        }
    if provider.kind == "numa":
        return {**attributes, "numa": str(provider.numa)}
    return {**inherited, **attributes, "device": provider.device or ""}


def _build_as_device(
    provider: Provider,
    attributes: dict[str, str],
    withheld: tuple[Reason, ...],
    independent: bool,
    similar: DeviceState | None,
) -> DeviceState:
    """Build a device. A root or a node stands in as one if it has a class that reported devices offer."""
    if provider.kind != "device" or not provider.device:
        name = provider.device or provider.name
        provider, attributes = replace(provider, device=name), attributes | {"device": name}
    return build_device(provider, attributes, withheld, independent=independent, similar=similar)


def _apply_holdings(host: HostState, holdings: Sequence[Holding], sign: int) -> HostState:
    """Return the host with some holdings added if `sign` is 1, or removed if it is -1."""
    if host.unbooked:
        return _apply_bookings(_apply_holdings(host.unbooked, holdings, sign), host.bookings)
    usage = host.usage.copy()
    by_provider: dict[str, list[Holding]] = {}
    for holding in holdings:
        allocation = holding.allocation
        key = allocation.provider, allocation.resource_class
        if used := usage.pop(key, 0) + sign * allocation.amount:
            usage[key] = used
        by_provider.setdefault(allocation.provider, []).append(holding)

    devices = list(host.devices)
    on_devices: list[tuple[DeviceState, Holding]] = []
    may_free_groups = False
    for index, device in enumerate(devices):
        if changed := by_provider.pop(device.provider.uuid, None):
            if sign > 0 and len(changed) == 1:
                devices[index] = device.with_holding_added(changed[0])
            else:
                devices[index] = device.with_holdings(_add_or_remove(device.holdings, changed, sign))
            on_devices += zip(repeat(device), changed)
            # A new holding may also take over a unit that was reported in use.
            may_free_groups |= sign < 0 or not device.occupancy.is_unrestricted
    if may_free_groups:
        iommu = groups_held(devices) | groups_occupied(devices)
    else:
        iommu = host.iommu | groups_used_by(on_devices)

    pools, pool_holdings, held_threads = host.pools, host.pool_holdings, host.held_threads
    if by_provider or any(device.provider.inventories for device, _ in on_devices):
        on_no_device = [holding for holding in holdings if holding.allocation.provider in by_provider]
        pool_holdings = _add_or_remove(pool_holdings, on_no_device, sign)
        pools = with_usage(pools, usage, host.providers, host.root)
        if host.has_cores or held_threads or any(holding.allocation.cpus for holding in on_no_device):
            pooled = [holding.allocation for holding in pool_holdings]
            pools, held_threads = with_held_threads(pools, pooled, host.providers), threads_of(pooled)
    return replace(
        host,
        pools=pools,
        devices=tuple(devices),
        usage=usage,
        pool_holdings=pool_holdings,
        held_threads=held_threads,
        iommu=iommu,
        free=_free_row(pools, devices),
        has_blocked_units=_has_blocked_units(devices, iommu),
        derived_answers={},
    )


def _apply_bookings(unbooked: HostState, bookings: tuple[Booking, ...]) -> HostState:
    booked, providers = BookedParts(bookings, unbooked.holdings), unbooked.providers_with_roles
    pools = tuple(booked.pool(pool, providers[pool.provider].device) for pool in unbooked.pools)
    devices = tuple(map(booked.device, unbooked.devices))
    host = _with_parts(unbooked, pools, devices, unbooked.iommu | booked.groups(devices))
    return replace(host, bookings=bookings, unbooked=unbooked)


def _with_parts(
    host: HostState, pools: tuple[PoolState, ...], devices: tuple[DeviceState, ...], iommu: GroupsInUse
) -> HostState:
    return replace(
        host,
        pools=pools,
        devices=devices,
        iommu=iommu,
        free=_free_row(pools, devices),
        has_blocked_units=_has_blocked_units(devices, iommu),
        derived_answers={},
    )


@derived
def _with_bookings_at(host: HostState, positions: tuple[int, ...]) -> HostState:
    return host.with_bookings(tuple(host.bookings[position] for position in positions))


@derived
def holding_ends(host: HostState) -> tuple[datetime, ...]:
    """Return the times at which something that a host holds will have gone, in order."""
    return tuple(sorted({holding.until for holding in host.holdings} - {FOREVER}))


def _add_or_remove(held: tuple[Holding, ...], changed: list[Holding], sign: int) -> tuple[Holding, ...]:
    if sign > 0:
        return (*held, *changed)
    # Replicas may hold equal amounts, and only some of them leave, so those that leave are counted.
    leaving = Counter(changed)
    leaving_consumers = {holding.consumer for holding in changed}
    staying = []
    for holding in held:
        if holding.consumer in leaving_consumers and leaving[holding]:
            leaving[holding] -= 1
        else:
            staying.append(holding)
    return tuple(staying)


def _free_row(pools: Iterable[PoolState], devices: Iterable[DeviceState]) -> tuple[int, ...]:
    row = [pool.free for pool in pools]
    for device in devices:
        row += device.occupancy.free
    return tuple(row)


def _has_blocked_units(devices: Iterable[DeviceState], iommu: GroupsInUse) -> bool:
    """Return whether an IOMMU group keeps a VM from some free unit. Nothing is kept from containers alone."""
    if not iommu.busy:
        return False
    for device in devices:
        if device.occupancy.supply and not iommu.busy.isdisjoint(device.iommu_groups):
            use = iommu.use_of(device.iommu_groups)
            for offer, units in zip(device.offers, device.occupancy.free, strict=True):
                if units and use.excludes(taking=takes_groups(offer, for_vm=True)):
                    return True
    return False
