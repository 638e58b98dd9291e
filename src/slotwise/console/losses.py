"""Names the devices that a claim is about to give up, for the questions that come before that."""

from collections import Counter
from collections.abc import Iterable, Mapping

from slotwise.model.records.allocations import Allocation, ReplicaAllocations
from slotwise.model.records.consumers import Consumer
from slotwise.model.summaries import list_some
from slotwise.state.fleet import Fleet

ERASURE_WARNING = "These devices go to others, and may be erased. Stop their workloads first."
_MAX_LINES = 10
_TIMES = "\N{MULTIPLICATION SIGN}"


def describe_replicas(fleet: Fleet, claim: Consumer, start: int = 0) -> list[str]:
    """Describe a claim's replicas from position `start` on, by their ids, as its page does."""
    shares = list(zip(claim.share_ids, claim.shares, strict=True))[start:]
    return _describe(fleet, {f"Replica {replica_id}": share for replica_id, share in shares})


def describe_machines(fleet: Fleet, claim: Consumer, start: int = 0) -> list[str]:
    """Describe a pool's machines from position `start` on, numbered from 1, as the form does."""
    shares = enumerate(claim.shares[start:], start + 1)
    return _describe(fleet, {f"Machine {number}": share for number, share in shares})


def amounts_by_label(allocations: Iterable[Allocation]) -> Counter[str]:
    """Count what is held of each type or, where there is none, of each class."""
    amounts: Counter[str] = Counter()
    for allocation in allocations:
        amounts[allocation.type or allocation.resource_class] += allocation.amount
    return amounts


def _describe(fleet: Fleet, shares_by_title: Mapping[str, ReplicaAllocations]) -> list[str]:
    lines = []
    for title, share in list(shares_by_title.items())[:_MAX_LINES]:
        hosts = dict.fromkeys(fleet.host_name(allocation.provider) for allocation in share)
        devices = dict.fromkeys(filter(None, (fleet.providers[unit.provider].device for unit in share)))
        units = ", ".join(f"{amount:,} {_TIMES} {label}" for label, amount in amounts_by_label(share).items())
        where = f" ({list_some(list(devices), 8)})" if devices else ""
        lines.append(f"{title} on {list_some(list(hosts))}: {units}{where}")
    more = len(shares_by_title) - len(lines)
    return [*lines, f"And {more:,} more"] if more else lines
