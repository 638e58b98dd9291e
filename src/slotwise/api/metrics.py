"""What Prometheus scrapes."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, Metric

from slotwise.control.ledger import Ledger
from slotwise.fleet.census import Census, census

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_CLAIM_STATES = ("waiting", "granted", "ready", "blocked", "failed")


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
        self._requests_of, self._seconds_of = cache(self._requests.labels), cache(self._seconds.labels)

    def count(self, method: str, route: str, status: int, refusal: str | None, seconds: float | None) -> None:
        self._requests_of(method, route, status).inc()
        if refusal:
            self._refusals.labels(refusal).inc()
        if seconds is not None:
            self._seconds_of(method, route).observe(seconds)

    async def scrape(self) -> bytes:
        """From memory, so that it still answers while the database is away."""
        outlook = self._ledger.fleet.outlook()
        gauges = [
            *_of_the_hosts(await self._ledger.search(lambda _: census(outlook))),
            *self._of_the_server(),
        ]
        return prometheus.generate_latest(self._registry) + prometheus.generate_latest(_Fixed(gauges))

    def _of_the_server(self) -> Iterator[Metric]:
        ledger = self._ledger
        states = Counter[str](claim.state for claim in ledger.fleet.consumers.values())
        yield _gauge("claims", "Claims, by state.", ["state"], {(own,): states[own] for own in _CLAIM_STATES})
        for name, text, value in (
            ("revision", "The newest change that this server has.", ledger.version.revision),
            (
                "lag_seconds",
                "Since this server last knew it had every change.",
                time.monotonic() - ledger.current_at,
            ),
            ("waiting_commands", "Commands in line for the write lock.", ledger.backlog),
            ("long_polls", "Long polls that are open.", ledger.watchers.count),
        ):
            yield _gauge(name, text, [], {(): value})
        cleanups = Counter[str](own.state for own in ledger.fleet.cleanups.values())
        by_state: dict[tuple[str, ...], float] = {
            (own,): cleanups[own] for own in ("cleaning", "quarantined")
        }
        yield _gauge("cleanups", "Units that claims have given up, by state.", ["state"], by_state)


class _Fixed(prometheus.registry.Collector):
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


def _of_the_hosts(found: Census) -> Iterator[Metric]:
    yield _gauge("units", "Units of each class, by state.", ["class", "state"], found.classes)
    yield _gauge(
        "typed_units",
        "The same by type. Types compete: never add them.",
        ["class", "type", "state"],
        found.types,
    )
    yield _gauge("hosts", "Hosts, by their agent: alive, silent or none.", ["agent"], found.hosts)
    yield _gauge("troubled_devices", "Devices that are out of service, by state.", ["state"], found.devices)


def _gauge(name: str, text: str, labels: list[str], values: Mapping[tuple[str, ...], float]) -> Metric:
    family = GaugeMetricFamily(f"slotwise_{name}", text, labels=labels)
    for key, value in sorted(values.items()):
        family.add_metric(key, value)
    return family
