"""How many replicas a host holds, by arithmetic, where that is exact. It counts many hosts at once.

It is exact where no two needs draw on one place, and the rules nest: then replicas compete for nothing
but amounts.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import add

from slotwise.model.requests import Request
from slotwise.solver.bits import clusters, mask_of, members
from slotwise.solver.budget import Budget
from slotwise.solver.sources import Origin, attribute_at
from slotwise.solver.state import HostState
from slotwise.solver.wants import wants_of

Column = list[int]  # a number for each host
_Found = dict[int, list[Origin]]  # by want
_RULES = 4


class _TakesASearch(Exception):
    pass


def replicas_on(hosts: Sequence[HostState], request: Request, budget: Budget) -> Column | None:
    """None where it takes a search.

    No host may be `tangled`. If there are several, they have one layout, which knows all that is asked.
    """
    try:
        return _Count(hosts, request, budget).replicas() if len(request.rules) <= _RULES else None
    except _TakesASearch:
        return None


class _Count:
    def __init__(self, hosts: Sequence[HostState], request: Request, budget: Budget) -> None:
        self._host, self._request, self._budget = hosts[0], request, budget
        self._rows = [host.free for host in hosts]
        widths = [len(device.free) for device in self._host.devices]
        self._offsets = list(accumulate(widths, initial=len(self._host.pools)))
        self._wants = wants_of(self._host, request, budget)
        self._covers = [
            mask_of([number for number, want in enumerate(self._wants) if position in want.rules])
            for position in range(len(request.rules))
        ]

    def replicas(self) -> Column:
        found = {number: self._open_to_it(want.origins) for number, want in enumerate(self._wants)}
        origins = [origin for own in found.values() for origin in own]
        if len({(index, offer is None) for index, offer in origins}) < len(origins):
            raise _TakesASearch
        if self._request.attach == "vm" and self._share_a_group(origins):
            raise _TakesASearch
        self._budget.spend(len(origins) * (4 + len(self._rows) // 4))
        return self._all(found, [position for position, wants in enumerate(self._covers) if wants])

    def _open_to_it(self, origins: list[Origin]) -> list[Origin]:
        if self._request.attach != "vm":
            return origins
        devices = self._host.devices
        return [
            (i, offer) for i, offer in origins if offer is None or not devices[i].offers[offer].not_for_vm
        ]

    def _share_a_group(self, origins: list[Origin]) -> bool:
        whole: dict[str, bool] = {}
        for index, offer in origins:
            if offer is not None and (group := (device := self._host.devices[index]).group) is not None:
                if group in whole and (whole[group] or device.offers[offer].whole):
                    return True
                whole[group] = device.offers[offer].whole
        return False

    def _all(self, found: _Found, rules: list[int]) -> Column:
        """Needs that no rule joins are counted apart."""
        columns = []
        for joined in clusters([self._covers[rule] for rule in rules]):
            own = [rule for rule in rules if self._covers[rule] & joined]
            columns.append(self._joined({number: found[number] for number in members(joined)}, own))
            found = {number: origins for number, origins in found.items() if not joined >> number & 1}
        return _least(columns + [self._alone(number, origins) for number, origins in found.items()])

    def _joined(self, found: _Found, rules: list[int]) -> Column:
        everything = mask_of(found)
        for position in rules:
            if self._request.rules[position].same and self._covers[position] == everything:
                rest = [other for other in rules if other != position]
                return self._sum([self._all(there, rest) for there in self._by_value(found, position)])
        wants = [self._wants[number] for number in found]
        counts = {want.need.count for want in wants}
        is_a_pair = len(rules) == len(counts) == 1 and self._request.rules[rules[0]].paired
        if not is_a_pair or any(want.counted for want in wants):
            raise _TakesASearch
        pairs = self._sum(
            _least([self._sum(map(self._free, origins)) for origins in there.values()])
            for there in self._by_value(found, rules[0])
        )
        return _divided(pairs, counts.pop())

    def _alone(self, number: int, origins: list[Origin]) -> Column:
        want = self._wants[number]
        if want.one_unit:
            return self._sum([_divided(self._free(origin), want.need.count) for origin in origins])
        return _divided(self._sum(map(self._free, origins)), want.need.count)

    def _by_value(self, found: _Found, rule: int) -> list[_Found]:
        attribute = self._request.rules[rule].attribute
        values: dict[str | None, _Found] = {}
        for number, origins in found.items():
            for origin in origins:
                there = values.setdefault(attribute_at(self._host, origin, attribute), {})
                there.setdefault(number, []).append(origin)
        if None in values:  # `if_known` lets these go with any value
            raise _TakesASearch
        return [there for there in values.values() if len(there) == len(found)]

    def _free(self, origin: Origin) -> Column:
        index, offer = origin
        position = index if offer is None else self._offsets[index] + offer
        return [row[position] for row in self._rows]

    def _sum(self, columns: Iterable[Column]) -> Column:
        total = None
        for column in columns:
            total = column if total is None else list(map(add, total, column))
        return total or [0] * len(self._rows)


def _least(columns: list[Column]) -> Column:
    least = columns[0]
    for column in columns[1:]:
        least = [one if one < other else other for one, other in zip(least, column, strict=True)]
    return least


def _divided(column: Column, count: int) -> Column:
    return column if count == 1 else [units // count for units in column]
