"""Who may call what. The walks cover every route there is, so a new one cannot be forgotten."""

import re
from datetime import UTC, datetime

import httpx
import pytest

from slotwise import Client, Forbidden, NoFit, NotFound, Unauthorized
from slotwise.api.app import ALL_ROUTES
from slotwise.openstack.placement.api import routes as placement
from tests.support.memory import GPU, ask, gpus, host
from tests.support.placement import ident
from tests.support.processes import User, eventually

PUBLIC = {"GET /healthz", "GET /readyz", "GET /openapi.json", "GET /placement/"}
# Open to any member, for they show the fleet. Tests below check what each leaves out.
FLEET = {"GET /v1/hosts", "GET /v1/hosts/{name}", "GET /v1/devices", "GET /v1/hosts/{name}/holders"}
FLEET |= {
    "GET /v1/quotas",
    "GET /v1/default-quota",
    "GET /v1/allowances",
    "GET /v1/fabric",
    "GET /v1/fabric/domains",
    "GET /v1/profiles",
    "GET /v1/usage",
    "GET /v1/windows",
    "GET /v1/devices.harvesterhci.io.vgpudevice",
    "GET /v1/harvester/cluster/local",
    "POST /v1/harvester/request",
}
ROUTES = sorted(
    {f"{route.method} {route.path}" for route in ALL_ROUTES}
    | {f"{route.method} /placement{route.path}" for route in placement.ROUTES}
)
ONE = ask(g=GPU)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Project `ours` holds a claim named `a` on host `a`."""
    owner = User(tmp_path_factory.mktemp("access"))
    with owner.serving(), Client(owner.url, token=owner.token, project="ours") as admin:
        admin.report(host("a", *gpus(2)))
        admin.claim("a", ONE)
        owner.admin, owner.secrets = admin, {"missing": None, "admin": owner.token}
        for name, role, bound in (
            ("revoked", "admin", {}),
            ("expired", "admin", {"expires_in": 1}),
            ("theirs", "member", {"project": "theirs"}),
            ("agent-b", "agent", {"host": "b"}),
            ("join-b", "join", {"host": "b"}),
            ("agent-a", "agent", {"host": "a"}),
            ("reader", "reader", {}),
        ):
            owner.secrets[name.replace("-", " of ")] = admin.create_token(name, role, **bound)
        admin.revoke_token("revoked")
        with httpx.Client(base_url=owner.url, trust_env=False) as owner.http:
            eventually(lambda: status(owner, "expired", "GET /v1/hosts") == 401)
            yield owner


def status(site, who, route):
    method, path = route.split()
    secret = site.secrets[who]
    headers = {"Authorization": f"Bearer {secret}", "X-Auth-Token": secret} if secret else {}
    return site.http.request(
        method,
        re.sub(r"\{\w+\}", "a", path.replace("{uuid}", ident("a"))),
        params={"project": "ours"} if who == "theirs" and route not in FLEET else {},
        json={} if method in ("PUT", "POST", "PATCH") else None,
        headers=headers | {"OpenStack-API-Version": "placement latest"},
    ).status_code


def admitted(site, who, refusal):
    return {route for route in ROUTES if status(site, who, route) != refusal}


@pytest.mark.parametrize("who", ["missing", "revoked", "expired"])
def test_without_a_good_token_only_public_routes_answer(site, who):
    assert admitted(site, who, 401) == PUBLIC


def test_another_projects_token_reaches_only_the_fleet(site):
    assert admitted(site, "theirs", 403) == PUBLIC | FLEET


@pytest.mark.parametrize("who", ["agent of b", "join of b"])
def test_another_hosts_token_reaches_nothing(site, who):
    assert admitted(site, who, 403) == PUBLIC


def test_an_agent_speaks_only_of_its_host(site):
    agent_routes = {
        "GET /v1/hosts/{name}",
        "PUT /v1/hosts/{name}",
        "GET /v1/hosts/{name}/orders",
        "PUT /v1/hosts/{name}/progress",
        "PUT /v1/hosts/{name}/faults",
        "DELETE /v1/hosts/{name}/faults",
        "GET /v1/hosts/{name}/replica",
        "DELETE /v1/hosts/{name}/replica",
    }
    assert admitted(site, "agent of a", 403) == PUBLIC | agent_routes


def test_a_reader_changes_nothing(site):
    reads = {route for route in ROUTES if route.startswith("GET")} - {
        "GET /v1/tokens",
        "GET /v1/restore",
        "GET /v1/hosts/{name}/orders",
        "GET /v1/hosts/{name}/replica",
    }
    assert admitted(site, "reader", 403) == reads | {
        "POST /v1/claims/{name}/domain",
        "POST /v1/capacity",
        "POST /v1/plan",
        "POST /v1/fixes",
        "POST /v1/batch/fixes",
        "POST /v1/harvester/request",
    }


def test_a_member_learns_nothing_of_other_projects(site):
    with Client(site.url, token=site.secrets["theirs"]) as member:
        with pytest.raises(NotFound):
            member.get_claim("a")
        assert member.claim("a", ONE).project == "theirs"
        with pytest.raises(NoFit) as refusal:
            member.claim("more", ONE)
        seen = [
            list(member.claims(all_projects=True)),
            list(member.claims(host="a")),
            list(member.devices()),
            list(member.events()),
            list(member.quotas()),
            member.fixes(ONE),
            member.usage(by=["claim"]),
            member.holders("a", at=datetime.now(UTC)),
        ]
        assert all("'theirs'" in repr(item) for item in seen)
        assert not re.search(rf"\bours|{site.admin.get_claim('a').uuid}", repr((seen, refusal.value.problem)))
        with pytest.raises(Forbidden, match="needs admin"):
            member.cordon("a")
        with pytest.raises(Forbidden, match="priority up to 0"):
            member.claim("urgent", ONE | {"priority": 1})
        member.release("a")


def test_only_an_admin_hears_of_tokens(site):
    def kinds(who):
        with Client(site.url, token=site.secrets[who]) as client:
            return {event.kind for event in client.events()}

    assert kinds("admin") - kinds("reader") == {"token.created", "token.revoked"}


def test_a_secret_is_neither_stored_nor_logged(site):
    kept = b"".join(path.read_bytes() for path in (*site.state.glob("ledger.db*"), site.home / "serve.log"))
    assert b"agent-b" in kept
    assert not any(secret.encode() in kept for secret in site.secrets.values() if secret)


@pytest.mark.slow
def test_tokens_at_the_shell(site):
    secret = site.run(
        "tokens", "create", "ci", "--role", "member", "--project", "lab", "--expires-in", "12h"
    ).strip()
    assert re.search(r"ci +member +lab", site.run("tokens"))
    site.run("tokens", "create", "loose", "--role", "member", expect=2)
    site.run("tokens", "create", "ci", "--role", "admin", expect=1)
    site.run("tokens", "revoke", "ci")
    with pytest.raises(Unauthorized), Client(site.url, token=secret) as client:
        list(client.hosts())
