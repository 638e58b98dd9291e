"""The greedy strategy's work on devices: it takes the best units that are free, and chooses their slots.

Nothing here reads a pool, so its answers serve every host whose devices are built and used alike.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from slotwise.model.requests import Rule
from slotwise.solver.budget import Budget
from slotwise.solver.compiled_request import CompiledNeed
from slotwise.solver.draws_to_allocations import Pick
from slotwise.solver.matching_offers import Origin, attribute_at, attributes_at, free_units_at
from slotwise.solver.paired_sides import PairedSide, paired_sides
from slotwise.solver.slot_choice import best_slots, slot_choice_steps
from slotwise.state.bitsets import members
from slotwise.state.host import HostState

_Share = tuple[int, str, int]  # A replica's position, a need's name, and the amount that it has of an origin.
TakenUnits = dict[Origin, tuple[_Share, ...]]


def take_units(
    host: HostState,
    rules: Sequence[Rule],
    needs: list[CompiledNeed],
    earlier: TakenUnits,
    replica: int,
    budget: Budget,
) -> TakenUnits | None:
    """Return what earlier replicas took with the units of one more, or None if some were not found.

    The needs come tightest first, and their origins best first.
    """
    attempt = _Attempt(host, earlier, replica, budget)
    return attempt.taken if attempt.take_all(rules, needs) else None


def pick_slots(host: HostState, taken: TakenUnits, replicas: int, budget: Budget) -> list[list[Pick]] | None:
    """Choose slots for what each replica took. Return None if no slots were found for some units."""
    picks: list[list[Pick]] = [[] for _ in range(replicas)]
    for origin, shares in taken.items():
        amounts: dict[tuple[int, str], int] = {}
        for replica, need_name, amount in shares:
            amounts[replica, need_name] = amounts.get((replica, need_name), 0) + amount
        slots = _choose_slots(host, origin, sum(amounts.values()), budget)
        if slots is None:
            return None
        for (replica, need_name), amount in amounts.items():
            picks[replica].append(Pick(need_name, origin, amount, tuple(slots[:amount])))
            del slots[:amount]
    return picks


def _choose_slots(host: HostState, origin: Origin, units: int, budget: Budget) -> list[int] | None:
    index, offer_number = origin
    assert offer_number is not None
    device = host.devices[index]
    budget.spend(units + slot_choice_steps(device, units))
    if slots_by_offer := best_slots(device, {offer_number: units}):
        return slots_by_offer[offer_number]
    if device.offers[offer_number].size > 1:  # Units at the first open starts could overlap.
        return None
    return list(islice(members(device.open_starts[offer_number]), units))


class _Attempt:
    """One try to serve a replica. It uses only one offer of a device, so modes and cells cannot clash."""

    def __init__(self, host: HostState, earlier: TakenUnits, replica: int, budget: Budget) -> None:
        self._host, self._replica, self._budget = host, replica, budget
        self.taken = earlier.copy()
        self._offer_by_device = dict(earlier.keys())

    def take_all(self, rules: Sequence[Rule], needs: list[CompiledNeed]) -> bool:
        """Take the units of every need, the paired ones first, and return whether all were found."""
        unserved = dict(enumerate(needs))
        for position, rule in enumerate(rules):
            if rule.paired:
                names = {number: need.name for number, need in enumerate(needs) if position in need.rules}
                if not names.keys() <= unserved.keys():
                    return False
                if not self._take_bundles(rule.attribute, paired_sides(rule, names), needs):
                    return False
                unserved = {number: need for number, need in unserved.items() if number not in names}
        return all(self._take(need, need.origins, need.count) == need.count for need in unserved.values())

    def _take_bundles(self, attribute: str, sides: Sequence[PairedSide], needs: list[CompiledNeed]) -> bool:
        """Take the units of paired needs in bundles that share a value, and return whether all were found."""
        missing = {number: needs[number].count for side in sides for number in side.needs}
        by_value = {number: self._group_by_value(needs[number].origins, attribute) for number in missing}
        # The side with the tightest need goes first, and its best origins choose the values.
        leader = min(sides)
        for origin in [origin for number in leader.needs for origin in needs[number].origins]:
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
            if amount := min(self._units_left(origin), missing):
                self.taken[origin] = (*self.taken.get(origin, ()), (self._replica, need.name, amount))
                missing -= amount
                index, offer_number = origin
                self._offer_by_device[index] = offer_number
        return wanted - missing

    def _units_left(self, origin: Origin) -> int:
        index, offer_number = origin
        if self._offer_by_device.get(index, offer_number) != offer_number:
            return 0
        shares = self.taken.get(origin)
        return free_units_at(self._host, origin) - (sum([amount for _, _, amount in shares]) if shares else 0)
