"""Making and cancelling reservations, and what their room is kept from."""

import pytest

from slotwise import BadInput, NameTaken, NoFit, OverQuota
from slotwise.formats.fields import Field
from slotwise.formats.reservations import read_new_reservation
from slotwise.ledger import quotas_and_profiles
from slotwise.ledger.reservations import commands
from slotwise.ledger.reservations.placing import plan_new
from slotwise.model.quotas import Quota
from tests.support.memory import GPU, Memory, ask, at_hour, device, gpus, host, hour, picked, vgpu


def gpu(count=1, **more):
    return ask(gpu=GPU | {"count": count}) | more


def cpu(count, **more):
    return ask(cpu={"class": "VCPU", "count": count}) | more


def test_reserved_room_goes_only_to_claims_that_end_in_time():
    memory = Memory(host("h", *gpus(4)))
    memory.reserve(gpu(3), 10, 12)
    assert [memory.capacity(gpu(**end)) for end in ({}, {"until": "+10h"}, {"until": "+601m"})] == [1, 4, 1]
    assert [memory.capacity(gpu(duration=length)) for length in ("10h", "11h")] == [4, 1]
    with pytest.raises(
        NoFit,
        match=r"is reserved: the booking starts at 2030-01-01T10:00:00Z.*a reservation starts before this",
    ):
        memory.claim(gpu(2))
    assert [memory.capacity(gpu(duration="1h"), at=hour(start)) for start in (9, 9.5, 12)] == [4, 1, 4]


def test_a_claim_with_an_end_uses_reserved_room_last():
    memory = Memory(host("a", *gpus(2)), host("b", *gpus(2)))
    reserved = memory.reserve(gpu(2), 10, 12)
    assert not set(picked(memory.claim(gpu(2, until="+1h")))) & set(picked(reserved))
    assert picked(memory.claim(gpu(2, until="+1h"))) == picked(reserved)


def test_an_amount_is_counted_at_its_peak_and_not_as_a_sum():
    memory = Memory(host("h", resources={"VCPU": 10}))
    memory.reserve(cpu(6), 2, 4)
    memory.reserve(cpu(6), 4, 6)
    memory.claim(cpu(6, until="+2h"))
    assert memory.capacity(cpu(1)) == 4


def test_a_reservation_moves_to_let_a_choosier_one_in():
    memory = Memory(host("h", device("a", GPU, model="x"), device("b", GPU, model="y")))
    ((_, first),) = picked(memory.reserve(gpu(), 1, 3, "easy"))
    memory.reserve(ask(gpu=GPU | {"where": {"device": first}}), 2, 4, "choosy", "other")
    assert (
        picked(memory.reservation("easy")) != picked(memory.reservation("choosy", "other")) == [("h", first)]
    )
    assert {(event.kind, event.project) for event in memory.events[-2:]} == {
        ("reservation.made", "other"),
        ("reservation.moved", "default"),
    }


def test_each_moment_may_have_room_while_no_schedule_exists():
    """The long one would have to change devices half way."""
    memory = Memory(host("h", device("a", GPU), device("b", GPU)))
    memory.reserve(ask(gpu=GPU | {"where": {"device": "a"}}), 1, 2)
    memory.reserve(ask(gpu=GPU | {"where": {"device": "b"}}), 2, 3)
    with pytest.raises(NoFit, match=r"The earliest start that would do is 2030-01-01T02:00:00Z\.") as refusal:
        memory.reserve(gpu(), 1, 3)
    assert refusal.value.problem.earliest == hour(2)


def test_a_fleet_that_is_full_of_small_reservations_refuses_one_more_for_sure():
    memory = Memory(*(host(f"h{number}", *gpus(8)) for number in range(10)))
    for number in range(80):
        memory.reserve(gpu(), 1 + number % 3, 5)
    with pytest.raises(NoFit, match="earliest start that would do is 2030-01-01T05:00:00Z"):
        memory.reserve(gpu(), 2, 4)


def test_slices_are_gathered_to_free_a_whole_card():
    memory = Memory(host("h", *gpus(2, GPU, vgpu("4Q", 4))))
    memory.reserve(ask(gpu=vgpu("4Q")) | {"replicas": 4}, 1, 3, "filler")
    memory.reserve(ask(gpu=vgpu("4Q", 2)), 1, 3)
    memory.cancel("filler")
    memory.reserve(ask(gpu=vgpu("4Q") | {"where": {"device": "gpu0"}}), 1, 3)
    assert picked(memory.reserve(gpu(), 2, 4)) == [("h", "gpu1")]


def test_a_claim_with_no_end_leaves_no_later_start():
    memory = Memory(host("h", *gpus(2)))
    memory.claim(gpu())
    with pytest.raises(NoFit, match="No later start would do") as refusal:
        memory.reserve(gpu(2), 1, 2)
    assert refusal.value.earliest is None


def test_the_same_reservation_again_changes_nothing():
    memory = Memory(host("h", *gpus(2)))
    assert memory.reserve(gpu(), 1, 2, "r") == memory.reserve(gpu(), 1, 2, "r")
    with pytest.raises(NameTaken):
        memory.reserve(gpu(), 1, 3, "r")


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [(-1, 2, "from: .* is past"), (2, 2, "until: .* is not after the start"), (1, 100_000, "over ten years")],
)
def test_times_that_make_no_sense_are_refused(start, end, message):
    with pytest.raises(BadInput, match=message):
        Memory(host("h", *gpus(2))).reserve(gpu(), start, end)


@pytest.mark.parametrize("rival", ["claim", "reservation", "quota"])
def test_room_that_is_taken_during_the_search_is_not_booked(rival):
    memory = Memory(host("h", *gpus(2)))
    body = read_new_reservation(Field({"request": gpu(2), "from": at_hour(1), "until": at_hour(2)}, "body"))
    asked = commands.AskedReservation("default", "r", body, "uuid", memory.now)
    plan = plan_new(memory.fleet.planning_snapshot(), commands.admit(memory.fleet, asked))
    assert commands.reserve(memory.fleet, asked, plan)
    {
        "claim": lambda: memory.claim(gpu()),
        "reservation": lambda: memory.reserve(gpu(), 1.5, 3),
        "quota": lambda: memory.limit({"PGPU": 1}),
    }[rival]()
    with pytest.raises(commands.StalePlan):
        commands.reserve(memory.fleet, asked, plan)


def test_claims_and_reservations_share_a_quota_over_time():
    memory = Memory(host("h", *gpus(8)))
    memory.limit({"PGPU": 4})
    memory.claim(gpu(3, until="+2h"), "early")
    with pytest.raises(OverQuota) as refusal:
        memory.reserve(gpu(3), 1, 3)
    assert refusal.value.earliest == hour(2)
    memory.reserve(gpu(3), 2, 4)
    memory.reserve(gpu(4), 4, 6)
    assert [memory.capacity(gpu(**end)) for end in ({"until": "+4h"}, {})] == [1, 0]
    assert memory.capacity(gpu(), at=hour(6)) == 4


def test_a_claim_is_not_extended_into_quota_that_is_reserved():
    memory = Memory(host("a", *gpus(2)), host("b", *gpus(2)))
    memory.limit({"PGPU": 2})
    memory.reserve(gpu(2), 2, 4)
    memory.claim(gpu(2, until="+1h"), "job")
    memory.extend("job", "+2h")
    with pytest.raises(OverQuota, match="reservations leave 0 PGPU of its quota, and this holds 2"):
        memory.extend("job", "+3h")


@pytest.mark.parametrize("limits", [{}, {"PGPU": 4}])
def test_a_members_reservations_count_together_whatever_their_times(limits):
    memory = Memory(host("h", *gpus(8)))
    memory.limit(limits)
    memory.reserve(gpu(3), 1, 2, by_member=True)
    with pytest.raises(OverQuota, match="at whatever times"):
        memory.reserve(gpu(2), 5, 6, by_member=True)
    memory.reserve(gpu(2), 5, 6)


def test_a_reservation_lasts_no_longer_than_a_claim_may():
    memory = Memory(host("h", *gpus(2)))
    memory.enact(quotas_and_profiles.set_quota(memory.fleet, "default", Quota(max_duration=3600)))
    memory.reserve(gpu(), 5, 6)
    with pytest.raises(OverQuota, match="last 1h"):
        memory.reserve(gpu(), 5, 7)
