"""Opening an SQLite file."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from slotwise import BadInput, Unavailable
from slotwise.ledger.allowances import allowance_of
from slotwise.ledger.queue import waiting_reasons
from slotwise.ledger.reservations.draws import find_reservation
from slotwise.model.access import digest_of
from slotwise.model.events import EventQuery
from slotwise.openstack.cyborg.commands.units import attach_handle_of
from slotwise.planning import plans
from slotwise.server.batch_writer import BatchWriter
from slotwise.server.write_path import Ledger
from slotwise.state.what_ifs import WhatIfs
from slotwise.store import schema, sqlite
from slotwise.store.store import Store
from slotwise.views.documents import claim_view, host_view
from slotwise.views.orders import orders_of
from slotwise.views.reservations import reservation_view
from tests.support.memory import GPU, as_request, ask
from tests.support.paths import STORED_FORMATS

ONE_GPU = as_request(ask(g=GPU))


@pytest.fixture
def path(location):
    return Path(location)


def test_the_migrations_give_the_schema_and_commits_are_durable(path):
    with sqlite.connect(str(path)) as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2
    assert path.stat().st_mode & 0o077 == 0


def test_a_file_serves_one_server(store, path):
    with pytest.raises(BadInput, match="another server"), sqlite.connect(str(path)):
        pass


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE photos (id)", "another program's"),
        (
            "CREATE TABLE head (id); CREATE TABLE alembic_version AS SELECT '99' AS version_num",
            "newer Slotwise",
        ),
    ],
)
def test_a_database_that_is_not_ours_is_left_untouched(path, script, message):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    before = path.read_bytes()
    with pytest.raises(BadInput, match=message), sqlite.connect(str(path)):
        pass
    assert path.read_bytes() == before


def test_a_file_that_is_no_database_is_named(path):
    path.write_text("hosts: []\n" * 50)
    with pytest.raises(BadInput, match="not a database"), sqlite.connect(str(path)):
        pass


def test_a_ledger_of_format_1_opens_whole(path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript((STORED_FORMATS / "1.sql").read_text())
    with sqlite.connect(str(path)) as connection:
        fleet = Ledger(Store(connection)).fleet
    train, slices = (
        claim_view(fleet, fleet.claims[key]) for key in (("default", "train"), ("lab", "slices"))
    )
    assert [(a.device, a.slot, a.amount) for a in train.replicas[0].assignments] == [
        *(
            ("0000:86:00.0", 0, None),
            ("0000:87:00.0", 0, None),
            ("0000:af:00.0", 0, None),
            (None, None, 16),
        )
    ]
    assert train.replicas[0].assignments[2].handle.address == "0000:af:00.2"
    assert [(a.type, a.slot) for a in slices.replicas[0].assignments] == [("3g.20gb", 4)]
    assert fleet.hosts["mig-01"].attributes["zone"] == "a"
    assert plans.solve_capacity(plans.capacity_problem(fleet, "default", ONE_GPU), fleet.hosts).fits == 1


def test_a_ledger_of_format_2_opens_whole(path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript((STORED_FORMATS / "2.sql").read_text())
    with sqlite.connect(str(path)) as connection:
        fleet = Ledger(store := Store(connection)).fleet
        kinds = [event.kind for event in store.events(EventQuery(claim="job"), 9).items]
    assert (fleet.claims["default", "job"].state, kinds) == ("ready", ["claim.granted", "claim.ready"])
    assert [(order.goal, order.unit.device) for order in sorted(orders_of(fleet, "box").orders, key=str)] == [
        ("leave", "w1"),
        ("prepare", "w0"),
    ]
    assert fleet.tokens[digest_of("a secret")].project == "lab"
    assert fleet.hosts["box"].root_provider.cordon == "fan"
    assert (fleet.quotas["lab"].limits, fleet.profiles["large"].needs["gpu"].count) == ({"PGPU": 8}, 2)


def test_a_ledger_of_format_3_opens_whole(path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript((STORED_FORMATS / "3.sql").read_text())
    with sqlite.connect(str(path)) as connection:
        fleet = Ledger(Store(connection)).fleet
    found = {request.state: request for request in fleet.accelerator_requests.values()}
    assert fleet.device_profiles["gpu"].groups == ({"resources:PGPU": "1", "trait:CUSTOM_L4": "required"},)
    assert attach_handle_of(fleet, found["Bound"]).address == "0000:3b:00.0"
    assert fleet.accelerator_requests.with_unsent_event.keys() == {
        found["Bound"].uuid,
        found["BindFailed"].uuid,
    }
    assert found["Initial"].expires_at - found["Initial"].created_at == timedelta(hours=1)


@pytest.mark.parametrize(
    ("dump", "reason", "code"),
    [
        ("3-queue", "it would not fit even if every claim ended", None),
        ("4", "there is no room that is in service: box is cordoned: fan", "out_of_service"),
    ],
)
def test_a_waiting_claim_of_format_3_or_4_keeps_its_reason_until_it_is_renewed(path, dump, reason, code):
    with closing(sqlite3.connect(path)) as database:
        database.executescript((STORED_FORMATS / f"{dump}.sql").read_text())
    with sqlite.connect(str(path)) as connection:
        fleet = Ledger(Store(connection)).fleet
    job = claim_view(fleet, fleet.claims["default", "job"])
    assert (job.state, job.reason, job.cause and job.cause.code) == ("waiting", reason, code)
    assert fleet.usage["default"] == {("PGPU", None): 1, ("PGPU", "H100"): 1}
    fleet.apply(
        waiting_reasons.store_reasons(
            fleet,
            waiting_reasons.find_reason_updates(fleet.planning_snapshot(), WhatIfs(), datetime.now(UTC)),
        )
    )
    assert fleet.claims["default", "job"].reason.cause.code == "host_cordoned"


@pytest.mark.parametrize("dump", ["5.sql", "9.sql"])
def test_a_ledger_of_format_5_or_9_opens_whole(path, dump):
    with closing(sqlite3.connect(path)) as database:
        database.executescript((STORED_FORMATS / dump).read_text())
    with sqlite.connect(str(path)) as connection:
        fleet = Ledger(Store(connection)).fleet
    cores, vf = claim_view(fleet, fleet.claims["lab", "vm"]).replicas[0].assignments
    assert (cores.cpus, vf.network.mac, vf.network.vlan) == ((2, 6), "02:00:00:00:10:00", 105)
    assert [pool.free_cores for pool in fleet.hosts["box"].pools] == [((3, 7),)]
    assert allowance_of(fleet, "lab").macs == ("02:00:00:00:10:00-02:00:00:00:10:ff",)


def test_a_ledger_of_format_6_opens_whole(path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript((STORED_FORMATS / "6.sql").read_text())
    with sqlite.connect(str(path)) as connection:
        fleet = Ledger(Store(connection)).fleet
    job = claim_view(fleet, fleet.claims["lab", "job"])
    assert (job.span, job.least_span) == ({"spine": 1, "leaf": 1}, True)
    assert [replica.rank for replica in job.replicas] == [0, None]
    assert list(map(str, job.request.rules + job.request.hosts.rules)) == [
        "paired rail for gpu, nic at 1 to 2",
        "same leaf every 2",
        "aligned rail for nic",
    ]


def test_a_ledger_of_format_8_opens_whole(path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript((STORED_FORMATS / "8.sql").read_text())
    with sqlite.connect(str(path)) as connection:
        fleet = Ledger(Store(connection)).fleet
    drawn, spot, short, big = (
        claim_view(fleet, fleet.claims["lab", name]) for name in ("drawn", "spot", "short", "big")
    )
    begun, later = (find_reservation(fleet, "lab", name) for name in ("begun", "later"))
    (window,) = fleet.windows.values()
    assert (reservation_view(fleet, begun, begun.starts_at).claims, drawn.until) == (("drawn",), begun.until)
    assert (later.room.hosts, later.room.usage["PGPU"], later.risk) == (("b",), 2, None)
    assert spot.yields_at == later.starts_at == datetime(2030, 1, 2, tzinfo=UTC)
    assert (big.state, big.request.duration) == ("waiting", 3600)
    assert big.starts_by == short.until == datetime(2030, 1, 1, tzinfo=UTC)
    assert (window.host, window.device, window.reason) == ("a", "gpu0", "fan")
    assert window.until - window.starts_at == timedelta(days=1)
    assert (fleet.quotas["*"].limits, host_view(fleet.hosts["a"]).dedicated_to) == ({"PGPU": 16}, ("lab",))


def test_a_server_stops_serving_once_a_newer_one_has_migrated(path):
    with sqlite.connect(str(path)) as connection:
        (writer := BatchWriter(Store(connection))).commit([])
        with connection.begin():
            connection.exec_driver_sql("UPDATE alembic_version SET version_num = '99'")
            connection.exec_driver_sql("UPDATE head SET token = 'migrated'")
        with pytest.raises(Unavailable, match="Upgrade this server"):
            writer.commit([])
