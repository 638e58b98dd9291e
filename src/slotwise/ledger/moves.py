"""Moves replicas. A claim holds source and destination until it confirms or reverts the move."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.ledger.addresses import why_no_spare_address, with_addresses_for_move
from slotwise.ledger.claim_edits import replica_ids_after
from slotwise.ledger.claim_problems import rails_of, without_relaxed_rules
from slotwise.ledger.claims import changeable_request, positions_of
from slotwise.ledger.derived_changes import next_generations
from slotwise.ledger.hosts import find_host
from slotwise.ledger.problems import SchedulingProblem
from slotwise.ledger.scheduling import Solve, outranks_the_queue
from slotwise.ledger.terms import outranked_bookings, placement_term
from slotwise.model import limits
from slotwise.model.base import content_key
from slotwise.model.claim_changes import Move
from slotwise.model.errors import BadInput, NoFit, NotReady, OverQuota, Refused
from slotwise.model.quotas import parse_resource_key
from slotwise.model.reasons import describe_reason
from slotwise.model.records.allocations import (
    Allocation,
    Footprint,
    ReplicaAllocations,
    is_right_amount,
    mode_of,
)
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, by_uuid
from slotwise.model.requests import Need, Request, Rule, split_need
from slotwise.model.segments import replica_step, segment_at
from slotwise.scheduler.decisions import Grant
from slotwise.scheduler.demand_building import GangRequest
from slotwise.state.device import Holding
from slotwise.state.fleet import Fleet
from slotwise.state.index.host_index import HostIndex
from slotwise.state.quotas import effective_quota, headroom_for_move


class MoveGroup(NamedTuple):
    """The positions of replicas that hold the same kinds of unit, and the gang that asks for their like."""

    gang: GangRequest
    positions: list[int]


def start(fleet: Fleet, claim: Consumer, move: Move, solve: Solve, *, by_admin: bool = False) -> Change:
    """Grant destinations for a claim's replicas, beside the units that they hold now."""
    replica_count = len(claim.replicas)
    positions = positions_of(claim, move.replica_ids) or list(range(replica_count))
    destinations = {fleet.host_name(share[0].provider) for share in claim.shares[replica_count:]}
    if claim.moving and sorted(claim.moving) == positions and (not move.to or destinations <= set(move.to)):
        return Change()  # The same move was sent again.
    if refusal := why_immovable(claim):
        raise refusal
    host_names = [find_host(fleet, name).name for name in move.to]
    avoided = _avoided_holdings(fleet.hosts, move)
    return hold_destinations(fleet, claim, positions, host_names, solve, by_admin=by_admin, avoided=avoided)


def hold_destinations(
    fleet: Fleet,
    claim: Consumer,
    positions: Sequence[int],
    destinations: Sequence[str] | None,
    solve: Solve,
    *,
    by_admin: bool,
    avoided: dict[str, list[Holding]] | None = None,
) -> Change:
    """Start to move the replicas at some positions. `destinations` are as `gangs_to_move` takes them.

    One move may take a project over its quota, so that it can move when it has used it all. An admin's move
    may take what is kept for the queue, so that a host can always be emptied.
    """
    _require_no_other_move(fleet, claim)
    groups = gangs_to_move(fleet, claim, positions, destinations)
    problem = SchedulingProblem(
        tuple(group.gang for group in groups),
        headroom_for_move(fleet, claim.project, [claim.shares[position] for position in positions]),
        may_use_kept=outranks_the_queue(fleet, claim.priority),
        avoided=avoided or {},
        may_borrow=by_admin and bool(fleet.keeper_priorities),
        term=placement_term(fleet, [claim], None),
        outranked=outranked_bookings(fleet, limits.PRIORITY + 1 if by_admin else claim.priority),
    )
    grants = _within_its_reservation(fleet, claim, problem, solve) or solve(fleet, problem)
    new_shares = [placement.allocations for grant in grants for placement in grant.placements]
    moving_claim = replace(
        claim,
        shares=(*claim.shares, *new_shares),
        ids=replica_ids_after(claim, range(len(claim.shares)), len(new_shares)),
        moving=tuple(position for group in groups for position in group.positions),
        relaxed=claim.relaxed + grants[0].relaxed_rules,
        preparation=replace(claim.preparation, established=len(claim.shares)),
        generation=claim.generation + 1,
    )
    return Change(
        consumers=by_uuid([with_addresses_for_move(fleet, claim, moving_claim)]),
        generations=next_generations(fleet, (unit.provider for share in new_shares for unit in share)),
    )


def _within_its_reservation(
    fleet: Fleet, claim: Consumer, problem: SchedulingProblem, solve: Solve
) -> list[Grant] | None:
    """Find destinations in the reservation that a claim draws on, which may have been given new room."""
    if reservation := fleet.reservations.get(claim.lifetime.reservation or ""):
        with suppress(NoFit, OverQuota):
            return solve(fleet, problem._replace(reservation=reservation, may_use_kept=True))
    return None


def why_immovable(claim: Consumer) -> Refused | None:
    """Return the refusal that any move of this claim would meet, wherever to, or None."""
    try:
        changeable_request(claim)
    except Refused as refusal:
        return refusal
    if claim.preparation.deadline or not claim.shares:
        return NotReady(f"Claim {claim.name!r} is still {claim.state}. Wait for it, and then move it.")
    return why_no_spare_address(claim)


def finish(claim: Consumer, *, confirm: bool) -> Change:
    """End a move. If it is confirmed, the claim keeps the destinations, and otherwise the sources."""
    if not claim.moving:
        cause = f": {describe_reason(claim.reason)}" if claim.reason else ""
        raise Refused(f"Claim {claim.name!r} is not moving{cause}. `slotwise show` says where it is.")
    if confirm and claim.preparation.deadline:
        raise NotReady(
            f"The destination of {claim.name!r} is not prepared yet. Wait for it, or revert the move."
        )
    return Change(consumers=by_uuid([claim.after_move(confirmed=confirm)]))


def gangs_to_move(
    fleet: Fleet,
    claim: Consumer,
    positions: Sequence[int],
    destinations: Sequence[str] | None,
    gang_id: int = 0,
) -> list[MoveGroup]:
    """Return what to ask the scheduler for, in order to move the replicas at these positions.

    If `destinations` is empty they may go to any host but those that they leave. If it is None, any will do.
    """
    host_names, moving = [fleet.host_name(share[0].provider) for share in claim.replicas], set(positions)
    request = without_relaxed_rules(claim, claim.request) if claim.request else Request()
    avoided_hosts: tuple[str, ...] = ()
    if destinations:
        where = request.hosts.where | {"host": tuple(destinations)}
        request = replace(request, hosts=replace(request.hosts, where=where))
    elif destinations is not None:
        avoided_hosts = tuple(sorted({host_names[position] for position in moving}))
    staying = [position for position in range(len(host_names)) if position not in moving]
    existing_hosts = tuple(host_names[position] for position in staying)
    rails = rails_of(fleet, claim, staying)
    requests = {position: _request_for_same_units(request, claim.shares[position]) for position in positions}
    return [
        MoveGroup(
            GangRequest(
                replace(requests[group[0]], replicas=len(group)),
                gang_id,
                existing_hosts,
                avoided_hosts,
                claim.name,
                (*staying, group[0]),
                rails,
                claim.project,
            ),
            group,
        )
        for group in _alike_positions(requests, request.hosts.rules)
    ]


def _alike_positions(requests: dict[int, Request], host_rules: Sequence[Rule]) -> Iterator[list[int]]:
    """Group the positions that have equal requests.

    A group has whole segments in a row, or lies within one.
    """
    step = replica_step(host_rules)
    by_request: dict[str, list[int]] = {}
    for position, request in requests.items():
        by_request.setdefault(content_key(request), []).append(position)
    for alike in by_request.values():
        if alike[-1] - alike[0] + 1 == len(alike) and alike[0] % step == len(alike) % step == 0:
            yield alike
        else:
            by_segment = groupby(alike, lambda position: [segment_at(rule, position) for rule in host_rules])
            yield from (list(in_segment) for _, in_segment in by_segment)


def _avoided_holdings(index: HostIndex, move: Move) -> dict[str, list[Holding]]:
    """Return holdings that belong to nobody, and block the cells that a move must avoid, by host.

    Where a whole device is to be avoided, the holding is in a mode that no offer has, which closes it.
    """
    holdings: dict[str, list[Holding]] = {}
    unknown_devices = set(move.avoid)
    for host_name in set(move.to):
        for device in index[host_name].devices:
            device_id = device.provider.device or ""
            if (cells := move.avoid.get(device_id)) is None:
                continue
            unknown_devices -= {device.provider.device}
            mode = next((mode_of(offer) for offer in device.offers if offer.starts and cells), "avoided")
            blocker = Allocation("", device.provider.uuid, "", 0, footprint=Footprint(mode, cells or (0,)))
            holdings.setdefault(host_name, []).append(Holding("", blocker))
    if unknown_devices:
        device_id = min(unknown_devices)
        raise BadInput(f"There is no device {device_id!r} to avoid there. `slotwise devices` lists them.")
    return holdings


def _request_for_same_units(request: Request, share: ReplicaAllocations) -> Request:
    """Narrow a request to what one replica holds. A running workload needs the same alternative and types."""
    allocations_by_need: dict[str, list[Allocation]] = {}
    for allocation in share:
        allocations_by_need.setdefault(allocation.need, []).append(allocation)
    for need_name, allocations in allocations_by_need.items():
        amounts_by_type: Counter[str | None] = Counter()
        for allocation in allocations:
            amounts_by_type[allocation.type] += allocation.amount
        need = _choice_that_was_met(
            request.needs.get(need_name), allocations[0].resource_class, amounts_by_type
        )
        is_mixed = len(amounts_by_type) > 1  # Then a part with no type must not match the typed units.
        if is_mixed and any(rule.aligned and rule.needs == (need_name,) for rule in request.hosts.rules):
            continue  # It is split by its rails instead.
        parts = [
            replace(need, type=(unit_type or "") if is_mixed else unit_type, count=count, otherwise=())
            for unit_type, count in amounts_by_type.items()
        ]
        request = split_need(request, need_name, parts)
    return request


def _choice_that_was_met(
    need: Need | None, resource_class: str, amounts_by_type: Counter[str | None]
) -> Need:
    """Return the need or the alternative that these units match, or else a plain need for so many."""
    count = amounts_by_type.total()
    for choice in sorted((need, *need.otherwise) if need else (), key=lambda choice: -choice.count):
        has_its_type = choice.type is None or {choice.type} == amounts_by_type.keys()
        has_its_amount = is_right_amount(resource_class, choice.count, count)
        if choice.resource_class == resource_class and has_its_amount and has_its_type:
            return choice
    return Need(resource_class, count)


def _require_no_other_move(fleet: Fleet, claim: Consumer) -> None:
    """Refuse a second move in a project that is over its quota, which could otherwise hold twice that."""
    quota = effective_quota(fleet, claim.project)
    if any(
        fleet.usage[claim.project][parse_resource_key(key)] > limit for key, limit in quota.limits.items()
    ):
        project_claims = (
            fleet.claims[key] for key in fleet.claims.irange((claim.project, ""), (f"{claim.project}\0", ""))
        )
        if mover := next((sibling for sibling in project_claims if sibling.moving), None):
            raise OverQuota(
                f"The project is over its quota while {mover.name!r} moves. Confirm or revert that first."
            )
