"""A solver that has met other hosts gives each host the answers that a new solver would."""

import random
from contextlib import suppress

from slotwise import NoFit
from slotwise.model.requests import variants_of
from slotwise.solver import host_solver
from slotwise.solver.budget import Budget
from slotwise.solver.host_problem import HostProblem
from slotwise.solver.host_solver import HostSolver
from slotwise.state.cost_model import NEUTRAL_COSTS
from tests.support.generators import chained_host, random_host, random_request
from tests.support.memory import GPU, Memory, as_request, ask, device, host


def new_solver(request):
    return HostSolver([request], NEUTRAL_COSTS, Budget.unlimited())


def answers(solver, state):
    most = solver.count_replicas(state, 4)
    return most, solver.fits(state, [2]), solver.allocate(state, (most,)) if most else None


def near_copy(rng, document, name):
    """The same host, half the time with one attribute changed that may or may not be in its shape."""
    devices = list(document["devices"])
    if rng.random() < 0.5:
        index = rng.randrange(len(devices))
        changed = {rng.choice(["pcie_switch", "iommu_group"]): rng.choice("pq7")}
        devices[index] = devices[index] | {"attributes": devices[index]["attributes"] | changed}
    return document | {"name": name, "devices": devices}


def test_what_is_remembered_of_one_host_changes_no_answer_for_another():
    fitting = 0
    for seed in range(60):
        rng = random.Random(seed)
        original = rng.choice([random_host, chained_host])(rng, "h")
        memory = Memory(*(near_copy(rng, original, f"h{number}") for number in range(5)))
        for _ in range(5):
            document = random_request(rng)
            (request,) = variants_of(as_request(document))
            shared_solver = new_solver(request)
            for state in memory.fleet.hosts.walk(memory.fleet.hosts.all_hosts):
                expected = answers(new_solver(request), state)
                assert answers(shared_solver, state) == expected, seed
                fitting += expected[0] > 0
            with suppress(NoFit):
                memory.claim(document)
    assert fitting > 200


def test_alike_hosts_are_searched_once_although_their_iommu_groups_have_other_numbers(monkeypatch):
    searched = []

    def recording_problem(state, *arguments):
        searched.append(state.name)
        return HostProblem(state, *arguments)

    monkeypatch.setattr(host_solver, "HostProblem", recording_problem)
    documents = (
        host(f"h{number}", *(device(name, GPU, iommu_group=number) for name in "ab")) for number in range(3)
    )
    hosts, solver = Memory(*documents).fleet.hosts, new_solver(as_request(ask(g=GPU)))
    assert [solver.count_replicas(state, 2) for state in hosts.in_order(hosts.all_hosts)] == [1, 1, 1]
    assert searched == ["h0"]
    for number in range(3):
        ((unit,),) = solver.allocate(state := hosts[f"h{number}"], (1,))
        assert (unit.provider, unit.footprint.iommu_group) == (state.devices[0].provider.uuid, str(number))
