"""A server in this process: the real ledger, database, APIs and console, on a clock that a test moves."""

import asyncio
import itertools
import json
import random
from contextlib import AsyncExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from tempfile import TemporaryDirectory
from urllib.parse import urlencode
from uuid import UUID

import pytest

from slotwise.api.app import NativeApi
from slotwise.console.app import Console
from slotwise.console.sessions import Sessions
from slotwise.ledger import agent_progress, leases
from slotwise.model.access import ADMIN
from slotwise.openstack.auth.settings import OpenStackSettings
from slotwise.openstack.auth.without_keystone import OwnTokens
from slotwise.openstack.placement.api.app import PlacementApi
from slotwise.server import batch_writer, operations
from slotwise.server.authentication import TokenAuthenticator
from slotwise.server.background import queue_dispatcher
from slotwise.server.background.outage_check import OutageCheck
from slotwise.server.background.watchdog import Watchdog
from slotwise.server.bookmarks import Bookmarks
from slotwise.server.database_reader import DatabaseReader
from slotwise.server.event_followers import EventFollowers
from slotwise.server.metrics import Metrics
from slotwise.server.services import Services
from slotwise.server.usage_reader import UsageReader
from slotwise.server.write_path import Ledger
from slotwise.store.opening import open_reader, open_store
from tests.support.asgi import as_asgi

_TOKEN = "for-a-test"


class Clock:
    """Stands in for `datetime`."""

    def __init__(self):
        self.moment = datetime(2030, 1, 1, tzinfo=UTC)

    def now(self, _zone):
        return self.moment


@contextmanager
def serving():
    """Nothing happens in the background, and no uuid is random, so equal requests get equal answers."""
    clock, numbers, stack = Clock(), itertools.count(1), AsyncExitStack()
    with (
        TemporaryDirectory() as folder,
        open_store(f"{folder}/ledger.db") as store,
        open_reader(f"{folder}/ledger.db") as reader,
        pytest.MonkeyPatch.context() as patch,
        asyncio.Runner() as runner,
    ):
        store._connection.connection.cursor().execute("PRAGMA synchronous = OFF")
        patch.setattr(operations, "datetime", clock)
        patch.setattr(batch_writer, "datetime", clock)
        patch.setattr(operations, "uuid4", lambda: UUID(int=next(numbers), version=4))
        ledger, run = Ledger(store, poll_seconds=3600), runner.get_loop().run_until_complete
        ledger._writer._nonces = random.Random(0)
        archive = stack.enter_context(closing(DatabaseReader(ledger, reader)))
        usage = stack.enter_context(closing(UsageReader(ledger, reader)))  # Requests come one at a time.
        run(stack.enter_async_context(ledger.running()))
        try:
            yield Server(ledger, archive, usage, clock, run)
        finally:
            run(stack.aclose())


class Server:
    """`transcript` has every request with its answer."""

    def __init__(self, ledger, archive, usage, clock, run):
        self._ledger, self._clock, self._run, self.transcript = ledger, clock, run, []
        callers = TokenAuthenticator(ledger, _TOKEN)
        services = Services(
            ledger,
            callers,
            Watchdog(ledger, 60, timedelta(1)),
            archive,
            usage,
            Metrics(ledger),
            EventFollowers(ledger, archive),
            Bookmarks(ledger),
            OutageCheck(ledger, 15, None),
        )
        sessions = Sessions(callers, _TOKEN)
        self._native = NativeApi(services)
        self._others = {
            "placement": PlacementApi(ledger, OpenStackSettings(OwnTokens(callers)), "/placement"),
            "console": Console(services, sessions),
        }
        headers = {
            "authorization": f"Bearer {_TOKEN}",
            "x-auth-token": _TOKEN,
            "cookie": f"slotwise-session={sessions.cookie_for(ADMIN)}",
            "content-type": "application/json",
            "openstack-api-version": "placement 1.39",
        }
        self._headers = [(name.encode(), value.encode()) for name, value in headers.items()]

    @property
    def now(self):
        return self._clock.moment

    @property
    def kept(self):
        """The units that are kept for the queue, by provider's name. They are the scheduler's choice."""
        providers = self._ledger.fleet.providers.values()
        return {provider.name: provider.kept_units for provider in providers if provider.kept_units}

    def send(self, method, path, body=None, **query):
        """The status, and the document or text. Only a refusal may be an error."""
        query = urlencode({name: value for name, value in query.items() if value is not None})
        status, is_json, text = self._run(self._exchange(method, path, query, body))
        self.transcript.append((method, path, query, body, status, text))
        assert status < 300 or status in (404, 409), (method, path, query, body, status, text)
        return status, json.loads(text) if is_json else text

    def accepts(self, method, path, body=None, **query):
        return self.send(method, path, body, **query)[0] < 300

    def get(self, path, **query):
        status, reply = self.send("GET", path, **query)
        assert status == 200, reply
        return reply

    def listed(self, path, limit=1000, **query):
        """The items of all pages."""
        pages = [self.get(path, limit=limit, **query)]
        while pages[-1].get("more", pages[-1]["next"]):
            pages.append(self.get(path, limit=limit, after=pages[-1]["next"], **query))
        return [item for page in pages for item in page["items"]]

    def pass_time(self, seconds):
        """Ends what is overdue, as the watchdog would."""
        self._clock.moment += timedelta(seconds=seconds)
        fleet = self._ledger.fleet
        for command, ends in (
            (agent_progress.roll_back_if_overdue, fleet.ready_deadlines),
            (leases.end_if_due, fleet.end_times),
        ):
            for uuid in [uuid for uuid, end in ends.items() if end <= self.now]:
                self._run(self._ledger.change(partial(command, uuid=uuid, now=self.now)))

    def silence(self, host):
        self._run(self._ledger.change(partial(agent_progress.mark_silent, names=[host])))

    def serve_queue(self):
        if self._ledger.fleet.queue:
            self._run(queue_dispatcher.QueueDispatcher(self._ledger).run_brief_pass())
            self._run(operations.explain_waiting(self._ledger))

    async def _exchange(self, method, path, query, body):
        scope = {"type": "http", "method": method, "path": path, "query_string": query.encode()}
        scope |= {"headers": self._headers, "scheme": "http", "server": ("localhost", 80)}
        sent = []

        async def receive():
            return {"type": "http.request", "body": b"" if body is None else json.dumps(body).encode()}

        async def send(message):
            sent.append(message)

        await as_asgi(self._others.get(path.split("/")[1], self._native))(scope, receive, send)
        start, *parts = sent
        is_json = b"json" in dict(start["headers"]).get(b"content-type", b"")
        return start["status"], is_json, b"".join(part["body"] for part in parts).decode()
