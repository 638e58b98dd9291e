"""The checker of tests/faults passes what a sound ledger can do, and catches each thing that it cannot."""

import itertools
import random

import pytest

from tests.faults.checker import violations
from tests.faults.history import Call, Held, History, Step, Unit, Use


def held(name, *units):
    return Held(name, f"uuid of {name}", tuple(Unit("h", *unit) for unit in units))


A, B = held("a", ("gpu0", None, 0)), held("b", ("gpu1", None, 0))


def claim(own, start, end, answer="created", wants=None):
    shown = (own,) * (answer in ("created", "ok"))
    return Call("claim", own.name, start, end, answer, shown, wants or len(own.units))


def release(own, start, end, answer="ok"):
    return Call("release", own.name, start, end, answer, uuid=own.uuid)


def get(own, start, end, answer="ok"):
    return Call("get", own.name, start, end, answer, (own,) * (answer == "ok"))


def listing(start, end, *claims):
    return Call("list", "", start, end, "ok", claims)


def report(stamp, start, end, answer="ok"):
    return Call("report", "h", start, end, answer, stamp=stamp)


def look(stamp, start, end):
    return Call("look", "h", start, end, "ok", stamp=stamp)


def granted(*claims):
    return [Step("granted", own) for own in claims]


def kinds(calls=(), steps=(), uses=()):
    return {own.kind for own in violations(History(calls, steps, uses, {"1g": 1, "3g": 4}))}


LIFE = [*granted(A), Step("released", A)]
SOUND = {
    "a life": ([claim(A, 0, 1), get(A, 2, 3), release(A, 4, 5), get(A, 6, 7, "absent")], LIFE),
    "reads that overlap a write": ([claim(A, 0, 9), get(A, 1, 5), get(A, 2, 6, "absent")], granted(A)),
    "an unanswered claim that never lands": ([claim(A, 0, 1, "unknown"), listing(2, 3)], []),
    "or lands late": ([claim(A, 0, 1, "unknown"), listing(2, 3), listing(4, 5, A)], granted(A)),
    "a repeated release": ([claim(A, 0, 1), release(A, 2, 3, "unknown"), release(A, 4, 5, "absent")], LIFE),
    "a report that lands late": ([report("1", 0, 1, "unknown"), report("2", 2, 3), look("1", 4, 5)], []),
}
BROKEN = {
    "a claim is gone": ("lost", [claim(A, 0, 1)], []),
    "a release is undone": ("lost", [claim(A, 0, 1), release(A, 2, 3)], granted(A)),
    "what a read showed is gone": ("lost", [claim(A, 0, 1, "unknown"), get(A, 2, 3)], []),
    "a claim has moved": ("lost", [claim(A, 0, 1)], granted(A._replace(units=B.units))),
    "a claim vanishes": ("unasked", [claim(A, 0, 1)], LIFE),
    "a refusal holds something": ("unasked", [claim(A, 0, 1, "refused")], granted(A)),
    "a report from the future": ("unasked", [look("1", 0, 1), report("1", 2, 3)], []),
    "a gang in part": ("partial", [claim(A, 0, 1, wants=2)], granted(A)),
    "an unanswered gang in part": ("partial", [claim(A, 0, 1, "unknown", wants=2)], granted(A)),
    "a read misses a claim": ("back in time", [claim(A, 0, 1), get(A, 2, 3, "absent")], granted(A)),
    "a read misses a release": ("back in time", [claim(A, 0, 1), release(A, 2, 3), get(A, 4, 5)], LIFE),
    "a read misses a read": ("back in time", [claim(A, 0, 9), get(A, 1, 2), listing(3, 4)], granted(A)),
    "a list of no moment": (
        "back in time",
        [claim(A, 0, 9), claim(B, 0, 9), listing(1, 2, B)],
        granted(A, B),
    ),
    "writes change places": ("back in time", [claim(A, 0, 1), claim(B, 2, 3)], granted(B, A)),
    "a report is undone": ("back in time", [report("1", 0, 1), report("2", 2, 3), look("1", 4, 5)], []),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_history_passes(name):
    assert kinds(*SOUND[name]) == set()


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_history_is_caught(name):
    kind, calls, steps = BROKEN[name]
    assert kinds(calls, steps) == {kind}


@pytest.mark.parametrize(
    ("one", "other", "clash"),
    [
        ((None, 0), (None, 0), True),
        ((None, 0), ("shared", 1), True),
        (("shared", 0), ("shared", 1), False),
        (("3g", 0), ("1g", 3), True),
        (("3g", 0), ("1g", 4), False),
    ],
)
def test_units_are_held_twice_by_cell_or_by_mode(one, other, clash):
    a, b = held("a", ("gpu0", *one)), held("b", ("gpu0", *other))
    calls = [claim(a, 0, 9), release(a, 0, 9), claim(b, 0, 9)]
    assert kinds(calls, [*granted(a, b), Step("released", a)]) == ({"held twice"} if clash else set())
    assert kinds(calls, [*granted(a), Step("released", a), *granted(b)]) == set()


@pytest.mark.parametrize(
    ("story", "is_sound"),
    [
        ("prepare start stop clean prepare clean", True),
        ("prepare start clean", False),
        ("prepare start prepare", False),
        ("prepare start stop prepare", False),
        ("prepare clean start", False),
    ],
)
def test_a_device_in_use_must_be_left_alone(story, is_sound):
    uses = [Use(what, "h", "w0") for what in story.split()]
    assert kinds(uses=uses) == (set() if is_sound else {"disturbed"})


def test_reports_are_judged_as_a_search_of_every_order_would():
    def is_legal(order):
        stamp = None
        for n, call in enumerate(order):
            stamp = call.stamp if call.kind == "report" else stamp
            if call.stamp != stamp or any(later.end < call.start for later in order[n + 1 :]):
                return False
        return True

    rng, verdicts = random.Random(0), set()
    for _ in range(300):
        spans = [sorted((rng.random(), rng.random())) for _ in range(5)]
        calls = [report(stamp, *span) for stamp, span in zip("123", spans, strict=False)]
        calls += [look(rng.choice("123"), *span) for span in spans[3:]]
        verdicts.add(is_sound := any(map(is_legal, itertools.permutations(calls))))
        assert (not kinds(calls)) == is_sound, calls
    assert verdicts == {True, False}
