"""Reads what a merge must know of the operator's domain, and refuses one that the merge would break."""

import re
from xml.etree.ElementTree import Element

from slotwise.attach.domain.cells import GuestSize
from slotwise.attach.domain.machine import ARCHITECTURE, GuestMachine
from slotwise.attach.domain.mmio_window import DEFAULT_WINDOW_BYTES
from slotwise.attach.domain.xml_document import ASK_FOR_DUMP, build_element
from slotwise.attach.pools import KIB_PER_MIB, format_size
from slotwise.model.errors import BadInput

_SIZE_UNIT = re.compile(r"(?:b|bytes?)|([kmgtpe])(ib|b)?")
_CONFLICTS = {
    "vcpus": "lists its vCPUs one by one in <vcpus>",
    "devices/memory": "has a <memory> device in one of its NUMA cells",
    "cpu/numa/interconnects": "describes <interconnects> between its own NUMA cells",
}
_CONFLICTS_WITH_HUGEPAGES = {
    "memoryBacking/source[@type='anonymous']": "has <source type='anonymous'/>, which is not for hugepages",
    "memoryBacking/allocation[@mode='ondemand']": "has an <allocation> on demand, which is not for hugepages",
}


def read_guest_size(domain: Element) -> GuestSize:
    """Return the vCPUs and the memory that a domain has, or the defaults for what it does not say."""
    if domain.tag != "domain":
        raise BadInput(f"The XML starts with <{domain.tag}>, not <domain>. {ASK_FOR_DUMP}")
    size = GuestSize()
    if (vcpu := domain.find("vcpu")) is not None:
        size = size._replace(vcpus=_read_count(vcpu))
    # A domain may leave out <memory>, and libvirt then adds up its cells.
    cell_sizes = [
        build_element("cell", cell.get("memory", ""), unit=cell.get("unit"))
        for cell in domain.iterfind("cpu/numa/cell")
        if cell.get("memory") != "0"
    ]
    if sizes := domain.findall("memory")[:1] or cell_sizes:
        size = size._replace(memory_kib=max(sum(map(_read_kib, sizes)), KIB_PER_MIB))
    return size


def keeps_bios(domain: Element) -> bool:
    """Return whether a domain has a BIOS, and asks for that or may have a system installed under it."""
    loader = domain.find("os/loader")
    if domain.find("os[@firmware='efi']") is not None:
        return False
    if loader is not None:
        is_uefi = loader.get("type") == "pflash" or re.search("ovmf|edk2", loader.text or "", re.IGNORECASE)
        return not is_uefi
    has_disk = any(disk.get("device", "disk") in ("disk", "lun") for disk in domain.iterfind("devices/disk"))
    boots_from_device = domain.find("devices/hostdev/boot") is not None
    return has_disk or boots_from_device or domain.find("os[@firmware='bios']") is not None


def refuse_unfit_domain(domain: Element, machine: GuestMachine) -> None:
    """Raise `BadInput` if the domain cannot become this machine without harm to what it has."""
    _refuse_other_platform(domain)
    largest_bar = max((size for card in machine.cards for size in card.bar_sizes), default=0)
    if keeps_bios(domain) and largest_bar >= DEFAULT_WINDOW_BYTES:
        raise BadInput(
            f"The domain boots with a BIOS, but a claimed device has a BAR of {largest_bar >> 30}G, "
            "which needs UEFI. A guest that was installed under a BIOS would no longer boot. "
            "If its disk boots under UEFI too, as most cloud images do, write <os firmware='efi'>."
        )
    has_hugepages = any(cell.memory.page_kib for cell in machine.layout.cells)
    for path, conflict in (_CONFLICTS | (_CONFLICTS_WITH_HUGEPAGES if has_hugepages else {})).items():
        if domain.find(path) is not None:
            raise BadInput(f"The domain {conflict}, and the claim decides that. Remove the element.")
    memory_kib = machine.layout.memory_kib
    for limit in (*domain.findall("maxMemory"), *domain.findall("memtune/hard_limit")):
        if _read_kib(limit) <= memory_kib:
            raise BadInput(
                f"The domain's <{limit.tag}> is not above the {format_size(memory_kib)} that the guest gets. "
                "Raise it, or remove it."
            )
    address_size = domain.find("cpu/maxphysaddr")
    bits = "" if address_size is None else address_size.get("bits") or address_size.get("limit", "")
    if re.fullmatch("[0-9]{1,2}", bits) and int(bits) < machine.address_bits:
        raise BadInput(
            f"The domain's <maxphysaddr> allows {bits} bits, and its memory and BARs need "
            f"{machine.address_bits}. Remove the element."
        )


def _refuse_other_platform(domain: Element) -> None:
    if (hypervisor := domain.get("type")) not in ("kvm", "qemu"):
        raise BadInput(
            f"The domain's type is {hypervisor!r}. Only QEMU is served: write <domain type='kvm'>."
        )
    system_type = domain.find("os/type")
    platform = {} if system_type is None else system_type.attrib
    if (architecture := platform.get("arch", ARCHITECTURE)) != ARCHITECTURE:
        raise BadInput(
            f"The domain is for {architecture!r}, and whole VMs are made only for {ARCHITECTURE}. "
            "Use the formats libvirt and libvirt-numa instead."
        )
    # libvirt takes a domain that names no machine for an i440fx. That matters only if it has parts of one.
    parts = ("controller[@model='pci-root']", "controller[@type='ide']", "disk/target[@bus='ide']")
    has_i440fx_parts = any(domain.find(f"devices/{part}") is not None for part in parts)
    if "q35" not in (machine_type := platform.get("machine", "pc" if has_i440fx_parts else "q35")):
        raise BadInput(
            f"The domain's machine is {machine_type!r}, which has no PCI Express. Changing it would move the "
            "guest's disks and networks. Make a domain with machine='q35', or use the format libvirt."
        )


def _read_count(element: Element) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,19}", text := (element.text or "").strip()):
        raise BadInput(f"The domain's <{element.tag}> holds {text[:40]!r}. Write a whole number above 0.")
    return int(text)


def _read_kib(element: Element) -> int:
    """Read a size in one of libvirt's units, of which `G` and `GiB` count in 1,024s, and `GB` in 1,000s."""
    unit = element.get("unit", "KiB")
    if not (match := _SIZE_UNIT.fullmatch(unit.lower())):
        raise BadInput(f"The domain's <{element.tag}> has the unit {unit[:40]!r}. Write KiB, MiB or GiB.")
    base, power = 1000 if match[2] == "b" else 1024, "kmgtpe".index(match[1]) + 1 if match[1] else 0
    size_bytes: int = _read_count(element) * base**power
    return size_bytes // 1024
