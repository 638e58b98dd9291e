"""A VF has its tenant's settings while it is held, and its own afterwards."""

from contextlib import ExitStack, suppress
from copy import deepcopy

import pytest

from slotwise import NoFit
from tests.support.networks import mac, vfs
from tests.support.nics import NO_MAC, PF, Died, Nic
from tests.support.rounds import Rounds
from tests.support.sysfs import Sysfs

GUID = "02:00:00:00:00:00:00:01"
ALL = {"mac": mac(1), "vlan": 100, "trust": True, "rate": 200}
SHOWN = {"address": mac(1), "vlan_list": [{"vlan": 100}], "trust": True, "rate": {"max_tx": 200, "min_tx": 0}}


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start(rule="offer: vfs", **options):
            nic = Nic(Sysfs(tmp_path / "box"), **options)
            config = f'devices: [{{match: {{address: "{PF}"}}, {rule}}}]'
            rounds = Rounds(nic.root, tmp_path / "state", config, nic.as_hands)
            stack.callback(lambda: rounds.journal.close())
            return nic, rounds

        yield start


@pytest.mark.parametrize("attach", ["vm", "container"])
def test_settings_are_made_and_taken_off_though_the_agent_dies_after_any_change(start, attach):
    nic, rounds = start()
    nic.set(0, "vlan", "9", "qos", "3", "proto", "802.1ad")
    found = deepcopy(nic.vfs)
    for lives in range(1, 8):
        nic.lives = lives
        with suppress(Died):
            rounds.claim("job", attach, **ALL)
        rounds.restart()
        nic.lives = -1
        rounds.run()
        assert (rounds.ledger.show("job")["state"], nic.vfs[0]) == ("ready", {"vf": 0} | SHOWN)
        assert attach == "vm" or nic.driver_address() == mac(1)
        rounds.ledger.release("job")
        nic.lives = lives
        with suppress(Died):
            rounds.run()
        rounds.restart()
        nic.lives = -1
        rounds.run()
        assert (nic.vfs, nic.driver_address(), rounds.ledger.fleet.cleanups) == (
            found,
            "06:00:00:00:00:01",
            {},
        )


def test_a_plain_claim_changes_no_setting_and_its_tenants_mac_is_removed(start):
    nic, rounds = start()
    found = deepcopy(nic.vfs)
    rounds.claim("job", "container")
    assert nic.changes == []
    nic.set(0, "mac", mac(66))
    nic.sysfs.write(nic.folder(nic.addresses[0]) / "net/vf0", address=mac(66))
    rounds.release("job")
    assert (nic.vfs, nic.driver_address()) == (found, "06:00:00:00:00:01")


def test_drift_is_mended_but_a_trusted_tenant_keeps_its_mac_until_a_reboot(start):
    nic, rounds = start()
    rounds.claim("job", **ALL)
    nic.set(0, "max_tx_rate", "0")
    nic.set(0, "mac", mac(66))
    rounds.run()
    assert nic.vfs[0] == {"vf": 0} | SHOWN | {"address": mac(66)}
    nic.boot()
    rounds.restart("second boot")
    rounds.run()
    assert nic.vfs[0] == {"vf": 0} | SHOWN


def test_a_guid_reaches_the_containers_driver_and_is_unset_afterwards(start):
    nic, rounds = start(is_infiniband=True)
    assert rounds.claim("job", "container", guid=GUID)["state"] == "ready"
    shown = [nic.vfs[0][key] for key in ("node guid", "port guid", "link_state")]
    assert (shown, nic.driver_address()) == ([GUID, GUID, "auto"], "0200:0000:0000:0001")
    rounds.release("job")
    assert (nic.driver_address(), nic.vfs[0]["link_state"]) == ("ffff:ffff:ffff:ffff", "disable")


def test_a_refused_setting_fails_the_claim_and_leaves_the_vf_in_service(start):
    nic, rounds = start()
    found, nic.errors = deepcopy(nic.vfs), {"max_tx_rate": "Invalid argument"}
    claim = rounds.claim("job", **ALL)
    assert (claim["state"], "did not take `max_tx_rate 200`" in claim["reason"]) == ("failed", True)
    rounds.release("job")
    assert nic.vfs == found


def test_a_claim_waits_for_a_busy_driver_and_for_an_address_that_another_vf_has(start):
    nic, rounds = start()
    nic.set(1, "mac", mac(1))
    assert "VF 1 of pf0 has the address" in rounds.claim("job", mac=mac(1))["pending"]["box"]
    nic.set(1, "mac", mac(2))
    nic.errors = {"mac": "Resource temporarily unavailable"}
    assert [outcome.result for outcome in rounds.run()] == ["waiting"]
    nic.errors = {}
    assert [outcome.result for outcome in rounds.run()] == ["done"]


def test_a_claim_that_is_placed_again_waits_while_the_vf_that_it_left_has_its_address(start):
    nic, rounds = start()
    rounds.ledger.claim(vfs(mac=mac(1), rate=10) | {"replace": True}, "job")
    nic.errors = {"max_tx_rate": "Invalid argument"}
    rounds.run()
    nic.set(0, "mac", mac(1))
    nic.set(0, "vlan", "9")
    nic.errors = {"vlan": "Device or resource busy"}  # This holds up the cleaning.
    rounds.run()
    assert "VF 0 of pf0 has the address" in rounds.ledger.show("job")["pending"]["box"]
    nic.errors = {}
    rounds.run()
    assert rounds.ledger.show("job")["state"] == "ready"
    assert [vf["address"] for vf in nic.vfs] == [NO_MAC, mac(1)]


def test_a_vf_that_cannot_be_restored_is_quarantined(start):
    nic, rounds = start()
    rounds.claim("job", vlan=7)
    nic.errors = {"vlan": "Input/output error"}
    rounds.ledger.release("job")
    rounds.run()
    assert [cleanup.state for cleanup in rounds.ledger.fleet.cleanups.values()] == ["quarantined"]


def test_settings_are_taken_off_though_the_journal_was_lost(start):
    nic, rounds = start()
    found = deepcopy(nic.vfs)
    rounds.claim("job", "container", **ALL)
    machine = rounds.journal.pin_machine_id(None)
    (rounds.folder / "journal.json").unlink()
    rounds.restart()
    rounds.journal.pin_machine_id(machine)
    rounds.run()
    rounds.release("job")
    assert (nic.vfs, nic.driver_address()) == (found, "06:00:00:00:00:01")


def test_both_commands_are_told_whose_unit_it_is(start):
    nic, rounds = start("offer: vfs, prepare: plug, clean: unplug")
    rounds.claim("job", vlan=7)
    rounds.release("job")
    names = ("CLAIM", "PROJECT", "REPLICA", "VF_VLAN", "VF_MAC")
    told = [
        (command, *(variables[f"SLOTWISE_{name}"] for name in names)) for command, variables in nic.commands
    ]
    assert told == [(command, "job", "default", "0", "7", "") for command in ("plug", "unplug")]


def test_a_nic_that_is_also_offered_whole_under_its_vfs_class_takes_no_settings(start):
    _, rounds = start("offer: [whole, vfs], class: SRIOV_NET_VF")
    with pytest.raises(NoFit, match="settable_sriov_net_vf"):
        rounds.claim("job", vlan=7)


def test_without_ip_a_claim_with_settings_is_never_called_ready(start):
    nic, rounds = start()
    (nic.root / "usr/sbin/ip").unlink()
    assert "cannot be applied now" in rounds.claim("granted-before", vlan=7)["pending"]["box"]
    assert any("Install iproute2" in warning for warning in rounds.warnings)
    with pytest.raises(NoFit):
        rounds.claim("after", vlan=7)


def test_a_tenant_that_has_its_vf_before_the_agent_after_a_reboot_is_put_on_its_vlan(start):
    nic, rounds = start()
    rounds.claim("job", vlan=7)
    nic.set(0, "vlan", "0")
    nic.sysfs.write(nic.folder(nic.addresses[0]), enable=1)
    rounds.restart("second boot")
    rounds.run()
    assert nic.vfs[0]["vlan_list"] == [{"vlan": 7}]
