"""Opening an SQLite file: for one server, durably, and in the current format."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import sqlalchemy as sa

from slotwise.model.errors import BadInput
from slotwise.store.migrations import migrate

_LOCK_TIMEOUT_SECONDS = 10


@contextmanager
def connect(location: str) -> Iterator[sa.Connection]:
    """`location` is a path or an sqlite:/// URL. A missing file is created."""
    path = Path(location.removeprefix("sqlite:///")).expanduser().resolve()
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_only_server(path))
            engine = sa.create_engine("sqlite://", creator=lambda: _open(path), poolclass=sa.NullPool)
            sa.event.listen(engine, "begin", lambda c: c.exec_driver_sql("BEGIN IMMEDIATE"))
            connection = stack.enter_context(engine.connect())
            with connection.begin():
                migrate(connection, str(path))
            connection.connection.cursor().execute("PRAGMA journal_mode = WAL")  # only on a file that is ours
        except (OSError, sa.exc.DBAPIError) as error:
            cause = error.strerror if isinstance(error, OSError) else error.orig
            raise BadInput(
                f"{path}: cannot be opened as a ledger: {cause}. Give --db another path."
            ) from None
        yield connection


@contextmanager
def _only_server(path: Path) -> Iterator[None]:
    if path.is_dir():
        raise BadInput(f"{path}: is a folder. Give --db a file, such as {path / 'ledger.db'}.")
    # A file of its own: closing any descriptor of the database would drop SQLite's locks.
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
    connection = sqlite3.connect(path, _LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = FULL")
    except sqlite3.Error:
        connection.close()
        raise
    return connection
