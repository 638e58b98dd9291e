"""Network settings and allowances read as one value however they are spelt, or say what is wrong."""

import msgspec
import pytest

from slotwise import Allowance, BadInput, Network
from slotwise.formats.fields import Field
from slotwise.formats.networks import read_allowance
from slotwise.formats.shorthand import needs_document
from tests.support.memory import VF, as_request, ask
from tests.support.networks import mac, macs, vfs


def network_of(**network):
    return as_request(vfs(**network)).needs["nic"].network


@pytest.mark.parametrize(
    "text",
    ["02:AB:00:00:00:01", "02-ab-00-00-00-01", "02ab.0000.0001", "02ab00000001", " 02:ab:00:00:00:01 "],
)
def test_a_mac_has_one_spelling(text):
    assert network_of(mac=text) == network_of(mac=[text]) == Network(mac="02:ab:00:00:00:01")
    assert network_of(mac=f"02-ab-00-00-00-00 - {text.strip()}").mac == "02:ab:00:00:00:00-02:ab:00:00:00:01"


@pytest.mark.parametrize("text", ["0x0002c90300a1b2c3", "0002:c903:00a1:b2c3", "00:02:C9:03:00:A1:B2:C3"])
def test_a_guid_has_one_spelling(text):
    assert network_of(guid=text) == Network(guid="00:02:c9:03:00:a1:b2:c3")


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"mac": "02:00:00:00:00"}, "is not a MAC"),
        ({"mac": ["auto", mac(1)]}, "'auto' is not a MAC"),
        ({"mac": "01:00:5e:00:00:01"}, "multicast"),
        ({"mac": "02:ff:ff:ff:ff:ff-04:00:00:00:00:00"}, "multicast"),
        ({"mac": "00:00:00:00:00:00"}, "all zeros"),
        ({"guid": "ffffffffffffffff"}, "all ones"),
        ({"mac": macs(2, 1)}, "ends before it starts"),
        ({"mac": []}, "is empty"),
        ({"vlan": 4095}, "from 0 to 4094"),
        ({"rate": "1G"}, "whole number"),
        ({"guid": "auto", "vlan": 1}, "InfiniBand, beside settings for Ethernet"),
        ({"vlans": 1}, "Did you mean 'vlan'"),
    ],
)
def test_a_bad_setting_is_named(network, message):
    with pytest.raises(BadInput, match=f"needs.nic.network.*{message}"):
        network_of(**network)


def test_alternatives_share_their_settings():
    with pytest.raises(BadInput, match="differ in `network`"):
        as_request(ask(nic=[VF | {"network": {"vlan": 7}}, VF]))


def test_the_shorthand_and_a_stored_request_read_as_the_file_does():
    word = f"SRIOV_NET_VF,network.vlan=7,network.mac={mac(2)},network.mac={mac(1)},network.trust=no,vlan=x"
    request = as_request({"needs": needs_document([word])})
    need = request.needs["sriov_net_vf"]
    assert (need.network, need.where) == (Network((mac(2), mac(1)), 7, trust=False), {"vlan": "x"})
    assert as_request(msgspec.to_builtins(request)) == request
    assert network_of() is None


def test_an_allowance_joins_its_ranges():
    document = {"vlans": ["200, 100 - 108", 109], "macs": [macs(4, 9), f"{macs(1, 3)},{mac(5)}"]}
    assert read_allowance(Field(document, "a")) == Allowance("100-109,200", (macs(1, 9),))
    with pytest.raises(BadInput, match="vlans: '9-1' ends before it starts"):
        read_allowance(Field({"vlans": "9-1"}, "a"))


@pytest.mark.parametrize("document", [None, {"vlans": None}, {"vlans": [""], "trust": True}])
def test_a_blank_does_not_end_a_confinement(document):
    with pytest.raises(BadInput, match="is empty"):
        read_allowance(Field(document, "a"))
