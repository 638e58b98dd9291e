import ssl
from uuid import uuid4

import pytest

from slotwise import Client
from slotwise.store.opening import open_store
from tests.support.placement import Api
from tests.support.processes import User


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.fixture
def new_database(tmp_path):
    """Makes what `--db` would say."""
    return lambda: str(tmp_path / f"{uuid4()}.db")


@pytest.fixture
def location(new_database):
    return new_database()


@pytest.fixture
def store(location):
    with open_store(location) as own:
        yield own


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The owner of one real server that many tests share."""
    owner = User(tmp_path_factory.mktemp("server"))
    with owner.serving():
        yield owner


@pytest.fixture
def client(server):
    """A client of the shared server, whose ledger is emptied afterwards."""
    with Client(server.url, token=server.token) as client:
        yield client
        client.set_levels(())
        for window in list(client.windows()):
            client.remove_window(window.uuid)
        for reservation in list(client.reservations(all_projects=True)):
            client.project = reservation.project
            client.cancel(reservation.name)
        for claim in list(client.claims(all_projects=True)):
            client.project = claim.project
            client.release(claim.name)
        while hosts := list(client.hosts()):  # Nova's root stays when its agent's report is removed
            for host in hosts:
                client.remove_host(host.name)


@pytest.fixture
def api(server, client):
    with Api(f"{server.url}/placement", server.token) as own:
        yield own


@pytest.fixture
def strict_tls(monkeypatch):
    """Gives any Python the default TLS context of 3.13, which the image has."""
    create = ssl.create_default_context

    def create_strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)
