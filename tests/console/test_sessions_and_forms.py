"""The console's sessions, roles and forms, without a browser."""

import html
import re
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from uuid import uuid4

import httpx
import pytest

from slotwise import Client
from slotwise.client.agent_client import AgentClient
from slotwise.console.routes import SIGNED_IN_ROUTES
from slotwise.ledger import tokens
from slotwise.model import limits
from slotwise.model.orders import Outcome, Progress
from slotwise.state.fleet import Fleet
from tests.support.memory import GPU, ask, gpus, host, vgpu

PAGES = [replace(route, path=route.path.removeprefix("/console/")) for route in SIGNED_IN_ROUTES]
WHOLE = '["PGPU",null,null]'


@contextmanager
def session(server, secret=None):
    with httpx.Client(base_url=f"{server.url}/console/", trust_env=False) as http:
        http.signing_in = http.post("sign-in", data={"token": secret or server.token})
        http.csrf = re.search(r'name="csrf" value="([^"]+)"', http.get("").text)[1]
        yield http


@pytest.fixture
def admin(server, client):
    client.report(host("h", *gpus(4, GPU, vgpu("half", 2))))
    with session(server) as http:
        yield http


def send(http, path, fields, **options):
    return http.post(path, data={"csrf": http.csrf, **fields}, **options)


def confirm(http, path, fields):
    """Send a form, and answer its question with yes."""
    return send(http, path, fields_of(send(http, path, fields)))


def fields_of(response):
    """What a browser would send from the page's inputs and lists."""
    inputs = re.findall(r'<input (?![^>]*checkbox)[^>]*name="([^"]+)" value="([^"]*)"', response.text)
    lists = re.findall(r'<select [^>]*name="([^"]+)".*?value="([^"]*)" selected', response.text, re.DOTALL)
    return {name: html.unescape(value) for name, value in inputs + lists}


def test_no_page_opens_without_a_session(server):
    with httpx.Client(base_url=f"{server.url}/console/", trust_env=False) as http:
        for page in PAGES:
            assert http.request(page.method, page.path).headers["location"].startswith("/console/sign-in")
        assert http.post("sign-in", data={"token": "wrong"}).status_code == 401
        elsewhere = http.post("sign-in", data={"token": server.token, "next": "//example.org/"})
        assert elsewhere.headers["location"] == "/console/"


def test_the_cookie_and_the_policy(server, admin):
    cookie = admin.signing_in.headers["set-cookie"]
    assert re.search("HttpOnly.*SameSite=lax", cookie) and server.token not in cookie
    for path in ("", "nowhere", "host?name=nobody"):
        policy = admin.get(path).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy


def test_signing_out_ends_every_copy_of_that_cookie_alone(server):
    with session(server) as leaving, session(server) as staying:
        copy = {"Cookie": "; ".join(f"{name}={value}" for name, value in leaving.cookies.items())}
        assert leaving.get("", headers=copy).status_code == 200
        send(leaving, "sign-out", {})
        assert leaving.get("", headers=copy).status_code == 303
        assert staying.get("").status_code == 200


def test_a_sign_out_that_no_longer_fits_the_list_still_holds():
    fleet = Fleet()
    for expiry in range(1, limits.SIGN_OUTS + 3):
        fleet.apply(tokens.sign_out(fleet, "admin", expiry, "id"))
    ended = fleet.sign_outs["admin"]
    assert len(ended.sessions) == limits.SIGN_OUTS
    assert ended.has_ended(1, "id") and ended.has_ended(3, "id") and not ended.has_ended(3, "other")


def test_a_form_that_arrives_again_takes_no_effect(client, admin):
    cordon = fields_of(admin.get("host?name=h")) | {"name": "h", "do": "cordon", "device": ""}
    send(admin, "host", cordon)
    assert client.capacity(ask(g=GPU)).fits == 0
    client.uncordon("h")
    assert send(admin, "host", cordon).status_code == 303
    assert client.capacity(ask(g=GPU)).fits == 4


def test_an_old_page_cannot_resize_or_release_a_claim_that_has_changed(client, admin):
    client.claim("job", ask(g=GPU))
    fields = fields_of(admin.get("claim?name=job")) | {"name": "job"}
    client.resize("job", 2)
    latest = client.resize("job", 1)
    for action in ({"do": "resize", "replicas": "3"}, {"do": "release"}):
        assert "has changed since" in send(admin, "claim", fields | action).text
    assert client.get_claim("job") == latest


def test_every_write_needs_its_own_form(admin):
    for page in (route for route in PAGES if route.method == "POST"):
        assert admin.post(page.path, data={"csrf": "stale"}).status_code == 403
        from_afar = admin.post(
            page.path, data={"csrf": admin.csrf}, headers={"Origin": "https://example.org"}
        )
        assert from_afar.status_code == 403
        assert send(admin, page.path, {}).status_code == 400


@pytest.mark.parametrize(("role", "writes"), [("reader", set()), ("member", {"claim", "new", "cluster"})])
def test_roles_and_revoking(server, client, role, writes):
    secret = client.create_token(name := str(uuid4()), role, project="lab" if role == "member" else None)
    with session(server, secret) as http:
        posts = [route.path for route in PAGES if route.method == "POST"]
        assert {path for path in posts if send(http, path, {}).status_code != 403} == writes
        client.revoke_token(name)
        assert http.get("").status_code == 303


def test_a_member_sees_nothing_of_other_projects(server, client, admin):
    client.project = "hidden"
    client.claim("hidden-whole", ask(g=GPU | {"count": 3}))
    client.claim("hidden-half", ask(g=vgpu("half")))
    client.claim("hidden-waiting", ask(g=GPU | {"count": 9}) | {"queue": True})
    views = ["", "host?name=h", "devices", "devices?sort=holder", "claims", "queue", "quotas"]
    views += [f"new?p0.machines=1&p0.count0=1&p0.ware0={WHOLE}&fixes=yes"]
    assert [view for view in views if not re.search("hidden-|>hidden<", admin.get(view).text)] == []
    with session(server, client.create_token(str(uuid4()), "member", project="lab")) as http:
        assert not any(re.search("hidden-|>hidden<", http.get(view).text) for view in views)
        assert "No device matches" in http.get("devices?q=hidden").text
        assert http.get("claim?project=hidden&name=hidden-half").status_code == 403


def test_an_edit_replaces_only_the_pool_that_differs(client, admin):
    kept, old = client.commit({"lab.a": ask(pgpu=GPU), "lab.b": ask(pgpu=GPU | {"count": 3})})
    fields = fields_of(admin.get("cluster?name=lab")) | {"p1.ware0": '["VGPU","half",null]', "p1.count0": "6"}
    assert "lab.b gives up its devices" in admin.get("new", params=fields).text
    assert confirm(admin, "new", fields).status_code == 303
    assert client.get_claim("lab.a") == kept
    assert client.get_claim("lab.b").uuid != old.uuid
    assert [unit.type for unit in client.get_claim("lab.b").replicas[0].assignments] == ["half"] * 6


def test_a_stale_page_spares_a_newer_claim_of_the_same_name(client, admin):
    old = client.claim("job", ask(pgpu=GPU))
    fields = fields_of(admin.get("cluster?name=job")) | {"p0.count0": "2"}
    client.release("job")
    new = client.claim("job", ask(pgpu=GPU))
    assert send(admin, "new", fields).status_code == 409
    send(admin, "claim", {"name": "job", "uuid": str(old.uuid), "do": "release"})
    assert client.get_claim("job") == new


@pytest.mark.parametrize("meanwhile", ["resize", "release", "move"])
def test_an_old_page_undoes_nothing(client, admin, meanwhile):
    client.claim("lab.a", ask(pgpu=GPU))
    fields = fields_of(admin.get("cluster?name=lab")) | {"p0.count0": "2"}
    resizing = fields_of(admin.get("claim?name=lab.a")) | {"name": "lab.a", "do": "resize", "replicas": "2"}
    {
        "resize": partial(client.resize, replicas=3),
        "release": client.release,
        "move": partial(client.move, to="h"),
    }[meanwhile]("lab.a")
    before = list(client.claims())
    assert send(admin, "new", fields).status_code == 409
    assert send(admin, "claim", resizing).status_code in (404, 409)
    assert list(client.claims()) == before


def test_the_preview_says_what_is_given_up_and_why_none_fits(client, admin):
    client.claim("llama-3.1", ask(pgpu=GPU) | {"replicas": 3})
    fields = fields_of(admin.get("cluster?name=llama-3.1"))
    assert (
        "llama-3.1 gives up its last 2 machines"
        in admin.get("new", params=fields | {"p0.machines": "1"}).text
    )
    text = admin.get(
        "new", params=fields | {"p0.machines": "1", "p0.count0": "3", "p0.numa": "on", "fixes": "yes"}
    ).text
    assert "on different NUMA nodes" in text and "Drop “All on one NUMA node”" in text


def test_a_pool_is_credited_only_with_what_it_can_keep(client, admin):
    client.claim("lab", ask(vgpu=vgpu("half")) | {"replicas": 3})
    client.cordon("h", reason="fans")
    text = admin.get("cluster?name=lab").text
    assert "half (allocatable: 3)" in text and "PGPU (none left" in text
    send(admin, "host", {"name": "h", "do": "drain"})
    assert client.get_host("h").cordon == "fans"


def test_signing_in_again_leads_back_to_what_was_typed(server, admin):
    admin.cookies.clear()
    to = admin.post("new", headers={"Referer": f"{server.url}/console/new?name=lab"}).headers["location"]
    fields = fields_of(admin.get(server.url + to)) | {"token": server.token}
    assert admin.post("sign-in", data=fields).headers["location"] == "/console/new?name=lab"


def test_a_managed_host_from_quarantine_to_an_edit(user):
    def say(result):
        orders = link.orders("h")
        said = (
            Outcome(*order.unit.key, order.goal, result, "bad fan", order.attempt) for order in orders.orders
        )
        link.send_progress("h", Progress(orders.version, tuple(said)))

    with (
        user.serving(),
        Client(user.url, token=user.token) as client,
        closing(AgentClient(user.url, user.token)) as link,
        session(user) as http,
    ):
        client.report(host("h", *gpus(1, GPU, vgpu("half", 2)), managed=True))
        say("done")
        client.claim("broken", ask(g=GPU))
        say("failed")
        assert "quarantined" in http.get("").text and "bad fan" in http.get("claim?name=broken").text
        assert 'value="restore"' in http.get("host?name=h").text
        send(http, "host", {"name": "h", "device": "gpu0", "do": "restore"})
        assert "gpu0" in http.get("devices?state=cleaning").text
        say("done")
        client.claim("lab", ask(vgpu=vgpu("half")))
        say("done")
        text = http.get("cluster?name=lab").text  # the card would need cleaning before it could be whole
        assert "half (allocatable: 2)" in text and "PGPU (none left" in text
        client.report(host("h", managed=True))
        assert all(
            "missing" in http.get(view).text for view in ("", "host?name=h", "devices", "claim?name=lab")
        )


def test_a_fault_shows_as_text_until_it_is_cleared_and_a_missing_device_until_it_is_forgotten(client, admin):
    client.claim("job", ask(g=GPU | {"where": {"device": "gpu0"}}))
    client.set_fault("h", "gpu0", "<b>hot</b>", source="dcgm", remedy="Cool it.")
    for view in ("host?name=h", "claim?name=job"):
        assert re.search("&lt;b&gt;hot.*from dcgm, since .*Remedy: Cool it", admin.get(view).text)
    assert 'name="source" value="dcgm"' in admin.get("host?name=h").text
    send(admin, "host", {"name": "h", "device": "gpu0", "source": "dcgm", "do": "clear"})
    assert "<b>Recovered</b>" in admin.get("claim?name=job").text
    client.report(host("h", *gpus(4)[2:]))
    assert re.findall('id="forget-(\\w+)', admin.get("host?name=h").text) == ["gpu1"]
    send(admin, "host", {"name": "h", "device": "gpu1", "do": "forget"})
    assert client.get_host("h").missing_devices == ("gpu0",)


def test_what_was_made_through_placement_shows(client, api, admin):
    assert api.allocate("vm", {api.provider("compute", VCPU=8, PGPU=2): {"VCPU": 2, "PGPU": 1}}) == 204
    (claim,) = client.claims(all_projects=True)
    assert "made through Placement" in admin.get("claim", params={"project": "p", "name": claim.name}).text
    for view in ("", "hosts", "host?name=compute", "claims"):
        assert ">compute<" in admin.get(view).text.replace(" <", "<"), view


def test_a_quota_bounds_the_count(client, admin):
    project = str(uuid4())
    assert send(admin, "quotas", {"project": project, "class": "VGPU:half", "limit": "3"}).status_code == 303
    assert "half (allocatable: 3)" in admin.get("new", params={"project": project}).text
    confirm(admin, "quotas", {"project": project, "class": "VGPU:half", "limit": ""})
    assert "half (allocatable: 8)" in admin.get("new", params={"project": project}).text


@pytest.mark.parametrize("value", ["", "-1", "0", "9" * 30, "é\0", "[]", '["",null,null]', '["x y","",""]'])
def test_odd_input_never_fails_a_page(client, admin, value):
    client.claim("job", ask(pgpu=GPU))
    good = fields_of(admin.get("cluster?name=job")) | {"p0.cpus": "", "p1.machines": "1", "p1.name": "b"}
    for key in (*good, "q", "page", "state", "sort", "device", "drain", "do"):
        for path in (
            ("new",) if key in good and key not in ("name", "project") else {route.path for route in PAGES}
        ):
            assert admin.get(path, params=good | {key: value}).status_code < 500, (path, key)


def test_kubernetes_claims_and_zones_show_but_not_to_a_member(server, client):
    first, second = gpus(2, GPU)
    held = [{"namespace": "ml", "name": "train-gpu", "class": "PGPU", "slots": [0]}]
    document = host("k", first | {"resource_claims": held}, second, cpus=8, allocator="kubernetes")
    document["numa"][0]["zone"] = [{"name": "cpu", "capacity": 8, "allocatable": 7, "available": 3}]
    client.report(document)
    assert {listed.state for listed in client.devices()} == {"kubernetes"}
    assert [client.capacity(ask(it={"class": name})).fits for name in ("PGPU", "VCPU")] == [0, 0]
    secret = client.create_token(f"member-{uuid4()}", "member", project="ml")
    for token, may_see in ((server.token, True), (secret, False)):
        with session(server, token) as http, Client(server.url, token=token) as token_client:
            drawn = http.get("host", params={"name": "k"}).text
            assert "3 of 7 cpu" in drawn
            for text in (drawn, http.get("devices").text, repr(list(token_client.devices()))):
                assert ("train-gpu" in text) == may_see
