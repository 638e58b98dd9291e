"""Whether a history could have come from one ledger that never fails. It uses nothing of the product.

The ledger's own steps propose an order, which saves searching for one. They are not trusted: the order must
be legal, and each answer must fit a moment of it, later than those of all calls that had already ended.
Moment n is the state after n steps.
"""

import heapq
import math
from bisect import bisect_left
from collections import defaultdict
from functools import partial
from itertools import accumulate
from operator import attrgetter, itemgetter
from typing import Literal, NamedTuple

from tests.faults.history import Held


class Violation(NamedTuple):
    kind: Literal["lost", "held twice", "partial", "back in time", "unasked", "disturbed"]
    detail: str


def violations(history):
    return [
        *_held_twice(history.steps, history.sizes),
        *_partial(history.calls, history.steps),
        *_unasked(history.calls, history.steps),
        *_out_of_order(history.calls, _Timeline(history.steps)),
        *_stale_reports(history.calls),
        *_disturbed(history.uses),
    ]


def _held_twice(steps, sizes):
    """A device gives units of one type at a time, unless their types have sizes. Those share its cells."""
    devices = defaultdict(dict)
    for kind, claim in steps:
        for unit in claim.units:
            held, mode = devices[unit.host, unit.device], "placed" if unit.type in sizes else unit.type
            for cell in range(unit.slot, unit.slot + sizes.get(unit.type, 1)):
                if kind == "released":
                    held.pop((mode, cell), None)
                    continue
                if rivals := {name for key, name in held.items() if key[0] != mode or key[1] == cell}:
                    yield Violation("held twice", f"{claim.name} got {unit}, which {min(rivals)} excludes")
                held[mode, cell] = claim.name


def _partial(calls, steps):
    wants = {call.name: call.wants for call in calls if call.kind == "claim"}
    for claim in {*(step.claim for step in steps), *(claim for call in calls for claim in call.claims)}:
        if len(claim.units) != wants.get(claim.name, len(claim.units)):
            yield Violation("partial", f"{claim} is not the {wants[claim.name]} units that were asked for")


def _unasked(calls, steps):
    """Each step needs a call of its own that may have made it."""
    spare = defaultdict(int)
    for call in calls:
        if call.kind == "claim" and call.answer in ("created", "unknown"):
            spare["granted", call.name] += 1
        elif call.kind == "release" and call.answer in ("ok", "unknown"):
            spare["released", call.uuid] += 1
    for kind, claim in steps:
        spare[key := (kind, claim.name if kind == "granted" else claim.uuid)] -= 1
        if spare[key] < 0:
            yield Violation("unasked", f"{claim.name} was {kind}, though no call can have done that")


class _Life(NamedTuple):
    """The first moment at which a claim was held, and the first at which it no longer was."""

    claim: Held
    granted: int
    released: float


class _Timeline:
    def __init__(self, steps):
        ends = {claim.uuid: n for n, (kind, claim) in enumerate(steps, 1) if kind == "released"}
        self.lives, self.named = {}, defaultdict(list)
        for n, (kind, claim) in enumerate(steps, 1):
            if kind == "granted":
                self.lives[claim.uuid] = life = _Life(claim, n, ends.get(claim.uuid, math.inf))
                self.named[claim.name].append(life)
        self.counts = list(accumulate((1 if step.kind == "granted" else -1 for step in steps), initial=0))

    def lacks(self, call):
        """What the call was told of, and the steps do not have."""
        for claim in call.claims:
            if claim.uuid not in self.lives or self.lives[claim.uuid].claim != claim:
                return claim
        if (call.kind, call.answer) == ("release", "ok"):
            life = self.lives.get(call.uuid)
            return None if life and life.released < math.inf else f"the release of {call.name}"
        return None

    def earliest(self, call, floor):
        """The first moment from `floor` that gives this answer. A write's own moment is a new one."""
        lives = [self.lives[claim.uuid] for claim in call.claims]
        if call.answer == "created" or (call.kind, call.answer) == ("release", "ok"):
            moment = lives[0].granted if lives else self.lives[call.uuid].released
            return moment if moment > floor else None
        if call.answer in ("absent", "refused"):
            for life in self.named[call.name]:
                if life.granted <= floor < life.released and call.uuid in (None, life.claim.uuid):
                    floor = life.released
            return floor if floor < math.inf else None
        first = max([floor, *(life.granted for life in lives)])
        last = min([len(self.counts), *(life.released for life in lives)])
        # All that a list shows is held in this range, so it is whole wherever the count is right.
        return next(
            (n for n in range(first, last) if call.kind != "list" or self.counts[n] == len(lives)), None
        )


def _out_of_order(calls, timeline):
    """Giving each call its earliest moment leaves the most room for later ones, so this is exact."""
    answered = (call for call in calls if call.answer != "unknown" and call.kind not in ("report", "look"))
    floor, running = 0, []
    for call in sorted(answered, key=attrgetter("start")):
        while running and running[0][0] < call.start:
            floor = max(floor, heapq.heappop(running)[1])
        if lacking := timeline.lacks(call):
            yield Violation("lost", f"the ledger does not have {lacking}, of {call}")
        elif (moment := timeline.earliest(call, floor)) is None:
            yield Violation("back in time", f"no state since step {floor} explains {call}")
        else:
            heapq.heappush(running, (call.end, moment))


def _stale_reports(calls):
    """A host is a register whose values are unique. Two of them cannot each have come before the other."""
    hosts = defaultdict(lambda: defaultdict(list))
    for call in calls:
        if call.kind == "report" or (call.kind == "look" and call.answer != "unknown"):
            hosts[call.name][call.stamp].append(call)
    for host, stamps in hosts.items():
        spans = []  # a stamp stood by the first end of its calls, and still did at their last start
        for stamp, own in stamps.items():
            stood_by = min((call.end for call in own if call.answer != "unknown"), default=math.inf)
            if not any(call.kind == "report" and call.start <= stood_by for call in own):
                yield Violation("unasked", f"{host} showed report {stamp}, which had not been sent")
            spans.append((stood_by, max(call.start for call in own), stamp))
        spans.sort(key=itemgetter(0))
        firsts = [span[0] for span in spans]
        latest = list(accumulate(spans, partial(max, key=itemgetter(1))))
        for n, (stood_by, still_at, stamp) in enumerate(spans):
            if (earlier := min(n, bisect_left(firsts, still_at))) and latest[earlier - 1][1] > stood_by:
                yield Violation(
                    "back in time", f"{host} showed report {latest[earlier - 1][2]} after {stamp}"
                )


_MAY_FOLLOW = {
    "clean": ("prepare", "clean"),
    "prepare": ("prepare", "start", "clean"),
    "start": ("stop",),
    "stop": ("clean",),
}


def _disturbed(uses):
    """Nothing is done to a device in use, and each tenant finds it cleaned and prepared."""
    last = {}
    for what, *device in uses:
        if what not in _MAY_FOLLOW[before := last.get(tuple(device), "clean")]:
            yield Violation("disturbed", f"on {' '.join(device)}, {what} came after {before}")
        last[tuple(device)] = what
