"""A reservation that loses its room is placed again, or its owner is told."""

import pytest

from slotwise.ledger import dedications, hosts
from slotwise.model.bookings import HANDOVER
from slotwise.model.hosts import Dedication
from tests.ledger.reservations.test_commands import gpu
from tests.support.managed import Managed
from tests.support.memory import GPU, Memory, ask, at_hour, gpus, host, hour, picked


def in_rack(name, rack="r1", count=2):
    return host(name, *gpus(2)[:count], attributes={"rack": rack})


WANTED = ask(gpu=GPU | {"count": 2}) | {"hosts": {"where": {"rack": "r1"}}}
LOSSES = {
    "gpu0 on a is cordoned": lambda memory: memory.cordon("a", device="gpu0"),
    "a is closed for maintenance from 2030-01-01T04:00:00Z": lambda memory: memory.close("a", 4, 9),
    "gpu1 on a is missing": lambda memory: memory.report(in_rack("a", count=1)),
    "a has been removed": lambda memory: memory.enact(hosts.remove(memory.fleet, "a")),
    "a is dedicated to other projects": lambda memory: memory.enact(
        dedications.dedicate(memory.fleet, "a", Dedication(("other",)))
    ),
    "its hosts or devices no longer match": lambda memory: memory.report(in_rack("a", rack="r2")),
}


@pytest.mark.parametrize("cause", LOSSES)
def test_it_is_at_risk_until_there_is_other_room(cause):
    memory = Memory(in_rack("a"))
    memory.reserve(WANTED, 3, 5, "r")
    assert not memory.repair_reservations()
    LOSSES[cause](memory)
    (event,) = memory.repair_reservations()
    assert (event.kind, event.project, event.reservation) == ("reservation.at_risk", "default", "r")
    assert event.detail.startswith(cause)
    assert (memory.reservation("r")["state"], memory.reservation("r")["reason"]) == ("at_risk", event.detail)
    assert not memory.repair_reservations()
    memory.report(in_rack("b"))
    assert [(event.kind, event.detail) for event in memory.repair_reservations()] == [
        ("reservation.moved", "to b")
    ]
    assert memory.reservation("r")["state"] == "upcoming"


def test_it_keeps_its_room_while_it_is_at_risk():
    memory = Memory(in_rack("a"))
    memory.reserve(WANTED, 3, 5, "r")
    memory.cordon("a", device="gpu0")
    memory.repair_reservations()
    assert memory.capacity(gpu()) == 0
    memory.uncordon("a", "gpu0")
    assert [event.kind for event in memory.repair_reservations()] == ["reservation.recovered"]


def test_a_claim_that_outstays_its_end_costs_the_room():
    memory = Memory(in_rack("a"))
    memory.claim(gpu(until="+1h"), "stays")
    memory.reserve(WANTED, 3, 5, "r")
    memory.pass_time(hour(1))
    (event,) = memory.repair_reservations()
    assert event.detail == "some PGPU on a is held by a claim that will not have gone in time"


def test_only_the_lost_replica_moves_once_claims_draw_on_it():
    memory = Memory(in_rack("a"), in_rack("b"), in_rack("c"), in_rack("d"))
    memory.reserve(WANTED | {"replicas": 2}, 1, 5, "r")
    memory.pass_time(hour(1))
    claim = memory.claim({"reservation": "r"}, "job")
    memory.report(in_rack("a", count=1))
    memory.repair_reservations()
    assert [replica["host"] for replica in memory.reservation("r")["replicas"]] == ["c", "b"]
    assert [replica["host"] for replica in claim["replicas"]] == ["a", "b"]
    assert [replica["host"] for replica in memory.replace("job")["replicas"]] == ["c", "b"]
    assert sorted(picked(memory.show("job"))) == sorted(picked(memory.reservation("r")))
    assert not memory.repair_reservations()


@pytest.mark.parametrize("is_own", [False, True])
def test_cleaning_that_outlasts_the_handover_costs_the_room_unless_it_is_the_reservations_own(is_own):
    memory = Managed(in_rack("a"), in_rack("b"))
    memory.reserve(WANTED, 1, 5, "r")
    memory.pass_time(hour(1 if is_own else 0))
    memory.claim(
        gpu(until="+1h", hosts={"where": {"host": "a"}}) | ({"reservation": "r"} if is_own else {}), "before"
    )
    memory.say("a")
    memory.release("before")
    memory.pass_time(hour(1) + HANDOVER)
    assert memory.fleet.cleanups and not memory.repair_reservations()
    memory.pass_time(hour(1.1))
    assert [event.detail for event in memory.repair_reservations()] == ([] if is_own else ["to b"])
    assert memory.reservation("r")["from"] == at_hour(1)
