"""Sums the counts of all hosts, for the overview and the metrics."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from slotwise.model.answers import Count
from slotwise.model.records.providers import product_of
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.interning import derived_with_fleet
from slotwise.views.counts import DeviceCounts, device_counts, pool_counts, sum_counts
from slotwise.views.documents import TROUBLES, device_states
from slotwise.views.visibility import visible_hosts

TROUBLES_NEEDING_ATTENTION = ("missing", "unhealthy", "quarantined")  # The others pass, or were chosen.


class Offering(NamedTuple):
    """What people pick devices by: a type; or, where there is none, the product."""

    resource_class: str
    type: str | None = None
    product: str | None = None


class HostSummary(NamedTuple):
    """What the fleet's totals need to know of one host.

    `devices` has each device's product and counts, `states` its states by its id, and `troubles` a device's
    id and a state for each trouble.

    `in_use` is the mean share of its devices that claims take. NICs count only where it has nothing else,
    and a missing device only while it is held. It `is_idle` if all its units are free, and it does not need
    attention.
    """

    pools: list[Count]
    devices: list[tuple[str | None, DeviceCounts]]
    states: dict[str, tuple[str, ...]]
    troubles: list[tuple[str, str]]
    in_use: float
    needs_attention: bool
    is_idle: bool


class FleetTotals(NamedTuple):
    """The totals of a fleet. `hosts` are counted by their agent, and `devices` once for each trouble."""

    classes: tuple[Count, ...]
    offerings: dict[Offering, Count]
    hosts: dict[str, int]
    devices: dict[str, int]


def total_fleet(fleet: Fleet, project: str | None = None) -> FleetTotals:
    """Total the hosts that are open to a project, or else all."""
    hosts = list(visible_hosts(fleet, project))
    summaries = [summarise_host(fleet, host) for host in hosts]
    offerings: dict[Offering, Counter[Count]] = {}
    for (product, counts), times in Counter(
        chain.from_iterable(host_summary.devices for host_summary in summaries)
    ).items():
        for count in counts.resources:
            offering = Offering(count.resource_class, count.type, None if count.type else product)
            offerings.setdefault(offering, Counter())[count] += times
    agents = Counter[str](host.root_provider.management.agent or "none" for host in hosts)
    troubles = Counter(state for host_summary in summaries for _, state in host_summary.troubles)
    return FleetTotals(
        sum_classes(summaries),
        {offering: sum_counts(counts)[0] for offering, counts in offerings.items()},
        {agent: agents[agent] for agent in ("alive", "silent", "none")},
        {state: troubles[state] for state in TROUBLES},
    )


def sum_classes(summaries: Sequence[HostSummary]) -> tuple[Count, ...]:
    """Return a count for each class of some hosts."""
    classes = Counter(chain.from_iterable(host_summary.pools for host_summary in summaries))
    devices = Counter(counts for host_summary in summaries for _, counts in host_summary.devices)
    for counts, times in devices.items():
        classes.update(dict.fromkeys(counts.classes, times))
    return sum_counts(classes)


@derived_with_fleet
def summarise_host(fleet: Fleet, host: HostState) -> HostSummary:
    counted_devices = [(device, device_counts(host, device)) for device in host.devices]
    states = {
        device.provider.device or "": device_states(fleet, host, device, counts)
        for device, counts in counted_devices
    }
    usable = [counts for device, counts in counted_devices if counts.classes or not device.provider.missing]
    shares = [counts.in_use for counts in usable if not counts.is_nic] or [counts.in_use for counts in usable]
    troubles = [
        (device_id, state)
        for device_id, all_states in states.items()
        for state in all_states
        if state in TROUBLES
    ]
    needs_attention = host.root_provider.management.agent == "silent" or any(
        state in TROUBLES_NEEDING_ATTENTION for _, state in troubles
    )
    pools = pool_counts(host)
    all_counts = chain(pools, *(counts.classes for _, counts in counted_devices))
    return HostSummary(
        pools,
        [(product_of(device.provider), counts) for device, counts in counted_devices],
        states,
        troubles,
        sum(shares) / (len(shares) or 1),
        needs_attention,
        not needs_attention and all(count.free == count.total for count in all_counts),
    )
