import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.suites.browser.chromium import THEMES
from tests.suites.browser.steps import expect_outcome, expect_refusal, press
from tests.support.memory import gpus, host


def fill(page, values_by_label):
    for label, value in values_by_label.items():
        page.get_by_label(label, exact=True).fill(value)


@pytest.mark.parametrize("theme", THEMES)
def test_an_admin_on_a_phone_reserves_closes_the_host_and_undoes_both(page, client, theme):
    client.report(host("h", *gpus(4)))
    page.emulate_media(color_scheme=theme)
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto("./")
    press(page, "Reservations")
    page.get_by_text("New reservation").click()
    fill(page, {"Name": "demo", "Needs of one replica": "PGPU=4", "From (UTC)": "5h", "Or a duration": "5h"})
    press(page, "Reserve")
    expect_refusal(page, "From: '5h' is ambiguous")
    fill(page, {"From (UTC)": "+5h"})
    press(page, "Reserve")
    expect_outcome(page, "Reserved PGPU=4 as demo")
    track = page.get_by_role("img", name="Reserved.")
    whole, bar = track.bounding_box(), track.locator(".fill").bounding_box()
    shares = ((bar["x"] - whole["x"]) / whole["width"], bar["width"] / whole["width"])
    assert shares == pytest.approx((5 / 11, 5 / 11), abs=0.02)

    page.get_by_text("New maintenance window").click()
    fill(page, {"Hosts": "h", "Closes (UTC)": "+6h", "Opens (UTC)": "+7h"})
    press(page, "Add the window")
    expect(page.get_by_text("at risk", exact=True)).to_be_visible()
    page.evaluate("document.querySelectorAll('details').forEach((part) => (part.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert [fault["id"] for fault in Axe().run(page).response["violations"]] == []

    for button in ("Remove the window of h", "Remove it", "Cancel demo", "Give up demo"):
        press(page, button)
    expect_outcome(page, "Cancelled demo.")
    assert not [*client.reservations(), *client.windows()]
