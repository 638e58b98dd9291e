import html
import re
from uuid import uuid4

import pytest

from tests.console.test_sessions_and_forms import send, session
from tests.support.memory import gpus, host
from tests.support.two_spines import on_hosts, two_spines


@pytest.fixture
def admin(server, client):
    with two_spines(client), session(server) as http:
        yield http


def words(response):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", response.text)).split())


def follow(http, response, title):
    link = re.search(f'href="/console/([^"]+)">{re.escape(html.escape(title))}</a>', response.text)[1]
    return http.get(html.unescape(link))


def test_a_claims_span_is_counted_in_each_domain(client, admin):
    claim = client.claim("job", on_hosts("s0-l1-0", "s0-l1-1", "s1-l1-0", "no-leaf", "no-spine"))
    assert claim.span == {"spine": 3, "leaf": 4}
    page = follow(admin, admin.get("claim?name=job"), "Show it in the fabric")
    assert "spine 3 of 3 leaf 4 of 6 Hosts 5 of 18 Replicas 5" in words(page)
    assert set(re.findall(r'aria-label="([\w-]+): 100% in use, 1 replica of job"', page.text)) == {
        replica.host for replica in claim.replicas
    }
    assert "spine s0 2 replicas 8 hosts · 6 idle PGPU 12 of 16 free leaf l0 4 hosts · 4 idle" in words(page)
    page = follow(admin, page, "spine s1")
    assert "leaf 2 of 3 Hosts 2 of 9 Replicas 2" in words(page)
    assert "no-leaf 1 replica 100%" in words(follow(admin, page, "hosts with no leaf"))


def test_a_claim_is_drawn_by_its_own_levels(client, admin):
    request = on_hosts("s0-l1-0", "s1-l1-0")
    client.claim("job", request | {"hosts": request["hosts"] | {"compact": ["leaf"]}})
    text = words(admin.get("fabric?claim=job"))
    assert "leaf 1 of 3 Hosts 2 of 18" in text and "The fleet, by leaf 18 hosts" in text


def test_a_member_sees_only_its_own_claims_and_sets_nothing(server, client, admin):
    client.claim("theirs", on_hosts("s0-l0-0"))
    with session(server, client.create_token(str(uuid4()), "member", project="lab")) as http:
        text = words(http.get("fabric"))
        assert "17 idle" in text and not re.search("theirs|Import|Set the levels", text)
        assert http.get("fabric?project=default&claim=theirs").status_code == 403
        assert http.get("fabric?claim=theirs").status_code == 404


def test_an_admin_sets_and_clears_the_levels(client, admin):
    send(admin, "fabric", {"levels": " pod,spine  leaf"})
    assert client.fabric().levels == ("pod", "spine", "leaf")
    for typed, why in (("a a", "'a' comes twice"), ("", "Name the levels")):
        assert why in words(send(admin, "fabric", {"levels": typed}))
    assert client.fabric().levels == ("pod", "spine", "leaf")
    send(admin, "fabric", {"levels": "pod", "do": "clear"})
    assert client.fabric().levels == ()
    assert "slotwise fabric levels spine leaf" in words(admin.get("fabric"))


def test_a_domains_name_stays_text(client, admin):
    name = "<b>a&in.leaf=/ é"
    client.report(host("odd", *gpus(2), attributes={"spine": name, "leaf": "l0"}))
    page = follow(admin, admin.get("fabric"), f"spine {name}")
    assert f"spine {name} 1 host" in words(page) and "<b>a" not in page.text
    assert admin.get("fabric?in.spine=gone").status_code == 404
