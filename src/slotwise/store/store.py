"""Reading and writing records, under the lock on the head row."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert

from slotwise.model.errors import Unavailable
from slotwise.model.hosts import Host
from slotwise.model.records import Change, Consumer, Provider
from slotwise.store.schema import cells, consumers, head, log, modes, providers, reports, terms

T = TypeVar("T")

LOG_LENGTH = 1000


class Version(NamedTuple):
    """The token is random, so that a restored database differs even at the same revision."""

    revision: int
    token: str


class _Entry(msgspec.Struct):
    changes: Sequence[Change]
    format: int = 1


def _upsert(table: sa.Table, *columns: str) -> sa.Insert:
    statement = insert(table)
    new = {column: statement.excluded[column] for column in columns}
    return statement.on_conflict_do_update(index_elements=table.primary_key.columns, set_=new)


_LOCK_HEAD = sa.select(head.c.revision, head.c.token).with_for_update()
_MOVE_HEAD = sa.update(head)
_APPEND = sa.insert(log)
_TRIM = sa.delete(log).where(log.c.revision <= sa.bindparam("through"))
_PUT_PROVIDER = _upsert(providers, "name", "body")
_PUT_CONSUMER = _upsert(consumers, "project", "name", "body")
_PUT_REPORT = _upsert(reports, "body")
_PUT_TERM = insert(terms).on_conflict_do_nothing()
_SET_GENERATION = sa.update(providers).where(providers.c.uuid == sa.bindparam("key"))
_DROP_REPORT = sa.delete(reports).where(reports.c.name == sa.bindparam("key"))
_DROP_TERM = sa.delete(terms).where(terms.c.kind == sa.bindparam("of"), terms.c.name == sa.bindparam("key"))
_DROP_PROVIDER = sa.delete(providers).where(providers.c.uuid == sa.bindparam("key"))
_DROP_CONSUMER = sa.delete(consumers).where(consumers.c.uuid == sa.bindparam("key"))
_SET_MODE = insert(modes).on_conflict_do_nothing()
_HOLD_CELL = sa.insert(cells)
_FREE_CELLS = sa.delete(cells).where(cells.c.consumer == sa.bindparam("key")).returning(cells.c.device)
_CLEAR_MODE = sa.delete(modes).where(
    modes.c.device == sa.bindparam("key"), ~sa.exists().where(cells.c.device == modes.c.device)
)


class Store:
    """For one thread at a time."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    @contextmanager
    def locked(self) -> Iterator[Version]:
        """One transaction. Leaving it commits, durably."""
        try:
            with self._connection.begin():
                yield Version(*self._connection.execute(_LOCK_HEAD).one())
        except sa.exc.OperationalError as error:
            raise Unavailable(f"The database cannot be written: {error.orig}. Try again.") from error

    def everything(self) -> Change:
        def bodies(table: sa.Table, record: type[T]) -> tuple[T, ...]:
            rows = self._connection.scalars(sa.select(table.c.body).order_by(table.c.name))
            return tuple(map(msgspec.json.Decoder(record).decode, rows))

        generations = self._connection.execute(sa.select(providers.c.uuid, providers.c.generation))
        return Change(
            providers=bodies(providers, Provider),
            generations={row.uuid: row.generation for row in generations},
            consumers=bodies(consumers, Consumer),
            terms=tuple((row.kind, row.name) for row in self._connection.execute(sa.select(terms))),
            reports=bodies(reports, Host),
        )

    def since(self, version: Version) -> list[Change] | None:
        """The changes after `version`, or None if the log does not lead on from it."""
        query = sa.select(log).where(log.c.revision > version.revision).order_by(log.c.revision)
        rows = self._connection.execute(query).all()
        if not rows or rows[0].previous_token != version.token:
            return None
        return [change for row in rows for change in msgspec.json.decode(row.body, type=_Entry).changes]

    def write(self, version: Version, changes: Sequence[Change]) -> Version:
        """The rows, one log entry and the head."""
        for change in changes:
            self._write_rows(change)
        new = Version(version.revision + 1, secrets.token_hex(8))
        entry = {"revision": new.revision, "previous_token": version.token, "body": _json(_Entry(changes))}
        self._connection.execute(_APPEND, entry)
        self._connection.execute(_TRIM, {"through": new.revision - LOG_LENGTH})
        self._connection.execute(_MOVE_HEAD, new._asdict())
        return new

    def _write_rows(self, change: Change) -> None:
        for uuid in (*change.dropped_consumers, *(consumer.uuid for consumer in change.consumers)):
            devices = set(self._connection.scalars(_FREE_CELLS, {"key": uuid}))
            self._each(_CLEAR_MODE, [{"key": device} for device in devices])
        self._each(_DROP_CONSUMER, [{"key": uuid} for uuid in change.dropped_consumers])
        self._each(_DROP_PROVIDER, [{"key": uuid} for uuid in change.dropped_providers])
        self._each(
            _PUT_PROVIDER, [{"uuid": p.uuid, "name": p.name, "body": _json(p)} for p in change.providers]
        )
        self._each(
            _PUT_CONSUMER,
            [
                {"uuid": c.uuid, "project": c.project, "name": c.name, "body": _json(c)}
                for c in change.consumers
            ],
        )
        self._each(
            _SET_GENERATION, [{"key": uuid, "generation": n} for uuid, n in change.generations.items()]
        )
        self._each(_DROP_TERM, [{"of": kind, "key": name} for kind, name in change.dropped_terms])
        self._each(_PUT_TERM, [{"kind": kind, "name": name} for kind, name in change.terms])
        self._each(_DROP_REPORT, [{"key": name} for name in change.dropped_reports])
        self._each(_PUT_REPORT, [{"name": host.name, "body": _json(host)} for host in change.reports])
        self._hold_cells(change)

    def _hold_cells(self, change: Change) -> None:
        held = [
            {"device": allocation.provider, "mode": footprint.mode, "cell": cell, "consumer": consumer.uuid}
            for consumer in change.consumers
            for allocation in consumer.allocations
            if (footprint := allocation.footprint)
            for cell in footprint.cells
        ]
        in_mode = {row["device"]: row["mode"] for row in held}
        self._each(_SET_MODE, [{"device": device, "mode": mode} for device, mode in in_mode.items()])
        self._each(_HOLD_CELL, held)

    def _each(self, statement: sa.Executable, rows: list[dict[str, Any]]) -> None:
        if rows:
            self._connection.execute(statement, rows)


def _json(record: msgspec.Struct) -> str:
    return msgspec.json.encode(record).decode()
