"""Reads the levels of a fabric."""

from slotwise.formats.fields import Field, quoted
from slotwise.model import limits
from slotwise.model.fabrics import Fabric, Levels


def read_fabric(field: Field) -> Fabric:
    field.allow_only_keys(*Fabric.__struct_fields__)
    return Fabric(read_levels(field["levels"]))


def read_levels(field: Field) -> Levels:
    """Read names of hosts' attributes, the widest first."""
    levels: list[str] = []
    for item in field.items(limits.LEVELS):
        if (level := item.text()) in levels:
            raise item.error(f"{quoted(level)} comes twice. Name each level once, the widest first.")
        levels.append(level)
    return tuple(levels)
