"""An agent that cannot see other users' processes offers nothing that they might be using."""

from pathlib import Path

import pytest

from tests.support.amd import Mi300xKernel
from tests.support.bench import Bench, Kernel
from tests.support.nvidia import Driver
from tests.support.nvme import add_drive
from tests.support.sysfs import Sysfs


@pytest.fixture
def without_root(monkeypatch):
    readlink = Path.readlink

    def refuse_other_processes(path):
        if path.parent.parent.name == "proc":
            raise PermissionError
        return readlink(path)

    monkeypatch.setattr(Path, "readlink", refuse_other_processes)


def is_barred(bench):
    return [
        "as root" in (offer.barred or "") for device in bench.seen.host.devices for offer in device.offers
    ]


def test_a_gpu_is_withheld_unless_it_is_on_vfio(tmp_path, without_root):
    kernel = Mi300xKernel(tmp_path, "CPX", "SPX")
    kernel.unbind(kernel.addresses[1])
    kernel.bind(kernel.addresses[1], "vfio-pci")
    assert is_barred(Bench(kernel, "devices: [{match: {kind: gpu}}]")) == [True, True, False]


@pytest.mark.parametrize(
    "config",
    [
        "devices: [{match: {kind: nvme}, erase: false}]",
        "declared: [{id: d, class: CUSTOM_DISK, device_nodes: [/dev/nvme0n1], erase: false}]",
    ],
)
def test_a_disk_is_withheld(tmp_path, without_root, config):
    add_drive(tree := Sysfs(tmp_path))
    assert is_barred(Bench(Kernel(tree), config)) == [True]


def test_an_nvidia_gpu_is_offered_while_nvml_lists_its_processes(tmp_path, without_root, monkeypatch):
    (driver := Driver(Sysfs(tmp_path), monkeypatch)).add("0000:01:00.0")
    bench = Bench(driver, "devices: [{match: {kind: gpu}, offer: whole}]")
    assert is_barred(bench) == [False]
    driver.without_extra()
    bench.look()
    assert is_barred(bench) == [True]


def test_a_nic_is_offered(tmp_path, without_root):
    (tree := Sysfs(tmp_path)).pci("0000:3b:00.0", "15b3:1017", "0200", driver="mlx5_core", group=1)
    assert is_barred(Bench(Kernel(tree), "devices: [{match: {kind: nic}}]")) == [False]
