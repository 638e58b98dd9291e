"""Seeded random fabrics, on which every gang must have the span that the brute-force oracle finds."""

import os
import random
from collections import Counter
from itertools import groupby
from math import lcm

import pytest

from slotwise import NoFit, OverQuota
from tests.support.fabric_oracle import FabricOracle, path_of, span
from tests.support.generators import some
from tests.support.memory import GPU, VF, Memory, device
from tests.support.seeds import slow_after

SEEDS = int(os.environ.get("SEEDS", "80"))
LEVELS = ("pod", "spine", "leaf")
MOST_REPLICAS = 6


def random_host(rng, name):
    """The names of spines and leaves repeat under different pods. An `island` may cut across them."""
    attributes = some(rng, 0.93, pod="AB", spine="st", leaf="klm") | some(rng, 0.9, island="xyz", feed="12")
    devices = []
    for number in range(rng.randint(1, 3)):
        place = {"pcie_switch": number // 2, **some(rng, 0.95, rail="012")}
        devices.append(device(f"gpu{number}", GPU, product=rng.choice(["limited", "other"]), **place))
        devices.append(device(f"nic{number}", VF | {"count": rng.choice([1, 2])}, **place))
    return {"name": name, "attributes": attributes, "devices": devices}


def random_gang(rng):
    needs, rules, host_rules = {"gpu": GPU | {"count": rng.choice([1, 1, 1, 2])}}, [], []
    if rng.random() < 0.4:
        needs["nic"] = VF | {"count": rng.choice([1, 1, 2])}
        if rng.random() < 0.6:
            ratio = [needs["gpu"]["count"], needs["nic"]["count"]]
            rules.append({"paired": "pcie_switch", "needs": ["gpu", "nic"], "ratio": ratio})
        if rng.random() < 0.6:
            host_rules.append({"aligned": "rail", "needs": [rng.choice(["gpu", "nic"])]})
    elif rng.random() < 0.15:
        needs["gpu"] = [GPU | {"where": {"product": ["other"]}}, VF]
    for _ in range(rng.choice([0, 1, 1, 2])):
        rule = {
            rng.choice(["same", "same", "distinct"]): rng.choice(["island", "feed", "leaf", "spine", "host"])
        }
        host_rules.append(rule | some(rng, 0.7, every=[2, 2, 3]) | some(rng, 0.15, strength=["if_known"]))
    request = {"needs": needs, "rules": rules, "hosts": {"rules": host_rules}}
    return request | {"replicas": rng.choice(sizes_of(request))}


def sizes_of(request):
    step = lcm(*(rule.get("every", 1) for rule in request["hosts"]["rules"]))
    return range(step, MOST_REPLICAS + 1, step)


class History:
    def __init__(self, seed):
        self.rng, self.memory, self.oracle = random.Random(seed), Memory(), FabricOracle()
        self.requests, self.levels = {}, LEVELS[seed % 3 // 2 :]
        self.memory.set_levels(*self.levels)
        for number in range(self.rng.randint(4, 7)):
            self.oracle.report(host := random_host(self.rng, f"h{number}"))
            self.memory.report(host)

    def check(self, name, request, change, fixed=None):
        """Makes a change, which must be refused or give the least span, as the oracle says."""
        least = self.oracle.least_span(request, self.levels, fixed)
        if least is None:
            with pytest.raises((NoFit, OverQuota)):
                change()
            return "refused"
        claim, self.requests[name] = change(), request
        self.oracle.admit_gang(request, claim)
        hosts = [self.oracle.hosts[replica["host"]] for replica in claim["replicas"]]
        assert tuple(claim["span"].values()) == span(hosts, self.levels)
        assert all(self.oracle.claims[name][position] == share for position, share in (fixed or {}).items())
        if not isinstance(request["needs"]["gpu"], list):  # A better alternative outranks a smaller span.
            assert span(hosts, self.levels) == least
        if not fixed:
            assert claim["least_span"] is True
        if not fixed and not any("every" in rule for rule in request["hosts"]["rules"]):
            paths = [(*path_of(host, self.levels), host["name"]) for host in hosts]
            for depth in range(1, len(paths[0]) + 1):
                runs = [path for path, _ in groupby(path[:depth] for path in paths)]
                assert len(runs) == len(set(runs))
        return "granted"

    def claim(self, name):
        request = random_gang(self.rng)
        request["hosts"]["compact"] = list(self.levels)
        request["policy"] = self.rng.choice(["pack", "pack", "spread"])
        self.oracle.limit = self.rng.choice([None, None, None, 1, 2])
        if self.oracle.limit:
            held = self.memory.fleet.usage.get("default", {}).get(("PGPU", "limited"), 0)
            self.memory.limit({"PGPU:limited": held + self.oracle.limit})
        outcome = self.check(name, request, lambda: self.memory.claim(request, name))
        self.oracle.limit = None
        self.memory.limit({})
        return f"claim {outcome}"

    def grow(self, name):
        request = self.requests[name]
        larger = [size for size in sizes_of(request) if size > request["replicas"]]
        if not larger:
            return None
        grown, fixed = (
            request | {"replicas": self.rng.choice(larger)},
            dict(enumerate(self.oracle.claims[name])),
        )
        return f"growth {self.check(name, grown, lambda: self.memory.resize(name, grown['replicas']), fixed)}"

    def replace(self, name):
        """A replica that is named leaves its host."""
        request, fixed = self.requests[name], dict(enumerate(self.oracle.claims[name]))
        if isinstance(request["needs"]["gpu"], list):
            return None
        position = self.rng.randrange(len(fixed))
        left_host, _ = fixed.pop(position)
        replica_id = self.memory.show(name)["replicas"][position]["id"]
        self.oracle.avoided = left_host
        outcome = (
            self.check(name, request, lambda: self.memory.replace(name, replica_id), fixed or None)
            if fixed
            else None
        )
        self.oracle.avoided = None
        return outcome and f"replacement {outcome}"

    def count(self):
        request = random_gang(self.rng)
        sizes = sizes_of(request)
        fitting = [
            size for size in sizes if self.oracle.least_span(request | {"replicas": size}, ()) is not None
        ]
        assert min(self.memory.capacity(request), sizes[-1]) == max(fitting, default=0)
        return "counted"

    def play(self):
        for step in range(7):
            roll, name = self.rng.random(), self.rng.choice(sorted(self.oracle.claims) or [None])
            if name and roll < 0.15:
                self.memory.release(name)
                del self.oracle.claims[name]
            elif name and roll < 0.4:
                yield self.grow(name)
            elif name and roll < 0.55:
                yield self.replace(name)
            else:
                yield self.count() if roll > 0.85 else self.claim(f"c{step}")


@pytest.mark.parametrize("first", slow_after(0, range(0, SEEDS, 40)))
def test_every_span_agrees_with_the_oracle(first):
    outcomes = Counter()
    for seed in range(first, first + 40):
        print("seed", seed)
        outcomes.update(filter(None, History(seed).play()))
    changes = ("claim", "growth", "replacement")
    assert set(outcomes) == {
        "counted",
        *(f"{change} {end}" for change in changes for end in ("granted", "refused")),
    }
