"""Claims that draw on a reservation."""

from uuid import UUID

import pytest

from slotwise import BadInput, NoFit, NotFound, OverQuota, Undecided
from slotwise.ledger import claims
from slotwise.ledger.quotas_and_profiles import set_quota
from slotwise.ledger.scheduling import make_solve
from slotwise.model.claim_changes import Batch
from slotwise.model.quotas import Quota
from slotwise.planning.fixes.search import as_batch, find_fixes
from tests.ledger.reservations.test_commands import cpu, gpu
from tests.support.memory import GPU, Memory, as_document, as_request, ask, at_hour, gpus, host, hour, picked


@pytest.fixture
def memory():
    memory = Memory(host("a", *gpus(4), resources={"VCPU": 10}), host("b", *gpus(4)))
    memory.reserve(ask(gpu=GPU | {"count": 3}, cpu={"class": "VCPU", "count": 6}), 1, 3, "r")
    return memory


def test_claims_share_a_reservation_and_get_no_more_than_it_has(memory):
    memory.pass_time(hour(1))
    drawn = [memory.claim(gpu(count, reservation="r"), f"job{count}") for count in (2, 1)]
    assert sorted(picked(drawn[0]) + picked(drawn[1])) == sorted(picked(memory.reservation("r")))
    assert memory.reservation("r")["claims"] == ["job1", "job2"]
    with pytest.raises(NoFit, match="Reservation 'r' does not have that free"):
        memory.claim(gpu(reservation="r"))
    memory.release("job2")
    assert (memory.capacity(gpu(reservation="r")), memory.capacity(gpu())) == (2, 5)


def test_an_amount_that_is_drawn_is_not_counted_twice(memory):
    memory.pass_time(hour(1))
    memory.claim(cpu(4, reservation="r"))
    assert (memory.capacity(cpu(1, reservation="r")), memory.capacity(cpu(1))) == (2, 4)


def test_a_claim_before_the_start_is_refused_or_waits(memory):
    with pytest.raises(NoFit, match="starts at 2030-01-01T01:00:00Z") as refusal:
        memory.claim({"reservation": "r"})
    assert refusal.value.earliest == hour(1)
    assert (
        find_fixes(memory.fleet, "default", as_batch(as_request({"reservation": "r"})), memory.now, None).fits
        is False
    )
    memory.claim({"reservation": "r", "queue": True}, "job")
    memory.pass_time(hour(0.5))
    assert (memory.show("job")["cause"]["code"], memory.show("job")["starts_by"]) == (
        "awaits_reservation",
        at_hour(1),
    )
    memory.pass_time(hour(1))
    assert (memory.show("job")["state"], memory.show("job")["until"]) == ("granted", at_hour(3))


def test_only_the_waiting_claims_that_will_be_granted_are_told_a_start(memory):
    for name, count in {"first": 2, "second": 2, "small": 1, "large": 4}.items():
        memory.claim(gpu(count, reservation="r", queue=True), name)
    memory.pass_time(hour(0.5))
    waiting = [memory.show(name) for name in ("first", "second", "small", "large")]
    assert [(claim["cause"]["code"], claim.get("starts_by")) for claim in waiting] == [
        ("awaits_reservation", at_hour(1)),
        ("reservation_in_use", None),
        ("awaits_reservation", at_hour(1)),
        ("exceeds_reservation", None),
    ]
    memory.pass_time(hour(1))
    assert [claim.name for claim in memory.fleet.queue.values()] == ["second", "large"]


def test_a_claims_end_is_judged_from_the_reservations_start(memory):
    memory.enact(set_quota(memory.fleet, "default", Quota(max_duration=3600)))
    assert memory.claim(gpu(reservation="r", queue=True, until="+2h"))["until"] == at_hour(2)
    with pytest.raises(BadInput, match="is not after 2030-01-01T01:00:00Z"):
        memory.claim(gpu(reservation="r", queue=True, until="+1h"))


def test_one_replica_is_never_taken_for_all():
    with pytest.raises(BadInput, match="To draw one replica, name its needs"):
        as_request({"reservation": "r", "replicas": 1})


def test_another_project_cannot_draw_on_it(memory):
    memory.pass_time(hour(1))
    with pytest.raises(NotFound, match="no reservation 'r' in project 'other'"):
        memory.claim(gpu(reservation="r"), project="other")


def test_a_reservation_stands_when_the_quota_is_lowered(memory):
    memory.limit({"PGPU": 1})
    memory.pass_time(hour(1))
    assert len(picked(memory.claim({"reservation": "r"}))) == 3


def test_a_project_cannot_hold_both_its_reservation_and_a_claim_that_has_outstayed(memory):
    memory.limit({"PGPU": 3})
    memory.claim(gpu(3, until="+1m"), "stays")
    with pytest.raises(OverQuota, match="Its reservations and its waiting claims' starts count too"):
        memory.claim(gpu())
    memory.pass_time(hour(1))
    with pytest.raises(OverQuota):
        memory.claim({"reservation": "r"})
    memory.release("stays")
    assert memory.claim({"reservation": "r"})["state"] == "granted"


def test_cancelling_leaves_running_claims_and_withdraws_waiting_ones(memory):
    memory.pass_time(hour(1))
    memory.claim(gpu(2, reservation="r"), "running")
    memory.claim(gpu(2, reservation="r", queue=True), "waiting")
    memory.cancel("r")
    assert [name for _, name in memory.fleet.claims] == ["running"]
    assert memory.capacity(gpu()) == 6


def test_a_claim_may_go_on_after_its_reservation_unless_the_room_is_booked(memory):
    memory.pass_time(hour(1))
    memory.claim({"reservation": "r"}, "job")
    memory.reserve(gpu(4) | {"replicas": 2}, 5, 6)
    memory.extend("job", at_hour(5))
    assert memory.capacity(cpu(1), at=hour(4)) == 4
    with pytest.raises(NoFit, match=r"is reserved from 2030-01-01T05:00:00Z\. It cannot be extended"):
        memory.extend("job", at_hour(5.5))


def test_the_whole_reservation_is_granted_without_a_search(memory):
    memory.pass_time(hour(1))
    request = memory.fleet.project_reservations.by_name("default")["r"].request

    def grant_in_one_step(document):
        new = claims.NewClaim(
            "default", "job", as_request(document | {"reservation": "r"}), "uuid", memory.now
        )
        return claims.grant(memory.fleet, new, make_solve(steps=1))

    with pytest.raises(Undecided):
        grant_in_one_step(gpu(3))
    memory.enact(grant_in_one_step(as_document(request)))
    assert picked(memory.show("job")) == picked(memory.reservation("r"))


def test_a_batch_draws_on_one_reservation_or_on_none(memory):
    memory.pass_time(hour(1))
    batch = Batch({"in": as_request(gpu(reservation="r")), "out": as_request(gpu())})
    with pytest.raises(BadInput, match="must all draw on one reservation"):
        claims.commit(memory.fleet, "default", batch, UUID(int=1), memory.now, make_solve())
