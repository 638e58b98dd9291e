"""Why a request was refused: the hosts that each condition removed, and the nearest miss."""

from collections.abc import Hashable, Iterator
from contextlib import suppress

from slotwise.fleet import profile
from slotwise.fleet.index import HostIndex
from slotwise.model.answers import Condition, Explanation
from slotwise.model.errors import NoFit
from slotwise.model.requests import Request
from slotwise.scheduler.filters import equipped, filters, free_on_host
from slotwise.scheduler.gangs import Gang
from slotwise.scheduler.misses import miss
from slotwise.scheduler.wording import counted, listed
from slotwise.solver.budget import Budget, OutOfBudget

_STEPS = 2_000_000  # the answer is already known; this only bounds the words
_NAMES_SHOWN = 8


def refusal(index: HostIndex, request: Request, steps: int) -> NoFit:
    """For a request, less its preferences, that was proved not to fit."""
    budget = Budget(min(steps, _STEPS))
    hosts, conditions, nearest = index.everyone, [], None
    if not hosts:
        hint = "The fleet has no hosts. Start an agent, or load a fleet file."
        return NoFit(hint, explanation=Explanation(0, (), None))

    for condition in filters(index, request):
        left = hosts & condition.hosts
        conditions.append(Condition(condition.words, (hosts ^ left).bit_count(), left.bit_count()))
        if not left:
            headline = _none_that(index, hosts, condition.words)
            if condition.closeness:
                nearest = _nearest(index, hosts, condition.closeness, request, budget)
            else:
                headline += _types_offered(index, request)
            break
        hosts = left
    else:
        fits = Gang(index, request, budget).capacity(request.replicas - 1) if request.replicas > 1 else None
        if fits and (fits.fits or not fits.exact):
            headline = _too_few(request, fits.fits if fits.exact else None)
        else:
            words = "can serve every need under the rules"
            conditions.append(Condition(words, hosts.bit_count(), 0))
            headline = _none_that(index, hosts, words)
            nearest = _nearest(
                index, hosts, free_on_host(next(iter(request.needs.values()))), request, budget
            )
    explanation = Explanation(index.everyone.bit_count(), tuple(conditions), nearest)
    sentences = [headline, *([f"Nearest miss: {nearest}."] if nearest else ()), *_set_aside(index, request)]
    return NoFit(" ".join(sentences), explanation=explanation)


def _set_aside(index: HostIndex, request: Request) -> Iterator[str]:
    """What the counts of free units leave out, on whichever host it is."""
    for fact, words in (
        ((profile.KEPT, True), "devices are kept for a claim that is waiting"),
        ((profile.AGENT, "silent"), "the agent is silent"),
    ):
        if (hosts := index.facts.hosts(*fact)) and (count := (hosts & equipped(index, request)).bit_count()):
            yield f"On {counted(count, 'suitable host')}, {words}."


def _none_that(index: HostIndex, hosts: int, words: str) -> str:
    if hosts == index.everyone:
        return f"No hosts {words}."
    return f"No hosts {words}, of the {hosts.bit_count()} that earlier conditions left."


def _too_few(request: Request, fits: int | None) -> str:
    rules = f" with {listed([str(rule) for rule in request.hosts.rules])}" if request.hosts.rules else ""
    if fits is None:
        return f"Not all {request.replicas} replicas fit{rules}."
    return f"There is room for {counted(fits, 'replica')}{rules}, and {request.replicas} are needed."


def _nearest(
    index: HostIndex, hosts: int, closeness: Hashable, request: Request, budget: Budget
) -> str | None:
    host = next(index.in_order(hosts, index.most_first(closeness)))
    with suppress(OutOfBudget):
        return miss(host, request, budget)
    return None


def _types_offered(index: HostIndex, request: Request) -> str:
    for need in request.needs.values():
        types = sorted(
            str(name) for name in index.facts.values((profile.OFFERS, need.resource_class)) if name
        )
        if need.type and types and need.type not in types:
            more = ", ..." if len(types) > _NAMES_SHOWN else "."
            return f" The fleet's types of {need.resource_class} are: {', '.join(types[:_NAMES_SHOWN])}{more}"
    return ""
