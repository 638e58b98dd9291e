"""Divides a claim's replicas into segments, and tells its ranked replicas from its spares.

A rule on hosts that has `every: N` binds each run of N replicas apart. Such a run is a *segment*.
"""

from collections.abc import Iterable
from math import lcm

from slotwise.model.requests import Request, Rule


def segment_sizes(rules: Iterable[Rule]) -> list[int]:
    """Return the sizes of the segments that these rules bind, the smallest first."""
    return sorted({rule.every for rule in rules if rule.every})


def segment_at(rule: Rule, position: int) -> int:
    """Return which of a rule's segments has the replica at a position. Without `every`, there is only one."""
    return position // rule.every if rule.every else 0


def replica_step(rules: Iterable[Rule]) -> int:
    """Return the number of which a claim's replicas must be a multiple, under these rules on hosts."""
    return lcm(*segment_sizes(rules))


def spare_group_size(request: Request) -> int:
    """Return the length of the runs of replicas that each end with the request's spares."""
    return min(segment_sizes(request.hosts.rules), default=request.replicas)


def rank_at(request: Request | None, position: int) -> int | None:
    """Return the rank of the replica at a position of its claim, or None if it is a spare."""
    if request is None or not request.spares:
        return position
    size = spare_group_size(request)
    group, offset = divmod(position, size)
    ranked_in_group = size - request.spares
    return group * ranked_in_group + offset if offset < ranked_in_group else None


def largest_size(request: Request, room: int) -> int:
    """Return the most replicas that a request may ask for within some room, or 0 if no size is right."""
    replicas = room - room % replica_step(request.hosts.rules)
    return replicas if replicas > request.spares else 0


def why_size_is_wrong(request: Request) -> str | None:
    """Return what is wrong with a request's number of replicas, given its segments and its spares."""
    step = replica_step(request.hosts.rules)
    if request.replicas % step:
        fewer = request.replicas // step * step
        choices = " or ".join(f"{replicas:,}" for replicas in (fewer, fewer + step) if replicas)
        return f"{request.replicas:,} does not divide into segments of {step:,}. Ask for {choices}."
    if request.spares >= (size := spare_group_size(request)):
        return (
            f"the {request.spares:,} spares are counted among {size:,}, which leaves none to work. "
            "Ask for more replicas, or fewer spares."
        )
    return None
