"""Finds and releases a replica on behalf of its host, which may touch no replica of another host."""

from datetime import datetime

from slotwise.ledger import claims
from slotwise.ledger.scheduling import make_solve
from slotwise.model.claim_changes import Resize
from slotwise.model.errors import NotFound
from slotwise.model.records.allocations import ReplicaAllocations
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change
from slotwise.state.fleet import Fleet


def find_replica(fleet: Fleet, host: str, uuid: str, replica_id: int) -> tuple[Consumer, ReplicaAllocations]:
    """Return a claim and one of its replicas, or a move's destination, if all of that is on this host.

    The error is the same whether the claim is elsewhere or nowhere, so a host learns nothing of others.
    """
    if (claim := fleet.consumers.get(uuid)) and claim.request is None:
        # Placement's allocations show as a replica for each host that they are on.
        hosts = list(dict.fromkeys(fleet.host_name(allocation.provider) for allocation in claim.allocations))
        if hosts[replica_id : replica_id + 1] == [host]:
            return claim, tuple(unit for unit in claim.allocations if fleet.host_name(unit.provider) == host)
    elif claim:
        share = dict(zip(claim.share_ids, claim.shares, strict=False)).get(replica_id, ())
        if {fleet.host_name(allocation.provider) for allocation in share} == {host}:
            return claim, share
    raise NotFound(
        f"Host {host!r} has no replica {replica_id} of the claim with the uuid {uuid}. "
        "It has been released, or is on another host."
    )


def release_replica(fleet: Fleet, host: str, uuid: str, replica_id: int, now: datetime) -> Change:
    """Take one replica out of its claim. With the last replica, the claim goes too.

    Like any resize, this is refused while the claim moves, and if it was made through Placement.
    """
    claim, _ = find_replica(fleet, host, uuid, replica_id)
    if len(claim.shares) == 1 and claim.request:
        return claims.release(fleet, claim.project, claim.name)
    return claims.resize(fleet, claim, Resize(len(claim.replicas) - 1, (replica_id,)), now, make_solve())
