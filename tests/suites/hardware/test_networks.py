"""VFs' network settings on the kernel's igb. The agent's rounds run in this process, to save a start-up."""

import json
from pathlib import Path

import pytest

from slotwise.hardware.actuator import Hands
from tests.suites.hardware import guest
from tests.suites.hardware.guest import PCI, driver_of, run
from tests.support.processes import eventually
from tests.support.rounds import Rounds

CONFIG = f'devices: [{{match: {{address: "{guest.NIC}"}}, offer: vfs, vfs: 2}}]'
MAC, TENANTS_MAC, NO_MAC = "02:00:00:00:10:00", "02:de:ad:be:ef:00", "00:00:00:00:00:00"
PF = PCI / guest.NIC


def settings(index=0):
    """The VF's MAC, VLAN, trust and rate, as its PF has them."""
    (link,) = json.loads(run("ip", "-json", "link", "show", "dev", guest.interface_of(guest.NIC)))
    vf = link["vfinfo_list"][index]
    return vf["address"], vf["vlan_list"][0].get("vlan"), vf["trust"], vf["rate"]["max_tx"]


def set_on_pf(*words):
    run("ip", "link", "set", "dev", guest.interface_of(guest.NIC), *words)


def first_vf():
    return (PF / "virtfn0").resolve()


def interface_mac():
    return (first_vf() / "net" / guest.interface_of(first_vf().name) / "address").read_text().strip()


@pytest.fixture
def rounds(tmp_path):
    found = guest.snapshot()
    set_on_pf("up")
    carrier = PF / "net" / guest.interface_of(guest.NIC) / "carrier"
    eventually(lambda: carrier.read_text() == "1\n", 60)
    rounds = Rounds(
        Path("/"), tmp_path, CONFIG, lambda notes, announce: Hands(Path("/"), notes, (), (), announce)
    )
    yield rounds
    rounds.journal.close()
    (PF / "sriov_numvfs").write_text("0")
    set_on_pf("down")
    assert guest.snapshot() == found


def test_a_vms_settings_are_made_mended_made_after_a_reboot_and_taken_off(rounds):
    wanted = (MAC, 100, True, 200)
    assert rounds.claim("vm", mac=MAC, vlan=100, trust=True, rate=200)["state"] == "ready"
    assert (settings(), driver_of(first_vf())) == (wanted, "vfio-pci")
    set_on_pf("vf", 0, "vlan", 7)
    rounds.run()
    assert settings() == wanted

    (PF / "sriov_numvfs").write_text("0")  # A reboot takes the VFs, and the journal's notes.
    rounds.restart("second boot")
    too_fast = rounds.claim("fast", vlan=5, rate=40_000)
    assert (settings(), too_fast["state"]) == (wanted, "failed")
    assert "did not take `max_tx_rate 40000` for VF 1: Invalid argument" in too_fast["reason"]
    rounds.release("fast")
    assert settings(1) == (NO_MAC, None, False, 0)

    rounds.claim("keeps-the-vfs")
    rounds.release("vm")
    assert settings() == (NO_MAC, None, False, 0)


def test_containers_leave_a_vf_of_the_hosts_as_it_was_found(rounds):
    (PF / "sriov_numvfs").write_text("1")
    set_on_pf("vf", 0, "vlan", 9, "qos", 3)
    found = interface_mac(), settings()

    assert rounds.claim("plain", "container")["state"] == "ready"
    run("ip", "link", "set", "dev", guest.interface_of(first_vf().name), "address", TENANTS_MAC, "up")
    assert (interface_mac(), settings()[0]) == (TENANTS_MAC, TENANTS_MAC)
    rounds.release("plain")
    assert TENANTS_MAC not in (interface_mac(), settings()[0])
    assert settings() == found[1]

    assert rounds.claim("set", "container", mac=MAC, vlan=100)["state"] == "ready"
    assert (interface_mac(), settings(), driver_of(first_vf())) == (MAC, (MAC, 100, False, 0), "igbvf")
    rounds.release("set")
    assert (interface_mac() != MAC, settings(), driver_of(first_vf())) == (True, found[1], "igbvf")
    assert "vlan 9, qos 3" in run("ip", "link", "show", "dev", guest.interface_of(guest.NIC))
