"""Decides whether a domain may run on its replica, and whether its end releases that replica."""

from collections.abc import Iterator

from slotwise.agent.libvirt.domains import ClaimedDomain, name_devices
from slotwise.model.errors import NotReady, Refused
from slotwise.model.hosted_replicas import HostedReplica
from slotwise.model.id_ranges import format_ranges

# After any other reason the domain is meant to run again: it has crashed, failed to start, been saved or
# migrated, or is being reverted to a snapshot.
_FINAL_SHUTOFF_REASONS = ("shutdown", "destroyed")


def why_not_start(domain: ClaimedDomain, replica: HostedReplica) -> Refused | None:
    """Return the refusal of a domain's start, or None. It is a `NotReady` if waiting may mend it."""
    claim = f"Claim {replica.claim!r}"
    if refusal := _why_not_ready(replica) or _why_incomplete(replica):
        return refusal
    update_advice = (
        "Update the domain with: "
        f"slotwise attach {replica.claim} --project {replica.project} --replica {replica.id} --into FILE"
    )
    if differences := [*_find_unheld(domain, replica), *_find_unused(domain, replica)]:
        return Refused(
            f"{claim} does not match the domain, which {', and '.join(differences)}. {update_advice}"
        )
    if domain.has_unpinned_thread and (cpus := set(replica.dedicated_cpus) - held_cpus(replica)):
        return Refused(
            f"{claim} does not hold the dedicated CPUs {format_ranges(cpus)}, on which the domain's unpinned "
            f"threads would run. If the host reports no cpuset, claim again with only PCPU. {update_advice}"
        )
    return None


def why_not_take(devices: set[str], replica: HostedReplica) -> Refused | None:
    """Return the refusal of a start with these devices, whose aliases name the replica, or None.

    The domain need not have the rest of the replica, so it does not matter if some of that is missing.
    """
    if refusal := _why_not_ready(replica):
        return refusal
    if unheld := devices - _held_devices(replica):
        # A missing unit has no address, so it may be the very device that the domain asks for.
        return _why_incomplete(replica) or Refused(
            f"Replica {replica.id} of claim {replica.claim!r} does not hold {', '.join(sorted(unheld))}. "
            "Replace the claim's <hostdev> elements in the domain with those from: "
            f"slotwise attach {replica.claim} --project {replica.project} --replica {replica.id}"
        )
    return None


def ends_claim(domain: ClaimedDomain, shutoff_reason: str) -> bool:
    """Return whether a domain that has run, and has stopped for this reason, gives up its replica."""
    return domain.claim.release_on_shutdown and shutoff_reason in _FINAL_SHUTOFF_REASONS


def why_not_release(domain: ClaimedDomain, replica: HostedReplica) -> Refused | None:
    """Return a refusal if the replica is not what the domain ran on. A resize may reuse a replica's id."""
    if unheld := list(_find_unheld(domain, replica)):
        return Refused(f"The domain {', and '.join(unheld)}.")
    return None


def _why_not_ready(replica: HostedReplica) -> Refused | None:
    claim = f"Claim {replica.claim!r}"
    if replica.lapsed:
        return Refused(f"{claim} is {replica.lapsed}. Release it, and claim again.")
    if replica.attach != "vm":
        return Refused(f"{claim} is for a container. Claim again with `--attach vm`.")
    # Where no agent prepares devices, a claim stays `granted` and waits for no host.
    if replica.state not in ("ready", "granted") or replica.pending_hosts:
        cause = f": {replica.reason}" if replica.reason else ""
        return NotReady(f"{claim} is {replica.state}, and not ready{cause}. See `slotwise show --wait`.")
    return None


def _why_incomplete(replica: HostedReplica) -> NotReady | None:
    if missing := sorted({str(unit.device) for unit in replica.assignments if unit.missing and unit.device}):
        return NotReady(
            f"Claim {replica.claim!r} holds {', '.join(missing)}, which this host no longer reports."
        )
    return None


def _find_unheld(domain: ClaimedDomain, replica: HostedReplica) -> Iterator[str]:
    """Say what the domain takes that may be another claim's. What the host does not offer is nobody's."""
    offered_devices = domain.devices & name_devices(replica.offered_handles)
    if devices := offered_devices - _held_devices(replica):
        yield f"has {', '.join(sorted(devices))} without the claim holding that"
    if cpus := domain.pinned_cpus.intersection(replica.dedicated_cpus) - held_cpus(replica):
        yield f"is pinned to the dedicated CPUs {format_ranges(cpus)} without the claim holding them"


def _find_unused(domain: ClaimedDomain, replica: HostedReplica) -> Iterator[str]:
    """Say what the replica holds that the domain lacks, as it does if it was written for other units."""
    if devices := _held_devices(replica) - domain.devices:
        yield f"lacks the claim's {', '.join(sorted(devices))}"
    if cpus := held_cpus(replica) - domain.pinned_cpus:
        yield f"is not pinned to the claim's CPUs {format_ranges(cpus)}"


def _held_devices(replica: HostedReplica) -> set[str]:
    return name_devices(assignment.handle for assignment in replica.assignments if assignment.handle)


def held_cpus(replica: HostedReplica) -> frozenset[int]:
    return frozenset(cpu for assignment in replica.assignments for cpu in assignment.cpus)
