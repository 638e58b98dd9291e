"""Events, and who held what. tests/suites/system runs the same on PostgreSQL."""

import asyncio
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime

import pytest

from slotwise import HistoryGone
from slotwise.model.events import EventQuery
from slotwise.model.hosts import LabelChange
from slotwise.server import operations
from slotwise.server.database_reader import DatabaseReader
from slotwise.server.write_path import current_actor
from slotwise.store import events
from slotwise.store.opening import open_reader
from tests.support.ledgers import running
from tests.support.memory import GPU, as_request, ask, gpus, host

_ONE = as_request(ask(g=GPU))


@asynccontextmanager
async def archived(store, location):
    async with running(store, host("h", *gpus(1))) as ledger:
        with open_reader(location) as reader, closing(DatabaseReader(ledger, reader)) as archive:
            yield ledger, archive


async def tenant(ledger, name):
    """A moment at which it held the GPU."""
    await operations.create_claim(ledger, "default", name, _ONE)
    moment = datetime.now(UTC)
    await operations.release_claim(ledger, "default", name, None)
    return moment


def test_events_say_who_did_what_and_a_stream_resumes(store, location):
    async def scenario():
        async with archived(store, location) as (ledger, archive):
            current_actor.set("ci")
            await tenant(ledger, "job")
            page = await archive.events(EventQuery(), 2)
            rest = await archive.events(EventQuery(after=page.next), 2)
            assert [(event.id, event.actor, event.kind) for event in page.items + rest.items] == [
                (1, "slotwise", "host.added"),
                (2, "ci", "claim.granted"),
                (3, "ci", "claim.released"),
            ]
            assert (page.more, rest.more) == (True, False)
            assert [event.id for event in (await archive.events(EventQuery(device="gpu0"), 9)).items] == [
                2,
                3,
            ]

            following = asyncio.create_task(archive.events(EventQuery(after=rest.next, claim="next"), 1, 30))
            await operations.label_host(ledger, "h", LabelChange({"rack": "r"}))
            await asyncio.sleep(0.3)
            assert not following.done()
            await tenant(ledger, "next")
            assert [event.id for event in (await following).items] == [5]
            with pytest.raises(HistoryGone, match="restored"):
                await archive.events(EventQuery(after=99), 1)

    asyncio.run(scenario())


def test_who_held_it_is_known_for_as_long_as_events_are_kept(store, location):
    async def scenario():
        async with archived(store, location) as (ledger, archive):

            async def holders(moment):
                return [tenancy.claim for tenancy in await archive.holders_at("h", moment)]

            monday, tuesday = await tenant(ledger, "first"), await tenant(ledger, "second")
            idle = datetime.now(UTC)
            await operations.create_claim(ledger, "default", "third", _ONE)
            moments = (monday, tuesday, idle, datetime.now(UTC))
            assert [await holders(at) for at in moments] == [["first"], ["second"], [], ["third"]]
            with store.unlocked():
                events.trim(store._connection, oldest_kept_id=4)  # Tuesday's grant
            assert await holders(tuesday) == ["second"]
            for gone in (holders(monday), archive.events(EventQuery(after=1), 1)):
                with pytest.raises(HistoryGone):
                    await gone

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ("DELETE FROM held_cells", "is held, but has no row"),
        ("UPDATE providers SET generation = 77", "memory differs from the database in generations"),
        (
            "UPDATE consumers SET body = replace(body, '\"amount\":1', '\"amount\":2')",
            "does not hold what it asked",
        ),
        (
            "INSERT INTO consumers SELECT 'x', project, 'x', "
            "replace(replace(body, uuid, 'x'), 'job', 'x') FROM consumers",
            "held twice",
        ),
        ("DELETE FROM providers WHERE name = 'h'", "lost its parent"),
    ],
)
def test_verify_finds_damage(store, location, damage, fault):
    async def scenario():
        async with archived(store, location) as (ledger, archive):
            await operations.create_claim(ledger, "default", "job", _ONE)
            assert (await archive.verify()).faults == ()
            with store.locked():
                store._connection.exec_driver_sql(damage)
            assert fault in " ".join((await archive.verify()).faults)

    asyncio.run(scenario())
