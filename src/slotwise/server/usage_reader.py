"""Answers queries for usage, from the periods in the database and the claims in memory."""

from collections import Counter
from contextlib import closing
from itertools import chain

from slotwise.model.errors import Unavailable
from slotwise.model.usage import Usage, UsageQuery
from slotwise.server.database_reader import DatabaseReader
from slotwise.server.fair_queue import current_party
from slotwise.server.write_path import Ledger
from slotwise.store.restore_detection import Version
from slotwise.store.store import Store
from slotwise.views.usage import open_periods, sum_usage

WAITING_FOR_A_PARTY = 4


class UsageReader:
    """A query may take seconds, so this has its own connection and thread, and events never wait for it."""

    def __init__(self, ledger: Ledger, reader: Store) -> None:
        self._ledger, self._store, self._database = ledger, reader, DatabaseReader(ledger, reader)
        self._waiting_by_party: Counter[str] = Counter()

    def close(self) -> None:
        self._database.close()

    async def usage(self, query: UsageQuery) -> Usage:
        """Sum the usage as of the revision that this server has.

        A period that a later revision ends is still open in memory, so its row is left out.
        """
        party = current_party.get()
        if self._waiting_by_party[party] >= WAITING_FOR_A_PARTY:
            raise Unavailable("Too many of your questions about usage are waiting. Try again shortly.")
        fleet, known_version = self._ledger.fleet, self._ledger.version
        claims, providers = list(fleet.consumers.values()), fleet.providers.copy()

        def add_up(version: Version) -> Usage:
            if self._store.has_lost(known_version, version):
                raise Unavailable("The database has just been replaced. Try again.")
            counted_since = self._store.usage_counted_since()
            with closing(self._store.usage_groups(query, known_version.revision)) as ended:
                return sum_usage(query, chain(ended, open_periods(query, claims, providers)), counted_since)

        self._waiting_by_party += Counter([party])
        try:
            return await self._database.read(add_up)
        finally:
            self._waiting_by_party -= Counter([party])
