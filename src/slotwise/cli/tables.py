"""Claims, hosts and devices, for people."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from itertools import groupby

from msgspec.structs import astuple

from slotwise.cli.output import print_table, say
from slotwise.model.answers import Count, DeviceStatus, HostStatus
from slotwise.model.claims import Assignment, Claim, Replica
from slotwise.model.ranges import ranges
from slotwise.model.requests import Need
from slotwise.model.wording import wanted

_NAMES_SHOWN = 3


def print_claim(claim: Claim, *, state: str | None = None) -> None:
    say(f"Claim {claim.name}: {state}" if state else f"Claim {claim.name}: {claim.state} (uuid {claim.uuid})")
    notes = {
        f"It is number {claim.position} in the queue: {claim.reason}.": claim.position,
        f"Note: {claim.reason}": claim.reason and claim.state not in ("waiting", "blocked"),
        f"It is {claim.lapsed}, but holds its devices until it is released.": claim.lapsed,
        f"Its lease ends at {_time(claim.expires_at)}.": claim.expires_at and not claim.lapsed,
        f"A claim of a higher priority preempts it at {_time(claim.preempt_at)}.": claim.preempt_at
        and not claim.lapsed,
    }
    for note in (note for note, applies in notes.items() if applies):
        say(note)
    for host, why in claim.pending.items():
        say(f"Waiting for {host}: {why}")
    for rule in claim.relaxed:
        say(f"Could not keep the preference: {rule}")
    moving = [
        (f"{own.id} (from {claim.replicas[source].id})", own) for source, own in claim.destinations.items()
    ]
    print_replicas([*((str(own.id), own) for own in claim.replicas), *moving])


def print_replicas(replicas: Iterable[tuple[str, Replica]]) -> None:
    rows = [
        (label, replica.host, first.need, _kind(first), first.numa, first.device, *_units([first, *rest]))
        for label, replica in replicas
        for _, (first, *rest) in groupby(
            replica.assignments, lambda a: (a.need, a.numa, a.device, a.type, a.handle)
        )
    ]
    if rows:
        say()
    print_table(("REPLICA", "HOST", "NEED", "CLASS", "NUMA", "DEVICE", "UNITS", "HANDLE"), rows)


def print_queue(claims: Iterable[Claim]) -> None:
    rows = (
        (
            own.position,
            own.name,
            own.project,
            request.priority,
            wanted(request),
            _time(own.created_at),
            own.reason,
        )
        for own in claims
        if (request := own.request)
    )
    print_table(
        ("TURN", "NAME", "PROJECT", "PRIORITY", "WANTS", "SINCE", "BECAUSE"), rows, "No claim is waiting."
    )


def _time(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}Z" if moment else ""


def print_claims(claims: Iterable[Claim]) -> None:
    def row(claim: Claim) -> tuple[object, ...]:
        held: Counter[str] = Counter()
        for assignment in (own for replica in claim.replicas for own in replica.assignments):
            held[_kind(assignment)] += assignment.amount or 1
        hosts, created = (
            _some(replica.host for replica in claim.replicas),
            f"{claim.created_at:%Y-%m-%d %H:%M}Z",
        )
        return (
            claim.name,
            claim.project,
            claim.lapsed or claim.state + ", moving" * bool(claim.destinations),
            len(claim.replicas),
            hosts,
            _pairs(held.items()),
            created,
        )

    headers = ("NAME", "PROJECT", "STATE", "REPLICAS", "HOSTS", "HOLDS", "CREATED")
    print_table(headers, map(row, claims), "No claims.")


def print_hosts(hosts: Iterable[HostStatus]) -> None:
    rows = ((host.name, _state(host), _counts(host.classes), _labels(host)) for host in hosts)
    print_table(("NAME", "STATE", "FREE/TOTAL", "ATTRIBUTES AND TRAITS"), rows, "No hosts.")


def print_host(host: HostStatus, devices: list[DeviceStatus]) -> None:
    say(f"Host {host.name}  {_labels(host)}".strip())
    if state := _state(host):
        say(f"It is {state}" + (f": {host.cordon}" if host.cordon else "."))
    say()
    counts = ((own.resource_class, own.total, own.free, own.held, own.occupied) for own in host.classes)
    print_table(("CLASS", "TOTAL", "FREE", "HELD", "OCCUPIED"), counts)
    if host.numa:
        say()
        nodes = ((node.id, _counts(node.resources), _pairs(node.attributes.items())) for node in host.numa)
        print_table(("NUMA", "FREE/TOTAL", "ATTRIBUTES"), nodes)
    if zones := [(node.id, *astuple(own)) for node in host.numa for own in node.zone]:
        say()
        print_table(("NUMA", "IN KUBERNETES", "CAPACITY", "ALLOCATABLE", "AVAILABLE"), zones)
    if devices:
        say()
        print_devices(devices)


def print_devices(devices: list[DeviceStatus]) -> None:
    def row(device: DeviceStatus) -> tuple[object, ...]:
        product = device.attributes.get("product") or device.attributes.get("model")
        theirs = (own.label for own in device.resource_claims if own.state == "held")
        holders = _some((*(holder.claim for holder in device.holders), *theirs))
        return device.host, device.id, device.numa, product, device.state, holders, _counts(device.offers)

    headers = ("HOST", "DEVICE", "NUMA", "PRODUCT", "STATE", "CLAIMS", "FREE/TOTAL")
    print_table(headers, map(row, devices), "No devices.")
    if reasons := dict.fromkeys(
        f"{own.host}: {reason}"
        if reason.startswith(("the host", own.id))
        else f"{own.host}: {own.id}: {reason}"
        for own in devices
        for reason in own.reasons
    ):
        say()
    for reason in reasons:
        say(reason)


def _state(host: HostStatus) -> str:
    states = {
        "waiting for Nova": host.waiting,
        "managed": host.managed,
        "silent": host.agent == "silent",
        "cordoned": host.cordon,
        "in Kubernetes": host.allocator == "kubernetes",
    }
    return ", ".join(state for state, holds in states.items() if holds)


def _kind(own: Assignment | Count | Need) -> str:
    return f"{own.resource_class}:{own.type}" if own.type else own.resource_class


def _units(alike: list[Assignment]) -> tuple[object, str | None]:
    first, handle = alike[0], alike[0].handle
    units = first.amount or f"slot{'s' * (len(alike) > 1)} {ranges(own.slot or 0 for own in alike)}"
    if first.missing:
        return units, "missing from its host"
    if handle is None:
        return units, None
    place = handle.address or handle.uuid or handle.location or ",".join(handle.device_nodes)
    return (
        units,
        f"{handle.kind} {place} ({'' if handle.prepared else 'not '}prepared)",
    )


def _counts(counts: Iterable[Count]) -> str:
    return "  ".join(
        f"{_kind(own)} {own.free}/{own.total}" + (f" ({own.occupied} occupied)" if own.occupied else "")
        for own in counts
    )


def _labels(host: HostStatus) -> str:
    return " ".join(filter(None, (_pairs(host.attributes.items()), *host.traits)))


def _pairs(pairs: Iterable[tuple[str, object]]) -> str:
    return " ".join(f"{name}={value}" for name, value in pairs)


def _some(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    more = f" +{len(unique) - _NAMES_SHOWN}" if len(unique) > _NAMES_SHOWN else ""
    return ",".join(unique[:_NAMES_SHOWN]) + more
