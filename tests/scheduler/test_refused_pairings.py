"""A refusal for a `paired` rule says whether the request or the host is at fault."""

import pytest

from slotwise import NoFit
from tests.support.memory import GPU, VF, Memory, ask, device, host


def nearest_miss(gpus, other, **settings):
    """Each of three switches has a GPU, and they have 4, 4 and 3 VFs. One more VF has no known switch."""
    devices = [device(f"gpu{n}", GPU, numa=0, pcie_switch=n) for n in range(3)]
    devices += [
        device(f"nic{n}", VF | {"count": vfs}, numa=0, pcie_switch=n) for n, vfs in enumerate((4, 4, 3))
    ]
    memory = Memory(host("h", *devices, device("nic3", VF), cpus=16))
    rule = {"paired": "pcie_switch", "needs": ["g", "n"]} | settings
    with pytest.raises(NoFit) as refusal:
        memory.claim(ask(rule, g=GPU | {"count": gpus}, n=other))
    return refusal.value.explanation.nearest_miss.partition(", but they do not pair up by ")[2]


def vfs(count):
    return VF | {"count": count}


def test_counts_that_are_not_in_the_ratio_are_told_theirs():
    fix = "give the rule needs: [g, n] and ratio: [1, 4], or write --paired pcie_switch:g=1,n=4"
    cause = f"since g has a count of 2 and n of 8 (to match those counts, {fix})"
    assert nearest_miss(2, vfs(8)) == f"pcie_switch, {cause}"
    assert nearest_miss(2, vfs(8), ratio=[4, 1]) == f"pcie_switch at 4 to 1, {cause}"
    assert nearest_miss(2, vfs(2), ratio=[1, 4]).endswith("leave the rule's ratio out)")


def test_a_host_with_too_few_bundles_is_told_how_many_it_has():
    assert nearest_miss(3, vfs(12), ratio=[1, 4]) == (
        "pcie_switch at 1 to 4: they make at most 2 sets of 1 PGPU and 4 SRIOV_NET_VF with one pcie_switch, "
        "and the request is for 3"
    )
    assert nearest_miss(2, vfs(1), ratio=[2, 1]) == (
        "pcie_switch at 2 to 1: no pcie_switch has 2 PGPU and 1 SRIOV_NET_VF among them"
    )


def test_the_counts_are_not_blamed_where_the_rule_leaves_units_out():
    assert nearest_miss(1, vfs(6), ratio=[1, 4], strength="if_known") == "pcie_switch at 1 to 4"


def test_a_ratio_of_cpus_is_told_that_a_pool_is_one_unit():
    miss = nearest_miss(2, {"class": "VCPU", "count": 16}, paired="numa", ratio=[1, 8])
    assert "takes the whole amount of n as one unit" in miss
