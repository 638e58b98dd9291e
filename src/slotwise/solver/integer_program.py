"""Finds whole numbers that meet linear constraints, with the library HiGHS and within a budget.

HiGHS computes in floating point, with tolerances of about a millionth. So a solution is checked again in
integers, and a verdict that there is none counts only if constraints with small numbers suffice for it.
"""

import math
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

from slotwise.solver.budget import Budget, OutOfBudget

LinearTerm = tuple[int, int]  # A variable and its coefficient.

_LARGEST_TRUSTED_NUMBER = 50_000
_MAX_TERMS = 20_000  # With more, HiGHS can work for many seconds before it asks whether to stop.

_STEPS_TO_ADD_A_TERM = 2
_STEPS_TO_START, _STEPS_TO_START_PER_TERM = 20_000, 40

# One thread makes the search repeatable. Presolving would only add code for a verdict to rest on.
_OPTIONS: dict[str, Any] = {"output_flag": False, "threads": 1, "presolve": "off"}


def sum_of(variables: Iterable[int], coefficient: int = 1) -> list[LinearTerm]:
    return [(variable, coefficient) for variable in variables]


class _LinearRow(NamedTuple):
    """A constraint: bounds on the sum of some terms."""

    terms: list[LinearTerm]
    at_least: float
    at_most: float

    @property
    def has_small_numbers(self) -> bool:
        bounds = filter(math.isfinite, (self.at_least, self.at_most))
        numbers = (*bounds, *(coefficient for _, coefficient in self.terms))
        return all(abs(number) <= _LARGEST_TRUSTED_NUMBER for number in numbers)

    def is_met_by(self, values: list[int]) -> bool:
        total = sum(coefficient * values[variable] for variable, coefficient in self.terms)
        return self.at_least <= total <= self.at_most


class IntegerProgram:
    """Variables, which are numbered from 0, and constraints on them. There is no objective.

    Its methods raise `OutOfBudget` wherever an answer cannot be had, also if it is too large or too inexact.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget, self._term_count = budget, 0
        self._upper_bounds: list[int] = []
        self._rows: list[_LinearRow] = []

    def new_variable(self, upper_bound: int) -> int:
        """Return a variable for a whole number from 0 to `upper_bound`."""
        self._upper_bounds.append(upper_bound)
        return len(self._upper_bounds) - 1

    def require(
        self, terms: list[LinearTerm], *, at_least: float = -math.inf, at_most: float = math.inf
    ) -> None:
        """Bound the sum of some terms, each of which has a different variable."""
        self._budget.spend(_STEPS_TO_ADD_A_TERM * (1 + len(terms)))
        self._rows.append(_LinearRow(terms, at_least, at_most))
        self._term_count += len(terms)
        if self._term_count > _MAX_TERMS:
            raise OutOfBudget

    def solve(self) -> list[int] | None:
        """Return each variable's value, or None if there is no solution."""
        if (values := self._run_highs(self._rows)) is not None:
            are_in_bounds = (
                0 <= value <= most for value, most in zip(values, self._upper_bounds, strict=True)
            )
            if all(are_in_bounds) and all(row.is_met_by(values) for row in self._rows):
                return values
            raise OutOfBudget
        trusted_rows = [row for row in self._rows if row.has_small_numbers]
        if len(trusted_rows) < len(self._rows) and self._run_highs(trusted_rows) is not None:
            raise OutOfBudget
        return None

    def _run_highs(self, rows: list[_LinearRow]) -> list[int] | None:
        self._budget.spend(_STEPS_TO_START + _STEPS_TO_START_PER_TERM * self._term_count)
        import highspy  # It loads NumPy, which most servers never need.

        highs = highspy.Highs()  # type: ignore[no-untyped-call]
        interruptions = []
        # HiGHS asks whether to stop at each node and each round of cuts, which outgrow the program's size.
        steps_between_checks = 1_000 + self._term_count + self._term_count**2 // 10_000

        def spend_or_stop(event: highspy.HighsCallbackEvent) -> None:
            try:
                self._budget.spend(steps_between_checks)
            except BaseException as interruption:  # No exception may pass through the library's C++.
                interruptions.append(interruption)
                event.interrupt()

        for name, value in _OPTIONS.items():
            highs.setOptionValue(name, value)
        highs.cbMipInterrupt.subscribe(spend_or_stop)
        self._load_into(highs, rows)
        highs.run()
        if interruptions:
            raise interruptions[0]
        if highs.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
            return None
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            raise OutOfBudget
        return [round(value) for value in highs.getSolution().col_value]

    def _load_into(self, highs: Any, rows: list[_LinearRow]) -> None:
        count = len(self._upper_bounds)
        highs.addVars(count, [0] * count, self._upper_bounds)
        highs.changeColsIntegrality(count, range(count), [1] * count)
        terms = [term for row in rows for term in row.terms]
        highs.addRows(
            len(rows),
            [row.at_least for row in rows],
            [row.at_most for row in rows],
            len(terms),
            list(accumulate((len(row.terms) for row in rows), initial=0))[:-1],
            [variable for variable, _ in terms],
            [coefficient for _, coefficient in terms],
        )
