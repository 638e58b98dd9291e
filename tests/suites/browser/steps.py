"""The steps that the browser's tests share."""

from playwright.sync_api import expect

SMALL, LARGE = "NVIDIA A2-2Q", "NVIDIA A2-16Q"


def pool(page, number):
    return page.get_by_role("group", name=f"Pool {number}")


def option(page, number, of_type):
    return pool(page, number).locator("option", has_text=of_type)


def fill(page, number, of_type, machines):
    pool(page, number).get_by_role("combobox").select_option(f'["VGPU","{of_type}",null]')
    pool(page, number).get_by_label("Machines", exact=True).fill(str(machines))


def press(page, name):
    page.get_by_role("button", name=name, exact=True).or_(
        page.get_by_role("link", name=name, exact=True)
    ).click()


def click_twice(page, name):
    """The server carries out the first click, whose answer is still on its way when the second comes."""
    sent = []

    def delay_the_first(route):
        if route.request.method == "POST" and not sent:
            sent.append(route.fetch(max_redirects=0))
        else:
            route.fallback()

    button = page.get_by_role("button", name=name, exact=True)
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    page.route("**/console/**", delay_the_first)
    page.mouse.click(box["x"] + 5, box["y"] + 5)
    while not sent:
        page.wait_for_timeout(20)
    page.mouse.click(box["x"] + 5, box["y"] + 5)


def held(client):
    return {
        claim.name: [(a.device, a.slot) for r in claim.replicas for a in r.assignments]
        for claim in client.claims()
    }


def expect_outcome(page, words):
    expect(page.locator("#outcome[role=status]")).to_contain_text(words)


def expect_refusal(page, words):
    """The page says that nothing has changed, and why. The browser's console has noted the status."""
    expect(page.get_by_role("alert")).to_contain_text(f"Nothing has changed. {words}")
    assert "status of 4" in page.faults.pop()


def expect_heading(page, words):
    expect(page.get_by_role("heading", level=1)).to_contain_text(words)


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def stop_live_updates(page):
    page.route("**/changes?*", lambda _: None)


def first_cells(page):
    return page.locator("#content tbody th")
