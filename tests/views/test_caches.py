"""With every cache off, a history gets the very answers that it gets with them on."""

import functools
import re

import pytest

from slotwise.state.interning import InternTable
from slotwise.views import counts
from tests.views.caches import caches_in_use, caches_off
from tests.views.histories import PROJECTS, SORTS, History, need, seeds
from tests.views.server import serving

_TO_BE_FILLED = (
    "counts._device_counts",
    "placement_view._device_inventories",
    "free_entries._device_entries",
    "slot_choice.best_start",
    "subproblem_solver._first_solutions",
)
_FROM_WHAT_IFS = ("no_room", "never_fits", "out_of_service")
_VIEWS = (
    "/v1/devices",
    "/v1/hosts",
    "/v1/quotas",
    "/metrics",
    "/console/",
    "/console/hosts",
    "/console/devices",
)
# The measures of the process, a session's secret, and the ids of requests.
_NOT_OF_THE_FLEET = re.compile(
    r'^(process_|slotwise_lag).*|(csrf|page_id)(" value="|=)[\w-]+|req-[\w-]+', re.M
)


def transcript_of(seed):
    with serving() as server:
        history = History(server, 2000 + seed, with_mdev_types=True)
        for facts in history.looks(5, steps=20):
            for path in _VIEWS:
                server.get(path)
            server.get("/console/host", name=history.rng.choice(facts.hosts))
            request = {"needs": {"a": need(*history.rng.choice(SORTS), 2)}}
            server.send("POST", "/v1/capacity", request, project=history.rng.choice(PROJECTS))
            groups = {"resources1": "VGPU:1", "resources2": "VGPU:1", "group_policy": "isolate"}
            server.get("/placement/allocation_candidates", **groups, limit=50)
            for provider in server.get("/placement/resource_providers")["resource_providers"]:
                server.get(f"/placement/resource_providers/{provider['uuid']}/inventories")
            _ask_why_claims_would_wait(server, history.rng)
        server.listed("/v1/events")
    return [(*request, _NOT_OF_THE_FLEET.sub("", answer)) for *request, answer in server.transcript]


def _ask_why_claims_would_wait(server, rng):
    """With one replica more than fits, the reason turns on what is in service and in use just now."""
    for sort in rng.sample(SORTS, 2):
        request = {"needs": {"a": need(*sort)}}
        replicas = server.send("POST", "/v1/capacity", request)[1]["fits"] + 1
        assert server.accepts("PUT", "/v1/claims/probe", request | {"replicas": replicas, "queue": True})
        assert server.accepts("DELETE", "/v1/claims/probe")


@pytest.mark.slow
def test_no_cache_changes_an_answer():
    unreached, cached = {*_TO_BE_FILLED, *_FROM_WHAT_IFS}, []
    for seed in seeds(1, unreached):
        cached.append(transcript_of(seed))
        unreached -= {*caches_in_use(), *re.findall(r'"cause":\{"code":"(\w+)"', str(cached[-1]))}
    with caches_off():
        for seed, transcript in enumerate(cached):
            for with_caches, without in zip(transcript, transcript_of(seed), strict=True):
                assert with_caches == without, f"seed {seed}"


def test_new_caches_are_turned_off_or_noticed(monkeypatch):
    calls, hidden = [], [functools.cache(counts.sum_counts)]
    monkeypatch.setattr(counts, "plain", functools.cache(calls.append), raising=False)
    monkeypatch.setattr(counts, "table", InternTable(set, recent=8), raising=False)
    monkeypatch.setattr(counts, "by_hand", {}, raising=False)
    with pytest.raises(AssertionError, match="remember something") as failure, caches_off():
        counts.plain(1), counts.plain(1), hidden[0](())
        assert counts.table(()) is not counts.table(())
        counts.by_hand[1] = 1
    assert calls == [1, 1]
    assert "sum_counts" in str(failure.value) and "by_hand" in str(failure.value)
