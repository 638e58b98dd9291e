"""A host now: its providers, what is held on them, and what that leaves free.

What is free or blocked is always derived here from live allocations, and never stored.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from slotwise.model.base import Value
from slotwise.model.hosts import Offer
from slotwise.model.records import Allocation, Provider, mode_of
from slotwise.solver import cells
from slotwise.solver.bits import mask_of


class Holding(Value, frozen=True):
    consumer: str
    allocation: Allocation


class Pool(Value, frozen=True):
    """A counted class on the host or on one of its NUMA nodes."""

    provider: str
    resource_class: str
    numa: int | None
    attributes: dict[str, str]
    total: int
    used: int = 0

    @property
    def free(self) -> int:
        return max(self.total - self.used, 0)


class DeviceState(Value, frozen=True):
    """The tuples of numbers have one entry for each offer. IOMMU groups are the host's to apply."""

    provider: Provider
    attributes: dict[str, str]
    model: str  # equal for devices of one make, with the same offers and traits
    totals: tuple[int, ...]
    holdings: tuple[Holding, ...] = ()
    open_starts: tuple[int, ...] = ()
    free: tuple[int, ...] = ()
    occupied: tuple[int, ...] = ()
    supply: tuple[tuple[str, str | None, int], ...] = ()  # free units by class and type; None is any type
    room: float = 0

    @property
    def offers(self) -> tuple[Offer, ...]:
        return () if self.provider.missing else self.provider.offers

    @property
    def group(self) -> str | None:
        return self.attributes.get("iommu_group")

    @property
    def idle(self) -> bool:
        return not self.holdings and not any(self.occupied)

    def attribute(self, offer: Offer, name: str) -> str | None:
        return offer.type if name == "type" else self.attributes.get(name)

    def room_after(self, mode: str, taken: int) -> float:
        """How much could still be handed out, from 1 for an idle device to 0, were `taken` held too."""
        shares = (
            cells.most_units(cells.clear_of(starts, offer.size, taken), offer.size) / total
            for offer, starts, total in zip(self.offers, self.open_starts, self.totals, strict=True)
            if starts and mode_of(offer) == mode
        )
        return sum(shares) / len(self.offers)


class HostState(Value, frozen=True):
    providers: dict[str, Provider]
    name: str
    traits: frozenset[str]
    attributes: dict[str, str]
    nodes: tuple[int, ...]
    pools: tuple[Pool, ...]
    devices: tuple[DeviceState, ...]
    busy_groups: frozenset[str] = frozenset()
    taken_groups: frozenset[str] = frozenset()

    @property
    def root(self) -> Provider:
        return self.providers[next(iter(self.providers.values())).root]

    def blocks(self, device: DeviceState, offer: Offer, *, for_vm: bool) -> bool:
        """Whether the device's IOMMU group keeps this offer from a new replica."""
        return device.group in (self.busy_groups if for_vm and offer.whole else self.taken_groups)

    def plus(self, holdings: Sequence[Holding]) -> "HostState":
        return _changed(self, holdings, 1) if holdings else self

    def minus(self, holdings: Sequence[Holding]) -> "HostState":
        return _changed(self, holdings, -1) if holdings else self

    def admits(self, allocations: Iterable[Allocation]) -> bool:
        """Whether allocations that were chosen together, on these same providers, are all still free."""
        left = {(pool.provider, pool.resource_class): pool.free for pool in self.pools}
        devices = {device.provider.uuid: device for device in self.devices}
        for allocation in allocations:
            if (footprint := allocation.footprint) is None:
                left[allocation.provider, allocation.resource_class] -= allocation.amount
                continue
            device = devices[allocation.provider]
            index = next(i for i, offer in enumerate(device.offers) if came_from(allocation, offer))
            if mask_of(footprint.slots) & ~device.open_starts[index]:
                return False
            if self.blocks(device, device.offers[index], for_vm=footprint.takes_group):
                return False
        return min(left.values(), default=0) >= 0


def host_state(providers: Iterable[Provider], holdings: Sequence[Holding] = ()) -> HostState:
    tree = sorted(providers, key=lambda p: (p.numa or 0, len(p.name), p.name))  # gpu2 before gpu10
    root = next(provider for provider in tree if provider.kind == "host")
    places = {provider.uuid: _place_attributes(provider) for provider in tree if provider.kind != "device"}
    empty = HostState(
        providers={provider.uuid: provider for provider in tree},
        name=root.name,
        traits=frozenset(root.traits + root.labels.traits),
        attributes={**root.attributes, **root.labels.attributes, "host": root.name},
        nodes=tuple(p.numa for p in tree if p.kind == "numa" and p.numa is not None and not p.missing),
        pools=tuple(
            Pool(provider.uuid, resource_class, provider.numa, places[provider.uuid], inventory.total)
            for provider in tree
            if not provider.missing
            for resource_class, inventory in sorted(provider.inventories.items())
        ),
        devices=tuple(_device(p, places.get(p.parent or "", {})) for p in tree if p.kind == "device"),
    )
    return _changed(empty, holdings, 1)


def came_from(allocation: Allocation, offer: Offer) -> bool:
    return (
        allocation.footprint is not None
        and (allocation.resource_class, allocation.type) == (offer.resource_class, offer.type)
        and allocation.footprint.mode == mode_of(offer)
    )


def most_of(offers: Iterable[tuple[Offer, int | None]]) -> int:
    """No more units than this can be had from these offers of one device, at these starts or at all."""
    modes: dict[str, tuple[int, int]] = {}
    for offer, given in offers:
        starts = cells.starts_of(offer) if given is None else given
        units, all_starts = modes.get(mode_of(offer), (0, 0))
        modes[mode_of(offer)] = units + cells.most_units(starts, offer.size), all_starts | starts
    return max((min(units, starts.bit_count()) for units, starts in modes.values()), default=0)


def _supply(offers: Sequence[Offer], open_starts: Sequence[int]) -> tuple[tuple[str, str | None, int], ...]:
    kinds: dict[tuple[str, str | None], list[tuple[Offer, int]]] = {}
    for offer, starts in zip(offers, open_starts, strict=True):
        for of_type in dict.fromkeys((None, offer.type)) if starts else ():
            kinds.setdefault((offer.resource_class, of_type), []).append((offer, starts))
    return tuple((resource_class, of_type, most_of(own)) for (resource_class, of_type), own in kinds.items())


def _own_attributes(provider: Provider) -> dict[str, str]:
    return {k: v for k, v in provider.attributes.items() if k not in ("numa", "device", "type")}


def _place_attributes(provider: Provider) -> dict[str, str]:
    """A host's own attributes select hosts: its units do not inherit them."""
    return {} if provider.numa is None else {**_own_attributes(provider), "numa": str(provider.numa)}


def _device(provider: Provider, inherited: dict[str, str]) -> DeviceState:
    attributes = {**inherited, **_own_attributes(provider), "device": provider.device or ""}
    offers = () if provider.missing else provider.offers
    totals = tuple(cells.most_units(cells.starts_of(offer), offer.size) for offer in offers)
    ways = [(o.resource_class, o.type, o.mode, o.count, o.size, o.starts) for o in offers]
    model = repr((ways, provider.traits, attributes.get("product_id"), attributes.get("model")))
    return _holding(DeviceState(provider, attributes, model, totals), ())


def _changed(host: HostState, holdings: Sequence[Holding], sign: int) -> HostState:
    amounts: Counter[tuple[str, str]] = Counter()
    units: dict[str, list[Holding]] = {}
    for holding in holdings:
        if holding.allocation.footprint is None:
            amounts[holding.allocation.provider, holding.allocation.resource_class] += (
                holding.allocation.amount
            )
        else:
            units.setdefault(holding.allocation.provider, []).append(holding)

    def pool_now(pool: Pool) -> Pool:
        amount = amounts.get((pool.provider, pool.resource_class))
        return replace(pool, used=pool.used + sign * amount) if amount else pool

    def device_now(device: DeviceState) -> DeviceState:
        if not (changed := units.get(device.provider.uuid)):
            return device
        if sign > 0:
            return _holding(device, (*device.holdings, *changed))
        leaving = set(changed)
        return _holding(device, tuple(holding for holding in device.holdings if holding not in leaving))

    devices = tuple(map(device_now, host.devices))
    busy, taken = _groups(devices)
    pools = tuple(map(pool_now, host.pools))
    return replace(host, pools=pools, devices=devices, busy_groups=busy, taken_groups=taken)


def _holding(device: DeviceState, holdings: tuple[Holding, ...]) -> DeviceState:
    """The device with exactly these holdings."""
    held: dict[str, int] = {}
    for holding in holdings:
        if footprint := holding.allocation.footprint:
            held[footprint.mode] = held.get(footprint.mode, 0) | cells.covered(
                mask_of(footprint.slots), footprint.size
            )
    # An agent also sees the ledger's own units in use. Those are held, not occupied.
    occupied = tuple(
        cells.clear_of(mask_of(offer.occupied), offer.size, held.get(mode_of(offer), 0))
        for offer in device.offers
    )
    in_use = [(offer, starts) for offer, starts in zip(device.offers, occupied, strict=True) if starts]

    def taken_from(offer: Offer) -> dict[str, int]:
        taken = dict(held)
        for other, starts in in_use:
            # The kernel's count for an mdev type already allows for live mdevs of the other types.
            if (mode := mode_of(other)) == mode_of(offer) or not (other.mdev_type and offer.mdev_type):
                taken[mode] = taken.get(mode, 0) | cells.covered(starts, other.size)
        return taken

    open_starts = tuple(_open_starts(device, offer, taken_from(offer), holdings) for offer in device.offers)
    free = tuple(map(cells.most_units, open_starts, (offer.size for offer in device.offers)))
    room = sum(units / total for units, total in zip(free, device.totals, strict=True) if units)
    return replace(
        device,
        holdings=holdings,
        open_starts=open_starts,
        free=free,
        occupied=tuple(starts.bit_count() for starts in occupied),
        supply=_supply(device.offers, open_starts),
        room=room and room / len(free),
    )


def _open_starts(device: DeviceState, offer: Offer, taken: dict[str, int], held: Sequence[Holding]) -> int:
    if not taken:
        return cells.starts_of(offer)
    mode = mode_of(offer)
    if taken.keys() != {mode}:
        return 0
    starts = cells.clear_of(cells.starts_of(offer), offer.size, taken[mode])
    if offer.count is None or not taken[mode] >> offer.count:
        return starts
    # A count may have shrunk below slots that are still held. They count all the same.
    own = sum(holding.allocation.amount for holding in held if came_from(holding.allocation, offer))
    width = max(
        cells.covered(cells.starts_of(other), other.size).bit_length()
        for other in device.offers
        if mode_of(other) == mode
    )
    return cells.first(starts, min(offer.count - own, width - taken[mode].bit_count()))


def _groups(devices: Iterable[DeviceState]) -> tuple[frozenset[str], frozenset[str]]:
    """The IOMMU groups in which anything is in use, and those that went whole to a VM."""
    uses: list[tuple[str | None, bool]] = []
    for device in devices:
        for holding in device.holdings:
            if footprint := holding.allocation.footprint:
                uses.append((footprint.iommu_group, footprint.takes_group))
        if any(device.occupied):
            uses += [
                (device.group, o.whole) for o, n in zip(device.offers, device.occupied, strict=True) if n
            ]
    return (
        frozenset(group for group, _ in uses if group is not None),
        frozenset(group for group, taken in uses if group is not None and taken),
    )
