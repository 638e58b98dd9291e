"""Renews leases, and ends the claims whose lease or preemption notice has run out."""

from datetime import datetime, timedelta

from slotwise.model.errors import Refused
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, deleting
from slotwise.state.fleet import Fleet


def renew(claim: Consumer, now: datetime) -> Change:
    """Restart a claim's lease. A claim that is only marked as expired still has its devices, and goes on."""
    if not (claim.request and claim.request.lease):
        raise Refused(f"Claim {claim.name!r} has no lease, so it lasts until it is released.")
    if claim.lifetime.lapsed == "preempted":
        raise Refused(f"Claim {claim.name!r} has been preempted. Stop its workload, and release it.")
    renewed = claim.with_lifetime(expires_at=now + timedelta(seconds=claim.request.lease), lapsed=None)
    return Change(progressed=(renewed,)) if claim.state != "waiting" and renewed != claim else Change()


def end_if_due(fleet: Fleet, uuid: str, now: datetime) -> Change:
    """Release a claim whose lease or notice has run out, or else mark it as lapsed.

    Only an agent can tell when a device is no longer in use, so a claim is released only on managed hosts.
    Not even an agent can tell that of dedicated cores, which must never be shared.
    """
    claim = fleet.consumers.get(uuid)
    if not (claim and claim.lifetime.ends_at and claim.lifetime.ends_at <= now):
        return Change()
    lapsed = claim.with_lifetime(
        lapsed="preempted" if claim.lifetime.ends_at == claim.lifetime.preempt_at else "expired"
    )
    if all(
        fleet.host_of(allocation.provider).root_provider.management.managed and not allocation.cpus
        for allocation in claim.allocations
    ):
        return Change(consumers=deleting([uuid]), reason=lapsed.lifetime.lapsed)
    return Change(progressed=(lapsed,))
