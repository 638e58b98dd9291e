"""What the solver says of a cluster's form: where it would go, what is short, and what is left."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

from slotwise.commands import advice
from slotwise.commands.claims import edits_of, question_of
from slotwise.commands.plans import plan_answer
from slotwise.commands.questions import Question, as_asked
from slotwise.commands.sandbox import START
from slotwise.console.pools import Form, Pool, batch_of, need_of, ware_in
from slotwise.fleet.census import Ware
from slotwise.fleet.fleet import Fleet
from slotwise.fleet.index import HostIndex
from slotwise.fleet.quotas import rooms_of, within_reach
from slotwise.model.answers import Capacity, PlanAnswer
from slotwise.model.records import Consumer, usage_of
from slotwise.model.requests import Request
from slotwise.model.sharing import Batch, Fix
from slotwise.scheduler.joint import Rooms
from slotwise.scheduler.lineups import Lineup, alone, cut
from slotwise.scheduler.wishes import Wish
from slotwise.solver.budget import Budget, OutOfBudget

CEILING = 200  # counting further would take long on a large fleet, and tell a person nothing
_COUNT_STEPS = 300_000
_PLAN_STEPS = 3_000_000


class Choice(NamedTuple):
    """`room` is None where nothing is known. `reason` says why there is none."""

    ware: Ware
    room: Capacity | None
    reason: str | None = None

    @property
    def words(self) -> str:
        if self.reason:
            return f"none left: {self.reason}"
        if self.room is None or not self.room.fits:
            return "allocatable: unknown"
        is_all = self.room.exact and self.room.fits < CEILING
        return f"allocatable: {min(self.room.fits, CEILING)}{'' if is_all else ' or more'}"


class Growth(NamedTuple):
    """A batch, and what it asks: one wish for each of `names`, which has so many replicas that stay."""

    batch: Batch
    question: Question
    names: list[str]
    staying: list[int]
    dropped: dict[str, int]  # how many replicas each claim that shrinks gives up


class Verdict(NamedTuple):
    """`why` is there if not one replica of the first pool that is short would fit, even alone."""

    answer: PlanAnswer
    why: str | None = None
    fixes: Sequence[Fix] = ()


def growth_of(fleet: Fleet, form: Form, pools: Sequence[Pool], had: Mapping[str, Consumer]) -> Growth:
    batch = batch_of(form, pools, had)
    edits, released = edits_of(fleet, form.project, batch, UUID(int=0), START)
    growing = [own for own in edits if own.request.replicas > len(own.staying)]
    return Growth(
        batch,
        question_of(fleet, form.project, edits, released),
        [own.claim.name for own in growing],
        [len(own.staying) for own in growing],
        {own.claim.name: lost for own in edits if (lost := len(own.claim.shares) - len(own.staying))},
    )


def verdict_on(outlook: Fleet, growth: Growth, only_project: str | None, *, with_fixes: bool) -> Verdict:
    """The outlook is used up."""
    question = growth.question
    if not (answer := plan_answer(question, outlook.hosts, _PLAN_STEPS)).shortfalls:
        return Verdict(answer)
    short = answer.shortfalls[0].request
    one = plan_answer(question._replace(wishes=(cut(question.wishes[short], 1),)), outlook.hosts, _PLAN_STEPS)
    return Verdict(
        answer,
        one.detail if one.fits is False else None,
        _fixes(outlook, question, short, only_project) if with_fixes else (),
    )


def _fixes(outlook: Fleet, question: Question, short: int, only_project: str | None) -> list[Fix]:
    """For the first wish that is short, beside those before it."""
    lineup, budget = (
        Lineup(as_asked(outlook.hosts, question), question.rooms, _PLAN_STEPS),
        Budget(_PLAN_STEPS),
    )
    with suppress(OutOfBudget):
        for wish in question.wishes[:short]:
            lineup.serve(wish, budget)
        outlook.hosts = lineup.taken
        found = advice.fixes(
            outlook, Question(question.wishes[short : short + 1], question.rooms), only_project
        )
        going = {own.consumer for held in question.released.values() for own in held}
        names = {(own.project, own.name) for own in map(outlook.consumers.__getitem__, going)}
        return [
            own
            for own in found.fixes
            if own.kind != "shrink" and not any((each.project, each.claim) in names for each in own.claims)
        ]
    return []


def choices(
    outlook: Fleet, project: str, pool: Pool, others: Question, own: Consumer | None, wares: Sequence[Ware]
) -> list[Choice]:
    """`others` is the form without this pool, so it has the pool's `own` claim released."""
    anew, kept = _Beside(outlook, project, others), None
    held = _units_of(own) if own else Counter()
    if own:  # where its units could not be had again, as on a managed or a cordoned host, it can keep them
        rest = {name: [h for h in each if h.consumer != own.uuid] for name, each in others.released.items()}
        kept = _Beside(outlook, project, others._replace(released=rest))
    found = []
    for ware in wares:
        request = Request(
            {"it": need_of(ware)}, replicas=CEILING, attach="container" if pool.container else "vm"
        )
        wish = Wish(request, gang=-1)
        try:
            room = anew.lineup(wish).room_for(wish, Budget(_COUNT_STEPS))
            if kept and held[ware] and (lineup := kept.lineup(wish)).served >= anew.lineup(wish).served:
                more = lineup.room_for(wish, Budget(_COUNT_STEPS))
                room = Capacity(max(room.fits, held[ware] + more.fits), room.exact and more.exact)
            reason = None if room.fits or not room.exact else _why_none(anew.index, wish, anew.rooms(wish))
            found.append(Choice(ware, room, reason))
        except OutOfBudget:
            found.append(Choice(ware, None))
    return found


class _Beside:
    """The hosts and the quota, once the other pools are served."""

    def __init__(self, outlook: Fleet, project: str, others: Question) -> None:
        freed = usage_of([tuple(own.allocation for held in others.released.values() for own in held)])
        self.index, self._quota = as_asked(outlook.hosts, others), rooms_of(outlook, project, freed)
        self._wishes = others.wishes
        self._lineups: dict[object, Lineup] = {}

    def rooms(self, wish: Wish) -> Rooms:
        return within_reach(self._quota, [own.request for own in (wish, *self._wishes)])

    def lineup(self, wish: Wish) -> Lineup:
        if (key := tuple(rooms := self.rooms(wish))) not in self._lineups:
            lineup = Lineup(self.index, rooms, _PLAN_STEPS)
            for other in self._wishes:
                lineup.serve(other, Budget(_COUNT_STEPS))
            self._lineups[key] = lineup
        return self._lineups[key]


def _units_of(claim: Consumer) -> Counter[Ware]:
    units: Counter[Ware] = Counter()
    for need in claim.request.needs.values() if claim.request else ():
        units[ware_in(need)] += need.count * len(claim.replicas)
    return units


def _why_none(index: HostIndex, wish: Wish, rooms: Rooms) -> str:
    if not alone(index, wish, Budget(_COUNT_STEPS)).fits:
        return "its devices are in use, or out of service"
    if not Lineup(index, rooms, _PLAN_STEPS).room_for(wish, Budget(_COUNT_STEPS)).fits:
        return "the project's quota is used up"
    return "the other pools take it all"
