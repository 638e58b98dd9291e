"""Allowances and network settings, through the commands, the client and a real server."""

import json
from pathlib import Path

import pytest

from slotwise import AddressTaken, Allowance, Client, Forbidden, Need, Network, Request
from tests.support.memory import host
from tests.support.networks import mac, macs, nic, vfs


@pytest.fixture
def member(server, client):
    client.report(host("h", nic(count=8), managed=True))
    secret = client.create_token("tenant", "member", project="tenants")
    with Client(server.url, token=secret) as member:
        yield member
    client.revoke_token("tenant")
    for project in ("tenants", "others"):
        client.remove_allowance(project)


def test_a_claim_shows_each_vfs_settings(slotwise):
    Path("fleet.json").write_text(json.dumps({"hosts": [host("h", nic(), managed=True)]}))
    rows = slotwise(f"plan --fleet fleet.json SRIOV_NET_VF=2,network.vlan=7,network.mac={macs(1, 2)}")
    assert [f"slot {slot}  mac={mac(slot + 1)} vlan=7" in rows for slot in (0, 1)] == [True, True]


def test_a_member_sets_nothing_until_an_admin_allows_it(slotwise, client, member):
    for ask in (
        lambda request: member.claim("job", request),
        member.capacity,
        lambda request: member.plan([request]),
    ):
        with pytest.raises(Forbidden, match="VLAN 7, and is allowed none"):
            ask(vfs(vlan=7))
    assert client.plan([vfs(vlan=7)]).fits
    with pytest.raises(Forbidden):
        member.set_allowance("tenants", Allowance("7"))

    assert "7-9" in slotwise(f"quotas allow tenants --vlans 7,8 --vlans 9 --macs {macs(1, 3)}")
    Path("others.yaml").write_text("vlans: 10\ntrust: yes\n")
    slotwise("quotas allow others -f others.yaml")
    slotwise("quotas set tenants PGPU=1")
    slotwise("quotas remove tenants")
    assert [entry.allowance for entry in member.allowances()] == [Allowance("7-9", (macs(1, 3),))]
    assert [entry["project"] for entry in json.loads(slotwise("quotas allowances --json"))] == [
        "others",
        "tenants",
    ]
    assert "either with options" in slotwise("quotas allow tenants", expect=2)

    request = Request({"nic": Need("SRIOV_NET_VF", network=Network(mac=mac(2), vlan=8))}, queue=True)
    assert (member.capacity(vfs()).fits, member.capacity(request).fits) == (3, 1)
    assert [member.plan([request] * times).fits for times in (1, 2)] == [True, False]
    client.cordon("h")  # The claim waits, and so leaves no VF for an agent to clean.
    assert member.claim("job", request).request == request
    with pytest.raises(AddressTaken, match="belongs to claim 'job'"):
        member.fixes(request)
    assert ["belongs" in member.plan([request], without=names).detail for names in ([], ["job"])] == [
        True,
        False,
    ]
    word = f"SRIOV_NET_VF,network.mac={mac(2)}"
    assert "belongs to another project" in slotwise(f"claim again {word}", expect=1)
