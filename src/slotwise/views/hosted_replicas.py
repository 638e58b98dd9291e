"""Describes a replica to the host that is to run it."""

from collections.abc import Iterator

from slotwise.model.handles import Handle
from slotwise.model.hosted_replicas import HostedReplica
from slotwise.model.reasons import reason_text
from slotwise.model.records.allocations import ReplicaAllocations
from slotwise.model.records.consumers import Consumer
from slotwise.state.host import HostState
from slotwise.views.assignments import handle_of
from slotwise.views.documents import host_view, replica_on


def hosted_replica_view(
    host: HostState, claim: Consumer, share: ReplicaAllocations, replica_id: int
) -> HostedReplica:
    pending = claim.preparation.pending
    cores = (core for node in host_view(host).numa for core in node.cores)
    return HostedReplica(
        claim=claim.name,
        project=claim.project,
        id=replica_id,
        state=claim.state,
        attach=claim.attach,
        assignments=replica_on(host, share, claim.attach, replica_id, None).assignments,
        lapsed=claim.lifetime.lapsed,
        reason=pending.get(host.name) or reason_text(claim.reason),
        pending_hosts=len(pending),
        offered_handles=tuple(_offered_handles(host)),
        dedicated_cpus=tuple(sorted(cpu for core in cores for cpu in core)),
    )


def _offered_handles(host: HostState) -> Iterator[Handle]:
    """Yield the handle of each whole device, and of each other unit that is held or has a reported one."""
    for device in host.devices:
        for offer in device.provider.offers:
            allocations = (held.allocation for held in device.holdings if held.allocation.type == offer.type)
            held_slots = {slot for allocation in allocations for slot in allocation.slots}
            for slot in offer.slots if offer.whole else sorted(held_slots.union(offer.handles)):
                if handle := handle_of(host.name, device.provider, offer, slot):
                    yield handle
