"""/healthz, /readyz and /metrics of a process on a node."""

import socket
import threading
from collections.abc import Iterator, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from typing import Protocol

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from slotwise.model.errors import BadInput

SCANNING = "publishing the topology"


class Job(Protocol):
    name: str
    trouble: str | None
    failures: int


class _Jobs(Collector):
    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs

    def collect(self) -> Iterator[Metric]:
        failures = CounterMetricFamily("slotwise_node_failures", "Tries that failed.", labels=["job_name"])
        failing = GaugeMetricFamily("slotwise_node_failing", "1 if the last try failed.", labels=["job_name"])
        for own in self._jobs:
            failures.add_metric([own.name], own.failures)
            failing.add_metric([own.name], bool(own.trouble))
        yield from (failures, failing)
        for own in (own for own in self._jobs if own.name == SCANNING):  # for the updater's dashboards
            yield CounterMetricFamily("nfd_topology_updater_scan_errors", "Scans that failed.", own.failures)
            build = GaugeMetricFamily("nfd_topology_updater_build_info", "The version.", labels=["version"])
            build.add_metric([version("slotwise")], 1)
            yield build


def serve_probes(address: str, port: int, jobs: Sequence[Job], besides: Sequence[Job]) -> int:
    """Ready while none of `jobs` is in trouble. Those `besides` are only in the metrics. Gives the port."""
    registry = CollectorRegistry()
    registry.register(_Jobs((*jobs, *besides)))
    ProcessCollector(registry=registry)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            troubles = "".join(f"{own.name}: {own.trouble}\n" for own in jobs if own.trouble)
            path, kind = self.path.partition("?")[0], "text/plain; charset=utf-8"
            status, body = {
                "/healthz": (200, b"ok\n"),
                "/readyz": (503, troubles.encode()) if troubles else (200, b"ok\n"),
            }.get(path, (404, b"There are /healthz, /readyz and /metrics.\n"))
            if path == "/metrics":
                status, body, kind = 200, generate_latest(registry), CONTENT_TYPE_LATEST
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

        def server_bind(self) -> None:  # without looking up its own name
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self.socket.bind(self.server_address)

    try:
        server = Server((address, port), Handler)
    except OSError as error:
        raise BadInput(f"Cannot listen on {address} port {port}: {error.strerror}. Change --port.") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return int(server.socket.getsockname()[1])
