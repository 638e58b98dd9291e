"""Says why a host's free units cannot keep a `paired` rule."""

from math import gcd
from typing import NamedTuple

from msgspec.structs import replace

from slotwise.model.requests import Request, Rule, unsplit_need_name
from slotwise.scheduler.refusals.phrases import count_with_noun, describe_amount
from slotwise.solver.budget import Budget
from slotwise.solver.compiled_request import CompiledNeed, CompiledRequest
from slotwise.solver.host_solver import HostSolver
from slotwise.solver.matching_offers import attributes_at
from slotwise.solver.paired_sides import paired_sides
from slotwise.state.cost_model import NEUTRAL_COSTS
from slotwise.state.host import HostState


class _WantedSide(NamedTuple):
    """What a request wants of one side of a rule. A need for a pool is one unit, whatever its amount."""

    name: str
    parts: list[CompiledNeed]
    units_per_bundle: int

    @property
    def units(self) -> int:
        return sum(1 if part.is_pooled else part.count for part in self.parts)


def describe_broken_pairing(host: HostState, request: Request, rule: Rule, budget: Budget) -> str:
    """Finish the sentence "The host has enough free units, but ..." for a `paired` rule."""
    problem = f"they do not pair up by {rule.attribute}"
    if rule.ratio:
        problem += f" at {rule.ratio[0]} to {rule.ratio[1]}"
    compiled = CompiledRequest(replace(request, rules=(rule,)), host)
    needs = [need for need in compiled.needs_with_free_origins(host) if need.rules]
    if any(None in attributes_at(host, need.origins, rule.attribute) for need in needs):
        return problem  # The rule leaves some units out, so no count of them proves anything.
    first, second = sides = [
        _WantedSide(unsplit_need_name(needs[numbers[0]].name), [needs[number] for number in numbers], term)
        for numbers, term in paired_sides(rule, dict(enumerate(need.name for need in needs)))
    ]
    pooled = next((side for side in sides if side.parts[0].is_pooled), None)
    if first.units * second.units_per_bundle != second.units * first.units_per_bundle:
        if pooled:
            return (
                f"{problem}, since a rule takes the whole amount of {pooled.name} as one unit "
                "(to keep it beside the other need, use the rule `same`)"
            )
        return f"{problem}, since {_describe_counts(rule, first, second)}"
    if pooled or len(needs) > len(sides):
        return problem
    return problem + _describe_too_few_bundles(host, request, rule, sides, budget)


def _describe_counts(rule: Rule, first: _WantedSide, second: _WantedSide) -> str:
    """Say that the counts are not in the rule's ratio, and how to write the one that they are in."""
    first_term, second_term = (side.units // gcd(first.units, second.units) for side in (first, second))
    if first_term == second_term:
        fix = "leave the rule's ratio out"
    else:
        fix = (
            f"give the rule needs: [{first.name}, {second.name}] and ratio: [{first_term}, {second_term}], "
            f"or write --paired {rule.attribute}:{first.name}={first_term},{second.name}={second_term}"
        )
    counts = f"{first.name} has a count of {first.units} and {second.name} of {second.units}"
    return f"{counts} (to match those counts, {fix})"


def _describe_too_few_bundles(
    host: HostState, request: Request, rule: Rule, sides: list[_WantedSide], budget: Budget
) -> str:
    """Return a clause to append if the free units make fewer bundles than a replica takes."""
    needs = {side.name: replace(request.needs[side.name], count=side.units_per_bundle) for side in sides}
    # They are counted as for containers, since units that share an IOMMU group can all go to the same VM.
    one_bundle = replace(request, needs=needs, rules=(rule,), attach="container")
    wanted = sides[0].units // sides[0].units_per_bundle
    solver = HostSolver([one_bundle], NEUTRAL_COSTS, budget)
    found = solver.count_replicas(host, wanted)
    if found == wanted or not solver.is_exact:
        return ""
    bundle = " and ".join(
        describe_amount(need.count, need.resource_class, need.type) for need in needs.values()
    )
    if not found:
        return f": no {rule.attribute} has {bundle} among them"
    sets = count_with_noun(found, "set")
    return (
        f": they make at most {sets} of {bundle} with one {rule.attribute}, and the request is for {wanted}"
    )
