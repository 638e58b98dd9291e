"""A cluster's life and a host's upkeep, without a mouse."""

import pytest
from playwright.sync_api import expect

from tests.suites.browser.steps import expect_heading, expect_outcome, held


def tab_to(page, role, name):
    target = page.get_by_role(role, name=name, exact=True).first
    expect(target).to_be_visible()
    page.wait_for_load_state()
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("own => own === document.activeElement"):
            return
    pytest.fail(f"Tab never reaches {name}")


def enter(page, role, name, text=""):
    tab_to(page, role, name)
    page.keyboard.type(f"{text}\n")


def test_claiming_shrinking_and_releasing(page, client, cards):
    enter(page, "link", "New claim")
    enter(page, "textbox", "Name", "keys")
    enter(page, "spinbutton", "Machines", "3")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("region", name="Placement")).to_contain_text("node1")
    enter(page, "button", "Claim")
    expect_outcome(page, "Claimed keys.")
    enter(page, "link", "keys.pool1")
    enter(page, "spinbutton", "Replicas", "1")
    enter(page, "button", "Shrink")
    expect_outcome(page, "Resized keys.pool1 to 1 replica.")
    enter(page, "button", "Release…")
    enter(page, "button", "Release keys.pool1")
    expect_outcome(page, "Released keys.pool1.")
    assert held(client) == {}


def test_finding_and_cordoning_a_host(page, client, cards):
    enter(page, "link", "Hosts")
    with page.expect_navigation(url="**/hosts?q=node1*"):
        enter(page, "searchbox", "Search", "node1")
    enter(page, "link", "node1")
    expect_heading(page, "node1")
    enter(page, "textbox", "Reason", "fans")
    expect_outcome(page, "Cordoned node1.")
    assert client.get_host("node1").cordon == "fans"
    enter(page, "button", "Sign out")
    expect_heading(page, "Sign in")
