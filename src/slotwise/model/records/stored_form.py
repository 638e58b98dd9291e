"""The flat form in which records are stored and exported.

In memory, a large record groups its fields into parts: a consumer's lease is `lifetime.expires_at`.
Stored, the fields of the parts stand beside the record's own: `{"uuid": …, "expires_at": …}`.
So regrouping fields changes no row. The change log does hold the grouped form, so a regrouping still needs a
new format, which may have an empty migration: servers then reload, and read no older entry.
"""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec.structs import FieldInfo, astuple, fields, replace

from slotwise.model.base import Value

Record = TypeVar("Record", bound=Value)


class RecordPart(Value, frozen=True):
    """A group of a record's fields. Each has a default, and the parts come last in their record."""


class _PartLayout(NamedTuple):
    name: str
    part_type: type[RecordPart]
    positions: slice
    """Where the part's fields are among those of the flat form."""
    default: RecordPart
    default_values: tuple[object, ...]


class StoredForm(Generic[Record]):
    """Converts one type of record to and from `flat_type`, a struct with the fields of all its parts."""

    def __init__(self, record_type: type[Record]) -> None:
        self._record_type = record_type
        self._parts: list[_PartLayout] = []
        flat_fields = [field for field in fields(record_type) if not isinstance(field.default, RecordPart)]
        self._direct_count = len(flat_fields)
        paths = [field.name for field in flat_fields]
        for field in fields(record_type)[self._direct_count :]:
            part_fields = fields(field.type)
            positions = slice(len(flat_fields), len(flat_fields) + len(part_fields))
            self._parts.append(
                _PartLayout(field.name, field.type, positions, field.default, astuple(field.default))
            )
            flat_fields += part_fields
            paths += [f"{field.name}.{part_field.name}" for part_field in part_fields]
        self._flat_values = attrgetter(*paths)
        self.flat_type: Any = record_type
        if self._parts:
            definitions = [_definition(field) for field in flat_fields]
            self.flat_type = msgspec.defstruct(record_type.__name__, definitions, bases=(Value,), frozen=True)

    def flatten(self, record: Record) -> Any:
        return self.flat_type(*self._flat_values(record)) if self._parts else record

    def unflatten(self, flat: Any) -> Record:
        return next(self.from_columns([[value] for value in astuple(flat)]))

    def as_loaded(self, record: Record) -> Record:
        """Return an equal record that encodes as it will once it has been stored and loaded.

        An encoder omits a part only if it is the default object itself, which a loaded record then has.
        """
        defaults = {
            layout.name: layout.default
            for layout in self._parts
            if (part := getattr(record, layout.name)) is not layout.default and part == layout.default
        }
        return replace(record, **defaults) if defaults else record

    def from_columns(self, columns: Sequence[Sequence[object]]) -> Iterator[Record]:
        """Build records from a column for each field of the flat form. Default parts share one object."""
        parts = [_parts_from(layout, columns[layout.positions]) for layout in self._parts]
        return map(self._record_type, *columns[: self._direct_count], *parts)


def _parts_from(layout: _PartLayout, columns: Sequence[Sequence[object]]) -> list[RecordPart]:
    _, part_type, _, default, default_values = layout
    rows = len(columns[0])
    if all(column.count(value) == rows for column, value in zip(columns, default_values, strict=True)):
        return [default] * rows
    return [
        default if values == default_values else part_type(*values) for values in zip(*columns, strict=True)
    ]


def _definition(field: FieldInfo) -> tuple[str, Any, Any]:
    """Return a field as `defstruct` takes it."""
    if field.default_factory is not msgspec.NODEFAULT:
        return field.name, field.type, msgspec.field(default_factory=field.default_factory)
    return field.name, field.type, msgspec.field(default=field.default)
