"""Finds the smallest changes after which a refused request or batch would be granted.

Searches suggest each fix. It is shown only if all that was asked would then be granted.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain, combinations

from msgspec.structs import replace

from slotwise.ledger.quotas_and_profiles import set_quota
from slotwise.model.claim_changes import Batch
from slotwise.model.fixes import Fix, Fixes
from slotwise.model.quotas import format_resource_key
from slotwise.model.requests import Request, ResourceKey
from slotwise.model.segments import largest_size
from slotwise.planning.fixes.dry_run import FIX_STEPS, PosedBatch, Rehearsal
from slotwise.planning.fixes.evictions import eviction_fixes
from slotwise.scheduler import decisions
from slotwise.scheduler.demand_building import all_rules, without_rules
from slotwise.scheduler.fit_checks import find_placement
from slotwise.scheduler.gangs_in_turn import IncrementalCapacity
from slotwise.scheduler.placements import quota_usage
from slotwise.scheduler.quota_headroom import exceeded_limits
from slotwise.scheduler.refusals.phrases import count_with_noun, join_with_and
from slotwise.scheduler.refusals.shortfalls import limits_to_blame
from slotwise.solver.bisection import find_largest
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.fleet import Fleet
from slotwise.state.quotas import effective_quota

_MAX_RULES_COMBINED = 3
_UNNAMED = ""  # No claim can have this name.


def as_batch(request: Request) -> Batch:
    """Return a batch for a request that has no claim yet."""
    return Batch({_UNNAMED: request})


def find_fixes(fleet: Fleet, project: str, batch: Batch, now: datetime, only_project: str | None) -> Fixes:
    """Return whether a batch fits, and if it does not, its fixes. `fleet` is left as it is.

    If `only_project` is given, no fix names another project's claims.
    """
    posed = PosedBatch(fleet, project, batch, now)
    gangs, headroom = posed.problem.gangs, posed.problem.headroom
    if posed.problem.reservation and now < posed.problem.reservation.starts_at:
        return Fixes(False, ())  # Only waiting helps, which the claim's refusal says.
    try:
        if find_placement(posed.index, gangs, headroom, Budget(decisions.THOROUGH_STEPS)) is not None:
            return Fixes(True, ())
        is_refused = True
        searches = [
            _quota_fixes(posed),
            _rule_fixes(posed),
            _size_fixes(posed),
            eviction_fixes(posed, only_project),
        ]
    except OutOfBudget:
        is_refused, searches = False, [_size_fixes(posed)]
    fixes: list[Fix] = []
    for search in searches:
        with suppress(OutOfBudget):
            fixes += search
    return Fixes(False if is_refused else None, tuple(fixes))


def _quota_fixes(posed: PosedBatch) -> Iterator[Fix]:
    """Yield the smallest rise in the project's quota that makes the batch fit, if any does."""
    index, gangs, headroom, budget = (
        posed.index,
        posed.problem.gangs,
        posed.problem.headroom,
        Budget(FIX_STEPS),
    )
    if not (headroom and (placed := find_placement(index, gangs, {}, budget))):
        return
    usage = quota_usage(index, chain(*placed))
    needed = {resource: usage[resource] for resource in exceeded_limits(usage, headroom)}
    is_exact = True
    for resource in needed:  # That placement may have taken more of a type or a product than it had to.

        def would_fit(spared_units: int, resource: ResourceKey = resource) -> bool:
            return (
                find_placement(
                    index, gangs, headroom | needed | {resource: usage[resource] - spared_units}, budget
                )
                is not None
            )

        most_spared, is_largest = find_largest(0, usage[resource] - headroom[resource], would_fit, budget)
        needed[resource] -= most_spared
        is_exact &= is_largest
    increases = {
        format_resource_key(resource): units - posed.balances[resource]
        for resource, units in needed.items()
        if units > headroom[resource]
    }
    quota, rehearsal = effective_quota(posed.fleet, posed.project), Rehearsal(posed)
    raised_quota = replace(
        quota, limits={key: limit + increases.get(key, 0) for key, limit in quota.limits.items()}
    )
    rehearsal.enact(set_quota(rehearsal.fleet, posed.project, raised_quota))
    if rehearsal.is_granted():
        forced_limits = limits_to_blame(index, gangs, headroom, budget)
        is_least = is_exact and (
            len(headroom) == 1
            or all(forced_limits.get(resource) == units for resource, units in needed.items())
        )
        raises = join_with_and([f"{key} by {units}" for key, units in increases.items()])
        yield Fix("quota", f"Raise the project's quota of {raises}.", is_least, more=increases)


def _rule_fixes(posed: PosedBatch) -> Iterator[Fix]:
    """Yield fixes that drop rules. A claim that exists keeps its rules, so these are only for new ones."""
    budget = Budget(FIX_STEPS)
    for edit in posed.growing:
        if edit.claim.uuid not in posed.fleet.consumers:
            yield from _rule_fixes_for_claim(posed, edit.claim.name, budget)


def _rule_fixes_for_claim(posed: PosedBatch, name: str, budget: Budget) -> Iterator[Fix]:
    """Yield each of the smallest sets of one claim's rules without which the batch would fit."""
    request = posed.batch.claims[name]
    rules = all_rules(request)
    binding = [position for position, rule in enumerate(rules) if rule.strength != "preferred"]

    def would_fit(positions: Sequence[int]) -> bool:
        return posed.would_fit_with({name: without_rules(request, positions)}, budget)

    def fix_dropping(positions: Sequence[int], is_least: bool) -> Fix:
        dropped = tuple(rules[position] for position in positions)
        phrases = [
            f"`{rules[position]}`" if position < len(request.rules) else f"`{rules[position]}` on hosts"
            for position in positions
        ]
        detail = f"Drop {join_with_and(phrases)}{f' from {name!r}' if name else ''}, or make it preferred."
        profile = posed.profiles.get(name)
        if profile and any(rule in all_rules(posed.fleet.profiles[profile]) for rule in dropped):
            detail += f" That means changing the profile {profile!r}, or asking without it."
        return Fix("relax", detail, is_least, rules=dropped, claim=name or None)

    if not (binding and would_fit(binding)):
        return
    for size in range(1, _MAX_RULES_COMBINED + 1):
        fixes = [
            fix_dropping(positions, is_least=True)
            for positions in combinations(binding, size)
            if would_fit(positions)
        ]
        if fixes:
            yield from fixes
            return
    yield fix_dropping(binding, is_least=len(binding) == _MAX_RULES_COMBINED + 1)


def _size_fixes(posed: PosedBatch) -> Iterator[Fix]:
    """Yield a fix in which each claim gets as many replicas as fit beside those before it."""
    in_turn, budget = IncrementalCapacity(posed.index, posed.problem.headroom, FIX_STEPS), Budget(FIX_STEPS)
    sizes, phrases, is_exact = {}, [], True
    for edit, gang in zip(posed.growing, posed.problem.gangs, strict=True):
        added = in_turn.serve(gang, budget)
        if added.fits == gang.request.replicas:
            continue
        name = edit.claim.name
        sizes[name] = largest_size(edit.request, len(edit.staying) + added.fits)
        is_exact &= added.exact
        amount = count_with_noun(sizes[name], "replica")
        if sizes[name] > len(edit.staying):
            phrases.append(f"ask for {amount} of {name!r}" if name else f"ask for {amount}")
        else:
            phrases.append(f"leave {name!r} at {amount}")
    smaller = {name: replace(posed.batch.claims[name], replicas=size) for name, size in sizes.items()}
    if sizes and all(sizes.values()) and posed.would_fit_with(smaller, Budget(FIX_STEPS)):
        sentence = join_with_and(phrases)
        yield Fix(
            "shrink",
            f"{sentence[0].upper()}{sentence[1:]}.",
            is_exact and len(posed.growing) == 1,
            replicas=next(iter(sizes.values())) if len(sizes) == 1 else None,
            sizes={name: size for name, size in sizes.items() if name},
        )
