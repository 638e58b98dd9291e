"""Pieces of a domain's XML, as libvirt gives them to a hook."""

import re


def domain_xml(name, claim_uuid, *, replica=0, release="never", devices="", cputune="", more=""):
    return (
        f"<domain type='kvm'><name>{name}</name><metadata>"
        f'<slotwise:claim xmlns:slotwise="urn:slotwise:claim:1" name="job" project="default" '
        f'uuid="{claim_uuid}" replica="{replica}" release="{release}"/>'
        f"</metadata>{more}<cputune>{cputune}</cputune><devices>{devices}</devices></domain>"
    ).encode()


def own_domain_xml(*fragments, name="vm"):
    """A domain without metadata, with these pieces of XML as its devices."""
    return f"<domain type='kvm'><name>{name}</name><devices>{''.join(fragments)}</devices></domain>".encode()


def pci_source(address, tag="hostdev", of_type="pci"):
    """A device that takes a host's PCI function. Its own address, in the guest, is another."""
    parts = zip(("domain", "bus", "slot", "function"), re.split("[:.]", address), strict=True)
    attributes = " ".join(f"{part}='0x{digits}'" for part, digits in parts)
    return (
        f"<{tag} type='{of_type}'><source><address {attributes}/></source>"
        f"<address type='pci' domain='0x0000' bus='0xaf' slot='0x00' function='0x0'/></{tag}>"
    )


def pin(tag, cpuset):
    return f"<{tag} cpuset='{cpuset}'/>"
