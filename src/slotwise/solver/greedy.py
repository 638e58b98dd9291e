"""The greedy strategy: it gives each replica in turn the best that is free, and never goes back.

It serves most requests in less time than it takes to set up a search. When it fails, that proves nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from slotwise.model.requests import Rule
from slotwise.solver.budget import Budget
from slotwise.solver.compiled_request import CompiledNeed, CompiledRequest, tightness
from slotwise.solver.draws_to_allocations import Pick
from slotwise.solver.iommu_groups import compete_for_iommu_group
from slotwise.solver.matching_offers import Origin, attribute_at, attributes_at, free_units_at
from slotwise.solver.offer_ranking import rank_origins
from slotwise.solver.paired_sides import PairedSide, paired_sides
from slotwise.solver.slot_choice import best_slots, slot_choice_steps
from slotwise.state.bitsets import members
from slotwise.state.cost_model import CostModel
from slotwise.state.host import HostState

_MAX_SAME_RULES = 2
_VALUES_TRIED_PER_RULE = 4

_Candidates = list[list[Origin]]  # For each need, the origins that it may take from, the best first.
_Share = tuple[int, str, int]  # A replica's position, a need's name, and the amount that it has of an origin.


def pick_greedily(
    host: HostState, compiled: CompiledRequest, cost_model: CostModel, budget: Budget, replicas: int = 1
) -> list[list[Pick]] | None:
    """Return the units of each replica, or None if it takes a search to tell whether there are any."""
    request = compiled.request
    same_rules = [(position, rule) for position, rule in enumerate(request.rules) if rule.same]
    if len(same_rules) > _MAX_SAME_RULES or any(rule.distinct for rule in request.rules):
        return None
    if compiled.takes_a_search:
        return None
    budget.spend(compiled.steps)
    needs = sorted(compiled.needs_with_free_origins(host), key=lambda need: tightness(host, need))
    ranks = rank_origins(host, [(request, need) for need in needs], cost_model, budget)
    best_first = [sorted(need.origins, key=ranks.__getitem__) for need in needs]
    served = _Attempt(host, budget)
    for _ in range(replicas):
        for candidates in _confine_to_one_value(host, needs, best_first, same_rules):
            budget.spend(10 + 2 * len(ranks))
            attempt = served.for_next_replica()
            if attempt.take_all(request.rules, needs, candidates):
                served = attempt
                break
        else:
            return None
    if replicas > 1 and compiled.for_vm and compete_for_iommu_group(host, served.origins):
        return None
    return served.picks()


def _confine_to_one_value(
    host: HostState,
    needs: list[CompiledNeed],
    candidates: _Candidates,
    same_rules: Sequence[tuple[int, Rule]],
) -> Iterator[_Candidates]:
    """Yield the candidates cut down to one value of each `same` rule, for a few of the best values."""
    if not same_rules:
        yield candidates
        return
    position, attribute = same_rules[0][0], same_rules[0][1].attribute
    values_by_need = {
        number: attributes_at(host, candidates[number], attribute)
        for number, need in enumerate(needs)
        if position in need.rules
    }
    known_values = dict.fromkeys(
        [value for values in values_by_need.values() for value in values if value is not None]
    )
    for chosen in islice(known_values or [None], _VALUES_TRIED_PER_RULE):
        confined = candidates.copy()
        for number, values in values_by_need.items():
            confined[number] = [
                origin
                for origin, value in zip(candidates[number], values, strict=True)
                if value in (chosen, None)
            ]
        yield from _confine_to_one_value(host, needs, confined, same_rules[1:])


class _Attempt:
    """What one try has taken so far. It uses only one offer of a device, so modes and cells cannot clash."""

    def __init__(self, host: HostState, budget: Budget) -> None:
        self._host, self._budget = host, budget
        self._replicas = 0  # The last of them is the one that is being served.
        self._taken: dict[Origin, tuple[_Share, ...]] = {}
        self._offer_by_device: dict[int, int] = {}

    @property
    def origins(self) -> Iterable[Origin]:
        return self._taken.keys()

    def for_next_replica(self) -> "_Attempt":
        """Return a copy that serves one more replica. If that fails, this one is unchanged."""
        attempt = _Attempt(self._host, self._budget)
        attempt._replicas = self._replicas + 1
        attempt._taken, attempt._offer_by_device = self._taken.copy(), self._offer_by_device.copy()
        return attempt

    def take_all(self, rules: Sequence[Rule], needs: list[CompiledNeed], candidates: _Candidates) -> bool:
        """Take the units of every need, the paired ones first, and return whether all were found."""
        unserved = dict(enumerate(needs))
        for position, rule in enumerate(rules):
            if rule.paired:
                names = {number: need.name for number, need in enumerate(needs) if position in need.rules}
                if not names.keys() <= unserved.keys() or any(needs[number].is_pooled for number in names):
                    return False
                if not self._take_bundles(rule.attribute, paired_sides(rule, names), needs, candidates):
                    return False
                unserved = {number: need for number, need in unserved.items() if number not in names}
        return all(
            self._take(need, candidates[number], need.count) == need.count
            for number, need in unserved.items()
        )

    def picks(self) -> list[list[Pick]] | None:
        """Choose slots for what each replica took. Return None if no slots were found for some units."""
        picks: list[list[Pick]] = [[] for _ in range(self._replicas)]
        for origin, shares in self._taken.items():
            amounts: dict[tuple[int, str], int] = {}
            for replica, need_name, amount in shares:
                amounts[replica, need_name] = amounts.get((replica, need_name), 0) + amount
            slots = self._choose_slots(origin, sum(amounts.values()))
            if slots is None:
                return None
            for (replica, need_name), amount in amounts.items():
                picks[replica].append(Pick(need_name, origin, amount, tuple(slots[:amount])))
                del slots[:amount]
        return picks

    def _take_bundles(
        self, attribute: str, sides: Sequence[PairedSide], needs: list[CompiledNeed], candidates: _Candidates
    ) -> bool:
        """Take the units of paired needs in bundles that share a value, and return whether all were found."""
        missing = {number: needs[number].count for side in sides for number in side.needs}
        by_value = {number: self._group_by_value(candidates[number], attribute) for number in missing}
        # The side with the tightest need goes first, and its best origins choose the values.
        leader = min(sides)
        for origin in [origin for number in leader.needs for origin in candidates[number]]:
            value = attribute_at(self._host, origin, attribute)
            bundles = -(-self._units_left(origin) // leader.units_per_bundle)
            if value is None or not bundles:
                continue
            for numbers, units_per_bundle in sides:
                units = 0
                for number in numbers:
                    units += min(missing[number], sum(map(self._units_left, by_value[number][value])))
                bundles = min(bundles, units // units_per_bundle)
            self._budget.spend(sum([len(origins[value]) for origins in by_value.values()]))
            for numbers, units_per_bundle in sides:
                wanted = bundles * units_per_bundle
                for number in numbers:
                    taken = self._take(needs[number], by_value[number][value], min(wanted, missing[number]))
                    wanted -= taken
                    missing[number] -= taken
                if wanted:  # Some units were counted twice, because they compete for one device.
                    return False
            if not any(missing.values()):
                return True
        return False

    def _group_by_value(self, origins: list[Origin], attribute: str) -> defaultdict[str | None, list[Origin]]:
        by_value: defaultdict[str | None, list[Origin]] = defaultdict(list)
        for origin, value in zip(origins, attributes_at(self._host, origins, attribute), strict=True):
            by_value[value].append(origin)
        return by_value

    def _take(self, need: CompiledNeed, origins: list[Origin], wanted: int) -> int:
        """Take up to `wanted` units from the origins, in order, and return how many were taken."""
        missing = wanted
        for origin in origins:
            if not missing:
                break
            amount = min(self._units_left(origin), missing)
            if amount and (amount == missing or not need.is_indivisible):
                self._taken[origin] = (*self._taken.get(origin, ()), (self._replicas - 1, need.name, amount))
                missing -= amount
                index, offer_number = origin
                if offer_number is not None:
                    self._offer_by_device[index] = offer_number
        return wanted - missing

    def _units_left(self, origin: Origin) -> int:
        index, offer_number = origin
        if offer_number is not None and self._offer_by_device.get(index, offer_number) != offer_number:
            return 0
        shares = self._taken.get(origin)
        return free_units_at(self._host, origin) - (sum([amount for _, _, amount in shares]) if shares else 0)

    def _choose_slots(self, origin: Origin, units: int) -> list[int] | None:
        index, offer_number = origin
        if offer_number is None:
            return []
        device = self._host.devices[index]
        self._budget.spend(units + slot_choice_steps(device, units))
        if slots_by_offer := best_slots(device, {offer_number: units}):
            return slots_by_offer[offer_number]
        if device.offers[offer_number].size > 1:  # Units at the first open starts could overlap.
            return None
        return list(islice(members(device.open_starts[offer_number]), units))
