"""Records as the documents that users read."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import chain

from msgspec.structs import replace

from slotwise.fleet.fleet import Fleet, turn_of
from slotwise.fleet.trees import state_of
from slotwise.model.answers import Count, DeviceStatus, Holder, HostStatus, NumaStatus
from slotwise.model.claims import Assignment, Claim, Replica
from slotwise.model.handles import Handle, mdev_uuid, pci_address
from slotwise.model.hosts import Labels, Offer
from slotwise.model.ranges import ranges
from slotwise.model.records import Allocation, Consumer, Provider, Share, is_whole, mode_name, mode_of
from slotwise.model.requests import Attach
from slotwise.solver.devices import DeviceState, came_from, most_of
from slotwise.solver.memos import Memo
from slotwise.solver.state import HostState, Pool

DEVICE_STATES = (
    "free",
    "partial",
    "held",
    "occupied",
    "blocked",
    "cleaning",
    "quarantined",
    "cordoned",
    "unhealthy",
    "missing",
    "kubernetes",
)

_counts = Memo[Hashable, tuple[Count, ...]](4096)


def claim_view(fleet: Fleet, consumer: Consumer) -> Claim:
    each = [
        replica
        if consumer.was_ready(position, replica.host)
        else replace(replica, assignments=tuple(map(_unprepared, replica.assignments)))
        for position, share in enumerate(consumer.shares)
        for replica in _replicas(fleet, share, consumer.attach, consumer.share_ids[position])
    ]
    staying = len(each) - len(consumer.moving)
    return Claim(
        name=consumer.name,
        project=consumer.project,
        uuid=consumer.uuid,
        state=consumer.state,
        created_at=consumer.created_at,
        request=consumer.request,
        relaxed=consumer.relaxed,
        replicas=tuple(each[:staying]),
        pending=consumer.pending,
        reason=consumer.reason,
        destinations=dict(zip(consumer.moving, each[staying:], strict=True)),
        position=fleet.queue.index(turn_of(consumer)) + 1 if consumer.state == "waiting" else None,
        expires_at=consumer.expires_at,
        preempt_at=consumer.preempt_at,
        lapsed=consumer.lapsed,
    )


def replica_on(host: HostState, share: Iterable[Allocation], attach: Attach, number: int) -> Replica:
    units = (assignments_of(host.name, host.roles[own.provider], own, attach == "vm") for own in share)
    return Replica(host.name, tuple(chain.from_iterable(units)), number)


def _replicas(fleet: Fleet, share: Share, attach: Attach, number: int) -> list[Replica]:
    """One, unless Placement spread the share over several trees."""
    by_host: dict[str, list[Allocation]] = {}
    for own in share:
        by_host.setdefault(fleet.host_name(own.provider), []).append(own)
    return [replica_on(fleet.hosts[name], by_host[name], attach, n) for n, name in enumerate(by_host, number)]


def host_view(host: HostState) -> HostStatus:
    counts = [count for device in host.devices for count in class_counts(host, device)]
    counts += map(_pool_count, host.pools)
    sums: dict[str, Count] = {}
    for count in counts:
        if (old := sums.setdefault(count.resource_class, count)) is not count:
            added = {
                key: getattr(old, key) + getattr(count, key) for key in ("total", "free", "held", "occupied")
            }
            sums[count.resource_class] = replace(old, **added)
    nodes = [provider for provider in host.roles.values() if provider.kind == "numa"]
    return HostStatus(
        name=host.name,
        traits=tuple(sorted(host.traits)),
        attributes={name: value for name, value in host.attributes.items() if name != "host"},
        labels=host.record.labels,
        managed=host.record.managed,
        agent=host.record.agent,
        cordon=host.record.cordon,
        allocator=host.record.allocator,
        classes=tuple(sums.values()),
        numa=tuple(
            NumaStatus(
                node.numa or 0,
                node.attributes,
                tuple(_pool_count(p) for p in host.pools if p.provider == node.uuid),
                node.zone,
            )
            for node in nodes
            if not node.missing
        ),
    )


def status_of(fleet: Fleet, name: str) -> HostStatus:
    """Of a host, or of one whose report waits for Nova."""
    if host := fleet.hosts.get(name):
        foreign = 0 if name in fleet.reports else sum(not own.reported for own in host.providers.values())
        return replace(host_view(host), foreign_providers=foreign)
    return HostStatus(name, (), fleet.reports[name].attributes, Labels(), (), (), waiting=True)


def device_view(fleet: Fleet, host: HostState, device: DeviceState) -> DeviceStatus:
    offers = tuple(offer_counts(host, device))
    holders = tuple(
        Holder(
            claim.name,
            claim.project,
            own.resource_class,
            own.type,
            own.footprint.slots if own.footprint else (),
        )
        for claim, own in (
            (fleet.consumers[held.consumer], held.allocation) for held in device.holdings if not held.given_up
        )
    )
    holders = tuple(sorted(holders, key=lambda own: (own.slots, own.project, own.claim)))
    provider = device.provider
    state = device_state(fleet, host, device)
    return DeviceStatus(
        host.name,
        provider.device or "",
        provider.numa,
        state,
        provider.traits,
        provider.attributes,
        offers,
        holders,
        tuple(dict.fromkeys(_reasons(fleet, device))),
        provider.allocator,
        provider.resource_claims,
    )


def device_state(fleet: Fleet, host: HostState, device: DeviceState) -> str:
    return trouble_of(fleet, host, device) or use_of(host, device)


def trouble_of(fleet: Fleet, host: HostState, device: DeviceState) -> str | None:
    """What most needs an operator's eye comes first."""
    if device.provider.missing:
        return "missing"
    if device.provider.fault:
        return "unhealthy"
    cleanups: list[str] = [fleet.cleanups[own.consumer].state for own in device.holdings if own.given_up]
    cleanups += (own.state for own in device.provider.resource_claims if own.state != "held")
    if cleanups:
        return "quarantined" if "quarantined" in cleanups else "cleaning"
    return "cordoned" if device.withheld and (device.provider.cordon or host.record.cordon) else None


def use_of(host: HostState, device: DeviceState) -> str:
    if device.provider.allocator == "kubernetes" and not device.holdings:
        return "kubernetes"
    if any(count.free for count in offer_counts(host, device)):
        return "free" if device.idle else "partial"
    return "held" if device.holdings else "blocked" if device.idle else "occupied"


def _reasons(fleet: Fleet, device: DeviceState) -> Iterator[str]:
    yield from filter(None, (device.withheld, *(offer.barred for offer in device.offers)))
    yield from (f"not for a VM: {offer.not_for_vm}" for offer in device.offers if offer.not_for_vm)
    for cleanup in (fleet.cleanups[own.consumer] for own in device.holdings if own.given_up):
        whole = cleanup.allocation.footprint and is_whole(cleanup.allocation.footprint.mode)
        what = cleanup.state if whole else f"slot {ranges(cleanup.allocation.slots)} is {cleanup.state}"
        yield f"{what}: {cleanup.reason}" if cleanup.reason else what
    for left in (own for own in device.provider.resource_claims if own.reason):
        yield f"slot {ranges(left.slots)} is {left.state}: {left.reason}"


def _unprepared(unit: Assignment) -> Assignment:
    return replace(unit, handle=unit.handle and replace(unit.handle, prepared=False))


def _held(device: DeviceState) -> list[Allocation]:
    return [holding.allocation for holding in device.holdings if not holding.given_up]


def _pool_count(pool: Pool) -> Count:
    return Count(pool.resource_class, None, pool.total, pool.free, pool.used, 0)


def offer_counts(host: HostState, device: DeviceState) -> Iterator[Count]:
    for index, offer in enumerate(device.offers):
        free = 0 if host.group_blocks(device, offer, for_vm=True) else device.free[index]
        held = sum(own.amount for own in _held(device) if came_from(own, offer))
        yield Count(
            offer.resource_class, offer.type, device.totals[index], free, held, device.occupied[index]
        )


def class_counts(host: HostState, device: DeviceState) -> tuple[Count, ...]:
    """Types compete for a device, so their counts cannot be added."""
    key = state_of(host, device)
    return _counts.get(key) or _counts.keep(key, tuple(_class_counts(host, device)))


def _class_counts(host: HostState, device: DeviceState) -> Iterator[Count]:
    offers = list(zip(device.offers, device.open_starts, device.occupied, strict=True))
    held = _held(device)
    for name in dict.fromkeys([o.resource_class for o in device.offers] + [a.resource_class for a in held]):
        own = [entry for entry in offers if entry[0].resource_class == name]
        yield Count(
            name,
            None,
            total=most_of((offer, None) for offer, _, _ in own),
            free=most_of(
                (o, starts) for o, starts, _ in own if not host.group_blocks(device, o, for_vm=True)
            ),
            held=sum(allocation.amount for allocation in held if allocation.resource_class == name),
            occupied=sum(occupied for _, _, occupied in own),
        )


def assignments_of(
    host: str, provider: Provider, allocation: Allocation, for_vm: bool
) -> Iterator[Assignment]:
    need, name, footprint = allocation.need, allocation.resource_class, allocation.footprint
    if footprint is None:
        yield Assignment(
            need,
            name,
            device=provider.device,
            numa=provider.numa,
            amount=allocation.amount,
            missing=provider.missing,
        )
        return
    # By mode, because a report may give the same slots another class.
    offers = [
        offer
        for offer in provider.offers
        if offer.type == allocation.type and mode_of(offer) == footprint.mode
    ]
    offers.sort(key=lambda offer: offer.resource_class != allocation.resource_class)
    for slot in footprint.slots:
        offer = next((offer for offer in offers if slot in offer.slots), None)
        handle = handle_of(host, provider, offer, slot) if offer else None
        missing = provider.missing or (offer is None and not footprint.nominal)
        if handle and (missing or not for_vm):
            # A container takes device nodes, and VFIO's are among them.
            handle = replace(
                handle,
                prepared=not missing and bool(handle.device_nodes or handle.interfaces or handle.location),
            )
        yield Assignment(
            need,
            name,
            device=provider.device or provider.name,
            type=allocation.type,
            slot=slot,
            mode=mode_name(footprint.mode),
            numa=provider.numa,
            missing=missing,
            handle=handle,
        )


def handle_of(host: str, provider: Provider, offer: Offer, slot: int) -> Handle | None:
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
