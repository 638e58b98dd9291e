"""The metadata that the real driver leaves for KubeVirt, through crashes and reboots."""

import shutil
import time
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from slotwise import NotReady, Refused
from slotwise.agent.plan import build_outcome
from slotwise.kubernetes.api_types import DraClaim
from slotwise.kubernetes.dra.admission import admit_claim
from slotwise.kubernetes.dra.checkpoint import Checkpoint, with_claim_released
from slotwise.kubernetes.dra.checkpoint_file import DriverFiles
from slotwise.kubernetes.dra.driver import DraDriver
from slotwise.kubernetes.dra.metadata_files import MetadataFiles
from slotwise.kubernetes.dra.units import list_units
from slotwise.model.handles import Handle
from slotwise.model.hosts import Device, Host, Offer
from slotwise.model.orders import Orders
from tests.support.kubevirt import find_host_device, read_json_stream, read_mounted_files

UUID = "5c1f0a52-6f0e-4c56-9d0b-0d6f4f3a7e11"
VF = Handle("pci", prepared=True, address="0000:3b:00.4", parent="0000:3b:00.0")
MDEV = Handle("mdev", prepared=True, uuid=UUID, parent="0000:3b:00.0")
BY_NAME = {"name": "devices", "resourceClaimName": "devices-x7k2p"}
BY_TEMPLATE = {"name": "devices", "resourceClaimTemplateName": "template"}


def host_with(*handles):
    offer = Offer("VGPU", type="4Q", count=len(handles), handles=dict(enumerate(handles)))
    return Host("n", managed=True, devices=(Device("card", offers=(offer,), allocator="kubernetes"),))


def claim_of(host, *requests, attach="vm", pod_claim_name=None):
    results = [
        {"request": request, "driver": "slotwise.local", "pool": "n", "device": unit.name}
        for request, unit in zip(requests, list_units(host.devices[0]), strict=True)
    ]
    config = [{"opaque": {"driver": "slotwise.local", "parameters": {"attach": attach}}}]
    annotations = {"resource.kubernetes.io/pod-claim-name": pod_claim_name} if pod_claim_name else {}
    metadata = {"namespace": "lab", "name": "devices-x7k2p", "uid": "uid", "annotations": annotations}
    status = {"allocation": {"devices": {"results": results, "config": config}}}
    return msgspec.convert({"metadata": metadata, "status": status}, DraClaim)


class Node:
    """A node whose driver has admitted one claim, and whose agent finishes every order in a round."""

    def __init__(self, folder, host, claim):
        self.host, self.claim, self.files = host, claim, DriverFiles(folder / "state")
        self.plugin, self.cdi = folder / "plugin", folder / "cdi"
        checkpoint = admit_claim(Checkpoint(frozenset({"card"})), host, "n", claim, "grant")
        self.reference = checkpoint.holds[0].claim
        self.files.write_checkpoint(checkpoint)
        self.restart()

    def restart(self):
        cluster = SimpleNamespace(get=lambda *_: self.claim)
        self.driver = DraDriver("n", cluster, self.files, MetadataFiles(self.plugin, self.cdi), None)

    def run_round(self):
        orders = self.driver.fetch_orders("n").orders
        self.driver.report_round(self.host, Orders(), [build_outcome(order, "done") for order in orders])

    def prepare(self, request=None):
        """The files of a container that uses the claim, or one of its requests."""
        self.run_round()
        holds = self.driver.prepare(self.reference, time.monotonic())
        names = [name for hold in holds if request in (None, hold.order.request) for name in hold.cdi_devices]
        return read_mounted_files(self.cdi, names)

    def written(self):
        return [path for folder in (self.plugin, self.cdi) for path in folder.rglob("*") if path.is_file()]


def node_with_vf(folder, **options):
    return Node(folder, host := host_with(VF), claim_of(host, "gpu", **options))


@pytest.mark.parametrize(("pod_claim", "pod_claim_name"), [(BY_NAME, None), (BY_TEMPLATE, "devices")])
def test_kubevirt_finds_each_requests_device_and_no_others(tmp_path, pod_claim, pod_claim_name):
    host = host_with(VF, MDEV)
    node = Node(tmp_path, host, claim_of(host, "first", "second/small", pod_claim_name=pod_claim_name))
    assert find_host_device(node.prepare(), pod_claim, "first") == ("pci", "0000:3b:00.4")
    assert find_host_device(node.prepare(), pod_claim, "second") == ("mdev", UUID)
    assert len(node.prepare("first")) == 1
    assert {path.stat().st_mode & 0o777 for path in node.written()} == {0o644}


def test_a_file_has_all_of_its_requests_devices_in_each_version(tmp_path):
    host = host_with(VF, Handle("usb", location="1-2"))
    (text,) = Node(tmp_path, host, claim_of(host, "it", "it", pod_claim_name="devices")).prepare().values()
    first, second = (
        {"driver": "slotwise.local", "pool": "n", "name": unit.name} for unit in list_units(host.devices[0])
    )
    address = {"resource.kubernetes.io/pciBusID": {"string": "0000:3b:00.4"}}
    assert read_json_stream(text) == [
        {
            "apiVersion": f"metadata.resource.k8s.io/{version}",
            "kind": "DeviceMetadata",
            "metadata": {"name": "devices-x7k2p", "namespace": "lab", "uid": "uid", "generation": 1},
            "podClaimName": "devices",
            "requests": [
                {"name": "it", "devices": [first | {"attributes": address}, second | {"attributes": {}}]}
            ],
        }
        for version in ("v1beta1", "v1alpha1")
    ]


def test_a_containers_claim_has_none(tmp_path):
    node = node_with_vf(tmp_path, attach="container")
    assert (node.prepare(), node.written()) == ({}, [])


def test_a_vgpu_has_the_vf_that_it_gets_each_time_that_it_is_prepared(tmp_path):
    host = host_with(Handle("vgpu"))
    node = Node(tmp_path, host, claim_of(host, "gpu", pod_claim_name="devices"))
    for address in ("0000:3b:00.4", "0000:3b:00.5"):
        node.host = host_with(replace(VF, address=address))
        assert find_host_device(node.prepare(), BY_TEMPLATE, "gpu") == ("pci", address)
        shutil.rmtree(node.cdi)  # A reboot empties this folder, and a loss of power may empty a file.
        node.written()[0].write_text("")
        node.restart()


def test_unpreparing_deletes_the_files_and_leaves_those_of_others(tmp_path):
    node = node_with_vf(tmp_path)
    assert node.prepare()
    (other := node.cdi / "nvidia.json").write_text("{}")
    with pytest.raises(NotReady, match="not clean"):
        node.driver.unprepare(node.reference, time.monotonic())
    assert node.written() == [other]


def test_files_that_a_crash_has_left_are_deleted_in_the_next_round(tmp_path):
    node = node_with_vf(tmp_path)
    assert node.prepare()
    node.files.write_checkpoint(with_claim_released(node.files.read_checkpoint(), "uid"))
    node.restart()
    node.run_round()
    assert node.written() == []


def test_a_pod_waits_until_its_metadata_can_be_written(tmp_path):
    node = node_with_vf(tmp_path)
    node.plugin.touch()
    with pytest.raises(NotReady, match="metadata for VMs cannot be written"):
        node.prepare()
    node.plugin.unlink()
    assert find_host_device(node.prepare(), BY_NAME, "gpu") == ("pci", "0000:3b:00.4")


def test_a_pods_name_for_a_claim_cannot_be_a_path(tmp_path):
    with pytest.raises(Refused, match="no DNS label"):
        node_with_vf(tmp_path, pod_claim_name="../other")
