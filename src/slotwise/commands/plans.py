"""Whether requests would fit together, and where. Nothing is held."""

from collections.abc import Collection, Iterable, Sequence

from slotwise.commands.moves import wishes_to_move
from slotwise.commands.questions import Question, answer, as_asked, outranks_the_queue
from slotwise.fleet.fleet import Fleet
from slotwise.fleet.index import HostIndex
from slotwise.fleet.quotas import rooms_of, within_reach
from slotwise.fleet.views import replica_on
from slotwise.model.answers import Capacity, PlanAnswer
from slotwise.model.errors import Refused, Undecided
from slotwise.model.records import Consumer, usage_of
from slotwise.model.requests import Request
from slotwise.scheduler import decisions
from slotwise.scheduler.wishes import apart


def plan_question(
    fleet: Fleet, project: str, requests: Sequence[Request], without: Iterable[Consumer] = ()
) -> Question:
    """Unlike a batch, it counts what would have to be cleaned first as free."""
    released = list(without)
    rooms = rooms_of(fleet, project, usage_of(share for own in released for share in own.shares))
    may_use_kept = outranks_the_queue(fleet, min((own.priority for own in requests), default=0))
    return Question(apart(requests), within_reach(rooms, requests), fleet.holdings(released), may_use_kept)


def with_evacuees(
    fleet: Fleet, question: Question, lost: Collection[str], without: Sequence[Consumer]
) -> tuple[Question, list[Consumer]]:
    """With the replicas that are on those hosts too, and the claim of each wish that this adds."""
    wishes, claims = list(question.wishes), []
    tenants = {own.uuid: own for name in lost for own in fleet.tenants(name) if own not in without}
    for gang, claim in enumerate(tenants.values(), len(wishes)):
        there = [
            p
            for p, share in enumerate(claim.replicas)
            if any(fleet.host_name(own.provider) in lost for own in share)
        ]
        for wish, _ in wishes_to_move(fleet, claim, there, None, gang):
            wishes.append(wish)
            claims.append(claim)
    # Quotas count them already.
    return question._replace(wishes=tuple(wishes), rooms={} if claims else question.rooms), claims


def plan_answer(question: Question, index: HostIndex, steps: int = decisions.THOROUGH) -> PlanAnswer:
    try:
        grants = answer(index, question, steps)
    except Refused as refusal:
        return PlanAnswer(
            None if isinstance(refusal, Undecided) else False, (), refusal.shortfalls, refusal.detail
        )
    placements = (
        tuple(
            replica_on(index[own.host], own.share, wish.request.attach, n)
            for n, own in enumerate(grant.seats)
        )
        for wish, grant in zip(question.wishes, grants, strict=True)
    )
    return PlanAnswer(True, tuple(placements))


def capacity_question(
    fleet: Fleet, project: str, request: Request, without: Sequence[Consumer] = ()
) -> Question:
    freed = usage_of(share for own in without for share in own.replicas)
    classes = {own.resource_class for need in request.needs.values() for own in (need, *need.otherwise)}
    rooms = {sort: room for sort, room in rooms_of(fleet, project, freed).items() if sort[0] in classes}
    return Question(
        apart([request]),
        rooms,
        fleet.holdings(without),
        may_use_kept=outranks_the_queue(fleet, request.priority),
    )


def counted(question: Question, index: HostIndex, steps: int = decisions.THOROUGH) -> Capacity:
    return decisions.capacity(as_asked(index, question), question.wishes[0].request, question.rooms, steps)
