"""A gang's way through the console: from the form, over the drawing of the fabric, to its repair."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.suites.browser.chromium import THEMES
from tests.suites.browser.steps import press
from tests.support.two_spines import on_hosts, two_spines


@pytest.fixture(autouse=True)
def fabric(client):
    with two_spines(client):
        yield


def test_from_the_form_to_a_repair(page, client):
    page.goto("new?name=lab")
    page.get_by_role("combobox").first.select_option('["PGPU",null,null]')
    page.get_by_label("For each machine").fill("2")
    page.get_by_label("Machines", exact=True).fill("8")
    page.get_by_text("Fabric: compactness").click()
    page.get_by_label("Machines in a segment").fill("4")
    press(page, "Add a device")
    page.get_by_role("combobox").nth(1).select_option('["SRIOV_NET_VF",null,null]')
    for label, text in (("hosts share", "leaf"), ("Spares", "1"), ("Device 2 has", "rail")):
        page.get_by_label(label).fill(text)
    expect(page.locator("#preview")).to_contain_text("aligned: rail")
    expect(page.locator("#preview")).to_contain_text("spine 1, leaf 2")
    press(page, "Claim")
    press(page, "lab.pool1")
    claim = client.get_claim("lab.pool1")
    assert [replica.rank for replica in claim.replicas] == [0, 1, 2, None, 3, 4, 5, None]

    sick, spare = claim.replicas[0], claim.replicas[3]
    client.set_fault(sick.host, "gpu0", "hot")
    press(page, "Replace")
    expect(page.get_by_role("main")).to_contain_text(f"Rank 0 went from {sick.host} to {spare.host}.")

    press(page, "Show it in the fabric")
    expect(page.locator(".map .spanned")).to_have_count(8)
    press(page, f"spine {spare.host[:2]}")
    press(page, f"leaf {spare.host[3:5]}")
    page.get_by_role("link", name=spare.host).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(spare.host)


def test_no_serious_fault_in_either_theme_on_a_phone(page, client):
    client.claim("job", on_hosts("s1-l0-0", "s1-l0-1", "no-leaf") | {"spares": 1})
    client.set_fault("s1-l0-0", "gpu0", "hot")
    page.set_viewport_size({"width": 375, "height": 700})
    serious = []
    for view in ("fabric?claim=job", "fabric?claim=job&in.spine=s1&in.leaf=l0", "claim?name=job"):
        page.goto(view)
        assert page.evaluate("document.documentElement.scrollWidth") == 375, view
        for theme in THEMES:
            page.emulate_media(color_scheme=theme)
            serious += [
                (view, theme, violation["id"], violation["nodes"][0]["html"])
                for violation in Axe().run(page).response["violations"]
                if violation["impact"] in ("serious", "critical")
            ]
    assert serious == []
