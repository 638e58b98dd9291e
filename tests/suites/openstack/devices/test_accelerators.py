"""Nova and OpenStack's clients, against the accelerator API."""

import json
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from slotwise import Client
from slotwise.agent import workers
from slotwise.agent.config import read_config
from slotwise.formats.fields import Field
from slotwise.openstack.nova.config.ini import IniConfig
from slotwise.openstack.nova.conversion.convert import Conversion
from tests.suites.openstack.conftest import PEERS, listener, peer
from tests.suites.openstack.devices.agents import running_agent
from tests.support.accelerators import Cyborg, config_for
from tests.support.bench import Kernel
from tests.support.memory import GPU, device, host
from tests.support.nvidia import L4, Driver
from tests.support.placement import ident
from tests.support.processes import eventually
from tests.support.sysfs import Sysfs

HERE = Path(__file__).parent
PREPARE = 'while [ -e "$0/hold" ]; do sleep 0.05; done; [ ! -e "$0/fail" ]'


def agent(owner, hands, monkeypatch):
    rules = [
        {"match": {"vendor_id": "1002"}, "prepare": ["sh", "-c", PREPARE, str(owner.home)]},
        {"match": {"vendor_id": "10de"}, "offer": "vgpus", "class": "CUSTOM_VGPU"},
    ]
    settings = {
        "name": hands.root.name,
        "root": "nova",
        "manage": True,
        "cdi_folder": str(hands.root / "cdi"),
    }
    config = read_config(Field(settings | {"devices": rules}, "config"))
    return running_agent(owner, hands, config, monkeypatch)


# The first calls parts of Nova, so that it can time them against the agents. The second runs all of Nova.
@pytest.mark.parametrize("script", ["drive_guests.py", "drive_cloud.py"])
def test_nova_boots_moves_and_deletes_guests(owner, monkeypatch, script):
    first, second = Driver(Sysfs(owner.home / "cn1"), monkeypatch), Kernel(Sysfs(owner.home / "cn2"))
    first.add(types=L4, layout="gpu")
    for hands, address in ((first, "0000:5e:00.0"), (second, "0000:86:00.0")):
        hands.sysfs.pci(
            address, "1002:740f", "0302", driver="xocl", group=9, driver_override="(null)", reset=""
        )
    monkeypatch.setattr(workers, "Hands", lambda root, *_: first if root == first.root else second)
    with ExitStack() as stack:
        door, nova_url = stack.enter_context(listener())
        (owner.home / "placement.conf").write_text(config_for(nova_url))
        stack.enter_context(owner.serving_placement())
        for hands in (first, second):
            stack.enter_context(agent(owner, hands, monkeypatch))
        cyborg, client = (
            stack.enter_context(connection)
            for connection in (Cyborg(owner.url), Client(owner.url, token=owner.token))
        )
        cyborg.profile("gpu", {"resources:PGPU": "1"})
        cyborg.profile(
            "mixed",
            {"resources:PGPU": "1"},
            {"resources:CUSTOM_VGPU": "2", "trait:CUSTOM_TYPE_L4_6Q": "required"},
        )

        words = (
            PEERS / "python",
            "-Wignore",
            HERE / script,
            owner.url,
            str(door.fileno()),
            owner.home,
        )
        done = subprocess.run(words, pass_fds=[door.fileno()], capture_output=True, text=True)
        assert "Nova is satisfied" in done.stdout, done.stdout + done.stderr

        def states():
            return sorted(device.state for device in client.devices())

        eventually(lambda: states() == ["free", "free", "quarantined"])
        client.restore_device("cn1", "0000:5e:00.0")  # the one that could not be prepared
        eventually(lambda: states() == ["free"] * 3)


def hold_a_gpu(owner, placement):
    with Client(owner.url, token=owner.token) as client:
        client.report(host("h", device("0000:3b:00.0", GPU, vendor_id="10de")))
    assert placement.allocate("vm", {placement.uuid("h_dev_0000:3b:00.0"): {"PGPU": 1}}) == 204


def test_openstacksdk(owner, ours):
    hold_a_gpu(owner, ours)
    said = peer("python", HERE / "drive_accelerator_sdk.py", f"{owner.url}/accelerator", ident("vm"))
    assert said.startswith("the SDK is satisfied: There is no device profile 'gpu'")


def test_the_openstack_command(owner, ours):
    def osc(*words):
        signed_in = (
            "--os-auth-type=admin_token",
            "--os-token=admin",
            f"--os-endpoint={owner.url}/accelerator/v2",
        )
        return json.loads(peer("openstack", *signed_in, "accelerator", *words, "-f", "json"))

    hold_a_gpu(owner, ours)
    assert [(row["type"], row["vendor"]) for row in osc("device", "list")] == [("GPU", "10de")]
    alias = '[pci]\nalias = {"name": "gpu", "resource_class": "pgpu", "traits": "a100"}'
    alias += '\ndevice_spec = {"vendor_id": "10de", "resource_class": "pgpu", "traits": "a100"}'
    files = Conversion(IniConfig([("nova.conf", alias)]), [], {}, str).files
    made = osc(*shlex.split(files["device-profiles/gpu.sh"].replace("\\\n", ""))[2:])
    assert made["groups"] == json.loads(files["device-profiles/gpu.json"])
    assert [row["uuid"] for row in osc("device", "profile", "list")] == [made["uuid"]]
    request = osc("arq", "create", "gpu")
    assert [(row["uuid"], row["state"]) for row in osc("arq", "list")] == [(request["uuid"], "Initial")]
