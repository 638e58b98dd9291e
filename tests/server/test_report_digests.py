"""A report that is taken for a repeat is one that would have changed nothing."""

import asyncio
import threading
from collections import Counter

import pytest

from slotwise.ledger import hosts
from slotwise.model.access import REPEAT_HEADER
from slotwise.server.report_digests import ReportDigests
from tests.server.load.services import native_api
from tests.support.ledgers import running
from tests.support.memory import as_host, gpus, host
from tests.views.histories import History
from tests.views.server import serving

PATH, OLD, NEW = "/v1/hosts/h", host("h", *gpus(1)), host("h", *gpus(2))


def test_in_random_histories_a_repeat_would_change_nothing(monkeypatch):
    is_repeat, outcomes = ReportDigests.is_repeat, Counter()

    def checked(digests, fleet, name, digest):
        outcomes[answer := is_repeat(digests, fleet, name, digest)] += 1
        if answer and repeated:
            for forget_absent in (False, True):
                assert not hosts.report(fleet, as_host(repeated), forget_absent=forget_absent)
        return answer

    monkeypatch.setattr(ReportDigests, "is_repeat", checked)
    for seed in range(2):
        with serving() as server:
            repeated = None
            for facts in History(server, seed).looks(12, steps=5):
                for repeated in facts.reports.values():
                    path = f"/v1/hosts/{repeated['name']}"
                    status, shown = server.send("PUT", path, repeated)
                    assert status >= 400 or shown == server.get(path)
                repeated = None
    assert min(outcomes[True], outcomes[False]) > 20


def test_a_repeat_is_not_parsed_and_shows_the_host_as_it_is_now(monkeypatch):
    with serving() as server:
        server.send("PUT", "/v1/hosts/h", document := host("h", *gpus(2)))
        server.send("PUT", "/v1/claims/c", {"needs": {"gpu": {"class": "PGPU"}}})
        monkeypatch.setattr("slotwise.api.hosts.read_host", None)
        assert server.send("PUT", "/v1/hosts/h", document) == (200, server.get("/v1/hosts/h"))


def test_the_same_report_brings_back_a_host_that_was_removed_or_reported_otherwise():
    with serving() as server:
        first = server.send("PUT", "/v1/hosts/h", document := host("h", *gpus(2)))
        server.send("DELETE", "/v1/hosts/h")
        assert server.send("PUT", "/v1/hosts/h", document) == first
        server.send("PUT", "/v1/hosts/h", host("h", *gpus(1)))
        assert server.send("PUT", "/v1/hosts/h", document) == (200, first[1])


@pytest.fixture
def play(store, location):
    """Runs a scenario once `OLD` has been reported."""

    async def run(scenario):
        async with running(store) as ledger, native_api(ledger, location) as http:
            await http.put(PATH, json=OLD)
            await scenario(http, ledger)

    return lambda scenario: asyncio.run(run(scenario))


async def gpu_count(http):
    return (await http.get(PATH)).json()["classes"][0]["total"]


@pytest.mark.parametrize("headers", [{}, {REPEAT_HEADER: "true", "Idempotency-Key": "k"}])
def test_a_repeat_takes_no_lock(play, monkeypatch, headers):
    async def scenario(http, ledger):
        monkeypatch.setattr(ledger, "write", None)
        assert (await http.put(PATH, json=OLD, headers=headers)).json() == (await http.get(PATH)).json()

    play(scenario)


def test_among_several_servers_only_a_marked_repeat_does_without_the_lock(play, store, monkeypatch):
    async def scenario(http, _):
        store.is_shared, locks, locked = True, [], store.locked
        monkeypatch.setattr(store, "locked", lambda: locks.append("taken") or locked())
        assert (await http.put(PATH, json=OLD, headers={REPEAT_HEADER: "true"})).status_code == 200
        assert not locks
        assert (await http.put(PATH, json=OLD)).status_code == 200
        assert locks == ["taken"]

    play(scenario)


@pytest.mark.parametrize(("headers", "late_status"), [({}, 200), ({REPEAT_HEADER: "true"}, 412)])
def test_a_late_copy_of_a_repeat_does_not_undo_a_newer_report(play, headers, late_status):
    async def scenario(http, _):
        keyed = headers | {"Idempotency-Key": "k"}
        assert (await http.put(PATH, json=OLD, headers=keyed)).status_code == 200
        await http.put(PATH, json=NEW)
        assert (await http.put(PATH, json=OLD, headers=keyed)).status_code == late_status
        assert await gpu_count(http) == 2

    play(scenario)


@pytest.mark.parametrize(("method", "body"), [("PUT", NEW), ("DELETE", None)])
def test_a_repeat_is_not_overtaken_by_an_earlier_write_whose_commit_stalls(
    play, store, monkeypatch, method, body
):
    is_stalled, may_go_on, write = threading.Event(), threading.Event(), store.write

    def stall(*given, **named):
        is_stalled.set()
        may_go_on.wait(30)
        return write(*given, **named)

    async def scenario(http, _):
        monkeypatch.setattr(store, "write", stall)
        earlier = asyncio.create_task(http.request(method, PATH, json=body))
        await asyncio.to_thread(is_stalled.wait, 30)
        repeat = asyncio.create_task(http.put(PATH, json=OLD))
        for _ in range(100):  # It has all the turns that it would need to be answered.
            await asyncio.sleep(0)
        may_go_on.set()
        await asyncio.gather(earlier, repeat)
        assert await gpu_count(http) == 1

    play(scenario)
