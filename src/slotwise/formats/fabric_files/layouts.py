"""Tells a fabric file's format from its text, and reads it."""

import re

from msgspec.structs import replace

from slotwise.formats.fabric_files.host_table import read_host_table
from slotwise.formats.fabric_files.ibnetdiscover import read_ibnetdiscover
from slotwise.formats.fabric_files.topology_conf import read_topology_conf
from slotwise.formats.fabrics import read_levels
from slotwise.formats.fields import UNSTORABLE, Field
from slotwise.model import limits
from slotwise.model.errors import BadInput, TooLarge
from slotwise.model.fabric_imports import FabricFile, Layout

_LINE_START = r"(?<![^\r\n])[ \t]*+"
_SLURM_LINE = re.compile(_LINE_START + r"(?:(?:switch|block|ring)name\s*=|include[ \t])", re.IGNORECASE)
_IBNETDISCOVER_LINE = re.compile(_LINE_START + r'(?:Switch|Ca)\s+\d+\s+"[SH]-')


def read_fabric_file(field: Field) -> FabricFile:
    field.allow_only_keys(*FabricFile.__struct_fields__)
    text = field["text"].value
    if not isinstance(text, str):
        raise field["text"].error("is missing. Give a topology.conf, ibnetdiscover's output, or CSV.")
    return FabricFile(
        text, read_levels(field["levels"]), field["source"].optional_text(), field["digest"].optional_text()
    )


def read_layout(file: FabricFile) -> Layout:
    """Return the layout that a file describes, with its levels under the names that were asked for."""
    source = file.source or "the file"
    if len(file.text) > limits.FABRIC_FILE_BYTES:
        raise TooLarge(f"{source}: is over {limits.FABRIC_FILE_BYTES >> 20} MiB. Give the fabric as CSV.")
    if UNSTORABLE.search(file.text):
        raise BadInput(f"{source}: holds a NUL or a broken character. Save it as plain text in UTF-8.")
    layout = _read_any_format(file.text.removeprefix("\N{BYTE ORDER MARK}"), source)
    if not layout.domains_by_host:
        raise BadInput(f"{source}: names no host. Give a topology.conf, ibnetdiscover's output, or CSV.")
    if len(layout.domains_by_host) > limits.HOSTS_IN_A_FILE:
        raise BadInput(f"{source}: has over {limits.HOSTS_IN_A_FILE:,} hosts, which is the limit. Split it.")
    if len(layout.levels) > limits.LEVELS:
        raise BadInput(f"{source}: has over {limits.LEVELS} levels, which is the limit. Leave some out.")
    if file.levels and len(file.levels) != len(layout.levels):
        raise BadInput(
            f"{source}: its levels are {', '.join(layout.levels)}. Give one name for each, or none."
        )
    if "host" in (levels := file.levels or layout.levels):
        raise BadInput(f"{source}: `host` is always the host's name. Call that level something else.")
    return replace(layout, levels=levels)


def _read_any_format(text: str, source: str) -> Layout:
    if _IBNETDISCOVER_LINE.search(text):
        return read_ibnetdiscover(text, source)
    return read_topology_conf(text, source) if _SLURM_LINE.search(text) else read_host_table(text, source)
