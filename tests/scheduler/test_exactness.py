"""Seeded random histories, in which every answer must agree with the brute-force oracle."""

import os
import random
from collections import Counter

import pytest

from slotwise import NoFit
from tests.support.generators import (
    chained_host,
    host_with_cores,
    host_with_few_switches,
    host_with_partitions,
    random_host,
    random_request,
    request_for_gpus,
    request_with_cores,
    request_with_ratio,
    request_with_written_pairs,
)
from tests.support.memory import Memory
from tests.support.oracle import Oracle, attribute, keeping
from tests.support.seeds import slow_after

SEEDS = int(os.environ.get("SEEDS", "200"))
CEILING = 4  # the oracle counts no further


def check_claim(memory, oracle, name, request):
    kept = oracle.kept(request)
    if kept is None:
        with pytest.raises(NoFit):
            memory.claim(request, name)
        return "refused"
    claim = memory.claim(request, name)
    rules = request["rules"] + request["hosts"]["rules"]
    dropped = [
        rule
        for rule in rules
        if rule["strength"] == "preferred" and not any(rule is kept_rule for kept_rule in kept)
    ]
    assert [(attribute(rule), rule.get("needs")) for rule in claim["relaxed"]] == [
        (attribute(rule), rule.get("needs")) for rule in dropped
    ]
    oracle.admit(keeping(request, kept), claim)
    return "relaxed" if dropped else "granted"


def check_plan(rng, memory, oracle, make_request):
    requests = [make_request(rng) | {"replicas": rng.randint(1, 2)} for _ in range(2)]
    without = [name for name in oracle.claims if rng.random() < 0.5]
    fits = oracle.fit([keeping(request, []) for request in requests], without)
    assert memory.plan(requests, without) is fits
    return f"plan {fits}"


def play(seed, make_host, make_request):
    rng, memory, oracle = random.Random(seed), Memory(), Oracle()

    def report(name):
        oracle.report(make_host(rng, name))
        memory.report(oracle.hosts[name])

    for number in range(rng.randint(1, 3)):
        report(f"h{number}")
    for step in range(10):
        roll, request = rng.random(), make_request(rng)
        if roll < 0.15 and oracle.claims:
            memory.release(name := rng.choice(sorted(oracle.claims)))
            del oracle.claims[name]
        elif roll < 0.2:
            report("h0")
        elif roll < 0.4:
            assert min(memory.capacity(request), CEILING) == oracle.capacity(request, CEILING)
        elif roll < 0.55:
            yield check_plan(rng, memory, oracle, make_request)
        else:
            yield check_claim(memory, oracle, f"c{step}", request | {"policy": ("pack", "spread")[seed % 2]})


@pytest.mark.parametrize("first", slow_after(1, range(0, SEEDS, 100)))
def test_every_answer_agrees_with_the_oracle(first):
    outcomes = Counter()
    for seed in range(first, first + 100):
        print("seed", seed)
        outcomes.update(play(seed, chained_host if seed % 3 == 0 else random_host, random_request))
    assert set(outcomes) == {"granted", "relaxed", "refused", "plan True", "plan False"}


@pytest.mark.parametrize("first", slow_after(0, range(0, SEEDS, 15)))
@pytest.mark.parametrize(
    ("make_host", "make_request"),
    [(host_with_cores, request_with_cores), (host_with_partitions, request_for_gpus)],
)
def test_cores_and_fabric_partitions_agree_with_the_oracle(make_host, make_request, first):
    outcomes = Counter()
    for seed in range(first, first + 15):
        print("seed", seed)
        outcomes.update(play(seed, make_host, make_request))
    assert set(outcomes) >= {"granted", "refused"}


@pytest.mark.parametrize("first", slow_after(0, range(0, SEEDS, 25)))
def test_ratios_agree_with_the_oracle(first):
    outcomes = Counter()
    for seed in range(first, first + 25):
        print("seed", seed)
        outcomes.update(play(seed, host_with_few_switches, request_with_ratio))
    assert set(outcomes) >= {"granted", "relaxed", "refused"}


@pytest.mark.parametrize("first", slow_after(0, range(0, SEEDS // 2, 25)))
def test_written_out_pairs_agree_with_the_oracle(first):
    outcomes = Counter()
    for seed in range(first, first + 25):
        print("seed", seed)
        outcomes.update(play(seed, host_with_few_switches, request_with_written_pairs))
    assert set(outcomes) >= {"granted", "refused"}
