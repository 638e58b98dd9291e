"""The real agent and a real server, with a stand-in for NVIDIA's driver."""

from contextlib import closing

from slotwise.agent import workers
from slotwise.agent.config import read_config
from slotwise.agent.loop import Agent
from slotwise.agent.order_sources import LedgerSource
from slotwise.client.agent_client import AgentClient
from slotwise.formats.fields import Field
from tests.support.containers import install_toolkit
from tests.support.memory import ask, vgpu
from tests.support.nvidia import A100, L4, Driver
from tests.support.processes import eventually
from tests.support.sysfs import Sysfs


def test_a_vgpu_and_a_mig_instance_become_ready_and_then_free(server, client, tmp_path, monkeypatch):
    driver = Driver(Sysfs(tmp_path / "box"), monkeypatch)
    driver.add(types=L4, layout="typed_vfs")
    driver.add("0000:5e:00.0", profiles=A100)
    install_toolkit(driver.root)

    monkeypatch.setattr(workers, "Hands", lambda *_: driver)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    rules = [
        {"match": {"address": "5e:00.0"}, "offer": "mig"},
        {"match": {"kind": "gpu"}, "mixed_sizes": True},
    ]
    config = read_config(Field({"manage": True, "cdi_folder": str(tmp_path / "cdi"), "devices": rules}, "c"))
    requests = {"vm": ask(it=vgpu("L4-8Q")), "job": ask(it=vgpu("3g.20gb")) | {"attach": "container"}}
    with closing(AgentClient(server.url, server.token)) as link:
        agent = Agent(driver.root, lambda: config, LedgerSource(link))

        def until(holds):
            eventually(lambda: agent.run_round() and holds())

        def all_fit_twice():
            return [client.capacity(request).fits for request in requests.values()] == [2, 2]

        until(all_fit_twice)
        for name, request in requests.items():
            client.claim(name, request)
        until(lambda: all(client.get_claim(name).state == "ready" for name in requests))
        ((_, vf),) = driver.vgpus()
        assert f"vfio-pci,sysfsdev=/sys/bus/pci/devices/{vf.name}" in client.attachment("vm").qemu
        assert 'managed="no"' in client.attachment("vm").libvirt
        (spec,) = (tmp_path / "cdi").iterdir()
        edits = spec.read_text()
        assert "CUDA_VISIBLE_DEVICES=MIG-2-1" in edits
        assert "/dev/nvidia-caps/nvidia-cap13" in edits
        for name in requests:
            client.release(name)
        until(all_fit_twice)
    with driver.state() as state:
        assert (driver.vgpus(), state["gpus"][1]["instances"]) == ([], [])
