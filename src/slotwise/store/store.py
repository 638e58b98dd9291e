"""Reading and writing records, under the lock on the head row."""

import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from slotwise.model.errors import Unavailable
from slotwise.model.events import Event, EventPage, EventQuery
from slotwise.model.records import Cell, Change
from slotwise.store import history, reading
from slotwise.store.rows import Rows, as_json
from slotwise.store.runner import runner_of
from slotwise.store.schema import (
    FORMAT,
    cells,
    head,
    heartbeats,
    log,
    metadata,
)

LOG_LENGTH = 1000
_INCOMPLETE = "The database is incomplete, as while a dump is loaded. Let that finish, or restore a backup."


class Version(NamedTuple):
    """The token is random, so that a restored database differs even at the same revision."""

    revision: int
    token: str


class _Entry(msgspec.Struct):
    changes: Sequence[Change]
    format: int = 1


_READ_HEAD = sa.select(head.c.revision, head.c.token)
_LOCK_HEAD = _READ_HEAD.with_for_update()
_MOVE_HEAD = sa.update(head)
_APPEND = sa.insert(log)
_TRIM = sa.delete(log).where(log.c.revision <= sa.bindparam("through"))


class Store:
    """For one thread at a time. If it is `shared`, other servers may be writing to it."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection, self._runner, self._rows = connection, runner_of(connection), Rows(connection)
        self.shared = connection.dialect.name != "sqlite"

    def locked(self) -> AbstractContextManager[Version]:
        """One transaction, which holds the head row. Leaving it commits, durably."""
        return self._transaction(_LOCK_HEAD)

    def unlocked(self) -> AbstractContextManager[Version]:
        """One in which only the log may be read, since rows can change meanwhile; unless this is a reader."""
        return self._transaction(_READ_HEAD)

    @contextmanager
    def _transaction(self, read_head: sa.Executable) -> Iterator[Version]:
        """A connection that was lost is made again by the next one."""
        with outages(), self._connection.begin():
            if not (rows := self._runner.ask(read_head, {})):
                raise Unavailable(_INCOMPLETE)
            yield Version(*rows[0])

    def check_schema(self) -> None:
        found = self._connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if found not in (None, FORMAT):
            raise Unavailable(
                f"A newer Slotwise has moved the database to format {found}. Upgrade this server."
            )
        if found is None or (self.shared and not self._has_every_key()):
            raise Unavailable(_INCOMPLETE)

    def _has_every_key(self) -> bool:
        """A dump is loaded table by table, and makes a table's keys only after its rows."""
        found = sa.inspect(self._connection)
        primary, foreign = found.get_multi_pk_constraint(), found.get_multi_foreign_keys()
        return all(
            (key := (None, name)) in primary
            and primary[key]["constrained_columns"]
            and len(foreign.get(key, ())) >= len(table.foreign_key_constraints)
            for name, table in metadata.tables.items()
        )

    def everything(self) -> Change:
        self.check_schema()
        return reading.everything(self._connection)

    def held_cells(self) -> set[Cell]:
        rows = self._connection.execute(sa.select(*(cells.c[name] for name in Cell._fields)))
        return {Cell(*row) for row in rows}

    def events(self, query: EventQuery, limit: int) -> EventPage:
        return history.page(self._connection, query, limit)

    def latest_events(self, query: EventQuery, limit: int) -> list[Event]:
        return history.latest(self._connection, query, limit)

    def has_lost(self, old: Version, new: Version) -> bool:
        """Whether the database is known not to descend from `old`, as after a restore."""
        if new.revision <= old.revision:
            return new != old
        following = self._connection.scalar(
            sa.select(log.c.previous_token).where(log.c.revision == old.revision + 1)
        )
        return following not in (None, old.token)

    def exchange_heartbeats(self, heard: Collection[str]) -> dict[str, str]:
        """Tells other servers that these hosts were heard. A host's text changes whenever any hears it."""
        if not self.shared:
            return {}
        beat = secrets.token_hex(8)
        with self.unlocked():  # sorted, so that servers cannot deadlock
            self._rows.beat(sorted(heard), beat)
            return {row.host: row.beat for row in self._connection.execute(sa.select(heartbeats))}

    def trim_history(self, before: datetime) -> None:
        with self.unlocked():
            history.trim(self._connection, before)

    def between(self, old: Version, new: Version) -> list[Change] | None:
        """The changes from one to the other, or None if the log does not lead that way."""
        if old == new:
            return []
        query = sa.select(log).where(log.c.revision.between(old.revision + 1, new.revision))
        rows = self._connection.execute(query.order_by(log.c.revision)).all()
        if not rows or rows[0].previous_token != old.token:
            return None
        return [change for row in rows for change in msgspec.json.decode(row.body, type=_Entry).changes]

    def write(self, version: Version, changes: Sequence[Change], events: Sequence[Event] = ()) -> Version:
        """The rows, the events, one log entry and the head."""
        self._rows.write(changes)
        if events:
            history.append(self._runner, events)
        new = Version(version.revision + 1, secrets.token_hex(8))
        entry = {"revision": new.revision, "previous_token": version.token, "body": as_json(_Entry(changes))}
        self._runner.each(_APPEND, [entry])
        self._runner.each(_TRIM, [{"through": new.revision - LOG_LENGTH}])
        self._runner.each(_MOVE_HEAD, [new._asdict()])
        return new


@contextmanager
def outages() -> Iterator[None]:
    """Tables are missing, too, while a restore is under way."""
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
    return str(error.orig).partition("\n")[0].rstrip(".")
