"""A candidate template is a candidate with positions in place of uuids, so that many trees can share it."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from slotwise.model.fabric_partitions import FABRIC_PARTITIONS, may_share_a_vm
from slotwise.openstack.placement.candidates.combinatorics import (
    LazyList,
    depth_first_leaves,
    distinct_permutations,
    round_robin,
)
from slotwise.openstack.placement.candidates.compiled_query import Availability, CompiledQuery
from slotwise.openstack.placement.candidates.group_classes import GroupClass
from slotwise.openstack.placement.candidates.subproblem import Solution
from slotwise.openstack.placement.candidates.subproblem_solver import solve_subproblem
from slotwise.solver.budget import Budget, OutOfBudget


class CandidateTemplate:
    """A solution in Placement's terms, with providers known by their positions in a compiled query.

    `amounts` are by position and resource class, and `mappings` give the positions that serve each suffix.
    Two templates take the same resources if their `allocation_key` is equal, and are permutations of one
    candidate if their `mapping_key` is equal too. `steps` is what each use of the template costs.
    """

    def __init__(
        self, compiled: CompiledQuery, group_classes: Sequence[GroupClass], solution: Solution
    ) -> None:
        self.solution = solution
        self.amounts: dict[int, dict[str, int]] = {}
        self.mappings: dict[str, list[int]] = {}
        suffixed_providers = []
        for group_class, providers in zip(group_classes, solution, strict=True):
            for suffix, provider in zip(group_class.suffixes, providers, strict=True):
                position, mapped_positions = (
                    compiled.positions[provider],
                    self.mappings.setdefault(suffix, []),
                )
                if position not in mapped_positions:
                    mapped_positions.append(position)
                for resource_class, amount in group_class.group.resources:
                    by_class = self.amounts.setdefault(position, {})
                    by_class[resource_class] = by_class.get(resource_class, 0) + amount
            if group_class.is_suffixed:
                suffixed_providers.append(tuple(sorted(providers)))
        self.allocation_key = frozenset(
            [(position, *item) for position, by_class in self.amounts.items() for item in by_class.items()]
        )
        # The unsuffixed group's mapping does not say which resource class came from where.
        self.mapping_key = (frozenset(self.mappings.get("", ())), *suffixed_providers)
        self.steps = 10 + 3 * sum(map(len, solution))


class TemplateFactory:
    """Makes the templates of one compiled query, each only once.

    Unless `allows_nested`, it leaves out those that use two providers of one tree. It always leaves out
    those whose whole GPUs are no partition of Fabric Manager. `was_cut_short` says that some subproblem used
    up its share of the budget, and so may have more solutions than were found.
    """

    def __init__(
        self,
        compiled: CompiledQuery,
        group_classes: Sequence[GroupClass],
        budget: Budget,
        *,
        allows_nested: bool,
        is_shuffled: bool,
    ) -> None:
        self.compiled, self.budget, self.was_cut_short = compiled, budget, False
        self._group_classes, self._allows_nested = group_classes, allows_nested
        self._use_cache = not is_shuffled  # A shuffled subproblem is unlikely to come up again.
        self._templates: dict[Solution, CandidateTemplate] = {}
        self._fabric_gpus = {
            (position, offer.resource_class): node.record.attributes
            for position, node in enumerate(compiled.nodes)
            if node.device and FABRIC_PARTITIONS in node.record.attributes
            for offer in node.device.offers
            if offer.whole and offer.type == node.type
        }

    def templates(self, availability: Availability) -> Iterator[CandidateTemplate]:
        """Yield a template for each solution on a tree that has this much free."""
        subproblem = self.compiled.subproblem(availability)
        for solution in solve_subproblem(subproblem, self.budget, use_cache=self._use_cache):
            template = self._template_for(solution)
            self.budget.spend(template.steps)
            if self._fabric_gpus and not self._keeps_to_a_partition(template):
                continue
            if self._allows_nested or not self._uses_two_of_one_tree(template):
                yield template

    def permutations(self, template: CandidateTemplate) -> Iterator[CandidateTemplate]:
        """Yield the template, and then every other way for its equal groups to swap providers."""

        def permute_next_demand(permuted: Solution, depth: int) -> Iterator[Solution]:
            return ((*permuted, order) for order in distinct_permutations(template.solution[depth]))

        start: Solution = ()
        for solution in depth_first_leaves(start, len(template.solution), permute_next_demand):
            self.budget.spend(template.steps)
            yield self._template_for(solution)

    def _template_for(self, solution: Solution) -> CandidateTemplate:
        if (template := self._templates.get(solution)) is None:
            template = CandidateTemplate(self.compiled, self._group_classes, solution)
            self._templates[solution] = template
        return template

    def _keeps_to_a_partition(self, template: CandidateTemplate) -> bool:
        taken = ((position, name) for position, name, _ in template.allocation_key)
        return may_share_a_vm([self._fabric_gpus[key] for key in taken if key in self._fabric_gpus])

    def _uses_two_of_one_tree(self, template: CandidateTemplate) -> bool:
        positions = set(chain(*template.mappings.values()))
        return len({self.compiled.nodes[position].record.root for position in positions}) < len(positions)


class SubproblemTemplates:
    """The templates of one subproblem, in two lists that grow on demand.

    `distinct` has one template for each different allocation. `remapped` has the others, which take the same
    resources but map groups to providers differently. Read it only once `distinct` is exhausted.
    """

    def __init__(self, factory: TemplateFactory, availability: Availability) -> None:
        self._factory = factory
        self._first_of_allocation: list[CandidateTemplate] = []
        self._later_of_allocation: list[CandidateTemplate] = []
        self.distinct = LazyList(self._find_distinct(availability))
        self.remapped = LazyList(self._find_remapped())

    def _find_distinct(self, availability: Availability) -> Iterator[CandidateTemplate]:
        templates = self._set_aside_repeats(self._factory.templates(availability))
        while True:
            try:
                with self._factory.budget.limit_to_fraction(4):  # One hard tree must not hide the others.
                    template = next(templates, None)
            except OutOfBudget:
                self._factory.was_cut_short = True
                return
            if template is None:
                return
            yield template

    def _set_aside_repeats(self, templates: Iterator[CandidateTemplate]) -> Iterator[CandidateTemplate]:
        """Yield the first template of each allocation, and keep those with other mappings for `remapped`."""
        mappings_by_allocation: dict[object, set[object]] = {}
        for template in templates:
            seen_mappings = mappings_by_allocation.setdefault(template.allocation_key, set())
            if template.mapping_key in seen_mappings:
                continue
            seen_mappings.add(template.mapping_key)
            if len(seen_mappings) == 1:
                self._first_of_allocation.append(template)
                yield template
            else:
                self._later_of_allocation.append(template)

    def _find_remapped(self) -> Iterator[CandidateTemplate]:
        permutations = self._factory.permutations
        of_later = map(permutations, self._later_of_allocation)
        # A template is its own first permutation, and `distinct` has given that already.
        of_first = (islice(permutations(template), 1, None) for template in self._first_of_allocation)
        yield from round_robin(chain(of_later, of_first))
