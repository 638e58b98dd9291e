"""How many realistic batches are left undecided: pools of MIG slices and vGPUs, pairs and gangs.

Each pool asks for a share of what it could have alone. The shares of pools that compete add up to about one,
so that many batches only just fit, or only just do not.
"""

import argparse
import random
import statistics
import time
from collections import Counter

from benchmarks import fleets
from benchmarks.fleets import CARDS, NUMA, PAIRED
from slotwise import Undecided
from slotwise.scheduler.capacity import capacity
from slotwise.scheduler.decisions import THOROUGH_STEPS, try_to_place
from slotwise.scheduler.demand_building import GangRequest, required_demands
from slotwise.scheduler.quota_headroom import NO_LIMIT
from slotwise.solver.budget import Budget
from tests.support.memory import GPU, VF, as_request, ask, vgpu

BATCHES_ON_A_FLEET = 20
SIZES, FULLNESS = (4, 8, 16, 32, 64, 128), (0.1, 0.3, 0.5, 0.7)


def slices(rng, model):
    of_type = rng.choice([offer["type"] for offer in CARDS[model][0][1:]])
    needs = {"gpu": vgpu(of_type, rng.choice([1, 1, 1, 2]))}
    if rng.random() < 0.5:
        return ask(**needs)
    return ask(*[NUMA] * (rng.random() < 0.5), **needs, cpu={"class": "VCPU", "count": rng.choice([1, 2, 4])})


def pairs(rng):
    count = rng.choice([1, 2, 4])
    if rng.random() < 0.5:
        return ask(PAIRED, gpu=GPU | {"count": count}, nic=VF | {"count": count})
    needs = {f"{kind}{pair}": need for pair in range(count) for kind, need in (("gpu", GPU), ("nic", VF))}
    return ask(*({"same": "pcie_switch", "needs": [f"gpu{i}", f"nic{i}"]} for i in range(count)), **needs)


def pool(rng, kind):
    if kind in CARDS:
        return slices(rng, kind)
    return pairs(rng) if kind == "pairs" else fleets.gang(1)


def batch(rng, index):
    kinds = rng.choice(
        [["A100"], ["L40"], ["A100", "L40"], ["A100", "L40", "pairs", "gang"], ["pairs", "gang"]]
    )
    chosen = rng.choices(kinds, k=rng.randint(2, 6))
    weights, load, gangs = [rng.uniform(0.2, 1) for _ in chosen], rng.uniform(0.8, 1.4), []
    for kind, weight in zip(chosen, weights, strict=True):
        document = pool(rng, kind)
        (alone,) = required_demands(index, [GangRequest(as_request(document | {"replicas": 10_000}))])
        most = capacity(index, alone, NO_LIMIT, Budget(THOROUGH_STEPS)).fits
        rivals = [w for other, w in zip(chosen, weights, strict=True) if {kind, other} != {"A100", "L40"}]
        if replicas := min(round(most * load * weight / sum(rivals)), most):
            gangs.append(GangRequest(as_request(document | {"replicas": replicas}), gang_id=len(gangs)))
    return gangs


def seeded_batches(first_seed, count):
    """Yield each batch's seed, its hosts and its gangs."""
    index = None
    for seed in range(first_seed, first_seed + count):
        if index is None or seed % BATCHES_ON_A_FLEET == 0:
            rng = random.Random(fleet_seed := seed // BATCHES_ON_A_FLEET)
            index = fleets.fleet(rng.choice(SIZES), rng.choice(FULLNESS), fleet_seed, empty=0.1).hosts
        rng, gangs = random.Random(seed), []
        while not gangs:
            gangs = batch(rng, index)
        yield seed, index, gangs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=THOROUGH_STEPS)
    options = parser.parse_args()
    outcomes, seconds = Counter(), []
    for seed, index, gangs in seeded_batches(options.seed, options.batches):
        began = time.process_time()
        try:
            outcomes["granted" if try_to_place(index, gangs, NO_LIMIT, options.steps) else "refused"] += 1
        except Undecided:
            outcomes["undecided"] += 1
            print(f"seed {seed} is undecided", flush=True)
        seconds.append(time.process_time() - began)
    print(dict(outcomes), f"median {statistics.median(seconds):.3f} s, worst {max(seconds):.1f} s")


if __name__ == "__main__":
    main()
