"""Opens an SQLite file: for one server, durably, and in the current format."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import sqlalchemy as sa

from slotwise.model.errors import BadInput
from slotwise.store import damage
from slotwise.store.head_file import open_head_file
from slotwise.store.migrations import migrate
from slotwise.store.restore_detection import LastSeen
from slotwise.store.statement_runners import SqliteStatementRunner

_LOCK_TIMEOUT_SECONDS = 10
_CACHE_KIB = 32 * 1024
_CHECKPOINT_PAGES = 4096  # A page that many commits have changed is then copied back only once.


@contextmanager
def connect(location: str) -> Iterator[sa.Connection]:
    """Connect for writing, as the only server.

    `location` is a path or an sqlite:/// URL. A missing file is created.
    """
    path = _path_of(location)
    with ExitStack() as stack:
        with damage.detecting_damage(), _errors_explained(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_server_lock(path))
            connection = stack.enter_context(_engine(path, "BEGIN IMMEDIATE").connect())
            with connection.begin():
                damage.check_pages(connection, with_indexes=False)
                # The check reads each page once, so a large cache would only have slowed it.
                connection.exec_driver_sql(f"PRAGMA cache_size = -{_CACHE_KIB}")
                migrate(connection, str(path))
            # This changes the file, so it waits until the migration has shown that the file is a ledger.
            connection.connection.cursor().execute("PRAGMA journal_mode = WAL")
        yield connection


def open_last_seen(location: str) -> AbstractContextManager[LastSeen]:
    return open_head_file(_path_of(location))


@contextmanager
def snapshot(location: str) -> Iterator[sa.Connection]:
    """Connect for reading the ledger as it is at this moment."""
    path = _path_of(location)
    with ExitStack() as stack:
        with damage.detecting_damage(), _errors_explained(path):
            path.stat()  # This fails for a missing file, which SQLite would create.
            connection = stack.enter_context(_engine(path, "BEGIN").connect())
            connection.exec_driver_sql(
                "SELECT count(*) FROM sqlite_master"
            )  # This first read sets the moment.
        yield connection


@contextmanager
def create(path: Path, in_format: str) -> Iterator[sa.Connection]:
    """Create a ledger, to be filled in one transaction.

    It has no write-ahead log, so the one file is all of it.
    """
    path.touch(0o600)
    with _engine(path, "BEGIN IMMEDIATE").begin() as connection:
        migrate(connection, str(path), in_format)
        yield connection


def is_served(path: Path) -> bool:
    """Return whether a server holds the lock on this ledger."""
    try:
        with Path(f"{path.resolve()}.lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _path_of(location: str) -> Path:
    return Path(location.removeprefix("sqlite:///")).expanduser().resolve()


def _engine(path: Path, begin_sql: str) -> sa.Engine:
    """Build an engine that starts each transaction with `begin_sql`."""
    engine = sa.create_engine("sqlite://", creator=lambda: _open(path), poolclass=sa.NullPool)
    begin_statement = sa.text(begin_sql)
    sa.event.listen(
        engine, "begin", lambda connection: SqliteStatementRunner(connection).fetch_all(begin_statement, {})
    )
    return engine


@contextmanager
def _errors_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sa.exc.DBAPIError) as error:
        if (
            isinstance(error, sa.exc.DBAPIError)
            and damage.sqlite_result_code(error) == sqlite3.SQLITE_CORRUPT
        ):
            raise damage.Damaged(str(error.orig)) from None
        cause = error.strerror if isinstance(error, OSError) else error.orig
        raise BadInput(
            f"{path}: cannot be opened as a ledger: {cause}. Give the ledger's path, as with --db."
        ) from None


@contextmanager
def _server_lock(path: Path) -> Iterator[None]:
    """Hold the lock that keeps a second server off the ledger, and create a missing ledger file."""
    if path.is_dir():
        raise BadInput(f"{path}: is a folder. Give --db a file, such as {path / 'ledger.db'}.")
    # The lock has a file of its own: closing any descriptor of the database would drop SQLite's locks.
    descriptor = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(
                f"{path}: another server is using it. Stop that one, or give another --db."
            ) from None
        if not path.exists():
            path.touch(0o600)
        yield
    finally:
        os.close(descriptor)


def _open(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
    )
    connection.text_factory = bytes.decode  # The default reports bad text like an outage, and quotes it all.
    try:
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES}")
    except sqlite3.Error:
        connection.close()
        raise
    return connection
