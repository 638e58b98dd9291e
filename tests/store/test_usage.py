"""Usage outlasts restarts, trimming, restores and upgrades. tests/suites/system runs this on PostgreSQL."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from slotwise import BadInput, Unavailable
from slotwise.ledger.claim_labels import relabel
from slotwise.model import limits
from slotwise.model.claim_changes import ClaimLabelChange
from slotwise.model.usage import UsageQuery
from slotwise.server import batch_writer, operations
from slotwise.server.usage_reader import WAITING_FOR_A_PARTY, UsageReader
from slotwise.server.write_path import Ledger
from slotwise.store import backups
from slotwise.store.opening import open_reader, open_store
from slotwise.store.uptime import UptimeMark
from tests.support.ledgers import rows, running
from tests.support.memory import GPU, as_request, ask, gpus, host
from tests.support.paths import STORED_FORMATS
from tests.views.server import Clock

HOUR = timedelta(hours=1)
MIDNIGHT = Clock().moment


@pytest.fixture
def play(store, monkeypatch):
    """Carries out steps on a server that has just started. Each is an hour, a verb and a claim's name."""
    monkeypatch.setattr(batch_writer, "datetime", clock := Clock())

    async def carry_out(steps):
        async with running(store, host("h", *gpus(8, product="H100"))) as ledger:
            for hour, verb, name in steps:
                clock.moment = MIDNIGHT + hour * HOUR
                if verb == "claim":
                    await operations.create_claim(ledger, "lab", name, as_request(ask(g=GPU | {"count": 2})))
                elif verb == "release":
                    await operations.release_claim(ledger, "lab", name, None)
                else:
                    labels = ClaimLabelChange({"team": verb})
                    await ledger.change(lambda fleet: relabel(fleet.claims["lab", name], labels))  # noqa: B023

    return lambda *steps: asyncio.run(carry_out(steps))


def usage_of(ledger, location, query):
    with open_reader(location) as connection, closing(UsageReader(ledger, connection)) as reader:
        return asyncio.run(reader.usage(query))


def hours(ledger, location, by, start=0, end=10, **more):
    """Unit-hours, by the hour at which the interval starts and by the claim or its team."""
    query = UsageQuery(MIDNIGHT + start * HOUR, MIDNIGHT + end * HOUR, (by, "class"), **more)
    return {
        ((row.start - MIDNIGHT) / HOUR, row.claim or row.labels.get("team")): row.unit_hours
        for row in usage_of(ledger, location, query).rows
    }


def test_usage_outlasts_restarts_trimming_and_a_restore(play, store, location, new_database, tmp_path):
    play((0, "claim", "a"), (1, "claim", "b"), (2, "vision", "a"))
    play((7, "release", "a"))
    for served in (0, 1000):
        store.record_uptime(UptimeMark(served, MIDNIGHT), 10)
    assert len(rows(store, "SELECT id FROM events")) == 1
    backups.back_up(location, file := tmp_path / "backup.db")
    backups.restore(file, target := new_database())
    with open_store(target) as restored:
        for place in ((Ledger(store), location), (Ledger(restored), target)):
            assert hours(*place, "claim") == {(0, "a"): 14, (0, "b"): 18}
            assert hours(*place, "label:team") == hours(*place, "label") == {(0, None): 22, (0, "vision"): 10}
            assert hours(*place, "claim", 1.5, 8, every_seconds=7200) == {
                (1.5, "a"): 4,
                (3.5, "a"): 4,
                (5.5, "a"): 3,
                (1.5, "b"): 4,
                (3.5, "b"): 4,
                (5.5, "b"): 4,
                (7.5, "b"): 1,
            }
            assert hours(*place, "claim", project="other") == {}


def test_a_clock_that_steps_back_counts_no_time_twice_and_none_below_zero(play, store, location):
    play((2, "claim", "a"), (5, "old", "a"), (5, "claim", "b"))
    play((3, "new", "a"), (4, "release", "b"), (6, "release", "a"))
    assert hours(Ledger(store), location, "claim") == {(0, "a"): 8}
    assert hours(Ledger(store), location, "label") == {(0, None): 6, (0, "new"): 2}


def test_a_period_that_ends_during_a_query_counts_once(play, store, location):
    play((0, "claim", "a"))
    behind = Ledger(store)
    play((10, "release", "a"))
    assert hours(behind, location, "claim") == hours(Ledger(store), location, "claim") == {(0, "a"): 20}


def test_only_a_period_that_ends_is_written(play, store):
    play((0, "claim", "a"), (0, "x", "a"), (1, "x", "a"), (1, "claim", "b"))
    assert rows(store, "SELECT claim FROM usage") == []


def test_rows_and_waiting_queries_are_bounded(play, store, location, monkeypatch):
    play((0, "claim", "a"), (0, "claim", "b"), (9, "release", "a"))
    ledger, query = Ledger(store), UsageQuery(MIDNIGHT, MIDNIGHT + HOUR)
    monkeypatch.setattr(limits, "USAGE_ROWS", 10)
    assert len(hours(ledger, location, "project", every_seconds=3600)) == 10
    with pytest.raises(BadInput, match="over 10 rows"):
        hours(ledger, location, "claim", every_seconds=3600)

    async def flood(reader):
        calls = [reader.usage(query) for _ in range(WAITING_FOR_A_PARTY + 1)]
        return await asyncio.gather(*calls, return_exceptions=True), await reader.usage(query)

    with open_reader(location) as connection, closing(UsageReader(ledger, connection)) as reader:
        (*answered, refused), later = asyncio.run(flood(reader))
    assert answered == [later] * WAITING_FOR_A_PARTY and isinstance(refused, Unavailable)


def from_sample(name, file):
    with closing(sqlite3.connect(file)) as database:
        database.executescript((STORED_FORMATS / f"{name}.sql").read_text())
    return file


def test_the_usage_of_an_upgraded_ledger_begins_with_the_claims_that_it_holds(tmp_path):
    location, before = str(from_sample("3", tmp_path / "old.db")), datetime.now(UTC)
    with open_store(location) as store:
        ledger = Ledger(store)
    began = usage_of(ledger, location, UsageQuery(before - HOUR, before)).counted_since
    assert before - timedelta(milliseconds=1) <= began <= datetime.now(UTC)
    with open_store(location) as store:
        usage = usage_of(Ledger(store), location, UsageQuery(began - 5 * HOUR, began + 3 * HOUR))
    assert [(row.project, row.resource_class, row.unit_hours) for row in usage.rows] == [("p", "PGPU", 3)]
    assert usage_of(ledger, location, UsageQuery(began, began + HOUR)).counted_since is None


def test_the_usage_of_format_7_is_whole(tmp_path, location):
    backups.restore(from_sample("7", tmp_path / "sample.db"), location)
    with open_store(location) as store:
        usage = usage_of(
            Ledger(store), location, UsageQuery(MIDNIGHT, MIDNIGHT + 5 * HOUR, ("label", "model"))
        )
    assert usage.counted_since is None
    assert [(row.labels, row.model, row.unit_hours) for row in usage.rows] == [
        ({"team": "speech"}, "H100", 3),
        ({"team": "vision"}, "H100", 2),
    ]
