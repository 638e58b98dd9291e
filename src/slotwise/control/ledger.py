"""The one write path, and the copy of the fleet that reads are answered from."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar, cast

import structlog

from slotwise.control.writer import Command, Writer
from slotwise.fleet.fleet import Fleet
from slotwise.fleet.index import HostIndex
from slotwise.model.errors import SlotwiseError, Unavailable
from slotwise.model.records import Change
from slotwise.store.store import Store

T = TypeVar("T")

BATCH = 64
WAITING_COMMANDS = 4096
WAITING_SEARCHES = 32
_SEARCH_THREADS = 2
_RETRY_SECONDS = 1

_log = structlog.get_logger()


class Ledger:
    """Used from one event loop. `fleet` holds only what is durable, and must not be kept across an await."""

    def __init__(self, store: Store) -> None:
        self._writer = Writer(store)
        self.fleet = self._writer.commit([]).reloaded or Fleet()
        self._waiting: asyncio.Queue[tuple[Command, asyncio.Future[Any]]] = asyncio.Queue(WAITING_COMMANDS)
        self._searches = 0
        self._search_threads = ThreadPoolExecutor(_SEARCH_THREADS, "search")
        self._write_thread = ThreadPoolExecutor(1, "write")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        loop = asyncio.create_task(self._write_loop())
        try:
            yield
        finally:
            loop.cancel()
            self._search_threads.shutdown(wait=False, cancel_futures=True)
            self._write_thread.shutdown()

    async def write(self, command: Callable[[Fleet], tuple[Change, Callable[[], T]]]) -> T:
        """Returns once the change is durable and visible to reads."""
        if self._waiting.full():
            raise Unavailable("Too many changes are waiting. Try again shortly.")
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((command, reply))
        return await reply

    async def search(self, question: Callable[[HostIndex], T]) -> T:
        """Ask a long question of the hosts as they are now, without holding anyone up."""
        if self._searches >= WAITING_SEARCHES:
            raise Unavailable("Too many long searches are waiting. Try again shortly.")
        self._searches += 1
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._search_threads, question, self.fleet.hosts.copy())
        finally:
            self._searches -= 1

    async def _write_loop(self) -> None:
        while True:
            batch = [await self._waiting.get()]  # no timer: the rest came during the last commit
            while len(batch) < BATCH and not self._waiting.empty():
                batch.append(self._waiting.get_nowait())
            outcomes = await self._commit([command for command, _ in batch])
            for (_, reply), outcome in zip(batch, outcomes, strict=True):
                if reply.done():
                    continue
                if isinstance(outcome, Exception):
                    reply.set_exception(outcome)
                else:
                    reply.set_result(outcome)

    async def _commit(self, commands: list[Command]) -> list[object]:
        loop = asyncio.get_running_loop()
        try:
            reloaded, changes, outcomes = await loop.run_in_executor(
                self._write_thread, self._writer.commit, commands
            )
        except Exception as error:
            _log.error(
                "a batch failed",
                exc_info=None if isinstance(error, SlotwiseError) else error,
                cause=str(error),
            )
            # It may have been committed all the same. An idle command makes the writer find out.
            loop.call_later(_RETRY_SECONDS, self._resynchronise)
            return cast("list[object]", [error] * len(commands))
        self.fleet = reloaded or self.fleet
        for change in changes:
            self.fleet.apply(change)
        return outcomes

    def _resynchronise(self) -> None:
        if self._waiting.empty():
            unheard = asyncio.get_running_loop().create_future()
            unheard.cancel()
            self._waiting.put_nowait((lambda _: (Change(), lambda: None), unheard))
