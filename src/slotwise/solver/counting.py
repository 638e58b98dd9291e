"""The counting strategy: it finds by arithmetic how many replicas fit, on many hosts of one shape at once.

Arithmetic is exact where no two needs draw on one device or pool, and the rules nest. Replicas then compete
for nothing but amounts. A need alone allows its free units divided by its count; needs together allow the
least of what each allows; and a `same` rule allows the sum over the values of its attribute. A `paired` rule
allows the sum of the bundles at each value, divided by the bundles of one replica.
"""

from collections.abc import Iterable, Sequence
from itertools import permutations
from operator import add

from slotwise.model.records.allocations import mode_of
from slotwise.solver.budget import Budget
from slotwise.solver.compiled_request import CompiledRequest
from slotwise.solver.iommu_groups import compete_for_iommu_group
from slotwise.solver.matching_offers import Origin, attribute_at
from slotwise.solver.paired_sides import PairedSide, paired_sides
from slotwise.state.bitsets import mask_of, members, merge_overlapping, union
from slotwise.state.device_cells import starts_of
from slotwise.state.host import HostState

Column = list[int]  # A number for each host.
_OriginsByNeed = dict[int, list[Origin]]
_MAX_RULES = 4


class _NotCountable(Exception):
    """Arithmetic would not be exact here, so it takes a search."""


def count_replicas(hosts: Sequence[HostState], compiled: CompiledRequest, budget: Budget) -> Column | None:
    """Return how many replicas each host holds, or None if it takes a search to tell.

    The hosts must have the shape that the request was compiled for, and none may have blocked units.
    """
    if len(compiled.request.rules) > _MAX_RULES or compiled.takes_a_search:
        return None
    budget.spend(compiled.steps)
    try:
        return _ReplicaCounter(hosts, compiled, budget).count()
    except _NotCountable:
        return None


class _ReplicaCounter:
    """One count, in which needs and rules go by their positions. It reads the shape from the first host."""

    def __init__(self, hosts: Sequence[HostState], compiled: CompiledRequest, budget: Budget) -> None:
        self._hosts, self._sample_host, self._budget = hosts, hosts[0], budget
        self._needs, self._rules, self._for_vm = compiled.needs, compiled.request.rules, compiled.for_vm
        self._free_rows = [host.free for host in hosts]
        self._in_other_modes: dict[Origin, list[Origin]] = {}  # The offers that a device could give instead.
        self._needs_by_rule = [
            mask_of([number for number, need in enumerate(self._needs) if rule in need.rules])
            for rule in range(len(self._rules))
        ]

    def count(self) -> Column:
        usable = [self._attachable(need.origins) for need in self._needs]
        all_origins = [origin for origins in usable for origin in origins]
        if self._for_vm and compete_for_iommu_group(self._sample_host, all_origins):
            raise _NotCountable
        self._budget.spend(len(all_origins) * (4 + len(self._hosts) // 4))
        origins_by_need = dict(enumerate(map(self._one_origin_per_device, usable)))
        places = [(index, offer is None) for origins in origins_by_need.values() for index, offer in origins]
        if len(set(places)) < len(places):
            raise _NotCountable
        return self._count_needs(
            origins_by_need, [rule for rule, needs in enumerate(self._needs_by_rule) if needs]
        )

    def _attachable(self, origins: list[Origin]) -> list[Origin]:
        """Drop the offers that only a container may have, if the request is for a VM."""
        if not self._for_vm:
            return origins
        devices = self._sample_host.devices
        return [
            (index, offer)
            for index, offer in origins
            if offer is None or not devices[index].offers[offer].not_for_vm
        ]

    def _one_origin_per_device(self, origins: list[Origin]) -> list[Origin]:
        """Keep one offer of each device. A need that several would serve gets most from the best alone."""
        if len({index for index, _ in origins}) == len(origins):
            return origins
        if any(rule.attribute == "type" for rule in self._rules):
            raise _NotCountable
        devices = self._sample_host.devices
        offers_by_device_and_mode: dict[int, dict[str, list[int]]] = {}
        for index, offer in origins:
            assert offer is not None  # A need's pools all have different indexes.
            offers_by_mode = offers_by_device_and_mode.setdefault(index, {})
            offers_by_mode.setdefault(mode_of(devices[index].offers[offer]), []).append(offer)
        representatives: list[Origin] = []
        for index, offers_by_mode in offers_by_device_and_mode.items():
            first, *in_other_modes = (
                (index, self._finest_offer(index, offers)) for offers in offers_by_mode.values()
            )
            if in_other_modes and devices[index].independent:
                raise _NotCountable
            self._in_other_modes[first] = [*in_other_modes]
            representatives.append(first)
        return representatives

    def _finest_offer(self, index: int, numbers: list[int]) -> int:
        """Return, of some offers in one mode, one whose unit could stand in the first cell of any other's."""
        if len(numbers) == 1:
            return numbers[0]
        offers = self._sample_host.devices[index].offers
        all_starts = union(starts_of(offers[number]) for number in numbers)
        occupancies = {host.devices[index].occupancy for host in self._hosts}
        if all(occupancy.is_unrestricted or not occupancy.supply for occupancy in occupancies):
            for number in numbers:
                offer = offers[number]
                if offer.starts and offer.size == 1 and starts_of(offer) == all_starts:
                    return number
        raise _NotCountable

    def _count_needs(self, origins_by_need: _OriginsByNeed, rules: list[int]) -> Column:
        """Count the replicas of some needs under some rules. Needs that no rule joins are counted apart."""
        columns = []
        unjoined = origins_by_need.copy()
        for joined_needs in merge_overlapping([self._needs_by_rule[rule] for rule in rules]):
            joining_rules = [rule for rule in rules if self._needs_by_rule[rule] & joined_needs]
            joined = {number: unjoined.pop(number) for number in members(joined_needs)}
            columns.append(self._count_joined_needs(joined, joining_rules))
        columns += [self._count_one_need(number, origins) for number, origins in unjoined.items()]
        return _minimum(columns)

    def _count_joined_needs(self, origins_by_need: _OriginsByNeed, rules: list[int]) -> Column:
        """Count under a `same` rule that binds all the needs value by value, or else under the only rule."""
        for rule in rules:
            by_value = (
                self._split_under_same(origins_by_need, rule, rules) if self._rules[rule].same else None
            )
            if by_value is not None:
                inner_rules = [inner_rule for inner_rule in rules if inner_rule != rule]
                return self._sum(
                    self._count_needs(at_value, inner_rules)
                    for at_value in by_value
                    if len(at_value) == len(origins_by_need)
                )
        if len(rules) > 1 or any(self._needs[number].is_pooled for number in origins_by_need):
            raise _NotCountable
        if self._rules[rules[0]].distinct == "device" and len(origins_by_need) > 1:
            # The needs share no device, so the rule binds each of them alone.
            return _minimum(
                [
                    self._count_joined_needs({number: origins}, rules)
                    for number, origins in origins_by_need.items()
                ]
            )
        if self._rules[rules[0]].paired:
            return self._count_paired(origins_by_need, rules[0])
        return self._count_distinct_need(origins_by_need, rules[0])

    def _split_under_same(
        self, origins_by_need: _OriginsByNeed, same: int, rules: list[int]
    ) -> list[_OriginsByNeed] | None:
        """Return the origins at each value of a `same` rule, or None if it leaves some need free of them.

        The rule also binds a need that is paired with those that it covers, if the pairing's values nest in
        its own. NICs that share switches with GPUs on one node are confined to that node's switches.
        """
        covered = {need: origins_by_need[need] for need in members(self._needs_by_rule[same])}
        uncovered = origins_by_need.keys() - covered.keys()
        if not uncovered:
            return self._origins_by_value(covered, same)
        for rule in rules:
            if self._rules[rule].paired:
                for side, partner in permutations(self._paired_sides(rule)):
                    if uncovered == set(partner.needs):
                        partners = {need: origins_by_need[need] for need in partner.needs}
                        return self._with_partners(
                            self._origins_by_value(covered, same), side, partners, rule
                        )
        return None

    def _with_partners(
        self, groups: list[_OriginsByNeed], side: PairedSide, partners: _OriginsByNeed, rule: int
    ) -> list[_OriginsByNeed]:
        """Add each partner to the group whose units it could be paired with. There must be at most one."""
        attribute = self._rules[rule].attribute
        group_by_value: dict[str | None, _OriginsByNeed] = {}
        for group in groups:
            for origin in (origin for need in side.needs for origin in group.get(need, ())):
                value = attribute_at(self._sample_host, origin, attribute)
                if value is None or group_by_value.setdefault(value, group) is not group:
                    raise _NotCountable
        for need, origins in partners.items():
            for origin in origins:
                if (value := attribute_at(self._sample_host, origin, attribute)) is None:
                    raise _NotCountable
                if value in group_by_value:
                    group_by_value[value].setdefault(need, []).append(origin)
        return groups

    def _paired_sides(self, rule: int) -> tuple[PairedSide, PairedSide]:
        names = {number: self._needs[number].name for number in members(self._needs_by_rule[rule])}
        return paired_sides(self._rules[rule], names)

    def _count_paired(self, origins_by_need: _OriginsByNeed, rule: int) -> Column:
        """Count the replicas of two needs that are paired."""
        sides = self._paired_sides(rule)
        by_value = self._origins_by_value(origins_by_need, rule)
        first_count, second_count = (sum(self._needs[need].count for need in side.needs) for side in sides)
        if first_count * sides[1].units_per_bundle != second_count * sides[0].units_per_bundle:
            return self._sum([])
        if len(origins_by_need) > len(sides):
            return self._count_pinned_bundles(by_value, *sorted(sides, key=lambda side: -len(side.needs)))
        bundles = self._sum(
            _minimum(
                [self._count_multiples(at_value[side.needs[0]], side.units_per_bundle) for side in sides]
            )
            for at_value in by_value
            if len(at_value) == len(sides)
        )
        return _divide(bundles, first_count // sides[0].units_per_bundle)

    def _count_pinned_bundles(
        self, by_value: list[_OriginsByNeed], split: PairedSide, partner: PairedSide
    ) -> Column:
        """Count a split need and its partner, if each part has one value. All replicas then take the same."""
        parts_by_value = [[need for need in at_value if need in split.needs] for at_value in by_value]
        parts_with_origins = [need for parts in parts_by_value for need in parts]
        if len(set(parts_with_origins)) < len(split.needs):
            return self._sum([])
        if len(parts_with_origins) > len(split.needs) or len(partner.needs) > 1:
            raise _NotCountable
        columns = []
        for at_value, parts in zip(by_value, parts_by_value, strict=True):
            bundles, left_over = divmod(
                sum(self._needs[need].count for need in parts), split.units_per_bundle
            )
            if left_over:
                return self._sum([])
            if bundles:
                columns += [self._count_one_need(need, at_value[need]) for need in parts]
                partners = at_value.get(partner.needs[0], [])
                columns.append(self._count_multiples(partners, bundles * partner.units_per_bundle))
        return _minimum(columns)

    def _count_distinct_need(self, origins_by_need: _OriginsByNeed, rule: int) -> Column:
        """Count the replicas of one need whose units are distinct."""
        if len(origins_by_need) > 1:
            raise _NotCountable
        (number,) = origins_by_need
        count = self._needs[number].count
        units_by_value = [
            self._sum(map(self._free_units, at_value[number]))
            for at_value in self._origins_by_value(origins_by_need, rule)
        ]
        if len(units_by_value) < count:
            return self._sum([])
        self._budget.spend(len(self._hosts) * len(units_by_value) // 2)
        return _count_distinct(units_by_value, count)

    def _count_one_need(self, number: int, origins: list[Origin]) -> Column:
        need = self._needs[number]
        if need.is_indivisible:
            return self._sum([_divide(self._free_units(origin), need.count) for origin in origins])
        return self._count_multiples(origins, need.count)

    def _count_multiples(self, origins: list[Origin], units: int) -> Column:
        """Count how many times some origins could together give so many units."""
        return _divide(self._sum(map(self._free_units, origins)), units)

    def _origins_by_value(self, origins_by_need: _OriginsByNeed, rule: int) -> list[_OriginsByNeed]:
        """Return the origins at each value of a rule's attribute, for the needs that have any there."""
        attribute = self._rules[rule].attribute
        by_value: dict[str | None, _OriginsByNeed] = {}
        for number, origins in origins_by_need.items():
            for origin in origins:
                at_value = by_value.setdefault(attribute_at(self._sample_host, origin, attribute), {})
                at_value.setdefault(number, []).append(origin)
        if None in by_value:  # `if_known` lets origins without a value go with any value.
            raise _NotCountable
        return list(by_value.values())

    def _free_units(self, origin: Origin) -> Column:
        """Return the free units at an origin, or in a better mode of the same device."""
        index, offer = origin
        position = index if offer is None else self._sample_host.shape.first_offer_positions[index] + offer
        column = [row[position] for row in self._free_rows]
        for alternative in self._in_other_modes.get(origin, ()):
            pairs = zip(column, self._free_units(alternative), strict=True)
            column = [left if left > right else right for left, right in pairs]
        return column

    def _sum(self, columns: Iterable[Column]) -> Column:
        total = None
        for column in columns:
            total = column if total is None else list(map(add, total, column))
        return total or [0] * len(self._hosts)


def _minimum(columns: list[Column]) -> Column:
    least = columns[0]
    for column in columns[1:]:
        least = [left if left < right else right for left, right in zip(least, column, strict=True)]
    return least


def _divide(column: Column, divisor: int) -> Column:
    return column if divisor == 1 else [units // divisor for units in column]


def _count_distinct(units_by_value: list[Column], units_per_replica: int) -> Column:
    """Count the replicas whose units must all have different values.

    A replica takes at most one unit from each of the richest values, so the poorer ones must give the rest.
    """
    poorest_first = zip(*map(sorted, zip(*units_by_value, strict=True)), strict=True)
    poorer_units, bounds = [0] * len(units_by_value[0]), []
    for poorer_values, column in enumerate(poorest_first, 1):
        poorer_units = list(map(add, poorer_units, column))
        needed_from_poorer = units_per_replica - (len(units_by_value) - poorer_values)
        if needed_from_poorer > 0:
            bounds.append(_divide(poorer_units, needed_from_poorer))
    return _minimum(bounds)
