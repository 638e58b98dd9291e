"""The one write path, and the copy of the fleet that reads are answered from."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import structlog

from slotwise.control.watchers import ANYTHING, Watchers
from slotwise.control.writer import Command, Writer
from slotwise.fleet.fleet import Fleet
from slotwise.fleet.index import HostIndex
from slotwise.model.errors import SlotwiseError, Unavailable
from slotwise.model.events import SERVER
from slotwise.model.records import Change
from slotwise.store.store import Store

T = TypeVar("T")

BATCH = 64
WAITING_COMMANDS = 4096
WAITING_SEARCHES = 32
WAITING_BRIEF_SEARCHES = 128
_SEARCH_THREADS = 2

_WATCHED_POLL_SECONDS = 0.1
# A commit gives up the GIL at every row, and beside a search it waits a whole turn to get it back.
_TURN_SECONDS, _TURN_BESIDE_A_SEARCH = sys.getswitchinterval(), 0.0002

actor = ContextVar("actor", default=SERVER)
"""Whose name history gives to what this task writes."""

_log = structlog.get_logger()


class Ledger:
    """Used from one event loop. `fleet` holds only what is durable, and must not be kept across an await."""

    def __init__(self, store: Store, poll_seconds: float = 1) -> None:
        self._poll_seconds = poll_seconds
        self._store, self._writer, self._failed = store, Writer(store), False
        self.version, loaded, *_ = self._writer.commit([])
        self.fleet, self.watchers = loaded or Fleet(), Watchers()
        self.current_at = time.monotonic()  # when it last knew that it had every change
        self._waiting: asyncio.Queue[tuple[str, Command | None, asyncio.Future[Any]]]
        self._waiting = asyncio.Queue(WAITING_COMMANDS)
        self._searches = dict.fromkeys((True, False), 0)
        self._search_threads = {
            brief: ThreadPoolExecutor(_SEARCH_THREADS, "search") for brief in (True, False)
        }
        self._write_thread = ThreadPoolExecutor(1, "write")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        loops = [asyncio.create_task(self._write_loop()), asyncio.create_task(self._poll())]
        try:
            yield
        finally:
            for loop in loops:
                loop.cancel()
            for threads in self._search_threads.values():
                threads.shutdown(wait=False, cancel_futures=True)
            self._write_thread.shutdown()

    async def write(self, command: Callable[[Fleet], tuple[Change, Callable[[], T]]]) -> T:
        """Returns once the change is durable and visible to reads."""
        return cast("T", await self._submit(command))

    async def change(self, decide: Callable[[Fleet], Change]) -> None:
        await self.write(lambda fleet: (decide(fleet), lambda: None))

    async def catch_up(self) -> None:
        """Before a read: afterwards `fleet` has all that any server had acknowledged by this call.

        Readers that wait together share one look at the head, which begins after the last of them came.
        """
        if self._store.shared or self._failed:
            await self.probe()

    async def probe(self) -> None:
        """Asks the database, whether or not it can have news."""
        await self._submit(None)

    async def aside(self, job: Callable[[Store], T]) -> T:
        """For rows that no command decides on. It runs between batches."""
        return await asyncio.get_running_loop().run_in_executor(self._write_thread, job, self._store)

    @property
    def backlog(self) -> int:
        return self._waiting.qsize()

    async def search(self, question: Callable[[HostIndex], T], *, brief: bool = False) -> T:
        """Ask about the hosts as they are now, off the event loop. `brief` ones never wait for the others."""
        if self._searches[brief] >= (WAITING_BRIEF_SEARCHES if brief else WAITING_SEARCHES):
            raise Unavailable("Too many searches are waiting. Try again shortly.")
        self._count_search(brief, 1)
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._search_threads[brief], question, self.fleet.hosts.copy())
        finally:
            self._count_search(brief, -1)

    def _count_search(self, brief: bool, more: int) -> None:
        self._searches[brief] += more
        sys.setswitchinterval(_TURN_BESIDE_A_SEARCH if self._searches[False] else _TURN_SECONDS)

    async def _submit(self, command: Command | None) -> object:
        if self._waiting.full():
            raise Unavailable("Too many requests are waiting. Try again shortly.")
        reply = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((actor.get(), command, reply))
        return await reply

    async def _poll(self) -> None:
        """So that an idle server keeps up with the log, and long polls hear of other servers' writes."""
        while True:
            watched = self.watchers.count and self._store.shared and not self._failed
            await asyncio.sleep(_WATCHED_POLL_SECONDS if watched else self._poll_seconds)
            with suppress(Exception):  # the write loop has logged it
                await self.probe()

    async def _write_loop(self) -> None:
        while True:
            batch = [await self._waiting.get()]  # no timer: the rest came during the last commit
            while len(batch) < BATCH and not self._waiting.empty():
                batch.append(self._waiting.get_nowait())
            outcomes: list[object]
            try:
                decided = iter(await self._commit([(who, command) for who, command, _ in batch if command]))
                outcomes, self._failed = [command and next(decided) for _, command, _ in batch], False
            except Exception as error:
                _log.error("a batch failed", cause=str(error), exc_info=not isinstance(error, SlotwiseError))
                outcomes, self._failed = [error] * len(batch), True  # it may be committed all the same
            for (_, _, reply), outcome in zip(batch, outcomes, strict=True):
                if not reply.done():
                    reply.set_exception(outcome) if isinstance(outcome, Exception) else reply.set_result(
                        outcome
                    )

    async def _commit(self, commands: list[tuple[str, Command]]) -> list[object]:
        loop = asyncio.get_running_loop()
        committed = await loop.run_in_executor(self._write_thread, self._writer.commit, commands)
        self.version, self.current_at = committed.version, time.monotonic()
        if committed.reloaded:
            self.fleet = committed.reloaded
            self.watchers.wake()
        if committed.hosts is not None:
            hosts = self.fleet.follow(committed.changes, committed.hosts)
            claims = (uuid for change in committed.changes for uuid in change.claims)
            self.watchers.wake(
                (ANYTHING, *(("claim", own) for own in claims), *(("host", own) for own in hosts))
            )
        return committed.outcomes
