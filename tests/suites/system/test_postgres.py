"""The store's own tests on PostgreSQL, and several servers on one database."""

import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from uuid import uuid4

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from slotwise import BadInput, Client, NotFound, OverQuota, Unavailable
from slotwise.model.records.registry import Change
from slotwise.server.batch_writer import BatchWriter
from slotwise.server.write_path import Ledger
from slotwise.store import postgres as postgres_module
from slotwise.store import schema
from slotwise.store.opening import open_store
from tests.openstack.placement.test_mixed_with_native_claims import *  # noqa: F403
from tests.server.test_clock_steps import *  # noqa: F403
from tests.server.test_restores import *  # noqa: F403
from tests.server.test_snapshots import *  # noqa: F403
from tests.server.test_write_path import *  # noqa: F403
from tests.store.test_backups import *  # noqa: F403 (they get the `new_database` below)
from tests.store.test_events import *  # noqa: F403
from tests.store.test_held_cells import *  # noqa: F403
from tests.store.test_usage import *  # noqa: F403
from tests.support.ledgers import rows
from tests.support.memory import GPU, Memory, ask, gpus, host
from tests.support.placement import Api, holding, ident
from tests.support.postgres import postgres, program
from tests.support.processes import User, eventually


@pytest.fixture(scope="module")
def cluster():
    with postgres() as database:
        yield database


@pytest.fixture
def new_database(cluster):
    names = []

    def create():
        names.append(f"ledger_{uuid4().hex}")
        cluster.execute(f"CREATE DATABASE {names[-1]}")
        return cluster.url(names[-1])

    yield create
    # Recovery from a crash syncs every file of every database, which takes minutes if they pile up.
    for name in names:
        cluster.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@pytest.fixture
def replicas(location, tmp_path, request):
    """Clients of two servers, or of one for each letter of the fixture's parameter."""
    with ExitStack() as stack:
        clients = []
        for name in getattr(request, "param", "ab"):
            (tmp_path / name).mkdir()
            owner = User(tmp_path / name)
            owner.environment["SLOTWISE_TOKEN"] = "shared"
            url = location.replace("owner@", "owner:secret@")
            process = stack.enter_context(
                owner.running("serve", "--listen=:0", f"--db={url}", until="serving.*\n")
            )
            assert "secret" not in process.log.read_text()
            clients.append(stack.enter_context(Client(owner.url, token="shared")))
        yield clients


def test_the_migrations_give_the_schema(store):
    assert compare_metadata(MigrationContext.configure(store._connection), schema.metadata) == []


def test_another_programs_database_is_refused(cluster, location):
    cluster.execute("CREATE TABLE photos (id integer)", location.rpartition("/")[2])
    with pytest.raises(BadInput, match="another program's"), open_store(location):
        pass


def test_commits_are_durable_whatever_the_database_says(cluster, location):
    cluster.execute(f"ALTER DATABASE {location.rpartition('/')[2]} SET synchronous_commit = off")
    with open_store(location) as store:
        assert rows(store, "SHOW synchronous_commit") == [("on",)]


@pytest.mark.parametrize(
    ("statement", "is_ended"),
    [("SELECT 1 FROM head FOR UPDATE", True), ("LOCK head", False)],
    ids=["a server", "a restore"],
)
def test_a_server_that_stalls_amid_a_pipeline_loses_the_lock(location, monkeypatch, statement, is_ended):
    monkeypatch.setattr(postgres_module, "WAIT_SECONDS", 0.4)
    monkeypatch.setattr(postgres_module, "STALL_SECONDS", 1)

    def gets_the_lock():
        with suppress(Unavailable), store.locked():
            return True
        return False

    with (
        open_store(location) as store,
        suppress(psycopg.OperationalError),
        psycopg.connect(location) as other,
    ):
        other.execute("SELECT pg_current_xact_id()")
        other.execute(statement)
        with other.pipeline():
            other.execute("SELECT 1").fetchall()
            attempts = [gets_the_lock() for _ in range(5)]
    assert (attempts[0], attempts[-1]) == (False, is_ended)


@pytest.mark.parametrize(
    "stage",
    [
        "DELETE FROM head",
        "DELETE FROM alembic_version",
        "ALTER TABLE reports DROP CONSTRAINT reports_pkey",
        "ALTER TABLE held_cells DROP CONSTRAINT a_held_device_remains",
    ],
)
def test_a_dump_that_is_half_loaded_is_not_served(cluster, location, store, stage):
    cluster.execute(stage, location.rpartition("/")[2])
    with pytest.raises(Unavailable, match="incomplete"):
        BatchWriter(store).commit([])


def test_a_server_that_starts_on_a_loaded_dump_treats_it_as_restored(location, new_database):
    def is_withheld(url):
        with open_store(url) as store:
            return Ledger(store).fleet.hosts["h"].root_provider.management.unconfirmed

    with open_store(location) as store, store.locked() as version:
        store.write(version, [Change(providers=dict(Memory(host("h", *gpus(1))).fleet.providers))])
    dump, copy = subprocess.check_output([program("pg_dump"), location]), new_database()
    subprocess.run([program("psql"), "--no-psqlrc", "-d", copy], input=dump, check=True, capture_output=True)
    assert (is_withheld(location), is_withheld(copy)) == (False, True)


def test_a_client_reads_its_own_writes_on_any_server(replicas):
    replicas[0].report(host("h", *gpus(1)))
    for turn in range(100):
        writer, reader = replicas[:: 1 if turn % 2 else -1]
        claim = writer.claim("c", ask(g=GPU))
        assert (reader.get_claim("c"), reader.capacity(ask(g=GPU)).fits) == (claim, 0)
        reader.release("c")
        with pytest.raises(NotFound):
            writer.get_claim("c")


@pytest.mark.parametrize("replicas", ["abc"], indirect=True)
def test_clients_that_race_on_three_servers_never_overbook_a_default_quota(replicas):
    replicas[0].report(host("h", *gpus(128)))
    replicas[1].set_default_quota({"PGPU": 3})

    def race(number):
        url, project = replicas[number % 3].url, f"p{number // 12}"
        if number % 2:
            with Api(f"{url}/placement", "shared") as api:
                body = holding({api.uuid(f"h_dev_gpu{127 - number}"): {"PGPU": 1}}, project=project)
                api.send("PUT", f"/allocations/{ident(str(number))}", body)
        else:
            with Client(url, token="shared", project=project) as client, suppress(OverQuota):
                client.claim(f"c{number}", ask(g=GPU))

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(race, range(60)))
    held = Counter(claim.project for claim in replicas[2].claims(all_projects=True))
    assert held == {f"p{number}": 3 for number in range(5)}


def test_placement_reads_what_another_server_wrote(replicas):
    with (
        Api(f"{replicas[0].url}/placement", "shared") as one,
        Api(f"{replicas[1].url}/placement", "shared") as other,
    ):
        for turn in range(20):
            assert other.allocate(f"vm{turn}", {one.provider(f"h{turn}", VCPU=1): {"VCPU": 1}}) == 204
            assert one.candidates("resources=VCPU:1") == []


def test_servers_refuse_while_the_database_is_down_and_then_go_on(cluster, replicas):
    replicas[0].report(host("h", *gpus(2)))
    claim = replicas[0].claim("c", ask(g=GPU))
    cluster.crash()
    try:
        with pytest.raises(Unavailable):
            replicas[1].get_claim("c")
    finally:
        cluster.start()

    def found():
        with suppress(Unavailable):
            return [client.get_claim("c") for client in replicas]

    assert eventually(found) == [claim, claim]
    assert replicas[1].claim("d", ask(g=GPU)).replicas != claim.replicas


def test_a_stopped_servers_file_moves_to_postgresql_under_waiting_servers(user, location, replicas):
    with user.serving(), Client(user.url, token=user.token) as old:
        old.report(host("h", *gpus(2)))
        claim = old.claim("c", ask(g=GPU))
    user.run("restore", user.state / "ledger.db", "--db", location)
    assert [client.capacity(ask(g=GPU)).fits for client in replicas] == [0, 0]  # Both have seen the restore.
    assert replicas[0].confirm_restore().hosts == ("h",)
    assert replicas[0].claim("d", ask(g=GPU)).replicas != claim.replicas
    assert (replicas[1].get_claim("c"), replicas[1].capacity(ask(g=GPU)).fits) == (claim, 0)
