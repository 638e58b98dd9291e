"""Acts on the passing of time: silent agents, overdue claims, ends, notices, leases, tokens and events."""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog

from slotwise.ledger.agent_progress import hosts_with_live_agents, mark_silent, roll_back_if_overdue
from slotwise.ledger.end_timers import EndTimers
from slotwise.ledger.leases import end_if_due, end_unless_moved
from slotwise.ledger.reservations.commands import end_bookings
from slotwise.ledger.timers import STEP_SECONDS, ClaimTimers, correct_ends
from slotwise.ledger.tokens import count_down
from slotwise.ledger.yielding import give_notice_if_due, notice_due_at
from slotwise.model.errors import SlotwiseError
from slotwise.server.write_path import Ledger
from slotwise.store.store import Store
from slotwise.store.uptime import UptimeMark

_GRACE_SECONDS = 10
_MARK_SECONDS = 10  # This must stay well below `STEP_SECONDS`.
_CORRECTED_AT_A_TIME = 512

_log = structlog.get_logger()


class Watchdog:
    """Ends whatever has run out of time.

    Its clock runs only while this server can serve, so an outage of its own is not held against agents or
    owners.
    """

    def __init__(self, ledger: Ledger, silent_after: float, keep_events: timedelta) -> None:
        self._ledger, self._silent_after = ledger, silent_after
        self._keep_seconds = keep_events.total_seconds()
        self.heartbeat_seconds = silent_after / 4
        self._clock = self._interrupted_at = self._agents_checked_at = 0.0
        self._served_seconds = self._next_mark = 0.0  # These include the service of other servers.
        self._timers: ClaimTimers | None = None
        self._end_timers: EndTimers | None = None
        self._disputed_at: float | None = None  # The time served when servers' clocks last disagreed.
        self._marked_at: datetime | None = None  # The time of the last mark that it made or began from.
        self._newly_heard: set[str] = set()
        self._heartbeats: dict[str, str] = {}
        self._heard_at: dict[str, float] = {}

    def note_heartbeat(self, host: str) -> None:
        """Note that a host's agent has just called."""
        self._newly_heard.add(host)

    async def run(self) -> None:
        tick_seconds = min(self._silent_after / 10, 1)
        ticked_at, logged_cause = time.monotonic(), None
        while True:
            slept_at = time.monotonic()
            await asyncio.sleep(tick_seconds)
            try:
                await self._ledger.catch_up()
                self._clock += tick_seconds
                if time.monotonic() - slept_at > tick_seconds + self.heartbeat_seconds:
                    self._interrupted_at = self._clock
                previous_tick_at, ticked_at = ticked_at, time.monotonic()
                elapsed_seconds = min(ticked_at - previous_tick_at, tick_seconds + self.heartbeat_seconds)
                now = datetime.now(UTC)
                await self._end_claims(ticked_at, now)
                await self._tick(elapsed_seconds, now)
                logged_cause = None
            except Exception as error:
                self._interrupted_at = self._clock
                if str(error) != logged_cause:
                    logged_cause = str(error)
                    _log.error(
                        "the watchdog failed, so no lease or deadline runs out meanwhile",
                        cause=logged_cause,
                        exc_info=not isinstance(error, SlotwiseError),
                    )

    async def _end_claims(self, steady_seconds: float, now: datetime) -> None:
        """Act on the ends that have come. After an interruption, owners first get time to extend."""
        if self._end_timers is None:
            mark = await self._ledger.run_on_store(Store.last_uptime_mark)
            self._end_timers = EndTimers(self._ledger.fleet, steady_seconds, now, mark.at if mark else None)
        self._end_timers.sync_with(self._ledger.fleet, steady_seconds)
        for claim in list(self._ledger.fleet.yielding_claims.values()):
            if notice_due_at(claim) <= self._end_timers.time_for(claim.lifetime.yields_to, now):
                await self._ledger.change(partial(give_notice_if_due, uuid=claim.uuid, now=now))
        is_disputed = (
            self._disputed_at is not None and self._served_seconds - self._disputed_at <= STEP_SECONDS
        )
        due_ends, fleet = self._end_timers.due_ends(now, is_clock_disputed=is_disputed), self._ledger.fleet
        if bookings := [uuid for uuid in due_ends if uuid not in fleet.consumers]:
            await self._ledger.change(partial(end_bookings, uuids=bookings))
        if self._clock - self._interrupted_at < self._silent_after:
            return
        for uuid in due_ends.keys() - bookings:
            await self._ledger.change(partial(end_unless_moved, uuid=uuid, until=due_ends[uuid]))

    async def _tick(self, elapsed_seconds: float, now: datetime) -> None:
        """Count `elapsed_seconds` as served, and act on silent agents and on the timers that have run out."""
        self._served_seconds += elapsed_seconds
        timers = await self._update_timers(now)
        if self._clock - self._agents_checked_at >= self._silent_after / 10:
            await self._check_agents()
        if count_down(self._ledger.fleet, self._served_seconds):
            await self._ledger.change(partial(count_down, served_seconds=self._served_seconds))
        uninterrupted_seconds = self._clock - self._interrupted_at
        grace_seconds = min(_GRACE_SECONDS, self._silent_after / 2)
        for timer in timers.due_timers(self._served_seconds, now):
            # After an interruption, agents get time to say what they did meanwhile, and owners to renew.
            if timer.kind == "deadline" and uninterrupted_seconds >= grace_seconds:
                await self._ledger.change(partial(roll_back_if_overdue, uuid=timer.uuid, now=timer.end))
            elif timer.kind != "deadline" and uninterrupted_seconds >= self._silent_after:
                await self._ledger.change(partial(end_if_due, uuid=timer.uuid, now=timer.end))

    async def _update_timers(self, now: datetime) -> ClaimTimers:
        """Bring the timers up to date, and store a mark of the time served if one is due.

        A mark says that the claims' ends agree with its clock, so it is made after their correction.
        """
        if self._timers is None:
            mark = await self._adopt_shared_count()
            self._marked_at = mark.at if mark else None
            self._timers = ClaimTimers(
                self._ledger.fleet, self._served_seconds, now, self._marked_at, mark and mark.disputed
            )
        elif self._timers.has_stepped(self._served_seconds, now):
            await self._adopt_shared_count()  # Others may have served while this one could not.
        if self._timers.has_stepped(self._served_seconds, now):
            await self._correct_claim_ends(self._timers, now)
        self._timers.sync_with(self._ledger.fleet, self._served_seconds)
        if self._served_seconds >= self._next_mark:
            is_disputed = await self._is_clock_disputed(self._timers)
            mark = UptimeMark(self._served_seconds, now, self._served_seconds if is_disputed else None)
            await self._ledger.run_on_store(
                partial(Store.record_uptime, mark=mark, keep_seconds=self._keep_seconds)
            )
            self._marked_at = now
            self._next_mark = self._served_seconds + min(_MARK_SECONDS, self._keep_seconds / 4)
        return self._timers

    async def _is_clock_disputed(self, timers: ClaimTimers) -> bool:
        """Return whether the last mark is another server's, whose clock disagrees with this one's.

        It also notes when that was last so, for this server or any other.
        """
        mark = await self._ledger.run_on_store(Store.last_uptime_mark)
        if mark is None:
            return False
        is_disputed = mark.at != self._marked_at and timers.has_stepped(mark.served, mark.at)
        self._disputed_at = self._served_seconds if is_disputed else mark.disputed
        return is_disputed

    async def _adopt_shared_count(self) -> UptimeMark | None:
        """Raise this server's count of the time served to the database's, and return the last mark."""
        if mark := await self._ledger.run_on_store(Store.last_uptime_mark):
            self._served_seconds = max(self._served_seconds, mark.served)
        return mark

    async def _correct_claim_ends(self, timers: ClaimTimers, now: datetime) -> None:
        """After a step of the clock, move deadlines and leases so that each keeps its remaining time."""
        if corrections := timers.corrections(self._ledger.fleet, self._served_seconds, now):
            _log.warning("the clock has stepped, or no server ran: moving the claims' ends to match")
        for start in range(0, len(corrections), _CORRECTED_AT_A_TIME):
            chunk = corrections[start : start + _CORRECTED_AT_A_TIME]
            await self._ledger.change(partial(correct_ends, corrections=chunk))
        timers.accept(corrections, self._served_seconds, now)
        self._next_mark = self._served_seconds

    async def _check_agents(self) -> None:
        """Tell other servers which agents were heard, and record as silent those that none hears."""
        heard, self._newly_heard, self._agents_checked_at = self._newly_heard, set(), self._clock
        self._heard_at.update(dict.fromkeys(heard, self._clock))
        heartbeats = await self._ledger.run_on_store(partial(Store.exchange_heartbeats, heard=heard))
        self._heard_at = {
            name: self._heard_at.get(name, self._clock)
            if heartbeats.get(name) == self._heartbeats.get(name)
            else self._clock
            for name in hosts_with_live_agents(self._ledger.fleet)
        }
        self._heartbeats = heartbeats
        silent = [
            name for name, heard_at in self._heard_at.items() if self._clock - heard_at > self._silent_after
        ]
        if silent:
            await self._ledger.change(partial(mark_silent, names=silent))
