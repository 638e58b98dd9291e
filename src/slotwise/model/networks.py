"""The network settings of SR-IOV VFs: what a need asks for, what a project may ask for, and what a VF gets.

An *address* is a MAC or an InfiniBand GUID, in lower-case hex with colons. A range is `FIRST-LAST`.
"""

from collections.abc import Iterable
from typing import Literal

from msgspec.structs import asdict

from slotwise.model.base import Value

LinkLayer = Literal["ethernet", "infiniband"]
AddressKind = Literal["mac", "guid"]

ADDRESS_BYTES: dict[AddressKind, int] = {"mac": 6, "guid": 8}
AUTO = "auto"  # In place of addresses, this stands for all that the project is allowed.
UNTAGGED = 0
MAX_VLAN = 4094
MAX_ADDRESSES_IN_A_CLAIM = 65_536


class Network(Value, frozen=True):
    """What a need asks to have set on each of its VFs. What is None stays as the host has it.

    `mac` and `guid` are `auto`, or addresses and ranges, of which each VF gets the first that is free.
    `rate` is the most that a VF may send, in Mbit/s.
    """

    mac: str | tuple[str, ...] | None = None
    vlan: int | None = None
    trust: bool | None = None
    rate: int | None = None
    guid: str | tuple[str, ...] | None = None

    @property
    def link_layer(self) -> LinkLayer:
        return "infiniband" if self.guid else "ethernet"

    @property
    def address_kind(self) -> AddressKind:
        return "guid" if self.guid else "mac"

    @property
    def addresses(self) -> tuple[str, ...]:
        """Its MACs or its GUIDs. It never has both."""
        given = self.guid or self.mac or ()
        return (given,) if isinstance(given, str) else given

    def for_vf(self, address: str | None) -> "VfSettings":
        """Return the settings of the VF that has been given this one of the addresses."""
        return (
            VfSettings(guid=address) if self.guid else VfSettings(address, self.vlan, self.trust, self.rate)
        )


class VfSettings(Value, frozen=True):
    """What is set on one VF for its tenant. What is None stays as the host has it."""

    mac: str | None = None
    vlan: int | None = None
    trust: bool | None = None
    rate: int | None = None
    guid: str | None = None

    @property
    def link_layer(self) -> LinkLayer:
        return "infiniband" if self.guid else "ethernet"

    def as_words(self) -> dict[str, str]:
        """Return each setting that is given, by name, as a file would spell it."""
        return {name: str(value).lower() for name, value in asdict(self).items() if value is not None}

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.as_words().items())


class Allowance(Value, frozen=True):
    """The network settings that a project's claims may have.

    `vlans` is written like `100-109,200`. `macs` and `guids` are addresses and ranges.
    `max_rate` is in Mbit/s.
    """

    vlans: str = ""
    macs: tuple[str, ...] = ()
    guids: tuple[str, ...] = ()
    trust: bool = False
    max_rate: int | None = None

    def addresses(self, kind: AddressKind) -> tuple[str, ...]:
        return self.guids if kind == "guid" else self.macs


class ProjectAllowance(Value, frozen=True):
    """An allowance, with the project that has it."""

    project: str
    allowance: Allowance


def settable_attribute(resource_class: str) -> str:
    """Return the attribute by which a NIC says that its agent sets up the VFs of a class.

    Its value is their `LinkLayer`. It names the class because a device's attributes also hold for its PF.
    """
    return f"settable_{resource_class.lower()}"


def format_address(number: int, kind: AddressKind) -> str:
    return number.to_bytes(ADDRESS_BYTES[kind]).hex(":")


def format_address_range(numbers: range, kind: AddressKind) -> str:
    """Write a range as `FIRST-LAST`, or as its only address."""
    return "-".join(format_address(number, kind) for number in dict.fromkeys((numbers[0], numbers[-1])))


def parse_address_range(text: str) -> range:
    """Return the numbers of an address or a range, as `format_address_range` writes them."""
    first, _, last = text.replace(":", "").partition("-")
    return range(int(first, 16), int(last or first, 16) + 1)


def merge_ranges(ranges: Iterable[range]) -> list[range]:
    """Return the fewest ranges that have the same numbers, in order."""
    merged: list[range] = []
    for numbers in sorted(ranges, key=lambda numbers: numbers.start):
        if merged and numbers.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, numbers.stop))
        else:
            merged.append(numbers)
    return merged


def count_addresses(texts: Iterable[str]) -> int:
    """Return how many different addresses some addresses and ranges have."""
    return sum(numbers.stop - numbers.start for numbers in merge_ranges(map(parse_address_range, texts)))
