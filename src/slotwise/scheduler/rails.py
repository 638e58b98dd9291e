"""Places demands whose replicas must all be on the same rails.

Under `{aligned: rail, needs: [nic]}`, if one replica has NICs on rails 2 and 3, every replica has. The layers
below know nothing of this. For each choice of rails in turn, the need is split into one for each rail, which
asks for that rail by a `where`. Any placement's rails are free on its first host, so it is enough to try the
choices that some host has free.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import lcm

from msgspec.structs import replace

from slotwise.model.records.allocations import ReplicaAllocations
from slotwise.model.requests import Request, Rule, split_need, with_host_rules
from slotwise.scheduler.demands import Demand
from slotwise.scheduler.filters import candidate_hosts
from slotwise.scheduler.placements import GangPlacements
from slotwise.scheduler.quota_headroom import QuotaHeadroom
from slotwise.scheduler.within_quota import place_within_quota
from slotwise.solver.budget import Budget
from slotwise.solver.matching_offers import attribute_at, free_units_at, matching_origins
from slotwise.state.bitsets import union
from slotwise.state.host import HostState
from slotwise.state.index.host_index import HostIndex

Rails = tuple[tuple[str, int], ...]
"""The values that a need's units have for the aligned attribute, in order, each with its number of units."""
RailsByNeed = dict[str, Rails]


def place_aligned(
    index: HostIndex, demands: Sequence[Demand], headroom: QuotaHeadroom, budget: Budget
) -> GangPlacements | None:
    """Place all the demands, or return None if they do not fit. Raise `OutOfBudget` if that is unknown."""
    if not any(map(is_aligned, demands)):
        return place_within_quota(index, demands, headroom, budget)
    unaligned = place_within_quota(index, list(map(without_alignment, demands)), headroom, budget)
    if unaligned is None:
        return None
    # The rails that the best host would give by itself are the likeliest to do, and strand the least.
    likeliest = on_placed_rails(index, demands, unaligned)
    if not any(map(is_aligned, likeliest)) and (
        placed := place_within_quota(index, likeliest, headroom, budget)
    ):
        return placed
    for choice in rail_choices(index, demands, budget):
        if choice != likeliest and (placed := place_within_quota(index, choice, headroom, budget)):
            return placed
    return None


def aligned_rules(request: Request) -> list[Rule]:
    return [rule for rule in request.hosts.rules if rule.aligned]


def is_aligned(demand: Demand) -> bool:
    """Return whether a demand still has rails to choose."""
    return bool(demand.variants and aligned_rules(demand.variants[0]))


def without_alignment(demand: Demand) -> Demand:
    variants = (
        with_host_rules(variant, [rule for rule in variant.hosts.rules if not rule.aligned])
        for variant in demand.variants
    )
    return demand._replace(variants=tuple(variants))


def rail_choices(index: HostIndex, demands: Sequence[Demand], budget: Budget) -> Iterator[list[Demand]]:
    """Yield the demands on each choice of rails, for all their `aligned` rules."""
    first = next(filter(is_aligned, demands), None)
    if first is None:
        yield list(demands)
        return
    rule = aligned_rules(first.variants[0])[0]
    for rails in _free_rails(index, first, rule, budget):
        yield from rail_choices(
            index, _gang_on_rails(demands, first.gang_id, {_need_of(rule): rails}), budget
        )


def on_placed_rails(index: HostIndex, demands: Sequence[Demand], placed: GangPlacements) -> list[Demand]:
    """Return the demands, each confined to the rails that the first replica of its gang is on."""
    confined = list(demands)
    for position, placements in enumerate(placed):
        if is_aligned(demand := confined[position]):
            rails = rails_held(index[placements[0].host], demand.variants[0], placements[0].allocations)
            confined = _gang_on_rails(confined, demand.gang_id, rails)
    return confined


def rails_held(host: HostState, request: Request, share: ReplicaAllocations) -> RailsByNeed:
    """Return the rails of one replica, for each aligned need whose units all have a known one."""
    rails_by_need = {}
    for rule in aligned_rules(request):
        attributes_by_provider = {device.provider.uuid: device.attributes for device in host.devices}
        units: Counter[str] = Counter()
        for allocation in share:
            if allocation.need == _need_of(rule):
                attributes = {**attributes_by_provider.get(allocation.provider, {}), "type": allocation.type}
                units[attributes.get(rule.attribute) or ""] += allocation.amount
        if "" not in units:
            rails_by_need[_need_of(rule)] = tuple(sorted(units.items()))
    return rails_by_need


def on_rails(variant: Request, rails_by_need: RailsByNeed) -> Request:
    """Confine one replica's aligned needs to these rails, which then keep their rules."""
    for rule in aligned_rules(variant):
        if rails := rails_by_need.get(name := _need_of(rule)):
            need = variant.needs[name]
            parts = [
                replace(need, count=units, where=need.where | {rule.attribute: rail}) for rail, units in rails
            ]
            other_rules = [other for other in variant.hosts.rules if other != rule]
            variant = with_host_rules(split_need(variant, name, parts), other_rules)
    return variant


def _need_of(rule: Rule) -> str:
    (name,) = rule.needs or ()
    return name


def _gang_on_rails(demands: Sequence[Demand], gang_id: int, rails_by_need: RailsByNeed) -> list[Demand]:
    return [
        demand._replace(variants=tuple(on_rails(variant, rails_by_need) for variant in demand.variants))
        if demand.gang_id == gang_id
        else demand
        for demand in demands
    ]


def _free_rails(index: HostIndex, demand: Demand, rule: Rule, budget: Budget) -> Iterator[Rails]:
    """Yield each choice of rails for which some candidate host has enough free units, once."""
    need = demand.variants[0].needs[_need_of(rule)]
    hosts = union(candidate_hosts(index, variant) for variant in demand.variants) & demand.hosts
    step = _units_per_pairing(demand.variants[0], rule)
    seen_supplies: set[Rails] = set()
    seen_choices: set[Rails] = set()
    for host in index.in_order(hosts):
        budget.spend(10 + 3 * len(host.devices))
        free_units: Counter[str] = Counter()
        for origin in matching_origins(host, need):
            is_on_a_device = origin[1] is not None
            if is_on_a_device and (rail := attribute_at(host, origin, rule.attribute)):
                free_units[rail] = min(free_units[rail] + free_units_at(host, origin), need.count)
        if (supply := tuple(sorted((+free_units).items()))) in seen_supplies:
            continue
        seen_supplies.add(supply)
        for rails in _ways_to_take(need.count, supply, step, budget):
            if rails not in seen_choices:
                seen_choices.add(rails)
                yield rails


def _units_per_pairing(variant: Request, rule: Rule) -> int:
    """Return the number of which the units on each rail are a multiple, where a ratio pairs them by it."""
    terms = (
        term
        for pairing in variant.rules
        if pairing.ratio and pairing.paired == rule.aligned
        for name, term in zip(pairing.needs or (), pairing.ratio, strict=False)
        if name == _need_of(rule) and len(pairing.needs or ()) == 2
    )
    return lcm(*terms)


def _ways_to_take(wanted: int, supply: Rails, step: int, budget: Budget) -> Iterator[Rails]:
    """Yield every way to take so many units from a supply in multiples of `step`, the first rails first."""
    unfinished: list[tuple[Rails, int]] = [((), 0)]  # Each has what is taken, and the next rail's position.
    while unfinished:
        taken, position = unfinished.pop()
        budget.spend(10 + len(supply))
        if not (missing := wanted - sum(units for _, units in taken)):
            yield taken
        elif position < len(supply):
            rail, free_units = supply[position]
            least = max(missing - sum(units for _, units in supply[position + 1 :]), 0)
            amounts = range(least + -least % step, min(free_units, missing) + 1, step)
            budget.spend(len(amounts))
            unfinished += (((*taken, (rail, units)) if units else taken, position + 1) for units in amounts)
