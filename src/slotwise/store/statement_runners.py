"""Runs the statements of every write and every start, with as little overhead as each database allows."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.sql.compiler import SQLCompiler

Row = dict[str, Any]

_ROWS_AT_A_TIME = 128  # So few that they are still in the processor's cache when they are decoded.


class StatementRunner:
    """Runs statements within the connection's current transaction."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection, self.dialect = connection, connection.dialect.name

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
            text, parameters_of = _compile(statement, *rows[0])
            try:
                self._driver().executemany(text, map(parameters_of, rows))
            except sqlite3.Error as error:
                raise _as_sqlalchemy_error(text, error) from error

    def fetch_all(self, statement: sa.Executable, row: Row) -> Sequence[Sequence[Any]]:
        text, parameters_of = _compile(statement, *row)
        try:
            return self._driver().execute(text, parameters_of(row)).fetchall()
        except sqlite3.Error as error:
            raise _as_sqlalchemy_error(text, error) from error

    def fetch_in_chunks(self, statement: sa.Executable) -> Iterator[Sequence[Sequence[Any]]]:
        text, parameters_of = _compile(statement)
        try:
            cursor = self._driver().execute(text, parameters_of({}))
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


def insert_for(dialect: str, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """Return an insert to which a clause can be added for rows that exist."""
    return postgresql.insert(table) if dialect == "postgresql" else sqlite.insert(table)


@lru_cache(256)
def _compile(statement: sa.ClauseElement, *keys: str) -> tuple[str, Callable[[Row], Sequence[Any]]]:
    """Return a statement's SQL, and a function that lists its parameters for a row with these keys.

    The driver binds parameters by position in half the time that it takes by name.
    """
    compiled = statement.compile(dialect=sqlite.dialect(paramstyle="qmark"), column_keys=list(keys))
    assert isinstance(compiled, SQLCompiler)
    names = compiled.positiontup or []
    constants = {name: value for name, value in compiled.params.items() if name not in keys}
    if constants or len(names) < 2:  # With one name, `itemgetter` gives no tuple.
        return str(compiled), lambda row: [*map((constants | row).__getitem__, names)]
    return str(compiled), itemgetter(*names)


def _as_sqlalchemy_error(text: str, error: sqlite3.Error) -> Exception:
    return sa.exc.DBAPIError.instance(text, None, error, sqlite3.Error)
