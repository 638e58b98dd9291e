"""The tables. Records are JSON in `body`; the other columns exist for the database's own checks."""

from pkgutil import iter_modules

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

from slotwise.model.records.registry import (
    RECORD_KINDS,
    RecordKind,
)
from slotwise.store.migrations import versions

FORMAT = str(max(int(module.name.split("_")[1]) for module in iter_modules(versions.__path__)))
"""The ledger's current format, which is the highest N among the migrations named `format_N_SUBJECT`."""

metadata = MetaData()

head = Table(
    "head",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("ledger", Text, nullable=False),  # This is random, and signs the agents' bookmarks.
    Column("revision", BigInteger, nullable=False),
    Column("token", Text, nullable=False),
    Column("home", Text),  # The PostgreSQL cluster, timeline and table on which it was last served.
    Column("usage_since", BigInteger),  # When an older ledger began to count usage, in milliseconds.
)

log = Table(
    "log",
    metadata,
    Column("revision", BigInteger, primary_key=True, autoincrement=False),
    Column("previous_token", Text, nullable=False),
    Column("body", Text, nullable=False),
)


def _record_table(kind: RecordKind) -> Table:
    storage = kind.storage
    value_columns = (*storage.unique_fields, "body") if storage.has_body else ()
    table = Table(
        storage.table or kind.name,
        metadata,
        *(Column(name, Text, primary_key=True) for name in storage.key_columns),
        *(Column(name, Text, nullable=False) for name in value_columns),
    )
    if storage.unique_fields:
        table.append_constraint(UniqueConstraint(*storage.unique_fields, name=storage.unique_constraint))
    return table


RECORD_TABLES = {kind.name: _record_table(kind) for kind in RECORD_KINDS}

providers, consumers = RECORD_TABLES["providers"], RECORD_TABLES["consumers"]
providers.append_column(Column("generation", BigInteger, nullable=False, server_default="0"))

# This forbids double allocation, whatever the scheduler does. `held_cells.py` says how.
held_cells = Table(
    "held_cells",
    metadata,
    Column("device", Text, ForeignKey("providers.uuid", name="a_held_device_remains"), primary_key=True),
    Column("word", Integer, primary_key=True, autoincrement=False),
    Column("mode", Text, nullable=False),
    Column("bits", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

events = Table(
    "events",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("at", BigInteger, nullable=False),  # In microseconds since 1970.
    Column("host", Text),
    Column("project", Text),
    Column("claim", Text),
    Column("body", Text, nullable=False),
    Index("events_by_time", "at"),
    Index("events_by_host", "host", "id"),
    Index("events_by_project", "project", "id"),
    Index("events_by_claim", "claim", "id"),
)

# This has the periods that have ended, and is never trimmed. Times are in milliseconds since 1970. Its key
# orders it by time, so it needs no index, and a commit writes to just one more page of an SQLite file.
usage = Table(
    "usage",
    metadata,
    Column("ended", BigInteger, primary_key=True, autoincrement=False),
    Column("revision", BigInteger, primary_key=True, autoincrement=False),
    Column("position", Integer, primary_key=True, autoincrement=False),  # Among the rows of that revision.
    Column("started", BigInteger, nullable=False),
    *(Column(name, Text, nullable=False) for name in ("project", "claim", "uuid", "labels", "units")),
    sqlite_with_rowid=False,
)

# No server holds these in memory, so they are not in the log.
receipts = Table(
    "receipts",
    metadata,
    Column("key", Text, primary_key=True),
    Column("served", Double, nullable=False),  # The seconds served, as of the last mark before it.
    Column("body", Text, nullable=False),
    Index("receipts_by_age", "served"),
)

# This has the last mark in each period of service. It is written outside the lock.
uptime = Table(
    "uptime",
    metadata,
    Column("period", BigInteger, primary_key=True, autoincrement=False),
    Column("served", Double, nullable=False),  # In seconds.
    Column("at", Text, nullable=False),
    Column("last_event", BigInteger, nullable=False),
    Column("disputed", Double),  # The seconds served when two marks' clocks last disagreed.
)

# This has a row for each run of a server that has had an agent. It is written outside the lock.
bookmarks = Table(
    "bookmarks",
    metadata,
    Column("issuer", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False),
)

# This is written outside the lock. Only a change of `beat` means anything, so no clocks are compared.
heartbeats = Table(
    "heartbeats", metadata, Column("host", Text, primary_key=True), Column("beat", Text, nullable=False)
)

# This has at most one row, which only speeds up a restart. It is written outside the lock.
snapshots = Table(
    "snapshots",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("body", LargeBinary, nullable=False),
)
