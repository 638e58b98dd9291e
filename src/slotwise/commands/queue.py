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
from slotwise.scheduler.lineups import fits
from slotwise.scheduler.together import by_host, least, occupy
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.solver.devices import Holding
from slotwise.solver.state import KEPT

PATIENCE = timedelta(hours=1)
_LOOK_AGAIN = timedelta(minutes=1)  # at first, for one that has found nothing to keep
_GRANTS = 64  # in one pass
_NO_ROOM, _NO_QUOTA = "there is no room", "the project's quota has no room"
_HOPELESS = "it would not fit even if every claim ended"
_HELD_UP = "long-lived claims are in its way, and what it keeps beside them is idle"
_PREEMPTING = "claims of a lower priority have been given notice"


class Turn(NamedTuple):
    """For a claim as it was seen: a `proposal` to grant it, or what it becomes and whom it preempts."""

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
            elif claim.keeps or claim.reason not in (_HOPELESS, _NO_QUOTA) or not claim.kept_at:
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
    return replace(victim, preempt_at=victim.preempt_at or end, preempted_by=by.uuid)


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
    """The claim with what it is to keep, and those that it preempts."""
    keeps = claim.keeps if all(_in_service(outlook, uuid) for uuid in claim.keeps) else ()
    held = [
        own for name in {outlook.host_name(uuid) for uuid in keeps} for own in outlook.hosts[name].holdings
    ]
    is_due = keeps != claim.keeps or _is_due(claim, now)
    outlasted = {own.consumer for own in held} if is_due else set()

    def may_be_preempted(own: Consumer | None) -> bool:
        if own is None or own.request is None or (own.lapsed and own.uuid in outlasted):
            return False
        return own.request.preemptible and own.priority < claim.priority

    if not is_due:  # unless the last claim in its way that could not be preempted has just gone
        in_the_way = [
            outlook.consumers.get(own.consumer)
            for own in held
            if own.allocation.slots and own.allocation.provider in keeps
        ]
        if claim.reason == _PREEMPTING or not (in_the_way and all(map(may_be_preempted, in_the_way))):
            return claim, ()
    index, budget = (
        _once_cleaned(outlook, as_asked(outlook.hosts, question), outlasted),
        Budget(decisions.THOROUGH),
    )

    def search(may_go: Callable[[Consumer], bool]) -> Evictions:
        def holdings_of(uuid: str) -> dict[str, list[Holding]] | None:
            return outlook.holdings([own]) if (own := outlook.consumers.get(uuid)) and may_go(own) else None

        return Evictions(index, request, question.rooms, holdings_of, budget)

    def becomes(way: Way | None, reason: str | None) -> Consumer:
        return replace(claim, keeps=_providers_of(index, way) if way else keeps, kept_at=now, reason=reason)

    try:
        if seats := fits(index, question.wishes, question.rooms, budget):
            return becomes(Way((), seats[0]), _NO_ROOM), ()
        if any(map(may_be_preempted, outlook.consumers.values())) and (
            way := next(search(may_be_preempted).ways(), None)
        ):
            return becomes(way, _PREEMPTING), way.claims
        if not is_due:
            return claim, ()
        way = search(lambda own: own.uuid not in outlasted).any_way()
    except OutOfBudget:
        return becomes(None, claim.reason), ()
    return becomes(
        way, _NO_ROOM if way else _HELD_UP if outlasted else _NO_QUOTA if question.rooms else _HOPELESS
    ), ()


def _is_due(claim: Consumer, now: datetime) -> bool:
    """What it keeps is chosen again after twice as long each time, around what has outlasted the last choice.

    So a tenant that never leaves is given up on, and those that are merely slow are not for ever.
    """
    if claim.kept_at is None:
        return True
    waited = claim.kept_at - claim.created_at
    return now >= claim.kept_at + (
        max(PATIENCE, waited) if claim.keeps else min(max(_LOOK_AGAIN, waited), PATIENCE)
    )


def _in_service(outlook: Fleet, uuid: str) -> bool:
    if (provider := outlook.providers.get(uuid)) is None or provider.missing or not provider.kept:
        return False
    host = outlook.host_of(uuid)
    reasons = [own.withheld for own in host.devices if own.provider.uuid == uuid]
    return all(
        own == KEPT for own in (*reasons, *(pool.withheld for pool in host.pools if pool.provider == uuid))
    )


def _once_cleaned(outlook: Fleet, index: HostIndex, outlasted: set[str]) -> HostIndex:
    scratch = index.copy()
    passing = (
        own for own in outlook.cleanups.values() if own.state == "cleaning" and own.uuid not in outlasted
    )
    for name, held in outlook.holdings((), passing).items():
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
