"""Opening a PostgreSQL database, which several servers may share. This needs the `postgres` extra."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from slotwise.model.errors import BadInput, Unavailable
from slotwise.store.migrations import migrate
from slotwise.store.store import first_line

_MIGRATION_LOCK = 0x510775E  # any number that only Slotwise uses
# A server that stalls while it holds the head row must lose it, and one that is cut off must notice.
_SETTINGS = "SET lock_timeout = '10s'; SET idle_in_transaction_session_timeout = '30s'"
_DEFAULTS = {
    "application_name": "slotwise",
    "connect_timeout": "5",
    "tcp_user_timeout": "15000",
    "keepalives_idle": "5",
}


@contextmanager
def connect(url: str) -> Iterator[sa.Connection]:
    """`url` is as libpq reads it, so it may name several hosts, and PGPASSWORD or ~/.pgpass may add to it."""
    try:
        parameters: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
    except psycopg.Error:  # its message may quote the password
        raise BadInput(
            "--db: is not a PostgreSQL URL. Write it like postgresql://USER@HOST/DATABASE."
        ) from None

    def open_one() -> psycopg.Connection[Any]:
        connection = psycopg.connect(**parameters)
        connection.execute(_SETTINGS)
        connection.commit()
        return connection

    engine = sa.create_engine(
        "postgresql+psycopg://", creator=open_one, poolclass=sa.NullPool, isolation_level="READ COMMITTED"
    )
    with ExitStack() as stack:
        try:
            connection = stack.enter_context(engine.connect())
            with connection.begin():
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                migrate(connection, f"database {parameters.get('dbname', '')}".strip())
        except sa.exc.DBAPIError as error:
            raise Unavailable(
                f"--db: {first_line(error)}. Check the URL, and that the database exists."
            ) from None
        yield connection
