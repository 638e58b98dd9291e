"""Writes changes to the tables of records, and keeps the table of held cells in step with them."""

from collections.abc import Iterator, Sequence
from functools import cache

import msgspec
import sqlalchemy as sa

from slotwise.model.records.registry import (
    RECORD_KINDS,
    Change,
    RecordKind,
    deleted,
    written,
)
from slotwise.model.records.stored_form import StoredForm
from slotwise.store import held_cells
from slotwise.store.schema import RECORD_TABLES, heartbeats, providers
from slotwise.store.statement_runners import insert_for, runner_of

_SET_GENERATION = sa.update(providers).where(providers.c.uuid == sa.bindparam("key"))


@cache
def _upsert(dialect: str, table: sa.Table, *updated_columns: str) -> sa.Insert:
    """Build an insert that, if the row exists, updates these columns of it instead."""
    statement = insert_for(dialect, table)
    if not updated_columns:
        return statement.on_conflict_do_nothing()
    new_values = {column: statement.excluded[column] for column in updated_columns}
    return statement.on_conflict_do_update(index_elements=table.primary_key.columns, set_=new_values)


class _RecordTable:
    """The statements and rows for one kind of record."""

    def __init__(self, kind: RecordKind, dialect: str) -> None:
        self._storage = storage = kind.storage
        table = RECORD_TABLES[kind.name]
        self.delete = sa.delete(table).where(
            *(table.c[name] == sa.bindparam(name) for name in storage.key_columns)
        )
        value_columns = (*storage.unique_fields, "body") if storage.has_body else ()
        self.upsert = _upsert(dialect, table, *value_columns)
        self._stored_form = StoredForm(kind.record_type) if storage.has_body else None

    def key_row(self, key: str) -> dict[str, object]:
        columns = self._storage.key_columns
        return dict(zip(columns, key.split(":", len(columns) - 1), strict=True))

    def full_row(self, key: str, record: object) -> dict[str, object]:
        row = self.key_row(key)
        for name in self._storage.unique_fields:
            row[name] = getattr(record, name)
        if self._stored_form:
            row["body"] = as_json(self._stored_form.flatten(record))
        return row


@cache
def _record_tables(dialect: str) -> dict[str, _RecordTable]:
    return {kind.name: _RecordTable(kind, dialect) for kind in RECORD_KINDS}


class RowWriter:
    """Writes rows within the connection's current transaction."""

    def __init__(self, connection: sa.Connection) -> None:
        self._runner = runner_of(connection)
        self._dialect = connection.dialect.name
        self._tables = _record_tables(self._dialect)

    def write(self, changes: Sequence[Change]) -> None:
        for run in _mergeable_runs(changes):
            self._write_change(_merge(run) if len(run) > 1 else run[0])

    def write_heartbeats(self, hosts: Sequence[str], beat: str) -> None:
        """Set the heartbeat of each of these hosts to `beat`."""
        rows: list[dict[str, object]] = [{"host": host, "beat": beat} for host in hosts]
        self._runner.execute_many(_upsert(self._dialect, heartbeats, "beat"), rows)

    def _write_change(self, change: Change) -> None:
        """Write one change. Held cells refer to providers, so they go first and come back last.

        Deletions come before upserts, so that a name which one record gives up is free for another.
        """
        held_cells.free(self._runner, list(change.consumers))
        writes_by_table = [(self._tables[kind.name], writes) for kind, writes in change.writes_by_kind()]
        for table, writes in writes_by_table:
            self._runner.execute_many(table.delete, [table.key_row(key) for key in deleted(writes)])
            rows = [table.full_row(key, record) for key, record in writes.items() if record is not None]
            self._runner.execute_many(table.upsert, rows)
        consumers = self._tables["consumers"]
        self._runner.execute_many(
            consumers.upsert, [consumers.full_row(claim.uuid, claim) for claim in change.progressed]
        )
        generations = change.generations.items()
        self._runner.execute_many(
            _SET_GENERATION, [{"key": uuid, "generation": number} for uuid, number in generations]
        )
        held_cells.hold(self._runner, written(change.consumers))


def as_json(record: msgspec.Struct) -> str:
    return msgspec.json.encode(record).decode()


def _mergeable_runs(changes: Sequence[Change]) -> Iterator[list[Change]]:
    """Group neighbouring changes that can be written as one: those to different claims and nothing else."""
    run: list[Change] = []
    claims_in_run: set[str] = set()
    for change in changes:
        claims, touches_other_records = change.claims, not change.touches_only_claims
        if run and (touches_other_records or not claims_in_run.isdisjoint(claims)):
            yield run
            run, claims_in_run = [], set()
        if touches_other_records:
            yield [change]
        else:
            run.append(change)
            claims_in_run.update(claims)
    if run:
        yield run


def _merge(run: Sequence[Change]) -> Change:
    return Change(
        consumers={uuid: consumer for change in run for uuid, consumer in change.consumers.items()},
        progressed=tuple([consumer for change in run for consumer in change.progressed]),
        generations={uuid: number for change in run for uuid, number in change.generations.items()},
    )
