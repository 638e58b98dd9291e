"""One look at the machine, held against the orders and the journal."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.agent.config import Config
from slotwise.agent.journal import Entry, Journal
from slotwise.agent.kinds.interface import Kind
from slotwise.agent.plan import Plan, Sight, pinned, plan, with_orphans
from slotwise.agent.steps import set_up, take
from slotwise.agent.survey import survey
from slotwise.client.local import agent_folder
from slotwise.hardware import sysfs
from slotwise.hardware.hands import DryHands
from slotwise.model.hosts import Host
from slotwise.model.orders import Orders, UnitKey


class Look(NamedTuple):
    host: Host
    kinds: dict[str, Kind]
    sight: Sight
    plan: Plan
    warnings: list[str]


def open_journal(root: Path, *, read_only: bool = False) -> Journal:
    return Journal(
        agent_folder(), sysfs.text(root / "proc/sys/kernel/random/boot_id") or "", read_only=read_only
    )


def look(root: Path, config: Config, orders: Orders, journal: Mapping[UnitKey, Entry]) -> Look:
    remembered = (own.order for own in journal.values() if not own.finished)
    units = {order.unit.key: order.unit for order in (*remembered, *orders.orders)}
    found = survey(root, config, orders.devices | pinned(journal.values()), list(units.values()))
    sight = Sight({device.id: device for device in found.host.devices}, found.owners, found.doubts)
    # A unit has no grant until the ledger knows that its host is managed.
    made = plan([order for order in orders.orders if order.unit.grant], journal, sight)
    warnings = found.warnings
    if made.orphans and orders.version:
        devices = ", ".join(sorted({own.order.unit.device for own in made.orphans}))
        advice = "Check the server's --db, or run `slotwise adopt`"
        warnings = [
            *warnings,
            f"the ledger does not know the claims on {devices}, so they stay as they are. {advice}",
        ]
    return Look(with_orphans(found.host, made.orphans), found.kinds, sight, made, warnings)


def rehearse(root: Path, config: Config, orders: Orders, say: Callable[[str], object]) -> None:
    """Says each change that one round would make, were the host managed."""
    journal = open_journal(root, read_only=True)
    granted = (replace(own, unit=replace(own.unit, grant=own.unit.grant or "-")) for own in orders.orders)
    entries = journal.entries.now if root == Path("/") else {}
    seen = look(root, replace(config, manage=True), replace(orders, orders=tuple(granted)), entries)
    hands = DryHands(root, journal.notes if entries else {}, _announce=say)
    troubles = set_up(seen.kinds, hands)
    taken = take(seen.plan.steps, seen.kinds, frozenset(seen.sight.devices), seen.plan.entries, hands)
    troubles += (f"cannot {o.goal} {o.device}: {o.reason}" for o in (*seen.plan.outcomes, *taken) if o.reason)
    for trouble in (*seen.warnings, *troubles):
        say(f"# {trouble}")
