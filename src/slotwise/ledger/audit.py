"""Checks what must be true of any ledger, working it out again from the records alone."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from slotwise.model.answers import Verdict
from slotwise.model.dangling_references import find_dangling_references
from slotwise.model.iommu import GroupUser
from slotwise.model.records.allocations import is_right_amount
from slotwise.model.records.consumers import Cell, Consumer, cells_of
from slotwise.model.records.registry import RECORD_KINDS, Change
from slotwise.model.requests import Request, variants_of
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState

_MAX_FAULTS = 100
_COMPARED_WITH_MEMORY = (*(kind.name for kind in RECORD_KINDS), "generations", "usage")


def audit_ledger(revision: int, stored: Change, cell_rows: set[Cell], memory: Fleet | None = None) -> Verdict:
    """Audit the stored records. `memory` is a server's copy at the same revision, to compare with them."""
    faults, fleet = list(islice(find_dangling_references(stored), _MAX_FAULTS)), Fleet()
    if not faults:
        fleet.apply(stored)
        all_faults = chain(
            *map(_double_allocations, fleet.hosts.walk(fleet.hosts.all_hosts)),
            *map(_unmet_request, fleet.consumers.values()),
            _cell_row_mismatches(set(cells_of(fleet.consumers.values())), cell_rows),
            _memory_differences(fleet, memory) if memory else (),
        )
        faults = list(islice(all_faults, _MAX_FAULTS))
    return Verdict(revision, len(fleet.host_names), len(stored.consumers), tuple(faults))


def _double_allocations(host: HostState) -> Iterator[str]:
    threads = Counter(thread for holding in host.pool_holdings for thread in holding.allocation.cpus)
    yield from (f"CPU {cpu} on {host.name} is held twice" for cpu, holders in threads.items() if holders > 1)
    users_by_group: dict[str, set[GroupUser]] = {}
    for device in host.devices:
        held = [
            (holding, footprint)
            for holding in device.holdings
            if (footprint := holding.allocation.footprint) and not footprint.nominal
        ]
        device_name = f"{device.provider.device} on {host.name}"
        if len({footprint.mode for _, footprint in held}) > 1:
            yield f"{device_name} is in several modes"
        elif max(Counter(cell for _, footprint in held for cell in footprint.cells).values(), default=0) > 1:
            yield f"part of {device_name} is held twice"
        for holding, footprint in held:
            for group in () if holding.given_up else footprint.groups:
                users_by_group.setdefault(group, set()).add(
                    GroupUser(holding.consumer, footprint.takes_group)
                )
    yield from (
        f"IOMMU group {group} on {host.name} went to a VM, and is shared"
        for group, group_users in users_by_group.items()
        if any(user.has_rival_among(group_users) for user in group_users if user.takes_group)
    )


def _cell_row_mismatches(held: set[Cell], rows: set[Cell]) -> Iterator[str]:
    """Yield a fault wherever the rows by which the database forbids double allocation differ from claims."""
    for cells, fault in (
        (held - rows, "is held, but has no row"),
        (rows - held, "has a row that no claim holds"),
    ):
        yield from (f"cell {cell.cell} of provider {cell.device} {fault}" for cell in sorted(cells))


def _unmet_request(claim: Consumer) -> Iterator[str]:
    """Yield a fault if a granted claim does not hold the amounts that its request asks for."""
    if not claim.request or (not claim.shares and claim.state in ("waiting", "failed")):
        return
    variants = variants_of(claim.request)
    held_amounts = [
        sum((Counter({unit.need: unit.amount}) for unit in share), Counter[str]()) for share in claim.shares
    ]
    has_right_amounts = all(any(_meets(amounts, variant) for variant in variants) for amounts in held_amounts)
    if len(claim.replicas) != claim.request.replicas or not has_right_amounts:
        yield f"claim {claim.name} of project {claim.project} does not hold what it asked for"


def _meets(amounts: Counter[str], variant: Request) -> bool:
    return amounts.keys() == variant.needs.keys() and all(
        is_right_amount(need.resource_class, need.count, amounts[name])
        for name, need in variant.needs.items()
    )


def _memory_differences(stored: Fleet, memory: Fleet) -> Iterator[str]:
    for kind in _COMPARED_WITH_MEMORY:
        in_database, in_memory = getattr(stored, kind), getattr(memory, kind)
        for key in in_database.keys() | in_memory.keys():
            if in_database.get(key, ...) != in_memory.get(key, ...):
                yield f"memory differs from the database in {kind}, at {key}"
    for host in stored.hosts.walk(stored.hosts.all_hosts):
        if (host_in_memory := memory.hosts.get(host.name)) and _free_capacity(host) != _free_capacity(
            host_in_memory
        ):
            yield f"what memory has free on {host.name} is not what its records give"


def _free_capacity(host: HostState) -> object:
    return (
        [pool.free for pool in host.pools],
        [device.open_starts for device in host.devices],
        host.iommu.taken,
    )
