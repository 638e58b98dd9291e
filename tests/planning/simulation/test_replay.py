"""Simulations whose results were worked out by hand."""

import pytest
from msgspec.structs import astuple

from slotwise import BadInput
from slotwise.formats.traces import read_trace
from slotwise.ledger.scheduling import make_solve
from slotwise.model import limits
from slotwise.model.records.registry import Change
from slotwise.planning import sandbox
from slotwise.planning.simulation import fragmentation
from slotwise.planning.simulation.replay import replay
from tests.support.memory import GPU, MIG, VF, Memory, as_request, ask, device, gpus, host

HOUR = 3600


def play(memory, *rows, columns="at,duration,needs,queue", policy="pack"):
    return replay(memory, read_trace("\n".join([columns, *rows]).encode(), "t.csv"), policy, lambda: None)


def causes(run, outcome="refused"):
    return [(cause.count, cause.reason and cause.reason.code, cause.row) for cause in run.causes[outcome]]


def test_a_state_weighs_as_long_as_it_lasts():
    run = play(Memory(host("a", *gpus(4))), "0,3m,PGPU=4", "10h,1m,PGPU=2")
    assert (run.devices.mean.allocated, run.devices.peak.allocated) == (3 / 600, 1)
    assert run.devices.last.allocated == 0.5
    assert [sample.allocated for sample in run.samples] == [0.3] + [0] * 59
    assert (run.samples[1].at, run.samples[1].until) == (600, 1200)
    assert astuple(run.units[0]) == ("PGPU", 4, 3.98, 0.02, 0, 0, 0, 0)


def test_waits_are_of_those_granted_and_those_still_waiting():
    rows = ["0,10,PGPU", "4,,PGPU,yes", "30,,PGPU,yes", "50,,PGPU,no", "100,,PGPU,yes"]
    run = play(Memory(host("a", *gpus(1))), *rows)
    assert (run.granted, run.refused, run.still_waiting) == (2, 1, 2)
    # The waits are 0, 6, 70 and 0.
    assert (run.mean_wait, run.median_wait, run.p95_wait, run.longest_wait) == (19, 0, 70, 70)
    assert causes(run, "still_waiting") == [(2, "no_room", "line 4")]


def test_the_95th_percentile_leaves_out_one_in_twenty():
    run = play(Memory(host("a", *gpus(1))), *(f"{at},,PGPU,yes" for at in range(40)))
    # The first is granted, and the others have waited from 38 seconds down to 0.
    assert (run.median_wait, run.p95_wait, run.longest_wait) == (18, 36, 38)


def test_out_of_service_is_stranded_and_free_but_unusable_is_fragmented():
    memory = Memory(host("a", *gpus(4)), host("b", *gpus(4)))
    memory.cordon("b")
    run = play(memory, "0,30,PGPU=3", "10,,PGPU=3", "60,,PGPU=3")
    assert astuple(run.devices.mean) == (3 / 16, 1 / 16, 0.5)
    assert astuple(run.units[0]) == ("PGPU", 8, 2.5, 1.5, 0, 4, 0, 0)
    assert causes(run) == [(1, "out_of_service", "line 3")]


def test_a_device_is_fragmented_only_for_requests_that_name_its_class():
    memory = Memory(host("a", *gpus(1)), host("b", device("nic", VF | {"count": 4})))
    run = play(memory, "0,,SRIOV_NET_VF", "0,,PGPU", "0,,PGPU")
    assert astuple(run.devices.last) == (1.25 / 2, 0, 0)


def test_a_slice_takes_its_share_of_a_card_and_displaces_the_rest():
    run = play(Memory(host("a", *gpus(1, GPU, *MIG))), "0,,VGPU:4g", "9,,PGPU")
    assert run.devices.mean.allocated == 0.5
    assert [(units.held, units.stranded, units.displaced) for units in run.units] == [(0, 0, 1), (1, 0, 3)]


def test_what_is_kept_is_stranded_and_is_chosen_anew_between_arrivals():
    memory = Memory(host("a", *gpus(2)), host("b", *gpus(2)))
    for name in "abb":
        memory.claim(ask(g=GPU) | {"hosts": {"where": {"host": name}}})
    # The gang keeps the free GPU of a for an hour, and then the full host b.
    run = play(memory, "0,,PGPU=2,yes", "2h,,PGPU=3")
    assert (run.devices.mean.stranded, run.longest_wait) == (0.125, 2 * HOUR)


def test_agents_clean_what_a_claim_gives_up():
    run = play(Memory(host("a", *gpus(1), managed=True)), "0,5,PGPU", "2,5,PGPU,yes", "20,,PGPU")
    assert (run.granted, run.longest_wait, astuple(run.devices.mean)) == (3, 3, (0.5, 0, 0))


def test_refusals_are_grouped_by_cause_and_a_full_fleet_hides_no_typo():
    rows = ["0,PGPU=2,", "1,PGPU=2,Numa", "2,PGPU,", "3,PGPU=2,", "4,PGPU=2,Numa", "5,PGPU,", "6,FPGA,"]
    run = play(Memory(host("a", *gpus(2))), *rows, columns="at,needs,same")
    assert causes(run) == [(3, "no_room", "line 4"), (2, "never_fits", "line 3"), (1, "never_fits", "line 8")]
    full, typo, absent = (cause.detail for cause in run.causes["refused"])
    assert "No hosts have 1 PGPU free" in full
    assert "did you mean numa?" in typo
    assert "No hosts offer FPGA" in absent


def test_quotas_and_kept_room_are_causes_of_their_own():
    memory = Memory(host("a", *gpus(4)))
    memory.limit({"PGPU": 2})
    run = play(memory, "0,,PGPU=2", "1,,PGPU", "2,,PGPU=3")
    assert causes(run) == [(1, "over_quota", "line 3"), (1, "quota_too_small", "line 4")]
    run = play(Memory(host("a", *gpus(2))), "0,,PGPU", "1,,PGPU=2,yes", "2,,PGPU")
    assert causes(run) == [(1, "behind_another", "line 4")]


def test_a_full_queue_refuses(monkeypatch):
    monkeypatch.setattr(limits, "WAITING_IN_A_PROJECT", 1)
    run = play(Memory(host("a", *gpus(1))), *["0,,PGPU,yes"] * 4)
    assert causes(run) == [(2, None, "line 4")]
    assert "claims waiting, which is the limit" in run.causes["refused"][0].detail


def test_a_search_that_is_cut_short_is_neither_a_refusal_nor_fragmentation(monkeypatch):
    monkeypatch.setattr(sandbox, "make_solve", lambda: make_solve(steps=1))
    monkeypatch.setattr(fragmentation, "_STEPS_PER_HOST", 1)
    run = play(Memory(host("a", *gpus(2))), "0,,PGPU", "5,,PGPU,yes")
    assert (run.granted, run.refused, run.undecided, run.still_waiting) == (0, 0, 2, 0)
    assert causes(run, "undecided") == [(2, "undecided", "line 2")]
    assert (run.devices.mean.fragmented, run.devices.exact, run.longest_wait) == (0, False, None)


def test_a_profile_counts_as_what_it_stands_for():
    memory = Memory(host("a", *gpus(3)))
    memory.enact(Change(profiles={"pair": as_request(ask(g=GPU | {"count": 2}))}))
    run = play(memory, "0,pair", columns="at,profile")
    assert astuple(run.devices.last) == pytest.approx((2 / 3, 1 / 3, 0))
    with pytest.raises(BadInput, match="line 3: There is no profile 'pear'"):
        play(memory, "0,pair", "1,pear", columns="at,profile")


def test_a_row_leaves_at_its_end_and_is_refused_if_it_is_still_waiting():
    rows = ["0,PGPU,,+100s", "10,PGPU,yes,+20s", "20,PGPU,yes,", "200,PGPU,,"]
    run = play(Memory(host("a", *gpus(1))), *rows, columns="at,needs,queue,until")
    assert (run.granted, run.refused, run.still_waiting, run.longest_wait) == (2, 2, 0, 80)
    with pytest.raises(BadInput, match="a trace has no dates"):
        play(Memory(host("a", *gpus(1))), "0,PGPU,2031-01-01T00:00Z", columns="at,needs,until")
