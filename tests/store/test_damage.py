"""An SQLite ledger that is damaged, or has gone back, says so."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from slotwise import SlotwiseError, Unavailable
from slotwise.model.events import EventQuery
from slotwise.model.receipts import Receipt
from slotwise.server import operations
from slotwise.server.background.watchdog import Watchdog
from slotwise.server.database_reader import DatabaseReader
from slotwise.server.write_path import Ledger
from slotwise.store import backups
from slotwise.store.opening import open_reader, open_store
from slotwise.store.uptime import UptimeMark
from tests.support.ledgers import rows, running
from tests.support.memory import GPU, as_request, ask, gpus, host
from tests.support.paths import STORED_FORMATS


@pytest.fixture
def crashed(store, location, tmp_path):
    """The files as a crash would leave them: a host in the ledger, and a claim only in its log."""

    async def fill():
        async with running(store, host("h", *gpus(2))) as ledger:
            checkpoint(location)
            await operations.create_claim(ledger, "default", "job", as_request(ask(g=GPU)))

    asyncio.run(fill())
    for suffix in ("", "-wal", ".head"):
        shutil.copy(location + suffix, tmp_path / f"crashed.db{suffix}")
    return tmp_path / "crashed.db"


def checkpoint(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def overwrite(path, offset, data):
    with Path(path).open("r+b") as file:
        file.seek(offset)
        file.write(data)


def zero_a_page(path, name):
    checkpoint(path)
    with closing(sqlite3.connect(path)) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [name]).fetchone()
    overwrite(path, (page - 1) * 4096, bytes(4096))


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


def start(path):
    """Its claims, its withheld hosts, and how often it has warned and has recorded a restore."""
    with capture_logs() as logs, open_store(str(path)) as store:
        fleet = Ledger(store).fleet
        restores = rows(store, "SELECT id FROM events WHERE body LIKE '%ledger.restored%'")
    return (
        len(fleet.claims),
        sum(root.management.unconfirmed for root in fleet.providers.values()),
        len(logs),
        len(restores),
    )


def test_a_crash_is_no_restore(crashed):
    assert start(crashed) == (1, 0, 0, 0)


@pytest.mark.parametrize(
    ("lose", "withheld"),
    [
        (lambda path: overwrite(f"{path}-wal", 100, b"bad"), 1),
        (lambda path: Path(f"{path}-wal").unlink(), 1),
        (lambda path: path.write_bytes(b""), 0),
    ],
    ids=["damaged log", "no log", "emptied"],
)
def test_a_ledger_that_has_gone_back_is_treated_as_restored_once(crashed, lose, withheld):
    lose(crashed)
    assert [start(crashed), start(crashed)] == [(0, withheld, 1, 1), (0, withheld, 0, 1)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: zero_a_page(path, "events"),
        lambda path: zero_a_page(path, "events_by_claim"),
        lambda path: execute(path, "UPDATE consumers SET body = replace(body, 'shares', 'sharer')"),
        lambda path: (checkpoint(path), os.truncate(path, path.stat().st_size // 2)),
    ],
    ids=["table", "index", "record", "cut short"],
)
def test_a_damaged_ledger_is_neither_served_nor_verified(crashed, damage):
    damage(crashed)
    for use in (start, backups.read_contents):
        with pytest.raises(SlotwiseError, match="is damaged"):
            use(str(crashed))


def test_a_ledger_that_has_lost_a_held_device_is_not_served(crashed):
    execute(crashed, "DELETE FROM providers WHERE name <> 'h'")
    with pytest.raises(SlotwiseError, match="is damaged: claim job holds provider"):
        start(crashed)


NOT_UTF8 = "CAST(x'73656372ff' AS TEXT)"
BAD_MARKS = ["at = 'x'", f"at = {NOT_UTF8}", "served = 'x'", "served = 1e300", "last_event = 99"]


@pytest.mark.parametrize(
    "damage",
    [
        *(f"{table} SET body = '{{'" for table in ("events", "receipts", "log", "consumers")),
        *(f"{table} SET body = {NOT_UTF8}" for table in ("events", "receipts", "log", "consumers")),
        f"events SET host = {NOT_UTF8}",
        "events SET id = id + 10",
        "providers SET generation = 'x'",
        *(f"uptime SET {wrong}" for wrong in BAD_MARKS[::3]),
    ],
)
def test_verify_reads_every_row(store, location, damage):
    async def scenario():
        async with running(store, host("h", *gpus(1))) as ledger:
            await operations.create_claim(ledger, "default", "job", as_request(ask(g=GPU)))
            store.record_uptime(UptimeMark(1, datetime.now(UTC)), 100)
            with store.locked():
                store.add_receipts([Receipt("key", "fingerprint")])
            with open_reader(location) as reader, closing(DatabaseReader(ledger, reader)) as archive:
                assert (await archive.verify()).faults == ()
                execute(location, f"UPDATE {damage}")
                (fault,) = (await archive.verify()).faults
                assert "is damaged" in fault and "secr" not in fault

    asyncio.run(scenario())
    with pytest.raises(SlotwiseError, match="is damaged"):
        backups.read_contents(location)


def test_text_that_is_not_utf8_is_damage_and_is_not_quoted(crashed):
    execute(crashed, f"UPDATE consumers SET body = {NOT_UTF8}")
    with pytest.raises(SlotwiseError, match=r"is damaged: a record cannot be read: its text is not UTF-8\."):
        start(crashed)


@pytest.mark.parametrize("wrong", BAD_MARKS)
def test_a_server_does_without_damaged_marks_and_says_so(store, location, wrong):
    store.record_uptime(first := UptimeMark(1, datetime.now(UTC)), 100)
    assert store.last_uptime_mark() == first
    for use in (store.last_uptime_mark, lambda: store.record_uptime(first, 100)):
        execute(location, f"UPDATE uptime SET {wrong}")
        with capture_logs() as logs:
            assert use() is None
        assert ["is damaged" in line["event"] for line in logs] == [True]
        store.record_uptime(first, 100)
        assert store.last_uptime_mark() == first


@pytest.mark.parametrize("dump", sorted(STORED_FORMATS.glob("*.sql")), ids=lambda path: path.stem)
def test_an_older_format_is_no_damage(location, dump):
    with closing(sqlite3.connect(location)) as database:
        database.executescript(dump.read_text())
    _, before, _ = backups.read_contents(location)
    with open_store(location) as migrated, migrated.unlocked():
        migrated.check_contents()
        after = migrated.load_records()
    # Usage begins with the migration, and each side had its own.
    began = {uuid: claim.usage_since for uuid, claim in before.consumers.items()}
    claims = {uuid: replace(claim, usage_since=began[uuid]) for uuid, claim in after.consumers.items()}
    assert replace(after, consumers=claims) == before


@pytest.mark.parametrize("finder", ["a write", "a read", "verify"])
def test_a_server_that_meets_damage_is_no_longer_ready(store, location, finder):
    async def scenario():
        async with running(store, host("h", *gpus(1))) as ledger:
            with open_reader(location) as reader, closing(DatabaseReader(ledger, reader)) as archive:
                zero_a_page(location, "events")
                if finder == "verify":
                    assert "is damaged" in (await archive.verify()).faults[0]
                else:
                    with pytest.raises(Unavailable, match="is damaged"):
                        await (
                            archive.events(EventQuery(), 9)
                            if finder == "a read"
                            else operations.create_claim(ledger, "default", "job", as_request(ask(g=GPU)))
                        )
                with pytest.raises(Unavailable, match="is damaged"):
                    await ledger.check_head()

    asyncio.run(scenario())


def test_a_watchdog_that_cannot_work_says_so(store, location):
    async def scenario():
        async with running(store) as ledger:
            execute(location, "DROP TABLE uptime")
            watching = asyncio.create_task(Watchdog(ledger, 0.1, timedelta(days=1)).run())
            async with asyncio.timeout(30):
                while not logs:
                    await asyncio.sleep(0.01)
            watching.cancel()

    with capture_logs() as logs:
        asyncio.run(scenario())
    assert "no lease" in logs[0]["event"] and "uptime" in logs[0]["cause"]
