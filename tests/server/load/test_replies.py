"""Large replies are bounded, and hold up no other request."""

import asyncio
import threading

import pytest

from slotwise.api import encoding
from slotwise.model import limits
from slotwise.server import claim_views
from slotwise.views import documents as fleet_views
from tests.server.load.services import native_api
from tests.support.ledgers import running
from tests.support.memory import GPU, ask, gpus, host

_PAIR = ask(g=GPU) | {"replicas": 2}
_BATCH = {"claims": dict.fromkeys("abc", _PAIR)}
_PLAN = {"requests": [_PAIR, _PAIR]}


@pytest.fixture
def with_api(store, location):
    """Runs a scenario on a fleet with three claims."""

    async def run(scenario):
        hosts = [host(f"h{number}", *gpus(4)) for number in range(3)]
        async with running(store, *hosts) as ledger, native_api(ledger, location) as http:
            (await http.post("/v1/batch", json=_BATCH)).raise_for_status()
            await scenario(http)

    return lambda scenario: asyncio.run(run(scenario))


@pytest.mark.parametrize("path", ["/v1/claims", "/v1/hosts", "/v1/devices"])
def test_pages_end_at_their_size_and_lose_nothing(with_api, monkeypatch, path):
    async def scenario(http):
        whole = (await http.get(path)).json()["items"]
        monkeypatch.setattr(limits, "PAGE_BYTES", 1)
        pages = [(await http.get(path)).json()]
        while pages[-1]["next"]:
            pages.append((await http.get(path, params={"after": pages[-1]["next"]})).json())
        assert len(whole) > 2 and [page["items"] for page in pages] == [[item] for item in whole]

    with_api(scenario)


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/v1/claims", None),
        ("GET", "/v1/claims/a/attachment", None),
        ("POST", "/v1/plan", _PLAN),
    ],
)
def test_a_large_reply_is_made_off_the_loop_and_reads_the_same(with_api, monkeypatch, method, path, body):
    threads = set()

    def watch(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *given: threads.add(threading.get_ident()) or function(*given)
        )

    async def scenario(http):
        small = await http.request(method, path, json=body)
        for module in (claim_views, encoding):
            monkeypatch.setattr(module, "FEW_ASSIGNMENTS", 1)
        watch(fleet_views, "replica_on")
        watch(encoding, "_encode_each")
        large = await http.request(method, path, json=body)
        assert (large.status_code, large.content) == (200, small.content)
        assert threads and threading.get_ident() not in threads

    with_api(scenario)


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [("GET", "/v1/claims/a", None), ("PUT", "/v1/claims/a", _PAIR), ("POST", "/v1/batch", _BATCH)],
)
def test_a_large_claim_is_described_in_turns_outside_the_write_lock(
    with_api, monkeypatch, method, path, body
):
    steps, replica_on = [], fleet_views.replica_on

    def describe(*given):
        asyncio.get_running_loop().call_soon(steps.append, "other work")  # The write thread has no loop.
        steps.append("replica")
        return replica_on(*given)

    async def scenario(http):
        small = await http.request(method, path, json=body)
        monkeypatch.setattr(claim_views, "_ASSIGNMENTS_IN_A_TURN", 1)
        monkeypatch.setattr(encoding, "FEW_ASSIGNMENTS", 1)
        monkeypatch.setattr(fleet_views, "replica_on", describe)
        large = await http.request(method, path, json=body)
        assert (large.status_code, large.content) == (200, small.content)
        assert steps[:4] == ["replica", "other work"] * 2

    with_api(scenario)


def test_a_plan_that_is_too_large_to_list_still_says_that_it_fits(with_api, monkeypatch):
    async def scenario(http):
        monkeypatch.setattr(limits, "UNITS_IN_A_PLAN", 4)
        assert len((await http.post("/v1/plan", json=_PLAN)).json()["placements"]) == 2
        monkeypatch.setattr(limits, "UNITS_IN_A_PLAN", 3)
        answer = (await http.post("/v1/plan", json=_PLAN)).json()
        assert answer["fits"] and not answer.get("placements") and "4 units are too many" in answer["detail"]

    with_api(scenario)


def test_a_batch_is_bounded_as_a_whole(with_api):
    async def scenario(http):
        claims = {f"c{number}": ask(g=GPU) | {"replicas": limits.REPLICAS} for number in range(26)}
        refusal = await http.post("/v1/batch", json={"claims": claims})
        assert refusal.status_code == 400 and "Split the batch" in refusal.json()["detail"]

    with_api(scenario)
