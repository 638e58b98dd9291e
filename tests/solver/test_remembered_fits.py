"""What is remembered from one decision to the next changes neither an answer nor a count of steps."""

import random
from contextlib import suppress

import pytest
from msgspec.structs import astuple, replace

from slotwise import NoFit
from slotwise.model.requests import variants_of
from slotwise.scheduler.filters import candidate_hosts
from slotwise.solver import compiled_request, greedy, prepared_request
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.compiled_request import ExactNeed
from slotwise.solver.host_solver import HostSolver
from slotwise.state.cost_model import NEUTRAL_COSTS, CostModel
from tests.solver.test_host_solver import near_copy
from tests.support.generators import chained_host, random_host, random_request
from tests.support.memory import GPU, Memory, as_request, ask, device, gpus, host, pcpu, with_cores

_CACHES = (
    (prepared_request, "_answers_about"),
    (compiled_request, "_kept_compilation"),
    (greedy, "_device_fits"),
)


def one_replica(document):
    return variants_of(as_request(document))[0]


def outcome(state, request, cost_model=NEUTRAL_COSTS, steps=10**6):
    """The allocations of one replica, and the steps that are left."""
    solver = HostSolver([request], cost_model, budget := Budget(steps))
    try:
        return solver.count_replicas(state, 1) and solver.allocate(state, (1,)), budget.steps_left
    except OutOfBudget:
        return "out of budget", budget.steps_left


def uncached(function, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        for module, name in _CACHES:
            patch.setattr(module, name, getattr(module, name).__wrapped__)
        return function(*arguments)


def test_random_requests_get_the_same_units_for_the_same_steps():
    hits_before, ran_out = greedy._device_fits.cache_info().hits, 0
    for seed in range(25):
        rng = random.Random(seed)
        original = rng.choice([random_host, chained_host])(rng, "h")
        memory = Memory(*(near_copy(rng, original, f"h{number}") for number in range(4)))
        index, documents = memory.fleet.hosts, [random_request(rng) | {"replicas": 1} for _ in range(4)]
        for document in rng.choices(documents, k=8):
            cpus = {"cpus": {"class": "VCPU", "count": rng.randint(1, 3)}}
            request = one_replica(document | {"needs": document["needs"] | cpus})
            assert candidate_hosts(index, request) == uncached(candidate_hosts, index, request), seed
            for state in index.walk(index.all_hosts):
                question = state, request, index.forecast, rng.choice([10**6, rng.randrange(200)])
                answer = outcome(*question)
                assert answer == uncached(outcome, *question), seed
                ran_out += answer[0] == "out of budget"
            with suppress(NoFit):
                memory.claim(document)
    assert greedy._device_fits.cache_info().hits - hits_before > 200 and ran_out > 50


def test_other_amounts_of_cpus_on_other_hosts_share_one_fit():
    memory = Memory(*(host(f"h{cpus}", *gpus(4), cpus=cpus) for cpus in range(8, 16)))
    greedy._device_fits.cache_clear()
    for cpus in range(8, 16):
        request = one_replica(ask({"same": "numa"}, g=GPU, cpu={"class": "VCPU", "count": cpus}))
        ((_, taken),), _ = outcome(memory.fleet.hosts[f"h{cpus}"], request)
        assert taken.amount == cpus
    assert greedy._device_fits.cache_info().misses == 1


def test_a_fit_follows_the_worth_of_the_models():
    state = Memory(host("h", *(device(name, GPU, model=name) for name in "ab"))).fleet.hosts["h"]
    for dear, cheap in (state.devices, state.devices[::-1]):
        costs = CostModel()
        costs.worth = {dear.shape.model: 2}
        ((unit,),), _ = outcome(state, one_replica(ask(g=GPU)), costs)
        assert unit.provider == cheap.provider.uuid


def test_hosts_of_one_shape_may_name_their_switches_differently():
    def with_switches(name, *switches):
        return host(name, *(device(f"gpu{i}", GPU, pcie_switch=each) for i, each in enumerate(switches)))

    index = Memory(with_switches("a", *"pqq"), with_switches("b", *"qpp")).fleet.hosts
    request = one_replica(ask({"same": "pcie_switch"}, g=GPU | {"count": 2}))
    assert index["a"].shape is index["b"].shape
    outcome(index["a"], request, steps=50)  # This gets as far as the values to try.
    assert outcome(index["b"], request) == uncached(outcome, index["b"], request)


def test_an_exact_need_is_not_taken_for_a_plain_one():
    state = Memory(with_cores(host("h"), [2, 2])).fleet.hosts["h"]
    plain = one_replica(ask(cpu=pcpu(1)))
    exact = replace(plain, needs={"cpu": ExactNeed(*astuple(plain.needs["cpu"]))})
    assert outcome(state, plain)[0] and not outcome(state, exact)[0]


def test_a_large_request_is_not_remembered():
    state = Memory(host("h", *gpus(2))).fleet.hosts["h"]
    request = one_replica(ask(g=GPU | {"where": {"serial": [f"s{number}" * 20 for number in range(60)]}}))
    before = [getattr(module, name).cache_info() for module, name in _CACHES[:2]]
    assert outcome(state, request)[0] == 0
    assert [getattr(module, name).cache_info() for module, name in _CACHES[:2]] == before


@pytest.mark.parametrize("kind", ["paired", "same"])
def test_a_rule_may_read_an_attribute_that_the_shape_lacks(kind):
    def with_rails(name, *nic_rails):
        nics = (device(f"nic{i}", {"class": "CUSTOM_NIC"}, rail=rail) for i, rail in enumerate(nic_rails))
        return host(name, device("gpu0", GPU, rail="left"), *nics)

    index = Memory(with_rails("a", "left", "right"), with_rails("b", "right", "left")).fleet.hosts
    request = one_replica(ask({kind: "rail", "needs": ["g", "n"]}, g=GPU, n={"class": "CUSTOM_NIC"}))
    assert index["a"].shape is index["b"].shape
    for name, nic_on_the_left in (("a", "nic0"), ("b", "nic1")):
        ((_, nic),), _ = outcome(index[name], request)
        assert index[name].providers[nic.provider].device == nic_on_the_left
