"""A quota on PCPU counts the threads of whole cores, and allows whatever placement stays within it."""

import os
import random
from collections import Counter

import pytest

from slotwise import OverQuota, Refused
from tests.support import oracle
from tests.support.memory import Memory, ask, host, pcpu, threads, with_cores
from tests.support.seeds import slow_after

SEEDS = int(os.environ.get("SEEDS", "400"))


def test_a_refusal_says_what_the_whole_cores_would_take():
    memory = Memory(with_cores(host("h"), [2] * 4))
    memory.limit({"PCPU": 3})
    with pytest.raises(OverQuota, match="leaves 3 PCPU, and this takes 4"):
        memory.claim(ask(cpu=pcpu(3)))
    assert memory.capacity(ask(cpu=pcpu(1))) == 1


def test_a_tight_quota_sends_a_claim_to_the_host_that_wastes_no_thread():
    memory = Memory(with_cores(host("a"), [2] * 2), with_cores(host("b"), [1] * 8))
    memory.limit({"PCPU": 3})
    claim = memory.claim(ask(cpu=pcpu(3)))
    assert (claim["replicas"][0]["host"], threads(claim)) == ("b", [[0, 1, 2]])


def totals_on(document, request, replicas, held=()):
    """Every number of threads that so many replicas could hold on a host."""
    if not replicas:
        return {sum(unit.amount for unit in held)}
    options = oracle.replicas(document, request, held)
    return set().union(*(totals_on(document, request, replicas - 1, held + units) for units in options))


@pytest.mark.parametrize("first", slow_after(1, range(0, SEEDS, 50)))
def test_a_claim_is_granted_whenever_some_placement_is_within_the_quota(first):
    outcomes = Counter()
    for seed in range(first, first + 50):
        rng = random.Random(seed)
        hosts = [
            with_cores(host(name), *(rng.choices(sizes, k=rng.randint(1, 3)) for _ in range(2)))
            for name in "ab"
            for sizes in [rng.choice([[1], [2], [2], [4], [1, 2], [2, 3]])]
        ]
        count, replicas = rng.randint(1, 5), rng.randint(1, 3)
        request = ask(*[{"same": "numa"}] * rng.randrange(2), cpu=pcpu(count)) | {"replicas": replicas}
        limit = count * replicas + rng.randrange(3)
        is_possible = any(
            on_a + on_b <= limit
            for number in range(replicas + 1)
            for on_a in totals_on(hosts[0], request, number)
            for on_b in totals_on(hosts[1], request, replicas - number)
        )
        memory = Memory(*hosts)
        memory.limit({"PCPU": limit})
        assert (memory.capacity(request) >= replicas) == is_possible, seed
        try:
            assert sum(map(len, threads(memory.claim(request)))) <= limit, seed
            outcome = "granted"
        except Refused as refusal:
            outcome = refusal.code
        assert (outcome == "granted") == is_possible, seed
        outcomes[outcome] += 1
    assert {"granted", "over_quota"} <= set(outcomes) <= {"granted", "over_quota", "no_fit"}
