"""Renews leases, and ends the claims whose end has come, or whose lease or notice has run out."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from slotwise.model.errors import Refused
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, deleting
from slotwise.state.fleet import Fleet


def renew(claim: Consumer, now: datetime) -> Change:
    """Restart a claim's lease. A claim that is only marked as expired still has its devices, and goes on."""
    if not (lease := claim.request and claim.request.lease):
        raise Refused(f"Claim {claim.name!r} has no lease, so there is nothing to renew.")
    if claim.lifetime.lapsed == "preempted":
        raise Refused(f"Claim {claim.name!r} has been preempted. Stop its workload, and release it.")
    if claim.lifetime.is_past_its_end(now):
        raise Refused(f"Claim {claim.name!r} is past its end, which no renewal moves. Extend or release it.")
    if claim.lifetime.lapsed:  # Servers have stopped counting down to its end, and begin again from now.
        claim = replace(claim, lifetime=claim.lifetime.ending_at(claim.lifetime.until, now))
    renewed = claim.with_lifetime(expires_at=now + timedelta(seconds=lease), lapsed=None)
    return Change(progressed=(renewed,)) if claim.state != "waiting" and renewed != claim else Change()


def end_if_due(fleet: Fleet, uuid: str, now: datetime) -> Change:
    """Release a claim whose time is up, or else mark it as lapsed."""
    claim = fleet.consumers.get(uuid)
    if not (claim and claim.lifetime.ends_at and claim.lifetime.ends_at <= now):
        return Change()
    lapsed = claim.with_lifetime(
        lapsed="preempted" if claim.lifetime.ends_at == claim.lifetime.preempt_at else "expired"
    )
    if _may_be_released(fleet, claim):
        return Change(consumers=deleting([uuid]), reason=lapsed.lifetime.lapsed)
    return Change(progressed=(lapsed,))


def end_unless_moved(fleet: Fleet, uuid: str, until: datetime) -> Change:
    """End a claim whose end has come, unless it has been given another meanwhile."""
    claim = fleet.consumers.get(uuid)
    return end_if_due(fleet, uuid, until) if claim and claim.lifetime.until == until else Change()


def _may_be_released(fleet: Fleet, claim: Consumer) -> bool:
    """Return whether it is safe to take back all that a claim holds.

    Only an agent can tell when a device is no longer in use, so a claim is released only on managed hosts.
    Not even an agent can tell that of dedicated cores, which must never be shared. An allocation made through
    Placement is its owner's to undo, and an unconfirmed restore may have lost an extension.
    """
    has_doubtful_end = bool(fleet.restores) and claim.lifetime.ends_at == claim.lifetime.until
    if claim.request is None or (has_doubtful_end and claim.shares):
        return False
    return all(
        fleet.host_of(allocation.provider).root_provider.management.managed and not allocation.cpus
        for allocation in claim.allocations
    )
