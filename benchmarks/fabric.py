"""What compact gangs cost to decide, and what they gain over a greedy placer as gangs come and go."""

import argparse
import gc
import heapq
import random
import statistics
import time
from collections import deque
from itertools import count

from msgspec.structs import replace

from benchmarks import fleets
from benchmarks.decisions import grant
from slotwise import Fabric, NoFit
from slotwise.ledger.fabrics import set_fabric
from slotwise.model.records.registry import Change, by_uuid
from slotwise.model.summaries import describe_span
from slotwise.views.documents import claim_view
from tests.support.memory import GPU, Memory, as_request, ask, gpus, host

LEVELS = ("pod", "spine", "leaf")
HOSTS_UNDER = {"pod": 2048, "spine": 256, "leaf": 16}
ROUNDS = 7

SPINES, LEAVES, LEAF_HOSTS = 4, 4, 16
SIZES = {
    1: 30,
    2: 15,
    3: 5,
    4: 12,
    6: 4,
    8: 14,
    12: 3,
    16: 9,
    24: 2,
    32: 4,
    64: 2,
}  # Hosts, and their weights.
SEGMENT, LOAD, GANGS, SEEDS = 8, 0.8, 2000, 5


def labelled(fleet):
    """Put the hosts under leaves, spines and pods, in the order of their names."""
    roots = (fleet.hosts[name].root_provider for name in fleet.host_names)
    fleet.apply(
        Change(
            providers=by_uuid(
                replace(root, attributes={level: str(number // size) for level, size in HOSTS_UNDER.items()})
                for number, root in enumerate(roots)
            )
        )
    )
    fleet.apply(set_fabric(fleet, Fabric(LEVELS)))
    return fleet


def time_gangs(size):
    """Decide each gang with and without `compact`, in turns, and print the medians of their CPU times."""
    fleet = labelled(fleets.fleet(size, 0.6, empty=0.1))
    gc.collect()
    gc.freeze()
    whole = fleets.gang(512 * size // fleets.SIZES[-1])
    halves = whole | {"needs": {name: need | {"count": 4} for name, need in whole["needs"].items()}}
    cases = {
        "Whole hosts": whole,
        "Half hosts": halves | {"hosts": {"rules": [{"distinct": "host"}]}},
        "Whole hosts, each 2 on one leaf": whole | {"hosts": {"rules": [{"same": "leaf", "every": 2}]}},
        "Whole hosts, a small gang": whole | {"replicas": 4},
    }
    print("| Gang | Replicas | Plain, ms | Compact, ms | Ratio | Plain span | Compact span | Proved least |")
    print("|---|--:|--:|--:|--:|---|---|---|")
    for name, document in cases.items():
        times, claims = {(): [], LEVELS: []}, {}
        for levels in [(), LEVELS] * ROUNDS:
            request = as_request(document | {"hosts": document.get("hosts", {}) | {"compact": list(levels)}})
            began = time.process_time()
            (claims[levels],) = grant(fleet, "gang", request).consumers.values()
            times[levels].append(1000 * (time.process_time() - began))
        plain, compact = (statistics.median(milliseconds) for milliseconds in times.values())
        spans = " | ".join(describe_span(claim_view(fleet, claim).span) for claim in claims.values())
        print(
            f"| {name} | {document['replicas']} | {plain:.1f} | {compact:.1f} | {compact / plain:.1f} "
            f"| {spans} | {'Yes' if claims[LEVELS].least_span else 'No'} |"
        )
    gc.unfreeze()


def all_hosts():
    return [
        (spine, leaf, number)
        for spine in range(SPINES)
        for leaf in range(LEAVES)
        for number in range(LEAF_HOSTS)
    ]


class Slotwise:
    def __init__(self):
        documents = (
            host(
                "-".join(map(str, path)),
                *gpus(1),
                attributes={"spine": path[0], "leaf": f"{path[0]}-{path[1]}"},
            )
            for path in all_hosts()
        )
        self._memory = Memory(*documents)
        self._memory.set_levels("spine", "leaf")

    def place(self, name, size, segment):
        rules = [{"same": "leaf", "every": segment}] * (segment > 1)
        try:
            claim = self._memory.claim(ask(gpu=GPU) | {"replicas": size, "hosts": {"rules": rules}}, name)
        except NoFit:
            return None
        return [tuple(map(int, replica["host"].split("-"))) for replica in claim["replicas"]]

    def release(self, name, _):
        self._memory.release(name)


class LargestDomainFirst:
    """It fills the spine that has most room, beginning with that spine's leaf with most room, and so on."""

    def __init__(self):
        self._free = set(all_hosts())

    def place(self, _, size, segment):
        usable = {}
        for path in sorted(self._free):
            usable.setdefault(path[0], {}).setdefault(path[1], []).append(path)
        spines = [
            sorted(
                (hosts[: len(hosts) // segment * segment] for hosts in leaves.values()), key=len, reverse=True
            )
            for leaves in usable.values()
        ]
        spines.sort(key=lambda leaves: sum(map(len, leaves)), reverse=True)
        hosts = [path for leaves in spines for leaf in leaves for path in leaf][:size]
        if len(hosts) < size:
            return None
        self._free.difference_update(hosts)
        return hosts

    def release(self, _, hosts):
        self._free.update(hosts)


def arrivals(seed, gangs):
    """Yield each gang's arrival, duration, hosts and segment. Half of those that could have segments do."""
    rng, now = random.Random(seed), 0
    mean_size = sum(size * weight for size, weight in SIZES.items()) / sum(SIZES.values())
    for size in rng.choices(list(SIZES), list(SIZES.values()), k=gangs):
        now += rng.expovariate(LOAD * len(all_hosts()) / mean_size)
        yield now, rng.expovariate(1), size, SEGMENT if size % SEGMENT == 0 and rng.random() < 0.5 else 1


def simulate(placer, gangs):
    """Start gangs strictly in the order of their arrival. Return their mean spines, leaves and wait."""
    waiting, running, figures, names, now = deque(gangs), [], [], map(str, count()), 0
    while waiting:
        arrival, duration, size, segment = waiting[0]
        now = max(now, arrival)
        while running and running[0][0] <= now:
            placer.release(*heapq.heappop(running)[1:])
        if hosts := placer.place(name := next(names), size, segment):
            waiting.popleft()
            heapq.heappush(running, (now + duration, name, hosts))
            figures.append(
                (len({path[0] for path in hosts}), len({path[:2] for path in hosts}), now - arrival)
            )
        else:
            now = running[0][0]
    return [statistics.fmean(column) for column in zip(*figures, strict=True)]


def compare_over_time(seeds, gangs):
    print("| Seed | Spines | Greedy | Leaves | Greedy | Wait | Greedy |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for seed in range(seeds):
        ours, greedy = (
            simulate(placer(), arrivals(seed, gangs)) for placer in (Slotwise, LargestDomainFirst)
        )
        cells = " | ".join(f"{figure:.3f}" for pair in zip(ours, greedy, strict=True) for figure in pair)
        print(f"| {seed} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--hosts", type=int, default=fleets.SIZES[-1], help="of the timed fleet; 0 skips that"
    )
    parser.add_argument("--seeds", type=int, default=SEEDS)
    parser.add_argument("--gangs", type=int, default=GANGS, help="of each simulation")
    options = parser.parse_args()
    if options.hosts:
        time_gangs(options.hosts)
        print()
    compare_over_time(options.seeds, options.gangs)


if __name__ == "__main__":
    main()
