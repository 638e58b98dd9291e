"""Finds where the claims on hosts or devices that are being emptied could go."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from slotwise.ledger.moves import gangs_to_move, why_immovable
from slotwise.ledger.problems import SchedulingProblem
from slotwise.ledger.scheduling import find_grants
from slotwise.ledger.terms import placement_term
from slotwise.model import limits
from slotwise.model.claim_changes import Relocation
from slotwise.model.errors import Refused, Undecided
from slotwise.model.records.allocations import ReplicaAllocations
from slotwise.model.records.consumers import Consumer, usage_of
from slotwise.model.requests import ResourceKey
from slotwise.scheduler.placements import ReplicaPlacement, occupy, quota_usage
from slotwise.scheduler.quota_headroom import exceeded_limits
from slotwise.solver.budget import Budget
from slotwise.state.fleet import Fleet
from slotwise.state.index.host_index import HostIndex
from slotwise.state.quotas import headroom_for_move

_STEPS = 4_000_000  # This is for placing all together, and again for placing them in turn.
_MIN_STEPS_PER_CLAIM = 200_000


class Evacuee(NamedTuple):
    """A claim, and the positions of those of its replicas that must leave."""

    claim: Consumer
    positions: list[int]

    @property
    def sources(self) -> list[ReplicaAllocations]:
        return [self.claim.shares[position] for position in self.positions]


def plan_drain(snapshot: Fleet, hosts: Collection[str], provider: str | None = None) -> list[Relocation]:
    """Say where the replicas on cordoned hosts, or on one provider of them, could all go at once.

    If they do not all fit, as many as possible are placed in turn. This alters `snapshot`, which must be a
    copy.
    """
    movable, stuck = [], []
    # Only an admin drains, whose moves outrank the queue.
    may_borrow = bool(snapshot.keeper_priorities or snapshot.booked_claims)
    for evacuee in _find_evacuees(snapshot, frozenset(hosts), provider):
        # A claim with no request is Nova's guest, which Nova can move.
        if evacuee.claim.request and (refusal := why_immovable(evacuee.claim)):
            stuck.append(_without_destination(evacuee, refusal.detail))
        else:
            movable.append(evacuee)
    # The largest are the hardest to place, so they choose first.
    movable.sort(key=lambda evacuee: -sum(len(unit.slots) for unit in evacuee.claim.allocations))
    with suppress(Refused):
        planned = relocate_together(snapshot, snapshot.hosts, movable, may_borrow=may_borrow)
        return [relocation for relocation, _ in planned] + stuck
    placed: list[Relocation] = []
    steps = max(_STEPS // len(movable), _MIN_STEPS_PER_CLAIM)
    for evacuee in movable:
        try:
            ((relocation, placements),) = relocate_together(
                snapshot, snapshot.hosts, [evacuee], steps, may_borrow=may_borrow
            )
        except Refused as error:
            preface = "This is beside the moves that were found. " if placed else ""
            stuck.append(_without_destination(evacuee, preface + error.detail))
        else:
            occupy(snapshot.hosts, placements, Budget.unlimited())
            project = evacuee.claim.project
            usage = snapshot.usage[project] = snapshot.usage[project].copy()
            usage.update(quota_usage(snapshot.hosts, placements))
            usage.subtract(usage_of(evacuee.sources, snapshot.providers))
            placed.append(relocation)
    return placed + stuck


def relocate_together(
    fleet: Fleet,
    index: HostIndex,
    evacuees: Sequence[Evacuee],
    steps: int = _STEPS,
    *,
    may_borrow: bool = False,
) -> list[tuple[Relocation, list[ReplicaPlacement]]]:
    """Place all the evacuees together on any hosts of `index`, or raise `Refused`."""
    groups_by_claim = [
        gangs_to_move(fleet, claim, positions, None, gang_id)
        for gang_id, (claim, positions) in enumerate(evacuees)
    ]
    gangs = tuple(group.gang for groups in groups_by_claim for group in groups)
    if len(gangs) > limits.REQUESTS_IN_A_PLAN:
        raise Undecided("They are too many to place together.")
    sources_by_project: dict[str, list[ReplicaAllocations]] = {}
    for evacuee in evacuees:
        sources_by_project.setdefault(evacuee.claim.project, []).extend(evacuee.sources)
    headroom_by_project = {
        project: headroom_for_move(fleet, project, sources) for project, sources in sources_by_project.items()
    }
    # One search can obey only one project's quota, so those of several are checked afterwards.
    headroom = next(iter(headroom_by_project.values())) if len(headroom_by_project) == 1 else {}
    term, outranked = (
        placement_term(fleet, [claim for claim, _ in evacuees], None),
        tuple(sorted(fleet.booked_claims)),
    )
    problem = SchedulingProblem(
        gangs, headroom, may_borrow=may_borrow, term=term, outranked=outranked if may_borrow else ()
    )
    grants = iter(find_grants(index, problem, steps))
    usage_by_project = {project: Counter[ResourceKey]() for project in headroom_by_project}
    planned = []
    for (claim, _), groups in zip(evacuees, groups_by_claim, strict=True):
        placements = [placement for _ in groups for placement in next(grants).placements]
        replica_ids = tuple(claim.share_ids[position] for group in groups for position in group.positions)
        destinations = tuple(placement.host for placement in placements)
        planned.append((Relocation(claim.project, claim.name, replica_ids, destinations), placements))
        usage_by_project[claim.project] += quota_usage(index, placements)
        if exceeded_limits(usage_by_project[claim.project], headroom_by_project[claim.project]):
            raise Undecided("Their projects' quotas keep them from being placed together.")
    return planned


def _find_evacuees(fleet: Fleet, hosts: frozenset[str], provider: str | None) -> list[Evacuee]:
    def must_leave(uuid: str) -> bool:
        return provider in (None, uuid) and fleet.host_name(uuid) in hosts

    uuids = dict.fromkeys(
        holding.consumer
        for name in sorted(hosts)
        for holding in fleet.hosts[name].holdings
        if not holding.given_up and must_leave(holding.allocation.provider)
    )
    evacuees = []
    for claim in (fleet.consumers[uuid] for uuid in uuids):
        positions = [
            position
            for position, share in enumerate(claim.shares)
            if any(must_leave(allocation.provider) for allocation in share)
        ]
        evacuees.append(Evacuee(claim, positions))
    return evacuees


def _without_destination(evacuee: Evacuee, reason: str) -> Relocation:
    claim = evacuee.claim
    replica_ids = tuple(claim.share_ids[position] for position in evacuee.positions)
    return Relocation(claim.project, claim.name, replica_ids, reason=reason)
