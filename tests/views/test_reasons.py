"""Why a device cannot be had, and why a claim waits."""

import re
from functools import partial

import pytest

from slotwise import Reason
from slotwise.ledger.queue import turns, waiting_reasons
from slotwise.model.reasons import CODES
from slotwise.scheduler import decisions
from slotwise.state.what_ifs import WhatIfs
from slotwise.views.documents import device_view
from tests.support.memory import GPU, MIG, NOW, Memory, ask, device, gpus, host, vgpu
from tests.support.paths import CHECKOUT
from tests.support.processes import eventually

QUEUE = {"queue": True}
FPGA = {"class": "FPGA"}


def several(count, need=GPU):
    return ask(g=need | {"count": count})


def why(memory, name="job"):
    memory.pass_time(NOW)
    return memory.show(name)["reason"]


def test_the_docs_list_every_code():
    reference = (CHECKOUT / "docs/reference.md").read_text()
    table = reference.partition("| Of | Codes |")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(CODES)


def test_a_cordon_hides_no_fault():
    memory = Memory(host("h", device("gpu0", GPU) | {"fault": "Xid 79"}))
    memory.cordon("h", "RMA")
    memory.cordon("h", "loose", device="gpu0")
    status = device_view(memory.fleet, memory.fleet.hosts["h"], memory.fleet.hosts["h"].devices[0])
    assert status.states == ("unhealthy", "cordoned")
    assert status.reasons == (
        "gpu0 is unhealthy: Xid 79",
        "gpu0 is cordoned: loose",
        "the host is cordoned: RMA",
    )
    assert status.causes[0] == Reason("unhealthy", "h", "gpu0", detail="Xid 79")


def test_a_cordon_is_not_blamed_on_a_quota_on_something_else():
    memory = Memory(host("h", device("g", vgpu("4Q", 4))), host("m", device("g", *MIG)))
    memory.limit({"VGPU:4g": 1})
    memory.cordon("h", "fan")
    memory.claim(ask(v=vgpu("4Q", 2)) | QUEUE, "job")
    assert why(memory) == "there is no room that is in service: h is cordoned: fan"


def test_the_reason_follows_its_cause():
    memory = Memory(host("a", *gpus(2)))
    memory.claim(several(1), "holder")
    memory.claim(several(4) | QUEUE, "job")
    assert why(memory) == (
        "it will never fit in this fleet, even if every claim ended: No hosts have 4 PGPU free. "
        "Nearest miss: a has 2 free PGPU, and the request is for 4"
    )
    memory.report(host("a", *gpus(4)))
    assert why(memory) == "there is no room"
    memory.pass_time(NOW)
    assert memory.fleet.claims["default", "job"].queue.kept_units, "It does not wait for its next look."
    memory.limit({"PGPU": 3})
    assert why(memory) == "it is larger than the project's whole quota of 3 PGPU"
    memory.limit({"PGPU": 4})
    assert why(memory) == "the project's quota has no room for more PGPU"
    memory.limit({})
    cards = gpus(4)
    memory.report(host("a", *cards[:3], cards[3] | {"fault": "Xid 79"}))
    assert why(memory) == "there is no room that is in service: gpu3 on a is unhealthy: Xid 79"
    memory.report(host("a", *cards))
    memory.release("holder")
    memory.pass_time(NOW)
    assert memory.show("job")["state"] == "granted" and "reason" not in memory.show("job")


@pytest.mark.parametrize("ahead", [0, 1])
def test_nine_fpgas_never_fit_in_a_fleet_of_two_wherever_they_are_in_the_queue(ahead):
    memory = Memory(host("h", *gpus(1), device("f0", FPGA), device("f1", FPGA)))
    memory.limit({"FPGA": 5})
    for _ in range(1 + ahead):
        memory.claim(several(1) | QUEUE)
    memory.claim(several(9, FPGA) | QUEUE, "job")
    assert why(memory).startswith("it will never fit")
    assert why(memory).endswith("h has 2 free FPGA, and the request is for 9")


def test_a_claim_behind_another_is_told_so():
    memory = Memory(host("a", *gpus(2)))
    memory.claim(several(1), "holder")
    memory.claim(several(2) | QUEUE, "first")
    assert why(memory, "first") == "there is no room"
    memory.claim(several(1) | QUEUE, "job")
    assert why(memory) == "the only room is kept for a claim that is ahead of it"


def test_a_claim_that_outgrows_the_fleet_blames_no_tenant_and_keeps_nothing():
    memory = Memory(host("a", *gpus(2)))
    memory.claim(several(1), "holder")
    memory.claim(several(2) | QUEUE, "job")
    assert (why(memory), memory.capacity(several(1))) == ("there is no room", 0)
    memory.resize("job", 2)
    assert why(memory).startswith("it will never fit") and memory.capacity(several(1)) == 1


@pytest.mark.parametrize("change", ["class", "product", "label"])
def test_nobody_is_preempted_for_a_claim_that_can_no_longer_be_granted(change):
    cards = gpus(2, product="H100")
    memory = Memory(host("a", *cards, attributes={"rack": "r1"}))
    memory.claim(several(1) | {"preemptible": True}, "low", project="other")
    memory.claim(several(2) | QUEUE | {"priority": 5, "hosts": {"where": {"rack": "r1"}}}, "job")
    assert why(memory) == "claims of a lower priority have been given notice"
    if change == "label":
        memory.report(host("a", *cards, attributes={"rack": "r2"}))
    else:
        memory.limit({"PGPU" if change == "class" else "PGPU:H100": 1})
    assert ("never fit" if change == "label" else "whole quota") in why(memory)
    assert "preempt_at" not in memory.show("low", "other") and not memory.fleet.keeper_priorities


@pytest.mark.parametrize("meanwhile", ["idle", "busy", "cordoned"])
def test_a_limit_on_a_product_is_blamed_whatever_is_free(meanwhile):
    memory = Memory(
        host("a", *gpus(4, product="H100", traits=["CUSTOM_H100"])), host("b", *gpus(4, product="A"))
    )
    memory.limit({"PGPU:H100": 2})
    h100s = ask(g=GPU | {"count": 3, "traits": ["CUSTOM_H100"]})
    if meanwhile == "busy":
        memory.claim(h100s, project="other")
    if meanwhile == "cordoned":
        memory.cordon("a")
    memory.claim(h100s | QUEUE, "job")
    assert why(memory) == "it is larger than the project's whole quota of 2 PGPU:H100"


def test_a_reason_and_a_turn_that_were_found_side_by_side_both_take_effect():
    for is_turn_first in (True, False):
        memory = Memory(host("a", *gpus(1)))
        memory.claim(several(9) | QUEUE, "job")
        (turn,) = turns.plan_turns(memory.fleet.planning_snapshot(), NOW)
        found = list(
            waiting_reasons.find_reason_updates(memory.fleet.planning_snapshot(), WhatIfs(), memory.now)
        )
        steps = [
            partial(turns.take_turn, turn=turn, now=NOW),
            partial(waiting_reasons.store_reasons, updates=found),
        ]
        for step in steps if is_turn_first else steps[::-1]:
            change = step(memory.fleet)
            assert change
            memory.enact(change)
        assert memory.show("job")["cause"]["code"] == "never_fits"


def test_a_missing_device_is_named_and_not_called_hopeless():
    memory = Memory(host("a", *gpus(1)))
    memory.claim(several(1), "holder")
    memory.report(host("a"))
    memory.claim(several(1) | QUEUE, "job")
    assert why(memory) == "there is no room that is in service: gpu0 on a is missing from its host's report"


def test_a_search_that_is_cut_short_blames_nothing(monkeypatch):
    memory = Memory(host("a", *gpus(4)))
    memory.claim(several(3) | {"rules": [{"same": "pcie_switch"}]} | QUEUE, "job")
    monkeypatch.setattr(decisions, "THOROUGH_STEPS", 1)
    assert [
        reason.code
        for _, reason in waiting_reasons.find_reason_updates(
            memory.fleet.planning_snapshot(), WhatIfs(), memory.now
        )
    ] == ["undecided"]


def test_a_server_gives_the_real_reason_at_once_and_renews_it(client):
    client.report(host("h", *gpus(2)))
    client.cordon("h", reason="fan")
    client.claim("holder", ask(g=GPU) | QUEUE)
    claim = client.claim("job", several(2) | QUEUE)
    assert claim.cause == Reason("out_of_service", cause=Reason("host_cordoned", "h", detail="fan"))
    client.uncordon("h")
    eventually(lambda: client.get_claim("job").cause == Reason("no_room"))
