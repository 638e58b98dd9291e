"""After an outage, holds requests back until agents have shown that the ledger has not gone back.

A snapshot of the ledger's disk that was put back looks like an outage, and only an agent's bookmark can tell
the two apart. Until then, an answer could hand out a device that is in use, or honour a revoked token.
"""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import structlog

from slotwise.ledger.agent_progress import hosts_with_live_agents, mark_silent
from slotwise.ledger.timers import STEP_SECONDS
from slotwise.model.errors import Unavailable
from slotwise.server.write_path import Ledger
from slotwise.store.store import Store
from slotwise.store.uptime import UptimeMark

_BOOKMARKS_NEEDED = 2  # One agent may share the ledger's disk, and so have gone back with it.
_MARGIN = 4 / 3  # An agent calls once in each heartbeat, and the call itself takes time.
_POLL_SECONDS = 0.1

_log = structlog.get_logger()


class OutageCheck:
    """Waits for the agents, if `last_mark` shows that no server has served the ledger lately."""

    def __init__(self, ledger: Ledger, heartbeat_seconds: float, last_mark: UptimeMark | None) -> None:
        self._ledger, self._patience_seconds = ledger, heartbeat_seconds * _MARGIN
        self._awaited = set(hosts_with_live_agents(ledger.fleet)) if _shows_an_outage(last_mark) else set()
        self._bookmarks_shown = 0
        self.has_ended = asyncio.Event()
        if not self._awaited:
            self.has_ended.set()

    def note_agent(self, host: str, *, has_bookmark: bool) -> None:
        """Note that a host's agent has called, once its bookmarks have been checked."""
        if host in self._awaited:
            self._awaited.remove(host)
            self._bookmarks_shown += has_bookmark

    async def run(self) -> None:
        """Return once requests may be served. If the wait runs out, the agents still away count as silent."""
        deadline = time.monotonic() + self._patience_seconds
        if not self.has_ended.is_set():
            _log.info("waiting for agents, after an outage", at_most_seconds=round(self._patience_seconds))
        while not self.has_ended.is_set():
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(Unavailable):
                if await self._is_ledger_vouched_for():
                    self.has_ended.set()
                elif time.monotonic() > deadline:
                    await self._ledger.change(partial(mark_silent, names=list(self._awaited)))
                    self.has_ended.set()

    async def _is_ledger_vouched_for(self) -> bool:
        """Return whether enough agents have called, a restore has been noticed, or another server serves."""
        await self._ledger.catch_up()
        return (
            self._bookmarks_shown >= _BOOKMARKS_NEEDED
            or self._awaited.isdisjoint(hosts_with_live_agents(self._ledger.fleet))
            or not _shows_an_outage(await self._ledger.run_on_store(Store.last_uptime_mark))
        )


def _shows_an_outage(last_mark: UptimeMark | None) -> bool:
    return last_mark is not None and abs((datetime.now(UTC) - last_mark.at).total_seconds()) > STEP_SECONDS
