"""The default quota, as everything that reads a quota sees it."""

import msgspec
import pytest

from slotwise import OverQuota
from slotwise.ledger.quotas_and_profiles import set_quota
from slotwise.model.quotas import EVERY_PROJECT, Quota
from slotwise.planning.fleet_export import FleetExport, build_fleet_export
from slotwise.state.quotas import quota_status
from slotwise.views.breakdowns import break_down
from tests.support.memory import GPU, NOW, Memory, ask, gpus, host

ONE = ask(g=GPU)


@pytest.fixture
def memory():
    memory = Memory(host("h", *gpus(8, product="H100")))
    memory.enact(set_quota(memory.fleet, EVERY_PROJECT, Quota({"PGPU": 2}, max_duration=60)))
    return memory


@pytest.mark.parametrize(
    ("own", "fits", "inherited"),
    [
        (None, 2, ("PGPU", "max_duration")),
        (Quota({"PGPU": 5}), 5, ("max_duration",)),
        (Quota({"PGPU": 0}, max_duration=60), 0, ()),
        (Quota({"FPGA": 1}), 2, ("PGPU", "max_duration")),
        (Quota({"PGPU:H100": 5}), 2, ("PGPU", "max_duration")),
        (Quota(exempt=True), 8, ()),
        (Quota({"PGPU:H100": 5}, exempt=True), 5, ()),
    ],
)
def test_the_default_gives_what_a_projects_quota_leaves_out(memory, own, fits, inherited):
    memory.enact(set_quota(memory.fleet, "default", own))
    assert (memory.capacity(ONE), quota_status(memory.fleet, "default").inherited) == (fits, inherited)


def test_each_project_has_the_default_to_itself(memory):
    for project in ("a", "b"):
        memory.claim(ONE | {"replicas": 2}, project=project)
        with pytest.raises(OverQuota):
            memory.claim(ONE, project=project)
    breakdowns = break_down(memory.fleet.planning_snapshot())
    assert breakdowns.project_quota_units == {("a", "PGPU"): 2, ("b", "PGPU"): 2}
    assert breakdowns.project_max_duration_seconds == {("a",): 60, ("b",): 60}
    assert breakdowns.default_quota_units == {("PGPU",): 2}


def test_the_queue_and_the_fixes_see_the_default(memory):
    assert memory.fixes(ONE | {"replicas": 3})["quota"].more == {"PGPU": 1}
    memory.claim(ONE | {"replicas": 3, "queue": True}, "job")
    memory.pass_time(NOW)
    assert memory.show("job")["cause"]["code"] == "quota_too_small"
    memory.enact(set_quota(memory.fleet, EVERY_PROJECT, None))
    memory.pass_time(NOW)
    assert memory.show("job")["state"] == "granted"


def test_an_exported_fleet_keeps_the_default_and_the_ends(memory):
    claim, copy = memory.claim(ONE, "job"), Memory()
    exported = msgspec.json.encode(build_fleet_export(memory.fleet))
    copy.enact(msgspec.json.decode(exported, type=FleetExport).as_change())
    assert (copy.capacity(ONE), copy.show("job")["until"]) == (1, claim["until"])
