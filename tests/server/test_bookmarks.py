"""A snapshot of the ledger's disk, put back while no server ran, is noticed through the agents."""

import asyncio
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest

from slotwise import Client, NoFit, Unauthorized
from slotwise.client.bookmark_file import BookmarkFile
from slotwise.model.access import BOOKMARK_HEADER
from slotwise.server.bookmarks import Bookmarks
from slotwise.store import backups
from slotwise.store.opening import open_store
from tests.server.load.services import native_api
from tests.support.ledgers import running
from tests.support.memory import GPU, ask, gpus, host
from tests.support.processes import User, eventually


class Disk:
    """The folder of an SQLite ledger, with its `.head` file."""

    def __init__(self, folder):
        self.folder, self.location = folder, str(folder / "ledger.db")

    def take_snapshot(self):
        shutil.copytree(self.folder, self.folder.with_name("snapshot"))

    def put_snapshot_back(self):
        shutil.rmtree(self.folder)
        shutil.copytree(self.folder.with_name("snapshot"), self.folder)

    def has_uptime_mark(self):
        with closing(sqlite3.connect(self.location)) as database:
            return database.execute("SELECT count(*) FROM uptime").fetchone()[0]

    def date_last_service_back(self):
        with closing(sqlite3.connect(self.location)) as database, database:
            database.execute("UPDATE uptime SET at = '2020-01-01T00:00:00+00:00'")

    @asynccontextmanager
    async def served(self):
        with open_store(self.location) as store:
            async with (
                running(store, host("h", *gpus(8))) as ledger,
                native_api(ledger, self.location) as http,
            ):
                yield http


async def claim(http, name):
    return (await http.put(f"/v1/claims/{name}", json=ask(gpu=GPU))).status_code


async def show(http, bookmark=""):
    """Fetches orders as an agent does, and returns the new bookmark."""
    reply = await http.get("/v1/hosts/h/orders", headers={BOOKMARK_HEADER: bookmark})
    return reply.raise_for_status().headers[BOOKMARK_HEADER]


async def count_restores(http):
    events = (await http.get("/v1/events")).json()["items"]
    return sum(event["kind"] == "ledger.restored" for event in events)


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path / "disk")


@pytest.fixture
def bookmarks(disk):
    """One from the time of the snapshot, and one from after two more claims."""

    async def fill():
        async with disk.served() as http:
            await claim(http, "early")
            early = await show(http)
        disk.take_snapshot()
        async with disk.served() as http:
            await claim(http, "lost")
            await claim(http, "lost-too")
            return early, await show(http, early)

    return asyncio.run(fill())


@pytest.mark.parametrize("claims_before_the_agent_returns", [0, 2, 6])
def test_a_snapshot_is_noticed_once(disk, bookmarks, claims_before_the_agent_returns, monkeypatch):
    monkeypatch.setattr("slotwise.store.store.LOG_LENGTH", 2)
    early, late = bookmarks

    async def scenario():
        async with disk.served() as http:
            for number in range(claims_before_the_agent_returns):
                await claim(http, f"new{number}")
            await show(http, early)
            assert await count_restores(http) == 0
            await show(http, late)
            assert (await count_restores(http), await claim(http, "withheld")) == (1, 409)
            (await http.post("/v1/restore/confirmation")).raise_for_status()
            await show(http, late)  # Another agent had the same bookmark.
            assert (await count_restores(http), await claim(http, "granted")) == (1, 201)

    disk.put_snapshot_back()
    asyncio.run(scenario())


def restores_after_showing(disk, *texts):
    async def scenario():
        async with disk.served() as http:
            for text in texts:
                await show(http, text)
            return await count_restores(http)

    return asyncio.run(scenario())


def test_a_plain_restart_is_no_restore(disk, bookmarks, monkeypatch):
    async def outrun_the_log():
        async with disk.served() as http:
            for number in range(4):
                await claim(http, f"new{number}")

    monkeypatch.setattr("slotwise.store.store.LOG_LENGTH", 2)
    asyncio.run(outrun_the_log())
    assert restores_after_showing(disk, *bookmarks) == 0


def test_a_snapshot_that_lost_no_change_is_no_restore(disk):
    async def bookmark():
        async with disk.served() as http:
            return await show(http)

    asyncio.run(bookmark())
    disk.take_snapshot()
    text = asyncio.run(bookmark())
    disk.put_snapshot_back()
    assert restores_after_showing(disk, text) == 0


def test_an_agent_whose_token_was_lost_too_is_heeded(disk, bookmarks):
    async def scenario():
        async with disk.served() as http:
            headers = {"Authorization": "Bearer lost", BOOKMARK_HEADER: bookmarks[1]}
            assert (await http.get("/v1/hosts/h/orders", headers=headers)).status_code == 401
            assert await count_restores(http) == 1

    disk.put_snapshot_back()
    asyncio.run(scenario())


def test_no_check_of_a_lost_bookmark_ends_before_memory_has_the_restore(disk, bookmarks):
    async def scenario():
        with open_store(disk.location) as store:
            async with running(store) as ledger:
                # This is the first half of another call's check.
                await ledger.run_on_store(lambda store: store.notice_lost_bookmark(bookmarks[1]))
                await Bookmarks(ledger).check(bookmarks[1])
                assert ledger.fleet.restores

    disk.put_snapshot_back()
    asyncio.run(scenario())


def test_the_same_snapshot_is_noticed_a_second_time(disk, bookmarks, tmp_path):
    (kept := BookmarkFile(tmp_path / "bookmarks")).add(bookmarks[1])

    async def scenario():
        async with disk.served() as http:
            kept.add(await show(http, kept.text))
            assert await count_restores(http) == 1

    for _ in range(2):
        disk.put_snapshot_back()
        asyncio.run(scenario())


def test_an_agent_that_has_met_a_restored_copy_does_not_alarm_the_original(disk, bookmarks, tmp_path):
    backups.restore(Path(disk.location), (copy := Disk(tmp_path / "copy")).location)

    async def meet_the_copy():
        async with copy.served() as http:
            return await show(http, bookmarks[1])

    assert restores_after_showing(disk, asyncio.run(meet_the_copy())) == 0


def test_another_ledger_ignores_a_bookmark(tmp_path, bookmarks):
    assert restores_after_showing(Disk(tmp_path / "other"), *bookmarks) == 0


def test_an_agent_cannot_make_up_a_bookmark(disk, bookmarks):
    (_, _, signature), (payload, _, _) = (text.rpartition(".") for text in bookmarks)
    disk.put_snapshot_back()
    assert restores_after_showing(disk, f"{payload}.{signature}", payload, "...", "a.b") == 0


def test_a_restore_by_the_command_accounts_for_older_bookmarks(disk, bookmarks, tmp_path):
    restored = Disk(tmp_path / "restored")
    backups.restore(disk.folder.with_name("snapshot") / "ledger.db", restored.location)

    async def confirm():
        async with restored.served() as http:
            (await http.post("/v1/restore/confirmation")).raise_for_status()

    asyncio.run(confirm())
    assert restores_after_showing(restored, *bookmarks) == 1


@pytest.mark.slow
def test_a_real_agent_remembers_through_its_own_restart(disk, tmp_path):
    user = User(tmp_path)
    (tmp_path / "agent.yaml").write_text("{name: box, resources: {DISK_GB: 9}}")
    serve = ("serve", "--listen", "127.0.0.1:0", "--db", disk.location)
    with user.running(*serve, until="serving"):
        user.run("agent", "--config", "agent.yaml", "--once")
        secret = user.run("tokens", "create", "leaked", "--role", "reader").split()[0]
        with (
            user.running("agent", "--config", "agent.yaml", until="reported"),
            Client(user.url, token=user.token) as client,
        ):
            eventually(lambda: next(iter(client.hosts())).agent == "alive")
            eventually(disk.has_uptime_mark)
    disk.take_snapshot()
    with user.running(*serve, until="serving"):
        user.run("tokens", "revoke", "leaked")
        (user.state / "agent/bookmarks").unlink(missing_ok=True)
        with user.running("agent", "--config", "agent.yaml", until="reported"):
            eventually((user.state / "agent/bookmarks").exists)
    disk.put_snapshot_back()
    disk.date_last_service_back()
    with (
        user.running(*serve, until="waiting for agents") as server,
        Client(user.url, token=user.token) as client,
        Client(user.url, token=secret) as holder,
        ThreadPoolExecutor() as threads,
    ):
        early_claim = threads.submit(client.claim, "job", ask(disk={"class": "DISK_GB"}))
        early_read = threads.submit(lambda: list(holder.hosts()))
        with user.running("agent", "--config", "agent.yaml", until="reported"):
            with pytest.raises(NoFit, match="restore"):
                early_claim.result()
            with pytest.raises(Unauthorized, match="restore"):
                early_read.result()
        assert "gone back in time" in server.log.read_text()
