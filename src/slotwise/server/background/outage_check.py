"""After an outage, holds requests back until an agent has shown that the ledger has not gone back.

A snapshot of the ledger's disk that was put back looks like an outage, and only an agent's bookmark can tell
the two apart. Until then, an answer could hand out a device that is in use, or honour a revoked token. If no
agent comes in time, the ledger is treated as if it may have been restored, until one does.
"""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import structlog

from slotwise.ledger import outages
from slotwise.ledger.agent_progress import hosts_with_live_agents
from slotwise.ledger.timers import STEP_SECONDS
from slotwise.model.errors import Unavailable
from slotwise.server.write_path import Ledger
from slotwise.store.store import Store
from slotwise.store.uptime import UptimeMark

_MARGIN = 4 / 3  # An agent calls once in each heartbeat, and the call itself takes time.
_POLL_SECONDS, _RETRY_SECONDS = 0.1, 1

_log = structlog.get_logger()


class OutageCheck:
    """Waits for the agents, if `last_mark` shows that no server has served the ledger lately."""

    def __init__(self, ledger: Ledger, heartbeat_seconds: float, last_mark: UptimeMark | None) -> None:
        self._ledger, self._patience_seconds, self._last_mark = ledger, heartbeat_seconds * _MARGIN, last_mark
        is_outage = last_mark and abs((datetime.now(UTC) - last_mark.at).total_seconds()) > STEP_SECONDS
        self._awaited = set(hosts_with_live_agents(ledger.fleet)) if is_outage else set()
        self._is_vouched_for = self._has_had_nearby_bookmark = False
        self.has_ended = not self._awaited
        self._is_wait_over = asyncio.Event()  # Requests stop waiting also if the check cannot end.

    async def wait(self) -> None:
        """Return once requests may be served, or raise `Unavailable` if that will not be soon."""
        if not self.has_ended:
            await self._is_wait_over.wait()
        if not self.has_ended:
            raise Unavailable("This server is stopping, or cannot reach its database. Try again.")

    def close(self) -> None:
        """Turn away the requests that wait, so that they do not hold up a shutdown."""
        self._is_wait_over.set()

    async def note_agent(self, host: str, *, has_bookmark: bool, is_nearby: bool) -> None:
        """Note that a host's agent has called, once its bookmarks have been checked.

        An agent that `is_nearby` seems to be on the server's own machine, so it may have gone back with the
        ledger. It takes two such to vouch for it, as where all calls come through a proxy.
        """
        if host in self._awaited:
            self._awaited.remove(host)
            self._is_vouched_for |= has_bookmark and (self._has_had_nearby_bookmark or not is_nearby)
            self._has_had_nearby_bookmark |= has_bookmark
        if has_bookmark and self._ledger.fleet.restores and outages.vouch(self._ledger.fleet, host):
            await self._ledger.change(partial(outages.vouch, host=host))

    async def run(self) -> None:
        """Return once requests may be served."""
        deadline = time.monotonic() + self._patience_seconds
        if not self.has_ended:
            _log.info("waiting for agents, after an outage", at_most_seconds=round(self._patience_seconds))
        while not self.has_ended:
            await asyncio.sleep(_RETRY_SECONDS if self._is_wait_over.is_set() else _POLL_SECONDS)
            is_late = time.monotonic() > deadline
            with suppress(Unavailable):
                self.has_ended = await self._is_ledger_trusted() or (is_late and await self._withhold())
            if self.has_ended or is_late:
                self._is_wait_over.set()

    async def _is_ledger_trusted(self) -> bool:
        """Return whether agents have vouched for it, a restore has been noticed, or another server serves."""
        await self._ledger.catch_up()
        return (
            self._is_vouched_for
            or self._awaited.isdisjoint(hosts_with_live_agents(self._ledger.fleet))
            or await self._ledger.run_on_store(Store.last_uptime_mark) != self._last_mark
        )

    async def _withhold(self) -> bool:
        absent, revision = sorted(self._awaited), self._ledger.version.revision
        await self._ledger.change(partial(outages.suspect_restore, absent_hosts=absent, revision=revision))
        _log.warning(
            "no agent has shown that the ledger has not gone back, so tokens and some hosts are withheld",
            fix="start an agent that was running before the outage, or run: slotwise confirm-restore",
        )
        return True
