"""Finds the PCI functions of Nova's guests in libvirt's files. Sysfs shows no use by a stopped guest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from slotwise.agent.kinds.pci.cards import PciCard
from slotwise.hardware.host_files import locate_host_file
from slotwise.model.hosts import Offer
from slotwise.model.orders import Unit

_DOMAIN_FOLDER = "/etc/libvirt/qemu"
_NOVA_NAMESPACE = "{http://openstack.org/xmlns/libvirt/nova/"  # Its version follows.
_ADDRESS_PARTS = ("domain", "bus", "slot", "function")


class NovaGuests(NamedTuple):
    """What Nova's guests have of a machine, apart from what claims hold."""

    uses: Mapping[str, str] = {}  # This has a sentence about each such function, by its address.
    problem: str | None = None  # This says why there may be more.

    def find_bar(self, card: PciCard, offer: Offer) -> str | None:
        """Return why an offer must go to nobody. A guest that has a card leaves no part of it free."""
        return self.problem or (None if offer.whole else self.uses.get(card.name))


def find_nova_guests(
    root: Path, cards: Sequence[PciCard], held_units: Sequence[Unit], *, is_compute_node: bool
) -> NovaGuests:
    """Read the defined domains. One that cannot be read is a problem only if the host `is_compute_node`."""
    uses: dict[str, str] = {}
    problem = None
    try:
        for path in sorted(locate_host_file(root, _DOMAIN_FOLDER).iterdir()):
            if path.suffix == ".xml":
                uses |= _read_uses(path)
    except FileNotFoundError:
        pass
    except OSError as error:
        problem = (
            f"a stopped guest of Nova's may have it, and {_DOMAIN_FOLDER} cannot be read: {error.strerror}. "
            "Run the agent as root"
        )
    held_addresses = {address for card in cards for address in _list_held_addresses(card, held_units)}
    unheld_uses = {address: use for address, use in uses.items() if address not in held_addresses}
    return NovaGuests(unheld_uses, problem if is_compute_node else None)


def _read_uses(path: Path) -> dict[str, str]:
    """Return a sentence about each function of a domain, if it is Nova's."""
    # The domain may have just been deleted, and libvirt defines none from a damaged file.
    with suppress(FileNotFoundError, ElementTree.ParseError, ValueError):
        domain = ElementTree.fromstring(path.read_bytes())
        if any(entry.tag.startswith(_NOVA_NAMESPACE) for entry in domain.iterfind("metadata/*")):
            addresses = map(_format_address, domain.iterfind("devices/*/source/address[@function]"))
            return {address: f"{address} belongs to Nova's guest {path.stem}" for address in addresses}
    return {}


def _format_address(element: ElementTree.Element) -> str:
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*(int(element.get(part, "0"), 0) for part in _ADDRESS_PARTS))


def _list_held_addresses(card: PciCard, held_units: Sequence[Unit]) -> Iterator[str]:
    for unit in held_units:
        if unit.device == card.id and unit.whole:
            yield from (function.address for function in card.functions)
        elif unit.device == card.id and unit.slot in card.vfs:
            yield card.vfs[unit.slot].address
