"""Prints what replicas hold: a row for each device, or totals where those rows would fill screens."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from slotwise.cli.output.phrases import abridged_list, class_and_type
from slotwise.cli.output.terminal import Row, print_line, print_table
from slotwise.model.claims import Assignment, Replica
from slotwise.model.id_ranges import format_ranges
from slotwise.scheduler.refusals.phrases import count_with_noun

_MOST_ROWS = 40
_LINES_AROUND_TOTALS = 3  # These are a blank line, the title and the headers.


class ReplicaGroup(NamedTuple):
    """Replicas that are summed together, each under the label that its rows have in the full table."""

    replicas: list[tuple[str, Replica]]
    title: str = ""


def print_replicas(groups: Sequence[ReplicaGroup], *, full: bool, see_all: str) -> None:
    """Print every device if `full`, or if that is short. Otherwise print totals, and the advice `see_all`."""
    groups = [group for group in groups if group.replicas]
    device_rows = [row for group in groups for row in _device_rows(group)]
    if not device_rows:
        return
    totals_by_group = [_total_rows(group) for group in groups]
    summary_line_count = sum(len(total_rows) + _LINES_AROUND_TOTALS for total_rows in totals_by_group)
    if full or len(device_rows) <= max(_MOST_ROWS, summary_line_count):
        print_line()
        print_table(("REPLICA", "HOST", "NEED", "CLASS", "NUMA", "DEVICE", "UNITS", "HANDLE"), device_rows)
        return
    for group, total_rows in zip(groups, totals_by_group, strict=True):
        print_line()
        print_line(_heading(group))
        print_table(("NEED", "CLASS", "REPLICAS", "DEVICES", "UNITS", "HANDLES"), total_rows)
    print_line()
    print_line(f"These are totals. {see_all}")


def replica_label(replica: Replica) -> str:
    """Return a replica's id, with its rank where that differs."""
    if replica.rank == replica.id:
        return str(replica.id)
    return f"{replica.id} (spare)" if replica.rank is None else f"{replica.id} (rank {replica.rank})"


def _device_rows(group: ReplicaGroup) -> list[Row]:
    """Return a row for each run of a replica's units that differ only in their slots."""
    rows: list[Row] = []
    for label, replica in group.replicas:
        runs = groupby(replica.assignments, lambda unit: (_device_cells(unit), unit.handle, unit.network))
        for (cells, _, network), run in runs:
            units = list(run)
            handle = " ".join(str(part) for part in (_describe_handle(units[0]), network) if part) or None
            rows.append((label, replica.host, *cells, _describe_units(units), handle))
    return rows


def _device_cells(unit: Assignment) -> Row:
    return unit.need, class_and_type(unit), unit.numa, unit.device


def _describe_units(units: list[Assignment]) -> int | str:
    """Return the amount that is taken from a pool, or else the slots of a device."""
    if units[0].amount:
        return units[0].amount
    noun = "slots" if len(units) > 1 else "slot"
    return f"{noun} {format_ranges(unit.slot or 0 for unit in units)}"


def _describe_handle(unit: Assignment) -> str | None:
    if unit.missing:
        return "missing from its host"
    if unit.cpus:
        return f"CPUs {format_ranges(unit.cpus)}"
    handle = unit.handle
    if handle is None:
        return None
    location = handle.address or handle.uuid or handle.location or ",".join(handle.device_nodes)
    return f"{handle.kind} {location} ({'prepared' if handle.prepared else 'not prepared'})"


def _heading(group: ReplicaGroup) -> str:
    hosts = dict.fromkeys(replica.host for _, replica in group.replicas)
    replica_count = count_with_noun(len(group.replicas), "replica")
    extent = f"{replica_count} on {count_with_noun(len(hosts), 'host')} ({abridged_list(hosts)})"
    return f"{group.title}: {extent}" if group.title else extent


def _total_rows(group: ReplicaGroup) -> list[Row]:
    """Return a row for each need, and for each class and type that the need was given."""
    units_by_need_and_kind: dict[tuple[str, str], list[tuple[Replica, Assignment]]] = {}
    for _, replica in group.replicas:
        for unit in replica.assignments:
            units_by_need_and_kind.setdefault((unit.need, class_and_type(unit)), []).append((replica, unit))
    rows: list[Row] = []
    for (need, kind), units in units_by_need_and_kind.items():
        replica_count = len({(replica.host, replica.id) for replica, _ in units})
        device_count = len({(replica.host, unit.device) for replica, unit in units if unit.device})
        unit_count = sum(unit.amount or 1 for _, unit in units)
        rows.append(
            (need, kind, replica_count, device_count or None, unit_count, _count_handle_states(units))
        )
    return rows


def _count_handle_states(units: Sequence[tuple[Replica, Assignment]]) -> str:
    """Say how many units are in each state. Missing units name their hosts, since someone must go there."""
    missing = "missing from " + abridged_list(replica.host for replica, unit in units if unit.missing)
    count_by_state: Counter[str] = Counter()
    for _, unit in units:
        if unit.missing:
            count_by_state[missing] += unit.amount or 1
        elif unit.handle:
            count_by_state["prepared" if unit.handle.prepared else "not prepared"] += 1
        elif unit.slot is not None:
            count_by_state["with no handle"] += 1
    return ", ".join(f"{count} {state}" for state, count in count_by_state.items())
