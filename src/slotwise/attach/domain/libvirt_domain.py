"""Writes a guest's machine into a libvirt domain: the operator's own, or a new one that starts out bare."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from slotwise.attach.domain.libvirt_cells import merge_layout
from slotwise.attach.domain.libvirt_devices import merge_devices
from slotwise.attach.domain.machine import ARCHITECTURE, GuestMachine
from slotwise.attach.domain.merge_checks import keeps_bios, refuse_unfit_domain
from slotwise.attach.domain.metadata import CLAIM_NAMESPACE, ClaimMetadata, build_claim_element
from slotwise.attach.domain.mmio_window import OVMF_WINDOW_OPTION
from slotwise.attach.domain.xml_document import (
    add_child,
    build_element,
    find_or_add,
    is_element,
    put_children,
)

NEW_DOMAIN = """\
<domain type='kvm'>
  <devices>
    <serial type='pty'/>
    <console type='pty'/>
    <memballoon model='none'/>
  </devices>
</domain>
"""

_QEMU_NAMESPACE = "http://libvirt.org/schemas/domain/qemu/1.0"
_WINDOW_ARGUMENT = re.compile(rf"(?:name=)?{re.escape(OVMF_WINDOW_OPTION)},string=([0-9]{{1,9}})")
_BITS_WITHOUT_GIGABYTE_PAGES = 40  # OVMF maps no more than this with smaller pages.


def merge_machine(domain: Element, machine: GuestMachine, metadata: ClaimMetadata) -> list[str]:
    """Edit a domain so that it is this machine, and return notes about it.

    Raises `BadInput` if that would break the guest. The domain may then be edited in part.
    """
    refuse_unfit_domain(domain, machine)
    notes = list(_write_notes(domain, machine))
    if domain.find("name") is None:
        add_child(domain, build_element("name", machine.name))
        uuid = find_or_add(domain, "uuid")
        uuid.text = uuid.text or machine.uuid
    put_children(
        find_or_add(domain, "metadata"), find_claim_elements(domain), [build_claim_element(metadata)]
    )
    merge_layout(domain, machine.layout)
    _merge_cpu_model(domain, machine)
    _merge_firmware(domain, machine)
    if machine.layout.topology.needs_x2apic:
        _merge_iommu(domain)
    return notes + merge_devices(find_or_add(domain, "devices"), machine)


def find_claim_elements(domain: Element) -> list[Element]:
    """Return the `<slotwise:claim>` of a domain, under whatever prefix it has."""
    if (metadata := domain.find("metadata")) is None:
        return []
    outer_attributes = domain.attrib | metadata.attrib
    return [child for child in metadata if _has_name(child, CLAIM_NAMESPACE, "claim", outer_attributes)]


def _has_name(node: Element, namespace: str, local_name: str, outer_attributes: dict[str, str]) -> bool:
    if not is_element(node):
        return False
    prefix, _, name = node.tag.rpartition(":")
    declaration = f"xmlns:{prefix}" if prefix else "xmlns"
    return name == local_name and node.get(declaration, outer_attributes.get(declaration)) == namespace


def _write_notes(domain: Element, machine: GuestMachine) -> Iterator[str]:
    if keeps_bios(domain):
        yield "the domain keeps its BIOS, because a guest that was installed under one may not boot on UEFI."
    has_hugepages = any(cell.memory.page_kib for cell in machine.layout.cells)
    if domain.find("memoryBacking/hugepages") is not None and not has_hugepages:
        yield "the domain no longer uses hugepages, because the claim holds none."


def _merge_cpu_model(domain: Element, machine: GuestMachine) -> None:
    """Give the CPU the host's model unless it names one, and the address bits to reach the window."""
    cpu = find_or_add(domain, "cpu")
    if cpu.get("mode", "custom") == "custom" and cpu.find("model") is None:
        cpu.set("mode", "host-passthrough" if domain.get("type") == "kvm" else "maximum")
    if cpu.find("maxphysaddr") is None:
        add_child(cpu, build_element("maxphysaddr", mode="passthrough"))
    features = ["topoext"] if machine.needs_topoext else []
    if cpu.get("mode", "custom") == "custom" and machine.address_bits > _BITS_WITHOUT_GIGABYTE_PAGES:
        features.append("pdpe1gb")
    for name in features:
        if cpu.find(f"feature[@name='{name}']") is None:
            add_child(cpu, build_element("feature", policy="require", name=name))


def _merge_firmware(domain: Element, machine: GuestMachine) -> None:
    is_bios = keeps_bios(domain)
    system = find_or_add(domain, "os")
    system_type = find_or_add(system, "type")
    system_type.text = system_type.text or "hvm"
    system_type.attrib.setdefault("arch", ARCHITECTURE)
    system_type.attrib.setdefault("machine", "q35")
    features = find_or_add(domain, "features")
    find_or_add(features, "acpi")  # A guest learns of its cells and its expander buses through ACPI.
    find_or_add(features, "apic")
    if is_bios:
        return
    if "firmware" not in system.attrib and system.find("loader") is None:
        system.set("firmware", "efi")
        # Secure Boot would refuse the GPU drivers that a guest builds for itself.
        secure_boot = build_element("feature", enabled="no", name="secure-boot")
        put_children(system, system.findall("firmware"), [build_element("firmware", secure_boot)])
    _merge_window(domain, machine.window_bytes >> 20)


def _merge_window(domain: Element, window_mib: int) -> None:
    """Pass OVMF its option on QEMU's command line, since libvirt refuses it in `<sysinfo>`."""
    command_line = next(
        (child for child in domain if _has_name(child, _QEMU_NAMESPACE, "commandline", domain.attrib)), None
    )
    if command_line is None:
        domain.set("xmlns:qemu", _QEMU_NAMESPACE)
        domain.append(command_line := Element("qemu:commandline"))
    value = f"name={OVMF_WINDOW_OPTION},string={window_mib}"
    for argument in command_line:
        if match := _WINDOW_ARGUMENT.fullmatch(argument.get("value", "")):
            if int(match[1]) < window_mib:  # A larger one may be for devices that the claim does not hold.
                argument.set("value", value)
            return
    argument_tag = command_line.tag.removesuffix("commandline") + "arg"
    for word in ("-fw_cfg", value):
        add_child(command_line, build_element(argument_tag, value=word))


def _merge_iommu(domain: Element) -> None:
    """Add the IOMMU through which interrupts reach the vCPUs whose APIC ids are over 254."""
    find_or_add(find_or_add(domain, "features"), "ioapic").set("driver", "qemu")
    iommu = find_or_add(find_or_add(domain, "devices"), "iommu")
    iommu.attrib.setdefault("model", "intel")
    find_or_add(iommu, "driver").attrib.update(intremap="on", caching_mode="on", eim="on", aw_bits="48")
