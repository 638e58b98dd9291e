"""Says which columns the rules on hosts bind, and follows them while one host after another gets its mix."""

from collections.abc import Sequence
from typing import NamedTuple

from slotwise.model.requests import Rule
from slotwise.scheduler.demands import Demand
from slotwise.state.host import HostState

Counts = tuple[int, ...]
ValueInUse = tuple[int, str | None]
"""The number of a `BoundColumns`, and a value that its replicas have. None says that they have some value.

The search makes very many, so it is a plain tuple.
"""


class BoundColumns(NamedTuple):
    """A rule on hosts, and the columns that it binds together: those of one gang, or of one segment."""

    rule: Rule
    columns: list[int]

    def has_replicas_in(self, mix: Counts) -> bool:
        """Return whether any of its columns has replicas in a mix, or in the beginning of one."""
        return any(mix[column] for column in self.columns if column < len(mix))


class HostRuleTracker:
    """Says what the rules on hosts allow. `demand_of_column` has the position of each column's demand."""

    def __init__(self, demands: Sequence[Demand], demand_of_column: Sequence[int]) -> None:
        self._demand_of_column = demand_of_column
        columns_by_scope: dict[tuple[Rule, tuple[int, int]], list[int]] = {}
        for column, position in enumerate(demand_of_column):
            for rule in dict.fromkeys(demands[position].host_rules):
                columns_by_scope.setdefault((rule, demands[position].scope_of(rule)), []).append(column)
        self.bound = [BoundColumns(rule, columns) for (rule, _), columns in columns_by_scope.items()]

    def columns_barred_from(self, host: HostState, values_in_use: frozenset[ValueInUse]) -> set[int]:
        """Return the columns whose rules on hosts rule out this host, given the values in use."""
        barred: set[int] = set()
        for number, (rule, columns) in enumerate(self.bound):
            if (value := host.attributes.get(rule.attribute)) is None:
                continue
            has_this_value = (number, value) in values_in_use
            if has_this_value if rule.distinct else not has_this_value and (number, None) in values_in_use:
                barred.update(columns)
        return barred

    def values_taken(self, host: HostState, mix: Counts) -> set[ValueInUse]:
        """Return the values that a mix puts in use. No host is visited twice, so its name is not noted."""
        return {
            (number, value)
            for number, bound in enumerate(self.bound)
            if bound.rule.attribute in host.attributes
            and bound.rule.distinct != "host"
            and bound.has_replicas_in(mix)
            for value in (host.attributes[bound.rule.attribute], None)
        }

    def still_binding(self, values: frozenset[ValueInUse], replicas_left: Counts) -> frozenset[ValueInUse]:
        """Forget the values of the replicas that are all placed, so that more states are the same."""
        return frozenset(
            (number, value)
            for number, value in values
            if any(replicas_left[self._demand_of_column[column]] for column in self.bound[number].columns)
        )

    def limited_to_one(self, host: HostState) -> dict[int, list[BoundColumns]]:
        """Return the `distinct` rules that allow only one replica on this host, by column."""
        by_column: dict[int, list[BoundColumns]] = {}
        for bound in self.bound:
            for column in bound.columns if bound.rule.distinct in host.attributes else ():
                by_column.setdefault(column, []).append(bound)
        return by_column
