"""Builds the index as a request with a given term sees it.

The fleet's own index is for the commonest request, which starts now and has no end: every claim and every
booking is in its way. Any other sees a *view*, without the claims that end before its start and the bookings
that lie outside its term. A view is made from the most similar recent one, by redoing the hosts that differ.
"""

from bisect import bisect_right
from datetime import datetime
from typing import NamedTuple

from slotwise.model.bookings import FOREVER, LONG_AGO, Term
from slotwise.state.bitsets import union
from slotwise.state.host import HostState, holding_ends
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex

_VIEWS_KEPT = 6


class _RecentView(NamedTuple):
    """`view` is how the hosts of `source` look from `start` to `end`."""

    start: datetime
    end: datetime
    source: HostIndex
    view: HostIndex


def index_during(index: HostIndex, term: Term) -> HostIndex:
    """Return the hosts as they are for a term. The result may be shared, and so must not be altered."""
    is_timeless = term.start == LONG_AGO and (term.end == FOREVER or not index.booked_hosts)
    view = index if is_timeless else _view_of(index, term.start, term.end)
    if hosts := union(view.facts.hosts(index_keys.BOOKED, owner) for owner in term.without):
        view = view.copy()
        view.put(*[host.during(Term(without=term.without)) for host in view.walk(hosts)])
    return view


def _view_of(index: HostIndex, start: datetime, end: datetime) -> HostIndex:
    recent: list[_RecentView] = [view for view in index.recent_views if view.source.has_positions_of(index)]
    alike = (view for view in recent if (view.start == LONG_AGO) == (start == LONG_AGO))
    last = min(
        alike,
        key=lambda view: abs(view.start - start) + abs(view.end - end),
        default=_RecentView(LONG_AGO, FOREVER, index, index),
    )
    term, answer = Term(start, end), last.view.copy()
    answer.workload, answer.levels = index.workload.copy(), index.levels
    stale = index.hosts_changed_since(last.source)
    if (last.start, last.end) != (start, end):
        suspects = index.walk((index.booked_hosts if start == last.start else index.all_hosts) & ~stale)
        answer.put(*[host.during(term) for host in suspects if _looks_different(host, last, term)])
    answer.put(*[host.during(term) for host in index.walk(stale)])
    others = [view for view in recent if (view.start, view.end) != (start, end)]
    index.recent_views[:] = [_RecentView(start, end, index.copy(), answer), *others][:_VIEWS_KEPT]
    return answer


def _looks_different(host: HostState, last: _RecentView, term: Term) -> bool:
    for booking in host.bookings:
        if booking.overlaps(last.start, last.end) != booking.overlaps(term.start, term.end):
            return True
    if last.start == term.start:
        return False
    ends = holding_ends(host)
    return bisect_right(ends, last.start) != bisect_right(ends, term.start)
