"""Plays a trace's arrivals and departures in the order of time, as a server would meet them."""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from slotwise.ledger.claims import NewClaim
from slotwise.ledger.queue.keep_and_preempt import is_due
from slotwise.ledger.queue.waiting_reasons import find_reason_updates
from slotwise.ledger.quotas_and_profiles import resolve_profile
from slotwise.ledger.yielding import notice_due_at
from slotwise.model.bookings import FOREVER
from slotwise.model.claims import DEFAULT_PROJECT
from slotwise.model.errors import BadInput, NotFound, Refused, Undecided
from slotwise.model.reasons import reason_value
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, deleting
from slotwise.model.requests import Policy
from slotwise.model.traces import Arrival
from slotwise.planning.sandbox import Sandbox
from slotwise.planning.simulation.causes import CauseTally, reason_for
from slotwise.planning.simulation.results import SimulationRun
from slotwise.planning.simulation.usage import UsageMeter
from slotwise.state.fleet import Fleet
from slotwise.state.what_ifs import WhatIfs


def replay(
    sandbox: Sandbox,
    trace: Mapping[str, Arrival],
    policy: Policy,
    on_arrival: Callable[[], object],
    *,
    backfill: bool = False,
) -> SimulationRun:
    """Play a trace from second 0 to its last arrival, and call `on_arrival` after each.

    The trace's keys name its rows. Within a second, claims leave first, then the queue is served, and then
    rows arrive. Agents take no time, and a claim leaves as soon as its lease or its notice ends. With
    `backfill`, each request states its row's duration.
    """
    rows = {
        row: _with_resolved_request(sandbox.fleet, row, arrival, policy) for row, arrival in trace.items()
    }
    if backfill:
        rows = {row: _with_stated_duration(arrival) for row, arrival in rows.items()}
    seconds = max(arrival.at for arrival in rows.values())
    meter = UsageMeter(sandbox.fleet.hosts, [arrival.request for arrival in rows.values()], seconds)
    player = _TracePlayer(sandbox, meter)
    for row in sorted(rows, key=lambda row: rows[row].at):
        player.run_until(rows[row].at)
        player.arrive(row, rows[row])
        on_arrival()
    waiting = player.why_still_waiting()
    waits = sorted([*player.waits, *(seconds - arrival.at for arrival in player.waiting.values())])
    outcomes = {"refused": player.refused, "undecided": player.undecided, "still_waiting": waiting}
    units, devices, samples = meter.finish()
    return SimulationRun(
        policy,
        seconds,
        granted=len(player.waits),
        refused=player.refused.total,
        undecided=player.undecided.total,
        still_waiting=waiting.total,
        mean_wait=sum(waits) / len(waits) if waits else None,
        median_wait=_percentile(waits, 50),
        p95_wait=_percentile(waits, 95),
        longest_wait=_percentile(waits, 100),
        causes={outcome: causes.commonest() for outcome, causes in outcomes.items()},
        units=units,
        devices=devices,
        samples=samples,
        backfill=backfill,
        told_a_start=len(player.told_starts),
        started_late=player.count_late(),
    )


def _with_stated_duration(arrival: Arrival) -> Arrival:
    if arrival.duration is None:
        return arrival
    return replace(arrival, request=replace(arrival.request, duration=max(arrival.duration, 1)))


def _with_resolved_request(fleet: Fleet, row: str, arrival: Arrival, policy: Policy) -> Arrival:
    try:
        request = resolve_profile(fleet, arrival.request)
    except (NotFound, BadInput) as error:
        raise BadInput(f"The trace's {row}: {error.detail}") from None
    if request.until and not request.until.startswith("+"):
        raise BadInput(f"The trace's {row}: until: a trace has no dates. Write it like +2h.")
    return replace(arrival, request=replace(request, policy=policy, profile=None))


def _percentile(ordered: Sequence[int], percent: int) -> int | None:
    """Return the least value that so many percent of the values do not exceed (the nearest rank)."""
    return ordered[(len(ordered) * percent - 1) // 100] if ordered else None


class _TracePlayer:
    """Drives a sandbox through a trace, and notes what becomes of each row.

    `waits` has the seconds that each granted row waited, and `waiting` has the rows in the queue, by uuid.
    `told_starts` has the first start that each waiting row was told.
    """

    def __init__(self, sandbox: Sandbox, meter: UsageMeter) -> None:
        self.waits: list[int] = []
        self.waiting: dict[str, Arrival] = {}
        self.told_starts: dict[str, datetime] = {}
        self._granted_late = 0
        self.refused, self.undecided = CauseTally(), CauseTally()
        self._sandbox, self._fleet, self._meter = sandbox, sandbox.fleet, meter
        self._start, self._current_second = sandbox.now, 0
        self._departures: list[tuple[int, str]] = []  # This is a heap of seconds and uuids.
        self._what_ifs = WhatIfs()
        self._release_and_serve_queue()

    def run_until(self, second: int) -> None:
        while (event_second := self._next_event_second(second)) is not None:
            self._set_clock(event_second)
            self._release_and_serve_queue()
        self._set_clock(second)

    def arrive(self, row: str, arrival: Arrival) -> None:
        try:
            claim = self._sandbox.grant(DEFAULT_PROJECT, row, arrival.request)
        except (Refused, BadInput) as refusal:
            new_claim = NewClaim(DEFAULT_PROJECT, row, arrival.request, row, self._sandbox.now)
            reason = reason_for(refusal, new_claim, self._fleet, self._what_ifs)
            causes = self.undecided if isinstance(refusal, Undecided) else self.refused
            causes.add(row, arrival.request, reason, refusal.detail)
            return
        if claim.shares:
            self._meter.touch(self._fleet.holdings_by_host([claim]))
            self._record_grant(claim.uuid, arrival)
        else:
            self.waiting[claim.uuid] = arrival
        # Serving a long queue is costly, and nothing changes for it when a claim lines up behind a keeper.
        if claim.shares or not any(
            priority >= claim.priority for priority in self._fleet.keeper_priorities.values()
        ):
            self._release_and_serve_queue()

    def count_late(self) -> int:
        overdue = (self.told_starts.get(uuid, FOREVER) < self._sandbox.now for uuid in self.waiting)
        return self._granted_late + sum(overdue)

    def why_still_waiting(self) -> CauseTally:
        causes, updates = (
            CauseTally(),
            find_reason_updates(
                self._fleet.planning_snapshot(), self._what_ifs, self._sandbox.now, only=self.waiting
            ),
        )
        renewed = {claim.uuid: reason for claim, reason in updates}
        for uuid, arrival in self.waiting.items():
            claim = self._fleet.consumers[uuid]
            causes.add(claim.name, arrival.request, renewed.get(uuid) or reason_value(claim.reason))
        return causes

    def _time_at(self, second: int) -> datetime:
        return self._start + timedelta(seconds=second)

    def _set_clock(self, second: int) -> None:
        self._meter.advance(second)
        self._current_second, self._sandbox.now = second, self._time_at(second)

    def _next_event_second(self, limit: int) -> int | None:
        """Return the next second, up to `limit`, with a start, an end, or a new choice by a keeper."""
        event_seconds = [second for second, _ in self._departures[:1]]
        times = (
            min(self._fleet.end_times.values(), default=FOREVER),
            self._fleet.calendar.next_start(self._time_at(self._current_second + 1)),
            *(record.until for record in (self._fleet.reservations | self._fleet.windows).values()),
            *map(notice_due_at, self._fleet.yielding_claims.values()),
        )
        event_seconds += (
            -((self._start - time) // timedelta(seconds=1)) for time in times
        )  # This rounds up.
        event_seconds += (
            self._second_when_due(self._fleet.consumers[uuid], limit)
            for uuid in self._fleet.keeper_priorities
        )
        return min(
            (second for second in event_seconds if self._current_second < second <= limit), default=None
        )

    def _second_when_due(self, keeper: Consumer, limit: int) -> int:
        seconds = range(limit + 1)
        return bisect_left(
            seconds,
            True,
            self._current_second,
            key=lambda second: is_due(keeper, keeper.queue.chose_at, self._time_at(second)),
        )

    def _release_and_serve_queue(self) -> None:
        if leaving := self._pop_ended_claims():
            self._count_ended_in_the_queue(leaving)
            self._meter.touch(self._fleet.holdings_by_host(self._fleet.consumers[uuid] for uuid in leaving))
            self._sandbox.enact_and_finish(Change(consumers=deleting(leaving)))
        for event in self._sandbox.pass_time(self._sandbox.now):
            if event.kind == "claim.granted" and event.uuid and event.host:
                self._meter.touch([event.host])
                if arrival := self.waiting.pop(event.uuid, None):
                    self._record_grant(event.uuid, arrival)
                    self._granted_late += self.told_starts.get(event.uuid, FOREVER) < self._sandbox.now
        for uuid, claim in self._fleet.booked_claims.items():
            if claim.queue.room and uuid in self.waiting:
                self.told_starts.setdefault(uuid, claim.queue.room.starts_at)

    def _count_ended_in_the_queue(self, uuids: Iterable[str]) -> None:
        """Count as refused the rows among these that are still waiting."""
        for uuid in uuids:
            if arrival := self.waiting.pop(uuid, None):
                claim = self._fleet.consumers[uuid]
                self.refused.add(claim.name, arrival.request, reason_value(claim.reason))

    def _pop_ended_claims(self) -> tuple[str, ...]:
        uuids = [uuid for uuid, end in self._fleet.end_times.items() if end <= self._sandbox.now]
        while self._departures and self._departures[0][0] <= self._current_second:
            uuids.append(heapq.heappop(self._departures)[1])
        return tuple(uuid for uuid in dict.fromkeys(uuids) if uuid in self._fleet.consumers)

    def _record_grant(self, uuid: str, arrival: Arrival) -> None:
        self.waits.append(self._current_second - arrival.at)
        if arrival.duration is not None:
            heapq.heappush(self._departures, (self._current_second + arrival.duration, uuid))
