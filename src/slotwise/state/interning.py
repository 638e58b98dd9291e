"""Sharing equal values as one object, and caching what is derived from a value on that object.

A fleet has thousands of devices, but few models, each in few states. An `InternTable` turns equal fields
into one object, and a `@derived` function runs once for each such object. The function is given nothing
but that object and its other arguments, and all of them find the cached answer, so there is no separate key
that could leave something out. Only `derived_by_key` takes one, for arguments that have no hash.

No answer and no count of steps may depend on whether something was cached.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from typing import Any, Generic, Protocol, TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

_MAX_ANSWERS_PER_OWNER = 256

DerivedAnswers = dict[Hashable, Any]
"""Where an object keeps the answers of `@derived` functions. Only this module reads or writes one."""


class HasDerivedAnswers(Protocol):
    @property
    def derived_answers(self) -> DerivedAnswers: ...


Fields = TypeVarTuple("Fields")
Arguments = TypeVarTuple("Arguments")
Instance = TypeVar("Instance")
Owner = TypeVar("Owner", bound=HasDerivedAnswers)
Context = TypeVar("Context")
Answer = TypeVar("Answer")


class InternTable(Generic[Instance, *Fields]):
    """A constructor that returns the same object whenever it is given equal fields.

    An object is dropped once nothing uses it, unless it is among the `recent` ones that were asked for last.
    Those are kept because a device often returns to a state that it has just left. Two threads that race
    may each get an object of their own, which only repeats some work.
    """

    def __init__(self, construct: Callable[[*Fields], Instance], *, recent: int) -> None:
        self.construct = construct
        self._in_use: WeakValueDictionary[tuple[*Fields], Instance] = WeakValueDictionary()
        self._find_recent: Callable[[tuple[*Fields]], Instance] = lru_cache(recent)(self._find_or_construct)

    def __call__(self, *fields: *Fields) -> Instance:
        return self._find_recent(fields)

    def __len__(self) -> int:
        return len(self._in_use)

    def _find_or_construct(self, fields: tuple[*Fields]) -> Instance:
        instance = self._in_use.get(fields)
        return self._in_use.setdefault(fields, self.construct(*fields)) if instance is None else instance


def derived(compute: Callable[[Owner, *Arguments], Answer]) -> Callable[[Owner, *Arguments], Answer]:
    """Cache a pure function's answers on its first argument, so that they are freed with it.

    An answer must not be None, must not be altered, and must not refer back to its owner.
    """

    @wraps(compute)
    def look_up(owner: Owner, /, *arguments: *Arguments) -> Answer:
        key = (compute, arguments) if arguments else compute
        answer: Answer | None = owner.derived_answers.get(key)
        if answer is None:
            answer = compute(owner, *arguments)
            _store(owner.derived_answers, key, answer)
        return answer

    return look_up


def derived_with_fleet(compute: Callable[[Context, Owner], Answer]) -> Callable[[Context, Owner], Answer]:
    """Cache on a host's state the answer of a function of the fleet and that host.

    From the fleet it may read only the claims' names and the cleanups behind the host's holdings. A change to
    any of those gives the host a new state.
    """

    @wraps(compute)
    def look_up(fleet: Context, host: Owner, /) -> Answer:
        answer: Answer | None = host.derived_answers.get(compute)
        if answer is None:
            answer = compute(fleet, host)
            _store(host.derived_answers, compute, answer)
        return answer

    return look_up


def derived_by_key(
    owner: HasDerivedAnswers, key: Hashable, compute: Callable[[*Arguments], Answer], *arguments: *Arguments
) -> Answer:
    """Cache an answer on its owner, where the arguments have no hash. `key` must cover all that it reads."""
    answer: Answer | None = owner.derived_answers.get((compute, key))
    if answer is None:
        answer = compute(*arguments)
        _store(owner.derived_answers, (compute, key), answer)
    return answer


def _store(answers: DerivedAnswers, key: Hashable, answer: object) -> None:
    if len(answers) >= _MAX_ANSWERS_PER_OWNER:
        answers.clear()
    answers[key] = answer
