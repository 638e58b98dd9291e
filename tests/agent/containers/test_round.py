"""A real agent's rounds for containers, on made-up machines."""

import pytest

from slotwise.agent import workers
from tests.support.amd import Mi300xKernel
from tests.support.bench import Kernel, add_nodes
from tests.support.containers import ContainerHost, edits_given, install_toolkit
from tests.support.nvidia import A100, GPU, Driver
from tests.support.sysfs import Sysfs

NIC = "0000:60:00.0"


@pytest.fixture
def start(tmp_path, monkeypatch):
    def start_agent(kernel, **rule):
        monkeypatch.setattr(workers, "Hands", lambda *_: kernel)
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
        rules = [{"match": {"kind": kind}, "reset": False, **rule} for kind in ("gpu", "nic")]
        return ContainerHost(kernel.root, tmp_path / "cdi", devices=rules)

    return start_agent


@pytest.fixture
def driver(tmp_path, monkeypatch):
    return Driver(Sysfs(tmp_path / "box"), monkeypatch)


def nodes_given(box, name):
    return edits_given((box.spec(name), name))["nodes"]


def test_a_gpus_missing_nodes_are_made_before_it_is_ready(driver, start):
    driver.add()
    (driver.root / "dev/nvidia0").unlink()
    driver.touch("proc/driver/nvidia/params", "DeviceFileUID: 0\nDeviceFileGID: 0\nDeviceFileMode: 432\n")
    install_toolkit(driver.root)
    box = start(driver)
    box.grant("job", GPU)
    box.until("job", "done")
    box.until("job", "done")
    made = {"nvidia0": "c 195 0 660", "nvidia-uvm": "c 508 0 660", "nvidia-uvm-tools": "c 508 1 660"}
    assert {name: (driver.root / "dev" / name).read_text() for name in made} == made
    assert nodes_given(box, "job") == {"/dev/nvidiactl", *(f"/dev/{name}" for name in made)}


def test_a_mig_instance_is_refused_untouched_without_the_toolkit_and_served_once_that_is_there(driver, start):
    driver.add(profiles=A100, mig="on")
    box = start(driver, offer="mig")
    box.grant("job", GPU, 4, "3g.20gb", request="gpu")
    assert "nvidia-ctk cdi generate" in box.until("job", "refused")
    assert (driver.gpu["instances"], driver.changes, box.spec("job")) == ([], [], None)
    install_toolkit(driver.root)
    box.until("job", "done")
    capabilities = [node for node in nodes_given(box, "job") if "nvidia-caps" in node]
    assert sorted((driver.root / node[1:]).read_text() for node in capabilities) == [
        "c 236 12 444",
        "c 236 13 444",
    ]


def test_a_spec_is_withdrawn_while_the_toolkits_is_stale(driver, start):
    driver.add()
    install_toolkit(driver.root)
    box = start(driver)
    box.grant("job", GPU, request="gpu")
    box.until("job", "done")
    box.amend("job", used=True, was_ready=True)
    driver.sysfs.write("module/nvidia", version="580.65.06")
    reason = box.until("job", "waiting", "is out of date")
    assert (box.spec("job"), box.handle("job").cdi_problem) == (None, reason)
    (driver.root / "sys/module/nvidia/version").unlink()
    box.until("job", "done")
    assert box.spec("job") and not box.handle("job").cdi_problem


def test_a_process_gets_its_gpu_without_the_toolkit_but_there_is_no_spec(driver, start):
    driver.add()
    box = start(driver)
    box.grant("job", GPU)
    box.until("job", "done")
    assert box.spec("job") is None and "nvidia-ctk cdi generate" in box.handle("job").cdi_problem


def test_an_amd_partition_waits_for_its_nodes_and_comes_with_kfd(tmp_path, start):
    kernel = Mi300xKernel(tmp_path / "box", "DPX")
    add_nodes(kernel.root, "/dev/dri/card1", "/dev/dri/renderD129")
    box = start(kernel)
    box.grant("job", kernel.addresses[0], 1, "dpx_nps1")
    box.until("job", "waiting", "/dev/kfd does not exist")
    assert box.spec("job") is None
    add_nodes(kernel.root, "/dev/kfd")
    box.until("job", "done")
    assert nodes_given(box, "job") == {"/dev/dri/card1", "/dev/dri/renderD129", "/dev/kfd"}


@pytest.fixture
def nic(tmp_path):
    kernel = Kernel(Sysfs(tmp_path / "box"))
    folder = kernel.sysfs.pci(NIC, "15b3:1021", "0207", driver="mlx5_core", group=7)
    kernel.sysfs.write(folder / "net/ib0")
    return kernel


def test_an_rdma_adapter_comes_with_rdma_cm_which_keeps_no_other_tenant_waiting(nic, start):
    nic.sysfs.write(nic.folder(NIC) / "infiniband_verbs/uverbs3")
    add_nodes(nic.root, "/dev/infiniband/uverbs3")
    box = start(nic)
    box.grant("job", NIC)
    box.until("job", "done")
    assert nodes_given(box, "job") == {"/dev/infiniband/uverbs3", "/dev/infiniband/rdma_cm"}
    nic.open_in_a_process("/dev/infiniband/rdma_cm")
    box.release("job")
    box.until("job", "done")


def test_only_the_variant_net_moves_an_interface(nic, start):
    box = start(nic)
    box.grant("job", NIC)
    box.until("job", "done")
    assert edits_given((box.spec("job"), "job"))["hooks"] == []
    (hook,) = edits_given((box.spec("job"), "job.net"))["hooks"]
    assert hook[-2:] == [NIC, "ib0"]


def test_a_name_that_a_tenant_gave_its_interface_does_not_stop_the_agent(nic, start):
    (nic.folder(NIC) / "net/ib0").rename(nic.folder(NIC) / "net/\x01")
    assert [device.id for device in start(nic).host.devices] == [NIC]
