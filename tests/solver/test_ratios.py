"""`paired` with a ratio, on hosts too large for the oracle, and with needs that are split into parts."""

import itertools
import os
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from slotwise.model.requests import split_need, variants_of
from slotwise.scheduler import decisions
from slotwise.scheduler.demand_building import GangRequest
from slotwise.solver.budget import Budget
from slotwise.solver.compiled_request import CompiledRequest
from slotwise.solver.counting import count_replicas
from slotwise.solver.greedy import pick_greedily
from slotwise.solver.host_problem import HostProblem
from slotwise.solver.host_solver import HostSolver
from slotwise.state.cost_model import NEUTRAL_COSTS
from tests.support.memory import GPU, VF, Memory, as_request, ask, device, host, picked

SEEDS = int(os.environ.get("SEEDS", "200"))
STEPS = 10**7


def switched_host(name, gpus_and_vfs_by_switch, vfs_per_nic=1):
    """Half of its switches are on each NUMA node. The second character of a device's id is its switch."""
    devices = []
    for switch, (gpus, vfs) in enumerate(gpus_and_vfs_by_switch):
        place = {"numa": 2 * switch // len(gpus_and_vfs_by_switch), "pcie_switch": switch}
        devices += (device(f"g{switch}-{n}", GPU, **place) for n in range(gpus))
        devices += (
            device(f"n{switch}-{n}", VF | {"count": min(vfs_per_nic, vfs - n)}, **place)
            for n in range(0, vfs, vfs_per_nic)
        )
    return host(name, *devices)


def in_ratio(ratio, bundles, *rules, **settings):
    rule = {"paired": "pcie_switch", "needs": ["g", "n"], "ratio": list(ratio), **settings}
    return ask(rule, *rules, g=GPU | {"count": bundles * ratio[0]}, n=VF | {"count": bundles * ratio[1]})


def keeps_ratio(ratio, device_ids):
    gpus, vfs = ([name[1] for name in device_ids if name[0] == letter] for letter in "gn")
    return sorted(gpus * ratio[1]) == sorted(vfs * ratio[0])


def random_parts(rng, need, switches):
    """A need in parts, most of which are pinned to one switch."""
    cuts = sorted({0, need.count, *rng.choices(range(need.count), k=2)})
    return [
        replace(
            need,
            count=end - start,
            where={"pcie_switch": tuple(rng.sample(switches, rng.choice([1, 1, 1, 2])))},
        )
        for start, end in itertools.pairwise(cuts)
    ]


def most_replicas(supply, request, ratio):
    """Count by trying every way to deal each need's units out to the switches."""
    same_rules = [rule for rule in request.rules if rule.same]
    ways = set()
    for dealt in itertools.product(
        *(
            itertools.combinations_with_replacement(need.where.get("pcie_switch", "0123"), need.count)
            for need in request.needs.values()
        )
    ):
        units = [name[0] + switch for name, at in zip(request.needs, dealt, strict=True) for switch in at]
        if keeps_ratio(ratio, units) and not (same_rules and len({int(unit[1]) // 2 for unit in units}) > 1):
            ways.add(tuple(units.count(f"{letter}{switch}") for switch in range(4) for letter in "gn"))
    states, replicas = {tuple(itertools.chain(*supply))}, -1
    while states:
        after = (
            [free - taken for free, taken in zip(state, way, strict=True)] for state in states for way in ways
        )
        states, replicas = {tuple(left) for left in after if min(left) >= 0}, replicas + 1
    return replicas


def test_every_strategy_agrees_with_a_plain_count_when_needs_are_split():
    outcomes = Counter()
    for seed in range(SEEDS):
        rng = random.Random(seed)
        ratio = rng.choice([(1, 1), (1, 2), (2, 1), (1, 3), (2, 3)])
        supply = [(rng.randint(0, 4), rng.randint(0, 6)) for _ in range(4)]
        state = Memory(switched_host("h", supply, rng.choice([1, 4]))).fleet.hosts["h"]
        rules = rng.choice([[], [], [{"same": "numa"}], [{"same": "numa", "needs": [rng.choice("gn")]}]])
        (request,) = variants_of(as_request(in_ratio(ratio, rng.randint(1, 2), *rules)))
        for name in rng.choice(["", "g", "g", "n", "n", "gn"]):
            request = split_need(request, name, random_parts(rng, request.needs[name], "0123"))
        most, compiled = most_replicas(supply, request, ratio), CompiledRequest(request, state)

        problem = HostProblem(state, [compiled], NEUTRAL_COSTS, Budget(STEPS))
        assert problem.count_replicas(0, 100) == (most, True), seed
        counts = count_replicas([state], compiled, Budget(STEPS))
        assert counts in (None, [most]), seed
        assert not pick_greedily(state, compiled, NEUTRAL_COSTS, Budget(STEPS), most + 1), seed
        if most:
            greedy_picks = pick_greedily(state, compiled, NEUTRAL_COSTS, Budget(STEPS), most) or []
            for picks in (*problem.place([most]), *greedy_picks):
                units = [state.devices[pick.origin[0]].provider.device for pick in picks for _ in pick.slots]
                assert keeps_ratio(ratio, units), seed
                assert Counter(pick.need for pick in picks for _ in pick.slots) == {
                    name: need.count for name, need in request.needs.items()
                }
            if len(request.needs) > 2:
                outcomes.update(searched=1, counted=bool(counts), taken=bool(greedy_picks))
    assert min(outcomes[way] for way in ("searched", "counted", "taken")) >= 3


@pytest.mark.parametrize(("ratio", "switches"), [((1, 4), 8), ((2, 1), 4)])
@pytest.mark.parametrize("rules", [[], [{"same": "numa"}], [{"same": "numa", "needs": ["g"]}]])
def test_partly_used_hosts_are_counted_together_and_served_without_a_search(ratio, switches, rules):
    rng, memory, expected = random.Random(1), Memory(), 0
    for number in range(12):
        memory.report(document := switched_host(f"h{number}", [ratio] * switches))
        used = [card["id"] for card in rng.sample(document["devices"], 2)]
        needs = {
            f"u{n}": (GPU if name[0] == "g" else VF) | {"where": {"device": name}}
            for n, name in enumerate(used)
        }
        memory.claim(ask(**needs) | {"hosts": {"where": {"host": f"h{number}"}}})
        whole = [switch for switch in range(switches) if str(switch) not in {name[1] for name in used}]
        expected += sum(
            count // 2 for count in Counter(2 * s // switches if rules else 0 for s in whole).values()
        )
    document, index = in_ratio(ratio, 2, *rules), memory.fleet.hosts
    solver = HostSolver(variants_of(as_request(document)), NEUTRAL_COSTS, Budget(1000))
    assert sum(solver.replica_subtotals(index.walk(index.all_hosts), 100)) == expected
    gang = document | {"replicas": expected}
    assert decisions.place(index, [GangRequest(as_request(gang))], steps=5000 * expected)
    for replica in memory.claim(gang)["replicas"]:
        assert keeps_ratio(ratio, [unit["device"] for unit in replica["assignments"]])


@pytest.mark.parametrize(("bundles", "replicas"), [(8, 0), (7, 1), (3, 2), (1, 7)])
def test_the_search_is_quick_on_eight_switches_of_which_one_lacks_a_nic(bundles, replicas):
    state = Memory(switched_host("h", [(1, 5)] * 7 + [(1, 3)])).fleet.hosts["h"]
    (request,) = variants_of(as_request(in_ratio((1, 4), bundles)))
    problem = HostProblem(state, [CompiledRequest(request, state)], NEUTRAL_COSTS, Budget(50_000))
    assert problem.count_replicas(0, 100) == (replicas, True)


def test_an_alternative_is_taken_only_if_its_count_is_in_the_ratio():
    memory, document = Memory(switched_host("h", [(2, 4), (2, 4)])), in_ratio((1, 2), 2)
    document["needs"]["g"] = [GPU | {"count": count} for count in (4, 2, 1)]
    devices = [name for _, name in picked(memory.claim(document))]
    assert len(devices) == 2 + 4
    assert keeps_ratio((1, 2), devices)


def test_a_split_need_is_not_paired_with_itself():
    state = Memory(switched_host("h", [(1, 1), (0, 2)])).fleet.hosts["h"]
    document = in_ratio((1, 1), 1)
    document["needs"]["m"] = VF | {"count": 2}
    document["rules"].append({"paired": "pcie_switch", "needs": ["g", "m"]})
    (request,) = variants_of(as_request(document))
    request = split_need(request, "m", [replace(request.needs["m"], count=1)] * 2)
    assert HostSolver([request], NEUTRAL_COSTS, Budget(STEPS)).count_replicas(state, 1) == 0
