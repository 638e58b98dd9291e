"""Reads from a domain's XML which claims it names, and which of the host's devices and CPUs it takes."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from xml.etree import ElementTree

from slotwise.attach.domain.aliases import ReplicaReference, read_claim_alias
from slotwise.attach.domain.metadata import ClaimMetadata, read_claim_metadata
from slotwise.attach.handle_addresses import find_usb_address, list_pci_addresses
from slotwise.model.base import Value
from slotwise.model.errors import BadInput
from slotwise.model.handles import Handle
from slotwise.model.id_ranges import parse_ranges

_PCI_SOURCES = (("hostdev", "pci"), ("interface", "hostdev"), ("disk", "nvme"))  # Each is a tag and a type.

DevicesByReplica = Mapping[ReplicaReference, set[str]]


class ClaimedDomain(Value, frozen=True):
    """A domain whose metadata names a claim. Its `devices` are spelt as `name_devices` spells them."""

    name: str
    claim: ClaimMetadata
    devices: frozenset[str]
    pinned_cpus: frozenset[int]
    """The host's CPUs to which any of its threads is pinned."""
    has_unpinned_thread: bool


def read_domain(xml: bytes) -> ClaimedDomain | None:
    """Read XML as libvirt writes it, with full addresses and plain ranges. Without a claim, return None."""
    with _refusing_malformed_xml():
        domain = ElementTree.fromstring(xml)
        if (claim := read_claim_metadata(domain)) is None:
            return None
        devices = frozenset(filter(None, map(_name_device, domain.iterfind("devices/*"))))
        has_unpinned_thread = _has_unpinned_thread(domain)
    pins = (*domain.iterfind("vcpu[@cpuset]"), *domain.iterfind("cputune/*[@cpuset]"))
    pinned_cpus = frozenset(cpu for pin in pins for cpu in parse_ranges(pin.get("cpuset")))
    return ClaimedDomain(domain.findtext("name", ""), claim, devices, pinned_cpus, has_unpinned_thread)


def read_claimed_devices(xml: bytes) -> DevicesByReplica:
    """Return the devices whose aliases name a replica, as those of `attach --format libvirt` do."""
    devices_by_replica: dict[ReplicaReference, set[str]] = {}
    with _refusing_malformed_xml():
        for device in ElementTree.fromstring(xml).iterfind("devices/*"):
            alias = device.find("alias")
            if alias is None or (replica := read_claim_alias(alias.get("name", ""))) is None:
                continue
            if (name := _name_device(device)) is None:
                raise BadInput(
                    f"The domain's <{device.tag}> names claim {replica.claim_uuid} in its alias, but has no "
                    "address on the host to check. Replace it with the <hostdev> from: slotwise attach CLAIM"
                )
            devices_by_replica.setdefault(replica, set()).add(name)
    return devices_by_replica


def name_devices(handles: Iterable[Handle]) -> set[str]:
    """Return a name for each PCI function, mdev and USB device by which a VM takes these units."""
    names: set[str] = set()
    for handle in handles:
        names.update(list_pci_addresses(handle))
        if handle.uuid:
            names.add(_name_mdev(handle.uuid))
        if usb := find_usb_address(handle):
            names.add(_name_usb_device(usb.bus, usb.device))
    return names


@contextmanager
def _refusing_malformed_xml() -> Iterator[None]:
    try:
        yield
    except (ElementTree.ParseError, ValueError) as error:
        raise BadInput(f"This is not a domain as `virsh dumpxml` prints one: {error}.") from None


def _has_unpinned_thread(domain: ElementTree.Element) -> bool:
    """Return whether some thread may run on any CPU. One without a pin has the cpuset of `<vcpu>`."""
    if domain.find("vcpu[@cpuset]") is not None:
        return False
    threads_by_pin = {
        "vcpupin": int(domain.findtext("vcpu", "1")),
        "emulatorpin": 1,
        "iothreadpin": int(domain.findtext("iothreads", "0")),
    }
    return any(len(domain.findall(f"cputune/{pin}")) < threads for pin, threads in threads_by_pin.items())


def _name_device(device: ElementTree.Element) -> str | None:
    """Return the name of the PCI function, mdev or USB device that this takes from the host, if any."""
    if (address := device.find("source/address")) is None:
        return None
    kind = (device.tag, device.get("type"))
    if kind in _PCI_SOURCES:
        parts = (int(address.get(part, "0"), 0) for part in ("domain", "bus", "slot", "function"))
        return "{:04x}:{:02x}:{:02x}.{:x}".format(*parts)
    if kind == ("hostdev", "mdev"):
        return _name_mdev(address.get("uuid", ""))
    if kind == ("hostdev", "usb"):
        return _name_usb_device(address.get("bus", ""), address.get("device", ""))
    return None


def _name_mdev(uuid: str) -> str:
    return f"mdev {uuid.lower()}"


def _name_usb_device(bus: str, device: str) -> str:
    return f"USB device {bus}:{device}"
