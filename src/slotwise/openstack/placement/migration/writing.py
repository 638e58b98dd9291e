"""Writes a snapshot into an empty Placement service. Its API cannot set generations, so they start afresh.

An inventory may have shrunk or changed its step size after it was allocated from, and Placement would refuse
to make those allocations again. Such a provider gets unlimited inventories first, and its real ones last.
"""

from collections import Counter
from functools import partial
from itertools import groupby

from msgspec.structs import asdict

from slotwise.model import limits
from slotwise.model.errors import BadInput, Refused
from slotwise.model.placement import ConsumerCopy, ProviderCopy, Snapshot, parents_first
from slotwise.model.records.allocations import Inventory
from slotwise.openstack.placement.migration.placement_client import CONSUMER_TYPES_MICROVERSION, Service

_MAX_NAME_LENGTH = 200
_UNLIMITED_INVENTORY = Inventory(limits.AMOUNT, allocation_ratio=1e6)


def write_service(client: Service, snapshot: Snapshot) -> None:
    """Create the snapshot's classes, traits, providers and allocations in a service that has no providers."""
    if client.get("/resource_providers")["resource_providers"]:
        raise Refused(f"{client.url} already has providers. Export into an empty Placement.")
    for provider in snapshot.providers:
        if len(provider.name) > _MAX_NAME_LENGTH:
            raise BadInput(
                f"Placement takes no name as long as {provider.name!r}. Remove or rename that host first."
            )
    for resource_class in snapshot.classes:
        client.send("PUT", f"/resource_classes/{resource_class}")
    for trait in snapshot.traits:
        client.send("PUT", f"/traits/{trait}")

    overcommitted_uuids = _find_overcommitted_providers(snapshot)
    providers = parents_first(snapshot.providers)
    depths: dict[str | None, int] = {None: 0}
    for provider in providers:
        depths[provider.uuid] = depths[provider.parent] + 1
    create_provider = partial(_create_provider, client, overcommitted_uuids)
    for depth, level in groupby(providers, lambda provider: depths[provider.uuid]):
        list(client.map_with_progress(f"Writing providers of depth {depth}", create_provider, level))
    # Consumers go one at a time, because those on one provider would race for its generation.
    create_consumer = partial(_create_consumer, client)
    list(client.map_with_progress("Writing consumers", create_consumer, snapshot.consumers, threads=1))
    for provider in providers:
        if provider.uuid in overcommitted_uuids:
            _put_inventories(client, provider, provider.inventories)


def _find_overcommitted_providers(snapshot: Snapshot) -> set[str]:
    """Return the UUIDs of the providers whose allocations exceed an inventory, or break its unit limits."""
    inventories_by_provider = {provider.uuid: provider.inventories for provider in snapshot.providers}
    usage: Counter[tuple[str, str]] = Counter()
    overcommitted_uuids = set()
    for consumer in snapshot.consumers:
        for uuid, amounts_by_class in consumer.amounts.items():
            for resource_class, amount in amounts_by_class.items():
                inventory = inventories_by_provider[uuid][resource_class]
                usage[uuid, resource_class] += amount
                if not inventory.allows(amount) or usage[uuid, resource_class] > inventory.capacity:
                    overcommitted_uuids.add(uuid)
    return overcommitted_uuids


def _create_provider(client: Service, overcommitted_uuids: set[str], provider: ProviderCopy) -> None:
    """Create a provider with its traits and aggregates. An overcommitted one gets unlimited inventories."""
    body = {"uuid": provider.uuid, "name": provider.name, "parent_provider_uuid": provider.parent}
    client.send("POST", "/resource_providers", body)
    if provider.uuid in overcommitted_uuids:
        _put_inventories(client, provider, dict.fromkeys(provider.inventories, _UNLIMITED_INVENTORY))
    elif provider.inventories:
        _put_inventories(client, provider, provider.inventories)
    if provider.traits:
        _put_subresource(client, provider, "traits", provider.traits)
    if provider.aggregates:
        _put_subresource(client, provider, "aggregates", provider.aggregates)


def _put_inventories(client: Service, provider: ProviderCopy, inventories: dict[str, Inventory]) -> None:
    documents = {resource_class: asdict(inventory) for resource_class, inventory in inventories.items()}
    _put_subresource(client, provider, "inventories", documents)


def _put_subresource(client: Service, provider: ProviderCopy, name: str, value: object) -> None:
    """Replace a provider's inventories, traits or aggregates, at the generation that it now has."""
    path = f"/resource_providers/{provider.uuid}"
    generation = client.get(path)["generation"]
    client.send("PUT", f"{path}/{name}", {name: value, "resource_provider_generation": generation})


def _create_consumer(client: Service, consumer: ConsumerCopy) -> None:
    """Create a consumer by writing its allocations."""
    path = f"/allocations/{consumer.uuid}"
    body: dict[str, object] = {
        "allocations": {uuid: {"resources": amounts} for uuid, amounts in consumer.amounts.items()},
        "project_id": consumer.project,
        "user_id": consumer.user,
        "consumer_generation": None,
    }
    if consumer.type and client.has_consumer_types:
        client.send("PUT", path, body | {"consumer_type": consumer.type})
    else:
        # Only an older microversion takes a consumer without a type.
        microversion = min(client.microversion, CONSUMER_TYPES_MICROVERSION - 1)
        client.send("PUT", path, body, f"placement 1.{microversion}")
