"""Where an agent's orders come from, and where its reports go."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

import structlog

from slotwise.agent import wakeups
from slotwise.client.agent_client import AgentClient
from slotwise.model.hosts import Host
from slotwise.model.orders import Orders, Outcome, Progress

# An unchanged report is sent again this often, since someone may have replaced it in the ledger.
# A report that equals the stored one costs the server no write.
_REPEAT_REPORT_SECONDS = 60

_log = structlog.get_logger()


class OrderSource(Protocol):
    """The party that an agent works for: a Slotwise server, or the Kubernetes driver."""

    def fetch_orders(self, host: str) -> Orders:
        """Return the current orders for the host of this name."""

    def report_round(self, host: Host, orders: Orders, outcomes: Sequence[Outcome]) -> Orders:
        """Report what a round under `orders` has seen and done, and return the orders as they are now."""

    def watch(self, host: Callable[[], str], wake: Callable[[], object], stop: threading.Event) -> None:
        """Block until `stop` is set, and call `wake` whenever the orders may have changed.

        `host` returns the host's name, which can change with the config.
        """


class LedgerSource:
    """An order source that talks to a Slotwise server. `check` may raise to keep a report from being sent."""

    def __init__(self, link: AgentClient, check: Callable[[Host], object] = lambda host: None) -> None:
        self._link, self._check = link, check
        self._last_report: Host | None = None
        self._last_report_at = 0.0

    def fetch_orders(self, host: str) -> Orders:
        return self._link.orders(host)

    def report_round(self, host: Host, orders: Orders, outcomes: Sequence[Outcome]) -> Orders:
        """Send the report if it is due, and then the outcomes. Return the orders as they are now.

        The report goes first, so that a claim is never ready before its handles are.
        """
        if self._is_report_due(host, orders):
            self._send_report(host)
        return self._link.send_progress(host.name, Progress(orders.version, tuple(outcomes)))

    def watch(self, host: Callable[[], str], wake: Callable[[], object], stop: threading.Event) -> None:
        wakeups.watch_orders(self._link, host, wake, stop)

    def _is_report_due(self, host: Host, orders: Orders) -> bool:
        """Return whether the ledger may have anything other than this report."""
        is_old = time.monotonic() - self._last_report_at > _REPEAT_REPORT_SECONDS
        return host != self._last_report or is_old or not orders.heard or orders.machine != host.machine

    def _send_report(self, host: Host) -> None:
        # If sending fails, it is unknown which report the ledger has, so the next round must send one.
        previous_report, self._last_report = self._last_report, None
        self._check(host)
        if host != previous_report or not self._link.confirm_report(host):
            self._link.report(host)
        if host != previous_report:
            _log.info("reported", host=host.name, devices=len(host.devices))
        self._last_report, self._last_report_at = host, time.monotonic()
