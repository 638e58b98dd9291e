"""Short phrases for requests, states, spans and moves, which the command line and the console share."""

from collections.abc import Mapping, Sequence

from slotwise.model.claim_changes import Relocation
from slotwise.model.claims import Claim
from slotwise.model.id_ranges import format_ranges
from slotwise.model.quotas import format_resource_key
from slotwise.model.requests import Request

_IMPLIED = {"expired": ("granted", "ready"), "preempted": ("granted", "ready"), "partial": ("held",)}


def summarise_request(request: Request) -> str:
    """Summarise a request's needs much as they are typed, such as `2 x PGPU=8 VCPU=16`."""
    needs = (
        " else ".join(
            f"{format_resource_key((alternative.resource_class, alternative.type))}={alternative.count}"
            for alternative in (need, *need.otherwise)
        )
        for need in request.needs.values()
    )
    replicas = f"{request.replicas} x " if request.replicas > 1 else ""
    return replicas + " ".join(needs)


def shown_states(states: Sequence[str]) -> list[str]:
    """Return a claim's or a device's states, without those that the others imply."""
    needless = {state for other in states for state in _IMPLIED.get(other, ())}
    return [state for state in states if state not in needless]


def describe_replacements(before: Claim, after: Claim) -> list[str]:
    """Return a line for each rank or spare that a replacement has given other devices, or is about to."""
    lines = []
    for position, (old, current) in enumerate(zip(before.replicas, after.replicas, strict=False)):
        if (new := after.destinations.get(position, current)).id != old.id:
            subject = "A spare" if new.rank is None else f"Rank {new.rank}"
            verb = "goes, once it is prepared," if position in after.destinations else "went"
            lines.append(f"{subject} {verb} from {old.host} to {new.host}.")
    return lines or ["Every replica is sound."]


def describe_span(span: Mapping[str, int]) -> str:
    return ", ".join(f"{level} {domains:,}" for level, domains in span.items())


def move_options(move: Relocation) -> list[str]:
    """Return the options that make `slotwise move NAME` carry out this move."""
    options = [("--replica", str(number)) for number in move.replica_ids]
    options += (("--to", host) for host in sorted(set(move.to)))
    options += (
        ("--avoid", f"{device}={format_ranges(cells)}".rstrip("=")) for device, cells in move.avoid.items()
    )
    return [word for option in options for word in option]


def list_some(names: Sequence[str], most: int = 5) -> str:
    """Join the first few names, and count the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
