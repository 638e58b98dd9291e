"""Which of a host's offers and pools can serve a need, and which of them are better to take."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from slotwise.model.records import mode_of
from slotwise.model.requests import Need, choices, has_attributes, has_traits
from slotwise.solver.positions import best_start
from slotwise.solver.state import HostState
from slotwise.solver.stock import Source

Worth = Mapping[str, float]  # how scarce each model of device is; 1 where it is not listed
Origin = tuple[int, int | None]  # a device's index and its offer's, or a pool's index and None


def origins(host: HostState, need: Need) -> Iterator[Origin]:
    """Everything that matches the need, free or not. A need of type "" takes only offers without a type."""
    offered = False
    for index, device in enumerate(host.devices):
        for number, offer in enumerate(device.offers):
            offered = offered or offer.resource_class == need.resource_class
            if (
                offer.resource_class == need.resource_class
                and need.type in (None, offer.type or "")
                and offer.type not in need.not_types
                and (not need.traits or has_traits(need.traits, device.provider.traits))
                and all(device.attribute(offer, name) in choices(v) for name, v in need.where.items())
            ):
                yield index, number
    # An inventory that is too large to number cannot mix with an agent's devices. The devices win.
    for index, pool in enumerate(() if offered else host.pools):
        if (
            pool.resource_class == need.resource_class
            and need.type is None
            and (pool.strict is None or pool.strict.allows(need.count))
            and has_traits(need.traits, pool.traits)
            and has_attributes(need.where, pool.attributes)
        ):
            yield index, None


def is_free(host: HostState, origin: Origin, *, for_vm: bool) -> bool:
    index, offer = origin
    if offer is None:
        return host.pools[index].free > 0
    device = host.devices[index]
    return device.free[offer] > 0 and not host.blocks(device, device.offers[offer], for_vm=for_vm)


def attribute_at(host: HostState, origin: Origin, name: str) -> str | None:
    index, offer = origin
    if offer is None:
        return host.pools[index].attributes.get(name)
    return host.devices[index].attribute(host.devices[index].offers[offer], name)


def source_at(host: HostState, origin: Origin) -> Source:
    index, number = origin
    if number is None:
        return Source(place=origin, units=host.pools[index].free)
    device = host.devices[index]
    offer = device.offers[number]
    place = origin if device.independent else index
    return Source(place, device.free[number], mode_of(offer), offer.size, device.open_starts[number])


def best_first(host: HostState, wants: Sequence[tuple[Need, list[Origin]]], worth: Worth) -> list[Origin]:
    """The origins of needs, which come tightest first, in the order that leaves the most room."""
    on_node: Counter[int | None] = Counter()
    on_switch: Counter[str | None] = Counter()
    for device in host.devices:
        on_node[device.provider.numa] += round(1000 * device.room * worth.get(device.model, 1))
        on_switch[device.attributes.get("pcie_switch")] += round(1000 * device.room)

    def device_rank(origin: Origin) -> tuple[object, ...]:
        device = host.devices[origin[0]]
        numa = device.provider.numa
        lost = device.room - best_start(device, origin[1] or 0, 0)[1]
        return (
            device.idle,
            round(lost * worth.get(device.model, 1), 6),
            device.room,
            numa is None,
            near is not None and numa != near,
            on_node[numa],
            numa,
            on_switch[device.attributes.get("pcie_switch")],
        )

    def pool_rank(origin: Origin, need: Need) -> tuple[object, ...]:
        pool = host.pools[origin[0]]
        return pool.free < need.count, pool.numa != near, on_node[pool.numa], pool.free

    ranks: dict[Origin, tuple[object, ...]] = {}
    near = None  # the NUMA node that the tightest need will try first
    for need, found in wants:
        for origin in found:
            if origin not in ranks:
                is_pool = origin[1] is None
                ranks[origin] = (is_pool, *(pool_rank(origin, need) if is_pool else device_rank(origin)))
        if near is None and found:
            index, offer = min(found, key=ranks.__getitem__)
            near = host.pools[index].numa if offer is None else host.devices[index].provider.numa
    return sorted(ranks, key=ranks.__getitem__)
