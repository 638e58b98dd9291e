"""A need's settings are granted only within its project's allowance, and only where they will be made."""

from uuid import UUID

import pytest

from slotwise import Forbidden, NoFit
from slotwise.ledger import claims
from slotwise.ledger.allowances import require_member_may_ask, set_allowance
from slotwise.ledger.quotas_and_profiles import set_profile, set_quota
from slotwise.ledger.scheduling import make_solve
from slotwise.model.claim_changes import Batch
from slotwise.model.networks import Allowance
from tests.support.memory import GPU, NOW, VF, Memory, as_host, as_request, ask, device, host, picked
from tests.support.networks import Networked, mac, macs, nic, vfs

ALLOWANCE = {"vlans": "100-109", "macs": macs(1, 9), "max_rate": 500}
GUID = "02:00:00:00:00:00:00:01"


@pytest.fixture
def fleet():
    fleet = Networked()
    fleet.allow(ALLOWANCE)
    return fleet


def test_settings_go_only_to_vfs_that_will_get_them():
    whole_too = nic("both")
    whole_too["offers"].append({"class": "PCI_DEVICE"})
    fleet = Networked(host("a", nic("plain", None), nic("ib", "infiniband"), whole_too, cpus=4))
    assert (fleet.capacity(vfs()), fleet.capacity(vfs(vlan=7))) == (12, 4)
    for resource_class in ("PCI_DEVICE", "VCPU"):
        with pytest.raises(NoFit, match=f"settable_{resource_class.lower()}=ethernet"):
            fleet.claim(ask(it={"class": resource_class, "network": {"vlan": 7}}))
    assert picked(fleet.claim(vfs(vlan=7))) == [("a", "both")]
    assert picked(fleet.claim(vfs(guid=GUID))) == [("a", "ib")]


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"vlan": 110}, "VLAN 110, and is allowed 100-109"),
        ({"vlan": 0}, "VLAN 0"),
        ({"trust": True}, "a trusted VF"),
        ({"rate": 501}, "is allowed up to 500"),
        ({"mac": macs(9, 10)}, f"MAC {macs(9, 10)}, and is allowed {macs(1, 9)}"),
        ({"guid": "auto"}, "GUID auto, and is allowed none"),
    ],
)
def test_a_setting_beyond_the_allowance_is_forbidden_by_every_door(fleet, network, message):
    request = as_request(vfs(**network))
    fleet.enact(set_profile(fleet.fleet, "wide", request))
    for document in (vfs(**network), vfs(**network) | {"queue": True, "replicas": 99}, {"profile": "wide"}):
        with pytest.raises(Forbidden, match=message):
            fleet.claim(document)
    with pytest.raises(Forbidden, match=message):
        claims.commit(fleet.fleet, "default", Batch({"job": request}), UUID(int=0), NOW, make_solve())


def test_a_confined_projects_vfs_get_what_they_leave_out(fleet):
    first = fleet.claim(vfs(), "plain")
    fleet.claim(vfs(vlan=105, rate=10), "chosen")
    assert fleet.ordered("plain") == {0: [f"mac={mac(1)} vlan=100 rate=500"]}
    assert fleet.ordered("chosen") == {0: [f"mac={mac(2)} vlan=105 rate=10"]}
    assert fleet.claim(vfs(), "plain") == first
    batch = Batch({"plain": as_request(vfs() | {"replicas": 2})})
    fleet.enact(claims.commit(fleet.fleet, "default", batch, UUID(int=0), NOW, make_solve()))
    assert fleet.ordered("plain")[1] == [f"mac={mac(3)} vlan=100 rate=500"]


def test_confinement_follows_the_vf_and_not_its_class():
    drive, gpu = device("drive", {"class": "PCI_DEVICE", "count": 2}, kind="nvme"), device("gpu", GPU)
    nics = nic("own", resource_class="CUSTOM_FAST"), nic("ib", "infiniband", fabric="ib"), nic("bare", None)
    fleet = Networked(host("a", *nics, drive, gpu))
    fleet.allow({"vlans": 7, "guids": GUID})
    needs = {"fast": {"class": "CUSTOM_FAST"}, "ib": VF | {"where": {"fabric": "ib"}}}
    fleet.claim(ask(**needs, drive={"class": "PCI_DEVICE"}, gpu=GPU), "job")
    assert fleet.ordered("job") == {0: ["", "", f"guid={GUID}", "vlan=7"]}
    with pytest.raises(NoFit):  # The only other Ethernet VFs are those that nothing would put on the VLAN.
        fleet.claim(vfs())


def test_a_claim_that_waits_for_infiniband_gets_no_untagged_ethernet_vf_of_a_later_host():
    fleet = Networked(host("a", nic("ib", "infiniband", count=1)))
    fleet.allow({"vlans": 7})
    fleet.claim(vfs(), "first")
    waiting = fleet.claim(vfs() | {"queue": True}, "next")
    assert fleet.claim(vfs() | {"queue": True}, "next") == waiting
    fleet.add(as_host(host("b", nic(), managed=True)))
    fleet.settle()
    fleet.pass_time(NOW)
    assert fleet.show("next")["state"] == "waiting"
    fleet.release("first")
    fleet.settle()
    fleet.pass_time(NOW)
    assert picked(fleet.show("next")) == [("a", "ib")]


def test_a_confined_project_does_not_wait_without_settings_for_what_may_turn_out_to_be_a_vf():
    fleet = Networked(host("a", device("drive", {"class": "CUSTOM_DRIVE"}, kind="nvme")))
    fleet.allow({"vlans": 7})
    unknown, drives = {"class": "CUSTOM_FAST"}, {"class": "CUSTOM_DRIVE", "count": 2}
    for need in (unknown, drives | {"else": [unknown]}):
        with pytest.raises(Forbidden, match="cannot wait for a CUSTOM_FAST"):
            fleet.claim(ask(it=need) | {"queue": True})
    for need in (drives, unknown | {"network": {"vlan": 7}}, GPU, VF):
        assert fleet.claim(ask(it=need) | {"queue": True})["state"] == "waiting"


def test_a_project_that_may_go_untagged_gets_no_vlan(fleet):
    fleet.allow({"vlans": "0,7"})
    fleet.claim(vfs(), "job")
    assert fleet.ordered("job") == {0: [""]}


@pytest.mark.parametrize("later", [{"vlans": 200}, None])
def test_a_claim_outside_a_new_allowance_stays_and_shrinks_but_does_not_grow(fleet, later):
    fleet.claim(vfs(vlan=101) | {"replicas": 2}, "job")
    fleet.allow(later)
    for replicas, remove in ((3, ()), (2, (0,))):
        with pytest.raises(Forbidden, match="VLAN 101"):
            fleet.resize("job", replicas, remove)
    fleet.resize("job", 1)
    assert fleet.ordered("job") == {0: [f"mac={mac(1)} vlan=101 rate=500"]}


def test_a_claim_from_before_the_allowance_cannot_grow_round_it():
    fleet = Networked()
    first = fleet.claim(vfs(), "old")
    fleet.allow(ALLOWANCE)
    assert fleet.claim(vfs(), "old") == first
    with pytest.raises(Forbidden, match="cannot grow"):
        fleet.resize("old", 2)


def test_limits_and_the_allowance_are_set_apart(fleet):
    allowance = fleet.fleet.quotas["default"].allowance
    fleet.limit({"PGPU": 1})
    fleet.enact(set_quota(fleet.fleet, "default", None))
    assert (fleet.fleet.quotas["default"].limits, fleet.fleet.quotas["default"].allowance) == ({}, allowance)
    fleet.allow(None)
    assert not fleet.fleet.quotas


def test_once_a_project_is_confined_to_vlans_a_member_without_an_allowance_gets_no_untagged_vf():
    memory, plain_vf = Memory(), as_request(ask(nic=VF))
    for vlans in ("0", None):
        memory.enact(set_allowance(memory.fleet, "lab", Allowance(vlans=vlans) if vlans else Allowance()))
        require_member_may_ask(memory.fleet, "other", plain_vf)
    memory.enact(set_allowance(memory.fleet, "lab", Allowance(vlans="100")))
    require_member_may_ask(memory.fleet, "other", as_request(ask(gpu=GPU)))
    with pytest.raises(Forbidden, match=r"untagged VF.*slotwise quotas allow"):
        require_member_may_ask(memory.fleet, "other", plain_vf)
