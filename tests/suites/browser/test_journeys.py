"""What people do in the console."""

import re
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.suites.browser.scenes import form
from tests.suites.browser.steps import LARGE, SMALL, fill, held, option, pool, press
from tests.support.memory import GPU, ask, device, gpus, host, vgpu


def test_the_life_of_a_cluster(page, client, cards):
    verdict = page.locator("#verdict")
    press(page, "New claim")
    expect(option(page, 1, SMALL)).to_have_text(f"{SMALL} (allocatable: 8)")
    page.get_by_label("Name", exact=True).fill("lab")
    fill(page, 1, SMALL, 2)
    expect(pool(page, 1).locator(".help")).to_have_text("Allocatable: 8")
    press(page, "Add a pool")
    expect(option(page, 2, SMALL)).to_have_text(f"{SMALL} (allocatable: 6)")
    expect(option(page, 2, LARGE)).to_have_text(f"{LARGE} (allocatable: 1)")
    fill(page, 2, SMALL, 2)
    expect(page.get_by_role("region", name="Placement").locator("tbody tr")).to_have_count(4)
    press(page, "Claim")
    expect(page.get_by_role("link", name="lab.pool2")).to_be_visible()
    before = held(client)
    assert {name: len(units) for name, units in before.items()} == {"lab.pool1": 2, "lab.pool2": 2}

    press(page, "New claim")
    expect(option(page, 1, SMALL)).to_have_text(f"{SMALL} (allocatable: 4)")
    page.get_by_label("Name", exact=True).fill("next")
    fill(page, 1, SMALL, 5)
    expect(verdict).to_contain_text("next.pool1 is 1 machine short")
    press(page, "Claim")
    expect(page.get_by_role("alert")).to_contain_text("Nothing has changed")
    assert held(client) == before
    assert "409" in page.faults.pop()
    press(page, "Make it 4 machines")
    expect(verdict).to_have_text("It fits.")
    expect(page.get_by_role("alert")).to_have_count(0)

    page.goto("claim?name=lab.pool1")
    press(page, "Edit lab")
    expect(option(page, 1, SMALL)).to_have_text(f"{SMALL} (allocatable: 6)")  # 4 free, and its own 2
    expect(option(page, 2, LARGE)).to_be_enabled()
    fill(page, 1, SMALL, 5)  # which takes a part of the last card
    expect(option(page, 2, LARGE)).to_have_text(f"{LARGE} (none left: the other pools take it all)")
    expect(option(page, 2, LARGE)).to_be_disabled()
    press(page, "Save")
    page.wait_for_url("**/claims?*")
    after = held(client)
    assert (after["lab.pool1"][:2], len(after["lab.pool1"])) == (before["lab.pool1"], 5)
    assert after["lab.pool2"] == before["lab.pool2"]

    for name in after:
        press(page, name)
        press(page, "Release…")
        press(page, f"Release {name}")
    expect(page.get_by_text("No claims yet")).to_be_visible()
    assert held(client) == {}


def test_a_type_goes_while_the_form_is_open(page, client, cards):
    page.goto("new")
    page.get_by_label("Name", exact=True).press_sequentially("half-ty")
    client.claim("one", ask(g=vgpu(LARGE)))
    client.claim("other", ask(g=vgpu(SMALL)))
    expect(option(page, 1, LARGE)).to_have_text(
        f"{LARGE} (none left: its devices are in use, or out of service)"
    )
    expect(option(page, 1, SMALL)).to_have_text(f"{SMALL} (allocatable: 3)")
    page.keyboard.type("ped")
    expect(page.get_by_label("Name", exact=True)).to_have_value("half-typed")


def test_room_that_goes_between_preview_and_submit(page, client, cards):
    page.route("**/changes?*", lambda _: None)  # so that the page does not hear of it in time
    page.goto(form("lab", (LARGE, 2)))
    expect(page.locator("#verdict")).to_have_text("It fits.")
    client.claim("quicker", ask(g=vgpu(SMALL)))
    press(page, "Claim")
    expect(page.get_by_role("alert")).to_contain_text("the room has been taken since")
    expect(page.get_by_label("Name", exact=True)).to_have_value("lab")
    expect(page.get_by_label("Machines", exact=True)).to_have_value("2")
    assert "409" in page.faults.pop()
    expect(page.locator("#verdict")).to_contain_text("Release default/quicker")
    page.goto(page.url)
    expect(page.locator("#verdict")).to_contain_text("Release default/quicker")


def test_typing_does_not_cancel_a_click(page, cards):
    page.goto("new")
    waiting = []
    page.route("**/*do=add-pool*", lambda route: waiting.append(route), times=1)
    press(page, "Add a pool")
    page.get_by_label("Name", exact=True).fill("typed")
    page.wait_for_url("**/new?*name=typed*")
    waiting.pop().continue_()
    expect(pool(page, 2)).to_be_visible()
    expect(page.get_by_label("Name", exact=True)).to_have_value("typed")


def test_the_command_that_the_form_shows_makes_the_same_claims(page, client, server, cards):
    page.goto(form("lab", (SMALL, 2), (LARGE, 1)))
    environment = server.environment | {"PATH": f"{Path(sys.executable).parent}:{server.environment['PATH']}"}
    subprocess.run(["sh", "-c", page.locator("#command-text").text_content()], env=environment, check=True)
    assert {name: len(units) for name, units in held(client).items()} == {"lab.pool1": 2, "lab.pool2": 1}


def test_a_host_is_live_and_can_be_drained(page, client):
    client.report(host("old", *gpus(2)))
    page.goto("host?name=old")
    client.claim("job", ask(g=GPU))
    expect(page.get_by_role("article").get_by_role("link", name="job")).to_be_visible()
    client.report(host("new", *gpus(2)))
    press(page, "Drain")
    expect(page.get_by_role("region", name="Relocations").get_by_role("link", name="new")).to_be_visible()
    assert client.get_host("old").cordon
    press(page, "Uncordon")
    page.wait_for_url("**/host?name=old")
    assert not client.get_host("old").cordon


def test_markup_stays_text(page, client):
    markup = """<script>alert(1)</script>"'><img src=x>"""
    client.report(
        host(
            "h",
            device(markup, vgpu(markup, 2), product=markup, pcie_switch=markup),
            attributes={"rack": markup},
        )
    )
    client.claim("job", ask(g=vgpu(markup)))
    for view in (
        "./",
        "hosts",
        "host?name=h",
        "devices",
        "claims",
        "claim?name=job",
        "cluster?name=job",
        "quotas",
    ):
        page.goto(view)
        expect(page.get_by_role("main")).to_contain_text(markup)
        assert page.locator("main :is(script, img)").count() == 0


def test_the_printed_link_signs_in_once(browser, user):
    with user.running("up", "--example", "--listen", "127.0.0.1:0", until="signs in once: .*\n") as process:
        link = re.search(r"signs in once: (\S+)", process.log.read_text())[1]
        for heading in ("Overview", "Sign in"):
            with browser.new_page() as page:
                page.goto(link)
                expect(page.get_by_role("heading", level=1)).to_have_text(heading)
