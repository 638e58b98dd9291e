"""The store: transactions on the ledger's tables, under the lock on the head row."""

import secrets
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec
import sqlalchemy as sa
import structlog

from slotwise.model.dangling_references import find_dangling_references
from slotwise.model.errors import Unavailable
from slotwise.model.events import SERVER, Event, EventPage, EventQuery
from slotwise.model.receipts import Receipt
from slotwise.model.records.consumers import Cell
from slotwise.model.records.registry import Change
from slotwise.model.restore_safeguards import withhold_after_restore
from slotwise.model.usage import PeriodGroup, UsagePeriod, UsageQuery
from slotwise.store import (
    bookmarks,
    change_log,
    damage,
    held_cells,
    loading,
    receipts,
    restore_detection,
    row_checks,
    snapshots,
    uptime,
    usage,
)
from slotwise.store import events as history
from slotwise.store.damage import Damaged
from slotwise.store.restore_detection import LastSeen, Version
from slotwise.store.rows import RowWriter, as_json
from slotwise.store.schema import (
    FORMAT,
    head,
    heartbeats,
    log,
    metadata,
)
from slotwise.store.statement_runners import runner_of

LOG_LENGTH = 1000
_SQLITE_LOG_LENGTH = 200  # No other server follows its log, and each start checks every page of it.
_INCOMPLETE = "The database is incomplete, as while a dump is loaded. Let that finish, or restore a backup."

_log = structlog.get_logger()

_READ_HEAD = sa.select(head.c.revision, head.c.token)
_LOCK_HEAD = _READ_HEAD.with_for_update()
_MOVE_HEAD = sa.update(head)
_APPEND_TO_LOG = sa.insert(log)
_TRIM_LOG = sa.delete(log).where(log.c.revision <= sa.bindparam("through"))


class Store:
    """Reads and writes one ledger, for one thread at a time.

    If it `is_shared`, other servers write to it too.
    """

    def __init__(self, connection: sa.Connection, last_seen: LastSeen | None = None) -> None:
        self._connection, self._runner, self._rows = connection, runner_of(connection), RowWriter(connection)
        self.is_shared = connection.dialect.name != "sqlite"
        self._last_seen = last_seen or LastSeen()
        self._written_version: Version | None = None  # What the current transaction has written.
        self._may_have_moved = self.is_shared
        self._damage_cause: str | None = None

    @contextmanager
    def locked(self, *, restoring: bool = False) -> Iterator[Version]:
        """Hold the head row for one transaction, and yield the version. Leaving it commits, durably.

        A database that has gone back is first treated as restored, unless the caller is `restoring` it.
        """
        self._written_version = None
        with self._transaction(_LOCK_HEAD) as version:
            if not restoring and self._has_gone_back(version):
                version = self._record_going_back(version)
            yield version
        self._may_have_moved = False
        self._last_seen.note(self._written_version or version)

    def read_secret(self) -> str:
        """Return the random text with which bookmarks are signed."""
        with self.unlocked():
            return bookmarks.read_secret(self._connection)

    def issue_bookmark(self, issuer: str) -> str:
        with self.unlocked() as version:
            return bookmarks.issue(self._connection, bookmarks.Bookmark(issuer, version))

    def notice_lost_bookmark(self, text: str) -> None:
        """Record a restore if the ledger has lost the version in a bookmark."""
        with self.unlocked() as version:  # Agents ask after every restart, so most must not take the lock.
            if not self._has_lost_bookmark(text, version):
                return
        with self.locked() as version:
            if self._has_lost_bookmark(text, version):
                self._record_going_back(version)

    def _has_lost_bookmark(self, text: str, version: Version) -> bool:
        bookmark = bookmarks.verify(text, bookmarks.read_secret(self._connection))
        if bookmark is None or bookmarks.is_recorded(self._connection, bookmark):
            return False
        # If only the issuer's row was lost, the head or the log still has the version.
        revision, token = bookmark.version
        return token != (version.token if revision == version.revision else self._token_in_log(revision))

    def _record_going_back(self, version: Version) -> Version:
        restored_version = self.record_restore(version)
        _log.warning(
            "the database has gone back in time, or is a copy",
            fix="see what is withheld with: slotwise confirm-restore --dry-run",
        )
        return restored_version

    def record_restore(self, version: Version) -> Version:
        """Record a restore, and withhold all that a copy of this version may be wrong about.

        It needs the lock.
        """
        stored = self.load_checked_records()
        if self.is_shared:
            restore_detection.record_location(self._connection)
        bookmarks.void_all(self._connection)
        event = Event(
            0, datetime.now(UTC), SERVER, "ledger.restored", detail=f"to revision {version.revision}"
        )
        history.append_after_a_gap(self._runner, event)
        return self.write(version, [withhold_after_restore(stored, version.revision)])

    def _has_gone_back(self, version: Version) -> bool:
        """Return whether the database may have lost commits, as after a restore or a failover.

        A server that has seen the ledger before can tell a move that lost nothing. A new one distrusts any
        move.
        """
        has_moved = False
        if self._may_have_moved:
            self.check_schema()
            has_moved = restore_detection.record_location(self._connection)
        return self.has_lost(seen, version) if (seen := self._last_seen.version) else has_moved

    @contextmanager
    def unlocked(self) -> Iterator[Version]:
        """Run one transaction without the lock, and yield the ledger's version.

        Records can change meanwhile, so only the log may be read, unless this store came from `open_reader`.
        """
        with self._transaction(_READ_HEAD) as version:
            yield version
        self._last_seen.sync()  # An idle server looks every second.

    @contextmanager
    def _transaction(self, read_head: sa.Executable) -> Iterator[Version]:
        """Begin a transaction by reading the head.

        A connection that was lost is made again by the next one.
        """
        if self._damage_cause:
            raise Damaged(self._damage_cause)
        try:
            with reporting_outages(), damage.detecting_damage(), self._connection.begin():
                if not (rows := self._runner.fetch_all(read_head, {})):
                    raise Unavailable(_INCOMPLETE)
                yield msgspec.convert(tuple(rows[0]), Version)
        except Unavailable as error:
            self._may_have_moved = self.is_shared
            if isinstance(error, Damaged):
                self.stop_serving(error)
            raise

    def stop_serving(self, error: Damaged) -> None:
        """Refuse every later transaction on SQLite, since to write to a damaged file does more harm.

        PostgreSQL can be mended under its servers, so there they keep trying.
        """
        if not self.is_shared:
            self._damage_cause = error.cause

    def check_contents(self) -> None:
        """Raise if a page or a row is damaged. With `load_records`, this reads all that is stored."""
        damage.check_pages(self._connection, with_indexes=True)
        self.check_schema()
        row_checks.check_rows(self._connection, metadata.sorted_tables)

    def check_schema(self) -> None:
        """Raise unless the tables are complete, and in this version's format."""
        stored_format = self._connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if stored_format not in (None, FORMAT):
            raise Unavailable(
                f"A newer Slotwise has moved the database to format {stored_format}. Upgrade this server."
            )
        if stored_format is None or (self.is_shared and not self._has_every_key()):
            raise Unavailable(_INCOMPLETE)

    def _has_every_key(self) -> bool:
        """Return whether all primary and foreign keys exist. A dump that is being loaded makes them last."""
        inspector = sa.inspect(self._connection)
        primary_keys, foreign_keys = inspector.get_multi_pk_constraint(), inspector.get_multi_foreign_keys()
        return all(
            (key := (None, name)) in primary_keys
            and primary_keys[key]["constrained_columns"]
            and len(foreign_keys.get(key, ())) >= len(table.foreign_key_constraints)
            for name, table in metadata.tables.items()
        )

    def load_checked_records(self) -> Change:
        """Load every record, and raise if one refers to another that is missing."""
        if fault := next(find_dangling_references(stored := self.load_records()), None):
            raise Damaged(fault)
        return stored

    def load_records(self) -> Change:
        """Load every record, without checking the references between them."""
        self.check_schema()
        return loading.load_records(self._connection)

    def held_cells(self) -> set[Cell]:
        return held_cells.read_all(self._connection)

    def read_snapshot(self, layout: bytes) -> bytes | None:
        return snapshots.read(self._connection, layout)

    def write_snapshot(self, contents: bytes, layout: bytes) -> None:
        with self.unlocked():
            snapshots.write(self._connection, contents, layout)

    def events(self, query: EventQuery, limit: int) -> EventPage:
        return history.read_page(self._connection, query, limit)

    def latest_events(self, query: EventQuery, limit: int) -> list[Event]:
        return history.read_latest(self._connection, query, limit)

    def usage_groups(self, query: UsageQuery, revision: int) -> Generator[PeriodGroup, None, None]:
        return usage.read_groups(self._connection, query, revision)

    def usage_counted_since(self) -> int | None:
        return usage.counted_since(self._connection)

    def has_lost(self, old: Version, new: Version) -> bool:
        """Return whether the database's version `new` is known not to descend from `old`."""
        if new.revision <= old.revision:
            return new != old
        return self._token_in_log(old.revision) not in (None, old.token)

    def _token_in_log(self, revision: int) -> str | None:
        """Return the token that the ledger had at an earlier revision, if the log reaches back so far."""
        query = sa.select(log.c.previous_token).where(log.c.revision == revision + 1)
        token: str | None = self._connection.scalar(query)
        return token

    def exchange_heartbeats(self, heard: Collection[str]) -> dict[str, str]:
        """Tell other servers that these hosts were heard, and return each host's heartbeat.

        A heartbeat is a random text that changes whenever any server hears the host.
        """
        if not self.is_shared:
            return {}
        beat = secrets.token_hex(8)
        with self.unlocked():
            self._rows.write_heartbeats(sorted(heard), beat)  # In one order, so that servers cannot deadlock.
            return {row.host: row.beat for row in self._connection.execute(sa.select(heartbeats))}

    def last_uptime_mark(self) -> uptime.UptimeMark | None:
        with self.unlocked():
            return uptime.latest_mark(self._connection)

    def record_uptime(self, mark: uptime.UptimeMark, keep_seconds: float) -> None:
        """Record the time served, and trim the events and receipts that have expired by it."""
        with self.unlocked():
            uptime.record_mark(self._connection, mark, keep_seconds)
            receipts.trim(self._connection, mark.served)

    def find_receipts(self, keys: Collection[str]) -> dict[str, Receipt]:
        return receipts.find(self._connection, keys) if keys else {}

    def add_receipts(self, new_receipts: Collection[Receipt]) -> None:
        receipts.add(self._runner, new_receipts)

    def changes_between(self, old: Version, new: Version) -> list[Change] | None:
        """Return the changes that lead from `old` to `new`, or None if the log does not have them."""
        if old == new:
            return []
        query = sa.select(log).where(log.c.revision.between(old.revision + 1, new.revision))
        rows = self._connection.execute(query.order_by(log.c.revision)).all()
        if not rows or rows[0].previous_token != old.token:
            return None
        if old == self._last_seen.version:
            self._last_seen.note(new)
        return [change for row in rows for change in change_log.decode(row.body).changes]

    def write(
        self,
        version: Version,
        changes: Sequence[Change],
        events: Sequence[Event] = (),
        ended_periods: Sequence[UsagePeriod] = (),
    ) -> Version:
        """Write the rows, the events, the usage, one log entry and the head.

        Return the new version. It needs the lock.
        """
        self._rows.write(changes)
        if events:
            history.append(self._runner, events)
        new_version = Version(version.revision + 1, secrets.token_hex(8))
        usage.append(self._runner, ended_periods, new_version.revision)
        body = as_json(change_log.LogEntry(changes))
        entry = {"revision": new_version.revision, "previous_token": version.token, "body": body}
        self._runner.execute_many(_APPEND_TO_LOG, [entry])
        log_length = LOG_LENGTH if self.is_shared else min(LOG_LENGTH, _SQLITE_LOG_LENGTH)
        self._runner.execute_many(_TRIM_LOG, [{"through": new_version.revision - log_length}])
        self._runner.execute_many(_MOVE_HEAD, [new_version._asdict()])
        self._written_version = new_version
        return new_version


@contextmanager
def reporting_outages() -> Iterator[None]:
    """Raise `Unavailable` for any error that may pass. That includes missing tables, as during a restore."""
    try:
        yield
    except (
        sa.exc.OperationalError,
        sa.exc.InterfaceError,
        sa.exc.InternalError,
        sa.exc.ProgrammingError,
    ) as error:
        raise Unavailable(f"The database is unavailable: {first_line(error)}. Try again.") from error


def first_line(error: sa.exc.DBAPIError) -> str:
    """Return the first line of the database's own message."""
    return str(error.orig).partition("\n")[0].rstrip(".")
