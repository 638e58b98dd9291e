"""Lists the filters that rule out hosts before any of them is searched.

A filter turns a request into lookups, and the index answers each lookup for the whole fleet at once, as a
bitset of hosts. The search intersects them. The explanation of a refusal walks the same list, and
counts the hosts that each condition removes.

A lookup may pass a host on which the request does not fit, since the solver has the last word. It must
never remove a host on which the request fits.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from operator import or_
from typing import NamedTuple, cast

from slotwise.model.requests import UNIT_NAME, Need, Request, ResourceKey, Rule, accepted_values, has_traits
from slotwise.model.standard_names import COMPUTE_DISABLED
from slotwise.scheduler.need_totals import free_units_key, total_units
from slotwise.scheduler.refusals.phrases import describe_amount, describe_attribute_match, describe_resource
from slotwise.solver.prepared_request import PreparedRequest, prepare
from slotwise.state.bitsets import union
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex
from slotwise.state.interning import derived
from slotwise.state.types_and_products import hosts_by_unit_name

# Where an attribute has more values than this, it is left to the solver to find the hosts that lack it.
_MAX_ATTRIBUTE_VALUES = 16


class HostCondition(NamedTuple):
    """A condition, and the bitset of the hosts that meet it.

    `description` finishes the sentence "No hosts ...". If a host can fail it narrowly, `nearness_key` is
    the index's quantity of which the nearest miss has most.
    """

    description: str
    hosts: int
    nearness_key: Hashable = None


class Lookup(NamedTuple):
    """A condition for any fleet. `find_hosts` gives None where it has no bearing, and is then not listed."""

    description: str
    find_hosts: Callable[[HostIndex], int | None]
    nearness_key: Hashable = None


class Filter(NamedTuple):
    """One entry of `FILTERS`.

    The search skips a filter for a request where `is_implied` says that later filters remove all the same
    hosts. Its lookups then serve only to explain a refusal in plainer words.
    """

    lookups: Callable[[Request], Iterator[Lookup]]
    is_implied: Callable[[Request], bool] | None = None
    is_explained: bool = True


def candidate_hosts(index: HostIndex, request: Request | PreparedRequest) -> int:
    """Return the bitset of the hosts that pass every filter."""
    prepared = request if isinstance(request, PreparedRequest) else prepare(request)
    return _hosts_passing(index, _lookups_of_search(prepared))


@derived
def _lookups_of_search(prepared: PreparedRequest) -> list[Lookup]:
    request = prepared.request
    return [
        lookup
        for lookups, is_implied, _ in FILTERS
        if not (is_implied and is_implied(request))
        for lookup in lookups(request)
    ]


def _hosts_passing(index: HostIndex, lookups: Iterable[Lookup]) -> int:
    hosts = index.all_hosts
    for lookup in lookups:
        if (found := lookup.find_hosts(index)) is not None:
            hosts &= found
    return hosts


def explained_conditions(index: HostIndex, request: Request) -> Iterator[HostCondition]:
    """Yield the conditions in the order in which a refusal lists them."""
    for host_filter in FILTERS:
        for description, find_hosts, nearness_key in (
            host_filter.lookups(request) if host_filter.is_explained else ()
        ):
            if (hosts := find_hosts(index)) is not None:
                yield HostCondition(description, hosts, nearness_key)


def equipped_hosts(index: HostIndex, request: Request) -> int:
    """Return the bitset of the hosts that may have the hardware for a request, whether it is free or not."""
    hosts = _hosts_passing(index, _match_host_selector(request))
    for need in request.needs.values():
        hosts &= _hosts_offering(need, index)
        for trait in need.traits:
            if not trait.startswith("!"):
                hosts &= index.facts.hosts(index_keys.TREE_TRAIT, trait)
    return hosts


def _match_host_selector(request: Request) -> Iterator[Lookup]:
    """Require the traits and attributes that the request's `hosts` section asks for."""
    selector = request.hosts
    if COMPUTE_DISABLED not in selector.traits:
        yield Lookup("are enabled in Nova", _enabled_hosts)
    for trait in selector.traits:
        if trait.startswith("!"):
            yield Lookup(f"lack {trait[1:]}", partial(_hosts_lacking_trait, trait.lstrip("!")))
        else:
            yield Lookup(f"have {trait}", partial(_hosts_with_any, index_keys.HOST_TRAIT, [trait]))
    for attribute, allowed_values in selector.where.items():
        find_hosts = partial(
            _hosts_with_any, (index_keys.HOST_ATTRIBUTE, attribute), accepted_values(allowed_values)
        )
        yield Lookup(f"have {describe_attribute_match(attribute, allowed_values)}", find_hosts)
    for rule in selector.rules:
        if rule.strength != "if_known" and rule.attribute != "host" and not rule.aligned:
            find_hosts = partial(_hosts_with_any, index_keys.HOST_ATTRIBUTE_NAME, [rule.attribute])
            yield Lookup(f"have a value for {rule.attribute}", find_hosts)


def _offer_each_resource(request: Request) -> Iterator[Lookup]:
    """Require that each class and type is offered at all."""
    resources = dict.fromkeys((need.resource_class, need.type) for need in request.needs.values())
    for resource_class, unit_type in resources:
        find_hosts = partial(_hosts_with_any, (index_keys.OFFERS, resource_class), [unit_type])
        yield Lookup(f"offer {describe_resource(resource_class, unit_type)}", find_hosts)


def _have_enough_free(request: Request) -> Iterator[Lookup]:
    """Require enough free units of each class and type, anywhere on the host."""
    totals = total_units(request.needs.values())
    # A class's total adds nothing where a single type accounts for all of it.
    typed_totals = [(resource[0], count) for resource, count in totals.items() if resource[1]]
    for (resource_class, unit_type), count in totals.items():
        if unit_type is not None or (resource_class, count) not in typed_totals:
            key = (resource_class, unit_type, index_keys.ON_HOST)
            description = f"have {describe_amount(count, resource_class, unit_type)} free"
            yield Lookup(description, partial(_hosts_with_at_least, key, count), key)


def _have_matching_units(request: Request) -> Iterator[Lookup]:
    """Require a free unit with the traits and attributes that each need asks for."""
    for need in request.needs.values():
        if not (need.traits or need.where):
            continue
        prefix, nearness_key = f"have a free {need.resource_class} with", free_units_key(need)
        if need.traits:
            yield Lookup(
                f"{prefix} {', '.join(need.traits)}", partial(_hosts_with_free_traits, need), nearness_key
            )
        for attribute, allowed_values in need.where.items():
            if attribute == UNIT_NAME:
                yield Lookup(
                    f"offer {need.resource_class} that the quota allows", partial(_hosts_offering, need)
                )
                continue
            family = (index_keys.FREE_ATTRIBUTE, need.resource_class, attribute)
            find_hosts = partial(_hosts_with_any, family, accepted_values(allowed_values))
            yield Lookup(
                f"{prefix} {describe_attribute_match(attribute, allowed_values)}", find_hosts, nearness_key
            )


def _have_units_together(request: Request) -> Iterator[Lookup]:
    """Require enough free units on one NUMA node or one device, where a `same` rule asks for that."""
    for rule in request.rules:
        if rule.same not in ("numa", "device"):
            continue
        need_names = rule.needs or tuple(request.needs)
        totals = total_units([need for name, need in request.needs.items() if name in need_names])
        if rule.same == "numa":
            place, find_hosts = "NUMA node", partial(_hosts_with_all_on_one_node, totals)
        else:
            place, find_hosts = "device", partial(_hosts_with_all_on_one_device, totals)
        subject = ", ".join(rule.needs) if rule.needs else "all of it"
        nearness_key = free_units_key(request.needs[need_names[0]])
        yield Lookup(f"have {subject} on one {place}", find_hosts, nearness_key)


def _know_rule_attributes(request: Request) -> Iterator[Lookup]:
    """Require that some free device has a value for the attribute that each rule compares."""
    return _know_attributes(request, request.rules)


def _know_rails(request: Request) -> Iterator[Lookup]:
    """Require that some free device has a value for the attribute by which its need is aligned."""
    return _know_attributes(request, [rule for rule in request.hosts.rules if rule.aligned])


def _know_attributes(request: Request, rules: Sequence[Rule]) -> Iterator[Lookup]:
    for rule in rules:
        if rule.strength == "if_known" or rule.attribute == "device":
            continue
        for need_name in rule.needs or request.needs:
            resource_class = request.needs[need_name].resource_class
            description = f"have a free {resource_class} with a value for {rule.attribute}"
            yield Lookup(description, partial(_hosts_knowing_attribute, resource_class, rule.attribute))


def _is_all_on_one_node(request: Request) -> bool:
    return any(rule.same == "numa" and rule.needs is None for rule in request.rules)


FILTERS = (
    Filter(_match_host_selector),
    # A host that has a unit free also offers it.
    Filter(_offer_each_resource, is_implied=lambda _: True),
    # A host that has enough on one NUMA node also has enough in all.
    Filter(_have_enough_free, is_implied=_is_all_on_one_node),
    Filter(_have_matching_units),
    Filter(_have_units_together),
    # The search has by then confined each aligned need to its rails.
    Filter(_know_rails, is_implied=lambda _: True),
    # A refusal leaves this to its nearest miss, which can also suggest the attribute that was meant.
    Filter(_know_rule_attributes, is_explained=False),
)


def _hosts_with_any(family: Hashable, values: Iterable[Hashable], index: HostIndex) -> int:
    return union([index.facts.hosts(family, value) for value in values])


def _hosts_lacking_trait(trait: str, index: HostIndex) -> int:
    return ~index.facts.hosts(index_keys.HOST_TRAIT, trait)


def _enabled_hosts(index: HostIndex) -> int | None:
    disabled = index.facts.hosts(index_keys.HOST_TRAIT, COMPUTE_DISABLED)
    return ~disabled if disabled else None


def _hosts_with_at_least(key: Hashable, count: int, index: HostIndex) -> int:
    return index.quantities.at_least(key, count)


def _hosts_with_free_traits(need: Need, index: HostIndex) -> int:
    family = (index_keys.FREE_TRAITS, need.resource_class)
    trait_sets = cast("Iterator[tuple[str, ...]]", index.facts.values(family))
    return _hosts_with_any(
        family, (traits for traits in trait_sets if has_traits(need.traits, traits)), index
    )


def _hosts_offering(need: Need, index: HostIndex) -> int:
    return union(hosts_by_unit_name(index, need).values())


def _hosts_with_all_on_one_node(totals: Mapping[ResourceKey, int], index: HostIndex) -> int:
    hosts = 0
    for node_position in range(index.max_numa_nodes):
        with_all = index.all_hosts
        for (resource_class, unit_type), count in totals.items():
            with_all &= index.quantities.at_least((resource_class, unit_type, node_position), count)
        hosts |= with_all
    return hosts


def _hosts_with_all_on_one_device(totals: Mapping[ResourceKey, int], index: HostIndex) -> int:
    hosts = index.all_hosts
    for resource, count in totals.items():
        key = (*resource, index_keys.ON_ONE_DEVICE)
        # A host that has no such device stays, since it may serve the class from a pool.
        if with_device := index.quantities.at_least(key, 1):
            hosts ^= hosts & (with_device ^ index.quantities.at_least(key, count))
    return hosts


def _hosts_knowing_attribute(resource_class: str, attribute: str, index: HostIndex) -> int | None:
    """Return all hosts but those that have free devices of this class, of which none has the attribute."""
    family = (index_keys.FREE_ATTRIBUTE, resource_class, attribute)
    digits = index.quantities.digits((resource_class, None, index_keys.ON_ONE_DEVICE))
    if not digits or index.facts.value_count(family) > _MAX_ATTRIBUTE_VALUES:
        return None
    lacking = reduce(or_, digits) & ~index.facts.union(family)
    return index.all_hosts ^ lacking if lacking else None
