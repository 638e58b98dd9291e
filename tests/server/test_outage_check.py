"""After an outage, a server answers only agents until they have shown that the ledger has not gone back."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import httpx
import pytest

from slotwise.ledger import tokens
from slotwise.ledger.agent_progress import hosts_with_live_agents, record_progress
from slotwise.model.access import BOOKMARK_HEADER, NewToken, digest_of
from slotwise.model.errors import Unavailable
from slotwise.model.orders import Progress
from slotwise.server import operations
from slotwise.server.background.outage_check import OutageCheck
from slotwise.store.opening import open_store
from slotwise.store.store import Store
from slotwise.store.uptime import UptimeMark
from slotwise.views.orders import orders_of
from tests.server.load.services import native_api
from tests.support.ledgers import running
from tests.support.memory import GPU, NOW, as_host, ask, gpus, host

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
            check = OutageCheck(ledger, heartbeat_seconds, await ledger.run_on_store(Store.last_uptime_mark))
            async with native_api(ledger, location, outage_check=check) as http:
                yield ledger, check, http


async def call_as_agent(http, name, *, has_bookmark=True, is_nearby=True):
    """Its first call gives it a bookmark, as if that were from before the outage."""
    bookmark = (
        (await http.get("/v1/hosts/other/orders")).headers[BOOKMARK_HEADER] if has_bookmark else "foreign"
    )
    address = "test" if is_nearby else "elsewhere"
    transport = httpx.ASGITransport(http._transport.app, client=(address, 1))
    async with httpx.AsyncClient(transport=transport, base_url=http.base_url, headers=http.headers) as agent:
        (await agent.get(f"/v1/hosts/{name}/orders", headers={BOOKMARK_HEADER: bookmark})).raise_for_status()


@pytest.mark.parametrize(
    ("names", "calls"),
    [
        ("a", [("a", True, True)]),
        ("abc", [("a", False, False), ("b", True, False)]),
        ("abc", [("a", True, True), ("a", True, True), ("b", True, True)]),
        ("abc", [(name, False, False) for name in "abc"]),
    ],
    ids=["the only agent", "one on another machine", "two through a proxy", "all without bookmarks"],
)
def test_a_claim_waits_for_the_agents(tmp_path, names, calls):
    async def scenario():
        async with after_outage(tmp_path, names) as (ledger, check, http):
            running_check = asyncio.create_task(check.run())
            claim = asyncio.create_task(http.put("/v1/claims/job", json=ask(gpu=GPU)))
            for name, has_bookmark, is_nearby in calls:
                await asyncio.sleep(0.15)
                assert not claim.done()
                await call_as_agent(http, name, has_bookmark=has_bookmark, is_nearby=is_nearby)
            assert (await claim).status_code == 201 and not ledger.fleet.restores
            await running_check

    asyncio.run(scenario())


def test_while_the_agents_stay_away_tokens_and_hosts_without_agents_are_withheld(tmp_path):
    async def scenario():
        async with after_outage(tmp_path, "ab", heartbeat_seconds=0.01) as (ledger, check, http):
            await operations.report_host(ledger, as_host(host("from-a-file", *gpus(1))))
            for role in ("reader", "agent"):
                token = NewToken(role, digest_of(role), host="a" if role == "agent" else None)
                await ledger.change(partial(tokens.create, name=role, new_token=token, now=NOW))

            async def statuses():
                on_file = ask(gpu=GPU) | {"hosts": {"where": {"host": "from-a-file"}}}
                reads = [
                    http.get("/v1/hosts/a", headers={"Authorization": f"Bearer {role}"})
                    for role in ("reader", "agent")
                ]
                return [
                    (await call).status_code for call in (*reads, http.put("/v1/claims/job", json=on_file))
                ]

            await call_as_agent(http, "b")
            await check.run()
            assert list(hosts_with_live_agents(ledger.fleet)) == ["b"]
            for name, has_bookmark in (("b", True), ("a", False)):
                await call_as_agent(http, name, has_bookmark=has_bookmark)
                assert await statuses() == [401, 200, 409]
            await call_as_agent(http, "a")
            assert await statuses() == [200, 200, 201]

    asyncio.run(scenario())


@pytest.mark.parametrize("cause", ["a shutdown", "a full disk"])
def test_no_request_waits_for_a_check_that_cannot_end(tmp_path, cause, monkeypatch):
    def fail(*_):
        raise Unavailable("The disk is full.")

    async def scenario():
        async with after_outage(tmp_path, "a", heartbeat_seconds=0.01) as (_, check, http):
            monkeypatch.setattr(Store, "write", fail)
            listing = asyncio.create_task(http.get("/v1/hosts"))
            ending = asyncio.create_task(
                check.run() if cause == "a full disk" else asyncio.sleep(0, check.close())
            )
            assert (await listing).status_code == 503
            ending.cancel()

    asyncio.run(scenario())


def test_another_server_that_serves_ends_the_wait(tmp_path):
    async def scenario():
        async with after_outage(tmp_path, "ab") as (ledger, check, _):
            assert not check.has_ended
            await store_mark(ledger, 0)
            await check.run()
            assert len(list(hosts_with_live_agents(ledger.fleet))) == 2

    asyncio.run(scenario())


@pytest.mark.parametrize(("names", "seconds"), [("ab", 5), ("", 3600)], ids=["a quick restart", "no agents"])
def test_nothing_waits_without_cause(tmp_path, names, seconds):
    async def scenario():
        async with after_outage(tmp_path, names, seconds) as (_, check, _):
            assert check.has_ended

    asyncio.run(scenario())
