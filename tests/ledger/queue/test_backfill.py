"""Waiting claims book their starts, and short work runs before them."""

import random

import pytest

from slotwise import NoFit
from slotwise.ledger.claims import NewClaim, grant
from slotwise.ledger.scheduling import make_solve
from slotwise.model.bookings import HANDOVER
from slotwise.model.traces import Arrival
from slotwise.planning.simulation.replay import replay
from tests.ledger.reservations.test_commands import gpu
from tests.support.memory import GPU, Memory, as_request, ask, at_hour, gpus, host, hour, vgpu
from tests.support.seeds import slow_after


@pytest.fixture
def memory():
    """Half of the host is held for two hours, and `big` waits for all of it."""
    memory = Memory(host("h", *gpus(4)))
    memory.claim(gpu(2, until="+2h"), "running")
    memory.claim(gpu(4, duration="3h", queue=True), "big")
    memory.pass_time(memory.now)
    return memory


def starts_by(memory, name):
    return memory.show(name).get("starts_by")


def test_short_work_runs_before_a_waiting_claim_and_does_not_delay_it(memory):
    assert starts_by(memory, "big") == at_hour(2)
    with pytest.raises(NoFit, match="a waiting claim is to start before this would end"):
        memory.claim(gpu(duration="121m"))
    memory.claim(gpu(2, duration="2h"), "short")
    memory.release("running")
    memory.release("short")
    memory.pass_time(hour(2))
    assert (memory.show("big")["state"], memory.show("big")["until"]) == ("granted", at_hour(5))


def test_the_claims_behind_it_are_told_their_starts_too(memory):
    memory.claim(gpu(3, queue=True), "next")
    memory.claim(gpu(2, queue=True), "never")
    memory.pass_time(memory.now)
    assert memory.fleet.claims["default", "next"].queue.room.starts_at == hour(5) + HANDOVER
    assert starts_by(memory, "never") is None


def test_a_start_moves_up_when_claims_leave_early():
    memory = Memory(host("h", *gpus(4)))
    memory.claim(gpu(2, until="+9h"), "long")
    memory.claim(gpu(2, until="+2h"))
    memory.claim(gpu(4, queue=True), "big")
    memory.pass_time(memory.now)
    assert starts_by(memory, "big") == at_hour(9)
    memory.release("long")
    memory.pass_time(hour(0.1))
    assert starts_by(memory, "big") == at_hour(2)


def test_the_claims_in_its_way_cannot_be_extended(memory):
    with pytest.raises(NoFit, match="is kept for a claim that is waiting from 2030-01-01T02:00:00Z"):
        memory.extend("running", "+3h")


def test_a_waiting_claim_that_is_extended_does_not_delay_those_behind_it():
    memory = Memory(host("h", *gpus(2)))
    memory.claim(gpu(2, until="+1h"))
    memory.claim(gpu(2, until="+2h", queue=True), "first")
    memory.claim(gpu(2, duration="1h", queue=True), "second")
    memory.pass_time(memory.now)
    memory.extend("first", "+3000h")
    memory.pass_time(memory.now)
    assert starts_by(memory, "second") == at_hour(2) < starts_by(memory, "first")


def test_a_reservation_does_not_take_its_room(memory):
    with pytest.raises(NoFit) as refusal:
        memory.reserve(gpu(), 3, 4)
    assert refusal.value.earliest == hour(5) + HANDOVER


def test_it_waits_out_a_reservation_that_it_would_run_into():
    memory = Memory(host("h", *gpus(4)))
    memory.reserve(gpu(), 1, 2)
    memory.claim(gpu(4, duration="3h", queue=True), "big")
    memory.pass_time(memory.now)
    assert (starts_by(memory, "big"), memory.show("big")["cause"]["code"]) == (at_hour(2), "room_is_booked")
    memory.pass_time(hour(2))
    assert memory.show("big")["state"] == "granted"


def test_a_higher_priority_takes_its_room_and_it_is_told_anew(memory):
    memory.claim(gpu(2, duration="6h", priority=1))
    memory.pass_time(memory.now)
    assert starts_by(memory, "big") == at_hour(6)
    assert [event.detail for event in memory.events if event.kind == "claim.start_changed"] == [
        f"by {at_hour(2)}",
        f"by {at_hour(6)}",
    ]


def test_it_keeps_its_place_if_a_claim_outstays_its_end(memory):
    memory.claim(gpu(2, duration="9h", queue=True), "next")
    memory.pass_time(hour(1))
    assert starts_by(memory, "next")
    memory.pass_time(hour(2))
    assert memory.show("running")["lapsed"] == "expired"
    assert (starts_by(memory, "big"), memory.show("next")["state"], memory.capacity(gpu())) == (
        None,
        "waiting",
        0,
    )
    memory.release("running")
    memory.pass_time(hour(3))
    assert (memory.show("big")["state"], starts_by(memory, "next")) == ("granted", at_hour(6))


def test_it_preempts_rather_than_wait_for_an_end():
    memory = Memory(host("h", *gpus(2)))
    memory.claim(gpu(2, until="+9h", preemptible=True), "spot")
    memory.claim(gpu(2, queue=True, priority=1), "urgent")
    memory.pass_time(memory.now)
    assert memory.show("urgent")["cause"]["code"] == "preempting"
    assert memory.show("spot")["preempt_at"]


def test_it_does_not_give_up_its_start_for_a_preemption_that_would_take_longer():
    memory = Memory(host("a", *gpus(2)), host("b", *gpus(2)))
    memory.claim(gpu(2, duration="4h"))
    memory.claim(gpu(preemptible=True, notice="1h"), "spot")
    memory.claim(gpu(duration="230m"), "firm")
    memory.claim(gpu(2, queue=True, priority=1), "urgent")
    memory.pass_time(memory.now)
    memory.release("firm")
    memory.pass_time(hour(3.9))
    assert (starts_by(memory, "urgent"), memory.show("spot").get("preempt_at")) == (at_hour(4), None)


def test_a_claim_that_keeps_units_books_a_start_once_all_in_its_way_has_an_end():
    memory = Memory(host("h", *gpus(2)))
    memory.claim(gpu(), "endless")
    memory.claim(gpu(duration="8h"))
    memory.claim(gpu(2, queue=True), "big")
    memory.pass_time(memory.now)
    assert (starts_by(memory, "big"), memory.capacity(gpu(duration="1h"))) == (None, 0)
    memory.release("endless")
    memory.pass_time(hour(1))
    assert (starts_by(memory, "big"), memory.capacity(gpu(duration="1h"))) == (at_hour(8), 1)


def test_a_project_that_has_booked_its_share_holds_up_no_other():
    memory = Memory(host("a", *gpus(4)), host("b", *gpus(4)))
    memory.claim(gpu(4, replicas=2, until="+1h"))
    for project, name, count in (("x", "first", 3), ("x", "second", 3), ("default", "other", 1)):
        new = NewClaim(project, name, as_request(gpu(count, queue=True)), name, memory.now, by_member=True)
        memory.enact(grant(memory.fleet, new, make_solve()))
    memory.pass_time(memory.now)
    assert (list(memory.fleet.booked_claims), memory.fleet.keeper_priorities) == (["first", "other"], {})


def test_its_own_project_leaves_it_the_quota():
    memory = Memory(host("a", *gpus(4)), host("b", *gpus(2)))
    memory.limit({"PGPU": 4})
    memory.claim(gpu(3, until="+2h"), project="other")
    memory.claim(gpu(4, queue=True), "big")
    memory.pass_time(memory.now)
    assert (memory.capacity(gpu()), memory.capacity(gpu(until="+2h"))) == (0, 3)


def random_trace(rng, rows):
    trace, at = {}, 0
    for row in range(rows):
        at += rng.randint(0, 900)
        need = rng.choice([GPU, GPU, GPU | {"count": 2}, GPU | {"count": 4}, vgpu("4Q"), vgpu("4Q", 3)])
        document = ask(gpu=need, cpu={"class": "VCPU", "count": rng.randint(1, 6)})
        more = {
            "replicas": rng.choice([1, 1, 1, 2, 3]),
            "queue": rng.random() < 0.9,
            "preemptible": rng.random() < 0.15,
        }
        trace[f"row {row}"] = Arrival(
            at, rng.choice([300, 900, 1800, 3600, 7200]), as_request(document | more)
        )
    return trace


@pytest.mark.parametrize("seed", slow_after(1, range(12)))
def test_no_waiting_claim_starts_later_than_it_was_told(seed):
    rng = random.Random(seed)
    memory = Memory(*(host(f"h{number}", *gpus(4, GPU, vgpu("4Q", 4)), cpus=8) for number in range(3)))
    if seed % 2:
        memory.reserve(gpu(4), 2, 3)
        memory.close("h2", 4, 5)
    if seed % 3 == 2:
        memory.limit({"PGPU": 10})
    run = replay(memory, random_trace(rng, 50), "pack", lambda: None, backfill=True)
    assert (run.started_late, run.undecided) == (0, 0)
    assert run.told_a_start >= 5
