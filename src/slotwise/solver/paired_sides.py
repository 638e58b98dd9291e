"""The two sides of a `paired` rule, as every strategy reads them.

A *bundle* is the fewest units that keep the rule: one GPU and four NICs at a ratio of 1 to 4, or a pair at
1 to 1. A ratio is in its lowest terms, so the rule holds just when each value has a whole number of bundles.
"""

from collections.abc import Mapping
from typing import NamedTuple

from slotwise.model.requests import Rule, unsplit_need_name


class PairedSide(NamedTuple):
    """One of the two needs that a rule pairs, or all that it was split into."""

    needs: list[int]
    units_per_bundle: int


def paired_sides(rule: Rule, names_by_number: Mapping[int, str]) -> tuple[PairedSide, PairedSide]:
    """Sort the needs that a `paired` rule covers into its first side and its second."""
    assert rule.needs  # The reader of requests refuses a `paired` rule that names no needs.
    first_name = unsplit_need_name(rule.needs[0])
    first, second = (PairedSide([], term) for term in rule.ratio or (1, 1))
    for number, name in names_by_number.items():
        (first if unsplit_need_name(name) == first_name else second).needs.append(number)
    return first, second
