"""`slotwise exec` keeps a program on the host to its own GPUs, or does not run it."""

import msgspec
import pytest

from slotwise.cli.commands import exec as exec_command
from slotwise.cli.gpu_lists import complete_gpu_lists, hide_unclaimed_gpus
from slotwise.model.handles import Handle
from tests.support.amd import Mi300xKernel
from tests.support.bench import Bench, add_nodes
from tests.support.memory import device, host

ROCM = "ROCR_VISIBLE_DEVICES"
ECHO = f"-c agent.yaml -- sh -c 'printenv {ROCM} > seen'"


def read_host(kernel):
    return Bench(kernel, "name: box\ndevices: [{match: {kind: gpu}}]").seen.host


def handles_of(kernel):
    """Each GPU's whole handle, and then those of its partitions."""
    devices = read_host(kernel).devices
    return [[handle for offer in device.offers for handle in offer.handles.values()] for device in devices]


def give_partitions_their_own_uuids(kernel):
    for properties in kernel.root.glob("sys/class/kfd/kfd/topology/nodes/*/properties"):
        properties.write_text(f"{properties.read_text()}unique_id {properties.parent.name}\n")


def test_partitions_that_share_a_uuid_cannot_be_listed_alone_or_beside_a_whole_gpu(tmp_path):
    (whole,), (partitioned, first, _) = handles_of(Mi300xKernel(tmp_path, "SPX", "DPX"))
    for handles in ([first], [partitioned], [whole, first]):
        assert complete_gpu_lists(tmp_path, handles) == ({}, [ROCM])
    assert complete_gpu_lists(tmp_path, [whole]) == ({}, [])  # Its handle names it.
    assert complete_gpu_lists(tmp_path, [whole, partitioned]) == ({}, [])  # The machine has no other GPU.


def test_partitions_with_uuids_of_their_own_are_listed(tmp_path):
    give_partitions_their_own_uuids(kernel := Mi300xKernel(tmp_path, "SPX", "DPX", "SPX"))
    (whole,), (partitioned, _, second), _ = handles_of(kernel)
    assert complete_gpu_lists(tmp_path, [whole, second]).variables == {ROCM: f"GPU-{2:016x},GPU-{11:016x}"}
    assert complete_gpu_lists(tmp_path, [partitioned]).variables == {ROCM: f"GPU-{10:016x},GPU-{11:016x}"}


def test_an_nvidia_gpu_is_listed_without_nvml_if_its_driver_knows_its_uuid(tmp_path):
    known, unknown = "GPU-0a1b2c3d-0000-1111-2222-333344445555", "GPU-????????-????-????-????-????????????"
    for minor, uuid in enumerate((unknown, known)):
        add_nodes(tmp_path, name := f"/proc/driver/nvidia/gpus/0000:0{minor}:00.0/information")
        (tmp_path / name[1:]).write_text(f"GPU UUID: \t {uuid}\nDevice Minor: \t {minor}\n")
    first, second = (
        Handle("pci", device_nodes=(f"/dev/nvidia{minor}", "/dev/nvidiactl")) for minor in (0, 1)
    )
    assert complete_gpu_lists(tmp_path, [second]) == ({"CUDA_VISIBLE_DEVICES": known}, [])
    assert complete_gpu_lists(tmp_path, [first]) == ({}, ["CUDA_VISIBLE_DEVICES"])
    assert hide_unclaimed_gpus(tmp_path, []) == {"CUDA_VISIBLE_DEVICES": ""}
    for node in ("/dev/nvidiactl", "/dev/nvidia0", "/dev/kfd"):
        assert hide_unclaimed_gpus(tmp_path, [Handle("pci", device_nodes=(node,))]) == {}


@pytest.fixture
def partitioned(client, tmp_path, monkeypatch):
    kernel = Mi300xKernel(tmp_path / "box", "DPX")
    client.report(msgspec.to_builtins(read_host(kernel), str_keys=True))
    monkeypatch.setattr(exec_command, "_MACHINE_ROOT", kernel.root)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (tmp_path / "agent.yaml").write_text("name: box")
    return kernel


def test_exec_runs_nothing_that_would_see_another_tenants_partition(slotwise, client, partitioned, tmp_path):
    assert "exec --for-container" in slotwise(f"exec VGPU=1 {ECHO}", expect=2)
    assert not (tmp_path / "seen").exists() and not list(client.claims())
    give_partitions_their_own_uuids(partitioned)
    slotwise(f"exec VGPU=1 {ECHO}")
    assert (tmp_path / "seen").read_text() == f"GPU-{2:016x}\n"


def test_a_command_that_starts_a_container_sees_no_gpu_itself(slotwise, partitioned, tmp_path, monkeypatch):
    assert "There is no CDI device" in slotwise(f"exec VGPU=1 --for-container {ECHO}", expect=1)
    monkeypatch.setattr(exec_command, "_fetch_variables", lambda *_: {"SLOTWISE_CDI_DEVICE": "kind=name"})
    slotwise(f"exec VGPU=1 --for-container {ECHO}")
    assert (tmp_path / "seen").read_text() == "\n"


def test_a_command_that_has_claimed_no_gpu_sees_none(slotwise, client, partitioned, tmp_path):
    client.report(host("box", device("drive", {"class": "PCI_DEVICE"})))
    slotwise(f"exec PCI_DEVICE=1 {ECHO}")
    assert (tmp_path / "seen").read_text() == "\n"
