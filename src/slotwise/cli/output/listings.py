"""Prints claims, hosts and devices for people, one at a time or in tables."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from msgspec.structs import astuple

from slotwise.cli.output.faults import sickness_lines
from slotwise.cli.output.phrases import (
    abridged_list,
    class_and_type,
    command_for,
    names_by_reason,
)
from slotwise.cli.output.replicas import ReplicaGroup, print_replicas, replica_label
from slotwise.cli.output.terminal import Row, print_line, print_table
from slotwise.cli.times import format_local_time
from slotwise.model.answers import UNIT_STATES, Count, DeviceStatus, HostStatus
from slotwise.model.claims import Claim
from slotwise.model.faults import SickDevice
from slotwise.model.reasons import SICKNESS_CODES, describe_reason
from slotwise.model.summaries import describe_span, shown_states, summarise_request
from slotwise.model.usage import format_labels

_MOST_REASONS_SHOWN = 5
_STATES_ALWAYS_SHOWN = ("free", "held", "occupied")


def print_claim(claim: Claim, *, state: str | None = None, full: bool = False, see_all: str = "") -> None:
    """Print a claim. A large claim is summed up, unless `full`.

    `state` replaces the claim's own state in the heading, and `see_all` the advice to use `show --full`.
    """
    heading = state or f"{', '.join(shown_states(claim.states))} (uuid {claim.uuid})"
    print_line(f"Claim {claim.name}: {heading}")
    if claim.labels:
        print_line(f"Labels: {format_labels(claim.labels)}")
    for note in _claim_notes(claim):
        print_line(note)
    _print_sick_devices(claim, full=full)
    _print_pending_hosts(claim, full=full)
    for rule in claim.relaxed:
        print_line(f"Could not keep the preference: {rule}")
    if claim.span:
        doubt = " (not proved to be the least)" if claim.least_span is False else ""
        print_line(f"Span: {describe_span(claim.span)}{doubt}")
    replicas = [(replica_label(replica), replica) for replica in claim.replicas]
    destinations = [
        (f"{replica.id} (from {claim.replicas[source].id})", replica)
        for source, replica in claim.destinations.items()
    ]
    print_replicas(
        [ReplicaGroup(replicas), ReplicaGroup(destinations, "Also held, as the move's destination")],
        full=full,
        see_all=see_all or f"To list every device, run: {command_for(claim, 'show', '--full')}",
    )


def print_claims(claims: Iterable[Claim], if_empty: str = "No claims.") -> None:
    headers = ("NAME", "PROJECT", "STATE", "REPLICAS", "HOSTS", "HOLDS", "CREATED")
    print_table(headers, map(_claim_row, claims), if_empty)


def print_queue(claims: Iterable[Claim]) -> None:
    headers = ("TURN", "NAME", "PROJECT", "PRIORITY", "WANTS", "SINCE", "STARTS BY", "RESERVATION", "BECAUSE")
    rows = (
        (
            claim.position,
            claim.name,
            claim.project,
            claim.request.priority,
            summarise_request(claim.request),
            format_local_time(claim.created_at),
            claim.starts_by and format_local_time(claim.starts_by),
            claim.request.reservation,
            claim.reason,
        )
        for claim in claims
        if claim.request
    )
    print_table(headers, rows, "No claim is waiting.")


def print_hosts(hosts: Iterable[HostStatus]) -> None:
    rows = (
        (
            host.name,
            ", ".join(filter(None, (_format_host_states(host), *_count_sick_devices(host)))),
            format_counts(host.classes),
            _format_attributes_and_traits(host),
        )
        for host in hosts
    )
    print_table(("NAME", "STATE", "FREE/TOTAL", "ATTRIBUTES AND TRAITS"), rows, "No hosts.")


def print_host(host: HostStatus, devices: list[DeviceStatus]) -> None:
    print_line(f"Host {host.name}  {_format_attributes_and_traits(host)}".strip())
    if states := _format_host_states(host):
        print_line(f"It is {states}: {host.cordon}" if host.cordon else f"It is {states}.")
    print_line()
    _print_class_counts(host)
    if host.numa:
        print_line()
        node_rows = (
            (node.id, format_counts(node.resources), _format_pairs(node.attributes.items()))
            for node in host.numa
        )
        print_table(("NUMA", "FREE/TOTAL", "ATTRIBUTES"), node_rows)
    if zone_rows := [(node.id, *astuple(resource)) for node in host.numa for resource in node.zone]:
        print_line()
        print_table(("NUMA", "IN KUBERNETES", "CAPACITY", "ALLOCATABLE", "AVAILABLE"), zone_rows)
    if devices:
        print_line()
        print_devices(devices)


def print_devices(devices: list[DeviceStatus]) -> None:
    """Print a table of devices, and below it each distinct reason why some cannot be had."""
    headers = ("HOST", "DEVICE", "NUMA", "PRODUCT", "STATE", "CLAIMS", "FREE/TOTAL")
    print_table(headers, map(_device_row, devices), "No devices.")
    lines = [line for device in devices for line in _device_sickness_lines(device)]
    causes = (cause for device in devices for cause in device.causes)
    lines += dict.fromkeys(describe_reason(cause) for cause in causes if cause.code not in SICKNESS_CODES)
    if lines:
        print_line()
    for line in lines:
        print_line(line)


def _device_sickness_lines(device: DeviceStatus) -> Iterator[str]:
    # A member is shown no causes.
    is_missing = any(cause.code == "missing" for cause in device.causes)
    sick = SickDevice(device.host, device.id, is_missing, device.missing_since, device.faults)
    return sickness_lines(sick, with_commands=True)


def _print_sick_devices(claim: Claim, *, full: bool) -> None:
    shown = claim.sick_devices if full else claim.sick_devices[:_MOST_REASONS_SHOWN]
    for sick in shown:
        for line in sickness_lines(sick, with_commands=False):
            print_line(line)
    if hidden_count := len(claim.sick_devices) - len(shown):
        print_line(f"It is on {hidden_count} more, which `{command_for(claim, 'show', '--full')}` lists.")


def _claim_notes(claim: Claim) -> Iterator[str]:
    if claim.position:
        yield f"It is number {claim.position} in the queue: {claim.reason}."
    if claim.starts_by:
        yield f"It starts by {format_local_time(claim.starts_by)}."
    if claim.request and claim.request.reservation:
        yield f"Its reservation is {claim.request.reservation}."
    if claim.reason and claim.state not in ("waiting", "blocked"):
        yield f"Note: {claim.reason}"
    if claim.until:
        yield f"Its end is {format_local_time(claim.until)}."
    if claim.lapsed:
        yield f"It is {claim.lapsed}, but holds its devices until it is released."
        return
    if claim.expires_at:
        yield f"Its lease ends at {format_local_time(claim.expires_at)}."
    if claim.yields_at:
        yield f"Its room is booked from {format_local_time(claim.yields_at)}, and it must then yield."
    if claim.preempt_at and claim.yields_at:
        yield f"It has had its notice, and is preempted at {format_local_time(claim.preempt_at)}."
    elif claim.preempt_at:
        yield f"A claim of a higher priority preempts it at {format_local_time(claim.preempt_at)}."


def _print_pending_hosts(claim: Claim, *, full: bool) -> None:
    """Print which hosts a claim waits for, with a line for each reason rather than for each host."""
    hosts_by_reason = list(names_by_reason(claim.pending).items())
    shown_count = len(hosts_by_reason) if full else _MOST_REASONS_SHOWN
    for reason, hosts in hosts_by_reason[:shown_count]:
        print_line(f"Waiting for {','.join(hosts) if full else abridged_list(hosts)}: {reason}")
    if hidden_count := sum(len(hosts) for _, hosts in hosts_by_reason[shown_count:]):
        print_line(f"Waiting for {hidden_count} more, which `{command_for(claim, 'show', '--full')}` lists.")


def _print_class_counts(host: HostStatus) -> None:
    """Print a host's units by class and state. A rare state gets a column only if some unit is in it."""
    states = [
        state
        for state in UNIT_STATES
        if state in _STATES_ALWAYS_SHOWN or any(getattr(count, state) for count in host.classes)
    ]
    rows = (
        (count.resource_class, count.total, *(getattr(count, state) for state in states))
        for count in host.classes
    )
    print_table(("CLASS", "TOTAL", *map(str.upper, states)), rows)


def _claim_row(claim: Claim) -> Row:
    replicas = (*claim.replicas, *claim.destinations.values())
    held_amounts: Counter[str] = Counter()
    for replica in replicas:
        for assignment in replica.assignments:
            held_amounts[class_and_type(assignment)] += assignment.amount or 1
    return (
        claim.name,
        claim.project,
        ", ".join(shown_states(claim.states)),
        len(claim.replicas),
        abridged_list(replica.host for replica in replicas),
        _format_pairs(held_amounts.items()),
        f"{claim.created_at:%Y-%m-%d %H:%M}Z",
    )


def _device_row(device: DeviceStatus) -> Row:
    holders = [holder.claim for holder in device.holders]
    holders += (claim.label for claim in device.resource_claims if claim.state == "held")
    return (
        device.host,
        device.id,
        device.numa,
        device.attributes.get("product") or device.attributes.get("model"),
        ", ".join(shown_states(device.states)),
        abridged_list(holders),
        format_counts((*device.offers, *device.withdrawn)),
    )


def _describe_window(host: HostStatus) -> str:
    if not (host.closed_from and host.closed_until):
        return ""
    if host.closed_from > datetime.now(UTC):
        return f"closing at {format_local_time(host.closed_from)}"
    return f"closed until {format_local_time(host.closed_until)}"


def _format_host_states(host: HostStatus) -> str:
    applies_by_state = {
        "waiting for Nova": host.waiting,
        "managed": host.managed,
        "silent": host.agent == "silent",
        f"dedicated to {' and '.join(host.dedicated_to)}": host.dedicated_to,
        "cordoned": host.cordon,
        _describe_window(host): host.closed_from,
        f"booked from {host.booked_from and format_local_time(host.booked_from)}": host.booked_from,
        "in Kubernetes": host.allocator == "kubernetes",
    }
    return ", ".join(state for state, applies in applies_by_state.items() if applies)


def _count_sick_devices(host: HostStatus) -> list[str]:
    ids_by_state = {"missing": host.missing_devices, "unhealthy": host.unhealthy_devices}
    return [f"{len(ids)} {state}" for state, ids in ids_by_state.items() if ids]


def format_counts(counts: Iterable[Count]) -> str:
    """Return the free and total units of each class, such as `PGPU 6/8 (1 occupied)  VCPU 48/64`."""
    phrases = []
    for count in counts:
        occupied = f" ({count.occupied} occupied)" if count.occupied else ""
        phrases.append(f"{class_and_type(count)} {count.free}/{count.total}{occupied}")
    return "  ".join(phrases)


def _format_attributes_and_traits(host: HostStatus) -> str:
    return " ".join(filter(None, (_format_pairs(host.attributes.items()), *host.traits)))


def _format_pairs(pairs: Iterable[tuple[str, object]]) -> str:
    return " ".join(f"{name}={value}" for name, value in pairs)
