"""Puts a command's problem to the scheduler.

A command runs under the write lock, where it may search only briefly. If that does not decide, it raises
`NeedsLongerSearch`. The server then calls `propose` outside the lock, and runs the command again with the
proposal, which is used only if it still fits the fleet.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from slotwise.model.bookings import FOREVER, FROM_NOW_ON, LONG_AGO, Term
from slotwise.model.errors import NoFit, OverQuota, Refused, Undecided
from slotwise.model.reasons import Reason
from slotwise.model.records.reservations import Reservation, units_by_host
from slotwise.model.requests import Request, ResourceKey, variants_of
from slotwise.scheduler import decisions
from slotwise.scheduler.decisions import Grant
from slotwise.scheduler.demand_building import GangRequest
from slotwise.scheduler.placements import STEPS_TO_REINDEX, ReplicaPlacement, allocations_by_host
from slotwise.state.device import Holding
from slotwise.state.exclusions import all_but, first_unavailable, with_exclusions
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex
from slotwise.state.index.term_views import index_during


class SchedulingProblem(NamedTuple):
    """Gangs to place within a quota's headroom, and how the fleet is to be seen while placing them."""

    gangs: tuple[GangRequest, ...]
    headroom: dict[ResourceKey, int] = {}
    released: dict[str, list[Holding]] = {}
    """By host, the holdings that count as free."""
    may_use_kept: bool = False
    """Whether all that is kept for the queue counts as free."""
    avoided: dict[str, list[Holding]] = {}
    """By host, free units that count as held."""
    may_borrow: bool = False
    """Whether what is kept for the queue may be used, if nothing else fits."""
    unkept_providers: tuple[str, ...] = ()
    """The uuids of the providers on which what is kept counts as free."""
    term: Term = FROM_NOW_ON
    outranked: tuple[str, ...] = ()
    """The waiting claims whose booked room may be used, if nothing else fits."""
    reservation: Reservation | None = None
    """If there is one, the gangs must be placed within its room."""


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
        return _draw(index, problem, problem.reservation, steps)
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
        if _host_for(index[host_name].during(problem.term), problem).has_free(allocations):
            return [grant]
    return None


def _has_all_it_prefers(grant: Grant) -> bool:
    is_on_one_host = len({placement.host for placement in grant.placements}) == 1
    has_first_choices = not any(placement.variant for placement in grant.placements)
    return has_first_choices and not grant.relaxed_rules and (grant.is_least_span is None or is_on_one_host)


def _draw(index: HostIndex, problem: SchedulingProblem, reservation: Reservation, steps: int) -> list[Grant]:
    """Place gangs within a reservation. One that asks for all of it needs no search to succeed."""
    room_index, room = index_for(index, problem), reservation.room
    try:
        grants = decisions.place(room_index, problem.gangs, problem.headroom, steps)
    except NoFit as refusal:
        refusal.detail = (
            f"Reservation {reservation.name!r} does not have that free. Within it: {refusal.detail}"
        )
        raise
    except Undecided:
        if not (_asks_for_all_of(problem, reservation) and _has_all_of(room_index, reservation)):
            raise
        grants = [
            Grant([ReplicaPlacement(each.host, each.allocations) for each in room.replicas], room.relaxed)
        ]
    # The span is the least within the room, and so the least in the fleet only if it has all of the room.
    least_span = room.least_span if _asks_for_all_of(problem, reservation) else None
    return [grant._replace(is_least_span=least_span) for grant in grants]


def _asks_for_all_of(problem: SchedulingProblem, reservation: Reservation) -> bool:
    asked = [
        (variants_of(gang.request), gang.request.replicas, gang.existing_hosts) for gang in problem.gangs
    ]
    return asked == [(variants_of(reservation.request), reservation.request.replicas, ())]


def _has_all_of(room_index: HostIndex, reservation: Reservation) -> bool:
    return all(
        (host := room_index.get(name)) and not first_unavailable(host, units)
        for name, units in units_by_host(reservation.room.replicas).items()
    )


def index_of_room(
    index: HostIndex, reservation: Reservation, view: Callable[[HostState], HostState]
) -> HostIndex:
    """Return an index of just a reservation's hosts, as `view` sees them, with only its room free."""
    room_index = HostIndex()
    room_index.levels = index.levels
    for name, units in units_by_host(reservation.room.replicas).items():
        if host := index.get(name):
            seen = view(host)
            room_index.put(with_exclusions(seen, all_but(seen, units, reservation.uuid)))
    return room_index


def index_for(index: HostIndex, problem: SchedulingProblem) -> HostIndex:
    """Return the hosts as the problem sees them. The result may be shared, and so must not be altered."""
    term = _whole_term(problem)
    if problem.reservation:
        return index_of_room(index, problem.reservation, lambda host: _host_for(host.during(term), problem))
    index = index_during(index, term)
    host_names = {*problem.released, *problem.avoided}
    if problem.may_use_kept or problem.may_borrow or problem.unkept_providers:
        host_names.update(host.name for host in index.walk(index.facts.hosts(index_keys.KEPT, True)))
    if not host_names:
        return index
    scratch = index.copy()
    for host in filter(None, map(index.get, sorted(host_names))):
        scratch.put(_host_for(host, problem))
    return scratch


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


def _whole_term(problem: SchedulingProblem) -> Term:
    return (
        problem.term._replace(without=problem.term.without + problem.outranked)
        if problem.outranked
        else problem.term
    )


def _host_for(host: HostState, problem: SchedulingProblem) -> HostState:
    """Return a host as the problem sees it, given how it is during the problem's term."""
    released = [
        holding for holding in problem.released.get(host.name, ()) if holding.until > problem.term.start
    ]
    host = host.with_holdings_removed(released).with_holdings_added(problem.avoided.get(host.name, ()))
    if problem.may_use_kept or problem.may_borrow:
        return host.without_kept_units()
    return host.without_kept_units(frozenset(problem.unkept_providers)) if problem.unkept_providers else host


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
            and _host_for(host.during(_whole_term(problem)), problem).has_free(allocations)
        )
        for host_name, allocations in allocations_by_host(placements).items()
    )
