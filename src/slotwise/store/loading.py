"""Loads every record of a ledger, as one change that builds its fleet."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from operator import attrgetter, itemgetter
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import astuple, force_setattr

from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import (
    RECORD_KINDS,
    Change,
    RecordKind,
)
from slotwise.model.records.stored_form import StoredForm
from slotwise.store import schema
from slotwise.store.statement_runners import runner_of

_BodyDecoder = Callable[[Iterable[str]], Iterable[Any]]


def load_records(connection: sa.Connection) -> Change:
    records = {kind.name: _load_kind(connection, kind) for kind in RECORD_KINDS}
    columns = schema.providers.c
    raised = sa.select(columns.uuid, columns.generation).where(columns.generation != 0)
    generations = dict.fromkeys(records["providers"], 0)
    for rows in runner_of(connection).fetch_in_chunks(raised):
        generations.update(map(tuple, rows))
    return Change(generations=msgspec.convert(generations, dict[str, int]), **records)


def _load_kind(connection: sa.Connection, kind: RecordKind) -> Any:
    """Return the records of one kind by key, in an order that does not depend on the database."""
    storage, table = kind.storage, schema.RECORD_TABLES[kind.name]
    key_columns: list[sa.ColumnElement[str]] = [table.c[name] for name in storage.key_columns]
    keys: list[str] = []
    records: list[Any] = []
    shared_values: dict[object, object] = {}
    if not storage.has_body:
        for rows in _chunks(connection, *key_columns):
            records += (msgspec.convert(tuple(row), kind.record_type) for row in rows)
        keys += map(":".join, records)
    elif storage.key_columns == ("uuid",):  # These are most records, and they have their keys in them.
        decode = _body_decoder(kind.record_type, storage.shared_fields)
        for rows in _chunks(connection, table.c.body):
            records += (chunk := list(decode(map(itemgetter(0), rows))))
            if kind.record_type is Consumer:
                _share_equal_values(chunk, shared_values)
        keys += map(attrgetter("uuid"), records)
    else:
        decode = _body_decoder(kind.record_type, storage.shared_fields)
        joined_key = reduce(lambda left, right: left + ":" + right, key_columns)
        for rows in _chunks(connection, joined_key, table.c.body):
            keys += map(str, map(itemgetter(0), rows))
            records += decode(map(itemgetter(1), rows))
    sort_keys = list(map(attrgetter(storage.load_order), records)) if storage.load_order else keys
    order = sorted(range(len(keys)), key=sort_keys.__getitem__)
    return dict(zip(map(keys.__getitem__, order), map(records.__getitem__, order), strict=True))


def _share_equal_values(consumers: Iterable[Consumer], shared: dict[object, object]) -> None:
    """Make the equal values in newly decoded allocations one object, which saves a seventh of the memory."""
    allocations = [allocation for consumer in consumers for share in consumer.shares for allocation in share]
    for field in ("need", "provider", "resource_class", "footprint"):
        values = list(map(attrgetter(field), allocations))
        for allocation, value in zip(allocations, map(shared.setdefault, values, values), strict=True):
            force_setattr(allocation, field, value)


def _chunks(connection: sa.Connection, *columns: sa.ColumnElement[Any]) -> Iterator[Sequence[Sequence[Any]]]:
    return runner_of(connection).fetch_in_chunks(sa.select(*columns))


class _SharedValues(dict[bytes, object]):
    """The values of one field, by their JSON. Each text is decoded once, so equal values are shared."""

    def __init__(self, field_type: Any) -> None:
        self._decode = msgspec.json.Decoder(field_type).decode

    def __missing__(self, text: bytes) -> object:
        self[text] = value = self._decode(text)
        return value


def _body_decoder(record_type: Any, shared_fields: Sequence[str]) -> _BodyDecoder:
    """Build a function that decodes rows' bodies. Its first pass leaves the shared fields as raw JSON.

    It works on a field at a time, since `map` over a column runs without the interpreter.
    """
    stored_form = StoredForm(record_type)
    definitions: list[Any] = []
    shared_by_position: list[tuple[int, _SharedValues]] = []
    for position, field in enumerate(msgspec.structs.fields(stored_form.flat_type)):
        field_type, default = field.type, field.default
        if field.default_factory is not msgspec.NODEFAULT:
            default = field.default_factory()
        if field.name in shared_fields:
            shared_by_position.append((position, _SharedValues(field_type)))
            field_type = msgspec.Raw
            default = default if field.required else msgspec.Raw(msgspec.json.encode(default))
        definitions.append((field.name, field_type, msgspec.field(default=default, name=field.encode_name)))
    first_pass = msgspec.json.Decoder(msgspec.defstruct(record_type.__name__, definitions, gc=False)).decode

    def decode(bodies: Iterable[str]) -> Iterable[Any]:
        columns: list[Sequence[Any]] = list(zip(*map(astuple, map(first_pass, bodies)), strict=True))
        for position, shared_values in shared_by_position:
            columns[position] = [*map(shared_values.__getitem__, map(bytes, columns[position]))]
        return stored_form.from_columns(columns)

    return decode
