"""Backing up and restoring. tests/suites/system runs the same on PostgreSQL."""

import asyncio
import random
import sqlite3
from contextlib import closing, suppress

import pytest
from msgspec.structs import replace

from slotwise import BadInput, Refused, SlotwiseError
from slotwise.model.records.custom_names import CustomName
from slotwise.model.records.registry import Change
from slotwise.server.write_path import Ledger
from slotwise.store import backups, schema
from slotwise.store.opening import open_store
from tests.support.ledgers import random_step, rows, running
from tests.support.paths import STORED_FORMATS


@pytest.fixture
def file(tmp_path):
    (folder := tmp_path / "backups").mkdir()
    return folder / "monday.db"


@pytest.fixture
def used(store):
    async def history():
        rng = random.Random(1)
        async with running(store) as ledger:
            for step in range(40):
                with suppress(Refused):
                    await random_step(rng, ledger, step)

    asyncio.run(history())
    add_trait(store, "CUSTOM_EARLY")
    assert rows(store, "SELECT * FROM held_cells")
    return store


def add_trait(store, name):
    with store.locked() as version:
        store.write(version, [Change(custom_names={f"trait:{name}": CustomName("trait", name)})])


def contents(store):
    found = {
        name: set(rows(store, f"SELECT * FROM {name}"))
        for name in schema.metadata.tables.keys() - {"log", "head"}
    }
    found["events"] = {row for row in found["events"] if "ledger.restored" not in row[-1]}
    found["restores"] = set()
    found["providers"] = {repr(row).replace(',"unconfirmed":true', "") for row in found["providers"]}
    return found


def test_a_restore_has_every_row_of_one_moment(used, location, file, new_database, monkeypatch):
    before, real = contents(used), backups._copy_tables

    def while_a_server_writes(source, target):
        add_trait(used, "CUSTOM_LATE")
        return real(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(backups, "_copy_tables", while_a_server_writes)
        patch.setattr(backups, "_ROWS_AT_A_TIME", 2)
        copied = backups.back_up(location, file)
    saved, target = file.read_bytes(), new_database()
    assert backups.restore(file, target) == copied
    with open_store(target) as restored:
        assert contents(restored) == before != contents(used)
    assert copied.claims == len(before["consumers"]) > 0
    assert (list(file.parent.iterdir()), file.read_bytes(), file.stat().st_mode & 0o077) == ([file], saved, 0)


def test_nothing_is_overwritten(used, location, file, new_database):
    backups.back_up(location, file)
    with pytest.raises(BadInput, match="exists already"):
        backups.back_up(location, file)
    with open_store(target := new_database()) as other:
        add_trait(other, "CUSTOM_OTHER")
        before = contents(other)
    with pytest.raises(BadInput, match="would lose"):
        backups.restore(file, target)
    with open_store(target) as other:
        assert contents(other) == before


def test_a_mistyped_database_gives_no_backup(new_database, file):
    with pytest.raises(BadInput, match=r"No such file|holds no ledger"):
        backups.back_up(new_database(), file)
    assert not list(file.parent.iterdir())


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[: len(data) // 2], lambda data: data.replace(b'"shares"', b"\0" * 8)],
    ids=["empty", "cut short", "overwritten"],
)
def test_a_damaged_backup_restores_nothing(used, location, file, new_database, damage):
    backups.back_up(location, file)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(SlotwiseError, match=r"malformed|holds no ledger|NUL"):
        backups.restore(file, target := new_database())
    with open_store(target) as untouched:
        assert not Ledger(untouched).fleet.providers


@pytest.mark.parametrize("dump", sorted(STORED_FORMATS.glob("*.sql")), ids=lambda path: path.stem)
def test_a_backup_of_each_released_format_is_restored(file, location, dump):
    with closing(sqlite3.connect(file)) as database:
        database.executescript(dump.read_text())
    backups.restore(file, location)
    with open_store(location) as restored, open_store(str(file)) as original:
        ours, theirs = Ledger(restored).fleet, Ledger(original).fleet
    # A claim may have become ready since the backup, so a restore lifts its deadline.
    lifted = {uuid: claim.with_preparation(deadline=None) for uuid, claim in theirs.consumers.items()}
    if int(dump.stem.partition("-")[0]) < 7:  # Usage begins with the migration, and each side had its own.
        lifted = {
            uuid: replace(lifted[uuid], usage_since=ours.consumers[uuid].usage_since) for uuid in lifted
        }
    assert ours.consumers == lifted != {}
    assert (ours.device_profiles, ours.accelerator_requests) == (
        theirs.device_profiles,
        theirs.accelerator_requests,
    )
