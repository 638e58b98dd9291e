import pytest
from playwright.sync_api import expect

from slotwise import Client
from tests.suites.browser.chromium import chromium, signed_in
from tests.suites.browser.steps import LARGE, SMALL
from tests.support.memory import gpus, host, vgpu

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser, server, client):
    with signed_in(browser, server.url, server.token) as signed_in_page:
        yield signed_in_page
        assert signed_in_page.faults == []


@pytest.fixture
def lapsing(browser, user):
    """An admin's page and a client of `user`'s own server. On others, nothing lapses in the first minute."""
    with (
        user.running("serve", "--listen", "127.0.0.1:0", "--silent-after", "1s", until="serving"),
        Client(user.url, token=user.token) as client,
        signed_in(browser, user.url, user.token) as page,
    ):
        yield page, client
        assert page.faults == []


@pytest.fixture
def cards(client):
    """Two cards. Each holds four small vGPUs, or one large."""
    client.report(host("node1", *gpus(2, vgpu(SMALL, 4), vgpu(LARGE, 1))))
