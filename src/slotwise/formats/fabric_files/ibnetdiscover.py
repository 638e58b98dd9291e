"""Reads what ibnetdiscover prints: a record for each InfiniBand node, with a line for each cabled port.

    Switch  40 "S-b8cef60300000001"  # "MF0;leaf-1:MQM8700/U1" enhanced port 0 lid 7 lmc 0
    [1]     "H-0c42a10300000002"[1](c42a10300000002)  # "gpu-01 mlx5_0" lid 12 4xHDR
    [21]    "S-b8cef60300000003"[4]  # "MF0;spine-1:MQM8700/U1" lid 3 4xHDR

The switches' records have every cable, and only they show adapters under the names of `--node-name-map`.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from slotwise.formats.fabric_files.switch_domains import Switch, layout_of_switches
from slotwise.formats.fields import Field, quoted
from slotwise.model import limits
from slotwise.model.errors import BadInput
from slotwise.model.fabric_imports import Layout

_RECORD = re.compile(
    r'(?P<kind>Switch|Ca|Rt)\s+\d+\s+"(?P<id>[SHR]-[0-9a-f]{16})"\s+#\s*"(?P<description>.*)"'
)
_PORT = re.compile(r'\[\d+\][^"]*"(?P<id>[SHR?]-[0-9a-f]{16})"[^#]*#\s*"(?P<description>.*)"')
_MANAGED_SWITCH = re.compile(r"MF\d+;([^:]+):")
_IN_A_SWITCH = "Aggregation Node"  # Each switch that has SHARP shows one as an adapter.
# An adapter has its maker's description until rdma-ndd sets it to the host's name and the device's.
_NAMELESS_ADAPTER = re.compile(r"$|MT\d+\s|localhost\b|.*Mellanox Technologies")


@dataclass
class _SwitchRecord:
    """A switch, with the ids of the switches that it is cabled to."""

    description: str
    neighbours: set[str] = field(default_factory=set)
    hosts: set[str] = field(default_factory=set)
    nameless_adapters: int = 0

    @property
    def adapter_count(self) -> int:
        return len(self.hosts) + self.nameless_adapters


def read_ibnetdiscover(text: str, source: str) -> Layout:
    records = _read_switch_records(text, source)
    if not any(record.hosts for record in records.values()):
        raise BadInput(
            f"{source}: no adapter on a switch has a host's name. Run rdma-ndd on the hosts, "
            "or give ibnetdiscover a --node-name-map."
        )
    layout = layout_of_switches(_sort_into_tiers(records), source)
    if nameless := sum(record.nameless_adapters for record in records.values()):
        note = f"Adapters without a host's name are left out: {nameless:,}. Run rdma-ndd on their hosts."
        return replace(layout, notes=(*layout.notes, note))
    return layout


def _read_switch_records(text: str, source: str) -> dict[str, _SwitchRecord]:
    """Return the switches by their ids. Other lines, such as `vendid=` and warnings, are passed over."""
    records: dict[str, _SwitchRecord] = {}
    switch, link_count = None, 0
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        is_port = line.startswith("[")
        if not (switch if is_port else line.startswith(("Switch", "Ca\t", "Ca ", "Rt\t", "Rt "))):
            continue
        if not (match := (_PORT if is_port else _RECORD).match(line)):
            raise BadInput(
                f"{source}:{number}: {quoted(line)} is damaged. Save ibnetdiscover's output again."
            )
        description = Field(match["description"].strip(), f"{source}:{number}").text(may_be_empty=True)
        if not is_port:
            is_switch = match["kind"] == "Switch"
            switch = records.setdefault(match["id"], _SwitchRecord(description)) if is_switch else None
        elif switch:
            _add_link(switch, match["id"], description)
        if (link_count := link_count + 1) > limits.FABRIC_LINKS:
            raise BadInput(
                f"{source}: has over {limits.FABRIC_LINKS:,} links, which is the limit. Give it as CSV."
            )
    for switch_id, record in records.items():
        if unknown := record.neighbours - records.keys():
            raise BadInput(
                f"{source}: {switch_id} is cabled to {min(unknown)}, which has no record. "
                "Save all of ibnetdiscover's output."
            )
    return records


def _add_link(switch: _SwitchRecord, peer_id: str, description: str) -> None:
    if peer_id.startswith("S-"):
        switch.neighbours.add(peer_id)
    elif peer_id.startswith("H-") and _IN_A_SWITCH not in description:
        if _NAMELESS_ADAPTER.match(description):
            switch.nameless_adapters += 1
        else:
            switch.hosts.add(description.split()[0])


def _sort_into_tiers(records: dict[str, _SwitchRecord]) -> list[list[Switch]]:
    """Return the switches by their distance from the leaves, since cables have no direction.

    A fat tree's leaves are not cabled to each other. So a switch next to a leaf with more hosts is no leaf,
    even if it has a few, as a spine may have the subnet manager. Those hosts get a leaf of its name.
    """
    names = _name_switches(records)
    with_adapters = [switch_id for switch_id, record in records.items() if record.adapter_count]
    tier: set[str] = set()
    for switch_id in sorted(with_adapters, key=lambda key: (-records[key].adapter_count, key)):
        if tier.isdisjoint(records[switch_id].neighbours):
            tier.add(switch_id)
    tiers = [[Switch(names[switch_id], frozenset(records[switch_id].hosts)) for switch_id in with_adapters]]
    seen = set(tier)
    while above := {neighbour for switch_id in tier for neighbour in records[switch_id].neighbours} - seen:
        tiers.append([])
        for switch_id in above:
            children = records[switch_id].neighbours & tier | (
                {switch_id} if records[switch_id].hosts else set()
            )
            tiers[-1].append(Switch(names[switch_id], frozenset(names[child] for child in children)))
        seen |= above
        tier = above
    return tiers


def _name_switches(records: dict[str, _SwitchRecord]) -> dict[str, str]:
    """Name each switch by its host name or its description, or by its id where several have the same."""
    names = {
        switch_id: managed[1]
        if (managed := _MANAGED_SWITCH.match(record.description))
        else record.description
        for switch_id, record in records.items()
    }
    uses = Counter([*names.values(), *records])
    return {switch_id: name if name and uses[name] == 1 else switch_id for switch_id, name in names.items()}
