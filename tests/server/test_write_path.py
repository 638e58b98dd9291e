"""The write path on a real SQLite file. tests/suites/system runs the same on PostgreSQL."""

import asyncio
import random
from contextlib import contextmanager, suppress
from datetime import timedelta

import pytest
import sqlalchemy as sa

from slotwise import NoFit, Refused, Unavailable
from slotwise.ledger import claims
from slotwise.ledger.problems import SchedulingProblem
from slotwise.ledger.scheduling import make_solve, propose
from slotwise.model.orders import Progress
from slotwise.scheduler import decisions
from slotwise.scheduler.demand_building import GangRequest
from slotwise.server import agent_sync, operations
from slotwise.server import write_path as ledger_module
from slotwise.server.background.watchdog import Watchdog
from slotwise.server.batch_writer import BatchWriter
from slotwise.server.write_path import Ledger
from slotwise.store import store as store_module
from tests.support.ledgers import picture, random_step, rows, running
from tests.support.memory import (
    GPU,
    MIG,
    NOW,
    Memory,
    as_host,
    as_request,
    ask,
    device,
    gpus,
    host,
    vgpu,
)
from tests.support.seeds import slow_after

ONE_GPU = as_request(ask(g=GPU))


@pytest.mark.parametrize("seed", slow_after(1, range(6)))
def test_memory_equals_the_database_after_every_step(seed, store):
    async def history():
        rng, most = random.Random(seed), 0
        async with running(store) as ledger:
            for step in range(60):
                with suppress(Refused):
                    await random_step(rng, ledger, step)
                fresh = Ledger(store).fleet
                assert picture(ledger.fleet) == picture(fresh) == picture(ledger._writer._draft)
                held = {
                    (allocation.provider, cell, allocation.footprint.mode)
                    for consumer in fresh.consumers.values()
                    for allocation in consumer.allocations
                    for cell in (allocation.footprint.cells if allocation.footprint else ())
                }
                with store.unlocked():
                    assert store.held_cells() == held
                assert set(rows(store, "SELECT device, mode FROM held_cells")) == {
                    (device, mode) for device, _, mode in held
                }
                most = max(most, len(held))
        return most

    assert asyncio.run(history()) > 3


@pytest.mark.parametrize("committed", [False, True])
def test_a_commit_in_doubt_is_resolved_from_the_database(store, monkeypatch, committed):
    real = store.locked

    @contextmanager
    def failing():
        monkeypatch.setattr(store, "locked", real)
        with real() as version:
            yield version
            if not committed:
                raise Unavailable("before the commit")
        raise Unavailable("after the commit")

    async def scenario():
        async with running(store, host("h", *gpus(1))) as ledger:
            monkeypatch.setattr(store, "locked", failing)
            monkeypatch.setattr(store, "load_records", None)  # The log is enough, so nothing is loaded again.
            with pytest.raises(Unavailable):
                await operations.create_claim(ledger, "default", "vm", ONE_GPU)
            await ledger.catch_up()
            assert len(ledger.fleet.claims) == committed
            _, is_new = await operations.create_claim(ledger, "default", "vm", ONE_GPU)
            assert is_new != committed

    asyncio.run(scenario())


@pytest.mark.parametrize("outage_follows", [False, True])
def test_a_writer_that_the_database_contradicts_reloads(store, monkeypatch, outage_follows):
    def unreachable():
        raise Unavailable("The database is unavailable.")

    async def scenario():
        async with running(store, host("h", *gpus(1))) as ledger:
            await operations.create_claim(ledger, "default", "vm", ONE_GPU)
            for fleet in (ledger.fleet, ledger._writer._draft):
                fleet.apply(claims.release(fleet, "default", "vm"))
            with pytest.raises(sa.exc.IntegrityError):
                await operations.create_claim(ledger, "default", "second", ONE_GPU)
            if outage_follows:
                with monkeypatch.context() as patch, pytest.raises(Unavailable):
                    patch.setattr(store, "locked", unreachable)
                    await ledger.catch_up()
            with pytest.raises(NoFit):
                await operations.create_claim(ledger, "default", "second", ONE_GPU)
            return list(ledger.fleet.claims)

    assert asyncio.run(scenario()) == [("default", "vm")]


@pytest.mark.parametrize("log_length", [1000, 1])
def test_a_writer_that_fell_behind_follows_the_log_or_reloads(store, monkeypatch, log_length):
    monkeypatch.setattr(store_module, "LOG_LENGTH", log_length)
    behind = BatchWriter(store)
    behind.commit([])

    async def elsewhere():
        async with running(store, host("a", *gpus(1)), host("b")) as ledger:
            return ledger.fleet

    ahead = asyncio.run(elsewhere())
    _, reloaded, changes, *_ = behind.commit([])
    assert (reloaded is None, len(changes)) == ((True, 2) if log_length > 1 else (False, 0))
    assert picture(behind._draft) == picture(ahead)


def test_what_changes_nothing_writes_nothing(store):
    async def scenario():
        async with running(store, document := host("h", *gpus(1))) as ledger:
            await operations.create_claim(ledger, "default", "vm", ONE_GPU)
            head = rows(store, "SELECT * FROM head")
            await operations.report_host(ledger, as_host(document))
            await operations.create_claim(ledger, "default", "vm", ONE_GPU)
            with pytest.raises(NoFit):
                await operations.create_claim(ledger, "default", "other", ONE_GPU)
            assert rows(store, "SELECT * FROM head") == head

    asyncio.run(scenario())


def test_heartbeats_and_unchanged_reports_add_nothing_to_the_log(store):
    documents = [host(f"h{n}", *gpus(2, GPU, *MIG), cpus=8, managed=bool(n)) for n in range(2)]

    async def scenario():
        async with running(store, *documents) as ledger:
            watchdog = Watchdog(ledger, 60, timedelta(days=1))

            async def round_of_agents():
                for document in documents:
                    orders = await agent_sync.wait_for_orders(ledger, watchdog, document["name"])
                    await agent_sync.receive_heartbeat(
                        ledger, watchdog, document["name"], Progress(orders.version)
                    )
                    await operations.report_host(ledger, as_host(document))
                await watchdog._check_agents()
                return rows(store, "SELECT * FROM log")

            unheard = rows(store, "SELECT * FROM log")
            assert await round_of_agents() != unheard  # that they are alive is news
            await operations.create_claim(ledger, "default", "vm", as_request(ask(g=GPU) | {"replicas": 3}))
            log = rows(store, "SELECT * FROM log")
            assert await round_of_agents() == log

    asyncio.run(scenario())


def test_a_device_and_a_name_may_change_hands_within_one_batch(store):
    a_slice = as_request(ask(v=vgpu("1g")))

    async def scenario():
        async with running(store, host("h", *gpus(1, GPU, *MIG))) as ledger:
            await operations.create_claim(ledger, "default", "a", ONE_GPU)
            before = ledger.version.revision
            await asyncio.gather(
                operations.release_claim(ledger, "default", "a", None),
                operations.create_claim(ledger, "default", "a", a_slice),
                operations.create_claim(ledger, "default", "b", a_slice),
                operations.release_claim(ledger, "default", "b", None),
                operations.release_claim(ledger, "default", "a", None),
                operations.create_claim(ledger, "default", "b", ONE_GPU),
            )
            assert ledger.version.revision == before + 1
            assert picture(ledger.fleet) == picture(Ledger(store).fleet)

    asyncio.run(scenario())
    assert rows(store, "SELECT mode, bits FROM held_cells") == [("whole:PGPU:", 1)]


def test_long_searches_that_race_never_share_a_device(store, monkeypatch):
    monkeypatch.setattr(decisions, "QUICK_STEPS", 0)  # every claim is now searched for outside the lock

    async def scenario():
        async with running(store, host("h", *gpus(8))) as ledger:
            calls = (operations.create_claim(ledger, "default", f"c{n}", ONE_GPU) for n in range(12))
            return await asyncio.gather(*calls, return_exceptions=True)

    outcomes = asyncio.run(scenario())
    granted = [outcome[0] for outcome in outcomes if not isinstance(outcome, NoFit)]
    assert sorted(claim.replicas[0].assignments[0].device for claim in granted) == [
        f"gpu{i}" for i in range(8)
    ]


def test_a_proposal_is_dropped_once_its_iommu_group_is_taken():
    memory = Memory(host("h", device("a", GPU, iommu_group=1), device("b", GPU, iommu_group=1)))
    proposal = propose(SchedulingProblem((GangRequest(ONE_GPU),)), memory.fleet.hosts.copy())
    memory.claim(ask(g=GPU | {"where": {"device": "b"}}) | {"attach": "container"})
    with pytest.raises(NoFit):
        claims.grant(
            memory.fleet, claims.NewClaim("default", "vm", ONE_GPU, "u", NOW), make_solve(10**6, proposal)
        )


def test_a_full_queue_refuses_at_once(store, monkeypatch):
    monkeypatch.setattr(ledger_module, "WAITING_COMMANDS", 2)

    async def scenario():
        async with running(store) as ledger:
            calls = (operations.report_host(ledger, as_host(host(f"h{n}"))) for n in range(3))
            return await asyncio.gather(*calls, return_exceptions=True)

    assert [isinstance(outcome, Unavailable) for outcome in asyncio.run(scenario())] == [False, False, True]
