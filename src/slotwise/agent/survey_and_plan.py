"""The part of a round that changes nothing: surveying the machine, and planning from what is found.

A dry run is here too. It goes on to print the changes that the plan's steps would make.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.agent.config import AgentConfig
from slotwise.agent.containers.round import ContainerRound
from slotwise.agent.health.monitor import HealthMonitor
from slotwise.agent.journal import Journal, JournalEntry
from slotwise.agent.kinds.interface import Kind
from slotwise.agent.kinds.pci import vf_settings
from slotwise.agent.plan import (
    ObservedDevices,
    RoundPlan,
    find_pinned_devices,
    mark_orphans_occupied,
    plan_round,
)
from slotwise.agent.step_execution import run_step, set_up_kinds
from slotwise.agent.survey import survey_machine
from slotwise.client.local_files import agent_folder
from slotwise.hardware import sysfs
from slotwise.hardware.actuator import DryRunHands
from slotwise.model.hosts import Host
from slotwise.model.orders import Orders, UnitKey, with_ledger_faults


class Observation(NamedTuple):
    """A machine at the start of a round, and the plan for that round."""

    host: Host  # This is the report to send.
    kinds: dict[str, Kind]
    devices: ObservedDevices
    journal_entries: Mapping[UnitKey, JournalEntry]  # The plan was made from these.
    plan: RoundPlan
    containers: ContainerRound
    warnings: list[str]


def open_journal(root: Path, *, read_only: bool = False) -> Journal:
    """Open the journal in the agent's state folder, for the current boot of the machine under `root`."""
    boot_id = sysfs.read_text(root / "proc/sys/kernel/random/boot_id") or ""
    return Journal(agent_folder(), boot_id, read_only=read_only)


def observe_machine(
    root: Path,
    config: AgentConfig,
    orders: Orders,
    journal: Journal | None,
    health: HealthMonitor | None = None,
) -> Observation:
    """Survey the machine, and plan a round from the orders. A host that is not managed has no journal."""
    entries = journal.entries.snapshot if journal else {}
    notes = journal.notes.snapshot if journal else {}
    journal_orders = (entry.order for entry in entries.values() if not entry.is_finished)
    held_units = {order.unit.key: order.unit for order in (*journal_orders, *orders.orders)}
    known_devices = orders.devices | find_pinned_devices(entries.values())
    surveyed = survey_machine(root, config, known_devices, list(held_units.values()), notes, health)
    host = vf_settings.with_settable_attributes(root, surveyed.host)
    devices_by_id = {device.id: device for device in with_ledger_faults(host, orders).devices}
    devices = ObservedDevices(devices_by_id, surveyed.kind_names, surveyed.missing_hints)
    host = _with_pinned_machine_id(host, journal) if journal else host
    # Another machine may go by this host's name.
    is_for_this_machine = orders.machine in (None, host.machine)
    # A unit has no grant until the ledger knows that its host is managed.
    valid_orders = [order for order in orders.orders if order.unit.grant and is_for_this_machine]
    plan = plan_round(valid_orders, entries, devices)
    warnings = surveyed.warnings + vf_settings.find_warnings(root, host)
    if plan.orphans and orders.version:  # Until the ledger has answered, every entry is an orphan.
        device_ids = ", ".join(sorted({orphan.order.unit.device for orphan in plan.orphans}))
        warnings.append(
            f"the ledger does not know the claims on {device_ids}, so they stay as they are. "
            "Check the server's --db, or run `slotwise adopt`"
        )
    containers = ContainerRound(root, config.cdi_folder, plan.entries.values(), devices_by_id)
    plan = plan._replace(steps=[step for step in plan.steps if not containers.refuses(step.entry.order)])
    report = containers.amend_report(mark_orphans_occupied(host, plan.orphans))
    kinds = surveyed.kinds | {"containers": containers.set_up}
    return Observation(report, kinds, devices, entries, plan, containers, warnings + containers.warnings)


def run_dry_round(root: Path, config: AgentConfig, orders: Orders, say: Callable[[str], object]) -> None:
    """Pass to `say` each change that one round would make if the host were managed, and make none.

    Warnings and obstacles follow, as lines that start with "#".
    """
    journal = open_journal(root, read_only=True)
    if root != Path("/"):  # The entries are about this machine, and not about a copied tree.
        journal.entries.clear()
    journal.note_unknown_tenants(orders)
    observation = observe_machine(root, replace(config, manage=True), _as_if_managed(orders), journal)
    journal.replace_entries(observation.journal_entries, observation.plan.entries)
    hands = DryRunHands(root, journal.notes, _announce=say)
    set_up_errors = set_up_kinds(observation.kinds, hands)
    outcomes = [*observation.plan.outcomes, *observation.containers.refusals.values()]
    for step in observation.plan.steps:
        kind = observation.kinds.get(step.entry.kind)
        is_offered = step.entry.order.unit.device in observation.devices.by_id
        outcomes.append(run_step(step, kind, journal, hands, is_offered=is_offered))
    obstacles = (
        f"cannot {outcome.goal} {outcome.device}: {outcome.reason}" for outcome in outcomes if outcome.reason
    )
    for message in (*observation.warnings, *set_up_errors, *obstacles):
        say(f"# {message}")


def _with_pinned_machine_id(host: Host, journal: Journal) -> Host:
    """Return the host under the machine id that the journal first saw."""
    machine_id = journal.pin_machine_id(host.machine)
    return host if machine_id == host.machine else replace(host, machine=machine_id, machine_aliases=())


def _as_if_managed(orders: Orders) -> Orders:
    """Return the orders with a stand-in for each missing grant, and addressed to any machine."""
    granted_orders = (
        replace(order, unit=replace(order.unit, grant=order.unit.grant or "-")) for order in orders.orders
    )
    return replace(orders, orders=tuple(granted_orders), machine=None)
