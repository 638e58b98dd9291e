"""Forms in the hands of someone in a hurry."""

from urllib.parse import urlencode
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from tests.suites.browser.scenes import form
from tests.suites.browser.steps import (
    LARGE,
    SMALL,
    click_twice,
    expect_heading,
    expect_outcome,
    expect_refusal,
    fill,
    first_cells,
    held,
    pool,
    press,
    stop_live_updates,
)
from tests.support.memory import GPU, ask, device, gpus, host, vgpu
from tests.support.processes import eventually

ONE_SMALL = ask(vgpu=vgpu(SMALL))
LABELLED_FOR_A_DAY = {"labels": {"team": "vision"}, "until": "+1d"}
TIMES = "\N{MULTIPLICATION SIGN}"


def sizes(client):
    return {name: len(units) for name, units in held(client).items()}


def double_click(page, name):
    page.get_by_role("button", name=name, exact=True).dblclick(delay=30)


@pytest.mark.parametrize("click", [click_twice, double_click])
def test_two_clicks_make_one_change_and_report_success(page, client, cards, click):
    page.goto(form("lab", (SMALL, 2)))
    click(page, "Claim")
    expect_outcome(page, "Claimed lab.")
    assert sizes(client) == {"lab.pool1": 2}

    page.goto("cluster?name=lab")
    page.get_by_label("Machines", exact=True).fill("3")
    expect(page.locator("#verdict")).to_have_text("It fits.")
    click(page, "Save")
    expect_outcome(page, "Saved lab.")

    press(page, "lab.pool1")
    page.get_by_label("Replicas").fill("4")
    click(page, "Resize")
    expect_outcome(page, "Resized lab.pool1 to 4 replicas.")
    assert sizes(client) == {"lab.pool1": 4}
    expect(page.locator("#history b")).to_have_text(["Grew to 4", "Grew to 3", "Granted"])

    press(page, "Release…")
    click(page, "Release lab.pool1")
    expect_outcome(page, "Released lab.pool1.")
    assert sizes(client) == {}


def test_the_second_click_of_a_double_click_does_not_press_the_next_pages_button(page, client, cards):
    page.goto("host?name=node1")
    press(page, "Cordon")
    expect_outcome(page, "Cordoned node1.")
    page.wait_for_load_state()
    page.evaluate("addEventListener('submit', (event) => (window.sent = !event.preventDefault()))")
    page.get_by_role("button", name="Uncordon").hover()
    for click_count, is_sent in ((2, None), (1, True)):
        page.mouse.down(click_count=click_count)
        page.mouse.up(click_count=click_count)
        assert page.evaluate("window.sent") is is_sent


def test_claiming_before_the_preview_returns_gives_the_shortfall(page, cards):
    page.goto(form("lab", (LARGE, 2)))
    expect(page.locator("#verdict")).to_have_text("It fits.")
    page.route("**/new?*machines=9*", lambda _: None)
    page.get_by_label("Machines", exact=True).fill("9")
    press(page, "Claim")
    expect_refusal(page, "lab.pool1 is 7 machines short.")


@pytest.mark.parametrize("fail", [lambda route: route.abort(), lambda route: route.fulfill(status=503)])
def test_a_failed_preview_is_tried_again_with_no_verdict_meanwhile(page, cards, fail):
    stop_live_updates(page)
    page.goto(form("lab", (SMALL, 2)))
    previews = []
    page.route("**/new?*machines=20*", lambda route: previews.append(route))
    page.get_by_label("Machines", exact=True).fill("20")
    for answer in (fail, lambda route: route.continue_()):
        while not previews:
            page.wait_for_timeout(20)
        expect(page.locator("#verdict")).to_have_text("Checking…")
        expect(page.get_by_role("region", name="Placement")).to_be_hidden()
        answer(previews.pop())
    expect(page.locator("#verdict")).to_contain_text("lab.pool1 is 12 machines short")
    expect(page.locator("#connection")).to_be_hidden()
    assert "Failed to load" in page.faults.pop()


def test_a_new_cluster_cannot_join_an_old_one(page, client, cards):
    client.claim("web.workers", ONE_SMALL)
    page.goto(form("web", (SMALL, 1)))
    expect(page.locator("#verdict")).to_contain_text("The name web is in use")
    press(page, "Claim")
    expect_refusal(page, "The name web is in use")
    assert sizes(client) == {"web.workers": 1}


def test_a_claim_is_edited_apart_from_a_cluster_of_its_name(page, client, cards):
    client.commit({"llama": ONE_SMALL | {"replicas": 2}, "llama.v2": ONE_SMALL})
    for name, button, machines in (("llama", "Edit", "2"), ("llama.v2", "Edit llama", "1")):
        page.goto(f"claim?name={name}")
        press(page, button)
        expect(page.get_by_label("Machines", exact=True)).to_have_value(machines)
        expect(pool(page, 2)).to_have_count(0)


def test_a_shrink_names_what_goes_and_waits_for_a_yes(page, client, cards):
    claim = client.claim("job", ONE_SMALL | {"replicas": 5})
    page.goto("claim?name=job")
    for answer in ("Cancel", "Shrink"):
        assert sizes(client) == {"job": 5}
        page.get_by_label("Replicas").fill("1")
        page.keyboard.press("Enter")
        expect_heading(page, "Shrink job to 1 replica?")
        going = [
            f"Replica {replica.id} on node1: 1 {TIMES} {SMALL} ({replica.assignments[0].device})"
            for replica in claim.replicas[1:]
        ]
        expect(page.get_by_role("listitem")).to_have_text(going)
        press(page, answer)
    expect_outcome(page, "Resized job to 1 replica.")
    expect(page.locator("#history b")).to_have_text(["Shrank to 1", "Granted"])


def test_an_edit_that_costs_the_devices_must_be_accepted(page, client):
    client.report(host("node1", *gpus(2, vgpu(SMALL, 4)), cpus=16))
    claim = client.claim("lab.a", ONE_SMALL | {"replicas": 2})
    page.goto("cluster?name=lab")
    for answer in ("Cancel", "Give them up, and save"):
        page.get_by_label("CPUs").fill("2")
        expect(page.locator("#verdict .warning")).to_contain_text("lab.a gives up its devices")
        press(page, "Save")
        expect(page.get_by_role("listitem")).to_contain_text(["Machine 1 on node1", "Machine 2 on node1"])
        assert client.get_claim("lab.a") == claim
        press(page, answer)
        if answer == "Cancel":
            expect(page.get_by_label("CPUs")).to_have_value("2")
    expect_outcome(page, "Saved lab.")
    assert client.get_claim("lab.a").request.needs["vcpu"].count == 2


def test_an_edit_keeps_a_pools_labels_and_its_end(page, client):
    client.report(host("node1", *gpus(2, vgpu(SMALL, 4)), cpus=16))
    client.claim("lab.a", ONE_SMALL | LABELLED_FOR_A_DAY)
    page.goto("claim?name=lab.a")
    page.get_by_label("Until").fill("+2h")
    page.keyboard.press("Enter")
    expect_outcome(page, "lab.a now ends at")
    before = client.get_claim("lab.a")
    for cpus in (2, 4):
        page.goto("cluster?name=lab")
        page.get_by_label("CPUs").fill(str(cpus))
        press(page, "Save")
        press(page, "Give them up, and save")
        expect_outcome(page, "Saved lab.")
        after = client.get_claim("lab.a")
        assert (after.request.needs["vcpu"].count, after.labels) == (cpus, {"team": "vision"})
        assert after.until == before.until


@pytest.mark.parametrize("settings", [{}, LABELLED_FOR_A_DAY])
def test_a_pool_that_is_removed_and_added_back_keeps_its_devices(page, client, cards, settings):
    before = client.commit({"lab.a": ONE_SMALL, "lab.b": ONE_SMALL | settings})
    page.goto("cluster?name=lab")
    pool(page, 2).get_by_role("button", name="Remove this pool").click()
    expect(page.locator("#verdict")).to_contain_text("lab.b is released")
    press(page, "Add a pool")
    pool(page, 2).get_by_label("Pool name").fill("b")
    fill(page, 2, SMALL, 1)
    expect(page.locator("#verdict")).to_have_text("It needs nothing new.")
    expect(page.get_by_role("main")).not_to_contain_text("gives up")
    press(page, "Save")
    expect_outcome(page, "Saved lab.")
    assert list(client.claims()) == list(before)


def test_a_form_without_a_name_or_a_project_does_not_fit(page, client, cards):
    page.goto(form("", (SMALL, 1)))
    expect(page.locator("#verdict")).to_have_text("Give it a name. There is room for it.")
    page.get_by_label("Name", exact=True).fill("lab")
    page.get_by_label("Project").fill(" ")
    expect(page.locator("#verdict")).to_contain_text("Project: is missing")
    press(page, "Claim")
    expect_refusal(page, "Project: is missing")
    assert sizes(client) == {}


def test_the_change_panel_follows_and_keeps_what_is_being_typed(page, client, cards):
    client.claim("job", ONE_SMALL)
    page.goto("claim?name=job")
    page.get_by_label("Label").press_sequentially("team=vi")
    client.resize("job", 3)
    expect(page.get_by_label("Replicas")).to_have_value("3")
    client.commit({"job": ask(vgpu=vgpu(LARGE)) | {"replicas": 2}}, release=["job"])
    expect(page.get_by_label("Replicas")).to_have_value("2")
    page.keyboard.type("sion\n")
    expect_outcome(page, "Labelled job with team=vision.")


def test_a_page_that_is_behind_says_so_and_shows_the_present(page, client, cards):
    client.claim("job", ONE_SMALL)
    stop_live_updates(page)
    page.goto("claim?name=job")
    client.resize("job", 3)
    press(page, "Release…")
    expect_refusal(page, "job has changed since you saw it")
    expect(page.get_by_label("Replicas")).to_have_value("3")


@pytest.mark.parametrize(
    ("replicas", "button", "yes"), [(1, "Resize", "Shrink"), (0, "Release…", "Release job")]
)
def test_a_renewal_while_a_question_is_read_does_not_undo_the_yes(page, client, cards, replicas, button, yes):
    claim = client.claim("job", ONE_SMALL | {"replicas": 2, "lease": "1h"})
    page.goto("claim?name=job")
    page.get_by_label("Replicas").fill("1")
    press(page, button)
    expect_heading(page, yes)
    eventually(lambda: client.renew("job").etag != claim.etag)
    press(page, yes)
    expect_outcome(page, "job")
    assert sizes(client).get("job", 0) == replicas


def test_a_yes_to_release_an_expired_claim_does_not_cover_it_once_extended(lapsing):
    page, client = lapsing
    client.report(host("node1", *gpus(1, vgpu(SMALL, 4))))
    client.claim("job", ONE_SMALL | {"until": "+2s"})
    eventually(lambda: client.get_claim("job").lapsed)
    page.goto("claim?name=job")
    press(page, "Release…")
    expect_heading(page, "Release job?")
    client.set_end("job", "+1h")
    press(page, "Release job")
    expect_refusal(page, "job has changed since you saw it")


def test_quotas_ask_refuse_and_advise(page, client):
    def set_limit(project, resource, limit):
        page.get_by_label("Project").first.fill(project)
        page.get_by_label("Class").fill(resource)
        page.get_by_label("Limit").fill(limit)
        press(page, "Set the limit")

    def limits():
        return {quota.project: quota.limits for quota in client.quotas() if quota.limits}

    client.report(host("h", *gpus(1, vgpu("1g.10gb", 7))))
    project, before = str(uuid4()), limits()
    page.goto("quotas")
    set_limit(" ", "PGPU", "1")
    expect_refusal(page, "Project: is missing")
    set_limit(project, "1g.10gb", "3")
    expect_refusal(page, "Class: '1g.10gb' is not a class. Did you mean VGPU:1g.10gb?")
    expect(page.get_by_label("Limit")).to_have_value("3")
    set_limit(project, "VGPU:1g.10gb", "3")
    expect_outcome(page, f"Set a limit of 3 VGPU:1g.10gb for project {project}.")
    set_limit(project, "VGPU:1g.10gb", "")
    expect_heading(page, "Remove the limit of 3 VGPU:1g.10gb?")
    assert limits() == before | {project: {"VGPU:1g.10gb": 3}}
    press(page, "Remove it")
    expect_outcome(page, "Removed the limit")
    assert limits() == before


def test_a_rule_can_be_made_preferred(page, client):
    client.report(host("h", *gpus(2)))
    fields = {"name": "lab", "p0.machines": 1, "p0.ware0": '["PGPU",null,null]', "p0.count0": 2}
    page.goto(f"new?{urlencode(fields)}")
    page.get_by_label("All on one NUMA node", exact=True).check()
    expect(page.locator("#verdict")).to_contain_text("Drop “All on one NUMA node”")
    press(page, "Make it preferred")
    expect(page.locator("#verdict")).to_have_text("It fits.")
    press(page, "Claim")
    expect_outcome(page, "Claimed lab.")
    assert [rule.strength for rule in client.get_claim("lab").request.rules] == ["preferred"]
    page.goto("cluster?name=lab")
    expect(page.get_by_label("Prefer “All on one NUMA node”")).to_be_checked()


def test_the_preview_uses_the_forms_words(page, cards):
    page.goto(form("replica-set", (SMALL, 2)))
    page.get_by_label("One machine to a host", exact=True).check()
    expect(page.locator("#verdict")).to_contain_text(
        "replica-set.pool1 is 1 machine short. Once the machine that fits is placed, "
        "its host must keep “One machine to a host” with its other machines"
    )
    page.get_by_label("Pool name").fill("my pool")
    expect(page.locator("#verdict")).to_contain_text("Pool name: 'my pool' is not a valid name")


def test_a_cluster_is_released_whole(page, client, cards):
    client.commit(dict.fromkeys(("web", "web.a", "web.b", "webs.a"), ONE_SMALL))
    page.goto("claim?name=web.a")
    press(page, "Release all 2 pools…")
    expect(page.get_by_role("main")).to_contain_text("web.b is released")
    client.claim("web.c", ONE_SMALL)
    press(page, "Release web")
    expect(page.get_by_role("main")).to_contain_text("web.c is released")  # The first yes did not cover it.
    assert len(held(client)) == 5
    click_twice(page, "Release web")
    expect_outcome(page, "Released every pool of web.")
    expect(first_cells(page)).to_have_text(["web", "webs.a"])


def test_a_hosts_actions_say_what_they_did(page, client):
    client.report(host("h", *gpus(2)))
    client.set_fault("h", "gpu1", "hot", source="dcgm")
    page.goto("host?name=h")
    press(page, "Clear dcgm\N{RIGHT SINGLE QUOTATION MARK}s fault gpu1")
    expect_outcome(page, "Cleared the fault that dcgm set for gpu1 on h.")
    page.get_by_text("Cordon…").first.click()
    page.get_by_label("Reason for gpu0").fill("bent pin")
    press(page, "Cordon gpu0")
    expect_outcome(page, "Cordoned gpu0 on h.")
    expect(page.get_by_role("article").first).to_contain_text("bent pin")
    page.get_by_label("Reason", exact=True).first.fill("new fans")
    page.keyboard.press("Enter")
    expect_outcome(page, "Cordoned h.")
    assert client.get_host("h").cordon == "new fans"
    page.reload()
    expect(page.locator("#outcome")).to_have_count(0)
    press(page, "Uncordon")
    expect_outcome(page, "Uncordoned h.")
    for projects, outcome in (("lab", "Dedicated h to lab."), ("", "Opened h to every project.")):
        page.get_by_label("The only projects").fill(projects)
        press(page, "Set the projects")
        if not projects:
            press(page, "Open it")
        expect_outcome(page, outcome)


@pytest.mark.parametrize(
    ("view", "label", "typed", "words"),
    [
        ("claim?name=job", "Until", "soon", "Until: "),
        ("claim?name=job", "Label", "a b=c", "Label: 'a b' is not a valid key"),
        ("claim?name=job", "Replicas", "3", "Replicas: 3 does not divide into segments of 2"),
        ("host?name=h", "The only projects", "a/b", "Projects: 'a/b' is not a valid name"),
        ("fabric", "Attributes of hosts", "rack rack", "The levels: "),
    ],
)
def test_an_error_uses_the_forms_words_and_keeps_what_was_typed(page, client, view, label, typed, words):
    client.report(host("h", device("a", GPU), device("b", GPU), attributes={"rack": "r1"}))
    client.claim("job", ask(g=GPU) | {"replicas": 2, "hosts": {"rules": [{"same": "rack", "every": 2}]}})
    page.goto(view)
    page.get_by_label(label).fill(typed)
    page.keyboard.press("Enter")
    expect_refusal(page, words)
    expect(page.get_by_label(label)).to_have_value(typed)
