"""A stopped guest of Nova's keeps its devices, though sysfs shows them idle."""

import pytest

from tests.support.bench import Bench, Kernel
from tests.support.sysfs import Sysfs

GPU, MATE, NIC, SECOND_VF = "0000:0a:00.0", "0000:0b:00.0", "0000:30:00.0", "0000:30:01.1"
NOVA = '<nova:instance xmlns:nova="http://openstack.org/xmlns/libvirt/nova/1.1"/>'
CLASSES = ("PGPU", "PCI_DEVICE", "SRIOV_NET_VF")


@pytest.fixture
def bench(tmp_path):
    tree = Sysfs(tmp_path)
    for address in (GPU, MATE):
        tree.pci(address, "10de:1eb8", "0302", driver="vfio-pci", group=1, enable=0)
    nic = tree.pci(NIC, "8086:1592", "0200", driver="ice", group=2, sriov_totalvfs=8)
    tree.vfs(nic, 2, "8086:1889", "0200", driver="iavf")
    (tmp_path / "etc/libvirt/qemu/networks").mkdir(parents=True)
    return Bench(Kernel(tree), "devices: [{match: {kind: gpu}}, {match: {kind: nic}, offer: [whole, vfs]}]")


def define(bench, address, element="hostdev", metadata=NOVA):
    source = f"domain='0x0000' bus='0x{address[5:7]}' slot='0x{address[8:10]}' function='0x{address[11]}'"
    guest_side = "<address type='pci' domain='0x0000' bus='0x30' slot='0x01' function='0x0'/>"
    device = f"<{element}><source><address {source}/></source>{guest_side}</{element}>"
    path = bench.hands.root / "etc/libvirt/qemu/instance-0000002a.xml"
    path.write_text(f"<domain><metadata>{metadata}</metadata><devices>{device}</devices></domain>")
    bench.look()
    return path


def free_counts(bench):
    return [bench.capacity({"class": name}, "container") for name in CLASSES]


def occupied(bench):
    devices = bench.seen.host.devices
    return [(device.id, *offer.occupied) for device in devices for offer in device.offers if offer.occupied]


@pytest.mark.parametrize(
    ("address", "element", "slot", "counts"),
    [
        (GPU, "hostdev", (GPU, 0), [0, 1, 2]),
        (NIC, "hostdev", (NIC, 0), [2, 0, 0]),
        (SECOND_VF, "interface", (NIC, 1), [2, 0, 1]),
    ],
)
def test_a_guests_function_is_occupied_until_the_guest_is_deleted(bench, address, element, slot, counts):
    path = define(bench, address, element)
    assert (occupied(bench), free_counts(bench)) == ([slot], counts)
    path.unlink()
    bench.look()
    assert (occupied(bench), free_counts(bench)) == ([], [2, 1, 2])


@pytest.mark.parametrize("metadata", ["", '<app xmlns="http://example.net/app"/>', "<damaged"])
def test_other_domains_are_left_alone(bench, metadata):
    define(bench, GPU, metadata=metadata)
    assert free_counts(bench) == [2, 1, 2]


def test_what_a_claim_holds_is_its_tenants(bench):
    bench.grant("guest", {"class": "PGPU"})
    define(bench, bench.units[0].device)
    assert occupied(bench) == []


@pytest.mark.parametrize(("root", "is_barred"), [("nova", True), ("slotwise", False)])
def test_a_compute_node_offers_no_card_while_its_domains_cannot_be_read(bench, root, is_barred):
    (bench.hands.root / "etc/libvirt/qemu/unreadable.xml").mkdir()
    (device, _) = Bench(bench.hands, f"root: {root}\ndevices: [{{match: {{kind: gpu}}}}]").seen.host.devices
    assert ("Run the agent as root" in (device.offers[0].barred or "")) == is_barred
