"""In Fabric Manager's shared mode, a VM's whole GPUs are one partition. The oracle checks the rule itself."""

import pytest

from slotwise import BadInput, NoFit
from tests.support.memory import GPU, Memory, as_host, ask, device, hgx, host, picked

SCRAMBLED = [0, 4, 2, 6, 1, 5, 3, 7]  # No partition follows the order of the devices, or their NUMA nodes.


def vm(count, *rules):
    return ask(*rules, gpu=GPU | {"count": count})


def places(claim):
    return sorted(SCRAMBLED[int(gpu.removeprefix("gpu"))] for _, gpu in picked(claim))


def test_only_the_sizes_of_partitions_go_to_a_vm_but_any_to_a_container():
    memory = Memory(hgx("h", SCRAMBLED))
    assert [memory.capacity(vm(count)) for count in range(1, 9)] == [8, 4, 0, 2, 0, 0, 0, 1]
    assert memory.capacity(vm(3) | {"attach": "container"}) == 2


def test_the_gpus_of_all_needs_together_are_the_partition():
    claim = Memory(hgx("h", SCRAMBLED)).claim(ask(a=GPU, b=GPU | {"count": 3}))
    assert places(claim) in ([0, 1, 2, 3], [4, 5, 6, 7])


@pytest.mark.parametrize("claims", [[(1, 1), (2, 1), (1, 1)], [(2, 1), (1, 2)], [(1, 1), (1, 1), (2, 1)]])
def test_small_claims_leave_a_large_partition_whole(claims):
    memory = Memory(hgx("h", SCRAMBLED))
    for count, replicas in claims:
        memory.claim(vm(count) | {"replicas": replicas})
    assert memory.capacity(vm(4)) == 1


@pytest.mark.parametrize(("count", "replicas"), [(2, 2), (1, 4)])
def test_the_replicas_of_one_claim_leave_a_large_partition_whole(count, replicas):
    memory = Memory(hgx("h", SCRAMBLED))
    memory.claim(vm(count) | {"replicas": replicas})
    assert memory.capacity(vm(4)) == 1


def test_a_resize_adds_partitions():
    memory = Memory(hgx("h", SCRAMBLED))
    memory.claim(vm(2), "vms")
    pairs = [places({"replicas": [replica]}) for replica in memory.resize("vms", 4)["replicas"]]
    assert sorted(pairs) == [[0, 1], [2, 3], [4, 5], [6, 7]]


def test_hosts_that_differ_only_in_their_partitions_are_told_apart():
    memory = Memory(hgx("a"), hgx("b", SCRAMBLED))
    assert memory.capacity(vm(2, {"same": "pcie_switch"})) == 4


@pytest.mark.parametrize(
    ("request_", "cordoned", "problem"),
    [
        (vm(3), [], "its partitions have 1, 2, 4 and 8, not 3"),
        (vm(4), ["gpu0", "gpu1"], "no partition of 4 is all free"),
        (vm(2, {"same": "numa"}), [], "no free partition of 2 keeps the rules"),
        (ask(gpu=GPU | {"count": 2, "where": {"numa": 0}}), [], "no free partition of 2 matches the needs"),
    ],
)
def test_a_refusal_says_how_the_partitions_are_in_the_way(request_, cordoned, problem):
    memory = Memory(hgx("h", SCRAMBLED))
    for gpu in cordoned:
        memory.cordon("h", device=gpu)
    with pytest.raises(NoFit, match=f"a VM must get one partition of Fabric Manager, and {problem}"):
        memory.claim(request_)


def test_a_host_that_is_short_of_gpus_is_not_blamed_on_its_partitions():
    with pytest.raises(NoFit, match="h has 8 free PGPU, and the request is for 9"):
        Memory(hgx("h")).claim(vm(9))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1:2", "1-2"], "is no list of ID:SIZE"),
        (["1:2", "1:4"], "has the sizes 2 and 4"),
        (["1:2"] * 3, "more than 2 GPUs are in partition 1"),
    ],
)
def test_partitions_that_contradict_each_other_are_refused(values, message):
    board = (device(f"gpu{i}", GPU, fabric_partitions=value) for i, value in enumerate(values))
    with pytest.raises(BadInput, match=message):
        as_host(host("h", *board))


def test_a_single_gpu_must_be_a_partition_too():
    board = hgx("h")
    for gpu in board["devices"]:
        gpu["attributes"]["fabric_partitions"] = "0:8"
    with pytest.raises(NoFit, match="its partitions have 8, not 1"):
        Memory(board).claim(ask(gpu=GPU))
