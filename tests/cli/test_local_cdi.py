"""`slotwise attach` hands over no CDI spec that lacks NVIDIA's libraries."""

import json

import pytest

from slotwise.cli import local_cdi
from tests.support.bench import add_nodes
from tests.support.containers import install_toolkit
from tests.support.memory import GPU, device, host

NODES = ["/dev/nvidia0", "/dev/nvidiactl", "/dev/nvidia-uvm"]


@pytest.fixture
def root(slotwise, client, tmp_path, monkeypatch):
    handle = {"address": "0000:3b:00.0", "device_nodes": NODES}
    client.report(host("box", device("gpu", GPU | {"handles": {0: handle}})))
    monkeypatch.setattr(local_cdi, "_MACHINE_ROOT", tmp_path)
    monkeypatch.setenv("SLOTWISE_CONFIG", "agent.yaml")
    (tmp_path / "agent.yaml").write_text("name: laptop")
    return tmp_path


def test_the_spec_is_built_only_on_its_host_and_only_if_it_would_work(slotwise, root):
    slotwise("claim job PGPU=1 --attach container")
    assert "only box can list its NVIDIA libraries" in slotwise("attach job", expect=1)
    assert "--format cdi` there" in slotwise("attach job --format cdi-device", expect=1)
    (root / "agent.yaml").write_text("name: box")
    assert "nvidia-ctk cdi generate" in slotwise("attach job", expect=1)
    install_toolkit(root)
    add_nodes(root, *NODES[:2])
    assert "/dev/nvidia-uvm does not exist" in slotwise("attach job", expect=1)
    add_nodes(root, NODES[2])
    assert "libcuda.so" in str(json.loads(slotwise("attach job"))["containerEdits"]["mounts"])


def test_a_vm_still_gets_a_gpu_that_is_on_nvidias_driver(slotwise, root):
    slotwise("claim vm PGPU=1")
    assert "<hostdev" in slotwise("attach vm")
