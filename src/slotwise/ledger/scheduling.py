"""Puts a command's problem to the scheduler.

A command runs under the write lock, where it may search only briefly. If that does not decide, it raises
`NeedsLongerSearch`. The server then calls `propose` outside the lock, and runs the command again with the
proposal, which is used only if it still fits the fleet.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from slotwise.ledger.problems import SchedulingProblem, host_for, index_for
from slotwise.ledger.reservations.grants import grants_within
from slotwise.model.bookings import FOREVER, LONG_AGO, Term
from slotwise.model.errors import NoFit, OverQuota, Refused, Undecided
from slotwise.model.reasons import Reason
from slotwise.model.requests import Request
from slotwise.scheduler import decisions
from slotwise.scheduler.decisions import Grant
from slotwise.scheduler.placements import STEPS_TO_REINDEX, allocations_by_host
from slotwise.state.fleet import Fleet
from slotwise.state.index.host_index import HostIndex


class Proposal(NamedTuple):
    """The outcome of a search outside the write lock, and the hosts as that search saw them."""

    problem: SchedulingProblem
    outcome: list[Grant] | Refused
    seen_hosts: HostIndex


class NeedsLongerSearch(Undecided):
    """A command's search ran out of steps. It carries the problem, so that a longer search can follow."""

    def __init__(self, detail: str, problem: SchedulingProblem) -> None:
        super().__init__(detail)
        self.scheduling_problem = problem


Solve = Callable[[Fleet, SchedulingProblem], list[Grant]]


def make_solve(steps: int = decisions.THOROUGH_STEPS, proposal: Proposal | None = None) -> Solve:
    """Return a `Solve` that uses the proposal if that still stands, and otherwise searches for `steps`."""

    def solve(fleet: Fleet, problem: SchedulingProblem) -> list[Grant]:
        if proposal and proposal.problem == problem:
            if isinstance(proposal.outcome, Refused):
                raise proposal.outcome
            if _still_fits(fleet.hosts, proposal.seen_hosts, problem, proposal.outcome):
                return proposal.outcome
        if steps <= decisions.QUICK_STEPS and decisions.steps_to_allocate(fleet.hosts, problem.gangs) > steps:
            raise NeedsLongerSearch("It has too many units for a brief search.", problem)
        try:
            return find_grants(fleet.hosts, problem, steps)
        except Undecided as error:
            raise NeedsLongerSearch(error.detail, problem) from None

    return solve


def propose(problem: SchedulingProblem, index: HostIndex, steps: int = decisions.THOROUGH_STEPS) -> Proposal:
    """Solve a problem on a copy of the hosts, and return the outcome even if it is a refusal."""
    try:
        return Proposal(problem, find_grants(index, problem, steps), index)
    except (NoFit, OverQuota, Undecided) as refusal:
        return Proposal(problem, refusal, index)


def find_grants(
    index: HostIndex, problem: SchedulingProblem, steps: int = decisions.THOROUGH_STEPS
) -> list[Grant]:
    """Return a grant for each of the problem's gangs, or raise `NoFit`, `OverQuota` or `Undecided`."""
    if not problem.gangs:
        return []
    if len(problem.released) * STEPS_TO_REINDEX > steps:
        raise Undecided("The claims that would be released are on too many hosts. Name fewer.")
    if problem.reservation:
        return grants_within(index, problem, problem.reservation, steps)
    if problem.may_borrow or problem.outranked:
        with suppress(NoFit, OverQuota):
            return find_grants(index, problem._replace(may_borrow=False, outranked=()), steps)
    elif problem.term.start == LONG_AGO and problem.term.end != FOREVER:
        if grants := _grants_outside_bookings(index, problem, steps):
            return grants
        is_one_replica = sum(gang.request.replicas for gang in problem.gangs) == 1
        if is_one_replica and (grants := _grant_of_one_replica(index, problem, steps)):
            return grants
    grants = decisions.place(index_for(index, problem), problem.gangs, problem.headroom, steps)
    return [grant._replace(borrows_kept_units=True) for grant in grants] if problem.may_borrow else grants


def _grants_outside_bookings(index: HostIndex, problem: SchedulingProblem, steps: int) -> list[Grant] | None:
    """Place gangs that have an end as if they had none, unless booked room might suit them better.

    A claim may outstay its end, so room that is booked for later is used last.
    """
    endless = index_for(index, problem._replace(term=problem.term._replace(end=FOREVER)))
    with suppress(Undecided):
        grants = decisions.try_to_place(endless, problem.gangs, problem.headroom, steps)
        if grants and all(map(_has_all_it_prefers, grants)):
            return grants
    return None


def _grant_of_one_replica(index: HostIndex, problem: SchedulingProblem, steps: int) -> list[Grant] | None:
    """Decide one replica without a view of the whole fleet for its own end, or else return None.

    One view, which has no bookings at all, serves for every end. What does not fit there is refused, and
    otherwise only the host that is chosen there is looked at for the term.
    """
    unbooked = index_for(index, problem._replace(term=Term(end=LONG_AGO)))
    with suppress(OverQuota, Undecided):
        (grant,) = decisions.place(unbooked, problem.gangs, problem.headroom, steps)
        ((host_name, allocations, _),) = grant.placements
        if host_for(index[host_name], problem).has_free(allocations):
            return [grant]
    return None


def _has_all_it_prefers(grant: Grant) -> bool:
    is_on_one_host = len({placement.host for placement in grant.placements}) == 1
    has_first_choices = not any(placement.variant for placement in grant.placements)
    return has_first_choices and not grant.relaxed_rules and (grant.is_least_span is None or is_on_one_host)


def outranks_the_queue(fleet: Fleet, priority: int) -> bool:
    """Return whether units are kept for waiting claims, all of which have a lower priority than this."""
    return bool(fleet.keeper_priorities) and priority > max(fleet.keeper_priorities.values())


def may_borrow(fleet: Fleet, requests: Iterable[Request]) -> bool:
    """Return whether requests may run on kept units. Preemptible ones may, until a keeper preempts."""
    keepers = (fleet.consumers[uuid] for uuid in fleet.keeper_priorities)
    is_lending = bool(fleet.keeper_priorities) and all(
        keeper.reason != Reason("preempting") for keeper in keepers
    )
    return is_lending and all(request.preemptible for request in requests)


def _still_fits(
    index: HostIndex, seen_hosts: HostIndex, problem: SchedulingProblem, grants: list[Grant]
) -> bool:
    """Return whether the granted hosts are still as they were reported, and have the granted units free."""
    placements = (placement for grant in grants for placement in grant.placements)
    return all(
        (host := index.get(host_name)) is seen_hosts[host_name]
        or (
            host is not None
            and host.providers == seen_hosts[host_name].providers
            and not problem.reservation
            and host_for(host, problem).has_free(allocations)
        )
        for host_name, allocations in allocations_by_host(placements).items()
    )
