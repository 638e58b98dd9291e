"""Splits a set of hosts into the sets that each keep a `same` rule on hosts."""

from collections.abc import Callable, Iterator

from slotwise.solver.budget import Budget
from slotwise.state.host import HostState
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex

_STEPS_TO_RANK, _STEPS_UNRANKED = 40, 10


def split_by_value(
    index: HostIndex,
    hosts: int,
    attribute: str,
    budget: Budget,
    ranked: Callable[[int], Iterator[HostState]] | None = None,
) -> Iterator[int]:
    """Yield the hosts that have each value of an attribute, in the order of their best if they are `ranked`.

    Hosts that lack the attribute pass the filters only under `if_known`. They suit any value, so they are in
    every set.
    """
    with_value = hosts & index.facts.hosts(index_keys.HOST_ATTRIBUTE_NAME, attribute)
    without_value = hosts ^ with_value
    if not with_value:
        yield without_value
    while with_value:
        budget.spend(_STEPS_TO_RANK if ranked else _STEPS_UNRANKED)
        first_host = next(ranked(with_value) if ranked else index.walk(with_value & -with_value))
        alike = with_value & hosts_sharing_value(index, first_host, attribute)
        with_value ^= alike
        yield alike | without_value


def hosts_sharing_value(index: HostIndex, host: HostState, attribute: str) -> int:
    return index.facts.hosts((index_keys.HOST_ATTRIBUTE, attribute), host.attributes.get(attribute))
