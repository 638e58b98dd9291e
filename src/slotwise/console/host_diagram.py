"""Lays out a host as nested boxes: NUMA nodes, PCIe switches, devices, and their cells."""

from collections.abc import Callable, Iterator
from itertools import accumulate, groupby
from typing import NamedTuple

from slotwise.model.answers import Count, DeviceStatus
from slotwise.model.kubernetes import ZoneResource
from slotwise.model.reasons import HOST_WIDE_CODES, SICKNESS_CODES, describe_reason
from slotwise.model.records.allocations import mode_of
from slotwise.model.records.consumers import Consumer
from slotwise.state.bitsets import members, union
from slotwise.state.device import DeviceState, Holding
from slotwise.state.device_cells import cells_covered
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.views.counts import (
    count_host,
    device_counts,
    in_service,
    offer_holdings,
    outside_units,
    sum_counts,
)
from slotwise.views.documents import device_view, host_view

_UNUSED_STATES = ("free", "kubernetes", "stranded")
_STATE_OF_OUTSIDE_USE = {
    None: "occupied",
    "held": "occupied",
    "cleaning": "cleaning",
    "quarantined": "quarantined",
}


class CellRun(NamedTuple):
    """Adjacent cells that are in one `state`.

    Cells in use have the type or class of their unit as `unit_label`, and a `claim` if the viewer may see it.
    """

    start: int
    size: int
    state: str
    unit_label: str = ""
    claim: Consumer | None = None


class DeviceCard(NamedTuple):
    """The box of one device, with a strip that is `width` cells wide."""

    status: DeviceStatus
    is_cordoned: bool
    width: int
    runs: list[CellRun]

    @property
    def reasons(self) -> list[str]:
        """Why the device is unavailable, without its sickness or its host's reasons, which stand apart."""
        return [
            describe_reason(cause, on=cause.host)
            for cause in self.status.causes
            if cause.code not in (*HOST_WIDE_CODES, *SICKNESS_CODES)
        ]

    @property
    def may_be_restored(self) -> bool:
        """Whether to offer to end a quarantine. What Kubernetes left unclean is for its agent to restore."""
        is_ours = all(claim.state == "held" for claim in self.status.resource_claims)
        return is_ours and "quarantined" in self.status.states

    @property
    def may_be_forgotten(self) -> bool:
        return "missing" in self.status.states and not any(run.unit_label for run in self.runs)

    @property
    def uses(self) -> Iterator[tuple[CellRun, list[int]]]:
        """Yield the first run of each use of the device, with all the cells of that use."""
        used_runs = (run for run in self.runs if run.unit_label)
        for _, group in groupby(used_runs, lambda run: (run.state, run.unit_label, run.claim)):
            runs = list(group)
            yield runs[0], [cell for run in runs for cell in range(run.start, run.start + run.size)]


class NumaBox(NamedTuple):
    """The box of one NUMA node, with its devices by PCIe switch. An unknown node or switch is None."""

    id: int | None
    resources: tuple[Count, ...]
    switches: dict[str | None, list[DeviceCard]]
    zone: tuple[ZoneResource, ...] = ()


def lay_out_host(fleet: Fleet, host: HostState, may_see: Callable[[str], bool]) -> list[NumaBox]:
    boxes: dict[int | None, NumaBox] = {
        numa_node.id: NumaBox(numa_node.id, numa_node.resources, {}, numa_node.zone)
        for numa_node in host_view(host).numa
    }
    for device in host.devices:
        held_runs = [_unplaced_run(fleet, holding, may_see) for holding in offer_holdings(device)]
        runs = (
            _runs_by_amount(host, device, held_runs)
            if device.independent
            else _runs_by_position(host, device, held_runs)
        )
        card = DeviceCard(
            device_view(fleet, host, device),
            bool(device.provider.cordon),
            sum(run.size for run in runs),
            runs,
        )
        box = boxes.setdefault(device.provider.numa, NumaBox(device.provider.numa, (), {}))
        box.switches.setdefault(device.attributes.get("pcie_switch"), []).append(card)
    return list(boxes.values())


def counts_outside_nodes(host: HostState) -> tuple[Count, ...]:
    """Count the pools that no NUMA node's box shows, such as the host's own disk."""
    providers = {host.root_provider.uuid: None} | {
        pool.provider: None for pool in host.pools if host.providers_with_roles[pool.provider].kind != "numa"
    }
    by_provider = count_host(host).by_provider
    return sum_counts([count for uuid in providers for count in by_provider.get(uuid, ())])


def _unplaced_run(fleet: Fleet, holding: Holding, may_see: Callable[[str], bool]) -> CellRun:
    """Return a run that is as wide as the holding's amount, and has no position yet."""
    allocation, claim = holding.allocation, fleet.consumers.get(holding.consumer)
    state = "held" if claim else fleet.cleanups[holding.consumer].state
    visible_claim = claim if claim and may_see(claim.project) else None
    return CellRun(0, allocation.amount, state, allocation.type or allocation.resource_class, visible_claim)


def _runs_by_amount(host: HostState, device: DeviceState, held_runs: list[CellRun]) -> list[CellRun]:
    """Put runs side by side, for a device made through Placement, whose amounts do not compete."""
    counts = device_counts(host, device).classes
    unused = [
        CellRun(0, 1, state)
        for state in _UNUSED_STATES
        for count in counts
        for _ in range(getattr(count, state))
    ]
    runs = [*held_runs, *unused] or [CellRun(0, 1, "displaced")]
    starts = accumulate((run.size for run in runs), initial=0)
    return [run._replace(start=start) for run, start in zip(runs, starts, strict=False)]


def _runs_by_position(host: HostState, device: DeviceState, held_runs: list[CellRun]) -> list[CellRun]:
    """Cut a device's cells into runs, in the mode that it is in or, if it is idle, in its finest."""
    used_units = _used_units(device, held_runs)
    modes = {mode for mode, _ in used_units}
    shown_offers = {
        index: offer for index, offer in enumerate(device.offers) if not modes or mode_of(offer) in modes
    }
    run_by_cell: dict[int, CellRun] = {}
    # What others use in another mode may overlap what is held, and must not hide it.
    for run in sorted((run for _, run in used_units), key=lambda run: run.state == "occupied"):
        for cell in range(run.start, run.start + run.size):
            run_by_cell.setdefault(cell, run)
    offer_counts = device_counts(host, device).offers
    for state in _UNUSED_STATES:
        open_starts = in_service(device, but_kept=state != "stranded").open_starts
        unused_cells = union(
            cells_covered(open_starts[index], offer.size)
            for index, offer in shown_offers.items()
            if getattr(offer_counts[index], state)
        )
        for cell in members(unused_cells):
            run_by_cell.setdefault(cell, CellRun(cell, 1, state))

    offer_ends = [max(offer.slots, default=0) + offer.size for offer in shown_offers.values()]
    width = max([max(run_by_cell, default=0) + 1, *offer_ends])
    runs, start = [], 0
    for run, cells in groupby(
        run_by_cell.get(cell) or CellRun(cell, 1, "displaced") for cell in range(width)
    ):
        runs.append(run._replace(start=start, size=len(list(cells))))
        start += runs[-1].size
    return runs


def _used_units(device: DeviceState, held_runs: list[CellRun]) -> list[tuple[str, CellRun]]:
    """Return the mode and the cells of each unit that is in use, in the ledger or outside it."""
    units: list[tuple[str, CellRun]] = []
    for holding, run in zip(offer_holdings(device), held_runs, strict=True):
        if footprint := holding.allocation.footprint:
            for slot in footprint.slots:
                units.append((footprint.mode, run._replace(start=slot, size=footprint.size)))
    for offer in device.offers:
        for slot, state in outside_units(device, offer).items():
            run = CellRun(slot, offer.size, _STATE_OF_OUTSIDE_USE[state], offer.type or offer.resource_class)
            units.append((mode_of(offer), run))
    return units
