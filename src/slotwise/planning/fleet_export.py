"""Defines the file that `slotwise export fleet` writes, and `--fleet` reads back."""

from typing import Any

from slotwise.model.base import Value
from slotwise.model.fabrics import Fabric
from slotwise.model.quotas import Quota
from slotwise.model.records.cleanups import Cleanup
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.custom_names import CustomName
from slotwise.model.records.providers import Provider
from slotwise.model.records.registry import Change, by_uuid
from slotwise.model.records.reservations import MaintenanceWindow, Reservation
from slotwise.model.records.stored_form import StoredForm
from slotwise.model.requests import Request
from slotwise.state.fleet import Fleet

FORMAT = 1

_PROVIDER_FORM, _CONSUMER_FORM = StoredForm(Provider), StoredForm(Consumer)
StoredProvider: Any = _PROVIDER_FORM.flat_type
StoredConsumer: Any = _CONSUMER_FORM.flat_type


class ExportedRecords(Value, frozen=True):
    """The records that decisions depend on. Tokens are left out."""

    providers: tuple[StoredProvider, ...] = ()
    generations: dict[str, int] = {}
    consumers: tuple[StoredConsumer, ...] = ()
    terms: tuple[CustomName, ...] = ()
    cleanups: tuple[Cleanup, ...] = ()
    quotas: dict[str, Quota] = {}
    profiles: dict[str, Request] = {}
    fabrics: dict[str, Fabric] = {}
    reservations: tuple[Reservation, ...] = ()
    windows: tuple[MaintenanceWindow, ...] = ()


class FleetExport(Value, frozen=True):
    """What `slotwise export fleet` writes. `slotwise_fleet` is its format."""

    slotwise_fleet: int
    records: ExportedRecords

    def as_change(self) -> Change:
        """Return the change that builds the exported fleet from an empty one."""
        records = self.records
        return Change(
            providers=by_uuid(map(_PROVIDER_FORM.unflatten, records.providers)),
            generations=records.generations,
            consumers=by_uuid(map(_CONSUMER_FORM.unflatten, records.consumers)),
            custom_names={custom.key: custom for custom in records.terms},
            cleanups=by_uuid(records.cleanups),
            quotas=dict(records.quotas),
            profiles=dict(records.profiles),
            fabrics=dict(records.fabrics),
            reservations=by_uuid(records.reservations),
            windows=by_uuid(records.windows),
        )


def build_fleet_export(fleet: Fleet) -> FleetExport:
    records = ExportedRecords(
        providers=tuple(map(_PROVIDER_FORM.flatten, fleet.providers.values())),
        generations=fleet.generations,
        consumers=tuple(map(_CONSUMER_FORM.flatten, fleet.consumers.values())),
        terms=tuple(fleet.custom_names.values()),
        cleanups=tuple(fleet.cleanups.values()),
        quotas=dict(fleet.quotas),
        profiles=dict(fleet.profiles),
        fabrics=dict(fleet.fabrics),
        reservations=tuple(fleet.reservations.values()),
        windows=tuple(fleet.windows.values()),
    )
    return FleetExport(FORMAT, records)
