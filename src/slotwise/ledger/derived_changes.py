"""Applies a change together with all that follows from it, whichever command made it."""

from collections.abc import Container, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.ledger.agent_work import with_preparation_and_cleanup
from slotwise.ledger.device_history import is_dropped
from slotwise.ledger.events import events_of
from slotwise.ledger.faults import with_sickness_dated
from slotwise.ledger.queue.kept_units import kept_unit_consequences, kept_units_by_claim
from slotwise.ledger.usage import with_usage_dated
from slotwise.ledger.yielding import claims_taking_more, give_notice_if_due, renew_yield, yielding_on
from slotwise.model.events import Event, Stamp
from slotwise.model.provider_trees import type_trait
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.custom_names import CustomName
from slotwise.model.records.providers import Provider
from slotwise.model.records.registry import (
    Change,
    by_uuid,
    deleting,
    written,
)
from slotwise.model.usage import UsagePeriod
from slotwise.state.device import DeviceState
from slotwise.state.fleet import ChangedHosts, Fleet
from slotwise.state.host import HostState
from slotwise.state.placement_view import device_inventories, resource_providers

_etag_fields = attrgetter(
    "state",
    "request",
    "shares",
    "ids",
    "moving",
    "lifetime.until",
    "lifetime.expires_at",
    "lifetime.preempt_at",
    "lifetime.lapsed",
)


class Enacted(NamedTuple):
    """All that must be stored for one command."""

    changes: list[Change]
    events: list[Event]
    ended_periods: list[UsagePeriod]


def enact(fleet: Fleet, change: Change, stamp: Stamp) -> Enacted:
    """Apply a change and what follows from it."""
    change = with_sickness_dated(change, stamp.at)
    change = _with_revisions(fleet, with_preparation_and_cleanup(fleet, change, stamp))
    events = list(events_of(fleet, change, stamp))
    change, ended_periods = with_usage_dated(fleet, change, stamp.at)
    kept_before = kept_units_by_claim(fleet, change) if fleet.keeper_priorities else {}
    may_yield = claims_taking_more(fleet, change) if fleet.calendar else []
    changes = [change]
    touched_hosts = fleet.apply(change)
    if consequences := _provider_consequences(fleet, change, touched_hosts):
        fleet.apply(consequences)
        changes.append(consequences)
    concerns_the_queue = kept_before or fleet.keeper_priorities or fleet.preemptors_by_victim

    def follow_with(later_change: Change) -> None:
        later = enact(fleet, later_change, stamp)
        changes.extend(later.changes)
        events.extend(later.events)
        ended_periods.extend(later.ended_periods)

    if concerns_the_queue and (queue_change := kept_unit_consequences(kept_before, fleet, change)):
        follow_with(queue_change)
    for uuid in dict.fromkeys([*may_yield, *yielding_on(fleet, touched_hosts)]):
        if new_yield := renew_yield(fleet, uuid, stamp.at):  # Each in turn, since they may share a pool.
            follow_with(new_yield)
        if notice := give_notice_if_due(fleet, uuid, stamp.at):
            follow_with(notice)
    if confirmations := _prepared_replacements(fleet, change):
        follow_with(confirmations)
    return Enacted(changes, events, ended_periods)


def _prepared_replacements(fleet: Fleet, change: Change) -> Change | None:
    """Confirm the replacements that an applied change has left with nothing to wait for."""
    prepared = [
        claim.after_move(confirmed=True)
        for claim in map(fleet.consumers.get, change.claims)
        if claim and claim.is_replacing and not claim.preparation.deadline
    ]
    return Change(consumers=by_uuid(prepared)) if prepared else None


def next_generations(fleet: Fleet, providers: Iterable[str]) -> dict[str, int]:
    """Return the next generation of each of these providers, by uuid."""
    return {uuid: fleet.generations[uuid] + 1 for uuid in providers}


def _with_revisions(fleet: Fleet, change: Change) -> Change:
    """Raise the revision, and so the ETag, of each claim that the change alters.

    Reasons and agents' progress do not count, or a claim's owner might never catch up with its ETag.
    """

    def revised(new: Consumer) -> Consumer:
        if (old := fleet.consumers.get(new.uuid)) is None:
            return new
        is_revised = new.revision > old.revision or _etag_fields(new) != _etag_fields(old)
        return replace(new, revision=old.revision + is_revised)

    return replace(
        change,
        consumers={uuid: claim and revised(claim) for uuid, claim in change.consumers.items()},
        progressed=tuple(map(revised, change.progressed)),
    )


def _provider_consequences(fleet: Fleet, change: Change, touched: ChangedHosts) -> Change:
    """Return what an applied change entails for providers.

    - A custom name exists once it is used.
    - A missing provider goes once nothing holds it, unless it has vanished or an operator has marked it.
    - A provider's generation rises whenever Placement's view of it changes.
    """
    providers = [provider for _, host in touched for provider in host.providers.values()]
    if not change.providers and all(provider.kind == "placement" for provider in providers):
        return Change()
    used_names = dict.fromkeys(
        name for provider in written(change.providers) for name in _names_used_by(provider)
    )
    gone = {provider.uuid for provider in providers if provider.missing and is_dropped(fleet, provider)}
    changed = {
        uuid for old, new in touched if old for uuid in _changed_for_placement(old, new, change.generations)
    }
    if not (used_names or gone or changed):
        return Change()
    orphans = (
        replace(provider, parent=provider.root)
        for provider in providers
        if provider.parent in gone and provider.uuid not in gone
    )
    return Change(
        providers=deleting(sorted(gone)) | by_uuid(orphans),
        generations=next_generations(fleet, sorted(changed - change.generations.keys() - gone)),
        custom_names={
            used.key: used
            for used in used_names
            if used.name.startswith("CUSTOM_") and used.key not in fleet.custom_names
        },
    )


def _names_used_by(provider: Provider) -> Iterator[CustomName]:
    classes = (*provider.inventories, *(offer.resource_class for offer in provider.offers))
    yield from (CustomName("class", name) for name in classes)
    yield from (CustomName("trait", name) for name in (*provider.traits, *provider.labels.traits))
    yield from (CustomName("trait", type_trait(offer.type)) for offer in provider.offers if offer.type)


def _changed_for_placement(old: HostState, new: HostState, already_raised: Container[str]) -> Iterator[str]:
    """Yield the uuid of each provider that Placement sees differently. It may skip `already_raised`."""
    if (
        old.providers is not new.providers
        or old.bookings
        or new.bookings
        or _can_claims_change_inventories(old, new)
    ):
        before, after = _placement_views(old), _placement_views(new)
        yield from (uuid for uuid in before.keys() & after.keys() if before[uuid] != after[uuid])
        return
    changed_groups = new.iommu.changed_since(old.iommu)
    for old_device, device in zip(old.devices, new.devices, strict=True):
        if old_device is device and changed_groups.isdisjoint(device.iommu_groups):
            continue
        if device.independent or device.provider.uuid in already_raised:
            continue
        if _device_inventories(old, old_device) != _device_inventories(new, device):
            yield device.provider.uuid


def _device_inventories(host: HostState, device: DeviceState) -> list[object]:
    return [
        (unit_type, resource_class, inventory)
        for unit_type, stock in device_inventories(host, device).items()
        for resource_class, (inventory, _) in stock.items()
    ]


def _can_claims_change_inventories(old: HostState, new: HostState) -> bool:
    """Return whether a pool shows some amount as reserved, or is held but no longer reported."""
    for uuid, resource_class in old.usage | new.usage:
        provider = new.providers[uuid]
        if provider.kind in ("host", "numa") and (
            provider.missing or resource_class not in provider.inventories
        ):
            return True
    if _has_cores_partly_used(old) or _has_cores_partly_used(new):
        return True
    return any(pool.withheld or pool.kept for pool in new.pools)


def _has_cores_partly_used(host: HostState) -> bool:
    """Return whether what is held takes more or less from some pool than its amount, as only cores can."""
    return bool(host.has_cores or host.held_threads) and any(
        pool.unlisted or pool.total - pool.free != host.usage.get((pool.provider, pool.resource_class), 0)
        for pool in host.pools
    )


def _placement_views(host: HostState) -> dict[str, list[object]]:
    """Return the traits and inventories that Placement shows of each of a host's providers, by uuid."""
    views: dict[str, list[object]] = {}
    for node in resource_providers(host).values():
        if node.record.reported or node.parent is None:  # Labels can change any root.
            inventories = {name: inventory for name, (inventory, _) in node.inventories.items()}
            views.setdefault(node.record.uuid, []).append((node.uuid, node.traits, inventories))
    return views
