"""Threads for work that would hold up the event loop. Projects take turns at them."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from typing import NamedTuple, TypeVar

from slotwise.model.errors import Unavailable
from slotwise.model.yield_points import yield_point
from slotwise.server.disconnects import HungUp, Presence, caller_presence
from slotwise.server.fair_queue import FairQueue, current_party

T = TypeVar("T")

THREADS = 4
WAIT_SECONDS = 60
# Python runs one thread at a time, so a search stands aside for writes. It still gets a fifth of the time.
_RUN_SECONDS, PAUSE_SECONDS = 0.002, 0.008


class _Ticket(NamedTuple):
    """A waiting job. `turn` becomes true when the job may start, or false if its caller has gone."""

    turn: asyncio.Future[bool]
    is_present: Presence


class WorkerPool:
    """A pool of threads that runs one job of each party at a time.

    A job ends early if nobody waits for it.
    """

    def __init__(self, line_length: int, no_writes: threading.Event) -> None:
        self._waiting = FairQueue[_Ticket](line_length, "searches")
        self._running_parties: set[str] = set()
        self._threads = ThreadPoolExecutor(THREADS, "search")
        self._no_writes, self._is_closed = no_writes, False

    @property
    def is_busy(self) -> bool:
        return bool(self._running_parties)

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def run(self, job: Callable[[], T]) -> T:
        """Wait for this party's turn, run the job in a thread, and return its result."""
        party, is_present, is_awaited = current_party.get(), caller_presence.get(), True
        await self._wait_for_turn(party, is_present)
        try:
            running = asyncio.get_running_loop().run_in_executor(
                self._threads,
                Context().run,
                self._run_in_thread,
                job,
                lambda: is_awaited and not self._is_closed and is_present(),
            )
            return await running
        finally:
            is_awaited = False
            self._end_turn(party)

    async def _wait_for_turn(self, party: str, is_present: Presence) -> None:
        if not self._waiting.has_room(party):
            self._drop_abandoned(party)
        self._waiting.add(party, ticket := _Ticket(asyncio.get_running_loop().create_future(), is_present))
        self._start_waiting_jobs()
        try:
            if not ticket.turn.done():
                await asyncio.wait([ticket.turn], timeout=WAIT_SECONDS)
        except asyncio.CancelledError:
            if ticket.turn.done() and ticket.turn.result():
                self._end_turn(party)
            raise
        finally:
            self._waiting.discard(party, ticket)
        if not ticket.turn.done():
            raise Unavailable(f"This search had no turn within {WAIT_SECONDS} seconds. Send fewer at once.")
        if not ticket.turn.result():
            raise HungUp

    def _drop_abandoned(self, party: str) -> None:
        """Remove a party's waiting jobs whose callers have gone."""
        for ticket in self._waiting.line_of(party):
            if not ticket.is_present():
                self._waiting.discard(party, ticket)
                ticket.turn.set_result(False)

    def _start_waiting_jobs(self) -> None:
        while len(self._running_parties) < THREADS and (
            taken := self._waiting.take(lambda party: party not in self._running_parties)
        ):
            party, ticket = taken
            self._running_parties.add(party)
            ticket.turn.set_result(True)

    def _end_turn(self, party: str) -> None:
        self._running_parties.remove(party)
        self._waiting.move_to_back(party)
        self._start_waiting_jobs()

    def _run_in_thread(self, job: Callable[[], T], is_wanted: Presence) -> T:
        """Run a job so that at its yield points it pauses for writes, and ends if it is no longer wanted."""
        next_pause_at = time.monotonic() + _RUN_SECONDS

        def at_yield_point() -> None:
            nonlocal next_pause_at
            if time.monotonic() >= next_pause_at:
                self._no_writes.wait(PAUSE_SECONDS)
                if not is_wanted():
                    raise HungUp
                next_pause_at = time.monotonic() + _RUN_SECONDS

        if not is_wanted():
            raise HungUp
        yield_point.set(at_yield_point)
        return job()
