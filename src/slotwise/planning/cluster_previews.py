"""Previews a cluster's form: where it would go, what is short, and what is left for each pool."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from slotwise.formats.fields import Field
from slotwise.formats.names import read_name
from slotwise.formats.times import read_duration
from slotwise.ledger.claim_problems import scheduling_problem_for
from slotwise.ledger.claims import NewClaim, diff_batch
from slotwise.ledger.problems import SchedulingProblem, index_for
from slotwise.ledger.terms import placement_term
from slotwise.model.answers import Capacity, PlanAnswer, Shortfall
from slotwise.model.bookings import Term
from slotwise.model.claim_changes import Batch
from slotwise.model.errors import BadInput
from slotwise.model.records.consumers import Consumer
from slotwise.model.requests import Attach, Request, ResourceKey
from slotwise.model.segments import rank_at
from slotwise.planning.cluster_form import (
    ClusterForm,
    ClusterPool,
    batch_of,
    check_names,
    check_unchanged,
    claim_name,
    edited_claims_of,
    need_of,
    request_of,
    rule_key,
    ware_in,
)
from slotwise.planning.plans import solve_plan
from slotwise.scheduler.capacity import capacity
from slotwise.scheduler.demand_building import GangRequest, required_demands
from slotwise.scheduler.gangs_in_turn import IncrementalCapacity
from slotwise.scheduler.quota_headroom import NO_LIMIT, QuotaHeadroom
from slotwise.scheduler.refusals.phrases import count_with_noun
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.fleet import Fleet
from slotwise.state.index.host_index import HostIndex
from slotwise.state.quotas import quota_headroom, reachable_limits
from slotwise.views.fleet_totals import Offering

_MAX_COUNTED = 200  # Counting further would take long on a large fleet, and tell a person nothing.
_COUNT_STEPS = 300_000
_PLAN_STEPS = 3_000_000


class DeviceChoice(NamedTuple):
    """One entry in a pool's menu of devices, with how many could still be had.

    `capacity` is None where nothing is known. `reason` says why none is left.
    """

    ware: Offering
    capacity: Capacity | None
    reason: str | None = None

    @property
    def words(self) -> str:
        if self.reason:
            return f"none left: {self.reason}"
        if self.capacity is None or not self.capacity.fits:
            return "allocatable: unknown"
        is_all = self.capacity.exact and self.capacity.fits < _MAX_COUNTED
        return f"allocatable: {min(self.capacity.fits, _MAX_COUNTED)}{'' if is_all else ' or more'}"


class PoolLoss(NamedTuple):
    """A claim that gives up all but its first `staying` machines. If it `is_replaced`, it gets new ones."""

    claim: Consumer
    staying: int = 0
    is_replaced: bool = False

    @property
    def words(self) -> str:
        if self.staying:
            lost = count_with_noun(len(self.claim.shares) - self.staying, "machine")
            return f"{self.claim.name} gives up its last {lost}."
        fate = "gives up its devices, and gets new ones" if self.is_replaced else "is released"
        return f"{self.claim.name} {fate}."


class ClusterChange(NamedTuple):
    """A form's batch, and the problem that it poses.

    That has one gang for each of the claims in `names`. `staying` has how many replicas each of them keeps.
    """

    batch: Batch
    problem: SchedulingProblem
    names: list[str]
    staying: list[int]
    losses: list[PoolLoss]

    def is_spare(self, gang: int, added: int) -> bool:
        """Return whether the replica at this position, among those that a gang adds, would be a spare."""
        return rank_at(self.batch.claims[self.names[gang]], self.staying[gang] + added) is None


def cluster_change_for(
    fleet: Fleet,
    form: ClusterForm,
    pools: Sequence[ClusterPool],
    edited_claims: Mapping[str, Consumer],
    now: datetime,
) -> ClusterChange:
    batch = batch_of(form, pools, edited_claims)
    edits, released = diff_batch(fleet, form.project, batch, UUID(int=0), now)
    growing = [edit for edit in edits if edit.added_replicas > 0]
    losses = [PoolLoss(claim, is_replaced=claim.name in batch.claims) for claim in released]
    losses += (
        PoolLoss(edit.claim, len(edit.staying))
        for edit in edits
        if len(edit.staying) < len(edit.claim.shares)
    )
    return ClusterChange(
        batch,
        scheduling_problem_for(fleet, form.project, edits, released, now),
        [edit.claim.name for edit in growing],
        [len(edit.staying) for edit in growing],
        losses,
    )


def checked_change(fleet: Fleet, form: ClusterForm, now: datetime) -> ClusterChange:
    """Return what submitting a form would change. Refuse a stale form, or a name that is taken."""
    read_name(Field(form.project or None, "Project"))
    read_name(Field(form.name or None, "Name"))
    check_unchanged(fleet, form)
    check_names(fleet, form)
    return cluster_change_for(fleet, form, form.pools, edited_claims_of(fleet, form), now)


def preview_placement(snapshot: Fleet, growth: ClusterChange) -> PlanAnswer:
    return solve_plan(growth.problem, snapshot.hosts, _PLAN_STEPS)


def describe_shortfall(form: ClusterForm, shortfall: Shortfall) -> str:
    """Say what a pool lacks, and why, in the form's words: replicas are machines, and rules have titles."""
    short = count_with_noun(shortfall.short, "machine")
    why = re.sub(r"(?<= )replica(?=s?[ ,.])", "machine", shortfall.why or "")
    for pool in form.pools:
        if claim_name(form, pool) == shortfall.claim and not pool.fixed:
            request = request_of(pool)
            for rule in (*request.rules, *request.hosts.rules):
                why = why.replace(f"`{rule}`", f"“{pool.rule_titles[rule_key(request, rule)]}”")
    return f"{shortfall.claim} is {'' if shortfall.exact else 'up to '}{short} short. {why}".strip()


def beside_pool(
    fleet: Fleet,
    project: str,
    other_pools: SchedulingProblem,
    pool: ClusterPool,
    claim: Consumer | None,
    now: datetime,
) -> SchedulingProblem:
    """Return the other pools' problem for the term of the whole batch, which lasts until its latest end."""
    if claim is None:
        duration = None
        with suppress(BadInput):  # It is still being typed, and the verdict says so.
            duration = read_duration(Field(pool.duration, ""))
        claim = NewClaim(project, pool.name, Request(duration=duration), "", now).as_waiting
    end = placement_term(fleet, [claim], now).end
    return other_pools._replace(term=Term(end=max(end, other_pools.term.end) if other_pools.gangs else end))


def device_choices(
    snapshot: Fleet,
    project: str,
    pool: ClusterPool,
    other_pools: SchedulingProblem,
    claim: Consumer | None,
    wares: Sequence[Offering],
) -> list[DeviceChoice]:
    """Count how many of each kind of device a pool could have, beside the form's other pools.

    `other_pools` is the form without this pool, so it has the pool's existing `claim` released.
    """
    if_released, if_kept = _OtherPools(snapshot, project, other_pools), None
    held = _units_by_ware(claim) if claim else Counter()
    if claim:  # It can keep units that could not be had again, as on a managed or a cordoned host.
        released = {
            host_name: [holding for holding in holdings if holding.consumer != claim.uuid]
            for host_name, holdings in other_pools.released.items()
        }
        if_kept = _OtherPools(snapshot, project, other_pools._replace(released=released))

    def choice_for(ware: Offering) -> DeviceChoice:
        attach: Attach = "container" if pool.container else "vm"
        gang = GangRequest(
            Request({"it": need_of(ware)}, replicas=_MAX_COUNTED, attach=attach), gang_id=-1, project=project
        )
        after_release = if_released.served_before(gang)
        count = after_release.capacity_for(gang, Budget(_COUNT_STEPS))
        if if_kept and held[ware]:
            after_keeping = if_kept.served_before(gang)
            if after_keeping.served_replicas >= after_release.served_replicas:
                extra = after_keeping.capacity_for(gang, Budget(_COUNT_STEPS))
                count = Capacity(max(count.fits, held[ware] + extra.fits), count.exact and extra.exact)
        if count.fits or not count.exact:
            return DeviceChoice(ware, count)
        return DeviceChoice(
            ware, count, _explain_none_left(if_released.index, gang, if_released.headroom_for(gang))
        )

    menu = []
    for ware in wares:
        try:
            menu.append(choice_for(ware))
        except OutOfBudget:
            menu.append(DeviceChoice(ware, None))
    return menu


class _OtherPools:
    """The hosts and the quota that are left for one pool, once the form's other pools are served."""

    def __init__(self, snapshot: Fleet, project: str, problem: SchedulingProblem) -> None:
        freed = tuple(holding.allocation for holdings in problem.released.values() for holding in holdings)
        self.index, self._headroom = (
            index_for(snapshot.hosts, problem),
            quota_headroom(snapshot, project, [freed], problem.term),
        )
        self._gangs = problem.gangs
        self._served_by_limits: dict[tuple[ResourceKey, ...], IncrementalCapacity] = {}

    def headroom_for(self, gang: GangRequest) -> QuotaHeadroom:
        """Return the limits that this gang and the other pools could exceed."""
        return reachable_limits(self._headroom, [gang.request, *(earlier.request for earlier in self._gangs)])

    def served_before(self, gang: GangRequest) -> IncrementalCapacity:
        """Return the other pools, served under the limits that matter to this gang."""
        headroom = self.headroom_for(gang)
        limits = tuple(headroom)
        if limits not in self._served_by_limits:
            in_turn = IncrementalCapacity(self.index, headroom, _PLAN_STEPS)
            for earlier in self._gangs:
                in_turn.serve(earlier, Budget(_COUNT_STEPS))
            self._served_by_limits[limits] = in_turn
        return self._served_by_limits[limits]


def _units_by_ware(claim: Consumer) -> Counter[Offering]:
    units: Counter[Offering] = Counter()
    for need in claim.request.needs.values() if claim.request else ():
        units[ware_in(need)] += need.count * len(claim.replicas)
    return units


def _explain_none_left(index: HostIndex, gang: GangRequest, headroom: QuotaHeadroom) -> str:
    (demand,) = required_demands(index, [gang])
    if not capacity(index, demand, NO_LIMIT, Budget(_COUNT_STEPS)).fits:
        return f"its devices are in use, {'booked, ' if index.booked_hosts else ''}or out of service"
    if not capacity(index, demand, headroom, Budget(_COUNT_STEPS)).fits:
        return "the project's quota is used up"
    return "the other pools take it all"
