"""Says what goes with Cyborg's providers that the agents' devices do not make up for."""

from collections import Counter
from collections.abc import Iterable, Iterator

from slotwise.model.records.providers import Provider
from slotwise.state.fleet import Fleet
from slotwise.state.host import HostState
from slotwise.state.placement_view import resource_providers

_OWNER_TRAIT = "OWNER_CYBORG"  # It says only who made a provider.

_Feature = tuple[str, str | None]  # This is a resource class, alone or with a trait.


def describe_losses(fleet: Fleet, providers: Iterable[Provider]) -> Iterator[str]:
    """Yield a sentence for each class or trait that fewer of a host's devices have, and for aggregates."""
    features_by_host: dict[str, Counter[_Feature]] = {}
    for provider in providers:
        features = features_by_host.setdefault(fleet.host_name(provider.uuid), Counter())
        features.update(_features(provider.inventories, set(provider.traits) - {_OWNER_TRAIT}))
        if provider.aggregates:
            yield f"provider {provider.name}: it was in the aggregates {', '.join(provider.aggregates)}"
    for host_name, in_cyborg in features_by_host.items():
        in_reports = _count_reported_devices(fleet.hosts[host_name])
        for resource_class, trait in in_cyborg - in_reports:
            feature, name = (
                (resource_class, trait),
                f"{resource_class} with {trait}" if trait else resource_class,
            )
            # A trait that all the devices have is short only because they are too few, which is said once.
            if not trait or in_reports[resource_class, None] > in_reports[feature]:
                yield (
                    f"host {host_name}: {name} was on {in_cyborg[feature]} of Cyborg's providers, "
                    f"and is on {in_reports[feature]} of the agent's devices"
                )


def _count_reported_devices(host: HostState) -> Counter[_Feature]:
    features_by_device: dict[str, set[_Feature]] = {}
    for provider in resource_providers(host).values():
        if provider.device:
            features = features_by_device.setdefault(provider.record.uuid, set())
            features.update(_features(provider.inventories, provider.traits))
    return Counter(feature for features in features_by_device.values() for feature in features)


def _features(classes: Iterable[str], traits: Iterable[str]) -> list[_Feature]:
    return [(resource_class, trait) for resource_class in classes for trait in (None, *sorted(traits))]
