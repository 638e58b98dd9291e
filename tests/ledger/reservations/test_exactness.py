"""Seeded random histories of claims, windows and reservations, judged by the brute-force oracle."""

import os
import random
from collections import Counter
from math import inf

import pytest

from slotwise import NoFit
from slotwise.ledger.reservations.repairs import find_risk
from tests.support.generators import (
    CARDS,
    KINDS,
    chained_host,
    host_with_cores,
    random_host,
    random_request,
    request_with_cores,
    some,
)
from tests.support.memory import Memory, at_hour, hour
from tests.support.oracle import keeping
from tests.support.seeds import slow_after
from tests.support.time_oracle import Booked, TimeOracle, Window

SEEDS = int(os.environ.get("SEEDS", "120"))
LAST_HOUR = 7


def host_of_few_kinds(rng, name):
    """Most requests fit on it alone, so it is the others that decide."""
    host, cards = random_host(rng, name), rng.sample(CARDS[1:5], 2)
    for device in host["devices"]:
        device["offers"] = rng.choice(cards)
    return host


def small_request(rng):
    """Some are choosy, so that an easy one often has to move for them."""
    need = rng.choice([*KINDS[:3], *KINDS[6:], {"class": "VCPU"}]) | {"count": rng.choice([1, 1, 1, 2])}
    choosy = [
        {"numa": [0]},
        {"numa": [1]},
        *([{"device": ["d0"]}, {"pcie_switch": ["p"]}] * (need["class"] != "VCPU")),
    ]
    needs = {"a": need | some(rng, 0.45, where=choosy)} | some(rng, 0.3, cpu=[{"class": "VCPU", "count": 2}])
    hosts = {"rules": []} | some(rng, 0.2, where=[{"host": ["h0"]}])
    return {"needs": needs, "rules": [], "replicas": rng.choice([1, 1, 1, 2]), "hosts": hosts}


def rooms_of(memory, oracle):
    return {
        name: oracle.units_of(booked.request, memory.reservation(name))
        for name, booked in oracle.reservations.items()
    }


def check_reservation(memory, oracle, name, booked):
    def fits_from(start):
        return oracle.has_schedule(booked._replace(start=start, end=start + booked.end - booked.start))

    if not fits_from(booked.start):
        with pytest.raises(NoFit) as refusal:
            memory.reserve(*booked, name)
        earliest = next(filter(fits_from, range(booked.start + 1, LAST_HOUR + 1)), None)
        assert refusal.value.earliest == (earliest and hour(earliest))
        return "refused, with a later start" if earliest else "refused"
    rooms_before = rooms_of(memory, oracle)
    memory.reserve(*booked, name)
    oracle.reservations[name] = booked
    return (
        "accepted"
        if rooms_before.items() <= rooms_of(memory, oracle).items()
        else "accepted, by moving others"
    )


def check_claim(memory, oracle, name, request, end):
    view, required = oracle.beside(rooms_of(memory, oracle), 0, end), keeping(request, [])
    timed = request | ({"until": at_hour(end)} if end < inf else {})
    if (kept := view.kept(request)) is None:
        with pytest.raises(NoFit):
            memory.claim(timed, name)
        return "claim refused"
    claim = memory.claim(timed, name)
    preferred = [
        rule for rule in request["rules"] + request["hosts"]["rules"] if rule["strength"] == "preferred"
    ]
    assert len(claim["relaxed"]) == len(preferred) - len(kept)
    view.admit(required, claim)
    oracle.admit(required, claim)
    oracle.ends[name] = end
    return "claim granted"


def check_capacity(memory, oracle, request, start, end):
    fits = oracle.beside(rooms_of(memory, oracle), start, end).capacity(request, 3)
    assert min(memory.capacity(request | {"until": at_hour(end)}, hour(start)), 3) == fits
    return "capacity"


def run_the_clock(memory, oracle):
    """Every claim leaves at its end, and every reservation is claimed whole at its start."""
    for now in range(1, LAST_HOUR + 1):
        for name in oracle.gone_by(now):
            memory.release(name)
            del oracle.claims[name]
        memory.pass_time(hour(now))
        for name, booked in oracle.reservations.items():
            if booked.start == now:
                claim = memory.claim({"reservation": name}, name)
                assert claim["until"] == at_hour(booked.end)
                open_hosts = oracle.open_hosts(now, booked.end)
                for replica in claim["replicas"]:
                    open_devices = {None, *(each["id"] for each in open_hosts[replica["host"]]["devices"])}
                    assert {unit["device"] for unit in replica["assignments"]} <= open_devices
                oracle.admit(keeping(booked.request, []), claim)
                oracle.ends[name] = booked.end
                with pytest.raises(NoFit):
                    memory.claim({"reservation": name})
    assert not memory.fleet.calendar


def play(seed, make_host, make_request):
    rng, memory, oracle = random.Random(seed), Memory(), TimeOracle()
    for number in range(rng.randint(1, 2)):
        host = make_host(rng, f"h{number}")
        del host["devices"][4:]
        oracle.report(host)
        memory.report(host)

    def span():
        start = rng.randint(1, 4)
        return start, start + rng.randint(1, 3)

    if rng.random() < 0.3:
        oracle.windows.append(window := Window("h0", rng.choice([None, "d0", "d1"]), *span()))
        memory.close(window.host, window.start, window.end, window.device)
    for step in range(12):
        roll, request = rng.random(), make_request(rng)
        request["replicas"] = min(request["replicas"], 2)
        if roll < 0.25:
            yield check_claim(memory, oracle, f"c{step}", request, rng.choice([1, 2, 3, 4, inf]))
        elif roll < 0.33:
            yield check_capacity(memory, oracle, request, *span())
        elif len(oracle.reservations) < 5:
            yield check_reservation(memory, oracle, f"r{step}", Booked(request, *span()))
        elif roll < 0.6:
            memory.cancel(name := rng.choice(sorted(oracle.reservations)))
            del oracle.reservations[name]
        assert not any(find_risk(memory.fleet, each) for each in memory.fleet.reservations.values())
    run_the_clock(memory, oracle)


FAMILIES = {
    "small": (host_of_few_kinds, small_request),
    "rules": (random_host, random_request),
    "iommu": (chained_host, small_request),
    "cores": (host_with_cores, request_with_cores),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("first_seed", slow_after(0, range(0, SEEDS, 10)))
def test_a_reservation_is_accepted_exactly_when_a_schedule_exists(family, first_seed):
    for seed in range(first_seed, first_seed + 10):
        assert list(play(seed, *FAMILIES[family]))


@pytest.mark.slow
def test_the_histories_meet_every_outcome():
    outcomes = Counter(outcome for seed in range(60) for outcome in play(seed, *FAMILIES["small"]))
    assert len(outcomes) == 7
    assert min(outcomes.values()) >= 5
