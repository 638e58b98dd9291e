"""Lists the filters that rule out hosts before any of them is searched.

A filter turns a request into conditions, and the index answers each condition for the whole fleet at once,
as a bitset of hosts. The search intersects them. The explanation of a refusal walks the same list, and
counts the hosts that each condition removes.

A condition may pass a host on which the request does not fit, since the solver has the last word. It must
never remove a host on which the request fits.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, cast

from slotwise.model.requests import UNIT_NAME, Request, ResourceKey, Rule, accepted_values, has_traits
from slotwise.model.standard_names import COMPUTE_DISABLED
from slotwise.scheduler.need_totals import free_units_key, total_units
from slotwise.scheduler.refusals.phrases import describe_amount, describe_attribute_match, describe_resource
from slotwise.state.bitsets import union
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex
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


class Filter(NamedTuple):
    """One entry of `FILTERS`.

    The search skips a filter for a request where `is_implied` says that later filters remove all the same
    hosts. Its conditions then serve only to explain a refusal in plainer words.
    """

    conditions: Callable[[HostIndex, Request], Iterator[HostCondition]]
    is_implied: Callable[[Request], bool] | None = None
    is_explained: bool = True


def candidate_hosts(index: HostIndex, request: Request) -> int:
    """Return the bitset of the hosts that pass every filter."""
    hosts = index.all_hosts
    for conditions, is_implied, _ in FILTERS:
        if not (is_implied and is_implied(request)):
            for condition in conditions(index, request):
                hosts &= condition.hosts
    return hosts


def explained_conditions(index: HostIndex, request: Request) -> Iterator[HostCondition]:
    """Yield the conditions in the order in which a refusal lists them."""
    for host_filter in FILTERS:
        if host_filter.is_explained:
            yield from host_filter.conditions(index, request)


def equipped_hosts(index: HostIndex, request: Request) -> int:
    """Return the bitset of the hosts that may have the hardware for a request, whether it is free or not."""
    hosts = index.all_hosts
    for condition in _match_host_selector(index, request):
        hosts &= condition.hosts
    for need in request.needs.values():
        hosts &= union(hosts_by_unit_name(index, need).values())
        for trait in need.traits:
            if not trait.startswith("!"):
                hosts &= index.facts.hosts(index_keys.TREE_TRAIT, trait)
    return hosts


def _match_host_selector(index: HostIndex, request: Request) -> Iterator[HostCondition]:
    """Require the traits and attributes that the request's `hosts` section asks for."""
    selector = request.hosts
    disabled = index.facts.hosts(index_keys.HOST_TRAIT, COMPUTE_DISABLED)
    if disabled and COMPUTE_DISABLED not in selector.traits:
        yield HostCondition("are enabled in Nova", ~disabled)
    for trait in selector.traits:
        hosts = index.facts.hosts(index_keys.HOST_TRAIT, trait.lstrip("!"))
        if trait.startswith("!"):
            yield HostCondition(f"lack {trait[1:]}", ~hosts)
        else:
            yield HostCondition(f"have {trait}", hosts)
    for attribute, allowed_values in selector.where.items():
        family = (index_keys.HOST_ATTRIBUTE, attribute)
        hosts = union(index.facts.hosts(family, value) for value in accepted_values(allowed_values))
        yield HostCondition(f"have {describe_attribute_match(attribute, allowed_values)}", hosts)
    for rule in selector.rules:
        if rule.strength != "if_known" and rule.attribute != "host" and not rule.aligned:
            hosts = index.facts.hosts(index_keys.HOST_ATTRIBUTE_NAME, rule.attribute)
            yield HostCondition(f"have a value for {rule.attribute}", hosts)


def _offer_each_resource(index: HostIndex, request: Request) -> Iterator[HostCondition]:
    """Require that each class and type is offered at all."""
    resources = dict.fromkeys((need.resource_class, need.type) for need in request.needs.values())
    for resource_class, unit_type in resources:
        hosts = index.facts.hosts((index_keys.OFFERS, resource_class), unit_type)
        yield HostCondition(f"offer {describe_resource(resource_class, unit_type)}", hosts)


def _have_enough_free(index: HostIndex, request: Request) -> Iterator[HostCondition]:
    """Require enough free units of each class and type, anywhere on the host."""
    totals = total_units(request.needs.values())
    # A class's total adds nothing where a single type accounts for all of it.
    typed_totals = [(resource[0], count) for resource, count in totals.items() if resource[1]]
    for (resource_class, unit_type), count in totals.items():
        if unit_type is not None or (resource_class, count) not in typed_totals:
            key = (resource_class, unit_type, index_keys.ON_HOST)
            description = f"have {describe_amount(count, resource_class, unit_type)} free"
            yield HostCondition(description, index.quantities.at_least(key, count), key)


def _have_matching_units(index: HostIndex, request: Request) -> Iterator[HostCondition]:
    """Require a free unit with the traits and attributes that each need asks for."""
    for need in request.needs.values():
        if not (need.traits or need.where):
            continue
        prefix, nearness_key = f"have a free {need.resource_class} with", free_units_key(need)
        if need.traits:
            family = (index_keys.FREE_TRAITS, need.resource_class)
            trait_sets = cast("Iterator[tuple[str, ...]]", index.facts.values(family))
            hosts = union(
                index.facts.hosts(family, traits) for traits in trait_sets if has_traits(need.traits, traits)
            )
            yield HostCondition(f"{prefix} {', '.join(need.traits)}", hosts, nearness_key)
        for attribute, allowed_values in need.where.items():
            if attribute == UNIT_NAME:
                hosts = union(hosts_by_unit_name(index, need).values())
                yield HostCondition(f"offer {need.resource_class} that the quota allows", hosts)
                continue
            attribute_family = (index_keys.FREE_ATTRIBUTE, need.resource_class, attribute)
            hosts = union(
                index.facts.hosts(attribute_family, value) for value in accepted_values(allowed_values)
            )
            yield HostCondition(
                f"{prefix} {describe_attribute_match(attribute, allowed_values)}", hosts, nearness_key
            )


def _have_units_together(index: HostIndex, request: Request) -> Iterator[HostCondition]:
    """Require enough free units on one NUMA node or one device, where a `same` rule asks for that."""
    for rule in request.rules:
        if rule.same not in ("numa", "device"):
            continue
        need_names = rule.needs or tuple(request.needs)
        totals = total_units([need for name, need in request.needs.items() if name in need_names])
        if rule.same == "numa":
            place, hosts = "NUMA node", _hosts_with_all_on_one_node(index, totals)
        else:
            place, hosts = "device", _hosts_with_all_on_one_device(index, totals)
        subject = ", ".join(rule.needs) if rule.needs else "all of it"
        nearness_key = free_units_key(request.needs[need_names[0]])
        yield HostCondition(f"have {subject} on one {place}", hosts, nearness_key)


def _know_rule_attributes(index: HostIndex, request: Request) -> Iterator[HostCondition]:
    """Require that some free device has a value for the attribute that each rule compares."""
    return _know_attributes(index, request, request.rules)


def _know_rails(index: HostIndex, request: Request) -> Iterator[HostCondition]:
    """Require that some free device has a value for the attribute by which its need is aligned."""
    return _know_attributes(index, request, [rule for rule in request.hosts.rules if rule.aligned])


def _know_attributes(index: HostIndex, request: Request, rules: Sequence[Rule]) -> Iterator[HostCondition]:
    for rule in rules:
        if rule.strength == "if_known" or rule.attribute == "device":
            continue
        for need_name in rule.needs or request.needs:
            resource_class = request.needs[need_name].resource_class
            if lacking := _hosts_lacking_attribute(index, resource_class, rule.attribute):
                description = f"have a free {resource_class} with a value for {rule.attribute}"
                yield HostCondition(description, index.all_hosts ^ lacking)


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


def _hosts_with_all_on_one_node(index: HostIndex, totals: Counter[ResourceKey]) -> int:
    hosts = 0
    for node_position in range(index.max_numa_nodes):
        with_all = index.all_hosts
        for (resource_class, unit_type), count in totals.items():
            with_all &= index.quantities.at_least((resource_class, unit_type, node_position), count)
        hosts |= with_all
    return hosts


def _hosts_with_all_on_one_device(index: HostIndex, totals: Counter[ResourceKey]) -> int:
    hosts = index.all_hosts
    for resource, count in totals.items():
        key = (*resource, index_keys.ON_ONE_DEVICE)
        # A host that has no such device stays, since it may serve the class from a pool.
        if with_device := index.quantities.at_least(key, 1):
            hosts ^= hosts & (with_device ^ index.quantities.at_least(key, count))
    return hosts


def _hosts_lacking_attribute(index: HostIndex, resource_class: str, attribute: str) -> int:
    """Return the hosts that have free devices of this class, of which none has the attribute."""
    with_device = index.quantities.at_least((resource_class, None, index_keys.ON_ONE_DEVICE), 1)
    if not with_device:
        return 0
    family = (index_keys.FREE_ATTRIBUTE, resource_class, attribute)
    values = list(islice(index.facts.values(family), _MAX_ATTRIBUTE_VALUES + 1))
    if len(values) > _MAX_ATTRIBUTE_VALUES:
        return 0
    return with_device ^ (with_device & union([index.facts.hosts(family, value) for value in values]))
