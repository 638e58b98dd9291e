"""Sick replicas are swapped for spares or the nearest sound ones, and keep their ranks."""

import pytest

from slotwise import NoFit, Refused
from slotwise.ledger.agent_progress import mark_silent, roll_back_if_overdue
from tests.support.fabrics import fabric, gang, hosts_of, on_host, sicken
from tests.support.managed import Managed
from tests.support.memory import GPU, ask

THREES = {"same": "leaf", "every": 3}


def ranks_of(claim):
    return [replica["rank"] for replica in claim["replicas"]]


def test_the_nearest_sound_host_takes_the_rank_and_the_others_stay():
    memory = fabric([1], [4, 1])
    before = memory.claim(gang(3), "job")
    assert memory.replace("job") == before
    for sick, nearest in (("s1l0h1", "s1l0h3"), ("s1l0h3", "s1l1h0"), ("s1l1h0", "s0l0h0")):
        sicken(memory, sick)
        after = memory.replace("job")
        assert (hosts_of(after), ranks_of(after)) == (["s1l0h0", nearest, "s1l0h2"], [0, 1, 2])
        assert after["replicas"][::2] == before["replicas"][::2] and after["states"] == ["granted"]
    assert memory.fleet.usage["default"]["PGPU", None] == 6


def test_a_refusal_names_the_rule_in_the_way_and_changes_nothing():
    memory = fabric([3, 4], [9])
    memory.claim(gang(6, THREES, hosts={"rules": [THREES], "where": {"spine": "s0"}}), "job")
    sicken(memory, "s0l0h1")
    before = memory.show("job")
    with pytest.raises(NoFit, match="must keep `same leaf every 3` with its other replicas"):
        memory.replace("job")
    assert memory.show("job") == before


def test_a_spare_of_the_same_segment_takes_the_rank_where_there_is_no_other_room():
    memory = fabric([3, 3])
    assert ranks_of(memory.claim(gang(6, THREES, spares=1), "job")) == [0, 1, None, 2, 3, None]
    sicken(memory, "s0l1h0")
    after = memory.replace("job")
    assert (hosts_of(after)[3:], ranks_of(after)[3:]) == (["s0l1h2", "s0l1h1", "s0l1h0"], [2, 3, None])
    with pytest.raises(NoFit):  # Only the sick spare is left to replace.
        memory.replace("job")


def test_a_spare_that_is_used_is_renewed_if_there_is_room():
    memory = fabric([4])
    memory.claim(gang(3, spares=1), "job")
    sicken(memory, "s0l0h0")
    assert hosts_of(memory.replace("job")) == ["s0l0h2", "s0l0h1", "s0l0h3"]


def test_a_replica_that_is_named_leaves_its_host():
    memory = fabric([3])
    memory.claim(gang(2), "job")
    assert hosts_of(memory.replace("job", 0)) == ["s0l0h2", "s0l0h1"]
    assert hosts_of(memory.claim(on_host("s0l0h0"))) == ["s0l0h0"]


@pytest.fixture
def blocked():
    """A claim on managed hosts, of which the first can no longer prepare its sick device."""
    memory = fabric([3], kind=Managed)
    for name in hosts_of(memory.claim(gang(2), "job")):
        memory.say(name)
    sicken(memory, "s0l0h0")
    memory.say("s0l0h0", "waiting")
    assert memory.show("job")["state"] == "blocked"
    return memory


def test_on_managed_hosts_it_takes_over_once_prepared_whatever_the_sick_host_says(blocked):
    started = blocked.replace("job")
    assert (hosts_of(started), started["destinations"]["0"]["rank"]) == (["s0l0h0", "s0l0h1"], 0)
    assert blocked.replace("job") == started
    blocked.say("s0l0h0", "failed")
    blocked.say("s0l0h2")
    done = blocked.show("job")
    assert (hosts_of(done), done["states"]) == (["s0l0h2", "s0l0h1"], ["ready"])
    assert {order.goal for order in blocked.orders("s0l0h0")} == {"clean"}


def test_a_destination_that_is_never_prepared_leaves_the_claim_as_it_was(blocked):
    blocked.replace("job")
    claim = blocked.fleet.claims["default", "job"]
    blocked.enact(roll_back_if_overdue(blocked.fleet, claim.uuid, claim.preparation.deadline))
    after = blocked.show("job")
    assert (hosts_of(after), after["cause"]["code"]) == (["s0l0h0", "s0l0h1"], "move_undone")
    assert "destinations" not in after


@pytest.mark.parametrize("trouble", ["cordoned", "silent"])
def test_a_spare_that_is_out_of_service_gets_no_rank(trouble):
    memory = fabric([3], kind=Managed)
    for name in hosts_of(memory.claim(gang(3, spares=2), "job")):
        memory.say(name)
    sicken(memory, "s0l0h0")
    if trouble == "cordoned":
        memory.cordon("s0l0h1")
    else:
        memory.enact(mark_silent(memory.fleet, ["s0l0h1"]))
    assert hosts_of(memory.replace("job"))[0] == "s0l0h2"


def test_a_rank_on_a_silent_host_is_replaced():
    memory = fabric([2], kind=Managed)
    memory.claim(gang(1), "job")
    memory.say("s0l0h0")
    memory.enact(mark_silent(memory.fleet, ["s0l0h0"]))
    assert memory.replace("job")["destinations"]["0"]["host"] == "s0l0h1"


def test_a_replica_that_was_named_never_gets_a_rank_again():
    memory = fabric([3])
    memory.claim(gang(3, spares=2), "job")
    assert hosts_of(memory.replace("job", 0)) == ["s0l0h1", "s0l0h0", "s0l0h2"]
    sicken(memory, "s0l0h1")
    assert hosts_of(memory.replace("job"))[0] == "s0l0h2"
    with pytest.raises(Refused, match="unsound spare, and would get a rank"):
        memory.resize("job", 4)


def test_a_spare_on_the_same_host_does_not_stand_in_for_a_replica_that_is_named():
    memory = fabric([2])
    assert hosts_of(memory.claim(ask(gpu=GPU) | {"replicas": 2, "spares": 1}, "job")) == ["s0l0h0"] * 2
    assert hosts_of(memory.replace("job", 0)) == ["s0l0h1", "s0l0h0"]


def test_replicas_of_two_segments_that_compete_for_one_host_are_refused_with_the_rule():
    memory = fabric([5])
    rules = [{"same": "leaf", "every": 2}, {"distinct": "host"}]
    hosts = hosts_of(memory.claim(gang(4, *rules) | ask(gpu=GPU), "job"))
    for name in hosts[::2]:
        for device in ("gpu0", "gpu1"):
            sicken(memory, name, device)
    with pytest.raises(NoFit, match="must keep `distinct host`"):
        memory.replace("job")
