"""Builds the refusal for gangs that do not fit: which is short, by how much, and why."""

from collections.abc import Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from slotwise.model.answers import Capacity, Shortfall
from slotwise.model.errors import NoFit, OverQuota, Refused
from slotwise.model.quotas import format_resource_key
from slotwise.model.requests import Request, ResourceKey
from slotwise.model.segments import replica_step
from slotwise.scheduler.demand_building import GangRequest, required_demands
from slotwise.scheduler.demands import hosts_allowed_beside, least_units
from slotwise.scheduler.filters import HostCondition
from slotwise.scheduler.fit_checks import find_placement
from slotwise.scheduler.gangs_in_turn import IncrementalCapacity
from slotwise.scheduler.need_totals import quota_charges
from slotwise.scheduler.placements import GangPlacements, occupy, quota_usage
from slotwise.scheduler.quota_headroom import NO_LIMIT, QuotaHeadroom, exceeded_limits, headroom_after
from slotwise.scheduler.rails import aligned_rules, rails_held
from slotwise.scheduler.refusals.explanations import explain_no_fit
from slotwise.scheduler.refusals.phrases import count_with_noun, describe_amount, join_with_and, ordinal
from slotwise.scheduler.refusals.segment_shortfalls import describe_next_segment
from slotwise.scheduler.within_quota import pin_forced_charges
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.index.host_index import HostIndex

_MAX_STEPS = 1_500_000  # The answer is already known, so this only bounds the work of wording it.
_MAX_SHORTFALLS_EXPLAINED = 3
_MAX_HOSTS_NAMED = 3


def explain_refusal(
    index: HostIndex, gangs: Sequence[GangRequest], headroom: QuotaHeadroom, steps: int, *, must_be_sure: bool
) -> Refused:
    """Return the `OverQuota` or `NoFit` for gangs that were proved not to fit.

    It raises `OutOfBudget` if it cannot tell which of the two applies. With `must_be_sure`, it also does
    where it would otherwise give a vaguer explanation.
    """
    quota_sentence = _describe_quota_excess(index, gangs, headroom, Budget(steps))
    shortfalls = tuple(_find_shortfalls(index, gangs, headroom, steps, must_be_sure=must_be_sure))
    if quota_sentence:
        detail = f"{quota_sentence} `slotwise quotas` shows it."
        try:
            if find_placement(index, gangs, NO_LIMIT, Budget(min(steps, _MAX_STEPS))) is None:
                no_fit = explain_refusal(index, gangs, NO_LIMIT, steps, must_be_sure=must_be_sure)
                detail += f" Nor would it fit without the quota. {no_fit.detail}"
        except OutOfBudget:
            if must_be_sure:
                raise
        return OverQuota(detail, shortfalls=shortfalls)
    first, gang = shortfalls[0], gangs[0]
    is_new_and_alone = len(gangs) == 1 and not (gang.existing_hosts or gang.avoided_hosts)
    if is_new_and_alone and gang.request.replicas == 1 and first.why:
        return NoFit(first.why, explanation=first.explanation, shortfalls=shortfalls)
    sentences = []
    if is_new_and_alone and first.short < gang.request.replicas:
        sentences.append(_describe_partial_fit(gang.request, first))
    for shortfall in shortfalls:
        sentences.append(f"{_name_request(shortfall, len(gangs))} is {shortfall.detail}.")
        if shortfall.why:
            sentences.append(shortfall.why)
    return NoFit(" ".join(sentences), explanation=first.explanation, shortfalls=shortfalls)


def limits_always_exceeded(
    index: HostIndex, gangs: Sequence[GangRequest], headroom: QuotaHeadroom
) -> dict[ResourceKey, int]:
    """Return the limits that every placement would exceed, each with the least that it takes. It is quick."""
    if not headroom:
        return {}
    charges = least_units(pin_forced_charges(index, required_demands(index, gangs), headroom), quota_charges)
    return {resource: charges[resource] for resource in exceeded_limits(charges, headroom)}


def limits_to_blame(
    index: HostIndex, gangs: Sequence[GangRequest], headroom: QuotaHeadroom, budget: Budget
) -> dict[ResourceKey, int | None]:
    """Return the limits, if any, that are to blame for gangs that do not fit within the headroom.

    Each has the units that the gangs take of it, or None where that depends on what is free.
    """
    if always_exceeded := limits_always_exceeded(index, gangs, headroom):
        return dict(always_exceeded)
    placed = find_placement(index, gangs, NO_LIMIT, budget) if headroom else None
    return dict.fromkeys(exceeded_limits(quota_usage(index, chain(*placed)), headroom)) if placed else {}


def _describe_quota_excess(
    index: HostIndex, gangs: Sequence[GangRequest], headroom: QuotaHeadroom, budget: Budget
) -> str | None:
    """Return a sentence on the limits that are to blame, or None if the quota is not the cause."""
    units_taken = limits_to_blame(index, gangs, headroom, budget)
    if not units_taken:
        return None
    left = [f"{headroom[resource]} {format_resource_key(resource)}" for resource in units_taken]
    if None in units_taken.values():
        headroom_text = join_with_and(left)
        return f"The project's quota leaves {headroom_text}, and no placement that is free stays within that."
    clauses = (
        f"{amount}, and this takes {units}" for amount, units in zip(left, units_taken.values(), strict=True)
    )
    return f"The project's quota leaves {'; and '.join(clauses)}."


def _find_shortfalls(
    index: HostIndex, gangs: Sequence[GangRequest], headroom: QuotaHeadroom, steps: int, *, must_be_sure: bool
) -> Iterator[Shortfall]:
    """Give each gang as many replicas as fit beside those before it, and yield what each is left short of."""
    wording_steps = min(steps, _MAX_STEPS)
    budget, in_turn = Budget(wording_steps), IncrementalCapacity(index, headroom, steps)
    is_one_replica = sum(gang.request.replicas for gang in gangs) == 1
    explanations_left = _MAX_SHORTFALLS_EXPLAINED
    for position, gang in enumerate(gangs):
        count = Capacity(0, exact=True) if is_one_replica else in_turn.serve(gang, budget)
        missing = gang.request.replicas - count.fits
        if not missing:
            continue
        if must_be_sure and not count.exact:
            raise OutOfBudget
        amounts = [
            describe_amount(need.count, need.resource_class, need.type)
            for need in gang.request.needs.values()
        ]
        bound = "" if count.exact else "up to "
        detail = f"{bound}{count_with_noun(missing, 'replica')} short, at {join_with_and(amounts)} each"
        shortfall = Shortfall(position, missing, count.exact, detail, gang.claim_name)
        if count.exact and explanations_left:
            explanations_left -= 1
            try:
                refusal = _explain_next_replica(index, in_turn.served, gang, headroom, wording_steps)
                shortfall = replace(shortfall, why=refusal.detail, explanation=refusal.explanation)
            except OutOfBudget:
                if must_be_sure:
                    raise
        yield shortfall


def _explain_next_replica(
    index: HostIndex, served: Sequence[GangRequest], gang: GangRequest, headroom: QuotaHeadroom, steps: int
) -> Refused:
    """Explain why one more replica of a gang does not fit, beside some placement of all that was served."""
    budget, occupied_index = Budget(steps), index.copy() if served else index
    placed = find_placement(index, served, headroom, budget) or []
    occupy(occupied_index, chain(*placed), budget)
    next_replica = _following(index, gang, served, placed)
    headroom_left = headroom_after(headroom, quota_usage(index, chain(*placed)))
    refusal: Refused
    (whole,) = required_demands(index, [gang])
    # A gang with several segments grows by whole ones.
    next_step = next_replica.with_replicas(replica_step(whole.host_rules) if whole.spans_segments else 1)
    if quota_sentence := _describe_quota_excess(occupied_index, [next_step], headroom_left, budget):
        refusal = OverQuota(quota_sentence)
    elif whole.spans_segments and find_placement(occupied_index, [next_replica], NO_LIMIT, budget):
        refusal = NoFit(
            describe_next_segment(occupied_index, next_replica, budget) or "No more segments fit."
        )
    else:
        (demand,) = required_demands(occupied_index, [next_replica])
        restrictions = list(_host_restrictions(occupied_index, next_replica, demand.variants[0]))
        refusal = explain_no_fit(occupied_index, demand.variants[0], steps, restrictions)
        if len(demand.variants) > 1:
            refusal.detail += " None of its alternatives fits either."
        for rule in aligned_rules(gang.request) if next_replica.rails else ():
            if rule.strength != "preferred":
                refusal.detail += f" It must keep `{rule}` with its other replicas."
    if count := sum(map(len, placed)):
        new = "new " if any(earlier.existing_hosts for earlier in served) else ""
        subject = (
            f"the {new}replica that fits is" if count == 1 else f"the {count:,} {new}replicas that fit are"
        )
        refusal.detail = f"Once {subject} placed, {refusal.detail[0].lower()}{refusal.detail[1:]}"
    return refusal


def _following(
    index: HostIndex, gang: GangRequest, served: Sequence[GangRequest], placed: GangPlacements
) -> GangRequest:
    """Return the first replica of a gang that was not served, to which those that were count as existing."""
    hosts, rails, next_position = list(gang.existing_hosts), gang.rails, gang.first_position
    positions = list(gang.positions[:-1] or range(len(hosts)))
    for earlier, placements in zip(served, placed, strict=False):
        if earlier.gang_id == gang.gang_id:
            hosts += (placement.host for placement in placements)
            positions += range(earlier.first_position, earlier.first_position + len(placements))
            rails = rails_held(index[placements[0].host], gang.request, placements[0].allocations)
            next_position += len(placements) * (earlier.first_position == gang.first_position)
    return gang.with_replicas(1)._replace(
        existing_hosts=tuple(hosts), positions=(*positions, next_position), rails=rails
    )


def _host_restrictions(index: HostIndex, gang: GangRequest, request: Request) -> Iterator[HostCondition]:
    """Yield what the claim's project, its other replicas, a move, or lost hosts ask of the next host."""
    yield HostCondition("have no dedication to another project", index.hosts_open_to(gang.project))
    if gang.avoided_hosts:
        names = list(gang.avoided_hosts[:_MAX_HOSTS_NAMED])
        if unnamed := len(gang.avoided_hosts) - len(names):
            names.append(f"{unnamed:,} more")
        yield HostCondition(f"differ from {join_with_and(names)}", ~index.mask_of_names(gang.avoided_hosts))
    for rule in request.hosts.rules:
        hosts = hosts_allowed_beside(index, rule, gang.hosts_bound_by(rule))
        yield HostCondition(f"keep `{rule}` with its other replicas", hosts)


def _describe_partial_fit(request: Request, shortfall: Shortfall) -> str:
    binding_rules = [str(rule) for rule in request.hosts.rules if rule.strength != "preferred"]
    with_rules = f" with {join_with_and(binding_rules)}" if binding_rules else ""
    if not shortfall.exact:
        return f"Not all {request.replicas} replicas fit{with_rules}."
    fitting = count_with_noun(request.replicas - shortfall.short, "replica")
    return f"There is room for {fitting}{with_rules}, and {request.replicas} are needed."


def _name_request(shortfall: Shortfall, gang_count: int) -> str:
    if shortfall.claim:
        return f"Claim {shortfall.claim!r}"
    return f"The {ordinal(shortfall.request + 1)} request" if gang_count > 1 else "It"
