"""Which of the placements with the least span a gang gets, and what it gets when the budget ends."""

import pytest

from slotwise import Undecided
from slotwise.scheduler import decisions
from slotwise.scheduler.compaction.search import SpanSearch
from slotwise.scheduler.demand_building import GangRequest
from slotwise.solver.budget import OutOfBudget
from tests.support.fabrics import WHOLE_HOST, fabric, gang, hosts_of, leaves_of, on_host, sicken
from tests.support.memory import GPU, as_request, ask, gpus, host


def test_the_smaller_spine_is_taken_if_it_needs_fewer_leaves():
    claim = fabric([3, 3, 3, 3], [4, 4]).claim(gang(8))
    assert (claim["span"], claim["least_span"]) == ({"spine": 1, "leaf": 2}, True)
    assert hosts_of(claim) == [f"s1l{leaf}h{number}" for leaf in (0, 1) for number in range(4)]


@pytest.mark.parametrize(
    ("replicas", "leaves"),
    [
        (1, {"s1l2": 1}),
        (3, {"s1l1": 3}),
        (5, {"s1l0": 5}),
        (9, {"s1l0": 5, "s1l1": 4}),
        (16, {"s0l0": 8, "s0l1": 8}),
    ],
)
def test_the_tightest_fit_leaves_large_leaves_whole(replicas, leaves):
    assert leaves_of(fabric([8, 8], [5, 4, 2]).claim(gang(replicas))) == leaves


def test_single_hosts_fill_one_leaf_before_they_open_the_next():
    memory = fabric([3, 3], [3, 3])
    memory.claim(on_host("s1l1h1"))
    assert [hosts_of(memory.claim(WHOLE_HOST))[0][:4] for _ in range(5)] == ["s1l1"] * 2 + ["s1l0"] * 3


def test_a_part_of_a_host_still_goes_beside_another():
    memory = fabric([4], [1])
    memory.claim(on_host("s0l0h2") | ask(gpu=GPU))
    assert hosts_of(memory.claim(ask(gpu=GPU))) == ["s0l0h2"]


def test_a_sick_host_is_used_only_to_save_a_domain():
    memory = fabric([2, 1], [1])
    sicken(memory, "s0l0h0")
    one_each = {"needs": {"gpu": GPU}, "replicas": 2, "hosts": {"rules": [{"distinct": "host"}]}}
    assert leaves_of(memory.claim(one_each, "tight")) == {"s0l0": 2}
    memory.release("tight")
    for number in range(3):
        memory.report(host(f"s2l0h{number}", *gpus(2), attributes={"spine": "s2", "leaf": "s2l0"}))
    assert leaves_of(memory.claim(one_each)) == {"s2l0": 2}


@pytest.mark.parametrize(
    "spreading",
    [{"policy": "spread"}, {"hosts": {"compact": []}}, {"hosts": {"rules": [{"distinct": "leaf"}]}}],
)
def test_the_fleets_levels_are_not_forced_on_a_gang_that_spreads_or_declines(spreading):
    claim = fabric([1, 1], [2]).claim(gang(2) | spreading)
    assert (claim["span"], claim.get("least_span")) == ({"spine": 1, "leaf": 2}, None)


def test_a_gang_grows_where_it_is_and_goes_on_in_the_fabrics_order():
    memory = fabric([2], [3, 4])
    assert leaves_of(memory.claim(gang(3), "job")) == {"s1l0": 3}
    assert leaves_of(memory.resize("job", 5)) == {"s1l0": 3, "s1l1": 2}
    grown = memory.resize("job", 9)
    assert hosts_of(grown)[5:] == ["s1l1h2", "s1l1h3", "s0l0h0", "s0l0h1"] and "least_span" not in grown


def test_the_gangs_of_a_plan_each_get_their_least_beside_the_earlier_ones():
    answer = fabric([2, 3], [3, 1, 1]).answer([gang(3), gang(3), gang(2), gang(2)])
    assert [span["leaf"] for span in answer.spans] == [1, 1, 1, 2]


def test_a_relabelled_host_is_in_its_new_domain_at_once():
    memory = fabric([1, 1], [1])
    assert memory.answer([gang(2)]).spans == ({"spine": 1, "leaf": 2},)
    memory.report(host("s1l0h0", *gpus(2), attributes={"spine": "s0", "leaf": "s0l1"}))
    assert hosts_of(memory.claim(gang(2))) == ["s0l1h0", "s1l0h0"]


def test_without_a_proof_the_best_found_is_granted_and_says_so(monkeypatch):
    def run_out(*_, **__):
        raise OutOfBudget

    monkeypatch.setattr(SpanSearch, "find_least", run_out)
    claim = fabric([1, 1, 1], [1, 1], [3, 3, 3, 3], [4, 4]).claim(gang(8))
    assert (claim["span"], claim["least_span"]) == ({"spine": 1, "leaf": 3}, False)


def test_a_brief_search_gives_the_least_or_asks_for_a_longer_one():
    index, outcomes = fabric(*[[3, 2, 3]] * 8, [4, 4]).fleet.hosts, set()
    for steps in (2**power for power in range(8, 17)):
        try:
            (grant,) = decisions.place(index, [GangRequest(as_request(gang(8)))], steps=steps)
        except Undecided:
            outcomes.add("undecided")
        else:
            outcomes.add(
                ({placement.host[:2] for placement in grant.placements} == {"s8"}, grant.is_least_span)
            )
    assert outcomes == {"undecided", (True, True)}
