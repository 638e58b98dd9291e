"""Explains why one replica fits nowhere, by the conditions that removed hosts and a near miss."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress

from slotwise.model.answers import Condition, Explanation
from slotwise.model.errors import NoFit
from slotwise.model.requests import Request
from slotwise.scheduler.filters import HostCondition, equipped_hosts, explained_conditions
from slotwise.scheduler.need_totals import free_units_key
from slotwise.scheduler.refusals.near_miss import describe_near_miss
from slotwise.scheduler.refusals.phrases import count_with_noun
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.bitsets import union
from slotwise.state.index import index_keys
from slotwise.state.index.host_index import HostIndex
from slotwise.state.types_and_products import offered_unit_names

_MAX_STEPS = 2_000_000  # The answer is already known, so this only bounds the work of wording it.
_MAX_TYPES_SHOWN = 8
_WITHHELD_PHRASES = {
    "kept": "devices are kept for a claim that is waiting",
    "agent_silent": "the agent is silent",
    "unconfirmed": "a restore is still to be confirmed",
    "host_cordoned": "there is a cordon",
    "device_cordoned": "a device is cordoned",
    "unhealthy": "a device is unhealthy",
    "host_in_kubernetes": "Kubernetes hands out everything",
    "device_in_kubernetes": "Kubernetes hands out some devices",
}
_BOOKED_PHRASES = {
    "reserved": "a reservation starts",
    "maintenance": "a maintenance window starts",
    "kept": "a waiting claim is to start",
}


def explain_no_fit(
    index: HostIndex, request: Request, steps: int, restrictions: Sequence[HostCondition] = ()
) -> NoFit:
    """Return the refusal for one replica, without its preferences, that was proved not to fit.

    `restrictions` are what limited its hosts besides the request itself, such as its claim's other replicas.
    """
    hosts = index.all_hosts
    if not hosts:
        hint = "The fleet has no hosts. Start an agent, or load a fleet file."
        return NoFit(hint, explanation=Explanation(0, (), None))

    tallies, sentences, nearest_miss = [], [], None
    for restriction in restrictions:
        if (hosts_left := hosts & restriction.hosts) != hosts:
            tallies.append(_tally(restriction, hosts))
            remaining = count_with_noun(hosts_left.bit_count(), "host")
            sentences.append(f"Its host must {restriction.description}, which leaves {remaining}.")
            hosts = hosts_left
    suitable = hosts & equipped_hosts(index, request)
    # The request is known not to fit, so the solver has refused whichever hosts pass all the filters.
    first_need = next(iter(request.needs.values()))
    solver_verdict = HostCondition("can serve every need under the rules", 0, free_units_key(first_need))
    for condition in (*explained_conditions(index, request), solver_verdict) if hosts else ():
        tallies.append(_tally(condition, hosts))
        if hosts & condition.hosts:
            hosts &= condition.hosts
            continue
        hint = "" if condition.nearness_key else _hint_about_types(index, request)
        sentences.append(_describe_no_hosts(index, hosts, condition.description) + hint)
        if condition.nearness_key:
            nearest_among, budget = hosts & suitable or suitable or hosts, Budget(min(steps, _MAX_STEPS))
            nearest_miss = _describe_nearest_miss(
                index, nearest_among, condition.nearness_key, request, budget
            )
        if nearest_miss:
            sentences.append(f"Nearest miss: {nearest_miss}.")
        break
    sentences += _describe_withheld_units(index, request, suitable)
    explanation = Explanation(index.all_hosts.bit_count(), tuple(tallies), nearest_miss)
    return NoFit(" ".join(sentences), explanation=explanation)


def _tally(condition: HostCondition, hosts: int) -> Condition:
    """Count how many of `hosts` a condition removes, and how many it leaves."""
    left = (hosts & condition.hosts).bit_count()
    return Condition(condition.description, hosts.bit_count() - left, left)


def _describe_withheld_units(index: HostIndex, request: Request, suitable: int) -> Iterator[str]:
    """Yield a sentence for each reason why suitable hosts have units that do not count as free."""
    for code, phrase in _WITHHELD_PHRASES.items():
        families = ((index_keys.WITHHELD, need.resource_class, need.type) for need in request.needs.values())
        if count := (suitable & union(index.facts.hosts(family, code) for family in families)).bit_count():
            yield f"On {count_with_noun(count, 'suitable host')}, {phrase}."
    classes = (None, *(need.resource_class for need in request.needs.values()))
    for kind, phrase in _BOOKED_PHRASES.items():
        booked = union(index.facts.hosts((index_keys.BOOKED, kind), name) for name in classes)
        if count := (suitable & booked).bit_count():
            yield f"On {count_with_noun(count, 'suitable host')}, {phrase} before this would end."


def _describe_no_hosts(index: HostIndex, hosts: int, description: str) -> str:
    if hosts == index.all_hosts:
        return f"No hosts {description}."
    return f"No hosts {description}, of the {hosts.bit_count()} that earlier conditions left."


def _describe_nearest_miss(
    index: HostIndex, hosts: int, nearness_key: Hashable, request: Request, budget: Budget
) -> str | None:
    host = next(index.in_order(hosts, index.most_first(nearness_key)))
    with suppress(OutOfBudget):
        return describe_near_miss(host, request, budget)
    return None


def _hint_about_types(index: HostIndex, request: Request) -> str:
    """Return a sentence to append if a need asks for a type that the fleet does not have."""
    for need in request.needs.values():
        types = sorted(
            str(name) for name in index.facts.values((index_keys.OFFERS, need.resource_class)) if name
        )
        if not need.type or need.type in types:
            continue
        if need.type in offered_unit_names(index).get(need.resource_class, ()):
            return f" {need.type} is a product: ask for {need.resource_class} where product={need.type}."
        if types:
            shown, ending = (
                ", ".join(types[:_MAX_TYPES_SHOWN]),
                ", ..." if len(types) > _MAX_TYPES_SHOWN else ".",
            )
            return f" The fleet's types of {need.resource_class} are: {shown}{ending}"
    return ""
