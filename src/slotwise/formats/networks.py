"""Reads a need's network settings, and a project's allowance of them."""

import re

from slotwise.formats.fields import Field, KeyReaders, quoted
from slotwise.model import limits
from slotwise.model.id_ranges import format_ranges
from slotwise.model.networks import (
    ADDRESS_BYTES,
    AUTO,
    MAX_VLAN,
    UNTAGGED,
    AddressKind,
    Allowance,
    Network,
    format_address_range,
    merge_ranges,
)

_RANGE_DASH = "[-\N{EN DASH}]"
_EXAMPLES: dict[AddressKind, str] = {"mac": "02:00:00:00:00:01", "guid": "02:00:00:00:00:00:00:01"}
_FIRST_BYTE_OF_A_MAC = 40  # This is its shift in bits. Its lowest bit marks a multicast address.


def read_network(field: Field) -> Network | None:
    """Read the `network` of a need. Return None if it sets nothing."""
    field.allow_only_keys(*Network.__struct_fields__)
    settings = field.read_optional(_NETWORK_READERS)
    if "guid" in settings and len(settings) > 1:
        raise field.error(
            "has a `guid`, which is for InfiniBand, beside settings for Ethernet. Keep one kind, "
            "or make two needs."
        )
    return Network(**settings) if settings else None


def read_allowance(field: Field) -> Allowance:
    """Read an allowance. A blank one, or blank `vlans`, is refused: that slip would end a confinement."""
    if not field:
        raise field.error("is empty. Say what is allowed, such as vlans: 100-109, or write {} for nothing.")
    keys = field.allow_only_keys(*Allowance.__struct_fields__).keys()
    if "vlans" in keys and not _read_words(field["vlans"], MAX_VLAN + 1):
        raise field["vlans"].error("is empty. List some, such as 100-109, or leave it out to confine no VF.")
    return Allowance(**field.read_optional(_ALLOWANCE_READERS))


def _read_wanted_addresses(field: Field, kind: AddressKind) -> str | tuple[str, ...]:
    """Read `auto`, or addresses and ranges. They keep their order, which is that in which VFs get them."""
    words = _read_words(field)
    if not words:
        raise field.error(f"is empty. Give an address such as {_EXAMPLES[kind]}, a range, or {AUTO}.")
    if [word.text().lower() for word in words] == [AUTO]:
        return AUTO
    texts = tuple(
        dict.fromkeys(format_address_range(_read_address_range(word, kind), kind) for word in words)
    )
    return texts[0] if len(texts) == 1 else texts


def _read_allowed_addresses(field: Field, kind: AddressKind) -> tuple[str, ...]:
    ranges = merge_ranges(_read_address_range(word, kind) for word in _read_words(field))
    return tuple(format_address_range(numbers, kind) for numbers in ranges)


def _read_address_range(field: Field, kind: AddressKind) -> range:
    """Read an address, or two with a dash between them."""
    address, name = _address_pattern(kind), kind.upper()
    match = re.fullmatch(rf"({address})(?: *{_RANGE_DASH} *({address}))?", field.text().lower())
    if not match:
        raise field.error(
            f"{quoted(field.value)} is not a {name}. "
            f"Write it like {_EXAMPLES[kind]}, and a range as FIRST-LAST."
        )
    first, last = (int(re.sub("[-:.]", "", text), 16) for text in (match[1], match[2] or match[1]))
    if first > last:
        raise field.error(f"{quoted(field.value)} ends before it starts. Put the lower {name} first.")
    if first == 0 or last == 256 ** ADDRESS_BYTES[kind] - 1:
        raise field.error(f"a {name} cannot be all zeros or all ones. Use one such as {_EXAMPLES[kind]}.")
    first_bytes = first >> _FIRST_BYTE_OF_A_MAC, last >> _FIRST_BYTE_OF_A_MAC
    if kind == "mac" and (first_bytes[0] % 2 or first_bytes[0] != first_bytes[1]):
        raise field.error(
            f"{quoted(field.value)} has a multicast MAC, which no VF can take. The first byte must be even, "
            f"as in {_EXAMPLES[kind]}."
        )
    return range(first, last + 1)


def _address_pattern(kind: AddressKind) -> str:
    """Return a pattern for an address as Linux, Windows, switches and InfiniBand's tools print it."""
    size = ADDRESS_BYTES[kind]
    by_bytes = f"[0-9a-f]{{2}}(?:[-:][0-9a-f]{{2}}){{{size - 1}}}"
    by_pairs = f"[0-9a-f]{{4}}(?:[-:.][0-9a-f]{{4}}){{{size // 2 - 1}}}"
    return f"{by_bytes}|{by_pairs}|(?:0x)?[0-9a-f]{{{2 * size}}}"


def _read_allowed_vlans(field: Field) -> str:
    vlans: set[int] = set()
    for word in _read_words(field, MAX_VLAN + 1):
        ends = re.split(_RANGE_DASH, word.text(), maxsplit=1)
        numbers = [_read_vlan(Field(end, word.source, word.parent, word.key)) for end in ends]
        if numbers[0] > numbers[-1]:
            raise word.error(f"{quoted(word.value)} ends before it starts. Put the lower VLAN first.")
        vlans.update(range(numbers[0], numbers[-1] + 1))
    return format_ranges(vlans)


def _read_words(field: Field, limit: int = limits.LIST_LENGTH) -> list[Field]:
    """Return the items of a list, which may also be written as text with commas."""
    words = [
        Field(word.strip(), item.source, item.parent, item.key)
        for item in field.items(limit)
        for word in item.text(may_be_empty=True).split(",")
        if word.strip()
    ]
    if len(words) > limit:
        raise field.error(f"has {len(words):,} entries, and the limit is {limit:,}. Use ranges.")
    return words


def _read_vlan(field: Field) -> int:
    return field.integer(UNTAGGED, MAX_VLAN)


def _read_rate(field: Field) -> int:
    return field.integer(1, limits.AMOUNT)


_NETWORK_READERS: KeyReaders = {
    "mac": lambda field: _read_wanted_addresses(field, "mac"),
    "vlan": _read_vlan,
    "trust": Field.boolean,
    "rate": _read_rate,
    "guid": lambda field: _read_wanted_addresses(field, "guid"),
}
_ALLOWANCE_READERS: KeyReaders = {
    "vlans": _read_allowed_vlans,
    "macs": lambda field: _read_allowed_addresses(field, "mac"),
    "guids": lambda field: _read_allowed_addresses(field, "guid"),
    "trust": Field.boolean,
    "max_rate": _read_rate,
}
