"""Breaks the fleet's counts down by host, by project and by model of device, for the metrics."""

from collections import Counter
from typing import NamedTuple

from slotwise.model.quotas import EVERY_PROJECT, Quota, parse_resource_key
from slotwise.model.records.providers import product_of
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.interning import derived
from slotwise.state.quotas import effective_quota, known_projects
from slotwise.views.counts import device_counts, sum_counts
from slotwise.views.health import claims_on_sick_devices, sick_devices_on

UNKNOWN_MODEL = "unknown"

Tally = Counter[tuple[str, ...]]


class Breakdowns(NamedTuple):
    """Counts that are keyed by the host, the project or the model in their name, and then as noted."""

    host_units: Tally
    """By class, and `free` or `held`. NICs and pools are left out."""
    host_sick_devices: Tally
    """By `missing` or `unhealthy`. A device that is both counts under both."""
    host_degraded_claims: Tally
    project_units: Tally
    """By class."""
    project_quota_units: Tally
    """By class. Limits on a type or a product are left out."""
    project_max_duration_seconds: Tally
    default_quota_units: Tally
    """By class alone. Limits on a type or a product are left out."""
    project_waiting_claims: Tally
    project_degraded_claims: Tally
    model_devices: Tally
    model_sick_devices: Tally
    """As `host_sick_devices`."""


def break_down(fleet: Fleet) -> Breakdowns:
    """Count by host, project and model. `fleet` may be a planning snapshot."""
    breakdowns = Breakdowns(*(Counter() for _ in Breakdowns._fields))
    for host in fleet.hosts.walk(fleet.hosts.all_hosts):
        _add_host(breakdowns, host)
    for uuid, devices in claims_on_sick_devices(fleet).items():
        breakdowns.project_degraded_claims[fleet.consumers[uuid].project,] += 1
        breakdowns.host_degraded_claims.update({(fleet.host_name(device.uuid),) for device in devices})
    breakdowns.project_waiting_claims.update(
        (claim.project,) for claim in fleet.consumers.values() if claim.state == "waiting"
    )
    for project, usage in fleet.usage.items():
        for (resource_class, unit_name), units in usage.items():
            if unit_name is None and units:
                breakdowns.project_units[project, resource_class] = units
    for project in known_projects(fleet):
        quota = effective_quota(fleet, project)
        for resource_class, limit in _limits_on_classes(quota):
            breakdowns.project_quota_units[project, resource_class] = limit
        if quota.max_duration:
            breakdowns.project_max_duration_seconds[project,] = quota.max_duration
    for resource_class, limit in _limits_on_classes(effective_quota(fleet, EVERY_PROJECT)):
        breakdowns.default_quota_units[resource_class,] = limit
    return breakdowns


def _limits_on_classes(quota: Quota) -> list[tuple[str, int]]:
    return [(key, limit) for key, limit in quota.limits.items() if parse_resource_key(key)[1] is None]


def _add_host(breakdowns: Breakdowns, host: HostState) -> None:
    units, models = _units_and_models(host)
    for key, amount in units:
        breakdowns.host_units[key] = amount
    for key, amount in models:
        breakdowns.model_devices[key] += amount
    for device in sick_devices_on(host):
        provider = device.provider
        for state, is_in_state in (("missing", provider.missing), ("unhealthy", provider.fault)):
            if is_in_state:
                breakdowns.host_sick_devices[host.name, state] += 1
                breakdowns.model_sick_devices[product_of(provider) or UNKNOWN_MODEL, state] += 1


_Entries = list[tuple[tuple[str, ...], int]]


@derived
def _units_and_models(host: HostState) -> tuple[_Entries, _Entries]:
    """Return a host's entries of `host_units`, and its part of `model_devices`."""
    all_counts = (device_counts(host, device) for device in host.devices)
    units: _Entries = []
    for count in sum_counts(count for counts in all_counts if not counts.is_nic for count in counts.classes):
        units.append(((host.name, count.resource_class, "free"), count.free))
        units.append(((host.name, count.resource_class, "held"), count.held))
    models: Tally = Counter((product_of(device.provider) or UNKNOWN_MODEL,) for device in host.devices)
    return units, list(models.items())
