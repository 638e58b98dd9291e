"""The metrics by host, project and model. Users choose those names, so each metric's series are bounded."""

import heapq
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily, Metric

from slotwise.model.answers import UNIT_STATES
from slotwise.state.fleet import Fleet
from slotwise.views.breakdowns import UNKNOWN_MODEL, Tally, break_down
from slotwise.views.fleet_totals import FleetTotals

_MAX_HOST_UNIT_SERIES = 50_000  # This is enough for 12,500 hosts that each offer two classes.
_MAX_SERIES = 5_000


class _Gauge(NamedTuple):
    description: str
    labels: tuple[str, ...]


_GAUGES = {
    "host_units": _Gauge("Free and held units of devices other than NICs.", ("host", "class", "state")),
    "host_sick_devices": _Gauge("Devices that are missing or unhealthy.", ("host", "state")),
    "host_degraded_claims": _Gauge("Claims that hold a sick device of the host.", ("host",)),
    "project_units": _Gauge("Units that the project holds.", ("project", "class")),
    "project_quota_units": _Gauge("The project's limit on a class.", ("project", "class")),
    "project_max_duration_seconds": _Gauge("The longest that a claim may last.", ("project",)),
    "default_quota_units": _Gauge("The default quota's limit on a class.", ("class",)),
    "project_waiting_claims": _Gauge("Claims in the queue.", ("project",)),
    "project_degraded_claims": _Gauge("Claims that hold a sick device.", ("project",)),
    "model_units": _Gauge("Units without a type, by state.", ("model", "class", "state")),
    "model_devices": _Gauge("Devices, missing ones included.", ("model",)),
    "model_sick_devices": _Gauge("Devices that are missing or unhealthy.", ("model", "state")),
}


def breakdown_gauges(fleet: Fleet, totals: FleetTotals) -> Iterator[Metric]:
    """Yield each metric, and how many of its series are over its bound.

    Those that are kept are the first by their labels. Keeping the largest would change the set at every
    scrape, and Prometheus pays for each series that it has ever seen.
    """
    breakdowns = break_down(fleet)
    tallies = breakdowns._asdict() | {"model_units": _model_units(totals)}
    omitted = GaugeMetricFamily(
        "slotwise_omitted_series", "Series that are left out of a metric, past its bound.", labels=["metric"]
    )
    for name, (description, labels) in _GAUGES.items():
        family = GaugeMetricFamily(f"slotwise_{name}", description, labels=labels)
        bound = _MAX_HOST_UNIT_SERIES if name == "host_units" else _MAX_SERIES
        for label_values, value in heapq.nsmallest(bound, tallies[name].items()):
            family.add_metric(label_values, value)
        omitted.add_metric([family.name], len(tallies[name]) - len(family.samples))
        yield family
    yield omitted
    yield GaugeMetricFamily(
        "slotwise_degraded_claims",
        "Claims that hold a sick device, whatever their gravest state.",
        breakdowns.project_degraded_claims.total(),
    )


def _model_units(totals: FleetTotals) -> Tally:
    units: Tally = Counter()
    for offering, count in totals.offerings.items():
        if not offering.type:
            for state in UNIT_STATES:
                units[offering.product or UNKNOWN_MODEL, count.resource_class, state] += getattr(count, state)
    return units
