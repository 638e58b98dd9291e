"""Backs up and restores a whole ledger. A backup is an SQLite ledger, so it needs no format of its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import sqlalchemy as sa

from slotwise.model.errors import BadInput, Unavailable
from slotwise.model.records.consumers import Cell
from slotwise.model.records.registry import RECORD_KINDS, Change
from slotwise.store import damage, opening, row_checks, schema, sqlite
from slotwise.store.damage import Damaged
from slotwise.store.migrations import format_of
from slotwise.store.restore_detection import Version
from slotwise.store.store import Store, first_line

_ROWS_AT_A_TIME = 1000
_NOT_COPIED = ("head", "log", "heartbeats", "uptime", "receipts", "bookmarks", "snapshots")
_RECORD_TABLES = [
    table for table in schema.metadata.sorted_tables if table.name not in (*_NOT_COPIED, "events")
]
_BOOKKEEPING_TABLES = [
    schema.RECORD_TABLES[kind.name] for kind in RECORD_KINDS if kind.storage.is_bookkeeping
]


class CopySummary(NamedTuple):
    """The size of the ledger that a backup or a restore copied."""

    revision: int
    providers: int
    claims: int


def back_up(location: str, file: Path) -> CopySummary:
    """Copy the ledger at `location`, as of one moment, to a new file.

    Its servers keep running, and it stays in the format that it has.
    """
    if os.path.lexists(file):
        raise BadInput(f"{file}: exists already. Name a new file.")
    with _errors_explained(file), TemporaryDirectory(prefix=".slotwise-", dir=file.parent) as folder:
        copied = _copy_to_file(location, draft := Path(folder, "ledger.db"))
        draft.rename(file)  # A file of that name is thus never half a backup.
        _sync_folder(file.parent)
    return copied


def restore(file: Path, location: str, *, replace: bool = False) -> CopySummary:
    """Copy a backup into the database at `location`. `file` is only read.

    Unless `replace` is set, that database must hold nothing, so that no claim is lost.
    """
    if sqlite.is_served(file):
        raise BadInput(f"{file}: a server is using it, and its later claims would be lost. Stop that server.")
    with (
        _migrated_copy(str(file)) as source,
        opening.connect(location) as target,
        opening.open_last_seen(location) as last_seen,
        (store := Store(target, last_seen)).locked(restoring=True),
    ):
        if not replace and any(
            _count_rows(target, table) for table in _RECORD_TABLES if table not in _BOOKKEEPING_TABLES
        ):
            raise BadInput(
                "--db: holds hosts, claims or usage, which a restore would lose. "
                "Give a new one, or --replace."
            )
        for table in (*reversed(_RECORD_TABLES), schema.events, schema.uptime, schema.receipts):
            target.execute(sa.delete(table))
        copied = _copy_tables(source, target)
        store.record_restore(
            Version(copied.revision, "restored")
        )  # It reads every record, so damage shows now.
        return copied


def read_contents(location: str) -> tuple[int, Change, set[Cell]]:
    """Return a ledger's revision, records and held cells, without changing it or delaying its servers."""
    name = opening.loggable_location(location)
    with _errors_explained(name), opening.snapshot(location) as original:
        damage.check_pages(original, with_indexes=True)
        if (
            _required_format(original, name) == schema.FORMAT
        ):  # After a migration, no server reads these rows.
            row_checks.check_rows(original, (schema.metadata.tables[table] for table in _NOT_COPIED))
    with _migrated_copy(location) as connection, (store := Store(connection)).unlocked() as version:
        return version.revision, store.load_records(), store.held_cells()


@contextmanager
def _migrated_copy(location: str) -> Iterator[sa.Connection]:
    """Yield a connection to a temporary copy of the ledger, checked and in the current format."""
    with (
        _errors_explained(opening.loggable_location(location)),
        TemporaryDirectory(prefix="slotwise-") as folder,
    ):
        _copy_to_file(location, draft := Path(folder, "ledger.db"))
        with sqlite.connect(str(draft)) as connection:
            with connection.begin():
                row_checks.check_rows(connection, schema.metadata.sorted_tables)
            yield connection


def _copy_to_file(location: str, file: Path) -> CopySummary:
    with (
        opening.snapshot(location) as source,
        sqlite.create(file, _required_format(source, opening.loggable_location(location))) as target,
    ):
        return _copy_tables(source, target)


def _required_format(source: sa.Connection, name: str) -> str:
    if (ledger_format := format_of(source, name)) is None:
        raise BadInput(f"{name}: holds no ledger. Check that it is the right one.")
    return ledger_format


def _copy_tables(source: sa.Connection, target: sa.Connection) -> CopySummary:
    """Copy the head, the records, the events and the usage. Both sides have one format, perhaps old."""
    target_schema = sa.MetaData()
    target_schema.reflect(target, only=lambda name, _: name != "alembic_version")
    target.execute(sa.delete(schema.log))
    # The head is updated in place, since servers may be waiting to lock it. Its token makes them reload.
    head = source.execute(sa.select(target_schema.tables["head"])).one()
    target.execute(sa.update(target_schema.tables["head"]), head._asdict())
    for table in target_schema.sorted_tables:
        if table.name not in _NOT_COPIED:
            rows = source.execute(sa.select(table).execution_options(yield_per=_ROWS_AT_A_TIME))
            for chunk in rows.partitions():
                target.execute(sa.insert(table), [row._asdict() for row in chunk])
    return CopySummary(
        head.revision, _count_rows(target, schema.providers), _count_rows(target, schema.consumers)
    )


def _count_rows(connection: sa.Connection, table: sa.Table) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _errors_explained(file: Path | str) -> Iterator[None]:
    """Turn failures of the disk or the database into errors that name the file and the fix."""
    try:
        with damage.detecting_damage():
            yield
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}. Check the path, and that its folder exists.") from None
    except Damaged as error:
        raise BadInput(f"{file}: is damaged: {error.cause}. Use a backup from before that.") from None
    except sa.exc.DBAPIError as error:
        raise Unavailable(f"The copy failed: {first_line(error)}. Mend that, and run it again.") from None
