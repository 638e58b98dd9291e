"""Segments and rails in capacity, refusals, fixes, resizes and the queue."""

import pytest

from slotwise import BadInput, NoFit, OverQuota
from tests.support.fabrics import WHOLE_HOST, fabric, gang, hosts_of, leaves_of, on_host
from tests.support.memory import GPU, NOW, VF, Memory, ask, device, host

FOURS = {"same": "leaf", "every": 4}


def test_capacity_refusal_and_fix_count_whole_segments():
    memory = fabric([7, 3], [9, 3])
    assert memory.capacity(WHOLE_HOST | {"hosts": {"rules": [FOURS]}}) == 12
    with pytest.raises(NoFit) as refusal:
        memory.claim(gang(16, FOURS))
    assert "room for 12 replicas with same leaf every 4, and 16 are needed" in refusal.value.detail
    assert "at most 3 of a segment's 4 replicas fit under `same leaf every 4`" in refusal.value.detail
    fixes = memory.fixes(gang(16, FOURS))
    assert (fixes["shrink"].replicas, [rule.every for rule in fixes["relax"].rules]) == (12, [4])


def test_a_quota_that_ends_within_a_segment_is_named():
    memory = fabric([8])
    memory.limit({"PGPU": 12})
    assert memory.capacity(gang(4, FOURS)) == 4
    with pytest.raises(OverQuota, match="leaves 12 PGPU, and this takes 16"):
        memory.claim(gang(8, FOURS))


def test_a_preferred_segment_is_dropped_and_listed():
    claim = fabric([3, 1]).claim(gang(4, FOURS | {"strength": "preferred"}))
    assert [rule["every"] for rule in claim["relaxed"]] == [4]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (gang(6, FOURS), "6 does not divide into segments of 4. Ask for 4 or 8"),
        (WHOLE_HOST | {"hosts": {"rules": [FOURS]}}, "1 does not divide into segments of 4. Ask for 4."),
        (gang(8, FOURS, spares=4), "leaves none to work"),
        (ask({"same": "numa", "every": 2}, gpu=GPU), "unknown key"),
        (gang(2, {"aligned": "rail", "needs": ["nic"]}), "there is no need 'nic'"),
    ],
)
def test_a_wrong_request_is_told_its_fix(request_, message):
    with pytest.raises(BadInput, match=message):
        fabric([8]).claim(request_)


def test_a_claim_is_resized_by_whole_segments():
    memory = fabric([4, 5, 4])
    before = hosts_of(memory.claim(gang(8, FOURS), "job"))
    with pytest.raises(BadInput, match="Ask for 4 or 8"):
        memory.resize("job", 7)
    with pytest.raises(BadInput, match="only whole ones can be removed"):
        memory.resize("job", 4, remove=(1,))
    assert hosts_of(memory.resize("job", 4, remove=(0, 1, 2, 3))) == before[4:]
    assert set(leaves_of(memory.resize("job", 12)).values()) == {4}


def test_a_waiting_gang_starts_once_a_whole_domain_is_free():
    memory = fabric([4, 4, 4])
    for leaf in (0, 1):
        memory.claim(on_host(f"s0l{leaf}h0"), f"in-{leaf}")
    assert memory.claim(gang(8, FOURS, queue=True), "job")["state"] == "waiting"
    memory.release("in-1")
    memory.pass_time(NOW)
    assert leaves_of(memory.show("job")) == {"s0l1": 4, "s0l2": 4}


@pytest.mark.slow
def test_preemption_frees_whole_domains_with_the_fewest_victims():
    """Each leaf has six tenants, but for three that have two or three.

    Far too many sets are smaller to try.
    """
    memory, tenants = fabric([8] * 12), {leaf: {9: 2, 4: 3, 7: 3}.get(leaf, 6) for leaf in range(12)}
    for leaf, count in tenants.items():
        for number in range(count):
            memory.claim(on_host(f"s0l{leaf}h{number}", preemptible=True), f"small-{leaf}-{number}")
    memory.claim(gang(24, {"same": "leaf", "every": 8}, queue=True, priority=1), "job")
    memory.pass_time(NOW)
    victims = [claim.name for claim in memory.fleet.consumers.values() if claim.lifetime.preempt_at]
    assert sorted(name.split("-")[1] for name in victims) == list("44477799")
    for name in victims:
        memory.release(name)
    memory.pass_time(NOW)
    assert leaves_of(memory.show("job")) == {"s0l4": 8, "s0l7": 8, "s0l9": 8}


def railed(name, *rails):
    return host(name, *(device(f"nic{rail}", VF, rail=rail) for rail in rails))


ON_TWO_RAILS = ask(nic=VF | {"count": 2}) | {"hosts": {"rules": [{"aligned": "rail"}]}}


def test_every_replica_is_on_the_same_rails_also_after_growth():
    memory = Memory(railed("a", 0, 1), railed("b", 0, 2, 3), railed("c", 1, 2, 3), railed("d", 2, 3, 4))
    assert memory.capacity(ON_TWO_RAILS) == 3
    memory.claim(ON_TWO_RAILS | {"replicas": 2}, "job")
    replicas = memory.resize("job", 3)["replicas"]
    assert {(unit["need"], unit["device"]) for replica in replicas for unit in replica["assignments"]} == {
        ("nic", "nic2"),
        ("nic", "nic3"),
    }
    with pytest.raises(NoFit, match=r"rail=2.*It must keep `aligned rail for nic` with its other replicas"):
        memory.resize("job", 4)


def test_a_refusal_says_that_no_unit_has_a_rail():
    with pytest.raises(NoFit, match="No hosts have a free SRIOV_NET_VF with a value for rail"):
        Memory(host("a", device("nic", VF | {"count": 4}))).claim(ON_TWO_RAILS)


def test_rails_that_would_break_a_ratio_are_not_tried():
    def wide(name, rails):
        offers = (GPU, VF | {"count": 4})
        return host(
            name, *(device(f"{offer['class']}{rail}", offer, rail=rail) for rail in rails for offer in offers)
        )

    paired = ask({"paired": "rail", "ratio": [1, 4]}, gpu=GPU | {"count": 4}, nic=VF | {"count": 16})
    host_rules = [{"aligned": "rail", "needs": ["nic"]}, {"distinct": "host"}]
    with pytest.raises(NoFit):
        Memory(wide("a", range(8)), wide("b", range(5, 13))).claim(
            paired | {"replicas": 2, "hosts": {"rules": host_rules}}
        )


def test_alternatives_are_given_by_whole_segments():
    racks = {f"r{rack}": "new" if rack < 2 else "old" for rack in range(6)}
    memory = Memory(
        *(
            host(f"{rack}h{number}", device("gpu", GPU, product=product), attributes={"leaf": rack})
            for rack, product in racks.items()
            for number in range(10)
        )
    )
    memory.set_levels("leaf")
    either = ask(gpu=[GPU | {"where": {"product": product}} for product in ("new", "old")])
    request = either | {"hosts": {"rules": [{"same": "leaf", "every": 8}]}}
    assert memory.capacity(request) == 48
    assert [racks[name[:2]] for name in hosts_of(memory.claim(request | {"replicas": 32}))[::8]] == [
        "new"
    ] * 2 + ["old"] * 2


def test_gangs_that_have_too_many_segments_together_are_refused_by_counting():
    answer = fabric([10] * 9).answer([gang(40, {"same": "leaf", "every": 8})] * 2, steps=300_000)
    assert (answer.fits, [shortfall.short for shortfall in answer.shortfalls]) == (False, [8])


def test_a_victim_that_is_in_two_domains_counts_once():
    memory = fabric([4] * 12)
    for leaf in range(10):
        memory.claim(on_host(f"s0l{leaf}h0", preemptible=True), f"small-{leaf}")
    hosts = {"where": {"host": ["s0l10h0", "s0l11h0"]}}
    memory.claim(gang(2, preemptible=True, hosts=hosts), "wide")
    memory.claim(gang(8, FOURS, queue=True, priority=1), "job")
    memory.pass_time(NOW)
    assert [claim.name for claim in memory.fleet.consumers.values() if claim.lifetime.preempt_at] == ["wide"]
