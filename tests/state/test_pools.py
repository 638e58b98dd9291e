"""Dedicated cores: who gets which threads, how they are counted, and what a new report may change."""

import pytest

from slotwise import BadInput, NoFit
from slotwise.ledger import moves
from slotwise.ledger.scheduling import make_solve
from slotwise.model.claim_changes import Move
from slotwise.views.documents import host_view
from tests.support.memory import GPU, NOW, Memory, as_host, ask, gpus, host, pcpu, threads, with_cores


def one_node(*cores, name="h", **node):
    return {"name": name, "numa": [{"id": 0, "cores": list(cores), **node}]}


def counted(memory, resource_class="PCPU"):
    (count,) = (c for c in host_view(memory.fleet.hosts["h"]).classes if c.resource_class == resource_class)
    return count.total, count.held, count.free, count.stranded


def test_a_need_gets_whole_cores_and_all_their_threads_are_counted():
    memory = Memory(one_node([4, 68], [5, 69], [6, 70]))
    (assignment,) = memory.claim(ask(cpu=pcpu(3)))["replicas"][0]["assignments"]
    assert (assignment["amount"], assignment["cpus"]) == (4, [4, 68, 5, 69])
    assert counted(memory) == (6, 4, 2, 0)
    assert memory.fleet.usage["default"]["PCPU", None] == 4
    assert memory.capacity(ask(cpu=pcpu(1))) == 1
    with pytest.raises(NoFit, match="h has 2 free PCPU, and the request is for 3"):
        memory.claim(ask(cpu=pcpu(3)))


def test_a_hybrid_cpu_gives_the_cores_that_waste_least():
    memory = Memory(with_cores(host("h"), [2] * 8 + [1] * 16))
    assert [memory.capacity(ask(cpu=pcpu(count))) for count in (1, 2, 3, 5)] == [24, 16, 10, 6]
    assert threads(memory.claim(ask(cpu=pcpu(3)))) == [[0, 1, 16]]
    assert threads(memory.claim(ask(cpu=pcpu(1)))) == [[17]]


def test_a_wide_host_with_a_few_odd_cores_is_counted_exactly():
    memory = Memory(with_cores(host("h"), [2] * 94 + [1] * 2, [2] * 95 + [1]))
    assert memory.capacity(ask(cpu=pcpu(3))) == 192 // 2
    assert memory.capacity(ask({"same": "numa"}, cpu=pcpu(7))) == 2 * (96 // 4)
    assert memory.capacity(ask({"same": "numa", "needs": ["a"]}, a=pcpu(13), b=pcpu(3))) == 192 // (7 + 2)


@pytest.mark.parametrize(("sizes", "count"), [([2] * 8, 9), ([2] * 7 + [1], 10), ([2] * 6 + [4], 9)])
def test_cores_are_dealt_over_the_nodes_of_the_gpus(sizes, count):
    memory = Memory(with_cores(host("h", *gpus(4)), sizes, sizes))
    assignments = memory.claim(ask(gpu=GPU | {"count": 3}, cpu=pcpu(count)))["replicas"][0]["assignments"]
    gpu_nodes = [a["numa"] for a in assignments if a["device"]]
    assert {gpu_nodes.count(a["numa"]): len(a["cpus"]) for a in assignments if a["cpus"]} == {2: 6, 1: 4}


@pytest.mark.parametrize(
    ("nodes", "free", "counts"),
    [
        ([[[0, 2], [1, 3], [4, 5]]], [4, 5], (6, 2, 2, 2)),  # Its threads now have other siblings.
        ([[[2, 3]], [[0, 1]]], [2, 3], (6, 2, 2, 2)),  # Its core is on another node.
        ([[[2, 3]]], [2, 3], (4, 2, 2, 0)),  # Its core is no longer listed.
    ],
)
def test_a_new_report_gives_no_held_thread_to_another(nodes, free, counts):
    memory = Memory(one_node([0, 1], [2, 3]))
    memory.claim(ask(cpu=pcpu(2)), "first")
    memory.report({"name": "h", "numa": [{"id": node, "cores": cores} for node, cores in enumerate(nodes)]})
    assert counted(memory) == counts
    assert threads(memory.claim(ask(cpu=pcpu(2)))) == [free]
    assert memory.capacity(ask(cpu=pcpu(1))) == 0
    assert threads(memory.show("first")) == [[0, 1]]
    memory.release("first")
    assert counted(memory)[3] == 0


def test_held_threads_that_a_report_calls_shared_are_in_no_cpuset_until_they_are_released():
    memory = Memory(one_node([0, 1]))
    memory.claim(ask(cpu=pcpu(2)), "first")
    memory.report(one_node(resources={"VCPU": 4}, attributes={"cpuset": "0-3"}))
    assert host_view(memory.fleet.hosts["h"]).numa[0].attributes["cpuset"] == "2-3"
    assert counted(memory, "VCPU") == (4, 0, 2, 2)
    memory.release("first")
    assert host_view(memory.fleet.hosts["h"]).numa[0].attributes["cpuset"] == "0-3"
    assert counted(memory, "VCPU") == (4, 0, 4, 0)


def test_plain_pcpu_is_not_rounded_and_still_counts_once_the_node_lists_cores():
    memory = Memory(one_node(resources={"PCPU": 6}))
    (assignment,) = memory.claim(ask(cpu=pcpu(3)))["replicas"][0]["assignments"]
    assert (assignment["amount"], assignment["cpus"]) == (3, [])
    memory.report(one_node([0, 1], [2, 3], [4, 5]))
    assert counted(memory) == (6, 3, 2, 1)


def test_a_resize_and_a_move_take_other_cores():
    memory = Memory(one_node([0, 1], [2, 3]), one_node([8, 9], name="other"))
    memory.cordon("other")
    memory.claim(ask(cpu=pcpu(2)), "vm")
    assert threads(memory.resize("vm", 2)) == [[0, 1], [2, 3]]
    assert threads(memory.resize("vm", 1, remove=(0,))) == [[2, 3]]
    memory.uncordon("other")
    memory.enact(moves.start(memory.fleet, memory.fleet.claims["default", "vm"], Move(), make_solve()))
    memory.enact(moves.finish(memory.fleet.claims["default", "vm"], confirm=True))
    assert threads(memory.show("vm")) == [[8, 9]]
    assert counted(memory) == (4, 0, 4, 0)


def test_a_waiting_claim_keeps_cores_and_preempts_for_the_rest():
    memory = Memory(one_node(*([2 * core, 2 * core + 1] for core in range(4))))
    memory.limit({"PCPU": 100})
    memory.claim(ask(cpu=pcpu(2)), "firm")
    memory.claim(ask(cpu=pcpu(3)) | {"preemptible": True}, "spot")
    memory.claim(ask(cpu=pcpu(5)) | {"queue": True, "priority": 5}, "urgent")
    memory.pass_time(NOW)
    assert memory.capacity(ask(cpu=pcpu(1))) == 0
    assert [name for name in ("firm", "spot") if "preempt_at" in memory.show(name)] == ["spot"]
    memory.release("spot")
    assert memory.capacity(ask(cpu=pcpu(1))) == 0
    memory.pass_time(NOW)
    assert threads(memory.show("urgent")) == [[2, 3, 4, 5, 6, 7]]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (one_node([0, 1], [1, 2]), "CPU 1 is listed twice"),
        (one_node([]), "has no threads"),
        (one_node([0, 1], resources={"PCPU": 4}), "PCPU is the threads of its cores"),
        (one_node([0, 1], attributes={"cpuset": "1-3"}), "is for shared CPUs, but has 1,"),
        (one_node([0, 1]) | {"resources": {"PCPU": 2}}, "both counted on the host and"),
        (one_node([0, 1]) | {"root": "nova"}, "are Nova's"),
    ],
)
def test_a_host_whose_cores_contradict_it_is_refused(document, message):
    with pytest.raises(BadInput, match=message):
        as_host(document)
