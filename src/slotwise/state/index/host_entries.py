"""Reads from a host's state all that the index has about it, and finds how two states differ in that."""

from collections import Counter
from collections.abc import Iterator
from hashlib import blake2b
from itertools import chain

from msgspec.structs import replace

from slotwise.model.hosts import PCPU
from slotwise.model.provider_trees import type_trait
from slotwise.state.host import HostState
from slotwise.state.host_shape import HostShape
from slotwise.state.index.free_entries import (
    Amounts,
    HostDifference,
    flipped_digits,
    free_difference,
    free_fact_groups,
    free_quantities,
)
from slotwise.state.index.index_keys import (
    AGENT,
    BOOKED,
    CORE_SIZE,
    DEDICATED,
    DEVICE_COUNT,
    HOST_ATTRIBUTE,
    HOST_ATTRIBUTE_NAME,
    HOST_TRAIT,
    KEPT,
    MACHINE,
    MODEL,
    NUMA_NODE_COUNT,
    OFFERS,
    ROOT,
    SHAPE,
    SICK,
    TREE_AGGREGATE,
    TREE_TRAIT,
    UNIT_KIND,
    WITHHELD,
    Fact,
)
from slotwise.state.interning import derived
from slotwise.state.placement_view import placement_traits


def difference(old: HostState, new: HostState) -> HostDifference:
    if old.providers is not new.providers:
        digits = flipped_digits(all_quantities(old), all_quantities(new))
        return HostDifference(digits, all_facts(old) ^ all_facts(new))
    changes = free_difference(old, new)
    if old.bookings is new.bookings:
        return changes
    return changes._replace(facts=changes.facts | _booking_facts(old) ^ _booking_facts(new))


def all_quantities(host: HostState) -> Amounts:
    return free_quantities(host) | _device_counts(host.shape)


@derived
def _device_counts(shape: HostShape) -> Amounts:
    return dict(
        Counter((DEVICE_COUNT, device.shape.model) for device in shape.devices if device.shape.offers)
    )


def all_facts(host: HostState) -> frozenset[Fact]:
    return frozenset().union(*fact_groups(host))


def fact_groups(host: HostState) -> list[frozenset[Fact]]:
    """Return a host's facts, in groups that may overlap. Hosts that are alike have most groups in common."""
    particular = frozenset(
        chain(_host_facts(host), _withheld_facts(host), _tree_facts(host), _booking_facts(host))
    )
    return [particular, _offer_facts(host.shape), *free_fact_groups(host)]


def _host_facts(host: HostState) -> Iterator[Fact]:
    for trait in host.traits:
        yield HOST_TRAIT, trait
    if len(host.numa_nodes) > 1:
        yield NUMA_NODE_COUNT, len(host.numa_nodes)
    for name, value in host.attributes.items():
        yield HOST_ATTRIBUTE_NAME, name
        yield (HOST_ATTRIBUTE, name), value


@derived
def shape_digest(shape: HostShape) -> str:
    """Return a name for a shape that is the same in every process, so that a snapshot can hold it."""
    devices = [
        (device.shape.model, device.numa, device.product, device.partitions and sorted(device.partitions))
        for device in shape.devices
    ]
    # Neither the order of attributes nor a ratio, which only sizes a pool, need survive the store as written.
    pools = [
        replace(
            pool,
            attributes=tuple(sorted(pool.attributes)),
            strict=pool.strict and replace(pool.strict, allocation_ratio=1),
        )
        for pool in shape.pools
    ]
    return blake2b(repr((devices, pools, shape.columns)).encode(), digest_size=16).hexdigest()


@derived
def _offer_facts(shape: HostShape) -> frozenset[Fact]:
    facts: set[Fact] = {(CORE_SIZE, size) for size in shape.core_sizes}
    if shape.pools or shape.devices:  # No fact may be true of a vacant position.
        facts.add((SHAPE, shape_digest(shape)))
    for pool in shape.pools:
        facts.add(((OFFERS, pool.resource_class), None))
        facts.add((UNIT_KIND, (pool.resource_class, None, None)))
    for device in shape.devices:
        for offer in device.shape.offers:
            facts.add((MODEL, device.shape.model))
            facts.add(((OFFERS, offer.resource_class), None))
            facts.add(((OFFERS, offer.resource_class), offer.type))
            facts.add((UNIT_KIND, (offer.resource_class, offer.type, device.product)))
            if offer.resource_class == PCPU:  # A child of Nova's root may have some, which count as units.
                facts.add((CORE_SIZE, 1))
    return frozenset(facts)


def _withheld_facts(host: HostState) -> Iterator[Fact]:
    for pool in host.pools:
        for reason in pool.withheld:
            yield (WITHHELD, pool.resource_class, None), reason.code
        if pool.kept:
            yield (WITHHELD, pool.resource_class, None), "kept"
    for device in host.devices:
        codes = [reason.code for reason in device.withheld]
        if device.kept_units:
            codes.append("kept")
        for code in codes:
            for offer in device.offers:
                yield (WITHHELD, offer.resource_class, None), code
                yield (WITHHELD, offer.resource_class, offer.type), code


def _booking_facts(host: HostState) -> set[Fact]:
    facts: set[Fact] = set()
    for booking in host.bookings:
        facts.update([(BOOKED, True), (BOOKED, booking.owner)])
        facts.update(((BOOKED, booking.kind), unit.resource_class) for unit in booking.units)
        if not booking.units:
            facts.add(((BOOKED, booking.kind), None))
    return facts


def _tree_facts(host: HostState) -> Iterator[Fact]:
    providers = host.providers.values()
    for provider in providers:
        if provider.parent is None:
            yield ROOT, provider.uuid
            yield MACHINE, provider.management.machine
            yield AGENT, provider.management.agent
            for project in provider.management.dedicated_to:
                yield from ((DEDICATED, project), (DEDICATED, True))
        if provider.is_sick:
            yield SICK, True
        for aggregate in provider.aggregates:
            yield TREE_AGGREGATE, aggregate
    for is_kept in {bool(provider.kept_units) for provider in providers}:
        yield KEPT, is_kept
    types = {offer.type for provider in providers for offer in provider.offers if offer.type}
    for trait in set(map(type_trait, types)).union(*map(placement_traits, providers)):
        yield TREE_TRAIT, trait
