"""Defines the problem that a command puts to the scheduler, and how the hosts look to that problem."""

from collections.abc import Callable
from typing import NamedTuple

from slotwise.model.bookings import FROM_NOW_ON, Term
from slotwise.model.records.reservations import Reservation, units_by_host
from slotwise.model.requests import ResourceKey
from slotwise.scheduler.demand_building import GangRequest
from slotwise.state.device import Holding
from slotwise.state.exclusions import all_but, with_exclusions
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


def index_for(index: HostIndex, problem: SchedulingProblem) -> HostIndex:
    """Return the hosts as the problem sees them. The result may be shared, and so must not be altered."""
    if problem.reservation:
        return index_of_room(index, problem.reservation, lambda host: host_for(host, problem))
    index = index_during(index, _whole_term(problem))
    host_names = {*problem.released, *problem.avoided}
    if problem.may_use_kept or problem.may_borrow or problem.unkept_providers:
        host_names.update(host.name for host in index.walk(index.facts.hosts(index_keys.KEPT, True)))
    if not host_names:
        return index
    scratch = index.copy()
    for host in filter(None, map(index.get, sorted(host_names))):
        scratch.put(_with_adjustments(host, problem))
    return scratch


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


def host_for(host: HostState, problem: SchedulingProblem) -> HostState:
    """Return one host as the problem sees it, but for the bounds of any reservation."""
    return _with_adjustments(host.during(_whole_term(problem)), problem)


def _whole_term(problem: SchedulingProblem) -> Term:
    return (
        problem.term._replace(without=problem.term.without + problem.outranked)
        if problem.outranked
        else problem.term
    )


def _with_adjustments(host: HostState, problem: SchedulingProblem) -> HostState:
    """Apply all that the problem supposes but its term."""
    released = [
        holding for holding in problem.released.get(host.name, ()) if holding.until > problem.term.start
    ]
    host = host.with_holdings_removed(released).with_holdings_added(problem.avoided.get(host.name, ()))
    if problem.may_use_kept or problem.may_borrow:
        return host.without_kept_units()
    return host.without_kept_units(frozenset(problem.unkept_providers)) if problem.unkept_providers else host
