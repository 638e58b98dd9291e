"""Narrows the sources of each replica's units until every rule holds, whichever sources the packer picks.

The packer knows nothing of rules, so the search makes them moot. While some choice of sources could still
break a rule, it takes one part of a need and one value of the rule's attribute, and *splits*: does a unit of
that part have this value, or does none? Each answer lets the rules narrow the other parts. Replicas are
*settled* once no rule has a split left. At every step the packer must be able to serve the demands so far,
which cuts off a hopeless branch early.

Replicas that are alike so far move as one `Cohort`, and a split asks how many of them have the unit. So
no placement is visited twice, and no order of replicas is ever tried.

For example, sources 0 and 1 are GPUs on NUMA nodes 0 and 1, and sources 2 and 3 are NICs on the same nodes.
Each has 2 units, but the NIC on node 0 has only 1. A replica needs a GPU and a NIC on the same node:

>>> from slotwise.solver.budget import Budget
>>> from slotwise.solver.constraints import SameConstraint
>>> from slotwise.solver.need_parts import NeedPart
>>> from slotwise.solver.supply import Source, Stock
>>> sources = [Source("gpu0", 2), Source("gpu1", 2), Source("nic0", 1), Source("nic1", 2)]
>>> packer = Packer(Stock(sources, Budget(10_000)))
>>> same_node = SameConstraint([0, 1], {0: "node 0", 1: "node 1", 2: "node 0", 3: "node 1"}, packer)
>>> search = ReplicaSearch(packer, [RequestRules((same_node,), for_vm=False)], IommuConstraint([]))
>>> gpu, nic = NeedPart(0, 0b0011, units=1, amount=1), NeedPart(1, 0b1100, units=1, amount=1)

Of three replicas, the split asks how many have their GPU on node 0. The NIC there allows one. The rule then
narrows that replica's NIC to node 0, and the NICs of the other two to node 1, which settles them all:

>>> for cohort in search.settle([Cohort(0, 3, (gpu, nic))]):
...     print(cohort.replicas, [f"{part.sources:04b}" for part in cohort.parts])
1 ['0001', '0100']
2 ['0010', '1000']

Four replicas are refused with no split at all, since the nodes hold only one and two:

>>> print(search.settle([Cohort(0, 4, (gpu, nic))]))
None
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import NamedTuple

from slotwise.solver.budget import run_recursive_search
from slotwise.solver.constraints import Constraint, MaxUnits, Split
from slotwise.solver.iommu_groups import IommuConstraint
from slotwise.solver.need_parts import Parts, confined_amounts, merge_parts, total_demands
from slotwise.solver.packing import Demands, Packer

_FEWEST_DEALT_OUT = 16  # For fewer replicas, splitting is as quick.


class RequestRules(NamedTuple):
    """What binds each replica of one request."""

    constraints: tuple[Constraint, ...]
    for_vm: bool


class Cohort(NamedTuple):
    """Replicas of one request that each need the same parts."""

    request: int
    replicas: int
    parts: Parts


Cohorts = tuple[Cohort, ...]
_Rule = Constraint | IommuConstraint
_Settling = Generator[Cohorts, Cohorts | None, Cohorts | None]  # See `run_recursive_search`.


def cohort_demands(cohorts: Iterable[Cohort]) -> Demands:
    """Return what the packer must find for all the replicas of some cohorts."""
    return total_demands((cohort.replicas, cohort.parts) for cohort in cohorts)


class ReplicaSearch:
    """The search on one host. `rules` has an entry for each request.

    `cores_fit` is asked whatever the packer accepts, on a host where counting threads is not enough.
    """

    def __init__(
        self,
        packer: Packer,
        rules: Sequence[RequestRules],
        iommu: IommuConstraint,
        cores_fit: Callable[[Cohorts], bool] | None = None,
    ) -> None:
        self._stock, self._packer, self._rules, self._iommu = packer.stock, packer, rules, iommu
        self._budget, self._cores_fit = packer.stock.budget, cores_fit
        self._answers: dict[Cohorts, Cohorts | None] = {}
        self._narrowed: dict[tuple[int, Parts], Parts | None] = {}
        self._splits: dict[tuple[int, Parts], list[tuple[_Rule, Split]]] = {}

    def settle(self, cohorts: Iterable[Cohort]) -> Cohorts | None:
        """Return the replicas as settled cohorts that the packer can serve, or None if they do not fit."""
        normalised = self._normalise(cohorts)
        if not normalised:
            return None
        if dealt := self._deal_out(normalised):
            return dealt
        return run_recursive_search(self._settle, normalised, self._answers)

    def _deal_out(self, cohorts: Cohorts) -> Cohorts | None:
        """Try to settle a large cohort in one pass, where a split for each value would recount all others."""
        request, replicas, parts = cohorts[0]
        if (
            len(cohorts) > 1
            or replicas < _FEWEST_DEALT_OUT
            or len(splits := self._open_splits(cohorts[0])) != 1
        ):
            return None
        rule, _ = splits[0]
        parts_by_replica = rule.deal_out(replicas, parts) if isinstance(rule, Constraint) else None
        dealt = self._normalise(Cohort(request, 1, dealt_parts) for dealt_parts in parts_by_replica or ())
        if not dealt or any(map(self._open_splits, dealt)):
            return None
        return run_recursive_search(self._settle, dealt, self._answers)

    def _settle(self, cohorts: Cohorts) -> _Settling:
        self._budget.spend(20 + 3 * sum(len(cohort.parts) for cohort in cohorts))
        unsettled = [cohort for cohort in cohorts if self._open_splits(cohort)]
        for cohort in unsettled:
            max_units = self._max_units_beside(rival for rival in cohorts if rival is not cohort)
            for rule, _ in self._open_splits(cohort):
                if not rule.may_allow(cohort.replicas, cohort.parts, max_units):
                    return None
        if not self._packer.fits(cohort_demands(cohorts)):
            return None
        if self._cores_fit and not self._cores_fit(cohorts):
            return None
        if not unsettled:
            return cohorts
        if len(cohorts) > 1:
            # Cohorts seldom get in each other's way. Settling each alone usually ends the search,
            # and keeps one that is hopeless from being tried against every form of the others.
            settled_apart = [cohort for cohort in cohorts if cohort not in unsettled]
            for cohort in unsettled:
                settled_alone = yield (cohort,)
                if not settled_alone:
                    return None
                settled_apart += settled_alone
            if settled := (yield from self._normalise_and_settle(settled_apart)):
                return settled
        other_cohorts = [cohort for cohort in cohorts if cohort is not unsettled[0]]
        return (yield from self._branch(unsettled[0], other_cohorts))

    def _branch(self, cohort: Cohort, other_cohorts: list[Cohort]) -> _Settling:
        """Try each number of a cohort's replicas that could have a unit at the value of its next split."""
        rule, (split_part, value) = self._open_splits(cohort)[0]
        other_parts = tuple(part for part in cohort.parts if part != split_part)
        unit_at_value = split_part._replace(sources=split_part.sources & value, units=1)
        remaining_units = split_part._replace(units=split_part.units - 1)
        parts_at_value = self._narrow(cohort.request, (*other_parts, unit_at_value, remaining_units))
        parts_elsewhere = (*other_parts, split_part.within(~value))
        most_at_value = 0
        if parts_at_value:
            max_units = self._max_units_beside(other_cohorts)
            most_at_value = min(
                max_units(sources) // amount for sources, amount in confined_amounts(parts_at_value)
            )
        # Only one replica can take an IOMMU group.
        most_at_value = min(most_at_value, 1 if rule is self._iommu else cohort.replicas)
        for count in range(most_at_value, -1, -1):
            at_value = Cohort(cohort.request, count, parts_at_value or ())
            elsewhere = Cohort(cohort.request, cohort.replicas - count, parts_elsewhere)
            if at_value.replicas and elsewhere.replicas:
                if not (yield from self._normalise_and_settle([at_value])):
                    continue
                if not (yield from self._normalise_and_settle([elsewhere])):
                    return None  # With fewer at the value, still more would have to go elsewhere.
            if settled := (yield from self._normalise_and_settle([*other_cohorts, at_value, elsewhere])):
                return settled
        return None

    def _normalise_and_settle(self, cohorts: Iterable[Cohort]) -> _Settling:
        normalised = self._normalise(cohorts)
        return (yield normalised) if normalised else None

    def _open_splits(self, cohort: Cohort) -> list[tuple[_Rule, Split]]:
        """Return the rules that a cohort could still break, each with its next split."""
        splits = self._splits.get((cohort.request, cohort.parts))
        if splits is None:
            constraints, for_vm = self._rules[cohort.request]
            rules: Sequence[_Rule] = (*constraints, self._iommu) if for_vm else constraints
            self._budget.spend(len(rules) * len(cohort.parts))
            splits = [(rule, split) for rule in rules if (split := rule.next_split(cohort.parts))]
            self._splits[cohort.request, cohort.parts] = splits
        return splits

    def _max_units_beside(self, other_cohorts: Iterable[Cohort]) -> MaxUnits:
        """Return a bound on sets of sources that leaves out what other cohorts must take from within them."""
        other_demands = cohort_demands(other_cohorts).items()

        def max_units(sources: int) -> int:
            self._budget.spend(2 + len(other_demands) // 8)
            claimed = sum(units for demanded, units in other_demands if not demanded & ~sources)
            return max(self._stock.max_units(sources) - claimed, 0)

        return max_units

    def _normalise(self, cohorts: Iterable[Cohort]) -> Cohorts | None:
        """Narrow, merge and sort cohorts, so that equal questions look equal. None means a broken rule."""
        replicas_by_parts: dict[tuple[int, Parts], int] = {}
        for request, replicas, parts in cohorts:
            if replicas:
                narrowed = self._narrow(request, parts)
                if not narrowed:
                    return None
                replicas_by_parts[request, narrowed] = (
                    replicas_by_parts.get((request, narrowed), 0) + replicas
                )
        self._budget.spend(3 * len(replicas_by_parts))
        merged = tuple(
            Cohort(request, replicas, parts)
            for (request, parts), replicas in sorted(replicas_by_parts.items())
        )
        return self._keep_out_of_taken_iommu_groups(merged) if self._iommu.taking_sources else merged

    def _keep_out_of_taken_iommu_groups(self, cohorts: Cohorts) -> Cohorts | None:
        """Remove from each replica the sources in the IOMMU groups that another replica has taken."""
        reserved_by_cohort = [
            self._iommu.reserved_sources(cohort.parts) if self._rules[cohort.request].for_vm else 0
            for cohort in cohorts
        ]
        self._budget.spend(10 * len(cohorts))
        reserved_by_any = reserved_twice = 0
        for cohort, reserved in zip(cohorts, reserved_by_cohort, strict=True):
            if reserved and cohort.replicas > 1:
                return None
            reserved_twice |= reserved & reserved_by_any
            reserved_by_any |= reserved
        kept_out = []
        for cohort, reserved in zip(cohorts, reserved_by_cohort, strict=True):
            allowed = (reserved | ~reserved_by_any) & ~reserved_twice
            kept_out.append(cohort._replace(parts=tuple(part.within(allowed) for part in cohort.parts)))
        return cohorts if tuple(kept_out) == cohorts else self._normalise(kept_out)

    def _narrow(self, request: int, parts: Parts) -> Parts | None:
        """Apply a request's rules to some parts until nothing changes. Return None if they cannot hold."""
        if (request, parts) not in self._narrowed:
            constraints = self._rules[request].constraints
            previous, narrowed = None, merge_parts(parts)
            while narrowed and narrowed != previous:
                previous = narrowed
                self._budget.spend(5 * len(narrowed) * len(constraints))
                for constraint in constraints:
                    narrowed = narrowed and merge_parts(constraint.narrow(narrowed))
            self._narrowed[request, parts] = narrowed
            if narrowed:
                self._narrowed[request, narrowed] = narrowed
        return self._narrowed[request, parts]
