"""Reads every row, so that damage shows before somebody needs that row."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
import sqlalchemy as sa

from slotwise.store import change_log, damage, events, receipts, schema, uptime, usage

_ROWS_AT_A_TIME = 1000
_CHECKS_OF_A_ROW: dict[sa.Table, Callable[[Any], object]] = {
    schema.events: events.check_row,
    schema.usage: usage.check_row,
    schema.receipts: lambda row: receipts.decode(row.body),
}


def check_rows(connection: sa.Connection, tables: Iterable[sa.Table]) -> None:
    """Raise `Damaged` if a row of these tables is malformed.

    Records' bodies are checked when the fleet is loaded.
    """
    for table in tables:
        with damage.detecting_damage(f"a row of {table.name}"):
            if table is schema.log:
                change_log.check(connection)
            elif table is schema.uptime:
                uptime.check(connection)
            elif table is not schema.snapshots:  # A damaged snapshot is merely ignored.
                _check_table(connection, table)


def _check_table(connection: sa.Connection, table: sa.Table) -> None:
    """Check the type of every value, since SQLite takes a value of any type in any column."""
    fields = [(str(column.name), _type_of(column)) for column in table.columns]
    row_type = msgspec.defstruct("Row", fields, array_like=True)
    check_row = _CHECKS_OF_A_ROW.get(table)
    with connection.execute(sa.select(table).execution_options(yield_per=_ROWS_AT_A_TIME)) as rows:
        for row in rows:
            typed_row = msgspec.convert(tuple(row), row_type)
            if check_row:
                check_row(typed_row)


def _type_of(column: sa.Column[Any]) -> Any:
    return column.type.python_type | None if column.nullable else column.type.python_type
