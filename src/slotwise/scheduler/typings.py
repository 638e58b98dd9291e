"""Quotas on types, for needs that name none. Each way to share such a need among the types is a variant."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, islice

from msgspec.structs import replace

from slotwise.model.requests import Need, Request, Sort, with_parts
from slotwise.scheduler.joint import Demand, Rooms

_WAYS = 32  # of one variant; past it, the plainest are kept


def tight_types(demands: Sequence[Demand], rooms: Rooms) -> list[Sort]:
    """Those whose quota could not bear it, were all the needs that name no type to take them."""

    def most(request: Request, sort: Sort) -> int:
        return sum(
            n.count
            for n in request.needs.values()
            if n.resource_class == sort[0] and n.type in (None, sort[1])
        )

    typed = (sort for sort in rooms if sort[1] is not None)
    return [
        s
        for s in typed
        if sum(d.replicas * max(most(own, s) for own in d.variants) for d in demands) > rooms[s]
    ]


def typings(request: Request, tight: Sequence[Sort], rooms: Rooms) -> list[Request]:
    """In each, it is known how many units are of each tight type."""
    ways = [request]
    for name, need in request.needs.items():
        types = [own for resource_class, own in tight if own and resource_class == need.resource_class]
        if types and need.type is None:
            shared = list(islice(_shared(need, types, rooms), _WAYS))
            ways = list(
                islice(
                    filter(None, (with_parts(way, name, parts) for parts in shared for way in ways)), _WAYS
                )
            )
    return ways


def _shared(need: Need, types: list[str], rooms: Rooms) -> Iterator[list[Need]]:
    rest = replace(need, not_types=(*need.not_types, *types))
    kinds = [
        rest,
        *(
            replace(need, type=own)
            for own in types
            if own not in need.not_types and rooms[need.resource_class, own]
        ),
    ]
    yield from ([own] for own in kinds)
    for picks in (
        combinations_with_replacement(range(len(kinds)), need.count) if 1 < need.count <= _WAYS else ()
    ):
        if len(counts := Counter(picks)) > 1:
            yield [replace(kinds[kind], count=count) for kind, count in counts.items()]
