"""How much of a mixed fleet each policy puts to work, under mixes of requests that are unlike each other.

Requests arrive until 120% of the GPUs have been asked for.
"""

import argparse
import random
import statistics
from contextlib import suppress

from benchmarks import fleets
from slotwise import NoFit
from tests.support.memory import GPU, MIG, Memory, ask, vgpu

HOSTS = 100
# Of a card. A MIG type counts by its slices of seven.
SHARES = {"4Q": 1 / 12, "12Q": 1 / 4, "24Q": 1 / 2} | {own["type"]: int(own["type"][0]) / 7 for own in MIG}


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


MIXES = {
    "The benchmark's requests": fleets.request,
    "Mostly 4 and 8 GPUs": training,
    "Short of cores": hungry,
    "Mostly vGPU and MIG": slices,
}


def size_of(needs):
    return needs["gpu"].get("count", 1) * SHARES.get(needs["gpu"].get("type"), 1) if "gpu" in needs else 0


def allocated(mix, policy, seed):
    memory, rng, whole = Memory(*fleets.hosts(HOSTS, seed)), random.Random(seed), HOSTS * fleets.GPUS
    asked = held = 0
    while asked < 1.2 * whole:
        request = mix(rng)
        asked += (size := size_of(request["needs"]))
        with suppress(NoFit):
            memory.claim(request | {"policy": policy})
            held += size
    return 100 * held / whole


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--policies", nargs="+", default=["pack", "spread"])
    options = parser.parse_args()
    print("| Mix | " + " | ".join(f"`{own}`, %" for own in options.policies) + " |")
    print("|---|" + "--:|" * len(options.policies))
    for name, mix in MIXES.items():
        shares = [
            statistics.mean(allocated(mix, policy, seed) for seed in options.seeds)
            for policy in options.policies
        ]
        print(f"| {name} | " + " | ".join(f"{own:.1f}" for own in shares) + " |", flush=True)


if __name__ == "__main__":
    main()
