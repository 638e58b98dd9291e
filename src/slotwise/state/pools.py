"""The counted classes of a host, and what is free of each. This is the one statement of which cores are."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from msgspec.structs import replace

from slotwise.model.base import Value
from slotwise.model.hosts import PCPU, Core
from slotwise.model.id_ranges import parse_ranges
from slotwise.model.reasons import Reason
from slotwise.model.records.allocations import Allocation, Inventory
from slotwise.model.records.providers import Provider

Usage = dict[tuple[str, str], int]  # The amounts that are held, by provider and resource class.


class PoolState(Value, frozen=True):
    """An amount of one resource class that is counted on a provider, such as a NUMA node's `VCPU`."""

    provider: str
    resource_class: str
    numa: int | None
    traits: tuple[str, ...]
    attributes: dict[str, str]
    total: int
    strict_inventory: Inventory | None
    """Its inventory, if that refuses some amounts even when they are free."""
    withheld: tuple[Reason, ...]
    """Every reason why it takes no new claim."""
    free: int
    used: int = 0
    kept: int = 0
    """How much is kept for the queue, out of what is unused or comes free."""
    cores: tuple[Core, ...] = ()
    """Those whose threads it counts, if it is the `PCPU` of a node that lists them."""
    free_cores: tuple[Core, ...] = ()
    unlisted: int = 0
    """How many of its held threads a later report has left out of `cores`. They are not in `total`."""

    @property
    def core_sizes(self) -> tuple[int, ...]:
        """The numbers of threads that its cores have. `PCPU` that lists no cores goes thread by thread."""
        if self.resource_class != PCPU:
            return ()
        return tuple(sorted(set(map(len, self.cores)))) or (1,)


def build_pool(
    provider: Provider, resource_class: str, attributes: dict[str, str], withheld: tuple[Reason, ...]
) -> PoolState:
    inventory = provider.inventories[resource_class]
    total = max(inventory.capacity, 0)
    kept = sum(unit.amount for unit in provider.kept_units if unit.resource_class == resource_class)
    return PoolState(
        provider=provider.uuid,
        resource_class=resource_class,
        numa=provider.numa,
        traits=provider.traits if provider.kind == "device" else (),
        attributes=attributes,
        total=total,
        strict_inventory=inventory if inventory.max_unit < total or not inventory.allows(1) else None,
        withheld=withheld,
        free=0 if withheld else max(total - kept, 0),
        kept=kept,
        cores=provider.cores if resource_class == PCPU else (),
    )


def with_usage(
    pools: Sequence[PoolState], usage: Usage, providers: Mapping[str, Provider], root: str
) -> tuple[PoolState, ...]:
    """Return a host's pools under a new usage. A pool whose use is unchanged stays the same object."""
    relocated = _relocated_usage(pools, usage, providers, root)
    updated = list(pools)
    for index, pool in enumerate(pools):
        used = usage.get((pool.provider, pool.resource_class), 0)
        if relocated and pool.resource_class in relocated:
            charged = min(relocated[pool.resource_class], max(pool.total - used, 0))
            relocated[pool.resource_class] -= charged
            used += charged
        if used != pool.used:
            free = 0 if pool.withheld else max(pool.total - used - pool.kept, 0)
            updated[index] = replace(pool, used=used, free=free)
    return tuple(updated)


def with_held_threads(
    pools: Sequence[PoolState], held: Iterable[Allocation], providers: Mapping[str, Provider]
) -> tuple[PoolState, ...]:
    """Correct what `with_usage` has counted, for the threads that these allocations hold.

    A thread is known by its number on the whole host. So it stays its holder's wherever a later report puts
    it: in another core, on another node, or among the shared CPUs.
    """
    dedicated = [allocation for allocation in held if allocation.cpus]
    held_threads = threads_of(dedicated)
    updated = list(pools)
    for index, pool in enumerate(pools):
        if pool.cores:
            on_pool = [allocation for allocation in dedicated if allocation.provider == pool.provider]
            pool = _with_free_cores(pool, on_pool, held_threads, providers[pool.provider].kept_units)
        elif pool.resource_class == "VCPU" and not pool.withheld:
            lost = len(held_threads.intersection(parse_ranges(pool.attributes.get("cpuset"))))
            pool = replace(pool, free=max(pool.total - pool.used - pool.kept - lost, 0))
        if pool != pools[index]:
            updated[index] = pool
    return tuple(updated)


def threads_of(allocations: Iterable[Allocation]) -> frozenset[int]:
    return frozenset(chain.from_iterable(allocation.cpus for allocation in allocations))


def _with_free_cores(
    pool: PoolState,
    on_pool: Sequence[Allocation],
    held_threads: frozenset[int],
    kept_units: Sequence[Allocation],
) -> PoolState:
    """Return a pool with the cores of which no thread is held, less those that must be set aside.

    Cores are set aside for the queue, and for amounts that were granted before the node listed its cores.
    """
    unnamed = pool.used - sum(allocation.amount for allocation in on_pool)
    kept_threads = threads_of(kept_units)
    free_cores = [core for core in pool.cores if held_threads.isdisjoint(core) and not pool.withheld]
    free_cores.sort(key=lambda core: not kept_threads.isdisjoint(core))
    to_set_aside = unnamed + pool.kept
    while to_set_aside > 0 and free_cores:
        to_set_aside -= len(free_cores.pop())
    own_threads = threads_of(on_pool)
    return replace(
        pool,
        free=sum(map(len, free_cores)),
        used=unnamed + len(own_threads),
        free_cores=tuple(free_cores),
        unlisted=len(own_threads.difference(*pool.cores)),
    )


def _relocated_usage(
    pools: Sequence[PoolState], usage: Usage, providers: Mapping[str, Provider], root: str
) -> dict[str, int]:
    """Return what is held of each class that a report has since moved from the host to its nodes, or back."""
    is_on_root = {pool.resource_class: pool.provider == root for pool in pools}
    relocated: dict[str, int] = {}
    for (uuid, resource_class), amount in usage.items():
        if resource_class in is_on_root:
            former_kind = "numa" if is_on_root[resource_class] else "host"
            if providers[uuid].kind == former_kind:
                relocated[resource_class] = relocated.get(resource_class, 0) + amount
    return relocated
