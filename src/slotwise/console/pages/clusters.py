"""This form makes a cluster of pools, or edits one. Its URL holds all that has been typed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count

from slotwise.console.actions import digest_of
from slotwise.console.rendering import display_order
from slotwise.console.request_context import ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute, PageContent
from slotwise.console.urls import url
from slotwise.formats.names import read_name
from slotwise.ledger.problems import SchedulingProblem
from slotwise.model.answers import PlanAnswer
from slotwise.model.errors import BadInput, NotFound, Refused
from slotwise.model.fixes import Fix
from slotwise.model.records.consumers import Consumer
from slotwise.planning import cluster_form, cluster_previews
from slotwise.planning.cluster_form import ClusterForm, ClusterPool
from slotwise.planning.cluster_previews import DeviceChoice
from slotwise.server import planning_queries
from slotwise.server.http.roles import CLAIMANTS
from slotwise.server.operations import now
from slotwise.state.fleet import Fleet
from slotwise.views.fleet_totals import total_fleet

_PLACEHOLDER_NAME = "my-cluster"


async def edit_cluster(context: ConsoleContext) -> PageContent:
    """Fill the form with a cluster as it is now. A claim that holds nothing, as in the queue, is left out.

    A claim of just that name is edited by itself, unless the query asks for `pools`.
    """
    name, project = read_name(context["name"]), context.project
    namesake = None if context["pools"].boolean() else context.fleet.claims.get((project, name))
    if namesake and cluster_form.cluster_of(namesake) == name:
        candidates = [namesake]
    else:
        candidates = cluster_form.pools_of(context.fleet, project, name)
    members = [claim for claim in candidates if claim.request and claim.shares]
    if not 0 < len(members) <= cluster_form.MAX_POOLS:
        raise NotFound(
            f"Project {project!r} has no cluster {name!r} of 1 to {cluster_form.MAX_POOLS} granted pools."
        )
    pools = [cluster_form.pool_of(claim, claim.request) for claim in members if claim.request]
    return await _form_page(
        context, ClusterForm(name, project, pools, list(map(cluster_form.stamp_of, members)))
    )


async def show_form(context: ConsoleContext) -> PageContent:
    return await _form_page(context, read_form(context))


def read_form(context: ConsoleContext) -> ClusterForm:
    """Read what was typed. A request that the form cannot express is taken from the pool's existing claim."""
    project = context.fields.get("project")
    if project is None or context["project"]:
        with suppress(BadInput):  # It is still being typed, and `checked_change` says so.
            project = context.project
    form = cluster_form.read_cluster_form(context.fields, (project or "").strip())
    existing = _existing_claims(context, form)
    for pool in form.pools:
        if (claim := existing.get(pool.was)) and claim.request:
            pool.fixed = cluster_form.pool_of(claim, claim.request).fixed
    return form


def _existing_claims(context: ConsoleContext, form: ClusterForm) -> dict[str, Consumer]:
    """Return the claims that the form edits, by uuid."""
    return cluster_form.edited_claims_of(context.fleet, form) if context.may_see(form.project) else {}


def _with_a_name(fleet: Fleet, form: ClusterForm) -> ClusterForm:
    """Give a form that has no name yet one that is free, so that its preview need not wait for that."""
    placeholders = (_PLACEHOLDER_NAME + (f"-{number}" if number > 1 else "") for number in count(1))
    free_names = (name for name in placeholders if not cluster_form.is_in_use(fleet, form.project, name))
    return replace(form, name=form.name or next(free_names))


async def _form_page(context: ConsoleContext, form: ClusterForm) -> PageContent:
    """Show the form with a preview of whether it fits."""
    growth, problem, existing = None, None, _existing_claims(context, form)
    named_form = _with_a_name(context.fleet, form)
    try:
        growth = cluster_previews.checked_change(context.fleet, named_form, now())
    except (BadInput, Refused) as error:
        problem = error.detail
    complete_pools = [pool for pool in form.pools if _is_complete(pool)]
    problems_without_pool = [
        _problem_without_pool(context.fleet, form, existing, complete_pools, pool) for pool in form.pools
    ]

    # Fixes can be slow to find, so the page's script asks for them once the page is up.
    with_fixes = bool(context.refusal or context["fixes"] or "x-refresh" in context.http.headers)

    def preview(
        snapshot: Fleet,
    ) -> tuple[list[list[DeviceChoice]], PlanAnswer | None]:
        chosen_wares = filter(
            None, (cluster_form.decode_menu_value(line.ware) for pool in form.pools for line in pool.lines)
        )
        wares = sorted({*total_fleet(snapshot, form.project).offerings, *chosen_wares}, key=display_order)
        choices_by_pool = [
            cluster_previews.device_choices(
                snapshot, form.project, pool, other_pools, existing.get(pool.was), wares
            )
            if other_pools and not pool.fixed
            else [DeviceChoice(ware, None) for ware in wares]
            for pool, other_pools in zip(form.pools, problems_without_pool, strict=True)
        ]
        return choices_by_pool, cluster_previews.preview_placement(snapshot, growth) if growth else None

    choices, answer = await context.compute(preview)
    fixes: Sequence[Fix] = ()
    if growth and answer is not None and answer.fits is False and with_fixes:
        # One of its claims may have changed meanwhile, which the next preview says.
        with suppress(NotFound, Refused):
            fixes = (
                await planning_queries.fixes(
                    context.ledger, form.project, growth.batch, context.caller.project
                )
            ).fixes
    values: dict[str, object] = {
        "choices": choices,
        "answer": answer,
        "levels": context.fleet.hosts.levels,
        "fixes": fixes,
        "form": form,
        "growth": growth,
        "problem": problem,
        "form_digest": digest_of(form),
        "describe_shortfall": partial(cluster_previews.describe_shortfall, named_form),
        "rule_key": cluster_form.rule_key,
        "key_of": cluster_form.encode_menu_value,
        "parts_of": cluster_form.split_claim_name,
        "with_fixes": with_fixes,
        "claim_names": [cluster_form.claim_name(named_form, pool) for pool in form.pools],
        "max_pools": cluster_form.MAX_POOLS,
        "max_lines": cluster_form.MAX_DEVICE_LINES,
    }
    if growth:
        values |= {
            "yaml": cluster_form.as_yaml(growth.batch),
            "command": cluster_form.as_command(growth.batch, form.project),
        }
    return PageContent("cluster", values)


def _is_complete(pool: ClusterPool) -> bool:
    with suppress(BadInput):
        return bool(cluster_form.request_of(pool))
    return False


def _problem_without_pool(
    fleet: Fleet,
    form: ClusterForm,
    existing: dict[str, Consumer],
    complete_pools: list[ClusterPool],
    left_out: ClusterPool,
) -> SchedulingProblem | None:
    """Return the problem that the other complete pools pose, in order to count what is left for this one.

    Counts must not wait for names to be typed, so new pools get placeholder names.
    """
    other_pools = [
        pool if pool.was in existing else replace(pool, name=f"{_PLACEHOLDER_NAME}-{number}")
        for number, pool in enumerate(complete_pools)
        if pool is not left_out
    ]
    with suppress(BadInput, Refused):
        change = cluster_previews.cluster_change_for(
            fleet,
            replace(form, name=form.name if existing else _PLACEHOLDER_NAME),
            other_pools,
            existing,
            now(),
        )
        claim = existing.get(left_out.was)
        return cluster_previews.beside_pool(fleet, form.project, change.problem, left_out, claim, now())
    return None


ROUTES = (
    ConsoleRoute("GET", url("cluster"), edit_cluster, CLAIMANTS),
    ConsoleRoute("GET", url("new"), show_form, CLAIMANTS),
)
