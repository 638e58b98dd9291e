"""Claims that end, and the longest duration that a project's claims may have."""

from datetime import timedelta
from uuid import UUID

import pytest
from msgspec.structs import replace

from slotwise import BadInput, NameTaken, OverQuota, Refused
from slotwise.ledger import claims, leases
from slotwise.ledger.extensions import set_end
from slotwise.ledger.queue import turns
from slotwise.ledger.quotas_and_profiles import set_profile, set_quota
from slotwise.ledger.scheduling import make_solve
from slotwise.model.claim_changes import Batch
from slotwise.model.quotas import EVERY_PROJECT, Quota
from slotwise.model.records.registry import Change
from slotwise.model.records.restores import Restore
from tests.support.memory import GPU, NOW, Memory, as_request, ask, gpus, host

ONE, HOUR = ask(g=GPU), 3600


def at(hours):
    return NOW + timedelta(hours=hours)


def stored(memory, name="job"):
    return memory.fleet.claims["default", name]


def end_of(memory, name="job"):
    return stored(memory, name).lifetime.until


def move_end(memory, until, name="job"):
    return memory.enact(set_end(memory.fleet, stored(memory, name), until, memory.now))


def renew(memory):
    memory.enact(leases.renew(stored(memory), memory.now))


def limit_duration(memory, hours, project="default"):
    memory.enact(set_quota(memory.fleet, project, Quota(max_duration=hours * HOUR)))


@pytest.fixture
def memory():
    return Memory(host("h", *gpus(2)))


@pytest.mark.parametrize("managed", [False, True])
def test_a_claim_lapses_at_its_end_whatever_is_renewed_or_resized(managed):
    memory = Memory(host("h", *gpus(2), managed=managed))
    assert memory.claim(ONE | {"until": "+2h", "lease": "90m"}, "job")["until"] == "2030-01-01T02:00:00Z"
    memory.pass_time(at(1))
    renew(memory)
    memory.resize("job", 2)
    assert memory.pass_time(at(2) - timedelta(seconds=1)) == []
    (event,) = memory.pass_time(at(2))
    assert (event.kind, event.detail) == (
        ("claim.released", "expired") if managed else ("claim.expired", None)
    )


def test_only_an_extension_revives_a_claim_that_is_past_its_end(memory):
    memory.claim(ONE | {"until": "+1h", "lease": "5h"}, "job")
    memory.pass_time(at(1))
    with pytest.raises(Refused, match="past its end"):
        renew(memory)
    etag, events = stored(memory).etag, move_end(memory, "+2h")
    assert [(event.kind, event.detail) for event in events] == [
        ("claim.renewed", None),
        ("claim.end_changed", "until 2030-01-01T03:00:00Z"),
    ]
    assert stored(memory).lifetime.lapsed is None and stored(memory).etag != etag


def test_an_extension_does_not_stand_for_a_renewal(memory):
    memory.claim(ONE | {"until": "+3h", "lease": "1h"}, "job")
    memory.pass_time(at(2))
    move_end(memory, "+2h")
    assert stored(memory).lifetime.lapsed == "expired"
    memory.pass_time(at(3))
    renew(memory)
    assert (end_of(memory), stored(memory).lifetime.term_seconds) == (at(4), HOUR)


@pytest.mark.parametrize(
    ("first", "again"), [("+2h", "+120m"), ("2030-01-01T02:00Z", "2030-01-01 03:00+01:00")]
)
def test_the_same_request_later_is_the_same_claim(memory, first, again):
    uuid = memory.claim(ONE | {"until": first}, "job")["uuid"]
    move_end(memory, "+9h")
    memory.pass_time(at(5))
    assert memory.claim(ONE | {"until": again}, "job")["uuid"] == uuid and end_of(memory) == at(9)
    with pytest.raises(NameTaken):
        memory.claim(ONE | {"until": "+3h"}, "job")


@pytest.mark.parametrize(
    ("until", "message"),
    [
        ("2030-01-01T00:00Z", "is past, since it is now 2030-01-01T00:00:00Z"),
        ("-1h", "not in the future"),
        ("now", "not in the future"),
        ("2h", "ambiguous"),
        ("2030-01-02 10:00", "has no zone"),
        ("9999-12-31T00:00Z", "over ten years"),
        ("never", "is no time"),
    ],
)
def test_an_end_that_is_past_or_unclear_is_refused(memory, until, message):
    with pytest.raises(BadInput, match=message):
        memory.claim(ONE | {"until": until, "queue": True})
    assert not memory.fleet.claims


def test_a_waiting_claim_is_withdrawn_at_its_end_and_never_granted_after_it(memory):
    memory.claim(ONE | {"replicas": 2}, "holder")
    memory.claim(ONE | {"queue": True, "until": "+1h"}, "job")
    memory.release("holder")
    (turn,) = turns.plan_turns(memory.fleet.planning_snapshot(), at(0.5))
    assert turns.take_turn(memory.fleet, turn, at(0.5)) and not turns.take_turn(memory.fleet, turn, at(1))
    assert not list(turns.plan_turns(memory.fleet.planning_snapshot(), at(1)))
    assert [(event.kind, event.detail) for event in memory.pass_time(at(1))] == [
        ("claim.released", "expired")
    ]


def test_profiles_and_batches_give_ends(memory):
    with pytest.raises(BadInput, match="must be relative"):
        set_profile(memory.fleet, "short", as_request(ONE | {"until": "2030-02-01T00:00Z"}))
    memory.enact(set_profile(memory.fleet, "short", as_request(ONE | {"until": "+2h"})))
    memory.pass_time(at(1))
    memory.claim({"profile": "short"}, "job")
    batch = Batch({"other": as_request(ONE | {"until": "+5h"})})
    memory.enact(claims.commit(memory.fleet, "default", batch, UUID(int=1), memory.now, make_solve()))
    assert (end_of(memory), end_of(memory, "other")) == (at(3), at(6))


def test_until_a_restore_is_confirmed_an_end_only_marks_a_claim():
    memory = Memory(host("h", *gpus(1), managed=True))
    memory.claim(ONE | {"until": "+1h"}, "job")
    memory.enact(Change(restores={"1": Restore(1)}))
    memory.pass_time(at(1))
    assert stored(memory).shares and stored(memory).lifetime.lapsed == "expired"


@pytest.mark.parametrize("owner", ["default", EVERY_PROJECT])
def test_the_longest_duration_counts_from_the_grant(memory, owner):
    limit_duration(memory, 8, owner)
    with pytest.raises(OverQuota, match="last 8h, so it must end by 2030-01-01T08:00:00Z"):
        memory.claim(ONE | {"until": "+9h", "queue": True})
    memory.claim(ONE | {"replicas": 2}, "holder")
    memory.claim(ONE | {"queue": True}, "job")
    assert (end_of(memory, "holder"), end_of(memory)) == (at(8), None)
    memory.release("holder")
    memory.pass_time(at(5))
    assert end_of(memory) == at(13)
    move_end(memory, "+2h")
    memory.pass_time(at(6))
    for until in ("+8h", "never"):
        with pytest.raises(OverQuota, match="must end by 2030-01-01T13:00:00Z"):
            move_end(memory, until)
    move_end(memory, "+7h")
    assert end_of(memory) == at(13)


def test_a_new_longest_duration_ends_nothing_but_lets_no_longer_claim_grow(memory):
    memory.claim(ONE, "job")
    memory.claim(ONE | {"replicas": 2, "queue": True, "until": "+50h"}, "waiting")
    limit_duration(memory, 8)
    assert end_of(memory) is None
    with pytest.raises(OverQuota, match="cannot grow"):
        memory.resize("job", 2)
    move_end(memory, "+20h")
    assert end_of(memory) == at(20)
    memory.release("job")
    memory.pass_time(at(1))
    assert end_of(memory, "waiting") == at(9)


def test_an_allocation_through_placement_is_only_marked_at_its_end():
    memory = Memory(host("h", *gpus(1), managed=True))
    memory.claim(ONE | {"until": "+1h"}, "job")
    memory.enact(Change(progressed=(replace(stored(memory), request=None),)))
    memory.pass_time(at(1))
    assert stored(memory).shares and stored(memory).lifetime.lapsed == "expired"
