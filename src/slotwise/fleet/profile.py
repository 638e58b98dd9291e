"""What the index knows about a host. Every quantity is an upper bound, so no filter loses a fit."""

from collections import Counter
from collections.abc import Hashable, Iterator

from slotwise.fleet.trees import traits_of
from slotwise.model.trees import type_trait
from slotwise.solver.state import HostState

# Quantities are keyed (class, type, scope). A type of None means any; a scope is one of these, or
# the position of a NUMA node among its host's.
ON_HOST, ON_ONE_DEVICE = "host", "device"
ROOM = "room"  # sixteenths of a device

# Facts are (family, value). A family is one of these, some joined with a class or an attribute's name.
HOST_TRAIT, HOST_HAS, HOST_ATTRIBUTE = "host trait", "host has", "host attribute"
OFFERS, FREE_MODEL, FREE_ON_USED_DEVICE = "offers", "free model", "free on a used device"
ROOT, MACHINE, AGENT, KEPT = "root", "machine", "agent", "kept"
TREE_TRAIT, TREE_AGGREGATE = "tree trait", "tree aggregate"  # on any provider of the host
FREE_TRAITS, FREE_ATTRIBUTE = "free traits", "free attribute"

Fact = tuple[Hashable, Hashable]


def quantities(host: HostState) -> dict[Hashable, int]:
    found: dict[Hashable, int] = {ROOM: round(16 * sum(device.room for device in host.devices))}
    on_node: Counter[tuple[str, str | None, int | None]] = Counter()
    for pool in host.pools:
        on_node[pool.resource_class, None, pool.numa] += pool.free
    for device in host.devices:
        if device.group not in host.taken_groups:
            for resource_class, of_type, units in device.supply:
                on_node[resource_class, of_type, device.provider.numa] += units
                if units > found.get(key := (resource_class, of_type, ON_ONE_DEVICE), 0):
                    found[key] = units
    positions = {numa: (position,) for position, numa in enumerate(host.nodes)}
    anywhere = range(max(len(host.nodes), 1))  # what is on no node may go with any
    for (resource_class, of_type, numa), units in on_node.items():
        for scope in (ON_HOST, *(anywhere if numa is None else positions.get(numa, ()))):
            found[resource_class, of_type, scope] = found.get((resource_class, of_type, scope), 0) + units
    return found


def fixed_facts(host: HostState) -> set[Fact]:
    """Those that only a report or a label changes."""
    facts: set[Fact] = {(HOST_TRAIT, trait) for trait in host.traits}
    for name, value in host.attributes.items():
        facts |= {(HOST_HAS, name), ((HOST_ATTRIBUTE, name), value)}
    facts.update(((OFFERS, pool.resource_class), None) for pool in host.pools)
    for offer in (offer for device in host.devices for offer in device.offers):
        facts |= {((OFFERS, offer.resource_class), None), ((OFFERS, offer.resource_class), offer.type)}
    for provider in host.providers.values():
        if provider.parent is None:
            facts |= {(ROOT, provider.uuid), (MACHINE, provider.machine), (AGENT, provider.agent)}
        facts.add((KEPT, provider.kept))
        facts.update((TREE_TRAIT, trait) for trait in traits_of(provider))
        facts.update((TREE_TRAIT, type_trait(offer.type)) for offer in provider.offers if offer.type)
        facts.update((TREE_AGGREGATE, aggregate) for aggregate in provider.aggregates)
    return facts


def free_facts(host: HostState) -> Iterator[Fact]:
    """Those that are true of something free."""
    for pool in host.pools:
        if pool.free:
            yield (FREE_TRAITS, pool.resource_class), pool.traits
            for name, value in pool.attributes.items():
                yield (FREE_ATTRIBUTE, pool.resource_class, name), value
    for device in host.devices:
        for resource_class, of_type, _ in device.supply:
            if not device.idle:
                yield FREE_ON_USED_DEVICE, (resource_class, of_type)
            if of_type is not None:
                yield (FREE_ATTRIBUTE, resource_class, "type"), of_type
                continue
            yield FREE_MODEL, device.model
            yield (FREE_TRAITS, resource_class), device.provider.traits
            for name, value in device.attributes.items():
                yield (FREE_ATTRIBUTE, resource_class, name), value
