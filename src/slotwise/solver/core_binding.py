"""Names the threads behind amounts of `PCPU`. The strategies deal only in amounts, which suit alike hosts."""

from collections.abc import Sequence
from itertools import chain, islice

from msgspec.structs import replace

from slotwise.model.hosts import PCPU
from slotwise.model.records.allocations import ReplicaAllocations
from slotwise.solver.budget import Budget
from slotwise.solver.core_packing import CoreDemand, free_cores_by_size, pack_cores
from slotwise.state.host import HostState


def bind_cores(
    host: HostState, shares: Sequence[ReplicaAllocations], budget: Budget, *, is_exact: bool = True
) -> list[ReplicaAllocations] | None:
    """Give free cores to each allocation of `PCPU` on a node that has cores. None says that they do not fit.

    Unless it `is_exact`, an allocation may get more threads than its amount, which stays as it is.
    """
    pools = [pool for pool in host.pools if pool.cores]
    numbers = {pool.provider: number for number, pool in enumerate(pools)}
    demands = {
        (replica, position): CoreDemand(1 << numbers[allocation.provider], allocation.amount, is_exact)
        for replica, share in enumerate(shares)
        for position, allocation in enumerate(share)
        if allocation.resource_class == PCPU and allocation.provider in numbers
    }
    packed = pack_cores(dict(enumerate(map(free_cores_by_size, pools))), [*demands.values()], budget)
    if packed is None:
        return None
    untaken = {
        (number, size): iter([core for core in pool.free_cores if len(core) == size])
        for number, pool in enumerate(pools)
        for size in pool.core_sizes
    }
    bound = list(map(list, shares))
    for (replica, position), counts in zip(demands, packed, strict=True):
        cores = sorted(core for key, count in counts.items() for core in islice(untaken[key], count))
        bound[replica][position] = replace(bound[replica][position], cpus=tuple(chain.from_iterable(cores)))
    return list(map(tuple, bound))
