"""Recognises a report that repeats a host's last one, so that it need not be parsed and compared again."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from slotwise.model.hosts import Host
from slotwise.model.records.providers import Provider
from slotwise.state.fleet import Fleet


class _StoredReport(NamedTuple):
    """A report's digest, and the very objects that the fleet had for the host once it was stored."""

    digest: bytes
    providers: dict[str, Provider]
    nova_report: Host | None


def report_digest(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()


class ReportDigests:
    """Remembers each host's last report for as long as nothing else changes the host's records.

    Records are immutable, so any change to them replaces the objects that are remembered. Claims do not.
    """

    def __init__(self) -> None:
        self._by_host: dict[str, _StoredReport] = {}
        self._writes_under_way = Counter[str]()

    @contextmanager
    def replacing(self, name: str) -> Iterator[None]:
        """Mark a write that may replace a host's report or remove the host, until it is visible to reads."""
        self._writes_under_way[name] += 1
        try:
            yield
        finally:
            self._writes_under_way[name] -= 1
            if not self._writes_under_way[name]:
                del self._writes_under_way[name]

    def is_being_replaced(self, name: str) -> bool:
        return name in self._writes_under_way

    def remember(self, fleet: Fleet, name: str, digest: bytes) -> None:
        """Note that a host's records are as this report has left them."""
        host = fleet.hosts.get(name)
        # What a report does to a missing device depends on the claims too.
        if host and not any(provider.missing for provider in host.providers.values()):
            self._by_host[name] = _StoredReport(digest, host.providers, fleet.reports.get(name))
        if len(self._by_host) > 2 * len(fleet.host_names):
            self._by_host = {name: last for name, last in self._by_host.items() if name in fleet.host_names}

    def is_repeat(self, fleet: Fleet, name: str, digest: bytes) -> bool:
        """Return whether storing this report is known to change nothing."""
        last, host = self._by_host.get(name), fleet.hosts.get(name)
        if last is None or host is None or last.digest != digest:
            return False
        return last.providers is host.providers and last.nova_report is fleet.reports.get(name)
