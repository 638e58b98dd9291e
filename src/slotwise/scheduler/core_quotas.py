"""Handles quotas on `PCPU`, where whole cores may give a need more threads than it asks for.

A quota counts the threads that are held. A need for 3 gets 4 where cores have two threads, and 3 where they
have one. So each number that it could get becomes a split of its request, as in `type_quotas`.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import gcd
from typing import cast

from msgspec.structs import astuple, replace

from slotwise.model.hosts import PCPU
from slotwise.model.requests import Need, Request, ResourceKey
from slotwise.scheduler.demands import Demand
from slotwise.scheduler.quota_headroom import QuotaHeadroom
from slotwise.solver.compiled_request import ExactNeed
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex

THREADS: ResourceKey = PCPU, None


def pin_forced_threads(
    index: HostIndex, demands: Sequence[Demand], headroom: QuotaHeadroom
) -> Sequence[Demand]:
    """Round up each need that gets the same number of threads on every host."""
    if THREADS not in headroom:
        return demands

    def pin(need: Need) -> Need:
        counts = _possible_counts(index, need)
        return replace(need, count=counts[0]) if len(counts) == 1 else need

    def pin_all(request: Request) -> Request:
        return replace(request, needs={name: pin(need) for name, need in request.needs.items()})

    return [demand._replace(variants=tuple(map(pin_all, demand.variants))) for demand in demands]


def is_thread_limit_tight(index: HostIndex, demands: Sequence[Demand], headroom: QuotaHeadroom) -> bool:
    """Return whether the limit on `PCPU` could be exceeded, depending on the cores that the needs get."""
    if THREADS not in headroom:
        return False
    most_taken, has_a_choice = 0, False
    for demand in demands:
        counts_by_variant = [
            [_possible_counts(index, need) for need in variant.needs.values() if need.resource_class == PCPU]
            for variant in demand.variants
        ]
        most_taken += demand.replicas * max(sum(map(max, by_need)) for by_need in counts_by_variant)
        has_a_choice |= any(len(counts) > 1 for by_need in counts_by_variant for counts in by_need)
    return has_a_choice and most_taken > headroom[THREADS]


def thread_splits(index: HostIndex, request: Request) -> Iterator[Request]:
    """Yield the request with each number of threads that its needs could get, the fewest first."""
    choices_by_need = [
        [replace(ExactNeed(*astuple(need)), count=count) for count in counts] if len(counts) > 1 else [need]
        for need in request.needs.values()
        for counts in [_possible_counts(index, need)]
    ]
    for needs in product(*choices_by_need):
        yield replace(request, needs=dict(zip(request.needs, needs, strict=True)))


def _possible_counts(index: HostIndex, need: Need) -> list[int]:
    """Return the amounts that a need might get. It has a surplus only from cores that are all larger."""
    if need.resource_class != PCPU:
        return [need.count]
    sizes = list(cast("Iterator[int]", index.facts.values(index_keys.CORE_SIZE))) or [1]
    return [
        need.count + surplus
        for surplus in range(max(sizes))
        if (need.count + surplus) % gcd(*(size for size in sizes if size > surplus)) == 0
    ]
