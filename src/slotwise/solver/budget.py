"""Bounds a search. Work is counted in steps, not seconds, so that a decision is repeatable."""

from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar, TypeVarTuple

from slotwise.model.yield_points import yield_point

Question = TypeVar("Question", bound=Hashable)
Answer = TypeVar("Answer")
Arguments = TypeVarTuple("Arguments")

CostedAnswers = dict[Hashable, tuple[Any, int]]
"""Answers that `Budget.recall` keeps, each with the steps that it took."""

_STEPS_BETWEEN_YIELDS = 1000


class OutOfBudget(Exception):
    """A search used all its steps before it had an answer."""


class Budget:
    """The steps that may still be spent. A step is about one pass of an inner loop."""

    def __init__(self, steps: int) -> None:
        self.steps_left = steps
        self.was_exceeded = False
        """Whether any search has been cut short, also one that had only a fraction of the steps."""
        self._reserved = 0  # The steps that `limit_to` holds back for later.
        self._next_yield_at = steps

    @classmethod
    def unlimited(cls) -> "Budget":
        """Return a budget for work that is bounded by the size of an answer already found."""
        return cls(2**62)

    def spend(self, steps: int) -> None:
        """Use up some steps or raise `OutOfBudget`, and now and then let other work run."""
        self.steps_left -= steps
        if self.steps_left < self._reserved:
            self.was_exceeded = True
            raise OutOfBudget
        if self.steps_left < self._next_yield_at:
            self._next_yield_at = self.steps_left - _STEPS_BETWEEN_YIELDS
            yield_point.get()()

    def recall(
        self,
        known: CostedAnswers,
        key: Hashable,
        compute: Callable[[*Arguments], Answer],
        *arguments: *Arguments,
    ) -> Answer:
        """Return a known answer, or else compute and keep it. It costs the same steps either way.

        An answer that cannot be paid for is computed again, so that the budget runs out at the same step.
        """
        answer: Answer
        if key in known:
            answer, steps = known[key]
            if steps <= self.steps_left - self._reserved:
                self.spend(steps)
                return answer
        steps_before = self.steps_left
        answer = compute(*arguments)
        known[key] = answer, steps_before - self.steps_left
        return answer

    @property
    def steps_available(self) -> int:
        """The steps that are left within the current limit."""
        return max(self.steps_left - self._reserved, 0)

    def limit_to_fraction(self, parts: int) -> AbstractContextManager[None]:
        """Allow a block only one part in `parts` of what is left, so that it leaves steps for the next."""
        return self.limit_to(self.steps_available // parts)

    @contextmanager
    def limit_to(self, steps: int) -> Iterator[None]:
        """Allow a block at most so many of the steps that are left."""
        reserved_before = self._reserved
        self._reserved = self.steps_left - min(steps, self.steps_available)
        try:
            yield
        finally:
            self._reserved = reserved_before


def run_recursive_search(
    solve: Callable[[Question], Generator[Question, Answer | None, Answer | None]],
    question: Question,
    known: dict[Question, Answer | None],
) -> Answer | None:
    """Run a recursive search to any depth, without Python's stack, and remember its answers in `known`.

    Where `solve` would call itself, it yields the smaller question and is sent the answer.
    """
    if question in known:
        return known[question]
    stack = [(question, solve(question))]
    answer = None
    while stack:
        open_question, solving = stack[-1]
        try:
            subquestion = solving.send(answer)
        except StopIteration as stop:
            answer = known[open_question] = stop.value
            stack.pop()
            continue
        answer = known.get(subquestion)
        if answer is None and subquestion not in known:
            stack.append((subquestion, solve(subquestion)))
    return answer
