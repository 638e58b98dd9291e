"""Works out why each claim in the queue waits, and does so anew as the fleet changes."""

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain

from msgspec.structs import replace

from slotwise.ledger.problems import SchedulingProblem, index_for
from slotwise.ledger.queue.keep_and_preempt import has_keeping_reason
from slotwise.ledger.queue.turns import problem_in_the_queue
from slotwise.ledger.queue.waiting_draws import DrawsInTurn
from slotwise.model.base import content_key
from slotwise.model.quotas import Quota, format_resource_key
from slotwise.model.reasons import Reason, reason_value
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change
from slotwise.model.standard_names import COMPUTE_DISABLED
from slotwise.scheduler import decisions
from slotwise.scheduler.fit_checks import find_placement
from slotwise.scheduler.placements import ReplicaPlacement
from slotwise.scheduler.refusals.shortfalls import explain_refusal, limits_to_blame
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.fleet import Fleet
from slotwise.state.index.host_index import HostIndex
from slotwise.state.quotas import effective_quota
from slotwise.state.what_ifs import WhatIfs
from slotwise.views.obstacles import device_obstacles

_WHAT_IF_STEPS = 2_000_000
ReasonUpdate = tuple[Consumer, Reason]
"""A claim as it was seen, and its new reason."""


def find_reason_updates(
    snapshot: Fleet, what_ifs: WhatIfs, now: datetime, only: Container[str] | None = None
) -> Iterator[ReasonUpdate]:
    """Yield a new reason for each waiting claim whose reason is stale, among `only` if that is given."""
    reasons_by_problem: dict[str, Reason | None] = {}
    draws_by_reservation: dict[str, DrawsInTurn] = {}
    wanted_reservations = {
        drawn_on for uuid, drawn_on in snapshot.drawing_claims.items() if only is None or uuid in only
    }
    is_first = True
    for claim in snapshot.queue.values():
        reservation = snapshot.reservations.get(claim.lifetime.reservation or "")
        if claim.request and reservation and now < reservation.starts_at:
            if reservation.uuid not in draws_by_reservation and reservation.uuid in wanted_reservations:
                draws_by_reservation[reservation.uuid] = DrawsInTurn(snapshot.hosts, reservation)
            draws = draws_by_reservation.get(reservation.uuid)
            if draws and (draw_reason := draws.reason_for_next(claim.request)) != claim.reason:
                yield claim, draw_reason
        elif claim.request and not _has_reason_from_its_turn(claim) and (only is None or claim.uuid in only):
            problem = problem_in_the_queue(snapshot, claim, claim.request, now, is_first=is_first)
            quota = effective_quota(snapshot, claim.project)
            if (key := content_key(quota, problem)) not in reasons_by_problem:
                reasons_by_problem[key] = _find_reason(snapshot, what_ifs, quota, problem)
            if (reason := reasons_by_problem[key]) and reason != claim.reason:
                yield claim, reason
        is_first &= not claim.queue.kept_units


def store_reasons(fleet: Fleet, updates: Iterable[ReasonUpdate]) -> Change:
    """Store new reasons. A claim that found nothing to keep searches again once its cause has changed."""
    renewed = []
    for seen_claim, reason in updates:
        claim = fleet.consumers.get(seen_claim.uuid)
        if (
            claim
            and claim.state == "waiting"
            and claim.request == seen_claim.request
            and not _has_reason_from_its_turn(claim)
        ):
            is_same_cause = (old_reason := reason_value(claim.reason)) and old_reason.code == reason.code
            chose_at = (
                claim.queue.chose_at if claim.queue.kept_units or claim.queue.room or is_same_cause else None
            )
            renewed.append(replace(claim.with_queue(chose_at=chose_at), reason=reason))
    return Change(progressed=tuple(renewed))


def _has_reason_from_its_turn(claim: Consumer) -> bool:
    """Return whether the reason is about what the claim keeps. Only its turns set and end such a reason."""
    return bool(claim.queue.kept_units) and has_keeping_reason(claim)


def _find_reason(
    snapshot: Fleet, what_ifs: WhatIfs, quota: Quota, problem: SchedulingProblem
) -> Reason | None:
    """Return the cause that is hardest to remove, or None if the claim fits and is about to be granted."""
    index = index_for(snapshot.hosts, problem)
    try:
        if find_placement(index, problem.gangs, problem.headroom, Budget(decisions.THOROUGH_STEPS)):
            return None
        exceeded = limits_to_blame(index, problem.gangs, problem.headroom, Budget(decisions.THOROUGH_STEPS))
    except OutOfBudget:
        return Reason("undecided")
    if problem.reservation and not exceeded:
        alone = DrawsInTurn(snapshot.hosts, problem.reservation).reason_for_next(problem.gangs[0].request)
        return Reason("reservation_in_use") if alone.code == "awaits_reservation" else alone
    # From here on a search that is cut short leaves a plainer reason, which is still true.
    with suppress(OutOfBudget):
        if lasting := _lasting_reason(snapshot, what_ifs, quota, problem):
            return lasting
    if exceeded:
        return Reason("over_quota", resource=format_resource_key(next(iter(exceeded))))
    with suppress(OutOfBudget):
        return _reason_for_lack_of_room(snapshot, what_ifs, problem)
    return Reason("no_room")


def _lasting_reason(
    snapshot: Fleet, what_ifs: WhatIfs, quota: Quota, problem: SchedulingProblem
) -> Reason | None:
    """Return a cause that neither other projects' releases nor repairs would remove, if there is one."""
    ideal_hosts, gangs = what_ifs.suppose(snapshot.hosts, repaired=True, emptied=True), problem.gangs
    if _placements_on(ideal_hosts, problem):
        return None
    if not _placements_on(ideal_hosts, problem._replace(headroom={})):
        refusal = explain_refusal(ideal_hosts, gangs, {}, _WHAT_IF_STEPS, must_be_sure=False)
        return Reason("never_fits", detail=refusal.detail.rstrip("."))
    whole_quota = {resource: quota.limits[format_resource_key(resource)] for resource in problem.headroom}
    if _placements_on(ideal_hosts, problem._replace(headroom=whole_quota)):
        resource, *_ = limits_to_blame(ideal_hosts, gangs, problem.headroom, Budget(_WHAT_IF_STEPS))
        return Reason("over_quota", resource=format_resource_key(resource))
    resource, *_ = limits_to_blame(ideal_hosts, gangs, whole_quota, Budget(_WHAT_IF_STEPS))
    return Reason("quota_too_small", resource=format_resource_key(resource), amount=whole_quota[resource])


def _reason_for_lack_of_room(snapshot: Fleet, what_ifs: WhatIfs, problem: SchedulingProblem) -> Reason:
    """Tell apart units that are kept for another claim, units that are out of service, and a full fleet."""

    def placements_if(*, repaired: bool, emptied: bool) -> list[ReplicaPlacement]:
        return _placements_on(what_ifs.suppose(snapshot.hosts, repaired=repaired, emptied=emptied), problem)

    is_kept_from_it = snapshot.keeper_priorities and not problem.may_use_kept
    if (is_kept_from_it or snapshot.calendar) and placements_if(repaired=False, emptied=False):
        ahead_of_all = problem._replace(may_use_kept=True, outranked=tuple(sorted(snapshot.booked_claims)))
        has_other_bookings = snapshot.reservations or snapshot.windows
        is_booked = has_other_bookings and not _placements_on(
            index_for(snapshot.hosts, ahead_of_all), problem
        )
        return Reason("room_is_booked" if is_booked else "behind_another")
    placements = placements_if(repaired=True, emptied=False)
    if not placements and not placements_if(
        repaired=False, emptied=True
    ):  # Waiting for claims to end would not help.
        placements = placements_if(repaired=True, emptied=True)
    cause = next(_outages(snapshot, placements), None)
    return Reason("out_of_service", cause=cause) if cause else Reason("no_room")


def _placements_on(index: HostIndex, problem: SchedulingProblem) -> list[ReplicaPlacement]:
    return list(chain(*find_placement(index, problem.gangs, problem.headroom, Budget(_WHAT_IF_STEPS)) or ()))


def _outages(snapshot: Fleet, placements: Iterable[ReplicaPlacement]) -> Iterator[Reason]:
    """Yield what keeps the units of these placements out of service now."""
    for placement in placements:
        host, providers = snapshot.hosts[placement.host], {unit.provider for unit in placement.allocations}
        reasons = [
            reason
            for device in host.devices
            if device.provider.uuid in providers
            for reason in device_obstacles(host, device, snapshot.cleanups)
        ]
        if COMPUTE_DISABLED in host.traits:
            reasons.append(Reason("compute_disabled", host.name))
        reasons += (reason for pool in host.pools if pool.provider in providers for reason in pool.withheld)
        yield from (
            reason
            for reason in reasons
            if reason.code not in ("kept", "reserved", "maintenance", "not_for_vm", "iommu_group_in_use")
        )
