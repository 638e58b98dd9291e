"""Every view, in both themes and on a narrow screen."""

import pytest
from axe_playwright_python.sync_playwright import Axe

from slotwise import Client
from tests.suites.browser.chromium import THEMES, signed_in
from tests.suites.browser.scenes import VIEWS, furnish, furnish_with_long_names
from tests.suites.browser.steps import expect_heading, press
from tests.support.processes import User


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    owner = User(tmp_path_factory.mktemp("looks"))
    with owner.serving(), Client(owner.url, token=owner.token) as client:
        furnish(client)
        yield owner


@pytest.mark.parametrize("theme", THEMES)
def test_no_console_error_and_no_serious_fault(browser, site, theme):
    serious = []
    with signed_in(browser, site.url, site.token, color_scheme=theme) as page:
        for view in (*VIEWS.values(), "sign-in"):
            page.goto(view)
            page.evaluate("document.querySelectorAll('details').forEach((own) => (own.open = true))")
            serious += [
                (view, violation["id"], violation["nodes"][0]["html"])
                for violation in Axe().run(page).response["violations"]
                if violation["impact"] in ("serious", "critical")
            ]
        assert (serious, page.faults) == ([], [])


def test_no_page_is_wider_than_a_phone(browser, site):
    with signed_in(browser, site.url, site.token, viewport={"width": 375, "height": 700}) as page:
        widths = {
            view: page.goto(view) and page.evaluate("document.documentElement.scrollWidth")
            for view in VIEWS.values()
        }
    assert widths == dict.fromkeys(VIEWS.values(), 375)


_OUT_OF_VIEW = """[...document.querySelectorAll("main *, header :is(a, button)")].filter((element) => {
    const box = element.parentElement.closest(".scroll, .card, .panel");
    const edge = box?.getBoundingClientRect().right ?? innerWidth;
    return element.checkVisibility() && element.getBoundingClientRect().right > edge + 1;
}).slice(0, 1).map((element) => element.outerHTML.slice(0, 100))"""


def test_long_names_push_nothing_out_of_view(browser, user):
    hidden = {}

    def look(view):
        for width in (1280, 375):
            page.set_viewport_size({"width": width, "height": 700})
            if found := page.evaluate(_OUT_OF_VIEW):
                hidden[view, width] = found
            if page.evaluate("document.documentElement.scrollWidth") > width:
                hidden.setdefault((view, width), "its text")

    with (
        user.serving(),
        Client(user.url, token=user.token) as client,
        signed_in(browser, user.url, user.token) as page,
    ):
        for view, path in furnish_with_long_names(client).items():
            assert page.goto(path).ok
            look(view)
        press(page, "Release all 2 pools…")
        expect_heading(page, "Release all of")
        look("confirmation")
    assert hidden == {}


def test_the_chosen_theme_is_kept(browser, site):
    with signed_in(browser, site.url, site.token, color_scheme="light") as page:
        light = page.evaluate(background := "getComputedStyle(document.body).backgroundColor")
        page.get_by_role("button", name="Light or dark").click()
        page.goto("hosts")
        assert page.evaluate(background) != light
