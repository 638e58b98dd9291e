"""Finds claims that cannot leave a cordoned host, and lapsed claims that hold what the queue waits for."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from slotwise.ledger.moves import why_immovable
from slotwise.ledger.scheduling import find_grants
from slotwise.model.errors import BadInput, Refused
from slotwise.model.reasons import reason_value
from slotwise.model.records.allocations import Allocation
from slotwise.model.records.consumers import Consumer
from slotwise.planning.drains import plan_drain
from slotwise.planning.plans import plan_problem
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState

_MAX_DRAINED_CLAIMS = 100
_MAX_PLANNED_CLAIMS = 20
_STEPS_PER_CLAIM = 100_000


class StuckClaims(NamedTuple):
    """The claims for which no other place was found, by their cordoned host, and the hosts not looked at."""

    by_host: dict[str, list[Consumer]]
    unchecked_hosts: list[str]


def find_stuck_claims(snapshot: Fleet, hosts: Iterable[HostState]) -> StuckClaims:
    """Plan to drain some cordoned hosts, all together. This alters `snapshot`."""
    checked_hosts: set[str] = set()
    unchecked_hosts: list[str] = []
    claims: dict[tuple[str, str], Consumer] = {}
    for host in hosts:
        tenants = [snapshot.consumers[holding.consumer] for holding in host.holdings if not holding.given_up]
        if len(claims) < _MAX_DRAINED_CLAIMS:
            checked_hosts.add(host.name)
            claims |= {(claim.project, claim.name): claim for claim in tenants}
        elif tenants:
            unchecked_hosts.append(host.name)
    by_host: dict[str, list[Consumer]] = {}
    for relocation in plan_drain(snapshot, checked_hosts) if claims else ():
        claim = claims[relocation.project, relocation.claim]
        # No place was sought for one that is moving, lapsed or still being prepared.
        if not relocation.to and not (claim.request and why_immovable(claim)):
            for name in checked_hosts.intersection(
                snapshot.host_name(allocation.provider) for allocation in claim.allocations
            ):
                by_host.setdefault(name, []).append(claim)
    return StuckClaims(by_host, unchecked_hosts)


def find_lapsed_blockers(snapshot: Fleet) -> Iterator[tuple[Consumer, Consumer]]:
    """Yield each waiting claim with each lapsed claim that is in its way.

    That one holds units that are kept for it, or units or quota that it would get if all lapsed claims were
    released. Only the head of the queue is looked at.
    """
    lapsed = [claim for claim in snapshot.consumers.values() if claim.lifetime.lapsed and claim.shares]
    for waiting in islice(snapshot.queue.values(), _MAX_PLANNED_CLAIMS if lapsed else 0):
        obtainable = _units_without(snapshot, waiting, lapsed)
        wanted = _sources([*waiting.queue.kept_units, *obtainable])
        reason = reason_value(waiting.reason)
        lacks_quota = reason is not None and reason.code == "over_quota"
        classes = {allocation.resource_class for allocation in obtainable} if lacks_quota else set()
        for claim in lapsed:
            takes_quota = claim.project == waiting.project and any(
                allocation.resource_class in classes for allocation in claim.allocations
            )
            if takes_quota or not wanted.isdisjoint(_sources(claim.allocations)):
                yield waiting, claim


def _units_without(snapshot: Fleet, waiting: Consumer, lapsed: list[Consumer]) -> list[Allocation]:
    """Return what a waiting claim would get if the lapsed claims were released, if that is found quickly."""
    if waiting.request:
        lapsed_in_project = [claim for claim in lapsed if claim.project == waiting.project]
        with suppress(BadInput, Refused):
            problem = plan_problem(snapshot, waiting.project, [waiting.request], lapsed_in_project)._replace(
                released=snapshot.holdings_by_host(lapsed), may_use_kept=True, may_borrow=False
            )
            (grant,) = find_grants(snapshot.hosts, problem, _STEPS_PER_CLAIM)
            return [allocation for placement in grant.placements for allocation in placement.allocations]
    return []


def _sources(allocations: Iterable[Allocation]) -> set[tuple[str, str | None]]:
    """Return the devices and the pools of some allocations. The classes of one device compete for it."""
    return {(unit.provider, None if unit.footprint else unit.resource_class) for unit in allocations}
