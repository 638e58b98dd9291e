"""Stores the one snapshot. It is disposable: one that is damaged, or from other code, reads as none."""

import hashlib

import sqlalchemy as sa

from slotwise.store.schema import snapshots
from slotwise.store.statement_runners import insert_for

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def write(connection: sa.Connection, contents: bytes, layout: bytes) -> None:
    """Replace the snapshot. `layout` identifies the code that made it."""
    statement = insert_for(connection.dialect.name, snapshots)
    connection.execute(
        statement.on_conflict_do_update(index_elements=["id"], set_={"body": statement.excluded.body}),
        {"id": 1, "body": _checksum(contents, layout) + contents},
    )


def read(connection: sa.Connection, layout: bytes) -> bytes | None:
    # Damage may have given the value another type, since SQLite takes any in any column.
    body: bytes = connection.scalar(sa.select(sa.cast(snapshots.c.body, sa.LargeBinary))) or b""
    checksum, contents = body[:_CHECKSUM_BYTES], body[_CHECKSUM_BYTES:]
    return contents if checksum == _checksum(contents, layout) else None


def _checksum(contents: bytes, layout: bytes) -> bytes:
    return hashlib.sha256(layout + contents).digest()
