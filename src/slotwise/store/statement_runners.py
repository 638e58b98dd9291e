"""Runs the statements of every write and every start, with as little overhead as each database allows."""

import sqlite3
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

Row = dict[str, Any]

_ROWS_AT_A_TIME = 128  # So few that they are still in the processor's cache when they are decoded.


class StatementRunner:
    """Runs statements within the connection's current transaction."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def execute_many(self, statement: sa.Executable, rows: list[Row]) -> None:
        if rows:
            self._connection.execute(statement, rows)

    def fetch_all(self, statement: sa.Executable, row: Row) -> Sequence[Sequence[Any]]:
        return self._connection.execute(statement, row).all()

    def fetch_in_chunks(self, statement: sa.Executable) -> Iterator[Sequence[Sequence[Any]]]:
        return self._connection.execute(statement).partitions(_ROWS_AT_A_TIME)


class SqliteStatementRunner(StatementRunner):
    """Hands statements straight to the driver, since SQLAlchemy takes several times SQLite's time."""

    def execute_many(self, statement: sa.Executable, rows: list[Row]) -> None:
        if rows:
            text, constants = _compile(statement, *rows[0])
            try:
                self._driver().executemany(text, [constants | row for row in rows] if constants else rows)
            except sqlite3.Error as error:
                raise _as_sqlalchemy_error(text, error) from error

    def fetch_all(self, statement: sa.Executable, row: Row) -> Sequence[Sequence[Any]]:
        text, constants = _compile(statement, *row)
        try:
            return self._driver().execute(text, constants | row).fetchall()
        except sqlite3.Error as error:
            raise _as_sqlalchemy_error(text, error) from error

    def fetch_in_chunks(self, statement: sa.Executable) -> Iterator[Sequence[Sequence[Any]]]:
        text, constants = _compile(statement)
        try:
            cursor = self._driver().execute(text, constants)
            while rows := cursor.fetchmany(_ROWS_AT_A_TIME):
                yield rows
        except sqlite3.Error as error:
            raise _as_sqlalchemy_error(text, error) from error

    def _driver(self) -> sqlite3.Connection:
        driver = self._connection.connection.dbapi_connection
        assert isinstance(driver, sqlite3.Connection)
        return driver


def runner_of(connection: sa.Connection) -> StatementRunner:
    return (
        SqliteStatementRunner(connection)
        if connection.dialect.name == "sqlite"
        else StatementRunner(connection)
    )


@lru_cache(256)
def _compile(statement: sa.ClauseElement, *keys: str) -> tuple[str, Row]:
    """Return a statement's SQL, and the values of the parameters that are not among `keys`."""
    compiled = statement.compile(dialect=sqlite.dialect(paramstyle="named"), column_keys=list(keys))
    return str(compiled), {name: value for name, value in compiled.params.items() if name not in keys}


def _as_sqlalchemy_error(text: str, error: sqlite3.Error) -> Exception:
    return sa.exc.DBAPIError.instance(text, None, error, sqlite3.Error)
