"""Leaving the config is not vanishing."""

import pytest

from slotwise.hardware.nvidia import nvml
from slotwise.model.orders import Known
from tests.support.bench import Bench, Kernel
from tests.support.health import MonitoredMachine
from tests.support.nvidia import A100, Driver
from tests.support.sysfs import Sysfs

CARD = "0000:10:00.0"
MIG = "devices: [{match: {kind: gpu}, offer: mig}]\n"
WIDGET = {"id": "widget", "class": "CUSTOM_WIDGET", "device_nodes": ["/dev/widget"]}


@pytest.fixture
def machine(tmp_path):
    machine = MonitoredMachine(tmp_path)
    machine.cards = [machine.card(bus, driver="nouveau") for bus in (0x10, 0x11, 0x12)]
    machine.config["declared"] = [WIDGET]
    (machine.sysfs.root / "dev/widget").touch()
    machine.known = {device.id: Known(device.attributes) for device in machine.survey().host.devices}
    assert len(machine.known) == 4
    return machine


def test_what_leaves_the_config_is_unoffered(machine):
    machine.config |= {"exclude": [{"address": "0000:11:00.0"}], "declared": []}
    assert machine.survey(machine.known).host.unoffered == ("0000:11:00.0", "widget")


def test_what_vanishes_is_not_unoffered_while_the_config_could_offer_it(machine):
    (machine.sysfs.root / "sys/bus/pci/devices/0000:11:00.0").unlink()
    (machine.sysfs.root / "dev/widget").unlink()
    host = machine.survey(machine.known).host
    assert (len(host.devices), host.unoffered) == (2, ())
    machine.config = {}
    assert machine.survey(machine.known).host.unoffered == tuple(sorted(machine.known))


def test_a_sick_card_that_has_lost_its_offers_is_not_unoffered(machine):
    machine.config["devices"][0]["offer"] = "mdevs"
    machine.sysfs.write(machine.cards[0], config=b"\xff" * 64)
    assert machine.survey(machine.known).host.unoffered == ("0000:11:00.0", "0000:12:00.0")


@pytest.mark.parametrize("loss", ["driver", "nvml"])
def test_a_mig_gpu_that_cannot_show_its_profiles_is_not_unoffered(tmp_path, monkeypatch, loss):
    driver = Driver(Sysfs(tmp_path / "box"), monkeypatch)
    driver.add(CARD, profiles=A100, mig="on")
    bench = Bench(driver, MIG)
    assert list(bench.known) == [CARD]
    if loss == "driver":
        driver.unbind(CARD)
    else:
        driver.restart_agent()
        monkeypatch.setattr(nvml.library, "_probe", ["false", "now"])
    bench.look()
    assert (bench.seen.host.devices, bench.seen.host.unoffered) == ((), ())


@pytest.mark.parametrize(
    ("config", "unoffered"),
    [
        ("devices: [{match: {kind: gpu}, offer: vgpus}]", ()),
        (f"devices: [{{match: {{mdev_parent: '{CARD}'}}, offer: mdevs}}]", ()),
        (MIG + "exclude: [{pci_class: '0403'}]", ()),
        (MIG + "exclude: [{kind: gpu}]", (CARD,)),
        ("devices: [{match: {kind: fpga}}]", (CARD,)),
    ],
)
def test_a_card_without_a_driver_is_unoffered_only_if_the_config_drops_it(tmp_path, config, unoffered):
    tree = Sysfs(tmp_path)
    tree.pci(CARD, "10de:1eb8", "0302", group=10)
    tree.pci("0000:10:00.1", "10de:10f8", "0403", group=11)
    bench = Bench(Kernel(tree), config)
    bench.known = {CARD: {"kind": "gpu", "address": CARD}}
    bench.look()
    assert (bench.seen.host.devices, bench.seen.host.unoffered) == ((), unoffered)


@pytest.mark.parametrize("new_driver", [None, "vfio-pci"])
@pytest.mark.parametrize(
    ("match", "unoffered"), [("driver: ice", ()), ("interface: ens1", ()), ("driver: igb", (CARD,))]
)
def test_a_card_that_leaves_what_a_rule_selects_it_by_is_missing(tmp_path, new_driver, match, unoffered):
    tree = Sysfs(tmp_path)
    tree.pci(CARD, "8086:1592", "0200", driver=new_driver, group=10)
    bench = Bench(Kernel(tree), f"devices: [{{match: {{{match}}}}}]")
    bench.known = {CARD: {"kind": "nic", "address": CARD, "driver": "ice", "interface": "ens1"}}
    bench.look()
    assert (bench.seen.host.devices, bench.seen.host.unoffered) == ((), unoffered)
