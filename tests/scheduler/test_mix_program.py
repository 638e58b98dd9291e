"""The integer program must agree with backtracking, and decide what backtracking cannot."""

import random
from collections import Counter
from contextlib import suppress

import pytest

from slotwise import NoFit
from slotwise.scheduler import mix_program
from slotwise.scheduler.backtracking import BacktrackingSearch
from slotwise.scheduler.demand_building import required_demands, separate_gangs
from slotwise.scheduler.demands import all_variants
from slotwise.scheduler.host_mixes import MixProblem
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.host_solver import HostSolver
from tests.scheduler.test_exactness import SEEDS
from tests.support import generators
from tests.support.memory import GPU, MIG, VF, Memory, as_request, ask, device, gpus, host, vgpu
from tests.support.seeds import slow_after

FAMILIES = [
    (generators.random_host, generators.random_request),
    (generators.chained_host, generators.random_request),
    (generators.host_with_cores, generators.request_with_cores),
    (generators.host_with_partitions, generators.request_for_gpus),
    (generators.host_with_few_switches, generators.request_with_ratio),
    (generators.host_with_few_switches, generators.request_with_written_pairs),
]
WHOLE_CARD_SLICE = {"class": "VGPU", "type": "7g", "size": 8, "starts": [0]}
# These fill 16 cards to the last cell: 2 as 7g, 4 as 4g + 3g, 5 as 2g + 2g + 3g, and 5 as four 1g + 3g.
SLICES_ON_16_CARDS = {"1g": 20, "2g": 10, "3g": 14, "4g": 4, "7g": 2}


def problem_of(memory, requests, headroom):
    index = memory.fleet.hosts
    demands = required_demands(index, separate_gangs(list(map(as_request, requests)), "default"))
    solver = HostSolver(all_variants(demands), index.forecast, Budget.unlimited())
    return MixProblem(index, solver, demands, headroom)


def contested_problem(rng):
    """Two or three requests that each fit alone, on a few hosts."""
    memory, (make_host, make_request), requests = Memory(), rng.choice(FAMILIES), []
    for number in range(rng.randint(2, 5)):
        memory.report(make_host(rng, f"h{number}"))
    for request in (make_request(rng) for _ in range(12)):
        if len(requests) < 3 and (most := memory.capacity(request)):
            requests.append(request | {"replicas": rng.randint(1, min(most, 6))})
    headroom = {("PGPU", None): rng.randint(0, 6)} if rng.random() < 0.2 else {}
    return problem_of(memory, requests, headroom) if requests else None


def check_mixes(problem, mixes):
    placed, charged, values = Counter(), [0] * len(problem.headroom), frozenset()
    for on_host, mix in mixes:
        assert problem.solver.allocate(on_host, mix)
        assert not any(mix[column] for column in problem.rules.columns_barred_from(on_host, values))
        for bounds in problem.rules.limited_to_one(on_host).values():
            assert all(sum(mix[column] for column in bound.columns) <= 1 for bound in bounds)
        values |= problem.rules.values_taken(on_host, mix)
        for count, position, charges in zip(
            mix, problem.demand_of_column, problem.charges_of_column, strict=True
        ):
            placed[position] += count
            charged = [total + count * charge for total, charge in zip(charged, charges, strict=True)]
    assert list(placed.values()) == [demand.replicas for demand in problem.demands]
    assert all(total <= limit for total, limit in zip(charged, problem.headroom, strict=True))


@pytest.mark.parametrize("first", slow_after(1, range(0, SEEDS, 20)))
def test_the_program_agrees_with_backtracking(first):
    outcomes = set()
    for seed in range(first, first + 20):
        if problem := contested_problem(random.Random(seed)):
            mixes = mix_program.search(problem)
            assert (mixes is None) == (BacktrackingSearch(problem).search() is None), seed
            if mixes:
                check_mixes(problem, mixes)
            outcomes.add(mixes is None)
    assert outcomes == {True, False}


def mig_fleet(hosts):
    return Memory(*(host(f"h{number}", *gpus(8, *MIG, WHOLE_CARD_SLICE)) for number in range(hosts)))


def mig_pools(hosts, **more):
    return [
        ask(v=vgpu(name)) | {"replicas": count * hosts // 2 + more.get(f"more_{name}", 0)}
        for name, count in SLICES_ON_16_CARDS.items()
    ]


@pytest.mark.parametrize("hosts", slow_after(1, [4, 40]))
def test_pools_that_fill_every_cell_fit_and_one_slice_more_does_not(hosts):
    memory = mig_fleet(hosts)
    assert memory.plan(mig_pools(hosts)) is True
    assert memory.plan(mig_pools(hosts, more_1g=1)) is False


def test_written_out_pairs_are_counted_as_paired_ones_are():
    rng, memory = random.Random(1), Memory()
    for number in range(16):
        nics = (
            device(
                f"nic{i}",
                VF | {"count": 8, "occupied": list(range(rng.choice([0, 3, 7, 8])))},
                pcie_switch=i // 2,
            )
            for i in range(8)
        )
        cards = (device(f"gpu{i}", GPU, pcie_switch=i // 2) for i in range(8))
        memory.report(host(f"h{number}", *cards, *nics))
    paired = ask({"paired": "pcie_switch", "needs": ["g", "n"]}, g=GPU | {"count": 8}, n=VF | {"count": 8})
    written_out = ask(
        *({"same": "pcie_switch", "needs": [f"g{i}", f"n{i}"]} for i in range(8)),
        **{f"{name}{i}": need for i in range(8) for name, need in (("g", GPU), ("n", VF))},
    )
    fits = memory.capacity(paired)
    assert 0 < fits == memory.capacity(written_out) < 16
    with pytest.raises(NoFit):
        memory.claim(written_out | {"replicas": fits + 1})
    assert len(memory.claim(written_out | {"replicas": fits})["replicas"]) == fits


def test_large_amounts_that_only_just_fit_are_not_refused():
    amounts_on_hosts = [(621651102, 799999998), (1317148347, 1799999997), (725824252, 999999998)]
    memory = Memory(
        *(
            host(f"h{i}", resources={"CUSTOM_A": a, "CUSTOM_B": b})
            for i, (a, b) in enumerate(amounts_on_hosts)
        )
    )
    requests = [
        ask(a={"class": "CUSTOM_A", "count": a}, b={"class": "CUSTOM_B", "count": b}) | {"replicas": replicas}
        for replicas, a, b in [
            (7, 182601653, 199999999),
            (5, 152274646, 200000000),
            (6, 104173150, 200000000),
        ]
    ]
    with suppress(OutOfBudget):
        assert mix_program.search(problem_of(memory, requests, {}))
    assert memory.plan(requests) is True


def test_large_amounts_do_not_pass_a_quota_by_rounding():
    memory = Memory(
        *(host(f"h{i}", resources={"CUSTOM_A": 2 * 10**9, "CUSTOM_B": 2 * 10**9}) for i in range(6))
    )
    needs = {
        name: [{"class": "CUSTOM_A", "count": a}, {"class": "CUSTOM_B", "count": b}]
        for name, a, b in [("n0", 88198625, 54235027), ("n1", 57913390, 83248085)]
    }
    limits = {"CUSTOM_A": 496249434, "CUSTOM_B": 329201251}
    memory.limit(limits)
    memory.claim(ask(**needs) | {"replicas": 6})
    assert all(memory.fleet.usage["default"][name, None] <= limit for name, limit in limits.items())


def test_slices_that_do_not_fit_are_refused_though_they_ask_for_much_memory():
    cards = gpus(8, *MIG, WHOLE_CARD_SLICE)
    memory = Memory(*(host(f"h{number}", *cards, resources={"MEMORY_MB": 2**23}) for number in range(4)))
    pools = mig_pools(4, more_1g=1)
    for pool in pools:
        pool["needs"]["memory"] = {"class": "MEMORY_MB", "count": 65536}
    assert mix_program.search(problem_of(memory, pools, {})) is None
