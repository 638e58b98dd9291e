"""How much of a mixed fleet each policy puts to work, under mixes of requests that are unlike each other.

Requests arrive until 120% of the GPUs have been asked for.
"""

import argparse
import random
import statistics
from contextlib import ExitStack, suppress
from functools import partial
from unittest.mock import patch

from benchmarks import fleets
from slotwise import NoFit
from slotwise.scheduler.ranking import HostRanking
from slotwise.state.demand_forecast import Forecast
from tests.support.memory import GPU, MIG, Memory, ask, gpus, host, vgpu

HOSTS = 100
# Of a card. A MIG type counts by its slices of seven.
SHARES = {"4Q": 1 / 12, "12Q": 1 / 4, "24Q": 1 / 2} | {
    offer["type"]: int(offer["type"][0]) / 7 for offer in MIG
}
PERCENT = {"class": "CUSTOM_GPU_PERCENT", "count": 100}


def cores(count):
    return {"class": "VCPU", "count": max(round(count), 1)}


def training(rng):
    count = rng.choices([1, 2, 4, 8], [2, 2, 3, 3])[0]
    return ask(
        *[fleets.NUMA] * (count < 8), gpu=GPU | {"count": count}, cpu=cores(count * rng.uniform(6, 14))
    )


def hungry(rng):
    if rng.random() < 0.2:
        return ask(fleets.NUMA, cpu=cores(rng.uniform(4, 24)))
    count = rng.choice([1, 1, 2])
    return ask(fleets.NUMA, gpu=GPU | {"count": count}, cpu=cores(count * rng.choice([3, 8, 16, 28])))


def slices(rng):
    gpu = GPU if rng.random() < 0.2 else vgpu(rng.choice(list(SHARES)))
    return ask(fleets.NUMA, gpu=gpu, cpu=cores(size_of({"gpu": gpu}) * rng.uniform(4, 12)))


def percents(sizes, rng):
    return ask({"same": "device"}, gpu=PERCENT | {"count": rng.choice(sizes)})


def shared_cards(count, _seed):
    return [host(f"host-{number}", *gpus(fleets.GPUS, PERCENT)) for number in range(count)]


MIXES = {
    "The benchmark's requests": (fleets.hosts, fleets.request),
    "Mostly 4 and 8 GPUs": (fleets.hosts, training),
    "Short of cores": (fleets.hosts, hungry),
    "Mostly vGPU and MIG": (fleets.hosts, slices),
    "10 to 70% of a card": (shared_cards, partial(percents, range(10, 71))),
    "26, 34 or 51% of a card": (shared_cards, partial(percents, [26, 34, 51])),
    "15, 35, 45 or 60% of a card": (shared_cards, partial(percents, [15, 35, 45, 60])),
}


def best_fit(ranking, hosts):
    for tier in ranking._tiers_by_waste(hosts):
        yield from ranking._index.in_order(tier, ranking._fullest_first())


# The baselines are `pack` with another order of hosts, and no forecast of waste.
BASELINES = {"First fit": lambda ranking, hosts: ranking._index.in_order(hosts), "Best fit": best_fit}


def size_of(needs):
    if (gpu := needs.get("gpu")) is None:
        return 0
    return gpu.get("count", 1) * (
        0.01 if gpu["class"] == PERCENT["class"] else SHARES.get(gpu.get("type"), 1)
    )


def allocated(hosts, mix, method, seed):
    memory, rng, whole = Memory(*hosts(HOSTS, seed)), random.Random(seed), HOSTS * fleets.GPUS
    asked = held = 0
    with ExitStack() as stack:
        if method in BASELINES:
            stack.enter_context(patch.object(HostRanking, "walk", BASELINES[method]))
            stack.enter_context(patch.object(Forecast, "waste", lambda *_: 0))
        while asked < 1.2 * whole:
            request = mix(rng)
            asked += (size := size_of(request["needs"]))
            with suppress(NoFit):
                memory.claim(request | {"policy": "pack" if method in BASELINES else method})
                held += size
    return 100 * held / whole


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    seeds, methods = parser.parse_args().seeds, [*BASELINES, "pack", "spread"]
    print("| Mix | " + " | ".join(f"{method}, %" for method in methods) + " |")
    print("|---|" + "--:|" * len(methods))
    for name, mix in MIXES.items():
        shares = [statistics.mean(allocated(*mix, method, seed) for seed in seeds) for method in methods]
        print(f"| {name} | " + " | ".join(f"{share:.1f}" for share in shares) + " |", flush=True)


if __name__ == "__main__":
    main()
