"""Interfaces that come back from containers. tests/suites/hardware moves a real one."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from slotwise.agent.containers import interfaces
from slotwise.model.errors import NotYet
from slotwise.model.handles import Handle
from slotwise.model.orders import Unit
from tests.support.bench import Kernel
from tests.support.sysfs import Sysfs

NIC = "0000:60:00.0"
UNIT = Unit("grant", NIC, 0, "PCI_DEVICE", attach="container")
HANDLE = Handle("pci", address=NIC, interfaces=("left", "right"))
AS_FOUND = {"mtu": "1500", "address": "02:00:00:00:00:01"}


class TwoPorts(Kernel):
    """Has a NIC whose two interfaces a hook has just moved into a container."""

    def __init__(self, root):
        super().__init__(Sysfs(root))
        self.net = self.sysfs.write(self.sysfs.pci(NIC, "15b3:1003", "0200") / "net")
        self.sysfs.link(root / "sys/class/net", self.net)
        for port, hook in enumerate(interfaces.build_move_hooks(UNIT, HANDLE)):
            *_, folder, address, name = hook.args
            self.records = root / Path(folder).relative_to("/")
            self.records.mkdir(parents=True, exist_ok=True)
            (self.records / name).write_text(f"{address} {port} 1500 {AS_FOUND['address']}\n")

    def give_back(self, port, name, **settings):
        self.sysfs.write(self.net / name, dev_port=port, ifindex=7 + port, **AS_FOUND | settings)

    def on_run(self, command, variables, seconds):
        *_, name, setting, value = command
        if setting == "name":
            (self.net / name).rename(self.net / value)
        else:
            (self.net / name / setting).write_text(value)

    def ports(self):
        return {folder.name: int((folder / "dev_port").read_text()) for folder in self.net.iterdir()}


def test_a_handle_keeps_the_hosts_names_whatever_the_tenant_calls_them(tmp_path):
    kernel = TwoPorts(tmp_path)
    kernel.give_back(1, "mine")
    assert interfaces.with_moved_interfaces(tmp_path, UNIT, replace(HANDLE, interfaces=("mine",))) == HANDLE


def test_a_unit_is_taken_back_only_when_all_its_interfaces_are(tmp_path):
    kernel = TwoPorts(tmp_path)
    kernel.give_back(0, "mine", mtu=9000, address="02:00:00:00:00:99")
    with pytest.raises(NotYet, match="right is still in a container"):
        interfaces.take_back(kernel, UNIT)
    kernel.give_back(1, "right")
    interfaces.take_back(kernel, UNIT)
    assert {name: (kernel.net / "left" / name).read_text() for name in AS_FOUND} == AS_FOUND
    assert (kernel.ports(), kernel.records.exists()) == ({"left": 0, "right": 1}, False)


def test_interfaces_that_have_swapped_names_get_their_own_back(tmp_path):
    kernel = TwoPorts(tmp_path)
    kernel.give_back(0, "right")
    kernel.give_back(1, "left")
    with pytest.raises(NotYet, match="another is called left"):
        interfaces.take_back(kernel, UNIT)
    interfaces.take_back(kernel, UNIT)
    assert kernel.ports() == {"left": 0, "right": 1}


def test_an_interface_whose_name_the_kernel_has_given_away_gets_the_next_free_one(tmp_path):
    kernel = TwoPorts(tmp_path)
    (kernel.records / "left").rename(kernel.records / "eth0")
    kernel.sysfs.write(kernel.net / "eth0", dev_port=9)
    kernel.give_back(0, "dev7")
    interfaces.restore_names(kernel, UNIT)
    handle = interfaces.with_moved_interfaces(tmp_path, UNIT, replace(HANDLE, interfaces=("eth1",)))
    assert handle.interfaces == ("eth1", "right")
    kernel.give_back(1, "right")
    interfaces.take_back(kernel, UNIT)
    assert kernel.ports() == {"eth0": 9, "eth1": 0, "right": 1}


def test_nothing_is_awaited_of_a_function_that_has_lost_its_driver(tmp_path):
    kernel = TwoPorts(tmp_path)
    kernel.net.rmdir()
    interfaces.take_back(kernel, UNIT)
    assert not kernel.records.exists()
