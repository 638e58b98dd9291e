"""That candidates are made lazily, in the promised order. Work is counted in steps, never timed."""

import random

from slotwise.scheduler.candidates.query import Group, Query, Wish
from slotwise.scheduler.candidates.search import find_candidates
from tests.support.memory import GPU, MIG, VF, Memory, device, gpus, host, vgpu

ONE_GPU = Group((("PGPU", 1),))


def singles(count, **more):
    return {f"_g{number}": ONE_GPU for number in range(count)} | more


def allocations(found):
    return [frozenset(candidate.amounts) for candidate in found.candidates]


def test_work_grows_with_the_limit_and_not_with_the_permutations():
    index = Memory(host("h", *gpus(32))).fleet.hosts
    found = find_candidates(index, Query(singles(16), isolate=True), limit=10, steps=10_000)
    assert (len(set(allocations(found))), found.complete) == (10, True)


def test_one_group_too_many_is_ruled_out_by_counting():
    fast = Group((("PGPU", 1),), Wish(frozenset([frozenset(["CUSTOM_FAST"])])))
    cards = gpus(32) + [device(f"fast{n}", GPU, traits=["CUSTOM_FAST"]) for n in range(4)]
    query = Query(singles(8) | {f"_f{number}": fast for number in range(5)})
    assert find_candidates(Memory(host("h", *cards)).fleet.hosts, query, 10, steps=10_000) == ([], [], True)


def test_a_subtree_is_chosen_before_its_devices():
    index = Memory(host("h", *gpus(32), device("nic", VF, numa=1))).fleet.hosts
    node = Group(traits=Wish(frozenset([frozenset(["HW_NUMA_ROOT"])])))
    groups = singles(8, _nic=Group((("SRIOV_NET_VF", 1),)), _node=node)
    assert (
        len(find_candidates(index, Query(groups, True, (frozenset(groups),)), 5, steps=10_000).candidates)
        == 5
    )


def typed(**counts):
    def group(name):
        return Group(
            (("VGPU", 1),), Wish(frozenset([frozenset([f"CUSTOM_TYPE_{name.lstrip('_').upper()}"])]))
        )

    return Query({f"{name}_{n}": group(name) for name, count in counts.items() for n in range(count)})


def test_a_tight_fit_on_cards_is_found():
    index = Memory(host("h", *gpus(8, *MIG))).fleet.hosts
    assert len(find_candidates(index, typed(_1g=8, _2g=8, _4g=8), 1, steps=8_000_000).candidates) == 1


def test_types_that_cannot_share_the_cards_are_ruled_out():
    index = Memory(host("h", *gpus(8, vgpu("a", 2), vgpu("b", 4), vgpu("c", 8)))).fleet.hosts
    assert find_candidates(index, typed(a=8, b=12, c=9), 1, steps=2_000_000) == ([], [], True)


def test_hosts_take_turns_and_permutations_come_last():
    index = Memory(*(host(f"h{number}", *gpus(3)) for number in range(4))).fleet.hosts
    query = Query(singles(2), isolate=True)
    assert len(find_candidates(index, query, 4, 10**6).hosts) == 4
    everything = find_candidates(index, query, 1000, 10**6)
    assert (len(set(allocations(everything)[:12])), len(everything.candidates)) == (12, 24)
    assert len({str(candidate.mappings) for candidate in everything.candidates}) == 24


def test_a_search_that_is_cut_short_says_so():
    index = Memory(host("h", *gpus(32))).fleet.hosts
    found = find_candidates(index, Query(singles(4)), 10_000, steps=5000)
    assert found.candidates
    assert not found.complete


def test_shuffling_reaches_every_host_and_device():
    index = Memory(*(host(f"h{number}", *gpus(4)) for number in range(5))).fleet.hosts
    firsts = (
        find_candidates(index, Query({"": ONE_GPU}), 1, 10**6, random.Random(seed).shuffle)
        for seed in range(200)
    )
    assert len({allocations(found)[0] for found in firsts}) == 20
