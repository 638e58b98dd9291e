"""Both renderings of a replica say what its host says, as a reader of each would work it out."""

import shlex
from collections import Counter
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from slotwise import Handle, Need, NotReady, Refused, Request
from slotwise.attach.domain.domains import build_domain
from slotwise.attach.domain.metadata import ClaimMetadata, read_claim_metadata
from slotwise.model.domains import DomainOptions
from slotwise.model.id_ranges import parse_ranges
from tests.support.domains import CLAIM_UUID, DUMPED_DOMAIN, Holdings, random_holdings
from tests.support.seeds import slow_after


def places_in_xml(domain):
    """For each function: its host node, its switch, its port, and its function number in the guest."""
    host_nodes = {memnode.get("cellid"): int(memnode.get("nodeset")) for memnode in domain.iter("memnode")}
    controllers = {int(bus.get("index")): bus for bus in domain.iterfind("devices/controller[@type='pci']")}
    places = {}
    for hostdev in domain.iterfind("devices/hostdev[@type!='usb']"):
        source, above, element = hostdev.find("source/address"), [], hostdev
        while (address := element.find("address")) is not None:
            above.append(element := controllers[int(address.get("bus"), 16)])
        name = source.get("uuid") or "{domain}:{bus}:{slot}.{function}".format(**source.attrib).replace(
            "0x", ""
        )
        switch = above[1] if len(above) == 4 else None
        function = int(hostdev.find("address").get("function"), 16)
        places[name] = host_nodes.get(above[-1].findtext("target/node")), switch, above[0], function
    return places


def places_in_qemu(arguments):
    options = [dict(part.partition("=")[::2] for part in word.split(",")) for word in arguments]
    by_id = {option["id"]: option for option in options if "id" in option}
    host_nodes = {
        option["nodeid"]: by_id[option["memdev"]].get("host-nodes")
        for option in options
        if "nodeid" in option
    }
    places = {}
    for device in (option for option in options if "vfio-pci" in option):
        above = [device["bus"]]
        while (parent := by_id[above[-1]]["bus"]) != "pcie.0":
            above.append(parent)
        node = host_nodes.get(by_id[above[-1]].get("numa_node"))
        switch = above[1] if len(above) == 4 else None
        places[device["sysfsdev"].split("/")[-1]] = (
            node and int(node),
            switch,
            above[0],
            int(device["addr"][-1]),
        )
    return places


@pytest.mark.parametrize("seed", slow_after(12, range(300)))
def test_a_random_replica_is_mirrored_in_both_formats(seed):
    holdings = random_holdings(seed)
    domain = holdings.domain()
    xml = ElementTree.fromstring(domain.xml)
    units = [unit for unit in holdings.assignments if unit.handle and unit.handle.kind != "usb"]
    for places in (places_in_xml(xml), places_in_qemu(domain.qemu)):
        switch_pairs, ports = set(), set()
        for unit in units:
            names = [unit.handle.uuid or unit.handle.address, *unit.handle.companions]
            node, switch, port, _ = places[names[0]]
            assert [places.pop(name) for name in names] == [
                (node, switch, port, n) for n in range(len(names))
            ]
            host_switch = holdings.attributes[unit.device].get("pcie_switch")
            assert node == unit.numa and (switch is None) == (host_switch is None)
            switch_pairs.add((host_switch, switch))
            ports.add(port)
        assert not places and len(ports) == len(units)
        assert len(dict(switch_pairs)) == len({switch for _, switch in switch_pairs}) == len(switch_pairs)

    pins = [parse_ranges(pin.get("cpuset")) for pin in xml.iter("vcpupin")]
    dedicated = [cpu for assignment in holdings.assignments for cpu in assignment.cpus]
    assert Counter(pin[0] for pin in pins if len(pin) == 1) == Counter(dedicated)
    assert all(cpu % 100 < 4 for pin in pins if len(pin) > 1 for cpu in pin)
    cells = xml.findall("cpu/numa/cell")
    assert [vcpu for cell in cells for vcpu in parse_ranges(cell.get("cpus"))] == [
        *range(int(xml.findtext("vcpu")))
    ]
    assert sum(int(cell.get("memory")) for cell in cells) == int(xml.findtext("memory"))

    assert holdings.domain(domain.xml).xml == domain.xml
    merged = holdings.domain(random_holdings(seed + 1).domain(DUMPED_DOMAIN).xml).xml
    assert holdings.domain(merged).xml == merged


def test_ports_share_slots_once_a_switch_has_over_32_and_bus_numbers_do_not_overlap():
    holdings = Holdings().nic(1)
    for _ in range(34):
        holdings.nic(0, "wide")
    xml = holdings.xml()
    ports = [
        port.find("address").attrib for port in xml.iterfind(".//*[@model='pcie-switch-downstream-port']")
    ]
    assert len({(port["slot"], port["function"]) for port in ports}) == 34
    assert [port["slot"] for port in ports if "multifunction" in port] == ["0x00", "0x01"]
    assert [target.get("busNr") for target in xml.iterfind(".//target[@busNr]")] == ["216", "253"]


def test_more_devices_than_a_guest_has_buses_for_are_refused():
    holdings = Holdings()
    for number in range(74):
        holdings.nic(0, f"switch{number}")
    with pytest.raises(Refused, match="74 devices need 223 PCI buses"):
        holdings.domain()


def test_a_companion_in_another_slot_is_a_card_of_its_own():
    places = places_in_xml(Holdings().gpu(1, "a", companions=("0000:07:00.0", "0000:01:00.2")).xml())
    assert places["0000:01:00.2"] == (*places["0000:01:00.0"][:3], 1)
    assert places["0000:07:00.0"][:2] == (None, None)


def test_hugepages_are_named_by_cell_and_bound_to_the_node_of_their_claim():
    holdings = Holdings((3, 7)).pool("CUSTOM_HUGEPAGES_1G", 7, 2).pool("MEMORY_MB", 3, 512)
    xml = holdings.xml()
    assert [page.attrib for page in xml.iter("page")] == [{"size": "1048576", "unit": "KiB", "nodeset": "0"}]
    assert xml.find("numatune/memnode[@cellid='0']").attrib == {
        "cellid": "0",
        "mode": "strict",
        "nodeset": "7",
    }
    backend = "id=slotwise-ram0,size=2G,hugetlb=on,hugetlbsize=1G,prealloc=on,host-nodes=7,policy=bind"
    assert f"memory-backend-memfd,{backend}" in holdings.domain().qemu


def test_sibling_threads_on_an_amd_host_are_shown_through_topoext():
    for vendor in ("AuthenticAMD", "GenuineIntel"):
        domain = Holdings(cpu_vendor=vendor).cores(0, 1).domain()
        assert (
            ("topoext" in domain.xml) == ("topoext=on" in " ".join(domain.qemu)) == (vendor == "AuthenticAMD")
        )


def test_over_255_vcpus_bring_an_iommu_that_remaps_interrupts():
    holdings = Holdings().cores(0, 64).cores(1, 64)
    assert holdings.xml().find("devices/iommu/driver").get("eim") == "on"
    assert "q35,accel=kvm,kernel-irqchip=split" in holdings.domain().qemu


def test_a_projects_name_stays_text():
    project = "a&b <c> 'd' \"e\", $(f) ü"
    domain = Holdings().gpu(0).domain(release_on_shutdown=True, project=project, replica=3)
    xml = ElementTree.fromstring(domain.xml)
    assert read_claim_metadata(xml) == ClaimMetadata("job", project, CLAIM_UUID, 3, release_on_shutdown=True)
    assert xml.findtext("name") == "job-3@a_b__c___d___e_____f___"
    assert shlex.join(domain.qemu) == " ".join(domain.qemu)
    with pytest.raises(Refused, match="XML cannot hold"):
        Holdings().gpu(0).domain(project="bell\a")


def test_each_replica_has_a_uuid_of_its_own():
    uuids = [Holdings().gpu(0).xml(replica=replica).findtext("uuid") for replica in range(3)]
    assert uuids[0] == CLAIM_UUID and len(set(uuids)) == 3


def test_a_unit_that_cannot_pass_through_is_named():
    holdings = Holdings().unit("CUSTOM_SERIAL", 0, Handle("device", True, device_nodes=("/dev/ttyS1",)))
    assert "the VM lacks device0" in holdings.domain().notes[-1]


def test_no_domain_is_made_for_a_container_another_architecture_or_a_unit_without_a_handle():
    holdings = Holdings().gpu(0)
    claim = replace(holdings.claim(), request=Request({"gpu": Need("PGPU")}, attach="container"))
    with pytest.raises(Refused, match="is for a container"):
        build_domain(claim, claim.replicas[0], holdings.host(), {}, DomainOptions())
    with pytest.raises(Refused, match="h is aarch64"):
        Holdings(architecture="aarch64").gpu(0).domain()
    with pytest.raises(NotReady, match="device1 is left out"):
        holdings.unit("PGPU", 0, None).domain()
