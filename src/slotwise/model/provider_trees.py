"""Turns a host's report into a tree of providers, and derives their uuids."""

import re
import uuid
import zlib
from functools import lru_cache
from typing import Any

from slotwise.model.faults import REPORT_SOURCE, Fault
from slotwise.model.hosts import Device, Host
from slotwise.model.records.allocations import Inventory
from slotwise.model.records.providers import HealthDetails, KubernetesUse, Management, Provider
from slotwise.model.uuids import uuid5_text

_NAMESPACE = uuid.UUID("5b0b7a0e-3c55-4d0c-8f6e-9a51c7e2d8b3")
_TYPE_DIGITS = 8
_SOUND = HealthDetails()


def provider_uuid(name: str) -> str:
    """Derive a provider's uuid from its name, so that it survives a rebuild of the ledger."""
    return record_uuid(uuid5_text(_NAMESPACE, name))


def type_uuid(device_uuid: str, of_type: str | None) -> str:
    """Return the uuid under which Placement sees one type of a device.

    Such a provider has no record. Its uuid is its device's, but for the last digits.
    """
    if of_type is None:
        return device_uuid
    return f"{device_uuid[:-_TYPE_DIGITS]}{zlib.crc32(of_type.encode()) or 1:0{_TYPE_DIGITS}x}"


def record_uuid(derived_uuid: str) -> str:
    """Return the uuid of the record behind a reported provider, or behind one of its types."""
    return derived_uuid[:-_TYPE_DIGITS] + "0" * _TYPE_DIGITS


@lru_cache(1024)
def type_trait(of_type: str) -> str:
    """Return the custom trait by which Placement's callers select a type."""
    return "CUSTOM_" + re.sub(r"[^0-9A-Za-z]+", "_", f"TYPE_{of_type}").upper()[:248]


def provider_tree(host: Host, root: str) -> list[Provider]:
    """Build a host's providers under the root with this uuid.

    The root comes first, and parents before children.
    """

    def provider(name: str, resources: dict[str, int], **fields: Any) -> Provider:
        inventories = {resource_class: Inventory(total) for resource_class, total in resources.items()}
        return Provider(uuid=provider_uuid(name), name=name, root=root, inventories=inventories, **fields)

    nodes = {
        node.id: provider(
            f"{host.name}_numa_{node.id}",
            node.totals,
            kind="numa",
            parent=root,
            numa=node.id,
            attributes=node.attributes,
            cores=node.cores,
            distances=node.distances,
            kubernetes=KubernetesUse(host.allocator, zone=node.zone),
        )
        for node in host.numa
    }
    devices = [
        provider(
            f"{host.name}_dev_{device.id}",
            {},
            kind="device",
            parent=root if device.numa is None else nodes[device.numa].uuid,
            numa=device.numa,
            device=device.id,
            traits=device.traits,
            attributes=device.attributes,
            offers=device.offers,
            kubernetes=KubernetesUse(
                "kubernetes" if host.allocator == "kubernetes" else device.allocator, device.resource_claims
            ),
            fault=device.fault,
            health=_reported_health(device),
        )
        for device in host.devices
    ]
    host_provider = provider(
        host.name,
        host.resources,
        kind="host",
        traits=host.traits,
        attributes=host.attributes,
        management=Management(host.machine, host.managed),
        kubernetes=KubernetesUse(host.allocator),
    )
    return [host_provider, *nodes.values(), *devices]


def _reported_health(device: Device) -> HealthDetails:
    return HealthDetails((Fault(REPORT_SOURCE, device.fault, device.remedy),)) if device.fault else _SOUND
