import random

import pytest

from slotwise.model.yield_points import yield_point
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.integer_program import IntegerProgram


def market_split(budget):
    """Forty items must be halved by five weights at once, which takes any solver hours to decide."""
    rng, program = random.Random(1), IntegerProgram(budget)
    items = [program.new_variable(1) for _ in range(40)]
    for _ in range(5):
        terms = [(item, rng.randrange(100)) for item in items]
        half = sum(weight for _, weight in terms) // 2
        program.require(terms, at_least=half, at_most=half)
    return program


@pytest.mark.parametrize(("total", "solution"), [(11, [2, 1]), (7, None), (19, None)])
def test_only_whole_numbers_within_their_bounds_count(total, solution):
    program = IntegerProgram(Budget.unlimited())
    program.require(
        [(program.new_variable(2), 3), (program.new_variable(2), 5)], at_least=total, at_most=total
    )
    assert program.solve() == solution


def test_a_hard_program_ends_with_its_budget():
    with pytest.raises(OutOfBudget):
        market_split(Budget(100_000)).solve()


def test_a_hard_program_ends_when_its_caller_goes():
    program, pauses = market_split(Budget.unlimited()), iter(range(20))

    def hang_up_soon():
        if next(pauses, None) is None:
            raise ConnectionAbortedError

    token = yield_point.set(hang_up_soon)
    with pytest.raises(ConnectionAbortedError):
        program.solve()
    yield_point.reset(token)


@pytest.mark.parametrize("answers", [[[2]], [[-1]], [None, [0]]], ids=["a row", "a bound", "a refusal"])
def test_an_answer_that_rounding_may_have_spoilt_is_not_passed_on(monkeypatch, answers):
    program, answers = IntegerProgram(Budget.unlimited()), iter(answers)
    program.require([(program.new_variable(2), 10**8)], at_most=2 * 10**8 - 1)
    monkeypatch.setattr(program, "_run_highs", lambda _: next(answers))
    with pytest.raises(OutOfBudget):
        program.solve()


def test_too_large_a_program_is_given_up_while_it_is_built():
    program = IntegerProgram(Budget.unlimited())
    with pytest.raises(OutOfBudget):
        program.require([(program.new_variable(1), 1) for _ in range(20_001)], at_most=1)
