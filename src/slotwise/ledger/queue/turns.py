"""Gives each waiting claim its turn.

Later claims may pass the first, but get nothing that it keeps. `plan_turns` may take long, so it runs outside
the write lock, on a snapshot of the fleet. `take_turn` then checks each turn under the lock.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.ledger.claim_edits import apply_edits
from slotwise.ledger.claim_problems import ClaimEdit, scheduling_problem_for
from slotwise.ledger.problems import SchedulingProblem, index_for
from slotwise.ledger.queue.backfill import (
    StartPlanner,
    booked_behind,
    displaced_by,
    has_lost_its_room,
)
from slotwise.ledger.queue.keep_and_preempt import (
    PREEMPTING,
    KeepChoice,
    KeepPlanner,
    after_failed_search,
    is_due,
    keeping_nothing,
)
from slotwise.ledger.rooms import why_unavailable
from slotwise.ledger.scheduling import Proposal, make_solve, propose
from slotwise.ledger.terms import end_if_granted
from slotwise.model.base import content_key
from slotwise.model.bookings import FOREVER
from slotwise.model.errors import Refused, Undecided
from slotwise.model.records.consumers import Consumer, usage_of
from slotwise.model.records.registry import Change
from slotwise.model.requests import Request
from slotwise.scheduler import decisions
from slotwise.scheduler.fit_checks import find_placement
from slotwise.scheduler.placements import occupy
from slotwise.scheduler.refusals.shortfalls import limits_always_exceeded
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.fleet import Fleet

_MAX_GRANTS_PER_PASS = 64
_STEPS_FOR_A_TURN = 100
# So many later claims of a project search for victims in every pass. The rest search only when due.
_EAGER_SEARCHES_PER_PROJECT = 2


class Turn(NamedTuple):
    """What a pass decided for a `claim`, as that claim was then.

    It has either a `proposal` to grant the claim, or an `updated_claim` and the `victims` that it
    preempts. With neither, its search was cut short below `THOROUGH_STEPS`, and nothing is decided.
    """

    claim: Consumer
    proposal: Proposal | None = None
    updated_claim: Consumer | None = None
    victims: tuple[str, ...] = ()
    outranked: tuple[str, ...] = ()
    """The waiting claims that lose their booked room, if it is where this one keeps or books."""


def thorough_budget(_: Consumer) -> Budget:
    return Budget(decisions.THOROUGH_STEPS)


def plan_turns(
    snapshot: Fleet, now: datetime, budget_for: Callable[[Consumer], Budget | None] = thorough_budget
) -> Iterator[Turn]:
    """Go through the queue once, and yield the turns that change something or are undecided.

    A claim that is given no budget is passed over, and keeps what it has.
    """
    queue_pass = _QueuePass(snapshot, now)
    for claim in list(snapshot.queue.values()):
        if not claim.request or claim.lifetime.is_past_its_end(now):
            continue
        budget = budget_for(claim)
        turn = queue_pass.decide(claim, claim.request, budget) if budget else Turn(claim, updated_claim=claim)
        if turn is None:
            return
        if turn.updated_claim != claim:
            yield turn
        claim_after = turn.updated_claim or claim
        kept_after = () if turn.proposal else claim_after.queue.kept_units
        queue_pass.grants += turn.proposal is not None
        has_rebooked = claim.queue.room != (None if turn.proposal else claim_after.queue.room)
        if queue_pass.grants == _MAX_GRANTS_PER_PASS or claim.queue.kept_units != kept_after or has_rebooked:
            return  # Those behind it must see what it now keeps or has booked.
        if claim_after.queue.kept_units:
            queue_pass.has_passed_a_keeper = True
            queue_pass.has_passed_a_preemptor |= claim_after.reason == PREEMPTING


class _QueuePass:
    """What one pass has learnt from the claims so far. A claim is first if none before it keeps units."""

    def __init__(self, snapshot: Fleet, now: datetime) -> None:
        self.has_passed_a_keeper = self.has_passed_a_preemptor = False
        self.grants, self._has_granted_an_end = 0, False
        self._snapshot, self._now, self._start_planner = snapshot, now, StartPlanner(snapshot, now)
        self._refused_problems: set[str] = set()
        self._victim_searches_by_project = Counter[str]()

    def decide(self, claim: Consumer, request: Request, budget: Budget) -> Turn | None:
        """Return a claim's turn, or None if that must wait for the next pass."""
        is_thorough = budget.steps_left >= decisions.THOROUGH_STEPS
        try:
            return self._grant_or_keep(claim, request, budget)
        except OutOfBudget:
            if not is_thorough:
                return Turn(claim)
            is_first = not self.has_passed_a_keeper
            return Turn(claim, updated_claim=after_failed_search(claim, self._now, is_first=is_first))

    def _grant_or_keep(self, claim: Consumer, request: Request, budget: Budget) -> Turn | None:
        snapshot, steps = self._snapshot, budget.steps_left
        problem = problem_in_the_queue(
            snapshot, claim, request, self._now, is_first=not self.has_passed_a_keeper
        )
        budget.spend(_STEPS_FOR_A_TURN)
        if problem.reservation and self._now < problem.reservation.starts_at:
            return Turn(claim, updated_claim=claim)
        is_over_quota = bool(limits_always_exceeded(snapshot.hosts, problem.gangs, problem.headroom))
        if not is_over_quota and (problem_key := content_key(problem)) not in self._refused_problems:
            try:
                if proposal := _propose_grant(snapshot, claim, problem, budget, steps):
                    self._has_granted_an_end |= end_if_granted(snapshot, claim, self._now) != FOREVER
                    return Turn(claim, proposal)
            except OutOfBudget:
                if steps < decisions.THOROUGH_STEPS:
                    raise
            self._refused_problems.add(problem_key)
        if problem.reservation or (is_over_quota and not claim.queue.room):
            return Turn(claim, updated_claim=keeping_nothing(claim))
        if self._has_granted_an_end:
            return None  # The snapshot takes that claim to stay for ever, which would spoil a booking.
        waiting = claim
        if has_lost_its_room(snapshot, claim, self._now):  # It was told a start before those behind it were.
            waiting = keeping_nothing(claim)
            problem = problem._replace(outranked=booked_behind(snapshot, claim))
        choice = self._book(waiting, problem, budget) or self._keep(waiting, problem, budget)
        return Turn(claim, updated_claim=choice.claim, victims=choice.victims, outranked=problem.outranked)

    def _book(self, claim: Consumer, problem: SchedulingProblem, budget: Budget) -> KeepChoice | None:
        """Book a start for a claim, unless preempting is quicker. Return None if it is to keep units."""
        if not claim.queue.room and (self.has_passed_a_keeper or claim.reason == PREEMPTING):
            return None
        if (booked := self._start_planner.with_start(claim, problem, budget)) is None:
            return None
        if not (self._may_preempt_from_behind(booked) and self._admit_victim_search(booked)):
            return KeepChoice(booked)
        choice = KeepPlanner(self._snapshot, booked, problem, self._now, budget).plan_as_later()
        notice_ends = (_notice_end(self._snapshot.consumers[uuid], self._now) for uuid in choice.victims)
        room = booked.queue.room
        return KeepChoice(booked) if room and any(end >= room.starts_at for end in notice_ends) else choice

    def _keep(self, claim: Consumer, problem: SchedulingProblem, budget: Budget) -> KeepChoice:
        if not self.has_passed_a_keeper:
            return KeepPlanner(self._snapshot, claim, problem, self._now, budget).plan_as_first()
        if not self._may_preempt_from_behind(claim):
            return KeepChoice(keeping_nothing(claim) if claim.queue.kept_units else claim)
        if not (claim.queue.kept_units or self._admit_victim_search(claim)):
            return KeepChoice(claim)
        return KeepPlanner(self._snapshot, claim, problem, self._now, budget).plan_as_later()

    def _may_preempt_from_behind(self, claim: Consumer) -> bool:
        """Return whether a claim behind the first may keep units, which only one preemptor at a time does."""
        if self.has_passed_a_preemptor:
            return False
        if claim.queue.kept_units:
            return claim.reason == PREEMPTING  # Otherwise it keeps them from when it was the first.
        return claim.priority > self._lowest_preemptible_priority

    def _admit_victim_search(self, claim: Consumer) -> bool:
        """Count a search for victims against the claim's project, and return whether it may go ahead."""
        self._victim_searches_by_project[claim.project] += 1
        is_eager = self._victim_searches_by_project[claim.project] <= _EAGER_SEARCHES_PER_PROJECT
        return is_eager or is_due(claim, claim.queue.sought_victims_at, self._now)

    @cached_property
    def _lowest_preemptible_priority(self) -> float:
        requests = (
            claim.request for claim in self._snapshot.consumers.values() if claim.shares and claim.request
        )
        return min((request.priority for request in requests if request.preemptible), default=float("inf"))


def problem_in_the_queue(
    snapshot: Fleet, claim: Consumer, request: Request, now: datetime, *, is_first: bool
) -> SchedulingProblem:
    """Return a waiting claim's problem.

    It names no claim, and no project that has no hosts of its own, so that equal requests share an answer.
    """
    has_own_hosts = snapshot.hosts.hosts_open_to(claim.project) & snapshot.hosts.dedicated_hosts
    problem = scheduling_problem_for(snapshot, claim.project, [ClaimEdit(claim, request)], (), now)
    return problem._replace(
        gangs=(problem.gangs[0]._replace(claim_name=None, project=claim.project if has_own_hosts else None),),
        may_use_kept=is_first or problem.reservation is not None,
        may_borrow=problem.may_borrow and not (is_first or claim.queue.kept_units),
        unkept_providers=()
        if is_first
        else tuple(sorted({unit.provider for unit in claim.queue.kept_units})),
    )


def take_turn(fleet: Fleet, turn: Turn, now: datetime) -> Change:
    """Return the change that a turn stands for. It is empty if the claim has changed since it was seen."""
    claim = fleet.consumers.get(turn.claim.uuid)
    if claim is None or claim.request is None or replace(claim, reason=turn.claim.reason) != turn.claim:
        return Change()
    if turn.updated_claim:
        room = turn.updated_claim.queue.room
        if (
            room
            and room != claim.queue.room
            and why_unavailable(fleet.hosts, claim.uuid, claim.project, room, turn.outranked)
        ):
            return Change()
        displaced = map(keeping_nothing, displaced_by(fleet, claim, turn.updated_claim, turn.outranked))
        victims = (
            victim
            for uuid in turn.victims
            if (victim := fleet.consumers.get(uuid)) and victim.request and not victim.lifetime.lapsed
        )
        noticed = [_with_notice(victim, claim, now) for victim in victims]
        # Its reason may have been renewed meanwhile, which stands unless the turn has a new one.
        reason = claim.reason if turn.updated_claim.reason == turn.claim.reason else turn.updated_claim.reason
        return Change(progressed=(replace(turn.updated_claim, reason=reason), *noticed, *displaced))
    if turn.proposal is None or claim.lifetime.is_past_its_end(now):
        return Change()
    solve, is_first = make_solve(decisions.QUICK_STEPS, turn.proposal), turn.proposal.problem.may_use_kept
    problem = problem_in_the_queue(fleet, claim, claim.request, now, is_first=is_first)
    try:
        return apply_edits(
            fleet, claim.project, [ClaimEdit(claim, claim.request)], (), now, lambda *_: solve(fleet, problem)
        )
    except Refused:
        return Change()


def _with_notice(victim: Consumer, preemptor: Consumer, now: datetime) -> Consumer:
    return victim.with_lifetime(preempt_at=_notice_end(victim, now), preempted_by=preemptor.uuid)


def _notice_end(victim: Consumer, now: datetime) -> datetime:
    """Return the end of the notice that a claim has, or would have if it got one now."""
    return victim.lifetime.preempt_at or now + timedelta(
        seconds=victim.request.notice if victim.request else 0
    )


def _propose_grant(
    snapshot: Fleet, claim: Consumer, problem: SchedulingProblem, budget: Budget, steps: int
) -> Proposal | None:
    """Return a proposal if the claim fits now, and leave the snapshot as if it had been granted."""
    # This check comes first, since the explanation of a refusal would cost more.
    if find_placement(index_for(snapshot.hosts, problem), problem.gangs, problem.headroom, budget) is None:
        return None
    proposal = propose(problem, snapshot.hosts.copy(), steps)
    if isinstance(proposal.outcome, Undecided):
        raise OutOfBudget
    if isinstance(proposal.outcome, Refused):
        return None
    placements = proposal.outcome[0].placements
    occupy(snapshot.hosts, placements, Budget.unlimited(), claim.uuid)
    usage = usage_of((placement.allocations for placement in placements), snapshot.providers)
    snapshot.usage[claim.project] = usage + snapshot.usage.get(claim.project, Counter())
    return proposal
