"""The database refuses a double allocation by itself. tests/suites/system runs the same on PostgreSQL."""

import random
from contextlib import suppress

import pytest
import sqlalchemy as sa
from alembic import command
from msgspec.structs import replace

from slotwise.model.records.allocations import Allocation, Footprint
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, by_uuid, deleting
from slotwise.store import migrations, schema
from tests.support.ledgers import rows
from tests.support.memory import MIG, NOW, Memory, ask, device, gpus, host, pcpu, vgpu, with_cores

EDGES_OF_WORDS = [0, 1, 61, 62, 63, 64, 125, 126, 4094]


def write(store, *changes):
    with store.locked() as version:
        store.write(version, changes)


def held(store):
    with store.unlocked():
        return store.held_cells()


def new_device(store):
    """Stores a host, and returns the uuid of its one device."""
    fleet = Memory(host("h", *gpus(1))).fleet
    write(store, Change(providers=dict(fleet.providers)))
    return fleet.hosts["h"].devices[0].provider.uuid


def holder(name, provider, footprint):
    share = (Allocation("need", provider, "VGPU", len(footprint.slots), None, footprint),)
    return Consumer(name, "default", name, "granted", NOW, None, (), (share,))


@pytest.mark.parametrize(
    ("first", "rival"),
    [(vgpu("4g"), vgpu("4g")), (vgpu("4g"), {"class": "FPGA", "count": 1}), (pcpu(2), pcpu(1))],
    ids=["same cells", "other mode", "same core"],
)
def test_the_database_itself_refuses_double_allocation(store, first, rival):
    card = host("h", device("a", *MIG, {"class": "FPGA", "starts": [7], "mode": "other"}))
    one, other = (Memory(with_cores(card, [2])) for _ in range(2))
    one.claim(ask(v=first))
    other.claim(ask(v=rival))
    intruder = replace(*other.fleet.consumers.values(), uuid="second", name="second")
    with store.locked() as version:
        providers, consumers = dict(one.fleet.providers), dict(one.fleet.consumers)
        store.write(version, [Change(providers=providers, consumers=consumers)])
    with pytest.raises(sa.exc.IntegrityError), store.locked() as version:
        store.write(version, [Change(consumers=by_uuid([intruder]))])


@pytest.mark.parametrize("seed", range(3))
def test_it_refuses_just_what_clashes_in_any_word(store, seed):
    rng, provider, live, outcomes = random.Random(seed), new_device(store), {}, set()
    for step in range(60):
        if live and rng.random() < 0.4:
            write(store, Change(consumers=deleting([name := rng.choice(sorted(live))])))
            del live[name]
        else:
            wanted = Footprint(rng.choice("aab"), (rng.choice(EDGES_OF_WORDS),), rng.choice([1, 2]))
            clashes = any(wanted.excludes(other) for other in live.values())
            with suppress(sa.exc.IntegrityError):
                write(store, Change(consumers=by_uuid([holder(f"c{step}", provider, wanted)])))
                live[f"c{step}"] = wanted
            assert (f"c{step}" in live) != clashes
            outcomes.add(clashes)
        assert held(store) == {(provider, cell, each.mode) for each in live.values() for cell in each.cells}
        assert bool(rows(store, "SELECT * FROM held_cells")) == bool(live)
    assert outcomes == {True, False}


def test_equal_holders_in_one_batch_are_refused(store):
    provider = new_device(store)
    twins = [Change(consumers=by_uuid([holder(name, provider, Footprint("a", (70,)))])) for name in "xy"]
    with pytest.raises(sa.exc.IntegrityError):
        write(store, *twins)
    assert not held(store)


def test_a_held_device_cannot_be_deleted(store):
    provider = new_device(store)
    write(store, Change(consumers=by_uuid([holder("x", provider, Footprint("a", (0,)))])))
    with pytest.raises(sa.exc.IntegrityError):
        write(store, Change(providers=deleting([provider])))


@pytest.mark.parametrize("cells", [EDGES_OF_WORDS, [200]], ids=["edges of words", "none in the first word"])
def test_the_cells_of_format_8_are_still_guarded(store, cells):
    connection = store._connection
    with connection.begin():
        schema.metadata.drop_all(connection)
        connection.exec_driver_sql("DROP TABLE alembic_version")
        command.upgrade(migrations._config(connection), "8")
        for statement in (
            "INSERT INTO providers (uuid, name, body) VALUES ('d', 'd', '{}')",
            "INSERT INTO consumers (uuid, project, name, body) VALUES ('c', 'p', 'c', '{}')",
            "INSERT INTO modes (device, mode) VALUES ('d', 'a')",
            *(f"INSERT INTO cells (device, cell, mode, consumer) VALUES ('d', {n}, 'a', 'c')" for n in cells),
        ):
            connection.exec_driver_sql(statement)
        migrations.migrate(connection, "ledger")
    assert held(store) == {("d", cell, "a") for cell in cells}
    for clash in (Footprint("a", (cells[-1],)), Footprint("b", (1000,))):
        with pytest.raises(sa.exc.IntegrityError):
            write(store, Change(consumers=by_uuid([holder("x", "d", clash)])))
