"""Idempotency keys and ETags: no copy of a request takes effect late."""

import asyncio
import json
from functools import partial
from uuid import uuid4

import httpx
import pytest

from slotwise import Changed, Client, NotFound, WrongUuid
from slotwise.api.routes import ROUTES
from slotwise.model import limits
from slotwise.model.access import digest_of
from slotwise.server.write_path import Ledger
from slotwise.store.uptime import UptimeMark
from tests.server.load.services import native_api
from tests.support.ledgers import running
from tests.support.memory import GPU, NOW, ask, gpus, host

ONE = ask(g=GPU)
POOL = "/v1/claims/pool"
BUSY = {"id": "busy", "offers": [{"class": "FPGA", "occupied": [0]}]}
THE_WINDOW = "the window's uuid, which the server chooses"

# Each write, in an order in which all succeed.
WRITES = [
    ("PUT", "/v1/hosts/{name}", "new", host("new", *gpus(2), BUSY)),
    ("PATCH", "/v1/hosts/{name}/labels", "new", {"attributes": {"rack": "r1"}}),
    ("POST", "/v1/hosts/{name}/adoption", "new", {"name": "found"}),
    ("PUT", "/v1/claims/{name}", "pool", ONE | {"lease": 600, "hosts": {"where": {"host": ["h", "new"]}}}),
    ("POST", "/v1/claims/{name}/renewal", "pool", None),
    ("PUT", "/v1/claims/{name}/end", "pool", {"until": "+2h"}),
    ("POST", "/v1/claims/{name}/move", "pool", {}),
    ("DELETE", "/v1/claims/{name}/move", "pool", None),
    ("POST", "/v1/claims/{name}/move", "pool", {}),
    ("POST", "/v1/claims/{name}/move/confirmation", "pool", None),
    ("POST", "/v1/claims/{name}/replacement", "pool", {"replica_ids": [1]}),
    ("PATCH", "/v1/claims/{name}", "pool", {"replicas": 2}),
    ("PATCH", "/v1/claims/{name}/labels", "pool", {"labels": {"team": "vision"}}),
    ("DELETE", "/v1/claims/{name}", "pool", None),
    ("POST", "/v1/batch", "", {"claims": {"pool": ONE}, "release": ["found"]}),
    ("PUT", "/v1/reservations/{name}", "demo", {"request": ONE, "from": "+1h", "until": "+2h"}),
    ("DELETE", "/v1/reservations/{name}", "demo", None),
    ("POST", "/v1/windows", "", {"hosts": ["h"], "from": "+1h", "until": "+2h"}),
    ("DELETE", "/v1/windows/{name}", THE_WINDOW, None),
    ("PUT", "/v1/hosts/{name}/dedication", "h", {"projects": ["lab"]}),
    ("DELETE", "/v1/hosts/{name}/dedication", "h", None),
    ("PUT", "/v1/hosts/{name}/cordon", "h", {}),
    ("DELETE", "/v1/hosts/{name}/cordon", "h", None),
    ("PUT", "/v1/hosts/{name}/faults", "h", {"device": "gpu0", "description": "too hot"}),
    ("DELETE", "/v1/hosts/{name}/faults?device=gpu0", "h", None),
    ("DELETE", "/v1/hosts/{name}/missing", "h", None),
    ("POST", "/v1/hosts/{name}/drain", "h", {}),
    ("POST", "/v1/drain", "", {"hosts": ["new"]}),
    ("DELETE", "/v1/claims/{name}", "pool", None),
    ("DELETE", "/v1/hosts/{name}", "new", None),
    ("PUT", "/v1/quotas/{name}", "lab", {"limits": {"PGPU": 1}}),
    ("DELETE", "/v1/quotas/{name}", "lab", None),
    ("PUT", "/v1/default-quota", "", {"limits": {"PGPU": 1}, "max_duration": "7d"}),
    ("DELETE", "/v1/default-quota", "", None),
    ("PUT", "/v1/allowances/{name}", "lab", {"vlans": "7"}),
    ("DELETE", "/v1/allowances/{name}", "lab", None),
    ("PUT", "/v1/fabric", "", {"levels": ["spine", "leaf"]}),
    ("POST", "/v1/fabric/import", "", {"text": "host,rack\nh,r1"}),
    ("PUT", "/v1/profiles/{name}", "one", ONE),
    ("DELETE", "/v1/profiles/{name}", "one", None),
    ("PUT", "/v1/tokens/{name}", "guest", {"role": "reader", "digest": digest_of("guest")}),
    ("DELETE", "/v1/tokens/{name}", "guest", None),
    ("POST", "/v1/restore/confirmation", "", None),
]
NEED_AN_AGENT_OR_A_PEER = {
    ("PUT", "/v1/hosts/{name}/progress"),
    ("PUT", "/v1/hosts/{name}/enrolment"),
    ("DELETE", "/v1/hosts/{name}/replica"),
    ("POST", "/v1/hosts/{name}/quarantine/end"),
    ("POST", "/v1/placement"),
}


@pytest.fixture
def play(store, location):
    def run(scenario):
        async def serving():
            async with running(store, host("h", *gpus(8))) as ledger, native_api(ledger, location) as http:
                await scenario(http, ledger)

        asyncio.run(serving())

    return run


def key(text):
    return {"Idempotency-Key": text}


def test_no_repeat_of_any_write_changes_anything(play):
    assert {(route.method, route.path) for route in ROUTES if route.is_write} == {
        *((method, path.partition("?")[0]) for method, path, _, _ in WRITES),
        *NEED_AN_AGENT_OR_A_PEER,
    }

    async def scenario(http, ledger):
        windows = []

        def send(number):
            method, path, name, body = WRITES[number]
            windows.extend(ledger.fleet.windows)
            name = windows[0] if name == THE_WINDOW else name
            return http.request(method, path.format(name=name), json=body, headers=key(str(number)))

        for number in range(len(WRITES)):
            first, version = await send(number), ledger.version
            again = await send(number)
            assert first.is_success and again.is_success, (WRITES[number], first.text, again.text)
            assert again.content == first.content
            for earlier in range(number):
                assert (await send(earlier)).status_code in (200, 204, 404)
            assert ledger.version == version, WRITES[number]

    play(scenario)


def test_a_refusal_is_final_and_outlasts_the_server(play):
    async def refused(http, _):
        await http.put("/v1/claims/all", json=ONE | {"replicas": 8})
        assert (await http.put(POOL, json=ONE, headers=key("k"))).json()["code"] == "no_fit"
        await http.delete("/v1/claims/all")

    async def repeated(http, _):
        problem = (await http.put(POOL, json=ONE, headers=key("k"))).json()
        assert problem["code"] == "no_fit" and problem["shortfalls"]
        assert (await http.put(POOL, json=ONE, headers=key("other"))).status_code == 201

    play(refused)
    play(repeated)


def test_a_repeat_shows_only_its_own_claim_whatever_became_of_its_profile(play):
    async def scenario(http, _):
        async def claim(text):
            return (await http.put(POOL, json={"profile": "one"}, headers=key(text))).status_code

        assert await claim("early") == 404
        await http.put("/v1/profiles/one", json=ONE)
        assert [await claim(text) for text in ("early", "first", "second")] == [404, 201, 200]
        await http.delete("/v1/profiles/one")
        assert await claim("first") == 200
        await http.delete(POOL)
        await http.put(POOL, json=ONE | {"replicas": 2})
        assert [await claim(text) for text in ("first", "second")] == [404, 404]

    play(scenario)


@pytest.mark.parametrize("size", [4, 8])
def test_a_batch_that_was_given_up_cannot_follow_a_later_one(client, monkeypatch, size):
    client.report(host("h", *gpus(8)))
    client.claim("pool", ONE | {"replicas": 4})
    held = []

    def holding_writes(http, request, **options):
        if request.method == "GET":
            return send(http, request, **options)
        held.append(partial(send, http, request))
        raise KeyboardInterrupt

    send = httpx.Client.send
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(httpx.Client, "send", holding_writes)
        client.commit({"pool": ONE})
    client.commit({"pool": ONE | {"replicas": size}})
    assert held[0]().json()["code"] == "changed"
    assert len(client.get_claim("pool").replicas) == size


def test_copies_in_one_batch_are_decided_once(play):
    async def scenario(http, _):
        await http.put(POOL, json=ONE)
        copies = await asyncio.gather(*(http.delete(POOL, headers=key("k")) for _ in range(5)))
        assert [copy.status_code for copy in copies] == [204] * 5

    play(scenario)


def test_a_key_names_one_request_of_one_caller(play):
    async def scenario(http, _):
        await http.put(POOL, json=ONE, headers=key("k"))
        for path, body in ((POOL, ONE | {"replicas": 2}), (f"{POOL}2", ONE), (f"{POOL}?project=lab", ONE)):
            assert (await http.put(path, json=body, headers=key("k"))).json()["code"] == "key_reused"
        await http.put("/v1/tokens/lab", json={"role": "member", "project": "lab", "digest": digest_of("s")})
        theirs = await http.put(POOL, json=ONE, headers=key("k") | {"Authorization": "Bearer s"})
        assert theirs.status_code == 201
        for bad in ("", "k" * 256):
            assert (await http.delete(POOL, headers=key(bad))).status_code == 400

    play(scenario)


def test_a_receipt_lasts_for_a_day_of_service(play, store):
    async def claim(http, _):
        statuses.append((await http.put(POOL, json=ONE, headers=key("k"))).status_code)
        await http.delete(POOL)

    statuses = []
    for served in (0, limits.RECEIPT_SECONDS, limits.RECEIPT_SECONDS + 1):
        store.record_uptime(UptimeMark(served, NOW), 10**9)
        play(claim)
    assert statuses == [201, 404, 201]


@pytest.mark.parametrize("sizes", [(6,), (6, 4), (4,)])
def test_a_resize_that_was_given_up_cannot_follow_later_ones(play, store, sizes):
    async def scenario(http, _):
        latest = first = await http.put(POOL, json=ONE | {"replicas": 4})
        assert first.headers["etag"] == json.dumps(first.json()["etag"])
        for size in sizes:
            latest = await http.patch(
                POOL, json={"replicas": size}, headers={"If-Match": latest.headers["etag"]}
            )
        stale = {"If-Match": first.headers["etag"]}
        assert (await http.patch(POOL, json={"replicas": 1}, headers=stale)).json()["code"] == "changed"
        assert (await http.delete(POOL, headers=stale)).status_code == 412
        assert (await http.get(POOL)).json() == latest.json()
        assert Ledger(store).fleet.claims["default", "pool"].etag == latest.json()["etag"]
        assert (await http.delete(POOL, headers={"If-Match": first.json()["uuid"]})).status_code == 204

    play(scenario)


def test_the_client_repeats_a_release_whose_answer_was_lost(client, monkeypatch):
    client.report(host("h", *gpus(2)))
    client.claim("job", ONE)
    send, deletes = httpx.Client.send, []

    def losing_an_answer(http, request, **options):
        response = send(http, request, **options)
        if request.method == "DELETE":
            deletes.append(request)
            if len(deletes) == 1:
                client.claim("job", ONE)
                raise httpx.ReadTimeout("timed out")
        return response

    monkeypatch.setattr(httpx.Client, "send", losing_an_answer)
    client.release("job")
    first, second = (request.headers for request in deletes)
    assert first["idempotency-key"] == second["idempotency-key"] and first["if-match"].endswith('.1"')
    assert client.get_claim("job").state == "granted"


def test_the_client_names_the_latest_etag_unless_it_is_given_one(client, monkeypatch):
    client.report(host("h", *gpus(4)))
    old = client.claim("job", ONE)
    client.resize("job", 2, etag=old.etag)
    with pytest.raises(Changed):
        client.resize("job", 1, etag=old.etag)
    with pytest.raises(WrongUuid):
        client.release("job", uuid=uuid4())
    stale, get_claim = [old], Client.get_claim
    monkeypatch.setattr(Client, "get_claim", lambda *given: stale.pop() if stale else get_claim(*given))
    assert len(client.resize("job", 3).replicas) == 3 and not stale
    client.release("job", uuid=old.uuid)
    with pytest.raises(NotFound):
        client.release("job")
