"""Finds the first time at which a request would fit.

Room only comes free when a claim or a booking ends, so those ends are the only times to try. Were there no
bookings, each would be better than the last, and a bisection finds the first that could do. From there they
are tried in turn, since a booking can spoil a later time and not an earlier one.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache
from typing import NamedTuple

from slotwise.model.bookings import FOREVER, LONG_AGO, Term
from slotwise.scheduler.demand_building import GangRequest
from slotwise.scheduler.fit_checks import find_placement
from slotwise.scheduler.quota_headroom import NO_LIMIT
from slotwise.scheduler.schedules import budgeted_view
from slotwise.solver.budget import Budget
from slotwise.state.host import holding_ends
from slotwise.state.index.host_index import HostIndex

_TRIED_IN_TURN = 32  # After so many, it settles for some time that will do.


class EarliestStart(NamedTuple):
    at: datetime
    is_proved: bool
    """Whether no earlier time would do."""


def coming_ends(index: HostIndex, after: datetime) -> list[datetime]:
    """Return, in order, the times after a given one at which a claim or a booking ends."""
    ends: set[datetime] = set()
    for host in index.walk(index.all_hosts):
        ends.update(holding_ends(host), (booking.until for booking in host.bookings))
    return sorted(end for end in ends if after < end < FOREVER)


def find_earliest_start(
    index: HostIndex,
    gangs: Sequence[GangRequest],
    starts: Sequence[datetime],
    fits_at: Callable[[datetime], bool],
    budget: Budget,
) -> EarliestStart | None:
    """Return the first of `starts` at which the gangs fit, or None. It may raise `OutOfBudget`."""

    @cache
    def fits_without_bookings(start: datetime) -> bool:
        view = budgeted_view(index, Term(start, end=LONG_AGO), budget)
        return find_placement(view, gangs, NO_LIMIT, budget) is not None

    if not (starts and fits_without_bookings(starts[-1])):
        return None
    hopeful, fits_at = starts[bisect_left(starts, True, key=fits_without_bookings) :], cache(fits_at)
    for start in hopeful[:_TRIED_IN_TURN]:
        if fits_at(start):
            return EarliestStart(start, is_proved=True)
    if not fits_at(hopeful[-1]):
        return None
    return EarliestStart(hopeful[bisect_left(hopeful, True, _TRIED_IN_TURN, key=fits_at)], is_proved=False)
