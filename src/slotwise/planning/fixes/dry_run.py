"""Tries a batch on a copy of the fleet, with the very commands that a server would run."""

from collections.abc import Mapping
from datetime import datetime
from uuid import UUID

from msgspec.structs import replace

from slotwise.ledger.claim_problems import claims_given_up, scheduling_problem_for
from slotwise.ledger.claims import commit, diff_batch
from slotwise.ledger.problems import index_for
from slotwise.ledger.quotas_and_profiles import resolve_request
from slotwise.ledger.scheduling import make_solve
from slotwise.model.claim_changes import Batch
from slotwise.model.errors import NotFound, Refused
from slotwise.model.records.registry import Change
from slotwise.model.requests import Request
from slotwise.planning.sandbox import Sandbox
from slotwise.scheduler.fit_checks import find_placement
from slotwise.solver.budget import Budget
from slotwise.state.fleet import Fleet
from slotwise.state.quotas import quota_balances

FIX_STEPS = 4_000_000  # Each kind of fix gets so many, and so does each rehearsal.
_SEED = UUID(int=0)


class PosedBatch:
    """A batch, and the problem that it poses to the scheduler: a gang for each `growing` edit."""

    def __init__(self, fleet: Fleet, project: str, batch: Batch, now: datetime) -> None:
        self.fleet, self.project, self.now = fleet, project, now
        self.profiles = {name: request.profile for name, request in batch.claims.items() if request.profile}
        self.batch = replace(
            batch,
            claims={name: resolve_request(fleet, project, request) for name, request in batch.claims.items()},
        )
        edits, released = diff_batch(fleet, project, self.batch, _SEED, now)
        self.growing = [edit for edit in edits if edit.added_replicas > 0]
        self.problem = scheduling_problem_for(fleet, project, edits, released, now)
        self.index = index_for(fleet.hosts, self.problem)
        freed = (share for claim in claims_given_up(edits, released) for share in claim.shares)
        self.balances = quota_balances(fleet, project, freed)

    def mentions(self, project: str, claim_name: str) -> bool:
        """Return whether the batch keeps, changes or releases this claim."""
        return project == self.project and (
            claim_name in self.batch.claims or claim_name in self.batch.release
        )

    def would_fit_with(self, requests: Mapping[str, Request], budget: Budget) -> bool:
        """Return whether the batch would fit, with these in place of its requests of the same names."""
        batch = replace(self.batch, claims={**self.batch.claims, **requests})
        problem = scheduling_problem_for(
            self.fleet, self.project, *diff_batch(self.fleet, self.project, batch, _SEED, self.now), self.now
        )
        return (
            find_placement(index_for(self.fleet.hosts, problem), problem.gangs, problem.headroom, budget)
            is not None
        )


class Rehearsal:
    """A copy of the fleet, on which a fix is acted out step by step. Its methods may raise `OutOfBudget`."""

    def __init__(self, posed: PosedBatch) -> None:
        self._posed, self._budget = posed, Budget(FIX_STEPS)
        self._sandbox = Sandbox(posed.fleet.copy(), posed.now)
        self.fleet = self._sandbox.fleet

    def enact(self, change: Change) -> None:
        """Apply one step of a fix. Then agents do their part, and the queue gets what was freed."""
        self._sandbox.enact_and_finish(change)
        self._sandbox.pass_time(self._posed.now, self._budget)

    def is_granted(self) -> bool:
        """Return whether the batch would be granted now."""
        posed = self._posed
        try:
            commit(self.fleet, posed.project, posed.batch, _SEED, posed.now, make_solve(FIX_STEPS))
        except (Refused, NotFound):
            return False
        return True
