"""The native API in this process."""

from contextlib import asynccontextmanager, closing
from datetime import timedelta

import httpx

from slotwise.api.app import NativeApi
from slotwise.server.authentication import TokenAuthenticator
from slotwise.server.background.outage_check import OutageCheck
from slotwise.server.background.watchdog import Watchdog
from slotwise.server.bookmarks import Bookmarks
from slotwise.server.database_reader import DatabaseReader
from slotwise.server.event_followers import EventFollowers
from slotwise.server.metrics import Metrics
from slotwise.server.services import Services
from slotwise.server.usage_reader import UsageReader
from slotwise.store.opening import open_reader
from tests.support.asgi import as_asgi


@asynccontextmanager
async def native_api(ledger, location, token="admin", outage_check=None):
    """The servers' tokens are `admin` and `agents`."""
    with (
        open_reader(location) as reader,
        closing(DatabaseReader(ledger, reader)) as archive,
        open_reader(location) as second_reader,
        closing(UsageReader(ledger, second_reader)) as usage,
    ):
        callers, watchdog = TokenAuthenticator(ledger, "admin", "agents"), Watchdog(ledger, 60, timedelta(1))
        app = NativeApi(
            Services(
                ledger,
                callers,
                watchdog,
                archive,
                usage,
                Metrics(ledger),
                EventFollowers(ledger, archive),
                Bookmarks(ledger),
                outage_check or OutageCheck(ledger, 15, None),
            )
        )
        headers = {"Authorization": f"Bearer {token}"}
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(as_asgi(app)), base_url="http://test", headers=headers
        ) as http:
            yield http
