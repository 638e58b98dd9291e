"""States what one host can hold as linear constraints, which every placement meets.

Devices that can be partitioned in the same ways are counted together: a variable says how many of them get
each partition. The lots of those partitions must then cover the units of all replicas. A `same` rule is kept
by a variable for the replicas at each of its values. All other rules are left out, so a solution may still
not fit. But where there is none, no placement exists.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from slotwise.solver.constraints import group_sources
from slotwise.solver.integer_program import IntegerProgram, LinearTerm, sum_of
from slotwise.solver.need_parts import Parts, total_demands
from slotwise.solver.repeated_rules import SameRule
from slotwise.solver.supply import Stock
from slotwise.state.bitsets import members, union

_Yield = tuple[tuple[int, int], ...]  # The units that a partition gives, for each mask of demands.


class RequestOutline(NamedTuple):
    """One replica's parts on a host, and the `same` rules over them."""

    parts: Parts
    same_rules: Sequence[SameRule]


class ReplicaVariables(NamedTuple):
    """The variables that add up to a request's replicas on a host, and the most that this sum can be."""

    variables: list[int]
    upper_bound: int


def constrain_replicas(
    program: IntegerProgram, stock: Stock, requests: Sequence[tuple[RequestOutline, ReplicaVariables]]
) -> None:
    """Add the constraints under which a stock has units for the replicas of some requests.

    As in the packer, a demand is the units wanted from one set of sources, and is known by its position.
    """
    terms_by_sources: dict[int, list[LinearTerm]] = {}
    most_units: Counter[int] = Counter()
    for outline, (variables, upper_bound) in requests:
        for choices in _choices_of_parts(outline):
            at_values = [program.new_variable(upper_bound) for _ in choices]
            program.require(sum_of(at_values) + sum_of(variables, -1), at_least=0, at_most=0)
            for variable, parts in zip(at_values, choices, strict=True):
                for sources, units in total_demands([(1, parts)]).items():
                    terms_by_sources.setdefault(sources, []).append((variable, units))
                    most_units[sources] += units * upper_bound
    served_by_demand: list[list[int]] = [[] for _ in most_units]
    wanted = list(most_units.values())
    for demands, (fixed_units, partition_terms) in _supply_by_demands(program, stock, most_units).items():
        served = [program.new_variable(wanted[demand]) for demand in members(demands)]
        program.require(sum_of(served) + partition_terms, at_most=fixed_units)
        for demand, variable in zip(members(demands), served, strict=True):
            served_by_demand[demand].append(variable)
    for sources, served in zip(most_units, served_by_demand, strict=True):
        program.require(terms_by_sources[sources] + sum_of(served, -1), at_most=0)


def _choices_of_parts(outline: RequestOutline) -> Iterator[list[Parts]]:
    """Divide a replica's parts into groups, and yield for each the forms from which a replica takes one.

    A need that several `same` rules cover counts only under the first.
    """
    unbound = set(outline.parts)
    for rule in outline.same_rules:
        parts = [part for part in rule.parts if part in unbound]
        values = group_sources(rule.value_by_source).values()
        if parts and values:
            unbound.difference_update(parts)
            without_value = ~union(values)
            yield [tuple(part.within(value | without_value) for part in parts) for value in values]
    if unbound:
        yield [tuple(sorted(unbound))]


def _supply_by_demands(
    program: IntegerProgram, stock: Stock, most_units: Mapping[int, int]
) -> dict[int, tuple[int, list[LinearTerm]]]:
    """Return for each mask of demands the units that are certain, and terms that subtract the other units."""
    fixed_units: Counter[int] = Counter()
    terms: dict[int, list[LinearTerm]] = {}
    for yields, places in _count_alike_places(stock, most_units).items():
        if len(yields) == 1:
            fixed_units.update({demands: places * units for demands, units in yields[0]})
            continue
        with_partition = [program.new_variable(places) for _ in yields]
        program.require(sum_of(with_partition), at_most=places)
        for variable, units_by_demands in zip(with_partition, yields, strict=True):
            for demands, units in units_by_demands:
                terms.setdefault(demands, []).append((variable, -units))
    return {demands: (fixed_units[demands], terms.get(demands, [])) for demands in [*fixed_units, *terms]}


def _count_alike_places(stock: Stock, most_units: Mapping[int, int]) -> Counter[tuple[_Yield, ...]]:
    places: Counter[tuple[_Yield, ...]] = Counter()
    for partitions in stock.partitions_by_place(most_units):
        yields = set()
        for partition in partitions:
            units_by_demands: Counter[int] = Counter()
            for lot in partition:
                units_by_demands[lot.demands] += lot.units
            yields.add(tuple(sorted(units_by_demands.items())))
        places[tuple(sorted(yields))] += 1
    return places
