"""What a command asks the scheduler. A long search runs outside the write lock, and is checked inside it."""

from collections.abc import Callable
from typing import NamedTuple

from slotwise.fleet import profile
from slotwise.fleet.fleet import Fleet
from slotwise.fleet.index import HostIndex
from slotwise.model.errors import NoFit, OverQuota, Refused, Undecided
from slotwise.model.requests import Sort
from slotwise.scheduler import decisions
from slotwise.scheduler.decisions import Grant
from slotwise.scheduler.together import STEPS_TO_REINDEX, by_host
from slotwise.scheduler.wishes import Wish
from slotwise.solver.devices import Holding
from slotwise.solver.state import HostState


class Question(NamedTuple):
    """Where would these go, within these rooms, were `released` (by host) free, and `avoided` held?"""

    wishes: tuple[Wish, ...]
    rooms: dict[Sort, int] = {}
    released: dict[str, list[Holding]] = {}
    may_use_kept: bool = False
    avoided: dict[str, list[Holding]] = {}


class Proposal(NamedTuple):
    """An answer, and the hosts as they were when it was found."""

    question: Question
    outcome: list[Grant] | Refused
    seen: HostIndex


class Unanswered(Undecided):
    def __init__(self, detail: str, question: Question) -> None:
        super().__init__(detail)
        self.question = question


Solve = Callable[[Fleet, Question], list[Grant]]


def solver(steps: int = decisions.THOROUGH, proposal: Proposal | None = None) -> Solve:
    def solve(fleet: Fleet, question: Question) -> list[Grant]:
        if proposal and proposal.question == question:
            if isinstance(proposal.outcome, Refused):
                raise proposal.outcome
            if _still_stands(fleet.hosts, proposal.seen, question, proposal.outcome):
                return proposal.outcome
        try:
            return answer(fleet.hosts, question, steps)
        except Undecided as error:
            raise Unanswered(error.detail, question) from None

    return solve


def propose(question: Question, seen: HostIndex) -> Proposal:
    try:
        return Proposal(question, answer(seen, question), seen)
    except (NoFit, OverQuota, Undecided) as refusal:
        return Proposal(question, refusal, seen)


def answer(index: HostIndex, question: Question, steps: int = decisions.THOROUGH) -> list[Grant]:
    if not question.wishes:
        return []
    if len(question.released) * STEPS_TO_REINDEX > steps:
        raise Undecided("The claims that would be released are on too many hosts. Name fewer.")
    return decisions.place(as_asked(index, question), question.wishes, question.rooms, steps)


def as_asked(index: HostIndex, question: Question) -> HostIndex:
    """The index itself, or a copy if the question changes it."""
    kept = index.walk(index.facts.hosts(profile.KEPT, True)) if question.may_use_kept else ()
    if not (names := {*question.released, *question.avoided, *(host.name for host in kept)}):
        return index
    scratch = index.copy()
    for host in filter(None, map(index.get, sorted(names))):
        scratch.put(_host_as_asked(host, question))
    return scratch


def outranks_the_queue(fleet: Fleet, priority: int) -> bool:
    return bool(fleet.keepers) and priority > max(fleet.keepers.values())


def _host_as_asked(host: HostState, question: Question) -> HostState:
    freed = host.minus(question.released.get(host.name, ())).plus(question.avoided.get(host.name, ()))
    return (
        freed.unkept()
        if question.may_use_kept and any(own.kept for own in host.providers.values())
        else freed
    )


def _still_stands(hosts: HostIndex, seen: HostIndex, question: Question, grants: list[Grant]) -> bool:
    return all(
        (host := hosts.get(name)) is not None
        and host.providers == seen[name].providers
        and _host_as_asked(host, question).admits(own)
        for name, own in by_host(seat for grant in grants for seat in grant.seats).items()
    )
