"""The greedy strategy: it gives each replica in turn the best that is free, and never goes back.

It serves most requests in less time than it takes to set up a search. When it fails, that proves nothing.

For a few of the best values of each `same` rule, it tries the devices and then the pools. Amounts of CPUs and
memory differ from claim to claim and from host to host, but the devices are in few states and are asked for
few things. So what one replica gets of the devices is remembered from one decision to the next.
"""

from collections.abc import Hashable, Iterator
from functools import lru_cache
from operator import add

from msgspec import msgpack
from msgspec.structs import replace

from slotwise.model.base import Value
from slotwise.solver.budget import Budget, CostedAnswers
from slotwise.solver.compiled_request import (
    CompiledNeed,
    CompiledRequest,
    tightness,
    units_from_one_device,
    with_free_origins,
)
from slotwise.solver.device_use import device_use
from slotwise.solver.draws_to_allocations import Pick
from slotwise.solver.greedy_devices import TakenUnits, pick_slots, take_units
from slotwise.solver.iommu_groups import compete_for_iommu_group
from slotwise.solver.matching_offers import Origin, attributes_at
from slotwise.solver.offer_ranking import NodeOrder, Rank, rank_offers, rank_pools
from slotwise.solver.prepared_request import MAX_KEY_BYTES
from slotwise.state.cost_model import CostModel
from slotwise.state.host import HostState
from slotwise.state.host_shape import HostShape, attributes_beyond_shape
from slotwise.state.interning import derived, derived_by_key

_MAX_SAME_RULES = 2
_VALUES_TRIED_PER_RULE = 4
_DEVICE_FITS_KEPT = 2048
_MAX_DEVICES_REMEMBERED = 64  # The fits of a larger host take much memory, and seldom come again.

_SameRules = list[tuple[int, str]]  # The position and the attribute of each `same` rule.
_Values = tuple[str | None, ...]  # A value for each `same` rule, or for the first few.


class _SplitRequest(Value, frozen=True):
    """A compiled request, with the needs that devices serve apart from those that pools do."""

    device_needs: list[CompiledNeed]
    pooled_needs: list[CompiledNeed]
    same_rules: _SameRules
    suits_greedy: bool
    device_key: bytes | None
    """All of the request that bears on what it gets of the devices, or None if that is not remembered."""
    attributes_read: list[str]
    """The attributes whose values bear on that too, and which a shape may lack."""
    models: tuple[str, ...]
    """The models of the host's devices, whose worth also does."""


def pick_greedily(
    host: HostState, compiled: CompiledRequest, cost_model: CostModel, budget: Budget, replicas: int = 1
) -> list[list[Pick]] | None:
    """Return the units of each replica, or None if it takes a search to tell whether there are any."""
    split = derived_by_key(compiled, None, _split_request, compiled, host)
    if not split.suits_greedy:
        return None
    budget.spend(compiled.steps)
    known = _known_of_devices(host, split, cost_model) if split.device_key and replicas == 1 else {}
    return _GreedyPass(host, compiled, split, cost_model, budget, known).pick(replicas)


def _split_request(compiled: CompiledRequest, host: HostState) -> _SplitRequest:
    request, rules = compiled.request, compiled.request.rules
    device_needs = [need for need in compiled.needs if not need.is_pooled]
    pooled_needs = [need for need in compiled.needs if need.is_pooled]
    same_rules = [(position, rule.same) for position, rule in enumerate(rules) if rule.same]
    suits_greedy = not (
        compiled.takes_a_search
        or len(same_rules) > _MAX_SAME_RULES
        or any(rule.distinct for rule in rules)
        or any(rules[position].paired for need in pooled_needs for position in need.rules)
    )
    device_key = msgpack.encode((device_needs, rules, compiled.for_vm))
    is_remembered = (
        len(device_key) <= MAX_KEY_BYTES
        and len(host.devices) <= _MAX_DEVICES_REMEMBERED
        # Several units of one device are ranked by the forecast of waste, which keeps changing.
        and all(units_from_one_device(request, need.name) == 1 for need in device_needs)
    )
    key = device_key if is_remembered else None
    # The answers name the values of `same` rules, so the pattern that a shape has of some is not enough.
    named_in_answers = [attribute for _, attribute in same_rules if attribute != "numa"]
    attributes_read = sorted({*attributes_beyond_shape([request]), *named_in_answers})
    return _SplitRequest(
        device_needs, pooled_needs, same_rules, suits_greedy, key, attributes_read, _models_of(host.shape)
    )


@derived
def _models_of(shape: HostShape) -> tuple[str, ...]:
    return tuple(dict.fromkeys(device.shape.model for device in shape.devices))


def _known_of_devices(host: HostState, split: _SplitRequest, cost_model: CostModel) -> CostedAnswers:
    """Return what earlier decisions found, where the same was asked of devices in the same state."""
    worths = tuple(map(cost_model.worth.get, split.models))
    return _device_fits(host.shape_with(split.attributes_read), device_use(host), split.device_key, worths)


@lru_cache(_DEVICE_FITS_KEPT)
def _device_fits(*_key: Hashable) -> CostedAnswers:
    """Return the place for the answers under a key, which is empty at first."""
    return {}


class _GreedyPass:
    """One pass over one host. What it works out about the devices goes through `known`."""

    def __init__(
        self,
        host: HostState,
        compiled: CompiledRequest,
        split: _SplitRequest,
        cost_model: CostModel,
        budget: Budget,
        known: CostedAnswers,
    ) -> None:
        self._host, self._compiled, self._split = host, compiled, split
        self._budget, self._known = budget, known
        self._device_needs, self._node_order = budget.recall(known, "ranks", self._rank_devices, cost_model)

    def pick(self, replicas: int) -> list[list[Pick]] | None:
        host, budget, known = self._host, self._budget, self._known
        taken: TakenUnits = {}
        free_in_pools, pool_picks = list(host.free[: len(host.pools)]), []
        chosen: tuple[_Values, ...] = ()  # The values of each replica so far.
        for replica in range(replicas):
            for values in self._values_to_try(()):
                with_next = budget.recall(known, (chosen, values), self._take_devices, taken, replica, values)
                left_in_pools = free_in_pools.copy()
                if with_next is not None and (picks := self._take_pools(left_in_pools, values)) is not None:
                    taken, free_in_pools, chosen = with_next, left_in_pools, (*chosen, values)
                    pool_picks.append(picks)
                    break
            else:
                return None
        if replicas > 1 and self._compiled.for_vm and compete_for_iommu_group(host, taken):
            return None
        device_picks = budget.recall(known, ("slots", chosen), pick_slots, host, taken, replicas, budget)
        return device_picks and list(map(add, device_picks, pool_picks))

    def _values_to_try(self, first_values: _Values) -> Iterator[_Values]:
        """Yield a few of the best choices of a value for each `same` rule, which begin with these."""
        if len(first_values) == len(self._split.same_rules):
            yield first_values
            return
        key, needs = ("values", first_values), self._device_needs
        of_devices = self._budget.recall(self._known, key, self._best_values, needs, first_values)
        for value in of_devices:
            yield from self._values_to_try((*first_values, value))
        # The pools are ranked only now, since one of the devices' values mostly does.
        of_all = self._best_values(needs + self._ranked_pooled_needs(), first_values)
        for value in of_all[len(of_devices) :] if of_all else [None]:
            yield from self._values_to_try((*first_values, value))

    def _best_values(self, needs: list[CompiledNeed], first_values: _Values) -> list[str | None]:
        """Return a few values for the next `same` rule, in the order of the origins that have them."""
        position, attribute = self._split.same_rules[len(first_values)]
        values = dict.fromkeys(
            value
            for need in _confine(self._host, needs, self._split.same_rules, first_values)
            if position in need.rules
            for value in attributes_at(self._host, need.origins, attribute)
        )
        values.pop(None, None)
        return list(values)[:_VALUES_TRIED_PER_RULE]

    def _rank_devices(self, cost_model: CostModel) -> tuple[list[CompiledNeed], NodeOrder]:
        request, needs = self._compiled.request, self._tightest_first(self._split.device_needs)
        ranks, node_order = rank_offers(
            self._host, [(request, need) for need in needs], cost_model, self._budget
        )
        return _with_best_origins_first(needs, ranks), node_order

    def _take_devices(self, earlier: TakenUnits, replica: int, values: _Values) -> TakenUnits | None:
        self._budget.spend(10 + 2 * len({origin for need in self._device_needs for origin in need.origins}))
        needs = _confine(self._host, self._device_needs, self._split.same_rules, values)
        return take_units(self._host, self._compiled.request.rules, needs, earlier, replica, self._budget)

    def _ranked_pooled_needs(self) -> list[CompiledNeed]:
        needs = self._tightest_first(self._split.pooled_needs)
        return _with_best_origins_first(needs, rank_pools(self._host, needs, self._node_order))

    def _take_pools(self, free: list[int], values: _Values) -> list[Pick] | None:
        """Take one replica's pooled needs out of `free`. Return None if some amount was not found."""
        host, same_rules = self._host, self._split.same_rules
        needs = derived_by_key(
            self._compiled, values, _confine, host, self._split.pooled_needs, same_rules, values
        )
        self._budget.spend(2 * len(free))
        for need in needs:
            if len(need.origins) > 1:  # The order matters only where some need has a choice.
                needs = _confine(host, self._ranked_pooled_needs(), same_rules, values)
                break
        picks = []
        for need in needs:
            missing = need.count
            for origin in need.origins:
                amount = min(free[origin[0]], missing)
                if amount and (amount == missing or not need.is_indivisible):
                    picks.append(Pick(need.name, origin, amount, ()))
                    free[origin[0]] -= amount
                    missing -= amount
            if missing:
                return None
        return picks

    def _tightest_first(self, needs: list[CompiledNeed]) -> list[CompiledNeed]:
        needs = with_free_origins(self._host, needs, for_vm=self._compiled.for_vm)
        return sorted(needs, key=lambda need: tightness(self._host, need))


def _with_best_origins_first(needs: list[CompiledNeed], ranks: dict[Origin, Rank]) -> list[CompiledNeed]:
    return [replace(need, origins=sorted(need.origins, key=ranks.__getitem__)) for need in needs]


def _confine(
    host: HostState, needs: list[CompiledNeed], same_rules: _SameRules, values: _Values
) -> list[CompiledNeed]:
    """Return the needs without the origins that have other values for the `same` rules."""
    for (position, attribute), chosen in zip(same_rules, values, strict=False):
        needs = [
            _at_value(host, need, attribute, chosen) if position in need.rules else need for need in needs
        ]
    return needs


def _at_value(host: HostState, need: CompiledNeed, attribute: str, chosen: str | None) -> CompiledNeed:
    """Return a need with only the origins that have this value of an attribute, or have none."""
    values = zip(need.origins, attributes_at(host, need.origins, attribute), strict=True)
    return replace(need, origins=[origin for origin, value in values if value in (chosen, None)])
