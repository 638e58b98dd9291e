"""A restart gives the same fleet whatever snapshot it finds. tests/suites/system runs this on PostgreSQL."""

import asyncio
import random
from contextlib import suppress

import pytest
import sqlalchemy as sa

from slotwise import Refused
from slotwise.server import operations, snapshots
from slotwise.server.background import snapshot_keeper
from slotwise.server.background.snapshot_keeper import SnapshotKeeper
from slotwise.server.write_path import Ledger
from slotwise.state import stored_hosts
from slotwise.store import schema
from tests.support.ledgers import picture, random_step, rows, running
from tests.support.memory import GPU, as_request, ask, gpus, host
from tests.support.seeds import slow_after

HOSTS = [host(f"h{number}", *gpus(2)) for number in range(5)]
ONE_GPU = as_request(ask(g=GPU))


@pytest.fixture
def built(monkeypatch):
    """The names of the hosts that have been built from stored records."""
    names, build = [], stored_hosts.build_host_state

    def build_and_note(*arguments):
        names.append((state := build(*arguments)).name)
        return state

    monkeypatch.setattr(stored_hosts, "build_host_state", build_and_note)
    return names


def save(ledger, store):
    snapshots.save_snapshot(store, snapshots.encode_snapshot(ledger.fleet.hosts))


def digests(fleet):
    """A host whose digest changed on its way through the store would be built at every restart."""
    return {name: digest for name, digest in fleet.hosts.host_digests() if name}


def claim_after_a_snapshot(store):
    """Returns the fleet, and the one host that has changed since the snapshot."""

    async def scenario():
        async with running(store, *HOSTS) as ledger:
            await operations.create_claim(ledger, "default", "before", as_request(ask(g=GPU | {"count": 2})))
            save(ledger, store)
            await operations.create_claim(ledger, "default", "after", ONE_GPU)
            return ledger.fleet

    fleet = asyncio.run(scenario())
    return fleet, fleet.host_name(fleet.claims["default", "after"].allocations[0].provider)


@pytest.mark.parametrize("seed", slow_after(1, range(6)))
def test_a_snapshot_of_any_age_gives_the_same_fleet(store, seed):
    async def history():
        rng = random.Random(seed)
        async with running(store) as ledger:
            for step in range(50):
                with suppress(Refused):
                    await random_step(rng, ledger, step)
                if rng.random() < 0.25:
                    save(ledger, store)
                restarted = Ledger(store).fleet
                assert picture(restarted) == picture(ledger.fleet)
                assert digests(restarted) == digests(ledger.fleet)

    asyncio.run(history())


def test_a_restart_builds_only_the_hosts_that_have_changed_until_others_are_used(store, built):
    fleet, changed = claim_after_a_snapshot(store)
    restarted = Ledger(store)
    assert built == [changed]
    assert picture(restarted.fleet) == picture(restarted._writer._draft) == picture(fleet)
    assert sorted(built) == list(fleet.host_names)


@pytest.mark.parametrize(
    "spoil",
    [lambda body: body[:-1], lambda body: body[:-9] + bytes([body[-9] ^ 1]) + body[-8:], lambda _: b""],
    ids=["cut short", "one bit", "empty"],
)
def test_a_damaged_snapshot_is_ignored(store, built, spoil):
    fleet, _ = claim_after_a_snapshot(store)
    with store.unlocked():
        body = store._connection.scalar(sa.select(schema.snapshots.c.body))
        store._connection.execute(sa.update(schema.snapshots).values(body=spoil(body)))
        store.check_contents()
    restarted = Ledger(store)
    assert len(built) == len(HOSTS) and picture(restarted.fleet) == picture(fleet)


def test_the_snapshot_of_other_code_is_ignored(store, built, monkeypatch):
    claim_after_a_snapshot(store)
    monkeypatch.setattr(snapshots, "_layout", lambda: b"a later version")
    Ledger(store)
    assert len(built) == len(HOSTS)


def test_a_snapshot_is_renewed_only_once_enough_hosts_have_changed(store, monkeypatch):
    monkeypatch.setattr(snapshot_keeper, "CHANGED_HOSTS", 2)

    async def scenario():
        async with running(store, *HOSTS) as ledger:
            keeper, stored = SnapshotKeeper(ledger), []
            for number in range(4):  # The third claim is the first on a second host.
                await keeper.save_if_stale()
                stored += rows(store, "SELECT body FROM snapshots")
                await operations.create_claim(ledger, "default", f"c{number}", ONE_GPU)
            return stored

    first, second, third, fourth = asyncio.run(scenario())
    assert first == second == third != fourth


def test_the_other_hosts_are_built_in_the_background(store, built, monkeypatch):
    claim_after_a_snapshot(store)
    monkeypatch.setattr(snapshot_keeper, "REST_SECONDS", 0.01)

    async def scenario():
        async with running(store) as ledger, asyncio.timeout(30):
            keeper = asyncio.create_task(SnapshotKeeper(ledger).run())
            while len(built) < len(HOSTS):
                await asyncio.sleep(0.01)
            keeper.cancel()

    asyncio.run(scenario())
    assert sorted(built) == [document["name"] for document in HOSTS]
