"""A host as nested boxes: NUMA nodes, PCIe switches, devices, and the cells of each."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import NamedTuple

from slotwise.fleet.fleet import Fleet
from slotwise.fleet.views import device_view, host_view
from slotwise.model.answers import Count, DeviceStatus
from slotwise.model.kubernetes import ZoneResource
from slotwise.model.records import Consumer, mode_of
from slotwise.solver.devices import DeviceState
from slotwise.solver.state import HostState


class Run(NamedTuple):
    """Cells that are in one `state`. `claim` is there if the viewer may know of it."""

    start: int
    size: int
    state: str
    what: str = ""
    claim: Consumer | None = None


class Card(NamedTuple):
    status: DeviceStatus
    is_cordoned: bool
    width: int
    runs: list[Run]

    @property
    def uses(self) -> Iterator[tuple[Run, list[int]]]:
        """Each holder once, with all of its cells."""
        for _, (first, *more) in groupby((own for own in self.runs if own.what), lambda own: own[2:]):
            yield first, [cell for own in (first, *more) for cell in range(own.start, own.start + own.size)]


class Node(NamedTuple):
    id: int | None
    resources: tuple[Count, ...]
    switches: dict[str | None, list[Card]]
    zone: tuple[ZoneResource, ...] = ()


def draw(fleet: Fleet, host: HostState, may_see: Callable[[str], bool]) -> list[Node]:
    nodes: dict[int | None, Node] = {
        own.id: Node(own.id, own.resources, {}, own.zone) for own in host_view(host).numa
    }
    for device in host.devices:
        runs = _runs(fleet, device, may_see)
        card = Card(
            device_view(fleet, host, device),
            bool(device.provider.cordon),
            sum(own.size for own in runs),
            runs,
        )
        node = nodes.setdefault(device.provider.numa, Node(device.provider.numa, (), {}))
        node.switches.setdefault(device.attributes.get("pcie_switch"), []).append(card)
    return list(nodes.values())


def _runs(fleet: Fleet, device: DeviceState, may_see: Callable[[str], bool]) -> list[Run]:
    """In the mode that it is in; or, if it is idle, in its finest."""
    taken: dict[int, Run] = {}
    modes = set()
    for offer in device.offers:
        modes.update([mode_of(offer)] * bool(offer.occupied))
        taken |= {
            slot: Run(slot, offer.size, "occupied", offer.type or offer.resource_class)
            for slot in offer.occupied
        }
    for holding in device.holdings:
        own, claim = holding.allocation, fleet.consumers.get(holding.consumer)
        state = "held" if claim else fleet.cleanups[holding.consumer].state
        if own.footprint:
            modes.add(own.footprint.mode)
            known = claim if claim and may_see(claim.project) else None
            taken |= {
                slot: Run(slot, own.footprint.size, state, own.type or own.resource_class, known)
                for slot in own.slots
            }
    offers = [
        (o, starts)
        for o, starts in zip(device.offers, device.open_starts, strict=True)
        if not modes or mode_of(o) in modes
    ]
    ends = [max(offer.slots, default=0) + offer.size for offer, _ in offers] + [
        own.start + own.size for own in taken.values()
    ]
    free = 0
    for offer, starts in offers:
        for shift in range(offer.size):
            free |= starts << shift
    rest = "kubernetes" if device.provider.allocator == "kubernetes" else "stranded"
    runs, cell = [], 0
    while cell < max(ends, default=1):
        runs.append(taken.get(cell) or Run(cell, 1, "free" if free >> cell & 1 else rest))
        cell += runs[-1].size
    return runs
