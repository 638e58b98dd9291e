"""Reads handles, which say how a unit is reached on its host.

The checks are strict, because what passes them goes into XML, command lines and container specs.
"""

import re
from uuid import UUID

from slotwise.formats.fields import Field, KeyReaders, quoted
from slotwise.formats.names import read_name
from slotwise.model import limits
from slotwise.model.handles import Handle, pci_address

_DEVICE_NODE = re.compile(r"/dev(/[\w:+-][\w.:+-]*)+", re.ASCII)
# A report must not be able to set LD_PRELOAD or PATH for a workload.
_ALLOWED_VARIABLE = re.compile(r"SLOTWISE_DEVICE_[A-Z0-9_]+|[A-Z0-9_]+_VISIBLE_DEVICES")


def read_handle(field: Field) -> Handle:
    """Read a handle. Its kind is `pci` unless it says otherwise."""
    field.allow_only_keys(*Handle.__struct_fields__)
    kind_field = field["kind"]
    kind = read_name(kind_field).lower() if kind_field else "pci"
    if kind not in ("pci", "mdev") and (field["address"] or field["uuid"]):
        raise kind_field.error(
            "must be pci with an `address`, or mdev with a `uuid`. Others have a `location`."
        )
    return Handle(
        kind=kind,
        prepared=field["prepared"].boolean(),
        address=_read_pci_address(field["address"]) if kind == "pci" else None,
        companions=tuple(map(_read_pci_address, field["companions"].items())),
        uuid=read_uuid(field["uuid"]) if kind == "mdev" else None,
        **field.read_optional(_HANDLE_READERS),
    )


def read_uuid(field: Field) -> str:
    """Read a UUID, and return it in lower case with hyphens."""
    try:
        return str(UUID(field.text()))
    except ValueError:
        raise field.error(f"{quoted(field.value)} is not a UUID. Use 32 hex digits.") from None


def read_device_node(field: Field) -> str:
    """Read a path under /dev. No part of it may start with a dot, so it cannot lead out of there."""
    path = field.text()
    if not _DEVICE_NODE.fullmatch(path):
        raise field.error(f"{quoted(path)} is not a device node. Give a plain path under /dev.")
    return path


def _read_pci_address(field: Field) -> str:
    address = pci_address(field.text())
    if not address:
        raise field.error(f"{quoted(field.value)} is not a PCI address. Write it like 0000:3b:00.0.")
    return address


def _read_variables(field: Field) -> dict[str, str]:
    """Read the environment variables that a unit gives to its workload."""
    variables = {}
    for key, value in field.entries():
        name = key.text()
        if not _ALLOWED_VARIABLE.fullmatch(name):
            raise key.error(
                "is not for devices. Name it SLOTWISE_DEVICE_SOMETHING, or SOMETHING_VISIBLE_DEVICES."
            )
        variables[name] = value.text()
    return variables


_HANDLE_READERS: KeyReaders = {
    "mdev_type": Field.text,
    "parent": Field.text,
    "iommu_group": lambda field: field.integer(0, limits.AMOUNT),
    "keep_driver": Field.boolean,
    "device_nodes": lambda field: tuple(map(read_device_node, field.items())),
    "interfaces": lambda field: tuple(map(Field.text, field.items())),
    "location": Field.text,
    "variables": _read_variables,
    "cdi_problem": Field.text,
}
