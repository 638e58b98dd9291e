"""Resizing, moving, batches, alternatives, fixes and drains, on the cases that people meet."""

from datetime import timedelta
from unittest.mock import ANY
from uuid import uuid4

import pytest

from slotwise import NoFit, NotReady, OverQuota, Refused
from slotwise.ledger import agent_progress, claims, maintenance, moves
from slotwise.ledger.scheduling import make_solve
from slotwise.model.claim_changes import Batch, Move
from slotwise.model.hosts import Drain
from slotwise.planning import drains
from tests.support.managed import Managed
from tests.support.memory import GPU, MIG, Memory, as_request, ask, device, gpus, host, picked, vgpu

ONE, SLICE = ask(g=GPU), ask(g=vgpu("4Q"))


def move(memory, name, *replicas, to=()):
    memory.enact(
        moves.start(memory.fleet, memory.fleet.claims["default", name], Move(replicas, to), make_solve())
    )
    return memory.show(name)


def finish(memory, name, confirm):
    memory.enact(moves.finish(memory.fleet.claims["default", name], confirm=confirm))
    return memory.show(name)


def commit(memory, release=(), **wanted):
    batch = Batch({name: as_request(request) for name, request in wanted.items()}, release)
    memory.enact(claims.commit(memory.fleet, "default", batch, uuid4(), memory.now, make_solve()))


def test_a_cluster_is_credited_with_its_own_vgpus():
    memory = Memory(host("h", device("a2", vgpu("4Q", 4))))
    held = memory.claim(SLICE | {"replicas": 3}, "cluster")
    answers = [memory.answer([SLICE | {"replicas": count}], ["cluster"]) for count in (3, 4, 5)]
    assert [(answer.fits, [shortfall.short for shortfall in answer.shortfalls]) for answer in answers] == [
        (True, []),
        (True, []),
        (False, [1]),
    ]
    with pytest.raises(NoFit, match="1 replica short"):
        memory.resize("cluster", 5)
    assert memory.show("cluster") == memory.resize("cluster", 3) == held
    assert memory.resize("cluster", 4)["replicas"][:3] == held["replicas"]


@pytest.mark.parametrize(("cards", "types"), [(1, ["half", "half"]), (2, [None, None])])
def test_two_replicas_that_prefer_a_whole_device_share_the_only_one(cards, types):
    memory = Memory(host("h", *gpus(cards, GPU, vgpu("half", 2))))
    claim = memory.claim({"replicas": 2, "needs": {"g": [GPU, vgpu("half")]}})
    assert [replica["assignments"][0]["type"] for replica in claim["replicas"]] == types


@pytest.mark.slow
def test_a_large_gang_gets_as_many_first_choices_as_leave_room_for_the_rest():
    memory = Memory(*(host(f"h{n}", *gpus(8, GPU, vgpu("half", 2))) for n in range(20)))
    claim = memory.claim({"replicas": 250, "needs": {"g": [GPU, vgpu("half")]}})
    assert (
        sum(replica["assignments"][0]["type"] is None for replica in claim["replicas"]) == 70
    )  # and 180 halves of 90


def test_a_replica_keeps_its_id_when_another_goes():
    memory = Memory(host("h", *gpus(4)))
    before = memory.claim(ONE | {"replicas": 3}, "pool")["replicas"]
    for _ in range(2):  # as when an answer is lost
        staying = memory.resize("pool", 2, remove=(0,))["replicas"]
        assert staying == [replica | {"rank": rank} for rank, replica in enumerate(before[1:])]
    assert [replica["id"] for replica in memory.resize("pool", 3)["replicas"]] == [1, 2, 3]


def test_a_batch_happens_whole_with_credit_for_what_it_gives_up():
    memory = Memory(host("h", *gpus(4)))
    commit(memory, old=ONE, pool=ONE | {"replicas": 3})
    before = dict(memory.fleet.consumers)
    with pytest.raises(NoFit, match="Claim 'more' is 1 replica short"):
        commit(memory, ("old",), pool=ONE, new=ONE | {"replicas": 2}, more=ONE | {"replicas": 2})
    assert memory.fleet.consumers == before
    for _ in range(2):
        commit(memory, ("old",), pool=ONE, new=ONE | {"replicas": 3})
    assert {name: len(own.shares) for (_, name), own in memory.fleet.claims.items()} == {"pool": 1, "new": 3}


def test_a_batch_has_no_credit_for_what_must_be_cleaned():
    memory = Managed(host("h", *gpus(1)))
    memory.claim(ONE, "old")
    with pytest.raises(NoFit):
        commit(memory, ("old",), new=ONE)


@pytest.mark.parametrize(("confirm", "where"), [(True, "b"), (False, "a")])
def test_a_move_holds_both_ends_even_at_the_quota(confirm, where):
    memory = Memory(host("a", *gpus(1, *MIG)))
    memory.limit({"VGPU": 1})
    of_type = memory.claim(ask(g={"class": "VGPU"}), "vm")["replicas"][0]["assignments"][0]["type"]
    with pytest.raises(NoFit):
        move(memory, "vm")
    memory.report(host("b", *gpus(1, vgpu("tiny", 99), *MIG)))
    moving = move(memory, "vm")
    assert (moving["destinations"]["0"]["assignments"][0]["type"], move(memory, "vm")) == (of_type, moving)
    with pytest.raises(Refused, match="is moving"):
        memory.resize("vm", 2)
    assert picked(finish(memory, "vm", confirm)) == [(where, "gpu0")]
    with pytest.raises(OverQuota):
        memory.claim(ask(g=vgpu("1g")))


def test_a_gang_keeps_its_rules_on_hosts_when_it_moves():
    memory = Memory(
        *(host(f"{rack}{n}", *gpus(1), attributes={"rack": rack}) for rack in "rs" for n in (0, 1))
    )
    first = memory.claim(ONE | {"replicas": 2, "hosts": {"rules": [{"same": "rack"}]}}, "gang")
    with pytest.raises(NoFit):
        move(memory, "gang", 0)
    move(memory, "gang")
    assert {name[0] for name, _ in picked(finish(memory, "gang", True))} == {"r", "s"} - {
        picked(first)[0][0][0]
    }


@pytest.mark.parametrize("change", ["growth", "move"])
def test_what_cannot_be_prepared_costs_a_running_claim_nothing(change):
    memory = Managed(host("a", *gpus(1)))
    memory.claim(ONE, "vm")
    memory.say("a")
    running = memory.show("vm")
    memory.report(host("b", *gpus(1), managed=True))
    memory.resize("vm", 2) if change == "growth" else move(memory, "vm")
    if change == "move":
        with pytest.raises(NotReady):
            finish(memory, "vm", True)
    memory.say("b", "failed")
    broke = {"code": "not_prepared", "host": "b", "device": "gpu0", "detail": "why"}
    assert memory.show("vm") == running | {
        "etag": ANY,
        "reason": f"its {change} was undone: on b, gpu0: why",
        "cause": {"code": f"{change}_undone", "cause": broke},
    }
    assert (memory.states("a"), memory.states("b")) == (["held"], ["quarantined"])


def test_the_one_instance_that_blocks_a_profile_is_named():
    memory = Memory(host("h", device("a100", *MIG)))
    for _ in range(7):
        claim = memory.claim(ask(g=vgpu("1g")))
        slot = claim["replicas"][0]["assignments"][0]["slot"]
        memory.release(claim["name"])
        memory.claim(ask(g=vgpu("1g")), f"at-{slot}")
    for slot in (2, 3, 4, 6):
        memory.release(f"at-{slot}")
    fixes = memory.fixes(ask(g=vgpu("3g")))
    assert (fixes["release"].detail, fixes["release"].is_least) == ("Release default/at-5.", True)
    assert fixes["move"].detail == "Move default/at-5 (--replica 0 --to h --avoid a100=4-7)."


def test_a_drain_finds_room_for_all_at_once_or_says_who_has_none():
    memory = Memory(host("old", *gpus(3)))
    memory.claim(ONE, "small")
    memory.claim(ask(g=GPU | {"count": 2}), "large")
    memory.cordon("old", "drained")
    memory.report(host("two", *gpus(2)))

    def drained():
        return {
            relocation.claim: relocation.to
            for relocation in drains.plan_drain(memory.fleet.planning_snapshot(), ["old"])
        }

    assert drained() == {"large": ("two",), "small": ()}
    memory.report(host("one", *gpus(1)))
    assert drained() == {"large": ("two",), "small": ("one",)}


def test_hosts_that_are_drained_together_do_not_count_on_the_same_room():
    memory = Memory(host("a", *gpus(1)), host("b", *gpus(1)))
    for name in "xy":
        memory.claim(ONE, name)
    memory.report(host("spare", *gpus(1)))
    memory.enact(maintenance.cordon_hosts(memory.fleet, Drain(("a", "b")), "drained"))
    moved, stuck = drains.plan_drain(memory.fleet.planning_snapshot(), ["a", "b"])
    assert (moved.to, moved.reason, stuck.to) == (("spare",), None, ())
    assert "No hosts have 1 PGPU free" in stuck.reason


@pytest.mark.parametrize(("policy", "hosts"), [("pack", 1), ("spread", 4)])
def test_a_policy_packs_or_spreads(policy, hosts):
    memory = Memory(*(host(name, *gpus(4)) for name in "abcd"))
    granted = [memory.claim(ONE | {"policy": policy, "replicas": 2}) for _ in range(2)]
    assert len({name for claim in granted for name, _ in picked(claim)}) == hosts


def mixed_card():
    return device("card", *(vgpu(name, 4) | {"mode": "shared"} for name in ("BIG", "A", "B")))


@pytest.mark.parametrize(
    "request_", [ask(g={"class": "VGPU"}) | {"replicas": 3}, ask(g={"class": "VGPU", "count": 3})]
)
def test_a_need_without_a_type_gets_what_the_quotas_leave_and_moves_as_it_is(request_):
    memory = Memory(host("a", mixed_card()))
    memory.limit({"VGPU:BIG": 0, "VGPU:A": 2, "VGPU:B": 1})

    def types(claim):
        return sorted(
            (assignment["need"], assignment["type"])
            for replica in claim["replicas"]
            for assignment in replica["assignments"]
        )

    assert types(memory.claim(request_, "vm")) == [("g", "A"), ("g", "A"), ("g", "B")]
    memory.report(host("b", mixed_card()))
    move(memory, "vm")
    assert types(finish(memory, "vm", True)) == [("g", "A"), ("g", "A"), ("g", "B")]


def test_a_project_at_its_quota_makes_one_move_at_a_time_and_a_drain_sees_it():
    memory = Memory(host("a", *gpus(2)))
    memory.limit({"PGPU": 2})
    for name in "xy":
        memory.claim(ONE, name)
    memory.report(host("b", *gpus(2)))
    move(memory, "x")
    with pytest.raises(OverQuota, match="while 'x' moves"):
        move(memory, "y")
    assert [
        (relocation.claim, relocation.to)
        for relocation in drains.plan_drain(memory.fleet.planning_snapshot(), ["b"])
    ] == [("x", ())]


def test_a_blocked_claim_whose_only_replica_is_replaced_in_vain_has_failed():
    memory = Managed(host("a", *gpus(2)))
    memory.claim(ONE, "vm")
    memory.say("a")
    memory.say("a", "waiting")
    uuid = memory.resize("vm", 1, remove=(0,))["uuid"]
    memory.enact(agent_progress.roll_back_if_overdue(memory.fleet, uuid, memory.now + timedelta(days=1)))
    assert memory.show("vm")["state"] == "failed"
