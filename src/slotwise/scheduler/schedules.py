"""Fits a new booking in by moving others, where it does not fit beside them as they are.

Two bookings compete only if their terms overlap, and each sees other claims, so no one placement problem
covers them. This is a conflict-based search. It places the newcomer as if the movable bookings were not
there, and looks for a clash. Of the two that clash over a unit, one must do without it, so it tries each in
turn: that one is placed again with the unit excluded, clear of all others if it can be. Of n that overfill a
pool, one must give up at least an n-th of the excess. Every schedule lies down one of those branches, so the
search is complete.

That search is quick to find a schedule, and slow to show that there is none. So it is first asked whether
all that would run at each single moment fit together. If not, there is no schedule.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from slotwise.model import limits
from slotwise.model.bookings import Booking, Term
from slotwise.model.records.allocations import Allocation
from slotwise.scheduler.demand_building import GangRequest, required_demands
from slotwise.scheduler.demands import least_units
from slotwise.scheduler.filters import equipped_hosts
from slotwise.scheduler.fit_checks import find_placement
from slotwise.scheduler.placements import STEPS_TO_REINDEX, ReplicaPlacement, allocations_by_host
from slotwise.scheduler.quota_headroom import NO_LIMIT, QuotaHeadroom
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.bitsets import union
from slotwise.state.booked_parts import is_amount
from slotwise.state.calendar import in_order_of_time
from slotwise.state.clashes import Clash, find_clashes
from slotwise.state.exclusions import Exclusions, with_exclusions
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex
from slotwise.state.index.term_views import index_during

_STEPS_TO_VIEW_A_HOST = 10

Schedule = dict[str, list[ReplicaPlacement]]
"""The placements of the newcomer and of the bookings that move, by their owners."""


class TimedGang(NamedTuple):
    """A gang that is to be booked for a span of time."""

    gang: GangRequest
    headroom: QuotaHeadroom
    starts_at: datetime
    until: datetime


class _Exclusion(NamedTuple):
    """An owner may not have this unit. Of an amount, it may have no more than this."""

    owner: str
    host: str
    unit: Allocation


class _OpenBranch(NamedTuple):
    """`owner` is still to be placed under the `exclusions`, beside the `schedule` that `hosts` has."""

    hosts: HostIndex
    schedule: Schedule
    exclusions: frozenset[_Exclusion]
    owner: str


def spend_on_view(index: HostIndex, budget: Budget) -> None:
    """Pay for a view of the hosts. The price must not depend on what is cached, or answers would."""
    budget.spend(STEPS_TO_REINDEX + _STEPS_TO_VIEW_A_HOST * index.all_hosts.bit_count())


def budgeted_view(index: HostIndex, term: Term, budget: Budget) -> HostIndex:
    spend_on_view(index, budget)
    return index_during(index, term)


def rebooked(
    index: HostIndex, owner: str, starts_at: datetime, until: datetime, placements: list[ReplicaPlacement]
) -> HostIndex:
    """Return a copy of an index in which an owner has booked these placements, and nothing else."""
    units_by_host, scratch = allocations_by_host(placements), index.copy()
    hosts = index.facts.hosts(index_keys.BOOKED, owner) | index.mask_of_names(units_by_host)
    for host in index.walk(hosts):
        bookings = [booking for booking in host.bookings if booking.owner != owner]
        if units := units_by_host.get(host.name):
            bookings.append(Booking(owner, "reserved", starts_at, until, tuple(units)))
        scratch.put(host.with_bookings(in_order_of_time(bookings)))
    return scratch


class ScheduleSearch:
    """Searches among the bookings of `gangs`, by owner. All other bookings and all claims stay in place."""

    def __init__(self, index: HostIndex, gangs: Mapping[str, TimedGang], budget: Budget) -> None:
        self._index, self._gangs, self._budget = index, gangs, budget
        self._cleared_views: dict[str, HostIndex] = {}

    def find(self, newcomer: str) -> Schedule | None:
        """Return a schedule that has the newcomer, or None if there is none. It may raise `OutOfBudget`."""
        if self._has_overfull_moment(newcomer):
            return None
        branches, tried = [_OpenBranch(self._index, {}, frozenset(), newcomer)], set()
        while branches:
            index, schedule, exclusions, owner = branch = branches.pop()
            if exclusions in tried:
                continue
            tried.add(exclusions)
            if (placements := self._place(branch)) is None:
                continue
            self._budget.spend(STEPS_TO_REINDEX * (len(placements) + len(schedule)))
            schedule = schedule | {owner: placements}
            timed = self._gangs[owner]
            index = rebooked(index, owner, timed.starts_at, timed.until, placements)
            if (found := _first_clash(index, schedule)) is None:
                return schedule
            # The last is tried first, and it is more promising to move the one that was there.
            ways_out = sorted(self._ways_out(*found), key=lambda exclusion: exclusion.owner != owner)
            branches += (_OpenBranch(index, schedule, exclusions | {way}, way.owner) for way in ways_out)
        return None

    def _place(self, branch: _OpenBranch) -> list[ReplicaPlacement] | None:
        """Place a branch's owner clear of the other bookings, or failing that, regardless of them."""
        owner, timed = branch.owner, self._gangs[branch.owner]
        exclusions = [exclusion for exclusion in branch.exclusions if exclusion.owner == owner]

        def place_on(view: HostIndex) -> list[ReplicaPlacement] | None:
            self._budget.spend(STEPS_TO_REINDEX * len({exclusion.host for exclusion in exclusions}))
            placed = find_placement(_excluding(view, exclusions), [timed.gang], timed.headroom, self._budget)
            return placed[0] if placed else None

        term = Term(timed.starts_at, timed.until, (owner,))
        if placements := place_on(budgeted_view(branch.hosts, term, self._budget)):
            return placements
        if owner not in self._cleared_views:
            self._cleared_views[owner] = self._cleared_view(timed.starts_at, timed.until)
        return place_on(self._cleared_views[owner])

    def _cleared_view(self, start: datetime, end: datetime) -> HostIndex:
        """Return the hosts for a span of time, without any of the movable bookings."""
        owners = tuple(
            owner for owner, timed in self._gangs.items() if timed.starts_at < end and start < timed.until
        )
        hosts = union(self._index.facts.hosts(index_keys.BOOKED, owner) for owner in owners)
        self._budget.spend(STEPS_TO_REINDEX * hosts.bit_count())
        return budgeted_view(self._index, Term(start, end, owners), self._budget)

    def _ways_out(self, host: str, clash: Clash) -> Iterator[_Exclusion]:
        movable = {owner: unit for owner, unit in clash.units.items() if unit and owner in self._gangs}
        share_of_excess = -(-clash.excess // len(movable))
        for owner, unit in movable.items():
            if not clash.excess:
                yield _Exclusion(owner, host, unit)
            elif (cap := unit.amount - share_of_excess) >= 0:
                yield _Exclusion(owner, host, Allocation("", unit.provider, unit.resource_class, cap))

    def _has_overfull_moment(self, newcomer: str) -> bool:
        """Return whether it is proved that the gangs which run at some moment of its term cannot all fit."""
        arriving = self._gangs[newcomer]
        starts = {
            timed.starts_at
            for timed in self._gangs.values()
            if arriving.starts_at <= timed.starts_at < arriving.until
        }
        with suppress(OutOfBudget), self._budget.limit_to_fraction(2):
            for moment in sorted(starts):
                running = [timed for timed in self._gangs.values() if timed.starts_at <= moment < timed.until]
                gangs = [timed.gang._replace(gang_id=number) for number, timed in enumerate(running)]
                view = self._cleared_view(moment, moment + timedelta(seconds=1))
                if _is_short_of_units(view, arriving.gang, gangs):
                    return True
                with suppress(OutOfBudget), self._budget.limit_to_fraction(4):
                    is_small = len(gangs) <= limits.REQUESTS_IN_A_PLAN
                    if is_small and find_placement(view, gangs, NO_LIMIT, self._budget) is None:
                        return True
        return False


def _first_clash(index: HostIndex, schedule: Schedule) -> tuple[str, Clash] | None:
    for name in dict.fromkeys(placement.host for placements in schedule.values() for placement in placements):
        if clashes := find_clashes(index[name], schedule):
            return name, clashes[0]
    return None


def _excluding(view: HostIndex, exclusions: list[_Exclusion]) -> HostIndex:
    scratch = view.copy()
    for name in {exclusion.host for exclusion in exclusions}:
        units = [exclusion.unit for exclusion in exclusions if exclusion.host == name]
        # Of several caps on one amount, the lowest comes last and stands.
        amounts = sorted(filter(is_amount, units), key=lambda unit: -unit.amount)
        caps = {(unit.provider, unit.resource_class): unit.amount for unit in amounts}
        scratch.put(
            with_exclusions(view[name], Exclusions([unit for unit in units if not is_amount(unit)], caps))
        )
    return scratch


def _is_short_of_units(view: HostIndex, newcomer: GangRequest, gangs: list[GangRequest]) -> bool:
    """Count whether the hosts that could take the newcomer are too few for all who can go nowhere else."""
    own_demand, *demands = required_demands(view, [newcomer, *gangs])
    own_hosts, *hosts_by_demand = (
        demand.hosts & union(equipped_hosts(view, variant) for variant in demand.variants)
        for demand in (own_demand, *demands)
    )
    confined = [
        demand for demand, hosts in zip(demands, hosts_by_demand, strict=True) if not hosts & ~own_hosts
    ]
    return any(
        units > view.quantities.total((*resource, index_keys.ON_HOST), own_hosts)
        for resource, units in least_units(confined).items()
    )
