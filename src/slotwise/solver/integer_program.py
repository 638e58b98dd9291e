"""Finds whole numbers that meet linear constraints, with the library HiGHS and within a budget."""

import math
from collections.abc import Iterable
from typing import Any

from slotwise.solver.budget import Budget, OutOfBudget

Term = tuple[int, int]  # A variable and its coefficient.

_STEPS_TO_ADD_A_TERM = 2
_STEPS_TO_START, _STEPS_TO_START_PER_TERM = 20_000, 40
# HiGHS asks whether to stop at each node of its search, and between its other steps.
_STEPS_PER_CHECK, _TERMS_PER_STEP_OF_A_CHECK = 1_000, 1

# One thread makes the search repeatable.
_OPTIONS: dict[str, Any] = {"output_flag": False, "threads": 1, "presolve": "off"}


def sum_of(variables: Iterable[int], coefficient: int = 1) -> list[Term]:
    return [(variable, coefficient) for variable in variables]


class IntegerProgram:
    """Variables, which are numbered from 0, and constraints on them. There is no objective."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._upper_bounds: list[int] = []
        self._row_bounds: list[tuple[float, float]] = []
        self._row_starts: list[int] = []
        self._terms: list[Term] = []

    def new_variable(self, upper_bound: int) -> int:
        """Return a variable for a whole number from 0 to `upper_bound`."""
        self._upper_bounds.append(upper_bound)
        return len(self._upper_bounds) - 1

    def require(self, terms: list[Term], *, at_least: float = -math.inf, at_most: float = math.inf) -> None:
        """Bound the sum of some terms, each of which has a different variable."""
        self._budget.spend(_STEPS_TO_ADD_A_TERM * (1 + len(terms)))
        self._row_bounds.append((at_least, at_most))
        self._row_starts.append(len(self._terms))
        self._terms += terms

    def solve(self) -> list[int] | None:
        """Return each variable's value, or None if there is no solution. It may raise `OutOfBudget`."""
        self._budget.spend(_STEPS_TO_START + _STEPS_TO_START_PER_TERM * len(self._terms))
        import highspy  # It loads NumPy, which most servers never need.

        highs = highspy.Highs()  # type: ignore[no-untyped-call]
        interruptions = []

        def spend_or_stop(event: highspy.HighsCallbackEvent) -> None:
            try:
                self._budget.spend(_STEPS_PER_CHECK + len(self._terms) // _TERMS_PER_STEP_OF_A_CHECK)
            except BaseException as interruption:  # No exception may pass through the library's C++.
                interruptions.append(interruption)
                event.interrupt()

        for name, value in _OPTIONS.items():
            highs.setOptionValue(name, value)
        highs.cbMipInterrupt.subscribe(spend_or_stop)
        self._load_into(highs)
        highs.run()
        if interruptions:
            raise interruptions[0]
        if highs.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
            return None
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            raise OutOfBudget
        return [round(value) for value in highs.getSolution().col_value]

    def _load_into(self, highs: Any) -> None:
        count = len(self._upper_bounds)
        highs.addVars(count, [0] * count, self._upper_bounds)
        highs.changeColsIntegrality(count, range(count), [1] * count)
        lower_bounds, upper_bounds = zip(*self._row_bounds, strict=True)
        variables, coefficients = zip(*self._terms, strict=True)
        highs.addRows(
            len(lower_bounds),
            lower_bounds,
            upper_bounds,
            len(variables),
            self._row_starts,
            variables,
            coefficients,
        )
