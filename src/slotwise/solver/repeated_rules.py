"""Counts `same` rules that repeat each other, such as eight GPU and NIC pairs that are written out.

Each of those rules alone is easy to keep, so the search would try every way to deal them out over the values
before it found that there are too few. But k such rules on one replica ask as much as one of them on k
replicas, which counting decides at once.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from slotwise.solver.constraints import Constraint, MaxUnits, SameConstraint, Split
from slotwise.solver.need_parts import Parts
from slotwise.solver.packing import Packer
from slotwise.state.bitsets import union


class SameRule(NamedTuple):
    """A `same` rule on one host, with one part for each need that it covers."""

    parts: Parts
    value_by_source: Mapping[int, Hashable]


def same_constraints(rules: Sequence[SameRule], packer: Packer) -> Iterator[Constraint]:
    """Yield a constraint for each rule, but only one for all that repeat each other on different needs."""
    groups: list[list[SameRule]] = []
    packer.stock.budget.spend(len(rules) ** 2 // 4)
    for rule in rules:
        in_order = rule._replace(parts=tuple(sorted(rule.parts, key=lambda part: part._replace(need=0))))
        if group := next((group for group in groups if _repeats(in_order, group)), None):
            group.append(in_order)
        else:
            groups.append([in_order])
    for group in groups:
        yield _RepeatedSameConstraint(group, packer) if len(group) > 1 else _constraint_of(group[0], packer)


def _repeats(rule: SameRule, group: Sequence[SameRule]) -> bool:
    def without_names(rule: SameRule) -> SameRule:
        return rule._replace(parts=tuple(part._replace(need=0) for part in rule.parts))

    needs = {part.need for part in rule.parts}
    return without_names(rule) == without_names(group[0]) and needs.isdisjoint(
        part.need for earlier in group for part in earlier.parts
    )


def _constraint_of(rule: SameRule, packer: Packer) -> SameConstraint:
    return SameConstraint((part.need for part in rule.parts), rule.value_by_source, packer)


class _RepeatedSameConstraint(Constraint):
    """Each of several equal sets of needs has one value."""

    def __init__(self, rules: Sequence[SameRule], packer: Packer) -> None:
        super().__init__((), {}, packer)
        self._constraints = [_constraint_of(rule, packer) for rule in rules]
        self._equal_needs_by_part = {
            equal_parts[0]: {part.need for part in equal_parts}
            for equal_parts in zip(*(rule.parts for rule in rules), strict=True)
        }

    def narrow(self, parts: Parts) -> Parts | None:
        self._budget.spend(5 * len(parts) * len(self._constraints))
        narrowed: Parts | None = parts
        for constraint in self._constraints:
            narrowed = narrowed and constraint.narrow(narrowed)
        return narrowed

    def next_split(self, parts: Parts) -> Split | None:
        self._budget.spend(len(parts) * len(self._constraints))
        return next(filter(None, (constraint.next_split(parts) for constraint in self._constraints)), None)

    def may_allow(self, replicas: int, parts: Parts, max_units: MaxUnits) -> bool:
        """Count all the sets as replicas of the first, with any source that one of them may still have."""
        widest_parts = tuple(
            first._replace(sources=union(part.sources for part in parts if part.need in equal_needs))
            for first, equal_needs in self._equal_needs_by_part.items()
        )
        sets = replicas * len(self._constraints)
        return self._constraints[0].may_allow(sets, widest_parts, max_units) and all(
            constraint.may_allow(replicas, parts, max_units)
            for constraint in self._constraints
            if constraint.next_split(parts)
        )
