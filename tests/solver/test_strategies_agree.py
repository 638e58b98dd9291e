"""Counting and the greedy pass must agree with the search, which they only stand in for."""

import random
from collections import Counter
from contextlib import suppress

import pytest

from benchmarks import fleets
from slotwise import NoFit
from slotwise.model.requests import variants_of
from slotwise.scheduler import decisions
from slotwise.scheduler.demand_building import GangRequest
from slotwise.solver import search
from slotwise.solver.budget import Budget
from slotwise.solver.compiled_request import CompiledRequest
from slotwise.solver.counting import count_replicas
from slotwise.solver.greedy import pick_greedily
from slotwise.solver.host_problem import HostProblem
from slotwise.state.cost_model import NEUTRAL_COSTS
from tests.scheduler.test_exactness import play
from tests.support.generators import host_with_few_switches, random_host, random_request, request_with_ratio
from tests.support.memory import GPU, MIG, VF, Memory, as_request, ask, device, gpus, host, vgpu

STEPS = 10**8


def count_by_search(state, request):
    most = HostProblem(state, [CompiledRequest(request, state)], NEUTRAL_COSTS, Budget(STEPS)).count_replicas(
        0, 2**62
    )
    assert most.is_exact
    return most.replicas


def one_replica(document):
    return variants_of(as_request(document))[0]


@pytest.mark.slow
def test_counting_and_the_greedy_pass_agree_with_the_search_on_random_hosts():
    outcomes = Counter()
    for seed in range(250):
        memory = Memory(random_host(rng := random.Random(seed), "h0"))
        for _ in range(8):
            document, state = random_request(rng), memory.fleet.hosts["h0"]
            request = one_replica(document)
            most = count_by_search(state, request)
            if not state.has_blocked_units and (
                counts := count_replicas([state], CompiledRequest(request, state), Budget(STEPS))
            ):
                assert counts == [most], seed
                outcomes["counted"] += most > 0
            if pick_greedily(state, CompiledRequest(request, state), NEUTRAL_COSTS, Budget(STEPS)):
                assert most, seed
                outcomes["taken"] += 1
            with suppress(NoFit):
                memory.claim(document | {"replicas": 1})
    assert min(outcomes["counted"], outcomes["taken"]) > 50


def test_hosts_of_one_shape_are_counted_together_as_each_would_be_alone():
    memory, rng = Memory(), random.Random(1)
    memory.fleet.apply(fleets.records(16, 0.5))
    states = list(memory.fleet.hosts.walk(memory.fleet.hosts.all_hosts))
    assert len({state.shape for state in states}) == len(fleets.CARDS)
    any_type = {"class": "VGPU", "count": 2}
    others = [
        ask(fleets.NUMA, g=any_type),
        ask({"distinct": "device"}, g=any_type | {"count": 3}),
        ask({"distinct": "device"}, g=GPU, n=VF | {"count": 2}),
        ask({"same": "type"}, g=any_type),
        ask({"distinct": "pcie_switch"}, g=GPU | {"count": 2}),
        ask({"distinct": "device"}, fleets.NUMA, g=vgpu("12Q", 2)),
    ]
    for document in [*others, *(fleets.request(rng) for _ in range(12))]:
        assert memory.capacity(document) == sum(
            count_by_search(state, one_replica(document)) for state in states
        )


@pytest.mark.parametrize("attribute", ["numa", "nvlink_island"])
@pytest.mark.parametrize("some_have_it", [False, True])
def test_hosts_that_lack_the_attribute_of_a_rule_cost_no_steps(attribute, some_have_it):
    plain = [host(f"h{i}", device("a", GPU), device("b", GPU)) for i in range(100)]
    known = host("the-last", *(device(name, GPU, numa=0, nvlink_island=0) for name in "ab"))
    memory = Memory(*plain, *[known] * some_have_it)
    request = as_request(ask({"same": attribute, "strength": "preferred"}, g=GPU | {"count": 2}))
    (grant,) = decisions.place(memory.fleet.hosts, [GangRequest(request)], steps=1000)
    assert (grant.placements[0].host, len(grant.relaxed_rules)) == (
        ("the-last", 0) if some_have_it else ("h0", 1)
    )


def test_hosts_too_small_for_a_gang_on_one_host_cost_no_steps():
    memory = Memory(*(host(f"h{i}", *gpus(2)) for i in range(100)), host("the-last", *gpus(3)))
    request = as_request(ask(g=GPU) | {"replicas": 3, "hosts": {"rules": [{"same": "host"}]}})
    (grant,) = decisions.place(memory.fleet.hosts, [GangRequest(request)], steps=1000)
    assert [placement.host for placement in grant.placements] == ["the-last"] * 3


def test_larger_units_count_where_the_smallest_is_barred():
    offers = [MIG[0] | {"barred": "the driver refuses it"}, *MIG[1:]]
    memory = Memory(host("a", device("gpu", *MIG)), host("b", device("gpu", *offers)))
    assert memory.capacity(ask(g={"class": "VGPU"})) == 7 + 3


def test_hosts_are_told_apart_by_an_attribute_that_their_shape_leaves_out():
    def with_fans(name, *fans):
        return host(name, *(device(f"gpu{i}", GPU, fan=fan, pcie_switch=name) for i, fan in enumerate(fans)))

    memory = Memory(with_fans("a", "x", "x"), with_fans("b", "x", "y"), with_fans("c", "y", "y"))
    assert memory.capacity(ask({"same": "fan"}, g=GPU | {"count": 2})) == 2
    assert memory.capacity(ask(g=GPU | {"where": {"fan": "x"}})) == 3
    assert memory.capacity(ask(g=GPU | {"where": {"pcie_switch": "b"}})) == 2


@pytest.mark.parametrize(
    ("make_host", "make_request"),
    [(random_host, random_request), (host_with_few_switches, request_with_ratio)],
)
def test_replicas_that_are_dealt_out_agree_with_the_oracle(monkeypatch, make_host, make_request):
    dealt, deal_out = [], search.ReplicaSearch._deal_out
    monkeypatch.setattr(search, "_FEWEST_DEALT_OUT", 1)
    monkeypatch.setattr(
        search.ReplicaSearch, "_deal_out", lambda *args: dealt.append(deal_out(*args)) or dealt[-1]
    )
    for seed in range(12):
        list(play(seed, make_host, make_request))
    assert any(dealt)


@pytest.mark.parametrize("rule", [{"same": "pcie_switch"}, {"paired": "pcie_switch", "needs": ["g", "n"]}])
def test_a_gang_on_one_large_host_takes_steps_in_proportion_to_its_size(rule):
    def steps_for(replicas):
        kinds = [
            (f"{name}{i}", offer, i // 2)
            for name, offer in (("g", GPU), ("n", VF))
            for i in range(2 * replicas)
        ]
        state = Memory(
            host("h", *(device(name, offer, pcie_switch=switch) for name, offer, switch in kinds))
        ).fleet.hosts["h"]
        budget, compiled = Budget(STEPS), CompiledRequest(one_replica(ask(rule, g=GPU, n=VF)), state)
        assert len(HostProblem(state, [compiled], NEUTRAL_COSTS, budget).place([replicas])) == replicas
        return STEPS - budget.steps_left

    assert steps_for(256) < 15 * steps_for(26)
