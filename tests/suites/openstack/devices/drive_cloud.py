"""A whole Nova takes guests through their lives. Runs among the peers: drive_cloud.py URL SOCKET FOLDER.

Nova's functional harness runs its API, scheduler, conductor and two computes, with its own stand-ins for
libvirt, Neutron, Glance and Keystone. Slotwise, at URL, is its Placement and its Cyborg, and sends events to
SOCKET.
"""

import os
import re
import socket
import sys
import threading
import time
import unittest
from pathlib import Path
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from xml.etree import ElementTree

os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"

import fixtures
import nova.tests.functional  # noqa: F401 (it sets up Nova's concurrency)
import requests
import webob.dec
from keystoneauth1 import loading, token_endpoint
from nova import conf
from nova.tests.functional.libvirt import base

URL, DOOR, FOLDER = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
ACCELERATOR_URL = f"{URL}/accelerator/v2"
CARDS = {"cn1": "0x5e", "cn2": "0x86"}  # This is the bus of each host's one whole GPU.
ROLES_BY_SENDER = {"admin": "admin,service", "slotwise": "service"}  # The harness tells an admin by name.


def ask_slotwise(path):
    headers = {"X-Auth-Token": "admin", "OpenStack-API-Version": "placement 1.39"}
    response = requests.get(URL + path, headers=headers, timeout=60)
    response.raise_for_status()
    return response.json()


def eventually(probe):
    deadline = time.monotonic() + 60
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.25)
    return found


class UserToken(token_endpoint.Token):
    """Says who the user of one of Nova's requests is, as a token from Keystone would."""

    def __init__(self, context):
        super().__init__(ACCELERATOR_URL, f"{context.user_id}:{context.project_id}")
        self.roles = ",".join(context.roles)

    def get_headers(self, *_, **__):
        return {"X-Auth-Token": self.token, "X-Roles": self.roles}


class AgentsMdevs(base.fakelibvirt.HostMdevDevicesInfo):
    """Has the stand-in for libvirt list the mdevs that a host's agent has made, under libvirt's names."""

    def __init__(self, host):
        self.folder = FOLDER / host / "sys/bus/mdev/devices"

    @property
    def devices(self):
        devices = {}
        for mdev in map(Path.resolve, self.folder.glob("*")):
            uuid, parent = (re.sub(r"\W", "_", name) for name in (mdev.name, mdev.parent.name))
            name, mdev_type = f"mdev_{uuid}_{parent}", (mdev / "mdev_type").resolve().name
            devices[name] = base.fakelibvirt.FakeMdevDevice(name, mdev_type, f"pci_{parent}")
        return devices


class Cloud(base.ServersTestBase):
    microversion = "2.95"
    CAST_AS_CALL = False

    def setUp(self):
        for name, replacement in {
            "nova.context.RequestContext.get_auth_plugin": lambda context: UserToken(context),
            # This would keep Nova from calling any service.
            "nova.tests.fixtures.OpenStackSDKFixture": fixtures.Fixture,
            # The SDK would then list this machine's interfaces, which the harness forbids.
            "openstack.cloud._utils.localhost_supports_ipv6": lambda: False,
            # This takes SQLAlchemy 2.1's deprecation warnings for errors.
            "nova.tests.fixtures.WarningsFixture": fixtures.Fixture,
        }.items():
            self.useFixture(fixtures.MonkeyPatch(name, replacement))
        super().setUp()
        self.serve_events()
        self.record_domains()
        for host in CARDS:
            self.start_compute(host, mdev_info=AgentsMdevs(host))
        eventually(lambda: self.free_gpus() == 2)

    def _setup_services(self):
        self.placement_fixture.endpoint = f"{URL}/placement"
        for group, token in (("placement", "admin"), ("service_user", "nova")):
            conf.CONF.register_opts(loading.get_auth_plugin_conf_options("admin_token"), group)
            self.flags(group=group, auth_type="admin_token", token=token, endpoint=f"{URL}/placement")
        self.flags(group="placement", endpoint_override=f"{URL}/placement")
        self.flags(group="service_user", send_service_user_token=True)
        self.flags(group="cyborg", endpoint_override=ACCELERATOR_URL)
        self.flags(arq_binding_timeout=30)
        self.flags(group="wsgi", api_paste_config=f"{sys.prefix}/etc/nova/api-paste.ini")
        super()._setup_services()

    def serve_events(self):
        """Pass Slotwise's events to Nova's API, which the harness gives no socket."""

        @webob.dec.wsgify
        def application(request):
            headers = {
                "Content-Type": "application/json",
                "OpenStack-API-Version": request.headers["OpenStack-API-Version"],
                "X-Auth-User": self.sender,
                "X-Auth-Project-Id": "services",
                "X-Roles": ROLES_BY_SENDER[self.sender],
            }
            forwarded = webob.Request.blank(f"/v2.1{request.path}", POST=request.body, headers=headers)
            response = forwarded.get_response(self.api_fixture.app())
            pairs = zip(request.json["events"], response.json["events"], strict=True)
            self.events |= {(sent["status"], answer["code"]) for sent, answer in pairs}
            return response

        self.sender, self.events = "admin", set()
        server = WSGIServer(("127.0.0.1", 0), WSGIRequestHandler, bind_and_activate=False)
        server.socket, server.server_name, server.server_port = socket.socket(fileno=DOOR), "nova", 0
        server.setup_environ()
        server.set_app(application)
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def free_gpus(self):
        return len(ask_slotwise("/placement/allocation_candidates?resources=PGPU:1")["allocation_requests"])

    def requests_of(self, guest):
        return ask_slotwise(f"/accelerator/v2/accelerator_requests?instance={guest['id']}")["arqs"]

    def shown(self, guest):
        return self.admin_api.get_server(guest["id"])

    def wait_for(self, guest, status):
        def has_settled():
            shown = self.shown(guest)
            assert status == "ERROR" or shown["status"] != "ERROR", shown["fault"]
            return (shown["status"], shown["OS-EXT-STS:task_state"]) == (status, None)

        eventually(has_settled)

    def boot(self, profile, status="ACTIVE"):
        flavor = self._create_flavor(extra_spec={"accel:device_profile": profile})
        # The agents wait until the guest has a host, since Nova drops an event that comes earlier.
        (FOLDER / "hold").touch()
        self.events.clear()
        guest = self.api.post_server({"server": self._build_server(flavor_id=flavor, networks="none")})
        eventually(lambda: self.shown(guest)["OS-EXT-SRV-ATTR:host"])
        (FOLDER / "hold").unlink()
        self.wait_for(guest, status)
        return guest

    def act(self, guest, action, status="ACTIVE", api=None):
        (api or self.api).post_server_action(guest["id"], action)
        self.wait_for(guest, status)

    def delete(self, guest):
        self.api.delete_server(guest["id"])
        eventually(lambda: guest["id"] not in [listed["id"] for listed in self.api.get_servers()])
        eventually(lambda: not ask_slotwise(f"/placement/allocations/{guest['id']}")["allocations"])
        assert self.requests_of(guest) == []

    def attached(self, guest):
        """Return the guest's host, and the bus or the mdev UUID of each device in its libvirt domain."""
        host = self.shown(guest)["OS-EXT-SRV-ATTR:host"]
        addresses = ElementTree.fromstring(self.domains[guest["id"]]).iterfind(
            "devices/hostdev/source/address"
        )
        return host, [address.get("uuid") or address.get("bus") for address in addresses]

    def check_has_its_hosts_card(self, guest):
        host, devices = self.attached(guest)
        assert devices == [CARDS[host]], (host, devices)
        assert [(request["state"], request["hostname"]) for request in self.requests_of(guest)] == [
            ("Bound", host)
        ]
        return host

    def record_domains(self):
        """Keep the XML that Nova defines, since the stand-in for libvirt drops parts of it."""
        self.domains, define = {}, base.fakelibvirt.Connection.defineXML

        def record(connection, xml):
            self.domains[ElementTree.fromstring(xml).findtext("uuid")] = xml
            return define(connection, xml)

        self.useFixture(fixtures.MockPatchObject(base.fakelibvirt.Connection, "defineXML", record))

    def runTest(self):
        self.boot_reboot_and_rebuild_with_vgpus()
        self.shelve_and_evacuate()
        self.fail_a_bind()

    def boot_reboot_and_rebuild_with_vgpus(self):
        guest = self.boot("mixed")
        eventually(lambda: self.events == {("completed", 200)})
        host, devices = self.attached(guest)
        mdevs = {path.name for path in (FOLDER / "cn1/sys/bus/mdev/devices").iterdir()}
        assert (host, len(mdevs), set(devices)) == ("cn1", 2, {CARDS["cn1"], *mdevs}), (host, devices, mdevs)
        for action in (
            {"reboot": {"type": "HARD"}},
            {"rebuild": {"imageRef": self.shown(guest)["image"]["id"]}},
        ):
            self.domains.clear()
            self.act(guest, action)
            assert self.attached(guest) == (host, devices), action
        self.delete(guest)
        eventually(lambda: self.free_gpus() == 2)
        print("passed: boot, reboot, rebuild, delete")

    def shelve_and_evacuate(self):
        self.sender = "slotwise"
        guest = self.boot("gpu")
        eventually(lambda: self.events == {("completed", 404)})  # So the docs ask for the role admin.
        self.sender = "admin"
        self.check_has_its_hosts_card(guest)
        self.act(guest, {"shelve": None}, "SHELVED_OFFLOADED")
        eventually(lambda: self.free_gpus() == 2)
        assert self.requests_of(guest) == []
        self.domains.clear()
        self.act(guest, {"unshelve": None})
        source = self.check_has_its_hosts_card(guest)
        print("passed: shelve, unshelve")

        (service,) = self.admin_api.get_services(host=source, binary="nova-compute")
        self.computes[source].stop()
        self.admin_api.put_service(service["id"], {"forced_down": True})
        self.act(guest, {"evacuate": {}}, "SHUTOFF", self.admin_api)
        self.domains.clear()
        self.act(guest, {"os-start": None})
        assert self.check_has_its_hosts_card(guest) != source
        self.restart_compute_service(source)
        self.admin_api.put_service(service["id"], {"forced_down": False})
        eventually(lambda: self.free_gpus() == 1)
        self.delete(guest)
        eventually(lambda: self.free_gpus() == 2)
        print("passed: evacuate")

    def fail_a_bind(self):
        (FOLDER / "fail").touch()  # The agents' `prepare` command fails while this exists.
        guest = self.boot("mixed", "ERROR")
        eventually(lambda: {status for status, _ in self.events} == {"failed"})
        assert guest["id"] not in self.domains
        self.delete(guest)
        (FOLDER / "fail").unlink()
        print("passed: a failed bind")


if unittest.TextTestRunner().run(Cloud()).wasSuccessful():
    print("Nova is satisfied")
