"""Sign-ins that are repeated, changed and outlived while tabs are open."""

import re
import sys
from types import SimpleNamespace
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from slotwise import Client
from tests.suites.browser.steps import (
    SMALL,
    expect_heading,
    expect_outcome,
    press,
    sign_in,
    stop_live_updates,
)
from tests.support.memory import ask, vgpu
from tests.support.processes import User

# The real server, whose sessions and links see a clock that is ahead by the seconds in the file `ahead`.
_WITH_A_CLOCK = """
import pathlib, runpy, time, types
from slotwise.console import sessions
def shifted(clock):
    return lambda: clock() + int(pathlib.Path("ahead").read_text())
sessions.time = types.SimpleNamespace(time=shifted(time.time), monotonic=shifted(time.monotonic))
runpy.run_module("slotwise", run_name="__main__")
"""


@pytest.fixture
def site(browser, tmp_path):
    def set_clock(seconds_ahead):
        (draft := tmp_path / "draft").write_text(str(seconds_ahead))
        draft.replace(tmp_path / "ahead")

    set_clock(0)
    owner = User(tmp_path, [sys.executable, "-c", _WITH_A_CLOCK])
    with (
        owner.running("up", "--example", "--listen", "127.0.0.1:0", until="signs in once: .*\n") as process,
        browser.new_context(base_url=f"{owner.url}/console/") as context,
    ):
        link = re.search(r"signs in once: (\S+)", process.log.read_text())[1]
        yield SimpleNamespace(owner=owner, link=link, new_tab=context.new_page, set_clock=set_clock)


def test_opening_the_link_again_leaves_the_first_tab_working(site):
    first, second = site.new_tab(), site.new_tab()
    first.goto(site.link)
    stop_live_updates(first)
    first.goto("host?name=example-gpu-01")
    second.goto(site.link)
    expect_heading(second, "Overview")
    press(first, "Cordon")
    expect_outcome(first, "Cordoned example-gpu-01.")
    press(first, "Sign out")
    for tab in (first, second):
        expect_heading(tab, "Sign in")


def test_a_link_and_a_sign_in_expire_and_a_late_action_is_said_to_be_undone(site):
    page = site.new_tab()
    stop_live_updates(page)
    site.set_clock(3601)
    page.goto(site.link)
    expect(page.get_by_role("alert")).to_contain_text("has expired")
    sign_in(page, site.owner.token)
    site.set_clock(3601 + 11 * 3600)
    page.goto("host?name=example-gpu-01")
    expect_heading(page, "example-gpu-01")
    site.set_clock(3601 + 12 * 3600)
    press(page, "Cordon")
    expect(page.get_by_role("alert")).to_contain_text("Your sign-in had ended, so that was not done.")
    sign_in(page, site.owner.token)
    expect_heading(page, "example-gpu-01")
    with Client(site.owner.url, token=site.owner.token) as client:
        assert client.get_host("example-gpu-01").cordon is None


@pytest.mark.parametrize("view", ["claim?name=secret", "usage?by=claim"])
def test_a_tab_forgets_what_it_showed_when_the_user_changes(page, client, cards, view):
    client.project = str(uuid4())  # The usage of other tests' claims would fill the first page.
    client.claim("secret", ask(g=vgpu(SMALL)))
    page.goto(f"{view}&project={client.project}")
    expect(page.get_by_role("main")).to_contain_text("secret")
    other_tab = page.context.new_page()
    other_tab.goto("sign-in")
    sign_in(other_tab, client.create_token(name := str(uuid4()), "member", project="lab"))
    expect(page.get_by_role("banner")).to_contain_text(name, timeout=20_000)  # A poll lasts longer.
    expect(page.get_by_role("main")).not_to_contain_text("secret")
    expect(page.locator("#connection")).to_be_hidden()
    page.faults[:] = [fault for fault in page.faults if "403" not in fault]


def test_a_tab_of_an_earlier_session_can_sign_out_but_do_nothing_else(page, server, client, cards):
    stop_live_updates(page)
    page.goto("host?name=node1")
    stale_tab, other_tab = page.context.new_page(), page.context.new_page()
    stop_live_updates(stale_tab)
    stale_tab.goto("host?name=node1")
    other_tab.goto("sign-in")
    sign_in(other_tab, server.token)
    press(stale_tab, "Cordon")
    expect(stale_tab.get_by_role("alert")).to_have_text("Nothing has changed.")
    assert client.get_host("node1").cordon is None
    press(page, "Sign out")
    for tab in (page, other_tab):
        expect_heading(tab, "Sign in")
