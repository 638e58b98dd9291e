"""Grants the claims that wait in the queue. Every server tries, and the write lock lets one succeed.

A pass gives each claim a brief search. Those that need more are searched beside the passes, one project
after another, so that no hard claim delays the grant of an easy one.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

import structlog

from slotwise.ledger.queue.turns import Turn, plan_turns, take_turn, thorough_budget
from slotwise.model.errors import Unavailable
from slotwise.model.records.consumers import Consumer
from slotwise.server.operations import exact_now, explain_waiting, now
from slotwise.server.write_path import Ledger
from slotwise.solver.budget import Budget

_IDLE_SECONDS = 30  # What the first claim keeps is also reconsidered as time passes.
_REST_SECONDS = 0.02
_REST_FACTOR_AFTER_EXPLAINING = 3
_BRIEF_STEPS = 300_000

_log = structlog.get_logger()


async def dispatch(ledger: Ledger) -> None:
    await QueueDispatcher(ledger).run()


class QueueDispatcher:
    """Runs three loops: brief passes over the queue, long searches, and the renewal of reasons."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # Passes skip these claims, until a long search finds one easy again.
        self._hard_claims: set[str] = set()
        # By project, these are the hard claims that have not been searched since the fleet last changed.
        self._due_for_search: dict[str, deque[str]] = {}
        self._needs_searching, self._needs_explaining = asyncio.Event(), asyncio.Event()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for loop in (self._pass_loop, self._search_loop, self._explain_loop):
                tasks.create_task(loop())

    async def run_brief_pass(self) -> None:
        """Search briefly for each waiting claim, commit what follows, and note those that need longer."""
        snapshot, began_at = self._ledger.fleet.planning_snapshot(), now()
        self._hard_claims &= {claim.uuid for claim in snapshot.queue.values()}
        skipped = frozenset(self._hard_claims)

        def budget_for(claim: Consumer) -> Budget | None:
            return None if claim.uuid in skipped else Budget(_BRIEF_STEPS)

        for turn in await asyncio.to_thread(lambda: list(plan_turns(snapshot, began_at, budget_for))):
            if turn.proposal or turn.updated_claim:
                await self._commit_turn(turn)
            else:
                self._hard_claims.add(turn.claim.uuid)
        for claim in snapshot.queue.values():
            if claim.uuid in self._hard_claims:
                due = self._due_for_search.setdefault(claim.project, deque())
                if claim.uuid not in due:
                    due.append(claim.uuid)

    async def run_long_search(self) -> None:
        """Search thoroughly for the next hard claim of the project whose turn it is."""
        project = next(iter(self._due_for_search))
        uuid = (due := self._due_for_search.pop(project)).popleft()
        if due:
            self._due_for_search[project] = due
        snapshot, began_at = self._ledger.fleet.planning_snapshot(), now()
        if (claim := snapshot.consumers.get(uuid)) is None:
            return
        budget = thorough_budget(claim)
        steps_before = budget.steps_left
        found_turns = await self._ledger.search(
            lambda _: list(plan_turns(snapshot, began_at, lambda other: budget if other is claim else None))
        )
        for turn in found_turns:
            await self._commit_turn(turn)
        if steps_before - budget.steps_left < _BRIEF_STEPS // 2:
            self._hard_claims.discard(uuid)

    async def _pass_loop(self) -> None:
        changed = self._ledger.long_polls.changed
        while True:
            changed.clear()
            began_at = now()
            if self._ledger.fleet.queue:
                await _run_then_rest(self.run_brief_pass)
                self._needs_searching.set()
                self._needs_explaining.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._seconds_to_next_pass(began_at)):
                    await changed.wait()

    def _seconds_to_next_pass(self, last_began_at: datetime) -> float:
        """Return how long to wait for a change. A claim may be waiting for the next booking to start."""
        next_start = self._ledger.fleet.calendar.next_start(last_began_at + timedelta(seconds=1))
        return min(_IDLE_SECONDS, (next_start - exact_now()).total_seconds() + _REST_SECONDS)

    async def _search_loop(self) -> None:
        while await self._needs_searching.wait():
            self._needs_searching.clear()
            while self._due_for_search:
                await _run_then_rest(self.run_long_search)

    async def _explain_loop(self) -> None:
        while await self._needs_explaining.wait():
            self._needs_explaining.clear()
            await _run_then_rest(partial(explain_waiting, self._ledger), _REST_FACTOR_AFTER_EXPLAINING)

    async def _commit_turn(self, turn: Turn) -> None:
        await self._ledger.change(partial(take_turn, turn=turn, now=now()))


async def _run_then_rest(work: Callable[[], Awaitable[None]], rest_factor: float = 1) -> None:
    """Run some work, and then leave `rest_factor` times as long as it took to requests."""
    began = time.monotonic()
    try:
        await work()
    except Unavailable:
        pass  # The write loop has logged it, or the server is busy. The next pass tries again.
    except Exception:
        _log.exception("the queue could not be served")
    await asyncio.sleep(_REST_SECONDS + rest_factor * (time.monotonic() - began))
