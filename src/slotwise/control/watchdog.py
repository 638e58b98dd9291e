"""All that happens because time has passed: silent agents, overdue claims, leases and old events."""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog

from slotwise.commands.leases import lapse
from slotwise.commands.progress import expire, silence
from slotwise.control.ledger import Ledger
from slotwise.fleet import profile
from slotwise.model.errors import SlotwiseError
from slotwise.store.store import Store

_GRACE_SECONDS = 10
_TRIM_SECONDS = 10

_log = structlog.get_logger()


class Watchdog:
    """Its clock runs only while this server can serve, so an outage of its own is not held against others."""

    def __init__(self, ledger: Ledger, silent_after: float, keep_events: timedelta) -> None:
        self._ledger, self._silent_after, self._keep_events = ledger, silent_after, keep_events
        self.heartbeat_seconds = silent_after / 4
        self._clock = self._interrupted_at = self._listened_at = self._trimmed_at = 0.0
        self._unshared: set[str] = set()
        self._beats: dict[str, str] = {}
        self._heard_at: dict[str, float] = {}

    def hear(self, host: str) -> None:
        self._unshared.add(host)

    async def run(self) -> None:
        tick = min(self._silent_after / 10, 1)
        while True:
            before = time.monotonic()
            await asyncio.sleep(tick)
            try:
                await self._ledger.catch_up()
                self._clock += tick
                if time.monotonic() - before > tick + self.heartbeat_seconds:
                    self._interrupted_at = self._clock
                await self._look()
            except Exception as error:
                self._interrupted_at = self._clock
                if not isinstance(error, SlotwiseError):
                    _log.exception("the watchdog failed")

    async def _look(self) -> None:
        now, steady_for = datetime.now(UTC), self._clock - self._interrupted_at
        if self._clock - self._listened_at >= self._silent_after / 10:
            await self._listen()
        # After an interruption, agents get time to say what they did meanwhile.
        if steady_for >= min(_GRACE_SECONDS, self._silent_after / 2):
            for uuid in [uuid for uuid, deadline in self._ledger.fleet.deadlines.items() if deadline <= now]:
                await self._ledger.change(partial(expire, uuid=uuid, now=now))
        if steady_for >= self._silent_after:  # and owners to renew
            for uuid in [uuid for uuid, end in self._ledger.fleet.endings.items() if end <= now]:
                await self._ledger.change(partial(lapse, uuid=uuid, now=now))
        if self._clock - self._trimmed_at >= _TRIM_SECONDS:
            self._trimmed_at = self._clock
            await self._ledger.aside(partial(Store.trim_history, before=now - self._keep_events))

    async def _listen(self) -> None:
        heard, self._unshared, self._listened_at = self._unshared, set(), self._clock
        self._heard_at.update(dict.fromkeys(heard, self._clock))
        beats = await self._ledger.aside(partial(Store.exchange_heartbeats, heard=heard))
        hosts = self._ledger.fleet.hosts
        self._heard_at = {
            name: self._heard_at.get(name, self._clock)
            if beats.get(name) == self._beats.get(name)
            else self._clock
            for name in (host.name for host in hosts.walk(hosts.facts.hosts(profile.AGENT, "alive")))
        }
        self._beats = beats
        if silent := [name for name, at in self._heard_at.items() if self._clock - at > self._silent_after]:
            await self._ledger.change(partial(silence, names=silent))
