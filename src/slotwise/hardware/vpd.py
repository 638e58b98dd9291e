"""A card's Vital Product Data."""

from pathlib import Path

from slotwise.hardware import sysfs
from slotwise.hardware.pci import folder_of

_LARGE, _READ_ONLY = 0x80, 0x90


def serial_of(root: Path, address: str) -> str | None:
    """The data is a row of resources, each a tag and a length. The read-only one is a row of keywords."""
    data = sysfs.data(folder_of(root, address) / "vpd")
    while len(data) > 3 and data[0] & _LARGE:
        tag, end = data[0], 3 + int.from_bytes(data[1:3], "little")
        fields, data = data[3:end], data[end:]
        while tag == _READ_ONLY and len(fields) > 3:
            if fields[:2] == b"SN":
                return fields[3 : 3 + fields[2]].decode(errors="replace").strip(" \0") or None
            fields = fields[3 + fields[2] :]
    return None
