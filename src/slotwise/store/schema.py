"""The tables. Records are JSON in `body`; the other columns exist for the database's own checks."""

from sqlalchemy import (
    BigInteger,
    Column,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

FORMAT = "3"

metadata = MetaData()

head = Table(
    "head",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("ledger", Text, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("token", Text, nullable=False),
)

log = Table(
    "log",
    metadata,
    Column("revision", BigInteger, primary_key=True, autoincrement=False),
    Column("previous_token", Text, nullable=False),
    Column("body", Text, nullable=False),
)

providers = Table(
    "providers",
    metadata,
    Column("uuid", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("generation", BigInteger, nullable=False, server_default="0"),
    UniqueConstraint("name", name="one_provider_for_a_name"),
)

consumers = Table(
    "consumers",
    metadata,
    Column("uuid", Text, primary_key=True),
    Column("project", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("body", Text, nullable=False),
    UniqueConstraint("project", "name", name="one_claim_for_a_name"),
)

terms = Table(
    "terms", metadata, Column("kind", Text, primary_key=True), Column("name", Text, primary_key=True)
)

reports = Table(
    "reports", metadata, Column("name", Text, primary_key=True), Column("body", Text, nullable=False)
)

# These two forbid double allocation, whatever the scheduler does: a device has one mode,
# and a cell has one holder, in that mode.
modes = Table(
    "modes",
    metadata,
    Column("device", Text, ForeignKey("providers.uuid", name="a_held_device_stays"), primary_key=True),
    Column("mode", Text, nullable=False),
    UniqueConstraint("device", "mode", name="the_mode_of_a_device"),
)

cells = Table(
    "cells",
    metadata,
    Column("device", Text, primary_key=True),
    Column("cell", Integer, primary_key=True, autoincrement=False),
    Column("mode", Text, nullable=False),
    Column(
        "consumer", Text, ForeignKey("consumers.uuid", name="a_cell_has_a_holder"), nullable=False, index=True
    ),
    ForeignKeyConstraint(["device", "mode"], ["modes.device", "modes.mode"], name="one_mode_at_a_time"),
)

cleanups = Table(
    "cleanups", metadata, Column("uuid", Text, primary_key=True), Column("body", Text, nullable=False)
)

# An accelerator request's name is its uuid.
credentials, quotas, profiles, device_profiles, accelerator_requests = (
    Table(name, metadata, Column("name", Text, primary_key=True), Column("body", Text, nullable=False))
    for name in ("credentials", "quotas", "profiles", "device_profiles", "accelerator_requests")
)

events = Table(
    "events",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("at", BigInteger, nullable=False),  # in microseconds since 1970
    Column("host", Text),
    Column("project", Text),
    Column("claim", Text),
    Column("body", Text, nullable=False),
    Index("events_by_time", "at"),
    Index("events_by_host", "host", "id"),
    Index("events_by_project", "project", "id"),
    Index("events_by_claim", "claim", "id"),
)

# Written outside the lock. Only a change of `beat` means anything, so no clocks are compared.
heartbeats = Table(
    "heartbeats", metadata, Column("host", Text, primary_key=True), Column("beat", Text, nullable=False)
)
