"""Every kind of record that the ledger keeps, and the `Change` that writes and deletes them.

To add a kind, give it a line in `Records` and one in `Change`, and create its table in a migration.
Its rows, the log, loading, the fleet in memory, the audit and backups all follow from `RECORD_KINDS`.
"""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from operator import attrgetter
from typing import Annotated, Any, NamedTuple, Protocol, TypeVar, get_args, get_type_hints

from msgspec.structs import astuple

from slotwise.model.accelerators import AcceleratorRequest, DeviceProfile
from slotwise.model.access import Credential, SignOuts
from slotwise.model.base import Value
from slotwise.model.fabrics import Fabric
from slotwise.model.hosts import Host
from slotwise.model.quotas import Quota
from slotwise.model.records.cleanups import Cleanup
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.custom_names import CustomName
from slotwise.model.records.providers import Provider
from slotwise.model.records.reservations import MaintenanceWindow, Reservation
from slotwise.model.records.restores import Restore
from slotwise.model.requests import Request

Record = TypeVar("Record")
Writes = dict[str, Record | None]
"""The records of one kind that a change writes, by key. None deletes the record under that key."""


class Storage(NamedTuple):
    """How a kind of record is stored. By default its table has its key in `name`, and its JSON in `body`."""

    table: str | None = None
    """The table's name, if it is not the kind's."""
    key_columns: tuple[str, ...] = ("name",)
    """If there are several, the key is their values joined by colons."""
    has_body: bool = True
    """A record without a body consists of its key columns alone."""
    unique_fields: tuple[str, ...] = ()
    """Fields that also get columns, on which the database holds the constraint `unique_constraint`."""
    unique_constraint: str | None = None
    shared_fields: tuple[str, ...] = ()
    """Fields whose values repeat across a fleet, and are loaded into one object each to save memory."""
    load_order: str | None = None
    """The field by which records are sorted as they are loaded, if that is not their key."""
    is_bookkeeping: bool = False
    """Whether a ledger that has only such records counts as empty, and so may be restored over."""


_PROVIDERS = Storage(
    key_columns=("uuid",),
    unique_fields=("name",),
    unique_constraint="one_provider_for_a_name",
    shared_fields=("root", "parent", "attributes", "inventories", "offers"),
    load_order="name",
)
_CONSUMERS = Storage(
    key_columns=("uuid",),
    unique_fields=("project", "name"),
    unique_constraint="one_claim_for_a_name",
    shared_fields=("project", "request"),
    load_order="name",
)
_RESERVATIONS = Storage(
    key_columns=("uuid",), unique_fields=("project", "name"), unique_constraint="one_reservation_for_a_name"
)
_CUSTOM_NAMES = Storage(table="terms", key_columns=("kind", "name"), has_body=False)


class Records:
    """All the records of a ledger: one mapping for each kind, from key to record."""

    providers: Annotated[dict[str, Provider], _PROVIDERS]
    consumers: Annotated[dict[str, Consumer], _CONSUMERS]
    cleanups: Annotated[dict[str, Cleanup], Storage(key_columns=("uuid",))]
    reservations: Annotated[dict[str, Reservation], _RESERVATIONS]
    windows: Annotated[dict[str, MaintenanceWindow], Storage(key_columns=("uuid",))]
    custom_names: Annotated[dict[str, CustomName], _CUSTOM_NAMES]
    reports: dict[str, Host]
    """By name, the reports of hosts whose root is Nova's, so that their devices return whenever it does."""
    quotas: dict[str, Quota]
    """By project."""
    profiles: dict[str, Request]
    fabrics: dict[str, Fabric]
    """The only key is `FLEET_FABRIC`."""
    device_profiles: dict[str, DeviceProfile]
    accelerator_requests: Annotated[MutableMapping[str, AcceleratorRequest], Storage(load_order="created_at")]
    """By uuid."""
    credentials: dict[str, Credential]
    """By the name of the token."""
    sign_outs: Annotated[dict[str, SignOuts], Storage(is_bookkeeping=True)]
    """By the name of the token."""
    restores: Annotated[dict[str, Restore], Storage(is_bookkeeping=True)]
    """By revision."""

    def __init__(self) -> None:
        for kind in RECORD_KINDS:
            setattr(self, kind.name, {})


class Change(Value, frozen=True, kw_only=True):
    """What one command writes and deletes. Each field of `Records` is here, as `Writes`."""

    providers: Writes[Provider] = {}
    consumers: Writes[Consumer] = {}
    cleanups: Writes[Cleanup] = {}
    reservations: Writes[Reservation] = {}
    windows: Writes[MaintenanceWindow] = {}
    custom_names: Writes[CustomName] = {}
    reports: Writes[Host] = {}
    quotas: Writes[Quota] = {}
    profiles: Writes[Request] = {}
    fabrics: Writes[Fabric] = {}
    device_profiles: Writes[DeviceProfile] = {}
    accelerator_requests: Writes[AcceleratorRequest] = {}
    credentials: Writes[Credential] = {}
    sign_outs: Writes[SignOuts] = {}
    restores: Writes[Restore] = {}

    generations: dict[str, int] = {}
    """Providers' new generations. They are kept apart from the records, because every grant raises some."""
    progressed: tuple[Consumer, ...] = ()
    """Consumers that change while their allocations do not. Saying so spares a large gang much work."""
    reason: str | None = None
    """Why the consumers or reservations are deleted, for the events."""

    def __bool__(self) -> bool:
        return any(astuple(self))

    def writes_by_kind(self) -> Iterator[tuple["RecordKind", Writes[Any]]]:
        """Yield each kind of which it writes or deletes a record, with those writes."""
        return (
            (kind, writes) for kind, writes in zip(RECORD_KINDS, _all_writes(self), strict=True) if writes
        )

    @property
    def touches_only_claims(self) -> bool:
        """Whether it changes nothing but consumers and generations, as most changes do."""
        return not any(_writes_beside_consumers(self))

    @property
    def claims(self) -> list[str]:
        """The uuids of the consumers that it touches."""
        return [*self.consumers, *[consumer.uuid for consumer in self.progressed]]


class RecordKind(NamedTuple):
    name: str
    """Its field in `Records` and in `Change`."""
    record_type: Any
    storage: Storage


def _declared_kinds() -> Iterator[RecordKind]:
    for name, annotation in get_type_hints(Records, include_extras=True).items():
        mapping, storage = (
            get_args(annotation) if hasattr(annotation, "__metadata__") else (annotation, Storage())
        )
        _, record_type = get_args(mapping)
        yield RecordKind(name, record_type, storage)


RECORD_KINDS = tuple(_declared_kinds())
_all_writes = attrgetter(*(kind.name for kind in RECORD_KINDS))
_writes_beside_consumers = attrgetter(*(kind.name for kind in RECORD_KINDS if kind.name != "consumers"))


class _HasUuid(Protocol):
    @property
    def uuid(self) -> str: ...


RecordWithUuid = TypeVar("RecordWithUuid", bound=_HasUuid)


def by_uuid(records: Iterable[RecordWithUuid]) -> Writes[RecordWithUuid]:
    """Return the writes that store these records."""
    return {record.uuid: record for record in records}


def deleting(keys: Iterable[str]) -> Writes[Any]:
    """Return the writes that delete the records under these keys."""
    return dict.fromkeys(keys)


def written(writes: Mapping[str, Record | None]) -> list[Record]:
    """Return the records that some writes store."""
    return [record for record in writes.values() if record is not None]


def deleted(writes: Mapping[str, object]) -> list[str]:
    """Return the keys of the records that some writes delete."""
    return [key for key, record in writes.items() if record is None]
