"""A host document as a tree of providers."""

import uuid
from typing import Any

from slotwise.model.hosts import Host
from slotwise.model.records import Inventory, Provider

_NAMESPACE = uuid.UUID("5b0b7a0e-3c55-4d0c-8f6e-9a51c7e2d8b3")


def provider_uuid(name: str) -> str:
    """Derived from the name, so that it survives a rebuild of the ledger."""
    return str(uuid.uuid5(_NAMESPACE, name))


def tree_of(host: Host) -> list[Provider]:
    """Parents come before their children."""
    root = provider_uuid(host.name)

    def provider(name: str, resources: dict[str, int], **fields: Any) -> Provider:
        inventories = {resource_class: Inventory(total) for resource_class, total in resources.items()}
        return Provider(uuid=provider_uuid(name), name=name, root=root, inventories=inventories, **fields)

    nodes = {
        node.id: provider(
            f"{host.name}_numa_{node.id}",
            node.resources,
            kind="numa",
            parent=root,
            numa=node.id,
            attributes=node.attributes,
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
        )
        for device in host.devices
    ]
    itself = provider(host.name, host.resources, kind="host", traits=host.traits, attributes=host.attributes)
    return [itself, *nodes.values(), *devices]
