"""Keeps the stored snapshot fresh enough for a quick restart, and builds the hosts that a restart left."""

import asyncio
import time
from functools import partial

import structlog

from slotwise.model.errors import Unavailable
from slotwise.model.yield_points import with_yield_points
from slotwise.server.fair_queue import current_party
from slotwise.server.snapshots import encode_snapshot, save_snapshot
from slotwise.server.write_path import Ledger
from slotwise.state.index.host_index import HostIndex

CHANGED_HOSTS = 100  # A restart builds so many in a few hundredths of a second.
REST_SECONDS = 1.0
_REST_FACTOR = 30  # Snapshots thus take about 3% of a core at most.

_log = structlog.get_logger()


class SnapshotKeeper:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._saved_digests: set[tuple[str, bytes]] = set()
        self._rest_seconds = REST_SECONDS

    async def run(self) -> None:
        current_party.set("(snapshots)")  # With turns of its own, it holds up no search for the queue.
        checked_fleet, checked_version = None, None
        while True:
            # The first rest lets the callers who have waited for a restart go first.
            await asyncio.sleep(self._rest_seconds)
            fleet, version = self._ledger.fleet, self._ledger.version
            try:
                if fleet is not checked_fleet:
                    await self._ledger.search(_build_every_host)
                if version != checked_version:
                    await self.save_if_stale()
                checked_fleet, checked_version = fleet, version
            except Unavailable:
                pass  # The database is away, or the server is busy. The next round tries again.
            except Exception:
                _log.exception("no snapshot was saved, so a restart may be slower")

    async def save_if_stale(self) -> None:
        contents, digests = await self._ledger.search(self._encode_if_stale)
        if contents:
            await self._ledger.run_on_store(partial(save_snapshot, contents=contents))
            self._saved_digests = digests

    def _encode_if_stale(self, index: HostIndex) -> tuple[bytes | None, set[tuple[str, bytes]]]:
        began_at = time.thread_time()
        digests = set(index.host_digests())
        contents = encode_snapshot(index) if len(digests - self._saved_digests) >= CHANGED_HOSTS else None
        self._rest_seconds = max(REST_SECONDS, _REST_FACTOR * (time.thread_time() - began_at))
        return contents, digests


def _build_every_host(index: HostIndex) -> None:
    """Build hosts ahead of need, or the first request that visits them all would hold up the others."""
    for _ in with_yield_points(index.walk(index.all_hosts)):
        pass
