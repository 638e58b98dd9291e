"""The queue. Later claims may pass the first, but get nothing of what it keeps.

`turns` may take long, and runs on an outlook. `take` checks each against the fleet as it is by then.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.commands.claims import Edit, edit, question_of
from slotwise.commands.questions import Proposal, Question, as_asked, propose, solver
from slotwise.fleet.fleet import Fleet
from slotwise.fleet.index import HostIndex
from slotwise.model.errors import Refused
from slotwise.model.records import Change, Consumer, usage_of
from slotwise.model.requests import Request, variants_of
from slotwise.scheduler import decisions
from slotwise.scheduler.evictions import Evictions, Way
from slotwise.scheduler.joint import Demand
from slotwise.scheduler.shortfalls import fits
from slotwise.scheduler.together import by_host, least, occupy
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.devices import Holding
from slotwise.solver.state import KEPT

PATIENCE = timedelta(hours=1)
_LOOK_AGAIN = timedelta(minutes=1)  # at first, for one that has found nothing to keep
_GRANTS = 64  # in one pass
_NO_ROOM, _NO_QUOTA = "there is no room", "the project's quota has no room"
_HOPELESS = "it would not fit even if every claim ended"
_DISPLACING = "claims of a lower priority have been given notice"


class Turn(NamedTuple):
    """For a claim as it was seen: a `proposal` to grant it, or what it becomes and whom it displaces."""

    seen: Consumer
    proposal: Proposal | None = None
    becomes: Consumer | None = None
    victims: tuple[str, ...] = ()


def turns(outlook: Fleet, now: datetime) -> Iterator[Turn]:
    refused: set[str] = set()
    is_first, granted = True, 0
    for claim, request in [(own, own.request) for own in outlook.queue.values() if own.request]:
        question = question_of(outlook, claim.project, [Edit(claim, request)])._replace(may_use_kept=is_first)
        needed = least([Demand(variants_of(request), request.replicas)])
        if any(needed[sort] > room for sort, room in question.rooms.items()):
            yield from _becoming(claim, keeps=(), kept_at=None, reason=_NO_QUOTA)
        elif repr(question) not in refused and (proposal := _proposal(outlook, claim, question)):
            yield Turn(claim, proposal)
            if claim.keeps or (granted := granted + 1) == _GRANTS:
                return
        else:
            refused.add(repr(question))
            if is_first:
                becomes, victims = _keeping(outlook, claim, request, question, now)
                if becomes != claim:
                    yield Turn(claim, None, becomes, victims)
                    if becomes.keeps != claim.keeps:  # those behind it must see that
                        return
                is_first = not becomes.keeps
            elif claim.reason != _HOPELESS:
                yield from _becoming(claim, keeps=(), kept_at=None, reason=_NO_ROOM)


def take(fleet: Fleet, turn: Turn, now: datetime) -> Change:
    claim = turn.seen
    if fleet.consumers.get(claim.uuid) != claim or claim.request is None:
        return Change()
    if turn.becomes:
        victims = (
            own
            for uuid in turn.victims
            if (own := fleet.consumers.get(uuid)) and own.request and not own.lapsed
        )
        noticed = [_given_notice(own, claim, now) for own in victims]
        return Change(progressed=(turn.becomes, *noticed))
    solve, may_use_kept = (
        solver(decisions.QUICK, turn.proposal),
        bool(turn.proposal and turn.proposal.question.may_use_kept),
    )
    try:
        return edit(
            *(fleet, claim.project, [Edit(claim, claim.request)], (), now),
            lambda _, question: solve(fleet, question._replace(may_use_kept=may_use_kept)),
        )
    except Refused:
        return Change()


def _given_notice(victim: Consumer, by: Consumer, now: datetime) -> Consumer:
    end = now + timedelta(seconds=victim.request.notice if victim.request else 0)
    return replace(victim, displaced_at=victim.displaced_at or end, displaced_by=by.uuid)


def _becoming(claim: Consumer, **changes: object) -> Iterator[Turn]:
    if (new := replace(claim, **changes)) != claim:
        yield Turn(claim, None, new)


def _proposal(outlook: Fleet, claim: Consumer, question: Question) -> Proposal | None:
    """The outlook is left as if it had been granted."""
    try:  # a refusal's explanation would cost more than this
        if (
            fits(
                as_asked(outlook.hosts, question), question.wishes, question.rooms, Budget(decisions.THOROUGH)
            )
            is None
        ):
            return None
    except OutOfBudget:
        return None
    proposal = propose(question, outlook.hosts.copy())
    if isinstance(proposal.outcome, Refused):
        return None
    seats = proposal.outcome[0].seats
    occupy(outlook.hosts, seats, Budget(2**62), claim.uuid)
    used = usage_of(seat.share for seat in seats)
    outlook.usage[claim.project] = used + outlook.usage.get(claim.project, Counter())
    return proposal


def _keeping(
    outlook: Fleet, claim: Consumer, request: Request, question: Question, now: datetime
) -> tuple[Consumer, tuple[str, ...]]:
    """What it keeps is chosen again after twice as long each time, around the claims that have outlasted the
    last choice. So one that never ends is given up on, and one that is merely slow is not for ever."""
    is_sound = all(_in_service(outlook, uuid) for uuid in claim.keeps)
    if claim.kept_at and is_sound:
        waited = claim.kept_at - claim.created_at
        if now < claim.kept_at + (
            max(PATIENCE, waited) if claim.keeps else min(max(_LOOK_AGAIN, waited), PATIENCE)
        ):
            return claim, ()
    index = _once_cleaned(outlook, as_asked(outlook.hosts, question))

    def search(may_go: Callable[[Consumer], bool]) -> Evictions:
        def holdings_of(uuid: str) -> dict[str, list[Holding]] | None:
            return outlook.holdings([own]) if (own := outlook.consumers.get(uuid)) and may_go(own) else None

        return Evictions(index, request, question.rooms, holdings_of, budget)

    def is_displaced(own: Consumer) -> bool:
        return bool(own.request and own.request.preemptible and own.priority < claim.priority)

    outlasted = {own.consumer for uuid in claim.keeps if is_sound for own in outlook.host_of(uuid).holdings}
    budget, reason = Budget(decisions.THOROUGH), _NO_ROOM
    victims: tuple[str, ...] = ()
    try:
        if seats := fits(index, question.wishes, question.rooms, budget):
            way: Way | None = Way((), seats[0])
        elif any(map(is_displaced, outlook.consumers.values())) and (
            way := next(search(is_displaced).ways(), None)
        ):
            reason, victims = _DISPLACING, way.claims
        else:
            way = search(lambda own: own.uuid not in outlasted).any_way()
    except OutOfBudget:
        way = None
        reason = claim.reason or _NO_ROOM
    else:
        reason = reason if way or outlasted else _HOPELESS
    keeps = _providers_of(index, way) if way else claim.keeps if is_sound else ()
    return replace(claim, keeps=keeps, kept_at=now, reason=reason), victims


def _in_service(outlook: Fleet, uuid: str) -> bool:
    if (provider := outlook.providers.get(uuid)) is None or provider.missing or not provider.kept:
        return False
    host = outlook.host_of(uuid)
    reasons = [own.withheld for own in host.devices if own.provider.uuid == uuid]
    return all(
        own == KEPT for own in (*reasons, *(pool.withheld for pool in host.pools if pool.provider == uuid))
    )


def _once_cleaned(outlook: Fleet, index: HostIndex) -> HostIndex:
    scratch = index.copy()
    for name, held in outlook.holdings(
        (), (own for own in outlook.cleanups.values() if own.state == "cleaning")
    ).items():
        scratch.put(scratch[name].minus(held))
    return scratch


def _providers_of(index: HostIndex, way: Way) -> tuple[str, ...]:
    """With the rest of each IOMMU group, where a newcomer could block it just as well."""
    found = set()
    for name, held in by_host(way.seats).items():
        groups = {own.footprint.iommu_group for own in held if own.footprint} - {None}
        found |= {own.provider for own in held}
        found |= {device.provider.uuid for device in index[name].devices if device.group in groups}
    return tuple(sorted(found))
