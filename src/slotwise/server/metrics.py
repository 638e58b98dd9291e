"""The metrics that Prometheus scrapes."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import cache
from typing import TypeVar, get_args

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, Metric

from slotwise.model.answers import UNIT_STATES
from slotwise.model.reservations import ReservationState
from slotwise.model.transitions import CLAIM_STATES
from slotwise.server.breakdown_metrics import breakdown_gauges
from slotwise.server.write_path import Ledger
from slotwise.state.fleet import Fleet
from slotwise.views.fleet_totals import FleetTotals, total_fleet
from slotwise.views.health import claims_on_sick_devices
from slotwise.views.reservations import reservation_state

LabelValues = TypeVar("LabelValues", bound=tuple[str, ...])

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_REQUESTS_COUNTED_TOGETHER = 256  # One loop over many keeps the counters in the processor's cache.


class Metrics:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._registry = ledger, (registry := prometheus.CollectorRegistry())
        prometheus.ProcessCollector(registry=registry)
        self._requests = prometheus.Counter(
            "slotwise_requests", "Requests answered.", ("method", "route", "status"), registry=registry
        )
        self._refusals = prometheus.Counter(
            "slotwise_refusals", "Requests refused, by the problem's code.", ("code",), registry=registry
        )
        self._seconds = prometheus.Histogram(
            "slotwise_request_seconds",
            "Time to answer, without long polls.",
            ("method", "route"),
            buckets=_BUCKETS,
            registry=registry,
        )
        # A thread of its own, so that no search can keep a scrape waiting.
        self._thread, self._scraping = ThreadPoolExecutor(1, "metrics"), asyncio.Lock()
        self._request_counter, self._request_histogram = (
            cache(self._requests.labels),
            cache(self._seconds.labels),
        )
        self._uncounted: list[tuple[str, str, int, str | None, float | None]] = []

    def count_request(
        self, method: str, route: str, status: int, refusal: str | None, seconds: float | None
    ) -> None:
        """Record one answered request.

        `seconds` is None for a long poll, whose length says nothing of speed.
        """
        self._uncounted.append((method, route, status, refusal, seconds))
        if len(self._uncounted) >= _REQUESTS_COUNTED_TOGETHER:
            self._update_counters()

    async def scrape(self) -> bytes:
        """Render all metrics. They come from memory, so it still answers while the database is away."""
        async with self._scraping:
            snapshot = self._ledger.fleet.planning_snapshot()
            of_fleet = await asyncio.get_running_loop().run_in_executor(self._thread, render_fleet, snapshot)
        self._update_counters()
        return prometheus.generate_latest(self._registry) + of_fleet + _render(self._server_gauges())

    def _update_counters(self) -> None:
        requests, self._uncounted = self._uncounted, []
        for method, route, status, refusal, seconds in requests:
            self._request_counter(method, route, status).inc()
            if refusal:
                self._refusals.labels(refusal).inc()
            if seconds is not None:
                self._request_histogram(method, route).observe(seconds)

    def _server_gauges(self) -> Iterator[Metric]:
        ledger = self._ledger
        degraded = claims_on_sick_devices(ledger.fleet)
        claims = Counter(
            claim.states(is_degraded=uuid in degraded)[0] for uuid, claim in ledger.fleet.consumers.items()
        )
        yield _gauge(
            "claims",
            "Claims, by their gravest state.",
            ["state"],
            {(state,): claims[state] for state in CLAIM_STATES},
        )
        for name, description, value in (
            ("revision", "The newest change that this server has.", ledger.version.revision),
            (
                "lag_seconds",
                "Since this server last knew it had every change.",
                time.monotonic() - ledger.up_to_date_at,
            ),
            ("waiting_commands", "Commands in line for the write lock.", ledger.backlog),
            ("long_polls", "Long polls that are open.", ledger.long_polls.count),
        ):
            yield _gauge(name, description, [], {(): value})
        yield _gauge(
            "dedicated_hosts",
            "Hosts that are dedicated to some project.",
            [],
            {(): ledger.fleet.hosts.dedicated_hosts.bit_count()},
        )
        asked_at = datetime.now(UTC)
        reservations = Counter[str](
            reservation_state(each, asked_at) for each in ledger.fleet.reservations.values()
        )
        by_reservation_state = {(state,): reservations[state] for state in get_args(ReservationState)}
        yield _gauge("reservations", "Reservations, by state.", ["state"], by_reservation_state)
        begun = sum(window.starts_at <= asked_at for window in ledger.fleet.windows.values())
        windows = {("active",): begun, ("upcoming",): len(ledger.fleet.windows) - begun}
        yield _gauge("maintenance_windows", "Maintenance windows, by state.", ["state"], windows)
        yield _gauge(
            "booked_claims", "Waiting claims that have a start.", [], {(): len(ledger.fleet.booked_claims)}
        )
        cleanups = Counter[str](cleanup.state for cleanup in ledger.fleet.cleanups.values())
        by_state: dict[tuple[str, ...], float] = {
            (state,): cleanups[state] for state in ("cleaning", "quarantined")
        }
        yield _gauge("cleanups", "Units that claims have given up, by state.", ["state"], by_state)


class _FixedCollector(prometheus.registry.Collector):
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


def render_fleet(fleet: Fleet) -> bytes:
    """Render the metrics that count hosts, devices and units. `fleet` may be a planning snapshot."""
    totals = total_fleet(fleet)
    return _render(_fleet_gauges(totals)) + _render(breakdown_gauges(fleet, totals))


def _render(metrics: Iterable[Metric]) -> bytes:
    return prometheus.generate_latest(_FixedCollector(metrics))


def _fleet_gauges(totals: FleetTotals) -> Iterator[Metric]:
    classes: dict[tuple[str, ...], float] = {
        (count.resource_class, state): getattr(count, state)
        for count in totals.classes
        for state in UNIT_STATES
    }
    yield _gauge("units", "Units of each class, by state.", ["class", "state"], classes)
    types: dict[tuple[str, ...], float] = {
        (product.resource_class, product.type, state): getattr(count, state)
        for product, count in totals.offerings.items()
        if product.type
        for state in UNIT_STATES
    }
    yield _gauge(
        "typed_units", "The same by type. Types compete: never add them.", ["class", "type", "state"], types
    )
    hosts: dict[tuple[str, ...], float] = {(agent,): number for agent, number in totals.hosts.items()}
    yield _gauge("hosts", "Hosts, by their agent: alive, silent or none.", ["agent"], hosts)
    devices: dict[tuple[str, ...], float] = {(state,): number for state, number in totals.devices.items()}
    yield _gauge(
        "troubled_devices",
        "Devices that are out of service, under each of their troubles.",
        ["state"],
        devices,
    )


def _gauge(name: str, description: str, labels: list[str], values: Mapping[LabelValues, float]) -> Metric:
    family = GaugeMetricFamily(f"slotwise_{name}", description, labels=labels)
    for label_values, value in sorted(values.items()):
        family.add_metric(label_values, value)
    return family
