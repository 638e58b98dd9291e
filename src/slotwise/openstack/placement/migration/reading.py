"""Reads all the data of a Placement service into a snapshot.

Placement's API has no consistent read, so each answer is checked against the first list of providers, and
that list is read again at the end.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec

from slotwise.model.errors import NotFound, Refused
from slotwise.model.placement import Amounts, ConsumerCopy, ProviderCopy, Snapshot
from slotwise.model.records.allocations import Inventory
from slotwise.openstack.placement.migration.placement_client import Service

_Document = dict[str, Any]


def read_service(client: Service) -> Snapshot:
    """Return a snapshot of the service. Raise `Refused` if the service is seen to change meanwhile."""
    listings = _list_providers(client)
    providers: list[ProviderCopy] = []
    amounts_by_consumer: dict[str, Amounts] = {}
    results = client.map_with_progress(
        "Reading providers", partial(_read_provider, client), listings.values()
    )
    for provider, allocations_by_consumer in results:
        providers.append(provider)
        for consumer_uuid, allocation in allocations_by_consumer.items():
            amounts_by_consumer.setdefault(consumer_uuid, {})[provider.uuid] = allocation["resources"]
    resource_classes = client.get("/resource_classes")["resource_classes"]
    traits = client.get("/traits")["traits"]
    consumers = client.map_with_progress(
        "Reading consumers",
        lambda uuid: _read_consumer(client, uuid, amounts_by_consumer[uuid]),
        amounts_by_consumer,
    )
    snapshot = Snapshot(
        classes=_select_custom_names(resource_class["name"] for resource_class in resource_classes),
        traits=_select_custom_names(traits),
        providers=tuple(providers),
        consumers=tuple(consumers),
    )
    final_listings = _list_providers(client)
    for uuid in listings.keys() | final_listings.keys():
        if listings.get(uuid) != final_listings.get(uuid):
            raise _build_changed_error(f"provider {uuid}")
    return snapshot


def _list_providers(client: Service) -> dict[str, _Document]:
    """Return each provider's entry in the list of providers, by UUID."""
    return {listing["uuid"]: listing for listing in client.get("/resource_providers")["resource_providers"]}


def _read_provider(client: Service, listing: _Document) -> tuple[ProviderCopy, dict[str, _Document]]:
    """Return a listed provider in full, and the allocations on it by consumer UUID."""
    uuid, generation = listing["uuid"], listing["generation"]

    def read_subresource(name: str) -> Any:
        try:
            document = client.get(f"/resource_providers/{uuid}/{name}")
        except NotFound:
            raise _build_changed_error(f"provider {uuid}") from None
        if document["resource_provider_generation"] != generation:
            raise _build_changed_error(f"provider {uuid}")
        return document[name]

    provider = ProviderCopy(
        uuid,
        listing["name"],
        listing["parent_provider_uuid"],
        generation,
        inventories=msgspec.convert(read_subresource("inventories"), dict[str, Inventory]),
        traits=tuple(sorted(read_subresource("traits"))),
        aggregates=tuple(sorted(read_subresource("aggregates"))),
    )
    allocations = read_subresource("allocations") if provider.inventories else {}
    return provider, allocations


def _read_consumer(client: Service, uuid: str, expected_amounts: Amounts) -> ConsumerCopy:
    """Return a consumer, after checking that it still holds the amounts that its providers showed."""
    document = client.get(f"/allocations/{uuid}")
    amounts = {provider: allocation["resources"] for provider, allocation in document["allocations"].items()}
    # Deleting an allocation raises no generation, so only this comparison shows it.
    if amounts != expected_amounts:
        raise _build_changed_error(f"consumer {uuid}")
    consumer_type = document.get("consumer_type", "unknown")
    return ConsumerCopy(
        uuid,
        document["project_id"],
        document["user_id"],
        None if consumer_type == "unknown" else consumer_type,
        document["consumer_generation"],
        expected_amounts,
    )


def _select_custom_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(name for name in names if name.startswith("CUSTOM_")))


def _build_changed_error(record: str) -> Refused:
    return Refused(
        f"Placement changed while it was being read: {record} moved. "
        "Stop all that writes to it, and try again."
    )
