"""Shapes and domains that cannot hold a request are left out unvisited, which changes no answer."""

import random

import pytest

from benchmarks import fleets
from slotwise import NoFit
from slotwise.ledger.problems import SchedulingProblem
from slotwise.ledger.scheduling import NeedsLongerSearch, make_solve
from slotwise.scheduler import decisions, domains, gang_placement
from slotwise.scheduler.demand_building import GangRequest
from slotwise.solver.budget import Budget
from slotwise.solver.host_solver import HostSolver
from tests.scheduler.test_exactness import play
from tests.solver.test_host_solver import near_copy
from tests.support import generators
from tests.support.memory import GPU, VF, Memory, as_request, ask, device, gpus, host

_APART_ON_A_NODE = ask(fleets.NUMA, {"distinct": "pcie_switch"}, g=GPU | {"count": 3})


def place(memory, document, steps=decisions.THOROUGH_STEPS):
    """The placements, or the words of the refusal."""
    try:
        return decisions.place(memory.fleet.hosts, [GangRequest(as_request(document))], steps=steps)[
            0
        ].placements
    except NoFit as refusal:
        return refusal.detail


def in_one_rack(replicas, strength="required", **needs):
    return ask(g=GPU, **needs) | {
        "replicas": replicas,
        "hosts": {"rules": [{"same": "rack", "strength": strength}]},
    }


@pytest.mark.parametrize(
    ("make_host", "make_request"),
    [
        (generators.random_host, generators.random_request),
        (generators.host_with_cores, generators.request_with_cores),
        (generators.host_with_partitions, generators.request_for_gpus),
    ],
)
def test_ruling_out_at_every_chance_agrees_with_the_oracle(monkeypatch, make_host, make_request):
    verdicts, rules_out_shape = [], gang_placement.rules_out_shape

    def recording(*arguments):
        verdicts.append(rules_out_shape(*arguments))
        return verdicts[-1]

    monkeypatch.setattr(gang_placement, "rules_out_shape", recording)
    monkeypatch.setattr(gang_placement, "_MIN_HOSTS_TO_RULE_OUT", 0)
    for seed in range(8):
        list(play(seed, make_host, make_request))
    assert verdicts


def test_the_index_knows_which_hosts_have_one_shape():
    rng = random.Random(1)
    makers = generators.random_host, generators.host_with_cores, generators.host_with_partitions
    originals = [make_host(rng, "h") for make_host in makers for _ in range(3)]
    memory = Memory()
    for number in range(120):  # Most hosts are reported again, with another shape.
        memory.report(near_copy(rng, rng.choice(originals), f"h{number % 40}"))
    index = memory.fleet.hosts
    states = list(index.walk(index.all_hosts))
    for state in states:
        alike = [other.name for other in states if other.shape is state.shape]
        assert index.hosts_shaped_like(state) == index.mask_of_names(alike)
    assert 9 < len({state.shape for state in states}) < len(states)


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_shape_that_can_never_hold_a_replica_is_not_visited(replicas):
    memory = Memory(*(host(f"h{i}", *gpus(8), attributes={"rack": f"r{i // 4}"}) for i in range(300)))
    request = _APART_ON_A_NODE | {"replicas": replicas}
    assert "on too few PCIe switches" in place(
        memory, request | {"hosts": in_one_rack(1)["hosts"]}, steps=2000
    )
    assert "on too few PCIe switches" in place(memory, request, steps=2000)
    memory.report(host("the-last", *gpus(12)))
    assert {placement.host for placement in place(memory, request, steps=3000)} == {"the-last"}


def test_a_host_that_is_busy_small_or_cordoned_does_not_rule_out_its_shape():
    memory = Memory(host("busy", *gpus(8), cpus=8))
    memory.claim(ask(g=GPU | {"count": 8}))
    memory.report(host("small", *gpus(8), cpus=1))
    memory.report(host("cordoned", *gpus(8), cpus=8))
    memory.cordon("cordoned")
    fitting = as_request(ask(fleets.NUMA, g=GPU | {"count": 4}, cpu={"class": "VCPU", "count": 8}))
    for name in ("busy", "small", "cordoned"):
        state, budget = memory.fleet.hosts[name], Budget.unlimited()
        assert not gang_placement.rules_out_shape(state, fitting, budget), name
        assert gang_placement.rules_out_shape(state, as_request(_APART_ON_A_NODE), budget), name


def test_racks_that_are_too_small_are_not_ranked():
    memory = Memory(*(host(f"h{i}", *gpus(2), attributes={"rack": f"r{i // 2}"}) for i in range(300)))
    assert "There is room for 4 replicas" in place(memory, in_one_rack(5), steps=2500)
    memory.report(host("the-last", *gpus(2), attributes={"rack": "r149"}))
    assert {each.host for each in place(memory, in_one_rack(5), steps=2500)} == {"h298", "h299", "the-last"}


def test_counting_the_domains_changes_no_placement_and_no_refusal(monkeypatch):
    for seed in range(6):
        rng = random.Random(seed)
        racks = [{"rack": f"r{rng.randrange(10)}"} if rng.random() < 0.95 else {} for _ in range(40)]
        memory = Memory(
            *(
                host(f"h{i}", *gpus(rng.randint(1, 4)), cpus=rng.randint(1, 4), attributes=rack)
                for i, rack in enumerate(racks)
            )
        )
        for _ in range(6):
            cpus = {"class": "VCPU", "count": rng.randint(1, 3)}
            request = in_one_rack(rng.randint(4, 20), rng.choice(["required", "if_known"]), cpu=cpus)
            counted = place(memory, request), memory.capacity(request)
            with monkeypatch.context() as patch:
                patch.setattr(domains.Domains, "_is_worth_counting", lambda *_: False)
                assert (place(memory, request), memory.capacity(request)) == counted, seed


def test_a_gang_too_large_for_a_brief_search_does_not_begin_one(monkeypatch):
    memory = Memory(*(host(f"h{number}", *gpus(8), device("nic", VF | {"count": 16})) for number in range(4)))
    request = as_request(ask(g=GPU | {"count": 8}, n=VF | {"count": 8}) | {"replicas": 4})
    problem = SchedulingProblem((GangRequest(request),))
    fewest_steps = decisions.steps_to_allocate(memory.fleet.hosts, problem.gangs)
    solver = HostSolver([request], memory.fleet.hosts.forecast, budget := Budget(10**6))
    solver.pick_units(memory.fleet.hosts["h0"], (1,))
    before = budget.steps_left
    solver.allocate(memory.fleet.hosts["h0"], (1,))
    assert fewest_steps == 4 * 9 * 20 <= 4 * (before - budget.steps_left)
    monkeypatch.setattr(decisions, "place", lambda *_: pytest.fail("It searched."))
    with pytest.raises(NeedsLongerSearch):
        make_solve(fewest_steps - 1)(memory.fleet, problem)
