"""An agent that cannot see other users' processes offers nothing that they might be using."""

import pytest

from tests.support.amd import Mi300xKernel
from tests.support.bench import Bench, Kernel
from tests.support.nvidia import Driver
from tests.support.nvme import add_drive
from tests.support.sysfs import Sysfs


def run_as(root, capabilities, pid_namespace=4026531836):
    (folder := root / "proc/self/ns").mkdir(parents=True)
    (folder / "pid").symlink_to(f"pid:[{pid_namespace}]")
    (folder.parent / "status").write_text(f"Name:\tslotwise\nCapEff:\t{capabilities:016x}\n")


@pytest.fixture
def without_root(tmp_path):
    run_as(tmp_path, capabilities=0)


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


@pytest.mark.parametrize(
    ("capabilities", "advice"),
    [(2**41 - 1, "host's PID namespace"), (0xA80425FB, "host's PID namespace, as root with CAP_SYS_PTRACE")],
)
def test_an_nvidia_gpu_is_withheld_in_a_pid_namespace(tmp_path, monkeypatch, capabilities, advice):
    """NVML's list is empty there, whatever the host or another container runs on the GPU."""
    run_as(tmp_path, capabilities, pid_namespace=4026532999)
    (driver := Driver(Sysfs(tmp_path), monkeypatch)).add("0000:01:00.0")
    bench = Bench(driver, "devices: [{match: {kind: gpu}, offer: whole}]")
    assert (bench.offers[None].barred or "").endswith(advice)


@pytest.mark.parametrize(
    ("capabilities", "namespace", "advice"),
    [
        (2**41 - 1, 4026531836, None),
        (2**41 - 1, 4026532999, "PID namespace"),
        (0xA80425FB, 4026531836, "as root"),
    ],
)
def test_root_in_a_container_is_blind_too(tmp_path, capabilities, namespace, advice):
    kernel = Mi300xKernel(tmp_path, "SPX")
    run_as(tmp_path, capabilities, namespace)
    bar = Bench(kernel, "devices: [{match: {kind: gpu}}]").offers[None].barred
    assert advice in bar if advice else bar is None


@pytest.mark.parametrize(
    ("manage", "count", "barred"), [("true", "", True), ("true", 2, False), ("false", "", False)]
)
def test_a_managed_host_withholds_what_it_could_not_clean_safely(
    tmp_path, without_root, manage, count, barred
):
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/x").symlink_to("/dev/null")
    config = (
        f"manage: {manage}\ndeclared: [{{id: d, class: CUSTOM_X, device_nodes: [/dev/x], count: {count}}}]"
    )
    assert is_barred(Bench(Kernel(Sysfs(tmp_path)), config)) == [barred]


def test_a_nic_is_offered(tmp_path, without_root):
    (tree := Sysfs(tmp_path)).pci("0000:3b:00.0", "15b3:1017", "0200", driver="mlx5_core", group=1)
    assert is_barred(Bench(Kernel(tree), "devices: [{match: {kind: nic}}]")) == [False]
