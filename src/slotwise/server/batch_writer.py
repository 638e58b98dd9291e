"""Decides and commits one batch of commands, in one transaction."""

import random
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from slotwise.ledger.derived_changes import enact
from slotwise.model.errors import SlotwiseError
from slotwise.model.events import Event, Stamp
from slotwise.model.receipts import Receipt
from slotwise.model.records.registry import Change
from slotwise.model.usage import UsagePeriod
from slotwise.server.disconnects import HungUp, Presence, always_present
from slotwise.server.idempotency import check_repeat, claims_in, is_final
from slotwise.server.snapshots import load_fleet
from slotwise.server.write_lock_shares import LONG_SECONDS, Stopwatch
from slotwise.state.fleet import DerivedState, Fleet
from slotwise.store.restore_detection import Version
from slotwise.store.store import Store

Command = Callable[[Fleet], tuple[Change, Callable[[], object]]]
"""Decides on a change. The second part makes the reply, from the fleet as the change leaves it."""

_log = structlog.get_logger()


class Idempotency(NamedTuple):
    """Makes a write happen at most once: its receipt, and how to answer if that receipt exists already."""

    receipt: Receipt
    answer_repeat: Callable[[Fleet, Receipt], object]


class Write(NamedTuple):
    """A command that waits to be committed, and the name under which the events will show it."""

    actor: str
    command: Command
    idempotency: Idempotency | None = None
    is_caller_present: Presence = always_present


class _Batch(NamedTuple):
    """What one transaction must store, and the receipts that its writes' keys have by now."""

    changes: list[Change]
    events: list[Event]
    ended_periods: list[UsagePeriod]
    new_receipts: list[Receipt]
    receipts: dict[str, Receipt]


class CommitResult(NamedTuple):
    """What readers must do to reach `version`, and each command's reply or exception.

    `derived_state` is as the `changes`, if any, have left it: readers need not work that out again.
    """

    version: Version
    reloaded: Fleet | None
    changes: list[Change]
    outcomes: list[object]
    derived_state: DerivedState | None = None
    cpu_seconds: Sequence[float] = ()  # What each command took.


class BatchWriter:
    """Commits batches.

    It decides against a draft of the fleet, so that readers never see what is not yet durable.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._draft = Fleet()
        self._draft_version: Version | None = None  # It is None while the draft cannot be trusted.
        self._last_commit_failed = False
        self._nonces = random.Random()  # Nonces must differ, but they are no secret.

    def commit(self, writes: Sequence[Write], is_time_up: Callable[[], bool] = lambda: False) -> CommitResult:
        """Catch up with other servers, decide these writes, and commit their changes.

        Deciding ends once `is_time_up`, or after a long write, so there may be fewer outcomes than writes.

        Without any writes it locks only if it must reload, or after a failure. A restarted PostgreSQL shows
        commits that its standby may lack, and to commit a lock waits until the standby has them.
        """
        had_failed, self._last_commit_failed = self._last_commit_failed, True
        committed = self._commit(writes, had_failed, is_time_up)
        self._last_commit_failed = False
        if not committed.changes:
            return committed
        return committed._replace(derived_state=self._draft.copy_derived_state())

    def start_again_from(self, durable: Fleet, version: Version) -> None:
        """Replace a draft that a failed commit has spoilt, so that the log brings it up to date.

        Otherwise the next batch reloads everything. `durable` must not change during this call.
        """
        if self._draft_version is None:
            self._draft, self._draft_version = durable.copy(), version

    def _commit(
        self, writes: Sequence[Write], had_failed: bool, is_time_up: Callable[[], bool]
    ) -> CommitResult:
        if not (writes or had_failed) and (known_version := self._draft_version):
            with self._store.unlocked() as version:
                missed_changes = self._store.changes_between(known_version, version)
            if missed_changes is not None:
                self._draft_version = None
                self._apply_to_draft(missed_changes)
                self._draft_version = version
                return CommitResult(version, None, missed_changes, [])
        with self._store.locked() as version:
            if had_failed:
                self._store.check_schema()
            # If anything from here on fails, even the commit itself, the draft may be ahead of the database.
            known_version, self._draft_version = self._draft_version, None
            reloaded, missed_changes = self._catch_up(known_version, version)
            keys = [write.idempotency.receipt.key for write in writes if write.idempotency]
            batch, outcomes, cpu_seconds = _Batch([], [], [], [], self._store.find_receipts(keys)), [], []
            # Asking lets the other thread run, so all are asked at once, and the decisions go uninterrupted.
            are_wanted = [write.is_caller_present() for write in writes]
            stopwatch = Stopwatch()
            for write, is_wanted in zip(writes, are_wanted, strict=True):
                outcomes.append(self._decide(write, batch) if is_wanted else HungUp())
                cpu_seconds.append(stopwatch.lap())
                # After a long command, the other callers may have gone, so they wait for the next batch.
                if cpu_seconds[-1] > LONG_SECONDS or is_time_up():
                    break
            self._store.add_receipts(batch.new_receipts)
            if batch.changes:
                version = self._store.write(version, batch.changes, batch.events, batch.ended_periods)
        self._draft_version = version
        if cpu_seconds and cpu_seconds[-1] > LONG_SECONDS:  # A long change also keeps the lock to be stored.
            cpu_seconds[-1] += stopwatch.lap()
        return CommitResult(
            version, reloaded, missed_changes + batch.changes, outcomes, cpu_seconds=cpu_seconds
        )

    def _catch_up(self, known_version: Version | None, version: Version) -> tuple[Fleet | None, list[Change]]:
        """Bring the draft up to `version`.

        Return either a copy of it, if it was reloaded, or the changes applied.
        """
        if (missed_changes := known_version and self._store.changes_between(known_version, version)) is None:
            self._draft = load_fleet(self._store)
            return self._draft.copy(), []
        self._apply_to_draft(missed_changes)
        return None, missed_changes

    def _apply_to_draft(self, changes: list[Change]) -> None:
        for change in changes:
            self._draft.apply(change)

    def _decide(self, write: Write, batch: _Batch) -> object:
        """Run one command, add its change to the batch, and return its reply or its exception.

        A command itself changes nothing, so its failure does not harm the rest of the batch.
        """
        idempotency = write.idempotency
        earlier_receipt = idempotency and batch.receipts.get(idempotency.receipt.key)
        try:
            if idempotency and earlier_receipt:
                check_repeat(self._draft, earlier_receipt, idempotency.receipt)
                return idempotency.answer_repeat(self._draft, earlier_receipt)
            change, reply = write.command(self._draft)
        except SlotwiseError as error:
            if idempotency and not earlier_receipt and is_final(error):
                _add_receipt(replace(idempotency.receipt, refusal=error.problem), batch)
            error.__context__ = None  # Its frames hold the batch, and only a collection would free them.
            return error.with_traceback(None)
        except Exception as error:
            return error
        if change:
            stamp = Stamp(datetime.now(UTC), write.actor, self._nonces.randbytes(8).hex())
            changes, events, ended_periods = enact(self._draft, change, stamp)
            batch.changes.extend(changes)
            batch.events.extend(events)
            batch.ended_periods.extend(ended_periods)
        try:
            outcome = reply()
        except Exception:  # The change stands, so the caller must not be told of a refusal.
            _log.exception("a reply failed")
            outcome = SlotwiseError(
                "The request was carried out, but its reply failed. The log has the cause."
            )
        if idempotency:
            _add_receipt(replace(idempotency.receipt, claims=claims_in(outcome)), batch)
        return outcome


def _add_receipt(receipt: Receipt, batch: _Batch) -> None:
    batch.receipts[receipt.key] = receipt
    batch.new_receipts.append(receipt)
