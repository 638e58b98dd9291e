"""The one write path, and the copy of the fleet that reads are answered from."""

from __future__ import annotations  # Nested functions would otherwise evaluate theirs at every call.

import asyncio
import sys
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeVar

import structlog

from slotwise.model.errors import SlotwiseError, Unavailable
from slotwise.model.events import SERVER
from slotwise.model.receipts import Receipt
from slotwise.model.records.registry import Change
from slotwise.server.batch_writer import BatchWriter, Idempotency, Write
from slotwise.server.disconnects import caller_presence
from slotwise.server.fair_queue import FairQueue, current_party
from slotwise.server.idempotency import idempotency_key
from slotwise.server.long_polls import ANY_CHANGE, LongPolls
from slotwise.server.report_digests import ReportDigests
from slotwise.server.worker_pools import PAUSE_SECONDS, WorkerPool
from slotwise.server.write_lock_shares import WritePacing
from slotwise.state.fleet import Fleet
from slotwise.state.index.host_index import HostIndex
from slotwise.state.what_ifs import WhatIfs
from slotwise.store.damage import Damaged
from slotwise.store.store import Store

T = TypeVar("T")

BATCH_SIZE = 64
WAITING_READS = 50_000
# These three bounds are for each project.
WAITING_COMMANDS = 4096
WAITING_SEARCHES = 32
WAITING_BRIEF_SEARCHES = 128

_SHARE_OF_A_BATCH = 4  # The most writes of one party in a batch, while another is writing.
_RESTING_POLL_SECONDS = 0.05
_BATCH_SECONDS = 0.005  # The longest that a batch is decided for, while several projects write.
_WATCHED_POLL_SECONDS = 0.1
_LOOP_PASSES_AFTER_A_BATCH = 5  # It takes about so many to send a reply, and to read and queue a request.
# A commit gives up the GIL at every row, and beside a search it waits a whole turn to get it back.
_USUAL_SWITCH_SECONDS, _SWITCH_SECONDS_BESIDE_A_SEARCH = sys.getswitchinterval(), 0.0002

current_actor = ContextVar("actor", default=SERVER)
"""The name under which the events show what this task writes."""

_log = structlog.get_logger()


class _QueuedWrite(NamedTuple):
    write: Write
    reply: asyncio.Future[Any]


class Ledger:
    """One server's access to the ledger: it commits commands in batches, and keeps `fleet` up to date.

    It is used from one event loop. `fleet` holds only what is durable, and must not be kept across an await.
    """

    def __init__(self, store: Store, poll_seconds: float = 1) -> None:
        self._poll_seconds = poll_seconds
        self._store, self._writer, self._last_batch_failed = store, BatchWriter(store), False
        self._is_reload_due = False
        self.version, loaded, *_ = self._writer.commit([])
        self.fleet, self.long_polls = loaded or Fleet(), LongPolls()
        self.first_secret = store.read_secret()  # A restore replaces the secret, but not this.
        self.what_ifs, self.report_digests = WhatIfs(), ReportDigests()
        self._long_work_turns = asyncio.Lock()
        self.up_to_date_at = time.monotonic()  # When it last knew that it had every change.
        self._writes = FairQueue[_QueuedWrite](WAITING_COMMANDS, "changes")
        self._pacing = WritePacing()
        self._head_checks: list[asyncio.Future[None]] = []
        self._has_work, self._no_writes = asyncio.Event(), threading.Event()
        self._no_writes.set()
        self._long_pool = WorkerPool(WAITING_SEARCHES, self._no_writes)
        self._brief_pool = WorkerPool(WAITING_BRIEF_SEARCHES, self._no_writes)
        self._write_thread = ThreadPoolExecutor(1, "write")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the write loop, and the polling for other servers' changes, for the length of the block."""
        loops = [asyncio.create_task(self._write_loop()), asyncio.create_task(self._poll())]
        try:
            yield
        finally:
            for loop in loops:
                loop.cancel()
            self._long_pool.close()
            self._brief_pool.close()
            self._write_thread.shutdown()

    async def write(
        self,
        command: Callable[[Fleet], tuple[Change, Callable[[], T]]],
        answer_repeat: Callable[[Fleet, Receipt], T] | None = None,
    ) -> T:
        """Commit a command, and return its reply once the change is durable and visible to reads.

        It is dropped if its caller has gone by the time that it has the lock. That caller may have sent it to
        another server, and made later changes which this one would undo.

        With `answer_repeat`, it uses this task's idempotency key.
        """
        key = idempotency_key.get()
        idempotency = (
            Idempotency(Receipt(key.digest, key.fingerprint()), answer_repeat)
            if key and answer_repeat
            else None
        )
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        write = Write(current_actor.get(), command, idempotency, caller_presence.get())
        self._writes.add(current_party.get(), _QueuedWrite(write, reply))
        self._has_work.set()
        try:
            outcome = await reply
        finally:
            del reply  # It would form a cycle with a refusal's traceback, and collections pause everyone.
        if idempotency:
            idempotency_key.set(None)
        return outcome

    async def change(self, decide: Callable[[Fleet], Change]) -> None:
        """Commit the change that `decide` returns."""
        await self.change_and_read(decide, lambda _: None)

    async def change_and_read(self, decide: Callable[[Fleet], Change], read: Callable[[Fleet], T]) -> T:
        """Commit the change that `decide` returns, and then `read` the fleet as it leaves it."""
        return await self.write(
            lambda fleet: (decide(fleet), partial(read, fleet)), lambda fleet, _: read(fleet)
        )

    def is_heavy(self, party: str) -> bool:
        """Return whether this party has lately held the write lock for long. A command may call this."""
        return self._pacing.is_heavy(party, time.monotonic())

    async def catch_up(self) -> None:
        """Bring `fleet` up to all that any server had acknowledged before this call. Reads begin with it.

        Readers that wait together share one look at the head, which begins after the last of them came.
        """
        if self._store.is_shared or self._last_batch_failed:
            await self.check_head()

    async def check_head(self) -> None:
        """Read the database's head and catch up, even on SQLite, where no other server can have written."""
        if len(self._head_checks) >= WAITING_READS:
            raise Unavailable("Too many requests are waiting. Try again shortly.")
        self._head_checks.append(reply := asyncio.get_running_loop().create_future())
        self._has_work.set()
        await reply

    async def run_on_store(self, job: Callable[[Store], T]) -> T:
        """Run a job on the store between two batches. It is for rows that no command decides on."""
        return await asyncio.get_running_loop().run_in_executor(self._write_thread, job, self._store)

    @property
    def is_shared(self) -> bool:
        """Whether other servers may write to the ledger too."""
        return self._store.is_shared

    @property
    def backlog(self) -> int:
        """The number of writes and reads that wait for the write loop."""
        return len(self._writes) + len(self._head_checks)

    async def search(self, question: Callable[[HostIndex], T], *, brief: bool = False) -> T:
        """Run a search in a thread, on a copy of the hosts as they are now.

        A `brief` one never waits for long ones.
        """
        return await self.run_in_worker(partial(question, self.fleet.hosts.copy()), brief=brief)

    async def run_in_worker(self, job: Callable[[], T], *, brief: bool = False) -> T:
        """Run a job in a thread, in the turn of this task's party, for as long as its caller is present."""
        sys.setswitchinterval(_SWITCH_SECONDS_BESIDE_A_SEARCH)
        try:
            return await (self._brief_pool if brief else self._long_pool).run(job)
        finally:
            if not (self._brief_pool.is_busy or self._long_pool.is_busy):
                sys.setswitchinterval(_USUAL_SWITCH_SECONDS)

    async def give_way(self) -> None:
        """Pause long work on the event loop. Such tasks take turns, and stand aside for writes."""
        async with self._long_work_turns:
            await asyncio.sleep(0 if self._no_writes.is_set() else PAUSE_SECONDS)

    async def _poll(self) -> None:
        """Check the head now and then, so that even an idle server learns of other servers' writes."""
        while True:
            watched = self.long_polls.count and self._store.is_shared and not self._last_batch_failed
            await asyncio.sleep(_WATCHED_POLL_SECONDS if watched else self._poll_seconds)
            with suppress(Exception):  # The write loop has logged it.
                await self.check_head()

    async def _write_loop(self) -> None:
        """Serve batches for ever.

        A batch is what arrived during the last commit and its replies, so no timer delays a write.
        """
        while True:
            head_checks, self._head_checks = self._head_checks, []
            batch = self._next_batch()
            if not batch:
                self._no_writes.set()
            if batch or head_checks:
                await self._serve_batch(batch, head_checks)
                # Busy callers ask again once they have a reply, and one large batch costs less than two.
                for _ in range(_LOOP_PASSES_AFTER_A_BATCH if len(batch) > 1 else 0):
                    await asyncio.sleep(0)
            else:
                self._has_work.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RESTING_POLL_SECONDS if self._writes else None):
                        await self._has_work.wait()

    def _next_batch(self) -> list[tuple[str, _QueuedWrite]]:
        """Take the next writes from the queue, with parties in rotation.

        A busy party gets only a share, so that its replies and its next requests do not crowd others off the
        loop.
        """
        batch: list[tuple[str, _QueuedWrite]] = []
        taken: defaultdict[str, int] = defaultdict(int)
        now = time.monotonic()

        def may_go(party: str) -> bool:
            has_had_enough = taken[party] >= _SHARE_OF_A_BATCH and self._pacing.are_others_writing(party, now)
            return self._pacing.may_write(party, now) and not has_had_enough

        while len(batch) < BATCH_SIZE and (queued := self._writes.take(may_go)):
            batch.append(queued)
            taken[queued[0]] += 1
        return batch

    async def _serve_batch(
        self, batch: list[tuple[str, _QueuedWrite]], head_checks: list[asyncio.Future[None]]
    ) -> None:
        """Commit a batch, answer its callers and the head checks, and requeue what was not decided."""
        if batch:
            self._no_writes.clear()
        try:
            outcomes, failure = await self._commit(batch), None
        except Exception as error:
            _log.error("a batch failed", cause=str(error), exc_info=not isinstance(error, SlotwiseError))
            outcomes, failure = [error] * len(batch), error  # It may be committed all the same.
        self._last_batch_failed = failure is not None
        self._writes.put_back(batch[len(outcomes) :])
        for (party, queued), outcome in zip(batch, outcomes, strict=False):
            self._writes.move_to_back(party)
            _resolve(queued.reply, outcome)
        for head_check in head_checks:
            _resolve(head_check, failure)
        if failure is None:
            self._is_reload_due = False
        elif isinstance(failure, Damaged) or not isinstance(failure, Unavailable):
            self._is_reload_due = True  # Memory and the database may disagree, which only a reload mends.
        elif not self._is_reload_due:  # It was only an outage, so the readers' fleet is sound.
            await self.run_on_store(lambda _: self._writer.start_again_from(self.fleet, self.version))

    async def _commit(self, batch: list[tuple[str, _QueuedWrite]]) -> list[object]:
        """Commit the batch, update `fleet`, and return the outcomes of the commands that were decided.

        Slow commands end a batch early if another project is kept waiting.
        """
        parties, deadline = {party for party, _ in batch}, time.monotonic() + _BATCH_SECONDS

        def is_time_up() -> bool:
            return time.monotonic() >= deadline and (
                len(parties) > 1 or self._writes.has_others_than(batch[0][0])
            )

        writes = [queued.write for _, queued in batch]
        committed = await asyncio.get_running_loop().run_in_executor(
            self._write_thread, self._writer.commit, writes, is_time_up
        )
        self.version, self.up_to_date_at = committed.version, time.monotonic()
        for (party, _), cpu_seconds in zip(batch, committed.cpu_seconds, strict=False):
            self._pacing.record(party, cpu_seconds, self.up_to_date_at)
        if committed.reloaded:
            self.fleet = committed.reloaded
            self.long_polls.wake()
        if committed.derived_state:
            hosts = self.fleet.follow(committed.changes, committed.derived_state)
            claims = (uuid for change in committed.changes for uuid in change.claims)
            self.long_polls.wake(
                (ANY_CHANGE, *(("claim", uuid) for uuid in claims), *(("host", name) for name in hosts))
            )
        return committed.outcomes


def _resolve(reply: asyncio.Future[Any], outcome: object) -> None:
    """Complete a future with a result or an exception, unless its caller has cancelled it."""
    if reply.done():
        return
    if isinstance(outcome, StopIteration):  # A future refuses it, which would end the write loop.
        outcome = RuntimeError(f"a command raised {outcome!r}")
    if isinstance(outcome, Exception):
        reply.set_exception(outcome)
    else:
        reply.set_result(outcome)
