"""The exhaustive strategy: it sets up the search and the packer for one host, and reads their answers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from slotwise.solver.bisection import find_largest
from slotwise.solver.budget import Budget
from slotwise.solver.compiled_request import CompiledNeed, CompiledRequest, tightness
from slotwise.solver.constraints import Constraint, DistinctConstraint, SameConstraint
from slotwise.solver.draws_to_allocations import Pick, distribute_draws
from slotwise.solver.fabric_partitions import PartitionConstraint, is_fabric_gpu
from slotwise.solver.host_relaxation import ReplicaVariables, RequestOutline, constrain_replicas
from slotwise.solver.integer_program import IntegerProgram
from slotwise.solver.iommu_groups import IommuConstraint, find_contested_groups
from slotwise.solver.matching_offers import attribute_at, source_at
from slotwise.solver.mixed_cores import MixedCores
from slotwise.solver.need_parts import NeedPart, Parts, confined_amounts
from slotwise.solver.offer_ranking import rank_origins
from slotwise.solver.packing import Packer
from slotwise.solver.paired_constraint import PairedConstraint
from slotwise.solver.paired_sides import paired_sides
from slotwise.solver.repeated_rules import SameRule, same_constraints
from slotwise.solver.search import Cohort, Cohorts, ReplicaSearch, RequestRules, cohort_demands
from slotwise.solver.slot_choice import slot_choice_steps
from slotwise.solver.supply import Stock
from slotwise.state.bitsets import mask_of, members
from slotwise.state.cost_model import CostModel
from slotwise.state.host import HostState

_NumberedNeeds = dict[int, CompiledNeed]  # The needs of one request, by their numbers among all the needs.


class ReplicaCount(NamedTuple):
    """A number of replicas that fit. More might fit too, unless it `is_exact`."""

    replicas: int
    is_exact: bool


class HostProblem:
    """Some requests on one host, set up once and then asked about any number of replicas.

    Needs are numbered from the tightest, and sources from the best, so the search meets those first. Where a
    method takes `replicas`, that has a number for each request.
    """

    def __init__(
        self, host: HostState, requests: Sequence[CompiledRequest], cost_model: CostModel, budget: Budget
    ) -> None:
        self._host, self._budget = host, budget
        budget.spend(100 + 8 * len(host.free) + sum(compiled.steps for compiled in requests))
        needs = [
            (index, need)
            for index, compiled in enumerate(requests)
            for need in compiled.needs_with_free_origins(host)
        ]
        needs.sort(key=lambda index_and_need: tightness(host, index_and_need[1]))
        self._need_names = [need.name for _, need in needs]
        needs_by_request: list[_NumberedNeeds] = [{} for _ in requests]
        for number, (index, need) in enumerate(needs):
            needs_by_request[index][number] = need

        ranks = rank_origins(
            host, [(requests[index].request, need) for index, need in needs], cost_model, budget
        )
        self._origins = sorted(ranks, key=ranks.__getitem__)
        self._source_numbers = {origin: source for source, origin in enumerate(self._origins)}
        self._stock = Stock([source_at(host, origin) for origin in self._origins], budget)
        self._packer = Packer(self._stock)

        self._parts_by_request = list(map(self._initial_parts, needs_by_request))
        self._same_rules = list(map(self._list_same_rules, requests, needs_by_request))
        rules = [
            RequestRules(tuple(self._constraints(compiled, request_needs, same_rules)), compiled.for_vm)
            for compiled, request_needs, same_rules in zip(
                requests, needs_by_request, self._same_rules, strict=True
            )
        ]
        contested_groups = list(find_contested_groups(host, self._origins, self._stock.sources))
        self._mixed_cores = None
        if any(compiled.has_mixed_cores for compiled in requests):
            core_needs = {number: need for number, (_, need) in enumerate(needs) if need.takes_cores}
            self._mixed_cores = MixedCores(host, core_needs, self._origins, budget)
        cores_fit = self._mixed_cores.fits if self._mixed_cores else None
        # A single replica has nobody to keep out of its IOMMU groups.
        self._search_for_one = ReplicaSearch(self._packer, rules, IommuConstraint([]), cores_fit)
        self._search_for_several = ReplicaSearch(
            self._packer, rules, IommuConstraint(contested_groups), cores_fit
        )

    def fits(self, replicas: Sequence[int]) -> bool:
        """Return whether these replicas fit together."""
        return not any(replicas) or self._settle(replicas) is not None

    def count_replicas(self, request: int, ceiling: int) -> ReplicaCount:
        """Return how many replicas of one request fit, up to `ceiling`."""

        def is_feasible(count: int) -> bool:
            return self.fits(
                [count if index == request else 0 for index in range(len(self._parts_by_request))]
            )

        upper_bound = min(ceiling, self._replicas_upper_bound(self._parts_by_request[request]))
        return ReplicaCount(*find_largest(0, upper_bound, is_feasible, self._budget))

    def place(self, replicas: Sequence[int]) -> list[list[Pick]]:
        """Return the units that each replica gets, in the order of the requests. They must fit."""
        cohorts = self._settle(replicas)
        if cohorts is None:
            raise ValueError(f"{replicas} replicas do not fit on {self._host.name}")
        draws_by_demand = self._packer.draws(cohort_demands(cohorts))
        for draws in draws_by_demand.values():
            for draw in draws:
                if draw.slots:
                    device_index, _ = self._origins[draw.source]
                    self._budget.spend(slot_choice_steps(self._host.devices[device_index], draw.amount))
        picks = distribute_draws(self._host, self._origins, self._need_names, cohorts, draws_by_demand)
        return self._mixed_cores.with_whole_cores(cohorts, picks) if self._mixed_cores else picks

    def constrain_replicas(self, program: IntegerProgram, replicas: Mapping[int, ReplicaVariables]) -> None:
        """Add constraints that all which fits here meets. `replicas` is by request."""
        requests = [
            (RequestOutline(self._parts_by_request[request], self._same_rules[request]), variables)
            for request, variables in replicas.items()
        ]
        constrain_replicas(program, self._stock, requests)

    def _settle(self, replicas: Sequence[int]) -> Cohorts | None:
        search = self._search_for_several if sum(replicas) > 1 else self._search_for_one
        return search.settle(
            Cohort(request, count, self._parts_by_request[request]) for request, count in enumerate(replicas)
        )

    def _replicas_upper_bound(self, parts: Parts) -> int:
        if not all(part.sources for part in parts):
            return 0
        return min(self._stock.max_units(sources) // amount for sources, amount in confined_amounts(parts))

    def _initial_parts(self, needs: _NumberedNeeds) -> Parts:
        """Return one part for each need, which may come from any of its sources."""
        parts = []
        for number, need in needs.items():
            units, amount = (1, need.count) if need.is_indivisible else (need.count, 1)
            parts.append(NeedPart(number, self._sources_for(need), units, amount))
        return tuple(parts)

    def _list_same_rules(self, compiled: CompiledRequest, needs: _NumberedNeeds) -> list[SameRule]:
        return [
            SameRule(self._initial_parts(covered), self._attribute_by_source(covered, rule.attribute))
            for position, rule in enumerate(compiled.request.rules)
            if rule.same and (covered := _covered_needs(needs, position))
        ]

    def _constraints(
        self, compiled: CompiledRequest, needs: _NumberedNeeds, same_rules: Sequence[SameRule]
    ) -> Iterator[Constraint]:
        # Partitions narrow the most, and then `same` does, so they are split on first.
        request, host = compiled.request, self._host
        if compiled.needs_a_partition:
            gpu_by_source = {
                source: origin[0]
                for source, origin in enumerate(self._origins)
                if is_fabric_gpu(host, origin)
            }
            yield PartitionConstraint(needs, gpu_by_source, host.shape.partitions, self._packer)
        yield from same_constraints(same_rules, self._packer)
        for position, rule in enumerate(request.rules):
            if rule.same:
                continue
            covered = _covered_needs(needs, position)
            value_by_source = self._attribute_by_source(covered, rule.attribute)
            if rule.distinct:
                yield DistinctConstraint(covered, value_by_source, self._packer)
            else:
                sides = paired_sides(rule, {number: need.name for number, need in covered.items()})
                yield PairedConstraint(sides, value_by_source, self._packer)
        for number, need in needs.items():
            if need.is_indivisible and len(need.origins) > 1:
                # Giving each pool a value of its own makes the whole amount come from one pool.
                value_by_pool = {source: source for source in members(self._sources_for(need))}
                yield SameConstraint([number], value_by_pool, self._packer)

    def _attribute_by_source(self, needs: _NumberedNeeds, attribute: str) -> dict[int, str]:
        """Return an attribute's value at each source of some needs that has one."""
        values = {}
        for need in needs.values():
            for origin in need.origins:
                value = attribute_at(self._host, origin, attribute)
                if value is not None:
                    values[self._source_numbers[origin]] = value
        return values

    def _sources_for(self, need: CompiledNeed) -> int:
        return mask_of(self._source_numbers[origin] for origin in need.origins)


def _covered_needs(needs: _NumberedNeeds, rule_position: int) -> _NumberedNeeds:
    return {number: need for number, need in needs.items() if rule_position in need.rules}
