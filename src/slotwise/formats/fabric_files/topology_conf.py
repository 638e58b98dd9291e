"""Reads Slurm's topology.conf, as its topology/tree and topology/block plugins do."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from slotwise.formats.fabric_files.hostlists import expand_hostlist
from slotwise.formats.fabric_files.switch_domains import Switch, layout_of_switches
from slotwise.formats.fields import Field, quoted, suggestion
from slotwise.model import limits
from slotwise.model.errors import BadInput
from slotwise.model.fabric_imports import Layout

_KEYS_BY_FIRST_KEY = {
    "SwitchName": ("Nodes", "Switches", "LinkSpeed"),
    "BlockName": ("Nodes",),
    "BlockSizes": (),
}
_SETTING = re.compile(r'\s*(\w++)\s*=\s*(?:"([^"]*)"|(\S+))(?=\s|$)')
_BEFORE_COMMENT = re.compile(r"(?:[^#\\]++|\\.?)*+")
_ESCAPE = re.compile(r"\\(.)")


class _Entry(NamedTuple):
    """One line of the file: its first key and that key's value, and the names that it lists."""

    place: str
    key: str
    value: str
    nodes: list[str]
    switches: list[str]


def read_topology_conf(text: str, source: str) -> Layout:
    entries: dict[str, dict[str, _Entry]] = {key: {} for key in _KEYS_BY_FIRST_KEY}
    names_left = limits.FABRIC_LINKS
    for place, line in _join_lines(text, source):
        entry = _read_entry(line, place, names_left)
        names_left -= 1 + len(entry.nodes) + len(entry.switches)
        if (earlier := entries[entry.key].setdefault(entry.value, entry)) is not entry:
            raise BadInput(
                f"{place}: {entry.key} {quoted(entry.value)} is also at {earlier.place}. Keep one."
            )
    switches, blocks, sizes = (
        entries["SwitchName"],
        entries["BlockName"],
        list(entries["BlockSizes"].values()),
    )
    if switches and (blocks or sizes):
        raise BadInput(f"{source}: has both switches and blocks, which Slurm does not take. Keep one kind.")
    if len(sizes) > 1:
        raise BadInput(f"{sizes[1].place}: BlockSizes is also at {sizes[0].place}. Keep one.")
    if switches:
        return layout_of_switches(_sort_into_tiers(switches), source)
    return _layout_of_blocks(list(blocks.values()), _read_block_counts(sizes[0]) if sizes else {})


def _join_lines(text: str, source: str) -> Iterator[tuple[str, str]]:
    """Yield the place and the text of each line, without its comment, and with the lines that continue it."""
    pieces: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], 1):
        before_comment = _BEFORE_COMMENT.match(line)
        piece = before_comment[0].rstrip() if before_comment else ""
        continues = (len(piece) - len(piece.rstrip("\\"))) % 2
        pieces.append(piece[:-1] if continues else piece)
        if not continues:
            if joined := _ESCAPE.sub(r"\1", "".join(pieces)).strip():
                yield f"{source}:{number - len(pieces) + 1}", joined
            pieces = []


def _read_entry(line: str, place: str, most_names: int) -> _Entry:
    if line.split(maxsplit=1)[0].lower() == "include":
        raise BadInput(f"{place}: Include is not followed. Put the lines of that file in its place.")
    settings = _read_settings(line, place)
    key, value = next(iter(settings.items()))
    if "Nodes" in settings and "Switches" in settings:
        raise BadInput(f"{place}: has both Nodes and Switches, which Slurm does not take. Keep one.")
    nodes, switches = (
        expand_hostlist(settings.get(children, ""), place, most_names) for children in ("Nodes", "Switches")
    )
    return _Entry(place, key, Field(value, place).text(), nodes, switches)


def _read_settings(line: str, place: str) -> dict[str, str]:
    """Return the values of a line, by their keys as Slurm's manual spells them."""
    settings: dict[str, str] = {}
    allowed_keys: tuple[str, ...] = tuple(_KEYS_BY_FIRST_KEY)
    position = 0
    while position < len(line):
        if not (setting := _SETTING.match(line, position)):
            raise BadInput(
                f"{place}: {quoted(line[position:].strip())} is no KEY=VALUE. Write a list without spaces, "
                "and begin a comment with #."
            )
        key = next((key for key in allowed_keys if key.lower() == setting[1].lower()), None)
        if key is None:
            raise BadInput(
                f"{place}: {quoted(setting[1])} is not read here. {suggestion(setting[1], allowed_keys)}"
                f"Use: {', '.join(allowed_keys) or 'a new line'}."
            )
        if key in settings:
            raise BadInput(f"{place}: has {key} twice. Keep one.")
        if not settings:
            allowed_keys = _KEYS_BY_FIRST_KEY[key]
        settings[key], position = setting[3] or setting[2], setting.end()
    return settings


def _sort_into_tiers(entries: dict[str, _Entry]) -> list[list[Switch]]:
    """Return the switches by Slurm's level: the leaves, and then each one above its highest child."""
    for entry in entries.values():
        if unknown := next((child for child in entry.switches if child not in entries), None):
            raise BadInput(
                f"{entry.place}: no line has SwitchName {quoted(unknown)}. Add it, or remove it here."
            )
    sorter = TopologicalSorter({name: entry.switches for name, entry in entries.items()})
    try:
        sorter.prepare()
    except CycleError as error:
        name = error.args[1][0]
        raise BadInput(
            f"{entries[name].place}: switch {quoted(name)} is below itself. Break the loop."
        ) from None
    tiers = []
    while names := sorter.get_ready():
        tiers.append(
            [Switch(name, frozenset(entries[name].nodes or entries[name].switches)) for name in names]
        )
        sorter.done(*names)
    return tiers


def _read_block_counts(entry: _Entry) -> dict[int, int]:
    """Return how many base blocks each of the larger BlockSizes joins."""
    base, *larger = (Field(size, entry.place).integer(1, limits.AMOUNT) for size in entry.value.split(","))
    for size in larger:
        if size % base or (size // base).bit_count() != 1:
            raise BadInput(f"{entry.place}: {size} is not {base} times a power of two. Slurm needs that too.")
    return {size: size // base for size in larger if size > base}


def _layout_of_blocks(blocks: list[_Entry], block_counts: dict[int, int]) -> Layout:
    """Return the blocks as a level, below a level for each size that joins some of them but not all."""
    counts_by_level = {
        f"block{size}": count
        for size, count in sorted(block_counts.items(), reverse=True)
        if count < len(blocks)
    } | {"block": 1}
    domains_by_host: dict[str, tuple[str | None, ...]] = {}
    for position, block in enumerate(blocks):
        domains = tuple(blocks[position - position % count].value for count in counts_by_level.values())
        for node in block.nodes:
            if (earlier := domains_by_host.setdefault(node, domains)) != domains:
                raise BadInput(
                    f"{block.place}: {quoted(node)} is also in block {quoted(earlier[-1])}. Keep one."
                )
    return Layout(tuple(counts_by_level), domains_by_host)
