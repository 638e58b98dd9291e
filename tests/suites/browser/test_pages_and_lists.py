"""What pages and lists say, and how things are found in them."""

from uuid import uuid4

import pytest
from playwright.sync_api import expect

from slotwise import Client
from tests.suites.browser.chromium import signed_in
from tests.suites.browser.steps import first_cells, press
from tests.support.memory import GPU, MIG, VF, ask, device, gpus, host, vgpu
from tests.support.processes import eventually


def on(name):
    return {"hosts": {"where": {"host": name}}}


def expect_found(page, typed, names):
    page.get_by_label("Search").fill(typed)
    expect(page.locator("[aria-busy]")).to_have_count(0)
    expect(first_cells(page)).to_have_text(names)


def test_a_claims_page_has_the_notes_of_attach(page, client):
    client.report(host("h", device("0000:3b:00.0", GPU)))
    client.claim("job", ask(g=GPU))
    (note,) = client.attachment("job").notes
    page.goto("claim?name=job")
    assert "is not prepared" in note
    expect(page.get_by_text(note)).to_be_visible()


def test_attention_for_claims_that_cannot_leave_a_cordoned_host(browser, page, server, client):
    client.report(host("old", *gpus(2)))
    client.project = "lab"
    client.claim("job", ask(g=GPU))
    client.cordon("old")
    stuck = "1 cordoned host with claims that have nowhere to go old (job)"
    for project, is_told in (("lab", True), ("other", False)):
        with signed_in(
            browser, server.url, client.create_token(str(uuid4()), "member", project=project)
        ) as member_page:
            expect(member_page.locator(".alarms li")).to_have_text([stuck] * is_told)
    page.goto("./")
    press(page, "old (job)")
    expect(page.get_by_role("region", name="Relocations")).to_contain_text("1 replica (id 0)")
    page.goto("./")
    expect(page.locator(".alarms li")).to_have_text([stuck])
    client.report(host("new", *gpus(2)))
    expect(page.locator(".alarms li")).to_have_count(0)


def test_attention_for_a_lapsed_claim_that_blocks_the_queue(browser, user, lapsing):
    page, client = lapsing
    client.report(host("h", device("gpu0", GPU), device("nic0", VF)))
    client.project = "slow"
    client.claim("idle", ask(nic=VF) | {"lease": "1s"})
    client.claim("victim", ask(g=GPU) | {"preemptible": True, "notice": 1})
    with Client(user.url, token=user.token, project="urgent") as other:
        other.claim("next", ask(g=GPU) | {"queue": True, "priority": 5})
    eventually(lambda: all(claim.lapsed for claim in client.claims()))
    blocking = "1 lapsed claim blocking the queue until released victim"
    blocked = "1 claim waiting for what a lapsed claim still holds next"
    page.goto("./")
    expect(page.locator(".alarms li", has_text="lapsed")).to_have_text([blocking, blocked])
    for project, item in (("slow", blocking), ("urgent", blocked)):
        with signed_in(
            browser, user.url, client.create_token(str(uuid4()), "member", project=project)
        ) as member_page:
            expect(member_page.locator(".alarms li", has_text="lapsed")).to_have_text([item])
    page.goto("claim?project=slow&name=victim")
    expect(page.locator("#history b")).to_contain_text(["Preempted", "Given notice of preemption", "Granted"])


def test_hosts_are_sorted_and_filtered_by_trouble(page, client):
    for number in (10, 2, 1, 3):
        client.report(host(f"node-{number}", *gpus(2)))
    client.claim("job", ask(g=GPU) | on("node-3"))
    client.cordon("node-1")
    client.cordon("node-2", device="gpu0")
    client.set_fault("node-10", "gpu0", "hot")
    page.goto("hosts")
    expect(first_cells(page)).to_have_text(["node-1", "node-2", "node-3", "node-10"])
    expect(page.locator("tbody .badge")).to_have_text(["cordoned", "device cordoned", "unhealthy"])
    for header, numbers in (
        ("Name", (10, 3, 2, 1)),
        ("Devices in use", (1, 2, 10, 3)),
        ("Devices in use", (3, 1, 2, 10)),
        ("State", (10, 1, 2, 3)),
    ):
        press(page, header)
        expect(first_cells(page)).to_have_text([f"node-{number}" for number in numbers])
    for state, number in (
        ("cordoned", 1),
        ("unhealthy", 10),
        ("device cordoned", 2),
        ("needs attention", 10),
    ):
        page.get_by_role("combobox").select_option(label=state)
        expect(first_cells(page)).to_have_text([f"node-{number}"])


def test_a_hosts_page_has_its_own_resources_its_blocked_gpu_and_a_whole_key(page, client):
    pair = (device(name, GPU, iommu_group="7") for name in "ab")
    client.report(host("h", *pair, resources={"DISK_GB": 500}))
    client.claim("job", ask(g=GPU, disk={"class": "DISK_GB", "count": 100}))
    page.goto("host?name=h")
    expect(page.locator("#own-counts")).to_contain_text("400 of 500 DISK_GB free")
    expect(page.locator(".cells .fill")).to_have_class(["fill held", "fill stranded"])
    expect(page.get_by_role("article").last).to_contain_text("shares an IOMMU group")
    selectors = page.evaluate("[...document.styleSheets[0].cssRules].map((rule) => rule.selectorText ?? '')")
    patterns = [selector.removeprefix(".fill.") for selector in selectors if selector.startswith(".fill.")]
    key = page.get_by_role("list", name="Key").get_by_role("listitem").all_inner_texts()
    assert sorted(key) == sorted([*patterns, "free"])


def test_a_search_can_be_exact(page, client):
    for name, rack in (("a", "r1"), ("b", "r10")):
        client.report(host(name, *gpus(2), attributes={"rack": rack}))
    for project in ("lab", "biolab"):
        client.project = project
        client.claim(f"{project}-job", ask(g=GPU))
    page.goto("hosts")
    expect_found(page, "rack=r1", ["a"])
    expect_found(page, "r1", ["a", "b"])
    page.goto("claims")
    expect_found(page, '"lab"', ["lab-job"])
    expect_found(page, "lab", ["biolab-job", "lab-job"])
    expect_found(page, "project=lab", ["lab-job"])
    page.goto("quotas")
    press(page, "lab")
    expect(first_cells(page)).to_have_text(["lab-job"])


def test_a_search_finds_a_class_a_trait_a_serial_number_and_any_cell(page, client):
    card = device("gpu0", *MIG, traits=["CUSTOM_FAST"], serial="1652-X", product="A100")
    client.report(host("h", card, device("nic0", VF, product="ConnectX-7")))
    client.report(host("other", device("card0", GPU, product="L4")))
    (unit,) = client.claim("job", ask(g=vgpu("3g"))).replicas[0].assignments
    part = f"gpu0 #{unit.slot}"
    page.goto("devices")
    expect(page.locator(".pager")).to_have_text("3 devices and 1 held part")
    expect(page.get_by_role("row", name=part).get_by_role("cell").last).to_have_text("default")
    expect_found(page, "sriov_net_vf", ["nic0"])
    expect_found(page, "CUSTOM_FAST", ["gpu0", part])
    expect_found(page, f"gpu0 #{unit.slot + 3}", [part])
    expect_found(page, f"cell={(unit.slot + 4) % 8}", [])
    expect_found(page, "serial=1652-x", ["gpu0", part])
    page.goto("hosts")
    for typed, name in (("1652-X", "h"), ("class=PGPU", "other"), ("custom_fast", "h")):
        expect_found(page, typed, [name])


def test_a_claim_is_found_by_what_it_waits_for_and_by_any_label(page, client):
    client.report(host("h", *gpus(1, vgpu("A40-24Q", 1))))
    client.claim("job", ask(g=vgpu("A40-24Q")) | {"labels": {"project": "apollo", "team": "vision"}})
    client.claim("later", ask(g=vgpu("A40-24Q")) | {"queue": True})
    page.goto("claims")
    expect_found(page, "project=apollo", [])
    for typed in ("apollo", "label:project=apollo", "team=vision"):
        expect_found(page, typed, ["job"])
    expect_found(page, "class=VGPU 24Q", ["job", "later"])


def test_lists_give_totals_and_say_where_they_end(page, client):
    client.report(host("h", *gpus(2)))
    for name in ("job-10", "job-2"):
        client.claim(name, ask(g=GPU))
    client.claim("later", ask(g=GPU) | {"queue": True})
    for view, total in (
        ("hosts", "1 host"),
        ("devices", "2 devices"),
        ("queue", "1 claim"),
        ("claims", "3 claims"),
    ):
        page.goto(f"{view}?page=9")
        expect(page.locator("#content")).to_have_text(
            "Page 9 is past the end. The list has 1 page. Go to the last page"
        )
        press(page, "Go to the last page")
        expect(page.locator(".pager")).to_have_text(total)
    expect(first_cells(page)).to_have_text(["job-2", "job-10", "later"])


def test_usage_is_in_natural_order(page, client):
    client.report(host("h", *gpus(2)))
    client.project = str(uuid4())  # Usage outlives the claims of earlier tests.
    for name in ("job-10", "job-2"):
        client.claim(name, ask(g=GPU))
    page.goto(f"usage?by=claim&project={client.project}")
    expect(page.locator("td[data-label=Claim]")).to_have_text(["job-2", "job-10"])


@pytest.mark.parametrize("keys", ["west", "west\n"])
def test_a_search_typed_while_the_server_is_away_runs_when_it_is_back(browser, user, keys):
    with user.serving() as server, Client(user.url, token=user.token) as client:
        for name in ("east", "west"):
            client.report(host(name))
        with signed_in(browser, user.url, user.token) as page:
            page.goto("hosts")
            server.kill()
            server.wait()
            with page.expect_event("requestfailed", lambda request: "q=west" in request.url):
                page.get_by_label("Search").press_sequentially(keys)
            expect(page.locator("#connection")).to_be_visible()
            with user.serving(user.url.removeprefix("http://")):
                expect(first_cells(page)).to_have_text(["west"])
                expect(page.locator("#connection")).to_be_hidden()
