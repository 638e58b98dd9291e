"""What one round of the agent does for containers: the specs that should exist, and why others cannot.

A CDI name gets a spec only once all of its units are delivered and have all that they need, since a container
must not start with only some of its devices. What a unit lacks decides how its order stands:

    it lacks             and its tenant             so the order is
    NVIDIA's libraries   is a new pod               refused, before the device is touched
    NVIDIA's libraries   is a pod that may run      waiting, until the toolkit's spec is generated again
    NVIDIA's libraries   is a claim of the ledger   done, and `attach` gives the reason for the missing spec
    a device node                                   waiting, while the agent makes the node
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from slotwise.agent.containers import interfaces
from slotwise.agent.containers.nvidia_toolkit import ToolkitSpec, find_toolkit_spec
from slotwise.agent.containers.set_up import ContainerSetUp
from slotwise.agent.containers.specs import as_on_its_driver, build_spec, find_missing_node
from slotwise.agent.journal import JournalEntry
from slotwise.agent.plan import build_outcome, find_offer
from slotwise.agent.report_text import trim_for_report
from slotwise.attach.cdi import needs_nvidia_libraries
from slotwise.model.errors import BadInput
from slotwise.model.handles import Handle
from slotwise.model.hosts import Device, Host, Offer
from slotwise.model.orders import Order, Outcome, UnitKey


class _ContainerUnit(NamedTuple):
    """A unit that is held under a CDI name, as the survey has found it."""

    entry: JournalEntry
    offer: Offer | None  # This is None while the unit is missing.
    handle: Handle | None

    @property
    def order(self) -> Order:
        return self.entry.order

    @property
    def is_delivered(self) -> bool:
        return self.offer is not None and self.entry.stage == "delivered"

    @property
    def needs_libraries(self) -> bool:
        return self.handle is not None and needs_nvidia_libraries(self.handle)


class ContainerRound:
    """Works out, from the journal's entries and the host's files, all that a round does for containers.

    Attributes:
        specs: Each spec that should exist, by its CDI name.
        refusals: The outcomes of the orders that are refused. Their steps must not run.
        warnings: Why specs that no order waits for are not written.
        set_up: What makes the nodes that are missing.
    """

    def __init__(
        self, root: Path, cdi_folder: str, entries: Iterable[JournalEntry], devices: Mapping[str, Device]
    ) -> None:
        self._root = root
        self._units = [
            _observe_unit(root, entry, devices)
            for entry in entries
            if entry.order.goal == "prepare" and entry.cdi_names
        ]
        self._problems: dict[UnitKey, str] = {}
        self._delays: dict[UnitKey, Outcome] = {}
        self.refusals: dict[UnitKey, Outcome] = {}
        self.warnings: list[str] = []
        self._toolkit = self._find_toolkit(cdi_folder)
        prepared_units = [
            (unit.order, unit.handle)
            for unit in self._units
            if unit.is_delivered and unit.handle and unit.order.unit.key not in self._problems
        ]
        for order, handle in prepared_units:
            if problem := find_missing_node(root, as_on_its_driver(handle)):
                self._problems[order.unit.key] = problem
                self._delays[order.unit.key] = build_outcome(order, "waiting", problem)
        self.set_up = ContainerSetUp(root, [(order.unit, handle) for order, handle in prepared_units])
        self.specs = self._build_specs()

    def refuses(self, order: Order) -> bool:
        return order.unit.key in self.refusals

    def amend_outcomes(self, outcomes: Mapping[UnitKey, Outcome]) -> dict[UnitKey, Outcome]:
        """Return the outcomes with the refusals, and with none done whose container could not start."""
        delayed = {
            key: self._delays.get(key, outcome) if outcome.result == "done" else outcome
            for key, outcome in outcomes.items()
        }
        return delayed | self.refusals

    def amend_report(self, host: Host) -> Host:
        """Return the host with handles that list moved interfaces, and say why a spec is missing."""
        changes: dict[str, list[tuple[Order, Handle]]] = {}
        for unit in self._units:
            if unit.offer and unit.handle:
                problem = trim_for_report(self._problems.get(unit.order.unit.key))
                handle = replace(unit.handle, cdi_problem=problem or UNSET)
                if handle != unit.offer.handles[unit.order.unit.slot]:
                    changes.setdefault(unit.order.unit.device, []).append((unit.order, handle))
        if not changes:
            return host
        devices = (_with_handles(device, changes.get(device.id, ())) for device in host.devices)
        return replace(host, devices=tuple(devices))

    def _find_toolkit(self, cdi_folder: str) -> ToolkitSpec | None:
        """Return the toolkit's spec if any unit needs it. If there is none, note what follows for each."""
        orders = [unit.order for unit in self._units if unit.needs_libraries]
        try:
            return find_toolkit_spec(self._root, cdi_folder) if orders else None
        except BadInput as error:
            for order in orders:
                key = order.unit.key
                self._problems[key] = error.detail
                if not _needs_spec(order):
                    self.warnings.append(f"no container can be given {order.unit.device}: {error.detail}")
                elif order.used or order.was_ready:
                    self._delays[key] = build_outcome(order, "waiting", error.detail)
                else:
                    self.refusals[key] = build_outcome(order, "refused", error.detail)
            return None

    def _build_specs(self) -> dict[str, dict[str, Any]]:
        units_by_name: dict[str, list[_ContainerUnit]] = {}
        for unit in self._units:
            for name in unit.entry.cdi_names:
                units_by_name.setdefault(name, []).append(unit)
        return {
            name: self._build_spec(name, units)
            for name, units in units_by_name.items()
            if any(unit.handle for unit in units)
            and all(unit.is_delivered and unit.order.unit.key not in self._problems for unit in units)
        }

    def _build_spec(self, name: str, units: Sequence[_ContainerUnit]) -> dict[str, Any]:
        reachable = [(unit.order.unit, as_on_its_driver(unit.handle)) for unit in units if unit.handle]
        return build_spec(
            self._root,
            name,
            [handle for _, handle in reachable],
            self._toolkit if any(unit.needs_libraries for unit in units) else None,
            request=units[-1].order.request,
            interface_hooks=[
                hook for unit, handle in reachable for hook in interfaces.build_move_hooks(unit, handle)
            ],
        )


def _observe_unit(root: Path, entry: JournalEntry, devices: Mapping[str, Device]) -> _ContainerUnit:
    unit = entry.order.unit
    offer = find_offer(devices[unit.device], entry.order) if unit.device in devices else None
    handle = offer.handles.get(unit.slot) if offer else None
    return _ContainerUnit(entry, offer, handle and interfaces.with_moved_interfaces(root, unit, handle))


def _needs_spec(order: Order) -> bool:
    """Return whether the unit is of no use without a spec. A ledger's claim may be for a plain process."""
    return order.request is not None


def _with_handles(device: Device, changes: Iterable[tuple[Order, Handle]]) -> Device:
    for order, handle in changes:
        changed = find_offer(device, order)
        offers = (
            replace(offer, handles=offer.handles | {order.unit.slot: handle}) if offer is changed else offer
            for offer in device.offers
        )
        device = replace(device, offers=tuple(offers))
    return device
