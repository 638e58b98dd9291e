"""Reads from a domain's XML which claim it names, and which of the host's devices and CPUs it takes."""

from collections.abc import Iterable, Iterator
from xml.etree import ElementTree

from slotwise.attach.domain.metadata import ClaimMetadata, read_claim_metadata
from slotwise.attach.handle_addresses import find_usb_address, list_pci_addresses
from slotwise.model.base import Value
from slotwise.model.errors import BadInput
from slotwise.model.handles import Handle
from slotwise.model.id_ranges import parse_ranges

_PCI_SOURCES = ("hostdev[@type='pci']", "interface[@type='hostdev']", "disk[@type='nvme']")


class ClaimedDomain(Value, frozen=True):
    """A domain that names a claim. Its `devices` are spelt as `name_devices` spells those of handles."""

    name: str
    claim: ClaimMetadata
    devices: frozenset[str]
    pinned_cpus: frozenset[int]
    """The host's CPUs to which any of its threads is pinned."""
    has_unpinned_thread: bool


def read_domain(xml: bytes) -> ClaimedDomain | None:
    """Read XML as libvirt writes it, with full addresses and plain ranges. Without a claim, return None."""
    try:
        domain = ElementTree.fromstring(xml)
        if (claim := read_claim_metadata(domain)) is None:
            return None
        devices, has_unpinned_thread = frozenset(_read_devices(domain)), _has_unpinned_thread(domain)
    except (ElementTree.ParseError, ValueError) as error:
        raise BadInput(f"This is not a domain as `virsh dumpxml` prints one: {error}.") from None
    pins = (*domain.iterfind("vcpu[@cpuset]"), *domain.iterfind("cputune/*[@cpuset]"))
    pinned_cpus = frozenset(cpu for pin in pins for cpu in parse_ranges(pin.get("cpuset")))
    return ClaimedDomain(domain.findtext("name", ""), claim, devices, pinned_cpus, has_unpinned_thread)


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


def _read_devices(domain: ElementTree.Element) -> Iterator[str]:
    def source_addresses(element: str) -> Iterator[ElementTree.Element]:
        return domain.iterfind(f"devices/{element}/source/address")

    for element in _PCI_SOURCES:
        for address in source_addresses(element):
            parts = (int(address.get(part, "0"), 0) for part in ("domain", "bus", "slot", "function"))
            yield "{:04x}:{:02x}:{:02x}.{:x}".format(*parts)
    for address in source_addresses("hostdev[@type='mdev']"):
        yield _name_mdev(address.get("uuid", ""))
    for address in source_addresses("hostdev[@type='usb']"):
        yield _name_usb_device(address.get("bus", ""), address.get("device", ""))


def _name_mdev(uuid: str) -> str:
    return f"mdev {uuid.lower()}"


def _name_usb_device(bus: str, device: str) -> str:
    return f"USB device {bus}:{device}"
