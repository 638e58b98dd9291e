"""Which domains may start on a replica. tests/suites/hardware tries the same with a real libvirtd."""

import pytest
from msgspec.structs import replace

from slotwise import BadInput, NotReady, Refused
from slotwise.agent.libvirt.decisions import why_not_release, why_not_start, why_not_take
from slotwise.agent.libvirt.domains import name_devices, read_claimed_devices, read_domain
from slotwise.attach.attachments import attachment
from slotwise.model.claims import Assignment
from slotwise.model.handles import Handle
from slotwise.model.hosted_replicas import HostedReplica
from tests.support.domains import CLAIM_UUID, random_holdings
from tests.support.libvirt_domains import domain_xml, own_domain_xml, pci_source, pin
from tests.support.seeds import slow_after

MDEV_UUID = "8d1f0a52-7c1e-4f0b-9b53-0f6f5d3c2a10"
CARD = Handle("pci", address="0000:3b:00.0", companions=("0000:3b:00.1",))
OTHER_CARD = Handle("pci", address="0000:af:00.0")
MDEV = Handle("mdev", uuid=MDEV_UUID)
STICK = Handle("usb", device_nodes=("/dev/bus/usb/002/010",))
REPLICA = HostedReplica(
    claim="job",
    project="lab",
    id=0,
    state="ready",
    attach="vm",
    assignments=(
        *(Assignment("it", "CUSTOM_IT", device=unit.kind, handle=unit) for unit in (CARD, MDEV, STICK)),
        Assignment("cpu", "PCPU", numa=0, amount=2, cpus=(2, 10)),
    ),
    offered_handles=(CARD, OTHER_CARD, MDEV, STICK),
    dedicated_cpus=(2, 3, 10, 11),
)
PARTS = {
    "card": pci_source("0000:3b:00.0"),
    "audio": pci_source("0000:3b:00.1"),
    "mdev": f"<hostdev type='mdev'><source><address uuid='{MDEV_UUID}'/></source></hostdev>",
    "stick": "<hostdev type='usb'><source><address bus='2' device='10'/></source></hostdev>",
    "pins": pin("vcpupin", "2") + pin("vcpupin", "10") + pin("emulatorpin", "0-1"),
}


def domain(extra_device="", vcpu="", **changed_parts):
    parts = PARTS | changed_parts
    cputune = parts.pop("pins")
    devices = "".join(parts.values()) + extra_device
    return read_domain(domain_xml("vm", "a-uuid", devices=devices, cputune=cputune, more=vcpu))


@pytest.mark.parametrize("state", ["ready", "granted"])
def test_a_domain_starts_on_what_its_claim_holds(state):
    assert why_not_start(domain(), replace(REPLICA, state=state)) is None


@pytest.mark.parametrize("seed", slow_after(10, range(200)))
def test_every_domain_that_attach_writes_starts_on_its_own_replica(seed):
    holdings = random_holdings(seed)
    replica = replace(
        REPLICA,
        assignments=tuple(holdings.assignments),
        offered_handles=tuple(unit.handle for unit in holdings.assignments if unit.handle),
        dedicated_cpus=tuple(cpu for node in holdings.nodes for core in node.cores for cpu in core),
    )
    assert why_not_start(read_domain(holdings.domain().xml.encode()), replica) is None


@pytest.mark.parametrize("seed", slow_after(10, range(200)))
def test_every_device_of_a_fragment_names_its_replica(seed):
    holdings = random_holdings(seed)
    fragment = attachment(holdings.claim(replica=seed), None, lambda _: holdings.host()).libvirt
    devices = name_devices(unit.handle for unit in holdings.assignments if unit.handle)
    assert read_claimed_devices(own_domain_xml(fragment)) == (
        {(CLAIM_UUID, seed): devices} if devices else {}
    )


@pytest.mark.parametrize(
    ("alias", "words"),
    [(CLAIM_UUID, "names no replica"), (f"{CLAIM_UUID}-replica-0-usb-1-2", "no address on the host")],
)
def test_a_device_that_names_a_claim_but_cannot_be_checked_is_bad_input(alias, words):
    by_vendor = "<source><vendor id='0x0627'/><product id='0x0001'/></source>"
    hostdev = f"<hostdev type='usb'>{by_vendor}<alias name='ua-slotwise-claim-{alias}'/></hostdev>"
    with pytest.raises(BadInput, match=words):
        read_claimed_devices(own_domain_xml(hostdev))


def test_it_may_have_devices_that_the_host_does_not_offer():
    assert why_not_start(domain(pci_source("0000:05:00.0")), REPLICA) is None


@pytest.mark.parametrize(
    ("change", "error_class", "words"),
    [
        ({"state": "granted", "pending_hosts": 1, "reason": "it is busy"}, NotReady, "not ready: it is busy"),
        ({"state": "blocked"}, NotReady, "is blocked"),
        ({"state": "failed"}, NotReady, "is failed"),
        ({"lapsed": "expired"}, Refused, "is expired"),
        ({"attach": "container"}, Refused, "is for a container"),
        ({"assignments": (Assignment("it", "PGPU", device="gpu", missing=True),)}, NotReady, "no longer"),
    ],
)
def test_it_does_not_start_on_a_claim_that_is_not_ready(change, error_class, words):
    replica = replace(REPLICA, **change)
    for refusal in (why_not_start(domain(), replica), why_not_take({CARD.address}, replica)):
        assert (type(refusal), words in refusal.detail) == (error_class, True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"audio": ""}, "lacks the claim's 0000:3b:00.1"),
        ({"mdev": ""}, f"lacks the claim's mdev {MDEV_UUID}"),
        ({"stick": PARTS["stick"].replace("'10'", "'9'")}, "lacks the claim's USB device 2:10"),
        ({"pins": pin("vcpupin", "2")}, "is not pinned to the claim's CPUs 10"),
    ],
)
def test_a_domain_that_lacks_part_of_its_claim_does_not_start_but_may_end_it(change, words):
    assert words in why_not_start(domain(**change), REPLICA).detail
    assert why_not_release(domain(**change), REPLICA) is None


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"extra_device": pci_source(OTHER_CARD.address)}, "has 0000:af:00.0 without"),
        ({"extra_device": pci_source(OTHER_CARD.address, "interface", "hostdev")}, "has 0000:af:00.0"),
        ({"extra_device": pci_source(OTHER_CARD.address, "disk", "nvme")}, "has 0000:af:00.0"),
        ({"pins": PARTS["pins"] + pin("vcpupin", "3")}, "dedicated CPUs 3 without"),
        ({"pins": PARTS["pins"] + pin("iothreadpin", "8-11")}, "dedicated CPUs 11 without"),
        ({"vcpu": "<vcpu cpuset='0-15'>2</vcpu>"}, "dedicated CPUs 3,11 without"),
    ],
)
def test_a_domain_that_takes_more_than_its_claim_neither_starts_nor_ends_it(change, words):
    assert words in why_not_start(domain(**change), REPLICA).detail
    assert words in why_not_release(domain(**change), REPLICA).detail


@pytest.mark.parametrize(
    "change",
    [
        {"vcpu": "<vcpu>3</vcpu>"},
        {"vcpu": "<vcpu>2</vcpu><iothreads>1</iothreads>"},
        {"pins": pin("vcpupin", "2") + pin("vcpupin", "10")},
    ],
)
def test_an_unpinned_thread_may_not_reach_the_cores_of_others(change):
    assert "CPUs 3,11, on which the domain's unpinned" in why_not_start(domain(**change), REPLICA).detail
    assert why_not_start(domain(**change), replace(REPLICA, dedicated_cpus=(2, 10))) is None


def test_the_cpuset_of_vcpu_pins_every_thread_that_has_no_pin():
    assert why_not_start(domain(vcpu="<vcpu cpuset='0-1'>3</vcpu><iothreads>1</iothreads>"), REPLICA) is None


@pytest.mark.parametrize("xml", [b"", domain_xml("vm", "a-uuid", devices=pci_source("0000:zz:00.0"))])
def test_what_is_no_domain_is_bad_input(xml):
    with pytest.raises(BadInput, match="virsh dumpxml"):
        read_domain(xml)
