"""The solver's door: requests on one host, compiled once and then asked about any number of replicas.

Every rule given here binds. Dropping preferred rules is the scheduler's job.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slotwise.model.requests import Need, Request, Rule
from slotwise.solver.bits import mask_of, members
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.groups import Group, Groups
from slotwise.solver.packing import Packer
from slotwise.solver.picks import Pick, deal
from slotwise.solver.positions import STARTS_COMPARED, ranking_steps
from slotwise.solver.rules import Constraint, Distinct, Paired, Part, Parts, Same, families
from slotwise.solver.search import Batch, Batches, Search, Terms, demands
from slotwise.solver.sources import Origin, Worth, attribute_at, best_first, is_free, origins, source_at
from slotwise.solver.state import HostState
from slotwise.solver.stock import Stock

_CONSTRAINTS: dict[str, type[Constraint]] = {"same": Same, "distinct": Distinct, "paired": Paired}


class Most(NamedTuple):
    """So many replicas fit; more might, unless `exact`."""

    replicas: int
    exact: bool


class _Want(NamedTuple):
    request: int
    name: str
    need: Need
    free: list[Origin]
    counted: bool
    one_unit: bool
    rules: list[int]


class Problem:
    def __init__(self, host: HostState, requests: Sequence[Request], worth: Worth, budget: Budget) -> None:
        self._host, self._budget = host, budget
        self._wants = sorted(self._read(requests), key=self._tightness)
        devices = Counter(index for want in self._wants for index, offer in want.free if offer is not None)
        budget.spend(sum(ranking_steps(host.devices[index]) * offers for index, offers in devices.items()))
        self._origins = best_first(host, [(want.need, want.free) for want in self._wants], worth)
        self._bits = {origin: bit for bit, origin in enumerate(self._origins)}
        self._stock = Stock([source_at(host, origin) for origin in self._origins], budget)
        self._packer = Packer(self._stock)
        self._parts = [tuple(self._parts_of(index)) for index in range(len(requests))]
        terms = [Terms(tuple(self._constraints(i, r)), r.attach == "vm") for i, r in enumerate(requests)]
        self._alone = Search(self._packer, terms, Groups([]))
        self._together = Search(self._packer, terms, Groups(list(self._shared_groups())))

    def fits(self, replicas: Sequence[int]) -> bool:
        """Whether so many replicas of each request fit together."""
        return not any(replicas) or self._settle(replicas) is not None

    def most(self, ceiling: int, request: int = 0) -> Most:
        """How many replicas of one request fit, up to `ceiling`."""
        low, refuted = 0, min(ceiling, self._at_most(self._parts[request])) + 1
        high = count = refuted - 1  # counting is usually right, so try its answer first
        while low < high:
            try:
                with self._budget.share(3):
                    fits = self.fits([count * (index == request) for index in range(len(self._parts))])
                refuted = refuted if fits else count
            except OutOfBudget:
                fits = False
            low, high = (count, high) if fits else (low, count - 1)
            count = (low + high + 1) // 2
        return Most(low, exact=refuted == low + 1)

    def place(self, replicas: Sequence[int]) -> list[list[Pick]]:
        """What each replica gets, in the order of the requests. They must fit."""
        batches = self._settle(replicas)
        if batches is None:
            raise ValueError(f"{replicas} replicas do not fit on {self._host.name}")
        draws = self._packer.draws(demands(batches))
        for draw in (draw for own in draws.values() for draw in own if draw.slots):
            device = self._host.devices[self._origins[draw.source][0]]
            self._budget.spend(ranking_steps(device) * min(draw.amount, STARTS_COMPARED))
        return deal(self._host, self._origins, [want.name for want in self._wants], batches, draws)

    def _settle(self, replicas: Sequence[int]) -> Batches | None:
        search = self._together if sum(replicas) > 1 else self._alone
        return search.settle(Batch(index, count, self._parts[index]) for index, count in enumerate(replicas))

    def _at_most(self, parts: Parts) -> int:
        if not all(part.sources for part in parts):
            return 0
        return min(self._stock.room(mask) // amount for mask, amount in families(parts))

    def _read(self, requests: Sequence[Request]) -> Iterator[_Want]:
        host = self._host
        size = len(host.pools) + sum(len(device.offers) for device in host.devices)
        self._budget.spend(100 + 8 * size)
        for index, request in enumerate(requests):
            for name, need in request.needs.items():
                self._budget.spend(size * (1 + len(request.rules)) // 2)
                found = list(origins(host, need))
                counted = bool(found) and found[0][1] is None
                rules = [
                    i for i, rule in enumerate(request.rules) if self._covers(rule, name, found, counted)
                ]
                free = [origin for origin in found if is_free(host, origin, for_vm=request.attach == "vm")]
                for rule in (request.rules[i] for i in rules):
                    if rule.strength != "if_known":
                        free = [o for o in free if attribute_at(host, o, rule.attribute) is not None]
                one_unit = counted and (bool(rules) or any(host.pools[i].strict for i, _ in found))
                yield _Want(index, name, need, free, counted, one_unit, rules)

    def _covers(self, rule: Rule, name: str, found: list[Origin], counted: bool) -> bool:
        if rule.needs is not None:
            return name in rule.needs
        return not counted or any(attribute_at(self._host, o, rule.attribute) is not None for o in found)

    def _tightness(self, want: _Want) -> tuple[bool, float]:
        """Devices before pools, and the need with the least to spare first."""
        host = self._host
        free = sum(host.pools[i].free if n is None else host.devices[i].free[n] for i, n in want.free)
        return want.counted, free / want.need.count

    def _parts_of(self, request: int) -> Iterator[Part]:
        for number, want in enumerate(self._wants):
            if want.request == request:
                units, amount = (1, want.need.count) if want.one_unit else (want.need.count, 1)
                yield Part(number, self._sources(want), units, amount)

    def _constraints(self, index: int, request: Request) -> Iterator[Constraint]:
        wants = {number: want for number, want in enumerate(self._wants) if want.request == index}
        # `same` narrows the most, so it is split on first.
        for position, rule in sorted(enumerate(request.rules), key=lambda item: item[1].kind != "same"):
            covered = [number for number, want in wants.items() if position in want.rules]
            values = {
                self._bits[origin]: value
                for number in covered
                for origin in wants[number].free
                if (value := attribute_at(self._host, origin, rule.attribute)) is not None
            }
            yield _CONSTRAINTS[rule.kind](covered, values, self._packer)
        for number, want in wants.items():
            if want.one_unit and len(want.free) > 1:  # so it comes from one place
                yield Same([number], {bit: bit for bit in members(self._sources(want))}, self._packer)

    def _sources(self, want: _Want) -> int:
        return mask_of(self._bits[origin] for origin in want.free)

    def _shared_groups(self) -> Iterator[Group]:
        groups: dict[str, Group] = {}
        for bit, (index, offer) in enumerate(self._origins):
            if offer is not None and (name := self._host.devices[index].group) is not None:
                others = groups.get(name, Group(0, 0))
                is_whole = self._host.devices[index].offers[offer].whole
                groups[name] = Group(others.sources | 1 << bit, others.whole | is_whole << bit)
        for group in groups.values():
            sources = [self._stock.sources[bit] for bit in members(group.sources)]
            kept_apart_by_modes = len({s.place for s in sources}) == 1 and all(
                sum(other.mode == self._stock.sources[bit].mode for other in sources) == 1
                for bit in members(group.whole)
            )
            if group.whole and not kept_apart_by_modes:
                yield group
