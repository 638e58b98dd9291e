"""Derives the events that a change amounts to, so that no command can forget to leave one."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter

from msgspec.structs import replace

from slotwise.formats.times import format_duration, format_utc
from slotwise.ledger.device_history import is_another_device, is_dropped
from slotwise.ledger.health_events import claim_health_changes, have_faults_changed
from slotwise.ledger.reservations.events import booking_events
from slotwise.model.accelerators import AcceleratorRequest
from slotwise.model.events import Event, Stamp, Units
from slotwise.model.quotas import EVERY_PROJECT, Quota
from slotwise.model.reasons import reason_text
from slotwise.model.records.allocations import Allocation
from slotwise.model.records.cleanups import Cleanup
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.providers import Provider
from slotwise.model.records.registry import Change, deleted, written
from slotwise.model.usage import format_labels
from slotwise.state.fleet import Fleet
from slotwise.views.tenancies import event_units_of

_MakeEvent = Callable[..., Event]
"""It is `Event`, with the fields that are already known filled in."""
_Locate = Callable[[str], tuple[str, Provider]]
"""It takes a provider's uuid, and gives its host's name and its record."""

_WATCHED_FIELDS = (
    "name",
    "parent",
    "traits",
    "aggregates",
    "inventories",
    "labels",
    "management.managed",
    "kubernetes.allocator",
)


def events_of(fleet: Fleet, change: Change, stamp: Stamp) -> Iterator[Event]:
    """Yield the events of a change that `fleet` has not applied yet. The store numbers them."""
    make_event = partial(Event, 0, stamp.at, stamp.actor)

    def locate(uuid: str) -> tuple[str, Provider]:
        provider = change.providers.get(uuid) or fleet.providers[uuid]
        root = change.providers.get(provider.root) or fleet.providers[provider.root]
        return root.name, provider

    yield from _provider_events(make_event, locate, fleet, change)
    make_claim_event = partial(make_event, detail=change.reason)
    for uuid in deleted(change.consumers):
        yield from _claim_events(make_claim_event, locate, fleet.consumers[uuid], None)
    for claim in (*written(change.consumers), *change.progressed):
        yield from _claim_events(make_claim_event, locate, fleet.consumers.get(claim.uuid), claim)
    for claim, verb, device, detail in claim_health_changes(fleet, change):
        host_name, _ = locate(device.uuid)
        yield _claim_event(make_event, claim, verb, host=host_name, device=device.device, detail=detail)
    yield from _cleanup_events(make_event, locate, fleet, change)
    yield from booking_events(make_event, fleet, change)
    for project, quota in change.quotas.items():
        yield _quota_event(make_event, project, quota)
    for name, request in change.profiles.items():
        yield make_event("profile.changed" if request else "profile.removed", detail=name)
    for fabric in change.fabrics.values():
        yield make_event("fabric.changed", detail=", ".join(fabric.levels) if fabric else "no levels")
    for name, profile in change.device_profiles.items():
        yield make_event("device_profile.added" if profile else "device_profile.removed", detail=name)
    for accelerator in filter(None, change.accelerator_requests.values()):
        yield from _bind_events(make_event, fleet.accelerator_requests.get(accelerator.uuid), accelerator)
    yield from _token_events(make_event, fleet, change)


def _quota_event(make_event: _MakeEvent, project: str, quota: Quota | None) -> Event:
    subject, owner = ("default_quota", None) if project == EVERY_PROJECT else ("quota", project)
    if quota is None:
        return make_event(f"{subject}.removed", project=owner)
    settings = [f"{key}={limit}" for key, limit in quota.limits.items()]
    if quota.max_duration:
        settings.append(f"max_duration={format_duration(quota.max_duration)}")
    if quota.exempt:
        settings.append("exempt")
    return make_event(f"{subject}.changed", project=owner, detail=" ".join(settings) or None)


def _provider_events(
    make_event: _MakeEvent, locate: _Locate, fleet: Fleet, change: Change
) -> Iterator[Event]:
    """Yield the events of hosts and their parts. The parts of a host that comes or goes get none."""
    for new in written(change.providers):
        if new.parent is None or new.root in fleet.providers:
            host_name, _ = locate(new.uuid)
            if new.kind == "device" and is_dropped(fleet, new):
                yield _provider_event(make_event, host_name, new, "removed", None)
                continue
            for verb, detail in _provider_differences(fleet.providers.get(new.uuid), new):
                yield _provider_event(make_event, host_name, new, verb, detail)
    deleted_uuids = deleted(change.providers)
    for host_name, old in map(locate, deleted_uuids):
        if old.parent is None or not (old.reported or old.root in deleted_uuids):
            yield _provider_event(make_event, host_name, old, "removed", None)


def _provider_event(
    make_event: _MakeEvent, host_name: str, provider: Provider, verb: str, detail: str | None
) -> Event:
    if provider.parent is None or provider.device:
        subject = "device" if provider.device else "host"
        return make_event(f"{subject}.{verb}", host_name, provider.device, detail=detail)
    return make_event(f"provider.{verb}", host_name, detail=": ".join(filter(None, (provider.name, detail))))


def _provider_differences(old: Provider | None, new: Provider) -> Iterator[tuple[str, str | None]]:
    """Yield a verb and a detail for each thing that has happened to a provider."""
    if old is None:
        yield "added", None
        return
    if is_another_device(old, new):
        yield "replaced", None
    elif old.missing != new.missing:
        yield "missing" if new.missing else "returned", None
    if have_faults_changed(old, new):
        yield "unhealthy" if new.fault else "healthy", new.fault
    if old.cordon != new.cordon:
        yield "cordoned" if new.cordon else "uncordoned", new.cordon
    if old.management.dedicated_to != (projects := new.management.dedicated_to):
        yield "dedicated" if projects else "undedicated", ", ".join(projects) or None
    if old.management.unconfirmed != new.management.unconfirmed:
        yield "unconfirmed" if new.management.unconfirmed else "confirmed", None
    if new.management.agent and old.management.agent != new.management.agent:
        yield new.management.agent, None
    # Only a host's attributes are watched, since preparing a device changes the device's.
    paths = (*_WATCHED_FIELDS, "attributes") if new.parent is None else _WATCHED_FIELDS
    changed = [path.rpartition(".")[2] for path in paths if attrgetter(path)(old) != attrgetter(path)(new)]
    if changed:
        yield "changed", ", ".join(changed)


def _claim_events(
    make_event: _MakeEvent, locate: _Locate, old: Consumer | None, new: Consumer | None
) -> Iterator[Event]:
    """Yield the events of one claim. `old` is None if it is new, and `new` is None if it is released."""
    if old and new:
        yield from _claim_status_events(make_event, locate, old, new)
        if (old.shares, old.project) == (new.shares, new.project):
            return
        if old.shares and new.shares and (size := len(new.replicas)) != len(old.replicas):
            direction = "grew" if size > len(old.replicas) else "shrank"
            make_event = partial(make_event, detail=f"{direction} to {size}")
    is_same_project = old and new and old.project == new.project
    for verb, claim, counterpart in (("released", old, new), ("granted", new, old)):
        if claim is None:
            continue
        allocations = (
            _held_only_by(claim, counterpart) if counterpart and is_same_project else claim.allocations
        )
        units_by_host: dict[str, list[Units]] = {}
        for allocation in allocations:
            host_name, provider = locate(allocation.provider)
            units_by_host.setdefault(host_name, []).append(event_units_of(provider, allocation))
        for host_name, units in units_by_host.items():
            yield _claim_event(make_event, claim, verb, host=host_name, units=tuple(units))
        if not claim.shares and counterpart is None:
            yield _claim_event(make_event, claim, "waiting" if claim is new else verb)


def _claim_status_events(
    make_event: _MakeEvent, locate: _Locate, old: Consumer, new: Consumer
) -> Iterator[Event]:
    """Yield the events for a change in a claim's state, its labels, its end, its lease or its notice."""
    if new.state not in (old.state, "granted"):
        detail = None if new.state == "ready" else reason_text(new.reason)
        for host_name in dict.fromkeys(locate(allocation.provider)[0] for allocation in old.allocations):
            yield _claim_event(make_event, new, new.state, host=host_name, detail=detail)
    if new.labels != old.labels:
        yield _claim_event(make_event, new, "relabelled", detail=format_labels(new.labels) or "no labels")
    if new.lifetime.lapsed != old.lifetime.lapsed:
        yield _claim_event(make_event, new, new.lifetime.lapsed or "renewed")
    if (until := new.lifetime.until) != old.lifetime.until:
        detail = f"until {format_utc(until)}" if until else "no end"
        yield _claim_event(make_event, new, "end_changed", detail=detail)
    old_start, start = (claim.queue.room and claim.queue.room.starts_at for claim in (old, new))
    if start != old_start and new.state == "waiting":
        yield _claim_event(
            make_event, new, "start_changed", detail=f"by {format_utc(start)}" if start else "not known"
        )
    if new.lifetime.preempt_at != old.lifetime.preempt_at:
        if new.lifetime.preempt_at:
            yield _claim_event(
                make_event, new, "given_notice", detail=f"at {new.lifetime.preempt_at:%H:%M:%S}Z"
            )
        else:
            yield _claim_event(make_event, new, "spared")


def _claim_event(make_event: _MakeEvent, claim: Consumer, verb: str, **fields: object) -> Event:
    return make_event(f"claim.{verb}", project=claim.project, claim=claim.name, uuid=claim.uuid, **fields)


def _held_only_by(claim: Consumer, counterpart: Consumer) -> Iterator[Allocation]:
    """Yield what `claim` holds and `counterpart` does not.

    Replicas may hold equal amounts of a pool, so amounts are counted rather than compared.
    """
    common_slots = {
        (unit.provider, unit.resource_class, unit.type, slot)
        for unit in counterpart.allocations
        for slot in unit.slots
    }
    unmatched_amounts: Counter[tuple[str, str]] = Counter()
    for unit in counterpart.allocations:
        if not unit.footprint:
            unmatched_amounts[unit.provider, unit.resource_class] += unit.amount
    for unit in claim.allocations:
        source = unit.provider, unit.resource_class
        if unit.footprint:
            if slots := tuple(slot for slot in unit.slots if (*source, unit.type, slot) not in common_slots):
                yield unit.with_slots(slots)
            continue
        matched = min(unmatched_amounts[source], unit.amount)
        unmatched_amounts[source] -= matched
        if unit.amount > matched:
            yield replace(unit, amount=unit.amount - matched)


def _cleanup_events(make_event: _MakeEvent, locate: _Locate, fleet: Fleet, change: Change) -> Iterator[Event]:
    def device_event(cleanup: Cleanup, verb: str, detail: str | None) -> Event:
        host_name, provider = locate(cleanup.allocation.provider)
        units = (event_units_of(provider, cleanup.allocation),)
        return make_event(f"device.{verb}", host_name, provider.device, units=units, detail=detail)

    for cleanup in written(change.cleanups):
        old = fleet.cleanups.get(cleanup.uuid)
        if cleanup.state == "quarantined":
            yield device_event(cleanup, "quarantined", cleanup.reason)
        elif old and old.attempt != cleanup.attempt:
            yield device_event(cleanup, "unquarantined", cleanup.reason)
    for uuid in deleted(change.cleanups):
        cleanup = fleet.cleanups[uuid]
        is_skipped = (
            cleanup.skip
            or not fleet.host_of(cleanup.allocation.provider).root_provider.management.can_carry_out_orders
        )
        yield device_event(cleanup, "freed", "without cleaning" if is_skipped else None)


def _bind_events(
    make_event: _MakeEvent, old: AcceleratorRequest | None, new: AcceleratorRequest
) -> Iterator[Event]:
    if new.target and old and old.state != new.state and new.state != "BindStarted":
        yield make_event(
            "accelerator.bound" if new.state == "Bound" else "accelerator.failed",
            new.target.host,
            project=new.project,
            claim=new.target.instance,
            detail=": ".join(filter(None, (new.uuid, new.reason))),
        )


def _token_events(make_event: _MakeEvent, fleet: Fleet, change: Change) -> Iterator[Event]:
    for name, credential in change.credentials.items():
        is_same_secret = credential is not None and credential.digest in fleet.tokens
        if name in fleet.credentials and not is_same_secret:
            yield make_event("token.revoked", detail=name)
        if credential is None:
            continue
        token = credential.token
        if not is_same_secret:
            scope = token.project or token.host or ""
            yield make_event("token.created", detail=f"{token.name}: {token.role} {scope}".strip())
        elif token.unconfirmed != fleet.tokens[credential.digest].unconfirmed:
            yield make_event(
                "token.unconfirmed" if token.unconfirmed else "token.confirmed", detail=token.name
            )
