"""A handle names only what its claim owns."""

import json
import re
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from slotwise.attach.attachments import attachment
from slotwise.views.documents import claim_view, host_view_by_name
from tests.support.domains import Holdings
from tests.support.memory import GPU, Memory, ask, device, host

HELD, NEIGHBOUR = "0000:3b:00.0", "0000:af:00.0"
CARD = {"vendor_id": "10de", "product_id": "20b0", "serial": "first"}


def report_with_neighbour(client, *devices):
    client.report(host("h", *devices, device(NEIGHBOUR, GPU)))


@pytest.mark.parametrize(
    "reported_devices",
    [
        [],
        [device(HELD, {"class": "FPGA"}, **CARD)],
        [device(HELD, GPU, **CARD | {"serial": "second"})],
        [device(HELD, GPU, **CARD | {"product_id": "2330"})],
    ],
)
def test_a_missing_or_replaced_unit_has_no_address_until_it_returns(client, reported_devices):
    report_with_neighbour(client, device(HELD, GPU, **CARD))
    client.claim("c", ask(g=GPU | {"count": 2}))
    report_with_neighbour(client, *reported_devices)
    attached = client.attachment("c")
    for text in (attached.libvirt, attached.qemu, attached.cdi, attached.variables):
        assert set(re.findall(r"(?:0x|0000:)(3b|af)", json.dumps(text))) == {"af"}
    assert not attached.complete and f"{HELD} is missing" in attached.notes[0] + attached.notes[1]
    units = client.get_claim("c").replicas[0].assignments
    assert {unit.device: unit.handle and unit.handle.address for unit in units} == {
        HELD: None,
        NEIGHBOUR: NEIGHBOUR,
    }
    report_with_neighbour(client, device(HELD, GPU, **CARD))
    assert client.attachment("c").complete


def test_a_claim_with_a_missing_unit_has_no_cdi_name():
    def cdi_name():
        (claim,) = memory.fleet.consumers.values()
        status = replace(host_view_by_name(memory.fleet, "h"), managed=True)
        return attachment(claim_view(memory.fleet, claim), None, lambda _: status).cdi_device

    memory = Memory(host("h", device(HELD, GPU), device(NEIGHBOUR, GPU)))
    memory.claim(ask(g=GPU | {"count": 2}) | {"attach": "container"})
    assert cdi_name()
    memory.report(host("h", device(NEIGHBOUR, GPU)))
    assert cdi_name() is None


def test_a_serial_number_that_is_out_of_sight_casts_no_doubt(client):
    report_with_neighbour(client, device(HELD, GPU, **CARD))
    client.claim("c", ask(g=GPU | {"count": 2}))
    report_with_neighbour(client, device(HELD, GPU, vendor_id="10de"))
    assert client.attachment("c").complete


def attach(holdings):
    attached = attachment(holdings.claim(), None, lambda _: holdings.host())
    return attached, ElementTree.fromstring(f"<domain>{attached.libvirt_numa}</domain>")


def test_the_pieces_have_the_claimed_cores_and_hugepages():
    attached, xml = attach(Holdings().gpu(1).cores(1, 1).pool("CUSTOM_HUGEPAGES_2M", 1, 512))
    assert [child.tag for child in xml] == ["memory", "vcpu", "cputune", "memoryBacking", "numatune"]
    assert [pin.get("cpuset") for pin in xml.find("cputune")] == ["104", "1104", "100-103"]
    assert (xml.findtext("memory"), xml.find(".//page").get("size")) == ("1048576", "2048")
    assert xml.find("numatune/memory").attrib == {"mode": "strict", "nodeset": "1"}
    assert attached.qemu[:4] == ("-smp", "2,sockets=1,cores=1,threads=2", "-m", "1G")
    assert attached.qemu[5].endswith("hugetlbsize=2M,prealloc=on,host-nodes=1,policy=bind")
    assert attached.cpuset == attached.variables["SLOTWISE_CPUSET"] == "104,1104"


def test_hugepages_on_two_nodes_come_with_cells_that_take_each_nodes_share():
    _, xml = attach(
        Holdings().pool("CUSTOM_HUGEPAGES_1G", 0, 1).pool("CUSTOM_HUGEPAGES_1G", 1, 3).cores(0, 1)
    )
    assert [cell.get("memory") for cell in xml.iter("cell")] == ["1048576", "3145728"]
    assert [memnode.get("nodeset") for memnode in xml.iter("memnode")] == ["0", "1"]


@pytest.mark.parametrize(("cores", "cpuset"), [([[2, 3]], "0-1"), ([], "")])
def test_a_claim_without_cpus_is_kept_off_dedicated_cores(cores, cpuset):
    node = {"id": 0, "cores": cores, "attributes": {"cpuset": "0-1"}}
    memory = Memory({"name": "h", "numa": [node], "devices": [device(HELD, GPU)]})
    memory.claim(ask(gpu=GPU), "job")
    claim = claim_view(memory.fleet, memory.fleet.claims["default", "job"])
    assert attachment(claim, None, lambda name: host_view_by_name(memory.fleet, name)).cpuset == cpuset


def test_the_pieces_have_nothing_that_was_not_claimed():
    attached, xml = attach(Holdings().gpu(0).gpu(1))
    assert [element.attrib for element in xml.iter()][2:] == [{"mode": "interleave", "nodeset": "0-1"}]
    assert set(attached.qemu[::2]) == {"-device"}
    attached, xml = attach(Holdings().pool("VCPU", 0, 2).pool("VCPU", 1, 2))
    assert [child.tag for child in xml] == ["vcpu", "cputune", "numatune"] and "-m" not in attached.qemu
