"""The console as it is deployed: with a live agent, over TLS, and on two servers behind a proxy."""

from contextlib import ExitStack

import pytest
import trustme
from playwright.sync_api import expect

from slotwise import Client
from tests.suites.browser.chromium import signed_in
from tests.suites.browser.nginx import reverse_proxy
from tests.suites.browser.scenes import form
from tests.suites.browser.steps import (
    SMALL,
    click_twice,
    expect_heading,
    expect_outcome,
    first_cells,
    held,
    press,
)
from tests.support.agents import Widgets
from tests.support.memory import ask, gpus, host, vgpu
from tests.support.postgres import postgres
from tests.support.processes import User

TOKEN = "the-same-on-both-servers"


@pytest.fixture
def certificate(tmp_path):
    path = tmp_path / "certificate.pem"
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
    return path


def test_a_live_agent_prepares_quarantines_and_restores(browser, user):
    with user.serving(), Client(user.url, token=user.token) as client:
        box = Widgets(user, client, count=1)
        hold, jam = box.flag("hold-prepare-w0"), box.flag("fail-clean-w0")
        with box.agent(), signed_in(browser, user.url, user.token) as page:
            page.goto("new?name=job")
            page.get_by_role("combobox").first.select_option('["CUSTOM_WIDGET",null,null]')
            page.get_by_label("For containers").check()
            press(page, "Claim")
            press(page, "job.pool1")
            expect(page.get_by_text("It is not prepared yet")).to_be_visible()
            hold.unlink()
            expect_heading(page, "ready")
            expect(page.get_by_text("not prepared")).to_have_count(0)
            press(page, "Release…")
            press(page, "Release job.pool1")
            expect_outcome(page, "Released")

            press(page, "Overview")
            expect(page.locator(".alarms")).to_contain_text("1 device quarantined")
            press(page, "w0 on box")
            expect(page.get_by_role("article")).to_contain_text("jammed")
            jam.unlink()
            press(page, "Restore w0")
            expect_outcome(page, "Ended the quarantine of w0 on box.")
            expect(page.get_by_role("article").locator(".badge")).to_have_text(["free"])
            assert page.faults == []
    assert box.steps == ["prepare w0", "clean w0", "clean w0"]


def test_over_the_servers_own_tls(browser, user, certificate):
    with (
        user.running("serve", "--listen", "127.0.0.1:0", "--tls-cert", certificate, until="serving"),
        signed_in(browser, user.url, user.token, ignore_https_errors=True) as page,
    ):
        assert page.url.startswith("https:")
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
        page.goto("fabric")
        page.get_by_label("Attributes of hosts").fill("spine leaf")
        press(page, "Set the levels")
        expect_outcome(page, "Set the levels to spine, leaf.")
        user.run("fabric", "levels", "rack")
        expect(page.locator("#domain-title")).to_have_text("The fleet, by rack")
        assert page.faults == []


def test_two_servers_on_postgresql_behind_a_proxy(browser, tmp_path, tmp_path_factory, certificate):
    with ExitStack() as stack:
        database = stack.enter_context(postgres()).url("postgres")
        owners, processes = [User(tmp_path_factory.mktemp("replica")) for _ in range(2)], []
        for owner in owners:
            owner.environment["SLOTWISE_TOKEN"] = TOKEN
            serving = owner.running("serve", "--listen", "127.0.0.1:0", "--db", database, until="serving")
            processes.append(stack.enter_context(serving))
        url = stack.enter_context(reverse_proxy(tmp_path, certificate, [owner.url for owner in owners]))
        client = stack.enter_context(Client(owners[1].url, token=TOKEN))
        client.report(host("node1", *gpus(2, vgpu(SMALL, 4))))
        page = stack.enter_context(signed_in(browser, url, TOKEN, ignore_https_errors=True))
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
        page.goto(f"{url}/console")
        assert page.url == f"{url}/console/"

        page.goto(form("lab", (SMALL, 2)))
        click_twice(page, "Claim")
        expect_outcome(page, "Claimed lab.")
        page.goto("claims")
        client.claim("other", ask(g=vgpu(SMALL)))
        expect(first_cells(page)).to_have_text(["lab.pool1", "other"])
        assert page.faults == []

        processes[0].kill()
        processes[0].wait()
        press(page, "lab.pool1")
        press(page, "Release…")
        press(page, "Release lab.pool1")
        expect_outcome(page, "Released lab.pool1.")
        assert list(held(client)) == ["other"]
