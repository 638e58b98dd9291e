import msgspec
import pytest

from slotwise import BadInput
from slotwise.agent.config import read_config
from slotwise.agent.starter_config import build_starter_config
from slotwise.agent.survey import survey_machine
from slotwise.formats.fields import Field
from slotwise.formats.syntax import parse_file
from slotwise.hardware.machine import read_machine
from slotwise.model.handles import mdev_uuid
from tests.support.memory import Memory, ask, vgpu
from tests.support.sysfs import Sysfs

BEHIND_A_SWITCH = "0000:00:02.0/0000:10:00.0/0000:11:01.0"
STRANGER = "11111111-2222-3333-4444-555555555555"


@pytest.fixture
def sysfs(tmp_path):
    return Sysfs(tmp_path / "box")


@pytest.fixture
def machine(sysfs):
    sysfs.pci("0000:00:01.0", "8086:2f02", "0604", under="")
    sysfs.pci("0000:01:00.0", "1a03:2000", "0300")
    sysfs.pci("0000:12:00.0", "10de:1eb8", "0300", under=BEHIND_A_SWITCH, numa=1, driver="nvidia", group=7)
    sysfs.pci("0000:12:00.1", "10de:10f8", "0403", under=BEHIND_A_SWITCH, numa=1, group=7)
    sysfs.pci("0000:20:00.0", "10ee:5004", "1200", numa=-1)
    nic = sysfs.pci("0000:30:00.0", "8086:1592", "0200", driver="ice", sriov_totalvfs=64)
    sysfs.link(sysfs.root / "sys/class/net/ens1", sysfs.write(nic / "net/ens1", flags="0x1002"))
    sysfs.vfs(nic, 12, "8086:1889", "0200", driver="vfio-pci", group=40, enable=0)
    return sysfs


def look(sysfs, config):
    return survey_machine(sysfs.root, read_config(Field(parse_file(config.encode(), "c"), "c")))


def offers(sysfs, config):
    return {
        d.id: [(o.resource_class, list(o.slots)) for o in d.offers] for d in look(sysfs, config).host.devices
    }


def ledger(sysfs, config):
    return Memory(msgspec.to_builtins(look(sysfs, config).host, str_keys=True))


def test_nothing_is_offered_unless_selected(machine):
    assert look(machine, "").host.devices == ()


def test_a_sysfs_without_pci_devices_is_named_if_a_card_is_expected(sysfs):
    def is_named(config):
        return any("sys lists no PCI device" in warning for warning in look(sysfs, config).warnings)

    assert not is_named("")
    assert is_named("devices: [{match: {kind: gpu}}]")
    (sysfs.root / "dev").mkdir()
    (sysfs.root / "dev/nvidiactl").touch()
    assert is_named("")
    sysfs.pci("0000:12:00.0", "10de:1eb8", "0302")
    assert not is_named("devices: [{match: {kind: gpu}}]")


def test_classes_follow_the_kind(machine):
    assert offers(machine, 'devices: [{match: {address: "*"}}]') == {
        "0000:01:00.0": [("PCI_DEVICE", [0])],
        "0000:12:00.0": [("PGPU", [0])],
        "0000:20:00.0": [("FPGA", [0])],
        "0000:30:00.0": [("SRIOV_NET_VF", list(range(12)))],
    }


def test_a_gpu_has_its_place_and_its_audio(machine):
    (machine.root / "usr/share/misc").mkdir(parents=True)
    (machine.root / "usr/share/misc/pci.ids").write_text("10de  Maker\n# note\n\t1eb8  Card\n10df  Other\n")
    (gpu,) = look(
        machine, "devices: [{match: {kind: gpu}, traits: [CUSTOM_T4], attributes: {a: b}}]"
    ).host.devices
    assert (gpu.numa, gpu.traits, gpu.offers[0].handles[0].companions) == (
        1,
        ("CUSTOM_T4",),
        ("0000:12:00.1",),
    )
    expected = {
        "pcie_root": "pci0000:00",
        "pcie_switch": "0000:10:00.0",
        "iommu_group": "7",
        "product": "Card",
    }
    assert gpu.attributes.items() >= (expected | {"a": "b", "driver": "nvidia"}).items()


@pytest.mark.parametrize(
    ("match", "slots"),
    [
        ("interface: ens*", range(12)),
        ("vendor_id: 8086, product_id: 0x1889", range(12)),
        ("address: 30:00.0", range(12)),
        ('address: "30:02.*"', range(8, 12)),
        ("address: [0000:30:01.1, 0000:30:01.5]", [1, 5]),
        ("driver: vfio-pci, pci_class: 02", range(12)),
    ],
)
def test_a_vf_is_selected_by_itself_or_by_its_pf(machine, match, slots):
    assert offers(machine, f"devices: [{{match: {{{match}}}}}]") == {
        "0000:30:00.0": [("SRIOV_NET_VF", list(slots))]
    }


def test_an_excluded_vf_also_withholds_the_whole_card(machine):
    rule = "devices: [{match: {kind: nic}, offer: [whole, vfs]}]\n"
    assert offers(machine, rule)["0000:30:00.0"][0] == ("PCI_DEVICE", [0])
    assert offers(machine, rule + 'exclude: [{address: "30:01.*"}]') == {
        "0000:30:00.0": [("SRIOV_NET_VF", [8, 9, 10, 11])]
    }
    assert offers(machine, rule + "exclude: [{interface: ens1}]") == {}


def test_rules_that_match_nothing_are_named(machine):
    found = look(
        machine, "devices: [{match: {vendor_id: 1002}}, {match: {kind: gpu}}]\nexclude: [{driver: x}]"
    )
    assert [warning.split()[0] for warning in found.warnings] == ["devices[0]", "exclude[0]"]
    assert [finding.rule_labels for finding in found.card_summaries if finding.device] == [["devices[1]"]]


def test_parts_of_one_card_cannot_have_different_attributes(machine):
    rules = "{match: {address: 30:01.0}, attributes: {net: a}}, {match: {kind: nic}, attributes: {net: b}}"
    with pytest.raises(BadInput, match="different values of net"):
        look(machine, f"devices: [{rules}]")


def test_what_is_in_use_is_offered_to_nobody(machine):
    config = "devices: [{match: {kind: nic}, offer: [whole, vfs]}]"
    (machine.root / "sys/bus/pci/devices/0000:30:02.2/enable").write_text("1\n")
    assert look(machine, config).host.devices[0].offers[1].occupied == (10,)
    assert [
        ledger(machine, config).capacity(ask(n={"class": c})) for c in ("SRIOV_NET_VF", "PCI_DEVICE")
    ] == [11, 0]


@pytest.mark.parametrize(("ways", "vfs"), [("whole", 0), ("[whole, vfs]", 12)])
def test_a_nic_that_is_up_is_not_given_whole(machine, ways, vfs):
    (machine.root / "sys/bus/pci/devices/0000:30:00.0/net/ens1/flags").write_text("0x1003\n")
    memory = ledger(machine, f"devices: [{{match: {{kind: nic}}, offer: {ways}}}]")
    assert [memory.capacity(ask(n={"class": name})) for name in ("SRIOV_NET_VF", "PCI_DEVICE")] == [vfs, 0]


def test_a_busy_neighbour_blocks_its_iommu_group_although_it_is_not_selected(machine):
    machine.pci("0000:40:00.0", "1234:11e8", "00ff", driver="vfio-pci", group=7, enable=1)
    assert ledger(machine, "devices: [{match: {kind: gpu}}]").capacity(ask(g={"class": "PGPU"})) == 0


def test_a_device_without_an_iommu_group_gets_a_warning(machine):
    assert "0000:20:00.0 has no IOMMU group" in look(machine, "devices: [{match: {kind: fpga}}]").warnings[0]


def test_clones_of_one_image_are_different_machines(machine):
    (machine.root / "etc").mkdir()
    (machine.root / "etc/machine-id").write_text("0123\n")
    identities = set()
    for address, name in (("aa:01", "a"), ("aa:01", "b"), ("aa:02", "a")):
        machine.write("class/net/ens1", address=address)
        identities.add(look(machine, f"name: {name}").host.machine)
    assert len(identities - {None}) == 2


def test_on_a_host_with_one_node_every_device_is_on_it(tmp_path, machine):
    single = Sysfs(tmp_path / "single", nodes=1)
    single.pci("0000:20:00.0", "10ee:5004", "1200", numa=-1)
    assert [
        look(tree, "devices: [{match: {kind: fpga}}]").host.devices[0].numa for tree in (single, machine)
    ] == [0, None]


def test_reserves_and_hugepages_come_out_of_what_is_offered(sysfs):
    sysfs.write("devices/system/node/node1/hugepages/hugepages-1048576kB", nr_hugepages=2)
    sysfs.write("devices/system/node/node9", cpulist="", meminfo="Node 9 MemTotal: 1048576 kB")
    nodes = look(sysfs, "reserve: {cpus: 2, cpuset: '0-1', memory_mb: 2048}").host.numa
    assert [(node.id, node.resources, node.attributes) for node in nodes] == [
        (0, {"VCPU": 1, "MEMORY_MB": 7168}, {"socket": "0", "cpuset": "3"}),
        (1, {"VCPU": 3, "MEMORY_MB": 5120, "CUSTOM_HUGEPAGES_1G": 2}, {"socket": "1", "cpuset": "5-7"}),
        (9, {}, {}),
    ]
    with pytest.raises(BadInput, match="has only 8"):
        look(sysfs, "reserve: {cpus: 9}")


def test_distances_and_the_serial_number_are_read(sysfs):
    capabilities = bytes.fromhex("01000114") + bytes(60) + bytes.fromhex("03000100" + "0807060504030201")
    sysfs.pci("0000:30:00.0", "8086:1592", "0200", config=bytes(256) + capabilities + bytes(64))
    machine = read_machine(sysfs.root)
    assert (machine.pci[0].serial, machine.numa[1].distances) == ("01-02-03-04-05-06-07-08", {0: 21, 1: 10})


def test_the_starting_config_offers_nothing_until_it_is_uncommented(machine):
    text = build_starter_config(read_machine(machine.root))
    assert offers(machine, text) == {}
    uncommented = text.replace("  # - match", "  - match").replace("  #   offer", "    offer")
    assert set(offers(machine, uncommented)) == {"0000:12:00.0", "0000:20:00.0", "0000:30:00.0"}


class TestMdevs:
    def test_types_compete_and_allow_for_a_strangers_mdev(self, sysfs):
        parent = sysfs.write("devices/virtual/ports/ports")
        sysfs.mdev_type(parent, "ports-1", 6)
        sysfs.mdev_type(parent, "ports-2", 3)
        sysfs.mdev(parent, "ports-2", STRANGER)
        memory = ledger(sysfs, "devices: [{match: {mdev_parent: ports}}]")
        assert [
            memory.capacity(ask(v=need)) for need in (vgpu("ports-1"), vgpu("ports-2"), {"class": "VGPU"})
        ] == [6, 3, 6]
        claim = memory.claim(ask(v=vgpu("ports-2", 3)))
        assert STRANGER not in str(claim)
        assert memory.capacity(ask(v={"class": "VGPU"})) == 0

    def test_an_mdev_made_with_a_handles_uuid_is_that_slot_prepared(self, sysfs):
        parent = sysfs.write("devices/virtual/ports/ports")
        sysfs.mdev_type(parent, "ports-1", 3)
        sysfs.mdev(parent, "ports-1", mdev_uuid("box", "ports", "ports-1", 1))
        (offer,) = (
            look(sysfs, "devices: [{match: {mdev_parent: ports}, types: ports-1}]").host.devices[0].offers
        )
        assert (offer.count, offer.occupied, offer.handles[1].prepared) == (4, (1,), True)
        assert offer.handles[1].device_nodes == ("/dev/vfio/vfio", "/dev/vfio/99")

    def test_an_sriov_gpu_is_counted_by_what_it_holds_and_not_by_its_vfs(self, sysfs):
        vfs = sysfs.vfs(
            sysfs.pci("0000:08:00.0", "10de:25b6", "0302", group=3), 8, "10de:25b6", "0302", driver="nvidia"
        )
        for vf in vfs:
            for number, name, size, most in ((1, "4Q", 4096, 4), (2, "4A", 4096, 4), (3, "8Q", 8192, 2)):
                available = int(size == 4096 and vf != vfs[0])
                description = f"framebuffer={size}M, max_instance={most}"
                sysfs.mdev_type(vf, f"nvidia-{number}", available, name=name, description=description)
        sysfs.mdev(vfs[0], "nvidia-1", STRANGER)
        memory = ledger(sysfs, "devices: [{match: {kind: gpu}, types: [4A, 8Q]}]")
        assert [memory.capacity(ask(v=vgpu(name))) for name in ("4A", "8Q", "4Q")] == [3, 0, 0]
        parents = {
            assignment["handle"]["parent"]
            for assignment in memory.claim(ask(v=vgpu("4A", 3)))["replicas"][0]["assignments"]
        }
        assert len(parents & {vf.name for vf in vfs[1:]}) == 3
