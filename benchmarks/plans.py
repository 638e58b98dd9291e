"""A plan of 10 pools on 1,000 hosts, each used differently, beside one claim on the same fleet."""

import random
import statistics
import time
from contextlib import suppress

from slotwise import Refused
from tests.support.memory import GPU, MIG, VF, Memory, ask, device, gpus, host, vgpu

HOSTS, POOLS, ROUNDS = 1000, 10, 15
CARDS = ([GPU], [GPU], [GPU, *MIG], [GPU, vgpu("4Q", 12), vgpu("16Q", 3)])
NUMA = {"same": "numa"}


def fleet(rng):
    memory = Memory()
    for number in range(HOSTS):
        nics = (device(f"nic{i}", VF | {"count": 8}, numa=i // 2, pcie_switch=i) for i in range(4))
        name = f"h{number}"
        memory.report(
            host(name, *gpus(8, *rng.choice(CARDS)), *nics, cpus=64, attributes={"rack": number // 20})
        )
        for _ in range(rng.randint(0, 5)):
            with suppress(Refused):
                memory.claim(machine(rng) | {"hosts": {"where": {"host": name}}})
    return memory


def machine(rng):
    cpus = {"class": "VCPU", "count": rng.choice([4, 8, 16])}
    paired = {"paired": "pcie_switch", "needs": ["g", "n"]}
    return rng.choice(
        [
            ask(NUMA, g=GPU | {"count": rng.choice([1, 2, 4])}, c=cpus),
            ask(paired, g=GPU | {"count": 2}, n=VF | {"count": 2}, c=cpus),
            ask(NUMA, g=vgpu(rng.choice(["1g", "2g", "3g", "4Q", "16Q"])), n=VF, c=cpus),
            ask(g=[vgpu("4g"), vgpu("3g")], c=cpus),
        ]
    )


def pool(rng):
    rules = rng.choice([[], [], [{"distinct": "host"}], [{"same": "rack", "strength": "preferred"}]])
    return machine(rng) | {"replicas": rng.randint(3, 20), "hosts": {"rules": rules}}


def timed(memory, plans):
    seconds, answers = [], set()
    for requests in plans:
        began = time.process_time()
        answers.add(memory.answer(requests).fits)
        seconds.append(time.process_time() - began)
    return statistics.median(seconds), max(seconds), answers


def main():
    rng = random.Random(1)
    memory = fleet(rng)
    too_many = ask(g=GPU | {"count": 8}) | {"replicas": HOSTS}
    cases = {
        "one replica": [[machine(rng)] for _ in range(ROUNDS)],
        f"{POOLS} pools": [[pool(rng) for _ in range(POOLS)] for _ in range(ROUNDS)],
        f"{POOLS} pools, one short": [
            [*(pool(rng) for _ in range(POOLS - 1)), too_many] for _ in range(ROUNDS)
        ],
    }
    print(f"{HOSTS} hosts, {len(memory.fleet.consumers)} claims, {ROUNDS} plans of each kind")
    unit = None
    for name, plans in cases.items():
        median, worst, answers = timed(memory, plans)
        unit = unit or median
        times = f"median {median * 1000:6.1f} ms ({median / unit:4.0f}x)  worst {worst * 1000:6.1f} ms"
        print(f"{name:22} {times}  fits: {answers}")


main()
