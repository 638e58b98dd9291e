"""Queries that need the database itself: events, past holders and the audit."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from typing import TypeVar

from slotwise.ledger.audit import audit_ledger
from slotwise.model import limits
from slotwise.model.answers import Tenancy, Verdict
from slotwise.model.errors import BadInput, Unavailable
from slotwise.model.events import Event, EventPage, EventQuery
from slotwise.server.long_polls import ANY_CHANGE
from slotwise.server.write_path import Ledger
from slotwise.store.damage import Damaged
from slotwise.store.restore_detection import Version
from slotwise.store.store import Store
from slotwise.views.tenancies import current_tenancies, tenancies_before

T = TypeVar("T")

WAITING_QUERIES = 256
_REPLAYED_EVENTS = 500_000
_FOLLOW_SECONDS = 0.1  # The pause between two reads, however busy the ledger is.


class DatabaseReader:
    """Runs queries on a connection and a thread of its own, so that they hold up no write."""

    def __init__(self, ledger: Ledger, reader: Store) -> None:
        self._ledger, self._store = ledger, reader
        self._thread, self._waiting_queries = ThreadPoolExecutor(1, "archive"), 0

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def events(self, query: EventQuery, limit: int, wait_seconds: float = 0) -> EventPage:
        """Return a page of the events that match.

        If there are none yet, wait up to `wait_seconds` for one.
        """
        loop = asyncio.get_running_loop()
        deadline = loop.time() + wait_seconds
        while True:
            version, page = await self._page(query, limit)
            if (
                page.items
                or page.more
                or query.until
                or loop.time() >= deadline
                or self._ledger.long_polls.closed
            ):
                return page
            query = query._replace(after=page.next)
            await asyncio.sleep(_FOLLOW_SECONDS)
            await self._wait_for_change(version, max(deadline - loop.time(), 0))

    async def latest_events(self, query: EventQuery, limit: int) -> list[Event]:
        """Return the last events that match, newest first."""
        return await self.read(lambda _: self._store.latest_events(query, limit))

    async def holders_at(self, host: str, at: datetime) -> list[Tenancy]:
        """Return who held a host's devices at a past time, by undoing the events since then."""
        current, query = current_tenancies(self._ledger.fleet, host), EventQuery(since=at, host=host)
        later_events: list[Event] = []
        while len(later_events) < _REPLAYED_EVENTS:
            _, page = await self._page(query, limits.PAGE)
            later_events += page.items
            if not page.more:
                return await asyncio.to_thread(tenancies_before, current, later_events)
            query = query._replace(after=page.next)
        raise BadInput(
            f"{host} has had over {_REPLAYED_EVENTS:,} events since then. List them around that time."
        )

    async def verify(self) -> Verdict:
        """Audit the database, and compare it with this server's copy in memory."""
        fleet, known_version = self._ledger.fleet.copy(), self._ledger.version

        def audit(version: Version) -> Verdict:
            self._store.check_contents()
            if (missed_changes := self._store.changes_between(known_version, version)) is None:
                raise Unavailable("The database has just been replaced, or has run far ahead. Try again.")
            for change in missed_changes:
                fleet.apply(change)
            return audit_ledger(version.revision, self._store.load_records(), self._store.held_cells(), fleet)

        try:
            return await self.read(audit)
        except Damaged as error:
            fault = f"the database is damaged: {error.cause}"
            return Verdict(known_version.revision, len(fleet.host_names), len(fleet.consumers), (fault,))

    async def _wait_for_change(self, seen: Version, seconds: float) -> None:
        await self._ledger.long_polls.wait_until(ANY_CHANGE, lambda: self._ledger.version != seen, seconds)

    async def _page(self, query: EventQuery, limit: int) -> tuple[Version, EventPage]:
        return await self.read(lambda version: (version, self._store.events(query, limit)))

    async def read(self, query: Callable[[Version], T]) -> T:
        """Run a query in the reader's thread, in a transaction that sees one moment of the ledger."""

        def run_query() -> T:
            with self._store.unlocked() as version:
                return query(version)

        if self._waiting_queries >= WAITING_QUERIES:
            raise Unavailable("Too many questions about history are waiting. Try again shortly.")
        self._waiting_queries += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, run_query)
        except Damaged as error:
            await self._ledger.run_on_store(partial(Store.stop_serving, error=error))
            raise
        finally:
            self._waiting_queries -= 1
