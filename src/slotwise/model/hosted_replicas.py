"""What a host may know of a replica that it is to run."""

from slotwise.model.base import Value
from slotwise.model.claims import Assignment
from slotwise.model.handles import Handle
from slotwise.model.requests import Attach


class HostedReplica(Value, frozen=True, omit_defaults=False):
    """What one replica holds on a host, and how its claim stands.

    `state`, `lapsed` and `reason` are the claim's. `pending_hosts` counts the hosts whose agents have yet to
    prepare it. `offered_handles` and `dedicated_cpus` are all that the host hands out, to any claim.
    """

    claim: str
    project: str
    id: int
    state: str
    attach: Attach
    assignments: tuple[Assignment, ...]
    lapsed: str | None = None
    reason: str | None = None
    pending_hosts: int = 0
    offered_handles: tuple[Handle, ...] = ()
    dedicated_cpus: tuple[int, ...] = ()
