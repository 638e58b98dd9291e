"""`slotwise import cyborg`, from Cyborg itself to a server with an agent, while a guest has its devices."""

import json
from contextlib import ExitStack
from pathlib import Path

from slotwise import Client
from slotwise.agent import workers
from slotwise.agent.config_files import load_config
from tests.suites.openstack.conftest import gunicorn, listener
from tests.suites.openstack.devices.agents import running_agent
from tests.support.accelerators import ARQS, Cyborg, binding
from tests.support.nvidia import GPU, L4, Driver
from tests.support.placement import ident
from tests.support.processes import eventually
from tests.support.sysfs import Sysfs

INSTANCE, CARD = ident("vm"), "0000:5e:00.0"
GROUPS = [
    {"resources:VGPU": "2", "trait:CUSTOM_NVIDIA_27B8_L4_6Q": "required"},
    {"resources:PGPU": "1", "trait:CUSTOM_NVIDIA_27B8": "required"},
]
# Cyborg and the agent both read this file.
CYBORG_CONF = f"""\
[DEFAULT]
host = cn1
transport_url = fake:/
[database]
connection = sqlite:///cyborg.db
[placement]
auth_type = admin_token
token = admin
endpoint = {{placement}}
endpoint_override = {{placement}}
[agent]
enabled_drivers = nvidia_gpu_driver
resource_provider_name = cn1
[gpu_devices]
enabled_vgpu_types = nvidia-901
[vgpu_nvidia-901]
device_addresses = {GPU}
[slotwise]
root = nova
manage = true
cdi_folder = {{home}}/cdi
"""
DOMAIN = """<domain>
  <metadata><instance xmlns="http://openstack.org/xmlns/libvirt/nova/1.1"/></metadata>
  <devices>
    <hostdev><source><address domain="0" bus="0x5e" slot="0" function="0"/></source></hostdev>
  </devices>
</domain>"""


def make_machine(home, monkeypatch):
    """One card has vGPUs, and the other goes whole."""
    hands = Driver(Sysfs(home / "cn1"), monkeypatch)
    hands.add(types=[L4[0] | {"name": "NVIDIA L4-6Q"}], layout="gpu")
    (hands.folder(GPU) / "mdev_supported_types/nvidia-901/devices").mkdir()
    hands.sysfs.pci(CARD, "10de:27b8", "0302", driver="vfio-pci", group=9, driver_override="(null)", reset="")
    (home / "lspci.txt").write_text(
        "".join(f"{card} 3D controller [0302]: NVIDIA Corporation L4 [10de:27b8]\n" for card in (GPU, CARD))
    )
    monkeypatch.setattr(workers, "Hands", lambda *_: hands)
    return hands


def boot(original, placement, root, hands):
    """Does what Nova and Cyborg's agent do for a guest, and returns its requests."""
    providers = [placement.uuid(f"cn1_{card}") for card in (GPU, CARD)]
    amounts = {root: {"VCPU": 2}, providers[0]: {"VGPU": 2}, providers[1]: {"PGPU": 1}}
    assert placement.allocate("vm", amounts) == 204
    made = original.post(ARQS, json={"device_profile_name": "mixed"}).json()["arqs"]
    binds = {each["uuid"]: binding("cn1", providers[each["device_profile_group_id"]], "vm") for each in made}
    original.patch(ARQS, json=binds).raise_for_status()
    requests = original.requests(instance=INSTANCE)
    for request in requests[:2]:
        hands.make(hands.folder(GPU), 901, request["attach_handle_uuid"])
    hands.touch("etc/libvirt/qemu/instance-1.xml", DOMAIN)
    return requests


def as_nova_reads(request):
    info, is_mdev = request["attach_handle_info"], request["attach_handle_type"] == "MDEV"
    keys = (
        "uuid",
        "state",
        "hostname",
        "device_profile_name",
        "device_profile_group_id",
        "attach_handle_type",
    )
    return (
        *(request[key] for key in keys),
        *(info.get(key) for key in ("domain", "bus", "device", "function", "asked_type")),
        is_mdev and request["attach_handle_uuid"],
    )


def test_a_guest_keeps_its_devices(owner, ours, monkeypatch):
    hands, root = make_machine(owner.home, monkeypatch), ours.provider("cn1", VCPU=8)
    (conf := owner.home / "cyborg.conf").write_text(CYBORG_CONF.format(placement=ours.url, home=owner.home))

    def mdevs():
        return {path.name for path in (hands.root / "sys/bus/mdev/devices").iterdir()}

    with ExitStack() as stack:
        bound, url = stack.enter_context(listener())
        folder = str(Path(__file__).parent)
        stack.enter_context(gunicorn("cyborg_app:application", bound, url, owner.home, PYTHONPATH=folder))
        original, cyborg = (stack.enter_context(Cyborg(owner.url)) for _ in range(2))
        original.base_url = f"{url}/v2"
        client = stack.enter_context(Client(owner.url, token=owner.token, project="p"))
        profiles = [original.profile("mixed", *GROUPS), original.profile("whole", GROUPS[1])]
        requests, (unbound,) = boot(original, ours, root, hands), original.create("whole")
        guests_mdevs = mdevs()
        command = ("import", "cyborg", f"{url}/v2", "--to", f"{owner.url}/accelerator")

        assert f"{CARD} of instance {INSTANCE} on cn1 is not `occupied`" in owner.run(
            *command, "--json", expect=1
        )
        stack.enter_context(
            running_agent(owner, hands, load_config(conf, conf.name, Path.read_bytes), monkeypatch)
        )
        eventually(lambda: len(list(client.devices())) == 4)
        owner.environment["OS_TOKEN"] = "admin:manager"
        assert "but Cyborg lists 0 as bound" in owner.run(*command, "--json", expect=1)
        assert cyborg.get("/device_profiles").json()["device_profiles"] == []

        owner.environment["OS_TOKEN"] = "admin"
        left_out = f"request {unbound}: it is Initial, and not Bound"
        assert owner.run(*command).splitlines() == [
            "Device profiles imported: 2",
            "Requests imported: 3",
            "Guests that kept their devices: 1",
            "Providers of Cyborg's removed: 2",
            "",
            "Not carried over:",
            f"  {left_out}",
        ]
        nothing = dict.fromkeys(("device_profiles", "requests", "guests", "removed_providers"), 0)
        assert json.loads(owner.run(*command, "--json")) == nothing | {"left_out": [left_out]}

        eventually(lambda: client.get_claim(INSTANCE).state == "ready")
        assert list(map(as_nova_reads, cyborg.requests())) == list(map(as_nova_reads, requests))
        copies = cyborg.get("/device_profiles").json()["device_profiles"]
        assert {each["uuid"]: each["groups"] for each in copies} == {
            each["uuid"]: each["groups"] for each in profiles
        }
        assert ours.get(f"/allocations/{INSTANCE}")["allocations"][root]["resources"] == {"VCPU": 2}
        wanted = ("PGPU:1", *(f"VGPU:{count}&required=CUSTOM_NVIDIA_27B8_L4_6Q" for count in (2, 3)))
        assert [len(ours.candidates(f"resources={each}")) for each in wanted] == [0, 1, 0]
        assert mdevs() == guests_mdevs
        owner.run("verify")

        (hands.root / "etc/libvirt/qemu/instance-1.xml").unlink()
        cyborg.delete(ARQS, params={"instance": INSTANCE}).raise_for_status()
        ours.ok("DELETE", f"/allocations/{INSTANCE}")
        eventually(lambda: [device.state for device in client.devices()] == ["free", "free"])
        assert mdevs() == set()
