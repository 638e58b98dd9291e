"""Preemptible claims in room that is booked for later."""

from datetime import timedelta

import pytest

from slotwise import NoFit
from tests.ledger.reservations.test_commands import cpu, gpu
from tests.support.memory import Memory, at_hour, gpus, host, hour

PREEMPTIBLE = {"preemptible": True, "notice": "30m"}


@pytest.fixture
def memory():
    memory = Memory(host("h", *gpus(2), resources={"VCPU": 10}))
    memory.reserve(gpu(2), 2, 4, "r")
    return memory


def test_it_gets_its_notice_in_time_for_the_start(memory):
    assert memory.claim(gpu(**PREEMPTIBLE), "spot")["yields_at"] == at_hour(2)
    memory.pass_time(hour(1.5) - timedelta(seconds=3))
    assert "preempt_at" not in memory.show("spot")
    assert [event.kind for event in memory.pass_time(hour(1.5))] == ["claim.given_notice"]
    assert memory.show("spot")["preempt_at"] == at_hour(2)
    assert not memory.repair_reservations()
    memory.pass_time(hour(2))
    assert memory.show("spot")["lapsed"] == "preempted"


def test_it_is_not_let_in_without_time_for_its_notice(memory):
    memory.pass_time(hour(1.6))
    with pytest.raises(NoFit):
        memory.claim(gpu(**PREEMPTIBLE))
    assert memory.claim(gpu(**PREEMPTIBLE | {"notice": "20m"}))["yields_at"] == at_hour(2)


def test_one_that_comes_at_the_last_moment_has_its_notice_at_once(memory):
    memory.pass_time(hour(1.5))
    assert memory.claim(gpu(**PREEMPTIBLE))["preempt_at"] == at_hour(2)


def test_it_yields_to_the_next_booking_if_the_first_goes_and_else_is_spared(memory):
    memory.claim(gpu(**PREEMPTIBLE), "spot")
    memory.reserve(gpu(2), 6, 7, "later")
    memory.pass_time(hour(1.7))
    memory.cancel("r")
    assert (memory.show("spot")["yields_at"], memory.show("spot").get("preempt_at")) == (at_hour(6), None)
    memory.cancel("later")
    assert "yields_at" not in memory.show("spot")


def test_only_those_yield_that_the_pool_has_no_room_for(memory):
    memory.reserve(cpu(6), 2, 4)
    claims = [memory.claim(cpu(3, **PREEMPTIBLE)) for _ in range(3)]
    assert [claim.get("yields_at") for claim in claims] == [None, at_hour(2), at_hour(2)]
    assert memory.capacity(cpu(1)) == 1


def test_a_preemptible_claim_that_was_there_first_is_in_a_reservations_way():
    memory = Memory(host("h", *gpus(2)))
    memory.claim(gpu(**PREEMPTIBLE))
    with pytest.raises(NoFit):
        memory.reserve(gpu(2), 2, 4)


def test_an_extension_into_booked_room_makes_it_yield(memory):
    assert "yields_at" not in memory.claim(gpu(until="+1h", **PREEMPTIBLE), "spot")
    memory.extend("spot", "+9h")
    assert memory.show("spot")["yields_at"] == at_hour(2)


def test_a_notice_goes_on_if_a_new_one_would_be_too_late_for_the_next_booking():
    memory = Memory(host("h", *gpus(2)))
    memory.reserve(gpu(2), 2, 2.1, "first")
    memory.reserve(gpu(2), 2.1, 3)
    memory.claim(gpu(**PREEMPTIBLE), "spot")
    memory.pass_time(hour(1.9))
    memory.cancel("first")
    assert memory.show("spot")["preempt_at"] == at_hour(2)
