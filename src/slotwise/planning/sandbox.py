"""Runs a fleet with no database or server and its own clock, for what-ifs and simulations."""

from datetime import UTC, datetime
from itertools import count
from uuid import UUID, uuid5

from slotwise.ledger import claims, hosts, leases, yielding
from slotwise.ledger.agent_work import as_prepared
from slotwise.ledger.derived_changes import enact
from slotwise.ledger.queue import turns as queue
from slotwise.ledger.quotas_and_profiles import resolve_request
from slotwise.ledger.reservations import commands as reservations
from slotwise.ledger.reservations import repairs
from slotwise.ledger.scheduling import make_solve
from slotwise.model.events import SERVER, Event, Stamp
from slotwise.model.hosts import Host
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change, deleting, written
from slotwise.model.requests import Request
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.fleet import Fleet

START = datetime(2030, 1, 1, tzinfo=UTC)


class Sandbox:
    """A fleet in memory, which takes the same commands as a server and repeats exactly."""

    def __init__(self, fleet: Fleet | None = None, now: datetime = START) -> None:
        self.fleet, self.now, self._serial_numbers = fleet or Fleet(), now, count()

    def enact(self, change: Change) -> list[Event]:
        stamp = Stamp(self.now, SERVER, f"grant-{next(self._serial_numbers)}")
        return enact(self.fleet, change, stamp).events

    def add(self, host: Host) -> None:
        self.enact(hosts.report(self.fleet, host))

    def grant(self, project: str, name: str, request: Request) -> Consumer:
        uuid = str(uuid5(UUID(int=next(self._serial_numbers)), name))
        new = claims.NewClaim(project, name, resolve_request(self.fleet, project, request), uuid, self.now)
        self.enact(claims.grant(self.fleet, new, make_solve()))
        return self.fleet.claims[project, name]

    def enact_and_finish(self, change: Change) -> None:
        """Apply a change, as if agents at once prepared what it grants and cleaned what it frees."""
        earlier_cleanups = set(self.fleet.cleanups)
        self.enact(change)
        written_claims = (self.fleet.consumers[claim.uuid] for claim in written(change.consumers))
        prepared = tuple(as_prepared(claim) for claim in written_claims if claim.preparation.deadline)
        self.enact(
            Change(progressed=prepared, cleanups=deleting(self.fleet.cleanups.keys() - earlier_cleanups))
        )

    def repair_reservations(self) -> list[Event]:
        """Place again each reservation that has lost its room, or mark it as at risk."""
        events = []
        for uuid in list(self.fleet.reservations):
            if repair := repairs.plan_repair(self.fleet, self.fleet.reservations[uuid], self.now):
                events += self.enact(repairs.carry_out(self.fleet, repair))
        return events

    def pass_time(self, now: datetime, budget: Budget | None = None) -> list[Event]:
        """Do what a server would have done by `now`: give notices, end what is over, and serve the queue.

        If a `budget` is given and the queue's searches use it up, it raises `OutOfBudget`.
        """
        self.now, events = now, []
        for claim in list(self.fleet.yielding_claims.values()):
            events += self.enact(
                yielding.give_notice_if_due(self.fleet, claim.uuid, min(now, yielding.notice_due_at(claim)))
            )
        for uuid in [uuid for uuid, end in self.fleet.end_times.items() if end <= now]:
            events += self.enact(leases.end_if_due(self.fleet, uuid, now))
        bookings = self.fleet.reservations | self.fleet.windows
        if over := [uuid for uuid, record in bookings.items() if record.until <= now]:
            events += self.enact(reservations.end_bookings(self.fleet, over))
        while self.fleet.queue:
            queue_before = list(self.fleet.queue.values())
            turns = list(
                queue.plan_turns(
                    self.fleet.planning_snapshot(), now, lambda claim: budget or queue.thorough_budget(claim)
                )
            )
            if not all(turn.proposal or turn.updated_claim for turn in turns):
                raise OutOfBudget
            for turn in turns:
                events += self.enact(queue.take_turn(self.fleet, turn, now))
            if queue_before == list(self.fleet.queue.values()):
                break
        return events
