"""Records as the documents that users read."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from slotwise.fleet.fleet import Fleet
from slotwise.model.answers import Count, DeviceStatus, Holder, HostStatus, NumaStatus
from slotwise.model.claims import Assignment, Claim, Replica
from slotwise.model.handles import Handle, mdev_uuid, pci_address
from slotwise.model.hosts import Offer
from slotwise.model.records import Allocation, Consumer, Provider, mode_name
from slotwise.solver.state import DeviceState, HostState, Pool, came_from, most_of

DEVICE_STATES = ("free", "partial", "held", "occupied", "blocked", "missing")


def claim_view(fleet: Fleet, consumer: Consumer) -> Claim:
    def replica(host: str, allocations: Iterable[Allocation]) -> Replica:
        for_vm = consumer.request.attach == "vm"
        units = (_assignments(host, fleet.providers[own.provider], own, for_vm) for own in allocations)
        return Replica(host, tuple(assignment for own in units for assignment in own))

    return Claim(
        name=consumer.name,
        project=consumer.project,
        uuid=consumer.uuid,
        state=consumer.state,
        created_at=consumer.created_at,
        request=consumer.request,
        relaxed=consumer.relaxed,
        replicas=tuple(replica(share.host, share.allocations) for share in consumer.shares),
    )


def host_view(host: HostState) -> HostStatus:
    counts = [count for device in host.devices for count in _class_counts(host, device)]
    counts += map(_pool_count, host.pools)
    sums: dict[str, Count] = {}
    for count in counts:
        if (old := sums.setdefault(count.resource_class, count)) is not count:
            added = {
                key: getattr(old, key) + getattr(count, key) for key in ("total", "free", "held", "occupied")
            }
            sums[count.resource_class] = replace(old, **added)
    nodes = [provider for provider in host.providers.values() if provider.kind == "numa"]
    return HostStatus(
        name=host.name,
        traits=tuple(sorted(host.traits)),
        attributes={name: value for name, value in host.attributes.items() if name != "host"},
        labels=host.root.labels,
        classes=tuple(sums.values()),
        numa=tuple(
            NumaStatus(
                node.numa or 0,
                node.attributes,
                tuple(_pool_count(p) for p in host.pools if p.provider == node.uuid),
            )
            for node in nodes
            if not node.missing
        ),
    )


def device_view(fleet: Fleet, host: HostState, device: DeviceState) -> DeviceStatus:
    offers = tuple(_offer_counts(host, device))
    holders = tuple(
        Holder(consumer.name, consumer.project, allocation.resource_class, allocation.type, footprint.slots)
        for consumer, allocation in ((fleet.consumers[h.consumer], h.allocation) for h in device.holdings)
        if (footprint := allocation.footprint)
    )
    provider = device.provider
    state = device_state(host, device)
    return DeviceStatus(
        host.name,
        provider.device or "",
        provider.numa,
        state,
        provider.traits,
        provider.attributes,
        offers,
        holders,
    )


def device_state(host: HostState, device: DeviceState) -> str:
    if device.provider.missing:
        return "missing"
    if any(count.free for count in _offer_counts(host, device)):
        return "free" if device.idle else "partial"
    return "held" if device.holdings else "blocked" if device.idle else "occupied"


def _pool_count(pool: Pool) -> Count:
    return Count(pool.resource_class, None, pool.total, pool.free, pool.used, 0)


def _offer_counts(host: HostState, device: DeviceState) -> Iterator[Count]:
    for index, offer in enumerate(device.offers):
        free = 0 if host.blocks(device, offer, for_vm=True) else device.free[index]
        held = sum(own.allocation.amount for own in device.holdings if came_from(own.allocation, offer))
        yield Count(
            offer.resource_class, offer.type, device.totals[index], free, held, device.occupied[index]
        )


def _class_counts(host: HostState, device: DeviceState) -> Iterator[Count]:
    """Types compete for a device, so their counts cannot be added."""
    offers = list(zip(device.offers, device.open_starts, device.occupied, strict=True))
    held = [holding.allocation for holding in device.holdings]
    for name in dict.fromkeys([o.resource_class for o in device.offers] + [a.resource_class for a in held]):
        own = [entry for entry in offers if entry[0].resource_class == name]
        yield Count(
            name,
            None,
            total=most_of((offer, None) for offer, _, _ in own),
            free=most_of((o, starts) for o, starts, _ in own if not host.blocks(device, o, for_vm=True)),
            held=sum(allocation.amount for allocation in held if allocation.resource_class == name),
            occupied=sum(occupied for _, _, occupied in own),
        )


def _assignments(host: str, provider: Provider, allocation: Allocation, for_vm: bool) -> Iterator[Assignment]:
    common = Assignment(
        allocation.need, allocation.resource_class, numa=provider.numa, missing=provider.missing
    )
    if allocation.footprint is None:
        yield replace(common, amount=allocation.amount)
        return
    offer = next((offer for offer in provider.offers if came_from(allocation, offer)), None)
    mode = mode_name(allocation.footprint.mode)
    for slot in allocation.footprint.slots:
        handle = offer and _handle(host, provider, offer, slot)
        if handle and (provider.missing or not for_vm):
            # A container takes device nodes, and VFIO's are among them.
            handle = replace(handle, prepared=not provider.missing and bool(handle.device_nodes))
        yield replace(
            common, device=provider.device, type=allocation.type, slot=slot, mode=mode, handle=handle
        )


def _handle(host: str, provider: Provider, offer: Offer, slot: int) -> Handle | None:
    """As reported; or else as far as the shape of the offer tells."""
    device = provider.device or ""
    if slot in offer.handles:
        return offer.handles[slot]
    if offer.whole:
        return Handle("pci", address=address) if (address := pci_address(device)) else None
    if mdev_type := offer.mdev_type or offer.type:
        return Handle(
            "mdev", uuid=mdev_uuid(host, device, mdev_type, slot), mdev_type=mdev_type, parent=device
        )
    return None
