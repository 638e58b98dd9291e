"""Decides what filling cannot: several demands that compete, or rules on hosts that cross."""

from collections.abc import Sequence
from contextlib import suppress

from slotwise.scheduler import mix_program
from slotwise.scheduler.backtracking import BacktrackingSearch
from slotwise.scheduler.demands import Demand
from slotwise.scheduler.host_mixes import HostMixes, MixProblem
from slotwise.scheduler.quota_headroom import NO_LIMIT, QuotaHeadroom
from slotwise.solver.budget import OutOfBudget
from slotwise.solver.host_solver import HostSolver
from slotwise.state.index.host_index import HostIndex

_MAX_COLUMNS = 512  # A mix is built by recursion on its columns, and no search over more would end.
_STEPS_BEFORE_THE_PROGRAM = 100_000


def find_mixes(
    index: HostIndex, solver: HostSolver, demands: Sequence[Demand], headroom: QuotaHeadroom = NO_LIMIT
) -> HostMixes | None:
    """Find mixes that place all the demands. None proves that there are none only while `solver.is_exact`.

    The solver's requests must be `all_variants(demands)`. Backtracking decides a small problem sooner than
    an integer program is set up. It also gets the last steps, for rules that the program states only loosely.
    """
    if len(solver.requests) > _MAX_COLUMNS:
        raise OutOfBudget
    problem, budget = MixProblem(index, solver, demands, headroom), solver.budget
    backtracking = BacktrackingSearch(problem)
    if budget.steps_available > 2 * _STEPS_BEFORE_THE_PROGRAM:
        with suppress(OutOfBudget), budget.limit_to(_STEPS_BEFORE_THE_PROGRAM):
            return backtracking.search()
        with suppress(OutOfBudget), budget.limit_to_fraction(2):
            return mix_program.search(problem)
    return backtracking.search()
