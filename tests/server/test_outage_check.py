"""After an outage, a server answers only agents until they have shown that the ledger has not gone back."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from slotwise.ledger.agent_progress import hosts_with_live_agents, record_progress
from slotwise.model.access import BOOKMARK_HEADER
from slotwise.model.orders import Progress
from slotwise.server.background.outage_check import OutageCheck
from slotwise.store.opening import open_store
from slotwise.store.store import Store
from slotwise.store.uptime import UptimeMark
from slotwise.views.orders import orders_of
from tests.server.load.services import native_api
from tests.support.ledgers import running
from tests.support.memory import GPU, ask, gpus, host

NEVER = 3600  # A heartbeat this long leaves only the agents' calls to end the wait.


def mark(seconds_ago):
    return UptimeMark(100, datetime.now(UTC) - timedelta(seconds=seconds_ago))


async def store_mark(ledger, seconds_ago):
    await ledger.run_on_store(partial(Store.record_uptime, mark=mark(seconds_ago), keep_seconds=1000))


@asynccontextmanager
async def after_outage(tmp_path, names, seconds=3600, heartbeat_seconds=NEVER):
    location = str(tmp_path / "ledger.db")
    with open_store(location) as store:
        async with running(store, *(host(name, *gpus(1)) for name in names)) as ledger:
            for name in names:
                await ledger.change(
                    lambda fleet, name=name: record_progress(
                        fleet, name, Progress(orders_of(fleet, name).version, ())
                    )
                )
            await store_mark(ledger, seconds)
            check = OutageCheck(ledger, heartbeat_seconds, mark(seconds))
            async with native_api(ledger, location, outage_check=check) as http:
                yield ledger, check, http


async def call_as_agent(http, name, bookmark="any"):
    (await http.get(f"/v1/hosts/{name}/orders", headers={BOOKMARK_HEADER: bookmark})).raise_for_status()


@pytest.mark.parametrize(
    ("names", "calls"),
    [
        ("a", [("a", "any")]),
        ("abc", [("a", "any"), ("a", "any"), ("b", "any")]),
        ("abc", [("a", ""), ("b", ""), ("c", "")]),
    ],
    ids=["the only agent", "two with bookmarks", "all without"],
)
def test_a_claim_waits_for_the_agents(tmp_path, names, calls):
    async def scenario():
        async with after_outage(tmp_path, names) as (_, check, http):
            running_check = asyncio.create_task(check.run())
            claim = asyncio.create_task(http.put("/v1/claims/job", json=ask(gpu=GPU)))
            for name, bookmark in calls:
                await asyncio.sleep(0.15)
                assert not claim.done()
                await call_as_agent(http, name, bookmark)
            assert (await claim).status_code == 201
            await running_check

    asyncio.run(scenario())


def test_agents_that_stay_away_count_as_silent(tmp_path):
    async def scenario():
        async with after_outage(tmp_path, "abc", heartbeat_seconds=0.01) as (ledger, check, http):
            assert (await http.get("/metrics")).status_code == 200
            await call_as_agent(http, "b")
            await check.run()
            assert list(hosts_with_live_agents(ledger.fleet)) == ["b"]

    asyncio.run(scenario())


def test_another_server_that_serves_ends_the_wait(tmp_path):
    async def scenario():
        async with after_outage(tmp_path, "ab") as (ledger, check, _):
            assert not check.has_ended.is_set()
            await store_mark(ledger, 0)
            await check.run()
            assert len(list(hosts_with_live_agents(ledger.fleet))) == 2

    asyncio.run(scenario())


@pytest.mark.parametrize(("names", "seconds"), [("ab", 5), ("", 3600)], ids=["a quick restart", "no agents"])
def test_nothing_waits_without_cause(tmp_path, names, seconds):
    async def scenario():
        async with after_outage(tmp_path, names, seconds) as (_, check, _):
            assert check.has_ended.is_set()

    asyncio.run(scenario())
