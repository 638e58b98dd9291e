"""The decision of what one round must do, from the orders, the journal and the devices as observed.

Nothing here has an effect, or remembers an earlier round. The rules are these:

- Each order leads to a step to run, or to an outcome that needs no step. "leave" leads to neither.
- A unit has a journal entry before its first step runs, so that a crash cannot lose track of it.
- A held unit gets a "prepare" step in every round. The step changes only what is not yet right.
- A unit is cleaned only on an order that names its grant, which no other ledger can know.
- An unfinished entry without an order is an *orphan*, as after a mistyped `--db` or a restored backup.
  Its tenant may still be running, so it stays prepared, and is reported as occupied.
- An order is *contested* if its unit conflicts with an orphan's. No step runs for it.

For example, with every grant on the same whole GPU:

    order       journal             result
    prepare A   (empty)             a new entry for A, and the step "prepare A"
    clean A     A, delivered        the step "clean A"
    clean A     (empty)             the outcome "done", if the order says that A was never used
    (none)      A, delivered        A is an orphan, and still gets the step "prepare A"
    prepare B   A, delivered        as above, and the outcome "refused" for B
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from slotwise.agent.journal import JournalEntry
from slotwise.agent.report_text import trim_for_report
from slotwise.model.hosts import Device, Host, Offer
from slotwise.model.networks import settable_attribute
from slotwise.model.orders import Known, Order, Outcome, Result, UnitKey
from slotwise.model.records.allocations import mode_of

Action = Literal["prepare", "clean", "release"]
# An order calls for an action, has an outcome already, or is to be left alone.
_Decision = Action | Outcome | None

_HELD_BY_ORPHAN = "it is prepared for a claim that this ledger does not know"
_CANNOT_SET_UP = "its network settings cannot be applied now. Check that its PF has an interface"


class UnitStep(NamedTuple):
    """An action to run on the unit of a journal entry."""

    action: Action
    entry: JournalEntry


class ObservedDevices(NamedTuple):
    """What a survey has found out about the devices. Each mapping is by device id."""

    by_id: Mapping[str, Device]  # These are the devices that are present and offered.
    kind_names: Mapping[str, str]
    missing_hints: Mapping[str, str]  # A hint says where a held device that is missing may have gone.


class RoundPlan(NamedTuple):
    """All that one round is to do."""

    entries: dict[UnitKey, JournalEntry]  # These replace the journal's entries before any step runs.
    steps: list[UnitStep]
    outcomes: list[Outcome]  # These answer the orders that need no step.
    orphans: list[JournalEntry]


def plan_round(
    orders: Sequence[Order], journal_entries: Mapping[UnitKey, JournalEntry], devices: ObservedDevices
) -> RoundPlan:
    """Decide every order, and keep the orphans as they are. The module's docstring has the rules."""
    ordered_keys = {order.unit.key for order in orders}
    orphans = [
        entry for key, entry in journal_entries.items() if key not in ordered_keys and not entry.is_finished
    ]
    plan = RoundPlan(entries={}, steps=[], outcomes=[], orphans=orphans)
    for order in orders:
        entry = journal_entries.get(order.unit.key)
        if not entry and order.footprint.as_found:
            entry = _pop_adopted_orphan(orphans, order)
        has_live_entry = entry is not None and not entry.is_finished
        is_contested = not has_live_entry and any(units_conflict(orphan.order, order) for orphan in orphans)
        decision = _decide(order, entry, devices, is_contested=is_contested)
        next_entry = _build_next_entry(order, entry, decision, devices)
        if next_entry:
            plan.entries[order.unit.key] = next_entry
        if isinstance(decision, Outcome):
            plan.outcomes.append(decision)
        elif decision and next_entry:
            plan.steps.append(UnitStep(decision, next_entry))
    for orphan in orphans:
        unit = orphan.order.unit
        entry = plan.entries[unit.key] = _with_current_attributes(orphan, devices)
        if entry.order.goal == "prepare" and entry.stage == "delivered" and unit.device in devices.by_id:
            plan.steps.append(UnitStep("prepare", entry))
    return plan


def build_outcome(order: Order, result: Result, reason: str | None = None) -> Outcome:
    """Return an outcome of the order. The reason may quote a command's output, so it is trimmed."""
    return Outcome(*order.unit.key, order.goal, result, trim_for_report(reason), order.attempt)


def find_pinned_devices(entries: Iterable[JournalEntry]) -> dict[str, Known]:
    """Return, by id, the devices that must keep their ids because the journal has a live unit on them."""
    return {
        entry.order.unit.device: Known(entry.attributes, pinned=True)
        for entry in entries
        if not entry.is_finished
    }


def mark_orphans_occupied(host: Host, orphans: Sequence[JournalEntry]) -> Host:
    """Return the host with the orphans' slots occupied, so that the ledger gives them to nobody else."""
    if not orphans:
        return host
    return replace(host, devices=tuple(_mark_orphans_on_device(device, orphans) for device in host.devices))


def find_offer(device: Device, order: Order) -> Offer | None:
    """Return the offer that has the order's unit, or None if the device is no longer offered in that way."""
    for offer in device.offers:
        has_same_mode_and_type = mode_of(offer) == order.footprint.mode and offer.type == order.unit.type
        if has_same_mode_and_type and order.unit.slot in offer.slots:
            return offer
    return None


def units_conflict(first: Order, second: Order) -> bool:
    """Return whether the units of two orders cannot be held at the same time.

    On one device, their footprints decide. On two devices, they conflict if the devices share an IOMMU
    group and either unit takes its whole group, as a card that goes to a VM does.
    """
    if first.unit.device == second.unit.device:
        return first.footprint.excludes(second.footprint)
    either_takes_group = first.footprint.takes_group or second.footprint.takes_group
    return either_takes_group and not set(first.footprint.groups).isdisjoint(second.footprint.groups)


def _pop_adopted_orphan(orphans: list[JournalEntry], adoption: Order) -> JournalEntry | None:
    """Remove and return the orphan whose unit the order adopts under a new grant, if there is one."""
    for orphan in orphans:
        unit = orphan.order.unit
        is_same_slot = (unit.device, unit.slot) == (adoption.unit.device, adoption.unit.slot)
        if is_same_slot and orphan.order.footprint.mode == adoption.footprint.mode:
            orphans.remove(orphan)
            return orphan
    return None


def _decide(
    order: Order, entry: JournalEntry | None, devices: ObservedDevices, *, is_contested: bool
) -> _Decision:
    """Return the action that the order needs, or its outcome if it needs none, or None to leave it."""
    if order.goal == "leave":
        return None
    if order.goal == "prepare":
        if is_contested:
            # A refusal would fail a claim whose tenant may be running.
            return build_outcome(order, "waiting" if order.used else "refused", _HELD_BY_ORPHAN)
        return _decide_to_prepare(order, entry, devices)
    if is_contested:  # The unit is the orphan's by now, and cleaning it would harm that tenant.
        return build_outcome(order, "done")
    return _decide_to_give_back(order, entry, devices)


def _decide_to_prepare(
    order: Order, entry: JournalEntry | None, devices: ObservedDevices
) -> Action | Outcome:
    """Decide an order to prepare a unit.

    A unit that its tenant may have is never refused. One that has been started on is refused
    only if its device is sick.
    """
    device = devices.by_id.get(order.unit.device)
    if device is None:
        return _wait_for_missing_device(order, devices)
    offer = find_offer(device, order)
    is_occupied = offer is not None and order.unit.slot in offer.occupied
    if order.unit.adopted and is_occupied:  # Its tenant is using it already.
        return build_outcome(order, "done")
    network = order.unit.network
    if network and device.attributes.get(settable_attribute(order.unit.resource_class)) != network.link_layer:
        return build_outcome(order, "waiting", _CANNOT_SET_UP)
    if order.used or (entry and entry.stage == "delivered"):
        return "prepare"
    if device.fault:
        return build_outcome(order, "refused", device.fault)
    if entry and not entry.is_finished:
        return "prepare"
    if offer is None:
        return build_outcome(order, "refused", "it is no longer offered in that way")
    if offer.barred:
        return build_outcome(order, "refused", offer.barred)
    if is_occupied:
        return build_outcome(order, "refused", "something else has started to use it")
    return "prepare"


def _decide_to_give_back(
    order: Order, entry: JournalEntry | None, devices: ObservedDevices
) -> Action | Outcome:
    """Decide an order to clean a unit, or to release it without cleaning."""
    is_given_back = entry is not None and entry.is_finished
    was_never_started = entry is None and not order.used
    if is_given_back or was_never_started:
        return build_outcome(order, "done")
    if order.goal == "release":
        return "release" if entry else build_outcome(order, "done")
    if entry and entry.stage == "noted" and not order.attempt:
        # Preparing may have stopped because the host was using the device, and then cleaning would
        # destroy the host's data. An operator must lift the quarantine first, which raises `attempt`.
        if order.used:
            return build_outcome(order, "failed", "it was never prepared, but may have been used")
        return "release"
    if order.unit.device not in devices.by_id:
        return _wait_for_missing_device(order, devices)
    return "clean"


def _wait_for_missing_device(order: Order, devices: ObservedDevices) -> Outcome:
    hint = devices.missing_hints.get(order.unit.device)
    return build_outcome(order, "waiting", f"it is missing; {hint}" if hint else "it is missing")


def _build_next_entry(
    order: Order, entry: JournalEntry | None, decision: _Decision, devices: ObservedDevices
) -> JournalEntry | None:
    """Return the entry that the journal should have for the order's unit, or None if it needs none."""
    is_ready = isinstance(decision, Outcome) and (decision.goal, decision.result) == ("prepare", "done")
    needs_step = isinstance(decision, str)
    if entry and entry.is_finished and order.goal == "prepare":
        entry = None  # The unit is wanted again, so it starts over.
    if entry is None:
        if not (is_ready or needs_step):
            return None
        entry = JournalEntry(order, devices.kind_names[order.unit.device], attributes={})
    # In each of these cases a tenant has had the unit, although the journal has recorded no change to it.
    if entry.stage == "noted" and (is_ready or order.was_ready or decision == "clean"):
        entry = replace(entry, stage="delivered")
    # An adopted orphan stays attached as it was, whatever the adoption has guessed.
    latest_order = replace(order, unit=replace(order.unit, attach=entry.order.unit.attach))
    cdi_names = tuple(dict.fromkeys(name for name in (*entry.cdi_names, order.cdi_name) if name))
    return _with_current_attributes(replace(entry, order=latest_order, cdi_names=cdi_names), devices)


def _with_current_attributes(entry: JournalEntry, devices: ObservedDevices) -> JournalEntry:
    """Return the entry with its device's attributes as observed. A missing device keeps its last ones."""
    device = devices.by_id.get(entry.order.unit.device)
    return replace(entry, attributes=device.attributes) if device else entry


def _mark_orphans_on_device(device: Device, orphans: Sequence[JournalEntry]) -> Device:
    """Return the device with its orphans' slots occupied, or barred if no offer has such a slot."""
    for orphan in orphans:
        if orphan.order.unit.device != device.id:
            continue
        orphans_offer = find_offer(device, orphan.order)
        if orphans_offer is None:
            reason = f"{_HELD_BY_ORPHAN}, in a way that is not offered"
            return replace(device, offers=tuple(replace(offer, barred=reason) for offer in device.offers))
        occupied = tuple(sorted({*orphans_offer.occupied, orphan.order.unit.slot}))
        offers = list(device.offers)
        offers[offers.index(orphans_offer)] = replace(orphans_offer, occupied=occupied)
        device = replace(device, offers=tuple(offers))
    return device
