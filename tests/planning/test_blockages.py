from datetime import timedelta

from slotwise.planning import blockages
from slotwise.planning.blockages import find_lapsed_blockers, find_stuck_claims
from tests.support.memory import GPU, NOW, VF, Memory, ask, device, gpus, host


def on(name):
    return ask(g=GPU) | {"hosts": {"where": {"rack": name}}}


def stuck_on(memory, *names):
    for name in names:
        memory.cordon(name)
    snapshot = memory.fleet.planning_snapshot()
    return find_stuck_claims(snapshot, [snapshot.hosts[name] for name in names])


def two_full_hosts():
    memory = Memory(host("a", *gpus(1)), host("b", *gpus(1)))
    memory.claim(ask(g=GPU))
    memory.claim(ask(g=GPU))
    return memory


def test_two_claims_do_not_both_count_on_one_free_device():
    memory = two_full_hosts()
    assert set(stuck_on(memory, "a", "b").by_host) == {"a", "b"}
    memory.report(host("c", *gpus(1)))
    assert len(stuck_on(memory, "a", "b").by_host) == 1
    memory.report(host("d", *gpus(1)))
    assert stuck_on(memory, "a", "b") == ({}, [])


def test_hosts_past_the_limit_are_said_to_be_unchecked(monkeypatch):
    monkeypatch.setattr(blockages, "_MAX_DRAINED_CLAIMS", 1)
    stuck = stuck_on(two_full_hosts(), "a", "b")
    assert (list(stuck.by_host), stuck.unchecked_hosts) == (["a"], ["b"])


def blockers(memory):
    memory.pass_time(NOW + timedelta(minutes=5))
    pairs = find_lapsed_blockers(memory.fleet.planning_snapshot())
    return [(waiting.name, lapsed.name) for waiting, lapsed in pairs]


def test_only_a_lapsed_claim_that_is_in_the_way_blocks():
    memory = Memory(host("h", device("gpu0", GPU), device("nic0", VF)))
    memory.claim(ask(g=GPU) | {"lease": "1m"}, "old")
    memory.claim(ask(n=VF) | {"lease": "1m"}, "aside")
    memory.claim(ask(g=GPU | {"count": 2}) | {"queue": True}, "hopeless")
    memory.claim(ask(g=GPU) | {"queue": True}, "next")
    assert blockers(memory) == [("next", "old")]


def test_a_lapsed_claim_blocks_by_its_projects_quota():
    memory = Memory(*(host(name, *gpus(2), attributes={"rack": name}) for name in "ab"))
    memory.limit({"PGPU": 1})
    memory.claim(on("a") | {"lease": "1m"}, "old")
    memory.claim(on("a") | {"lease": "1m"}, "foreign", "other")
    memory.claim(on("b") | {"queue": True}, "next")
    assert blockers(memory) == [("next", "old")]
