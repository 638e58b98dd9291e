"""Adds preparation and cleanup to any change in which units on a managed host change hands.

New units get a grant, and wait for their agent. Those that are given up become cleanups.
"""

from collections.abc import Callable, Iterator
from datetime import timedelta

from msgspec.structs import replace

from slotwise.model.events import Stamp
from slotwise.model.records.allocations import Allocation
from slotwise.model.records.cleanups import Cleanup
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, by_uuid, written
from slotwise.state.fleet import Fleet

_ManagedHostLookup = Callable[[Allocation], str | None]
"""It gives the name of the allocation's host, or None unless an agent manages that provider."""


def with_preparation_and_cleanup(fleet: Fleet, change: Change, stamp: Stamp) -> Change:
    """Return the change with its new units waiting to be prepared, and its released ones to be cleaned."""
    if not (change.providers or _concerns_an_agent(fleet, change)):
        return change
    roots = {provider.uuid: provider for provider in written(change.providers) if provider.parent is None}

    def managed_host(allocation: Allocation) -> str | None:
        provider = fleet.providers.get(allocation.provider)
        if provider is None or not provider.reported:
            return None
        root = roots.get(provider.root) or fleet.providers[provider.root]
        return root.name if root.management.managed else None

    claims = [
        _with_grants(fleet, claim, managed_host, stamp, adopted=False) for claim in written(change.consumers)
    ]
    for uuid, root in roots.items():
        if fleet.providers.get(uuid, root).management.managed != root.management.managed:
            # These claims were there before the agent, so their workloads may be running.
            claims += (
                _with_grants(fleet, claim, managed_host, stamp, adopted=True)
                for claim in fleet.consumers_on_host(root.name)
            )
    change = replace(change, consumers=change.consumers | by_uuid(claims))
    cleanups = _cleanups_for_released_units(fleet, change, managed_host)
    return replace(change, cleanups=change.cleanups | by_uuid(cleanups))


def _concerns_an_agent(fleet: Fleet, change: Change) -> bool:
    """Return whether any claim of the change is, or was, on a managed host. Most are not."""
    claims = [*written(change.consumers), *filter(None, map(fleet.consumers.get, change.claims))]
    for claim in claims:
        if claim.state != "granted" or claim.preparation.pending:
            return True
        for allocation in claim.allocations:
            provider = fleet.providers.get(allocation.provider)
            if provider and fleet.providers[provider.root].management.managed:
                return True
    return False


def cleanup_for_slot(
    claim: Consumer, position: int, host_name: str, allocation: Allocation, slot: int
) -> Cleanup:
    """Return the cleanup for one slot of an allocation of the replica at `position`.

    Each slot has a cleanup of its own, since each is cleaned, or fails, by itself.
    """
    unit = allocation.with_slots((slot,))
    return Cleanup(
        " ".join(map(str, unit.unit_keys[0])),
        "cleaning",
        unit,
        claim.attach,
        claim.may_be_used(position, host_name),
        project=claim.project,
        claim=claim.name,
        replica=claim.share_ids[position],
        network=claim.vf_settings(position).get((allocation.provider, slot)),
        reservation=claim.lifetime.reservation,
    )


def as_prepared(claim: Consumer) -> Consumer:
    """Return the claim as it is once no host is pending."""
    return claim.after("prepared").with_preparation(pending={}, deadline=None)


def _with_grants(
    fleet: Fleet, claim: Consumer, managed_host: _ManagedHostLookup, stamp: Stamp, *, adopted: bool
) -> Consumer:
    """Give a claim's new units on managed hosts a grant, and note which hosts it must now wait for."""
    if not any(map(managed_host, claim.allocations)):
        if not claim.shares or (claim.state == "granted" and not claim.preparation.pending):
            return claim
        unmanaged = replace(claim.after("unmanaged"), reason=claim.lasting_reason)
        return unmanaged.with_preparation(pending={}, deadline=None)

    def with_grant(allocation: Allocation) -> Allocation:
        if allocation.footprint and not allocation.footprint.grant and managed_host(allocation):
            return allocation.granted_as(stamp.nonce, adopted=adopted or allocation.footprint.adopted)
        return allocation

    old_claim = fleet.consumers.get(claim.uuid)
    old_keys = (
        {key for allocation in old_claim.allocations for key in allocation.unit_keys} if old_claim else set()
    )
    claim = replace(claim, shares=tuple(tuple(map(with_grant, share)) for share in claim.shares))
    managed_units = [
        (host_name, unit)
        for unit in claim.allocations
        if unit.footprint and (host_name := managed_host(unit))
    ]
    new_units = [
        (host_name, unit) for host_name, unit in managed_units if not old_keys.issuperset(unit.unit_keys)
    ]
    was_pending = claim.preparation.pending
    pending = {
        host_name: was_pending[host_name] for host_name, _ in managed_units if host_name in was_pending
    }
    pending.update((host_name, "its agent has not answered yet") for host_name, _ in new_units)
    if not pending:
        return as_prepared(claim)
    if claim.preparation.established >= len(claim.shares):  # The replicas that had a deadline have gone.
        claim = claim.with_preparation(deadline=None)
    if claim.request and any(unit.footprint and not unit.footprint.adopted for _, unit in new_units):
        claim = claim.with_preparation(deadline=stamp.at + timedelta(seconds=claim.request.ready_within))
    return (claim.after("grew") if new_units else claim).with_preparation(pending=pending)


def _cleanups_for_released_units(
    fleet: Fleet, change: Change, managed_host: _ManagedHostLookup
) -> Iterator[Cleanup]:
    """Yield a cleanup for each granted unit that the change leaves with neither a claim nor a cleanup."""
    old_claims = [fleet.consumers[uuid] for uuid in change.consumers if uuid in fleet.consumers]
    if not old_claims:
        return
    still_held = {
        key for claim in written(change.consumers) for unit in claim.allocations for key in unit.unit_keys
    }
    still_held.update(key for cleanup in written(change.cleanups) for key in cleanup.allocation.unit_keys)
    for claim in old_claims:
        for position, share in enumerate(claim.shares):
            for unit in share:
                if not (unit.footprint and unit.footprint.grant and (host_name := managed_host(unit))):
                    continue
                for slot, key in zip(unit.slots, unit.unit_keys, strict=True):
                    if key not in still_held:
                        yield cleanup_for_slot(claim, position, host_name, unit, slot)
