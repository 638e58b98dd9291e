"""Waiting, priority and leases, on a clock of the test's own."""

import random
from datetime import timedelta

import pytest

from slotwise import NoFit, Refused
from slotwise.ledger import leases
from slotwise.ledger.queue.keep_and_preempt import PATIENCE
from slotwise.model.traces import Arrival
from slotwise.planning.simulation.replay import replay
from slotwise.state.placement_lookups import provider_by_name
from tests.support.managed import Managed
from tests.support.memory import GPU, NOW, Memory, as_request, ask, gpus, host
from tests.support.seeds import slow_after

ONE, QUEUE = ask(g=GPU), {"queue": True}


def several(count, **more):
    return ask(g=GPU | {"count": count}) | more


def after(memory, seconds):
    memory.pass_time(NOW + timedelta(seconds=seconds))
    return {name: own.lifetime.lapsed or own.state for (_, name), own in memory.fleet.claims.items()}


def test_claims_are_granted_by_priority_and_then_in_turn():
    memory = Memory(host("a", *gpus(1)))
    memory.claim(ONE, "holder")
    for name, priority in (("first", 0), ("second", 0), ("urgent", 5)):
        memory.claim(ONE | QUEUE | {"priority": priority}, name)
    assert [memory.show(name)["position"] for name in ("urgent", "first", "second")] == [1, 2, 3]
    for leaving, following in (("holder", "urgent"), ("urgent", "first"), ("first", "second")):
        memory.release(leaving)
        assert [name for name, state in after(memory, 1).items() if state == "granted"] == [following]


def test_small_claims_pass_a_gang_but_not_onto_what_it_keeps():
    memory = Memory(host("a", *gpus(4)), host("b", *gpus(2)))
    memory.claim(ONE | {"hosts": {"where": {"host": "a"}}}, "holder")
    memory.claim(several(4) | QUEUE, "gang")
    after(memory, 1)
    assert (memory.capacity(ONE), memory.capacity(ONE | {"priority": 1})) == (2, 5)
    assert not provider_by_name(memory.fleet, "a_dev_gpu3").has_room("PGPU", 1)
    with pytest.raises(NoFit, match="kept for a claim that is waiting"):
        memory.claim(several(3))
    memory.release("gang")
    assert memory.capacity(ONE) == 5


@pytest.mark.parametrize("seed", slow_after(0, range(2)))
def test_a_gang_of_64_starts_within_one_lifetime_under_a_stream_of_small_claims(seed):
    """The stream asks for more than the fleet has, so without what the gang keeps it would never start."""
    rng, longest = random.Random(seed), 600
    memory = Memory(*(host(f"h{number}", *gpus(8)) for number in range(12)))
    trace = [Arrival(at, rng.randint(200, longest), as_request(ONE)) for at in range(0, 1300, 3)]
    trace.append(Arrival(600, 30, as_request(several(8, replicas=8) | QUEUE)))
    run = replay(memory, {f"row {n}": arrival for n, arrival in enumerate(trace)}, "pack", lambda: None)
    assert (run.still_waiting, 200 < run.longest_wait <= longest) == (0, True)
    passed = [
        event
        for event in memory.events
        if event.kind == "claim.granted" and 600 < (event.at - NOW).seconds < 600 + run.longest_wait
    ]
    assert len(passed) > 20


def test_a_tenant_that_never_leaves_is_given_up_on():
    memory = Memory(host("a", *gpus(2)), host("b", *gpus(2)))
    for name, where in (("for-ever", "a"), ("x", "b"), ("y", "b")):
        memory.claim(ONE | {"hosts": {"where": {"host": where}}}, name)
    memory.claim(several(2) | QUEUE, "gang")
    after(memory, 0)
    assert memory.capacity(ONE) == 0
    after(memory, PATIENCE.total_seconds())
    memory.release("x")
    assert memory.capacity(ONE) == 1  # on a; b is kept now
    memory.release("y")
    assert after(memory, PATIENCE.total_seconds() + 1)["gang"] == "granted"


def test_what_is_kept_follows_a_cordon():
    memory = Memory(host("a", *gpus(1)), host("b", *gpus(1)))
    memory.claim(ONE | {"replicas": 2})
    memory.claim(ONE | QUEUE, "next")
    kept = []
    for _ in "ab":
        after(memory, 1)
        kept += [
            memory.fleet.host_name(unit.provider)
            for unit in memory.fleet.claims["default", "next"].queue.kept_units
        ]
        memory.cordon(kept[-1], "fan")
    assert sorted(kept) == ["a", "b"]


def test_a_claim_that_cannot_go_next_holds_up_nobody():
    memory = Memory(host("a", *gpus(2)))
    memory.limit({"PGPU": 0}, "poor")
    memory.claim(several(2), "holder")
    memory.claim(several(3) | QUEUE, "huge")
    memory.claim(ONE | QUEUE, "over", "poor")
    memory.claim(several(2) | QUEUE, "plain")
    after(memory, 1)
    assert [bool(waiting.queue.kept_units) for waiting in memory.fleet.queue.values()] == [False, False, True]
    assert (
        "every claim" in memory.show("huge")["reason"],
        "quota" in memory.show("over", "poor")["reason"],
    ) == (True, True)


@pytest.mark.parametrize("managed", [True, False])
def test_the_fewest_preemptible_claims_are_preempted_after_their_notice(managed):
    memory = (Managed if managed else Memory)(*(host(name, *gpus(2)) for name in "abc"))
    spot = {"preemptible": True, "notice": 30}
    for name, count, where, more in (
        ("x", 1, "a", spot),
        ("y", 1, "a", spot),
        ("pair", 2, "b", spot),
        ("firm", 2, "c", {}),
    ):
        memory.claim(several(count, hosts={"where": {"host": where}}) | more, name)
    memory.claim(several(2) | QUEUE, "equal")
    after(memory, 0)
    assert not memory.fleet.end_times
    memory.claim(several(2, priority=1) | QUEUE, "urgent")
    after(memory, 0)
    assert after(memory, 29)["pair"] == "granted"
    states = after(memory, 30)
    assert [states.get(name) for name in ("x", "y", "pair", "firm", "urgent")] == [
        *("granted", "granted", None if managed else "preempted", "granted", "waiting")
    ]
    memory.say("b") if managed else memory.release("pair")  # only now is it known not to be in use
    assert (after(memory, 31)["urgent"], memory.show("equal")["state"]) == ("granted", "waiting")


def test_a_notice_ends_with_its_cause():
    memory = Memory(host("a", *gpus(1)))
    memory.claim(ONE | {"preemptible": True}, "spot")
    memory.claim(ONE | QUEUE | {"priority": 1}, "urgent")
    after(memory, 0)
    assert "preempt_at" in memory.show("spot")
    memory.release("urgent")
    assert after(memory, 999) == {"spot": "granted"}


def test_a_lease_frees_nothing_that_may_be_in_use():
    memory = Managed(host("a", *gpus(1)))
    memory.report(host("plain", *gpus(1)))
    for name in ("a", "plain"):
        memory.claim(ONE | {"lease": "1m", "hosts": {"where": {"host": name}}}, name)
    after(memory, 50)
    memory.enact(leases.renew(memory.fleet.claims["default", "a"], memory.now))
    assert after(memory, 100) == {"a": "granted", "plain": "expired"}
    assert after(memory, 110) == {"plain": "expired"}
    assert (memory.states("a"), memory.capacity(ONE), memory.events[-1].detail) == (
        ["cleaning"],
        0,
        "expired",
    )
    with pytest.raises(Refused, match="is expired"):
        memory.resize("plain", 2)
    memory.enact(leases.renew(memory.fleet.claims["default", "plain"], memory.now))
    assert after(memory, 111) == {"plain": "granted"}


def on(name):
    return {"hosts": {"where": {"host": name}}}


@pytest.mark.parametrize("managed", [True, False])
def test_a_victim_that_does_not_let_go_is_given_up_on(managed):
    memory = (Managed if managed else Memory)(host("a", *gpus(1)), host("b", *gpus(1)))
    for name in "ab":
        memory.claim(ONE | on(name) | {"preemptible": True}, name)
    memory.claim(ONE | QUEUE | {"priority": 1}, "urgent")
    for seconds in (0, 60, 3599):
        after(memory, seconds)
    assert not memory.fleet.preemptors_by_victim
    after(memory, 3600)
    assert len(memory.fleet.preemptors_by_victim) == 1


def test_notice_is_given_as_soon_as_it_would_be_enough():
    memory = Memory(host("a", *gpus(2)))
    memory.claim(ONE, "firm")
    memory.claim(ONE | {"preemptible": True, "lease": 10}, "spot")
    memory.claim(several(2, priority=1) | QUEUE, "urgent")
    after(memory, 0)
    memory.release("firm")
    after(memory, 1)
    assert "preempt_at" in memory.show("spot")
    assert after(memory, 10)["spot"] == "expired"
    memory.release("urgent")
    assert "preempt_at" not in memory.show("spot")
