"""These pages show and set quotas, and list the queue."""

from collections.abc import Callable
from itertools import islice

from msgspec.structs import replace
from starlette.responses import Response

from slotwise.console.request_context import ROWS, ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute, PageContent, redirect
from slotwise.console.urls import url
from slotwise.formats.fields import Field
from slotwise.formats.quotas import read_quota
from slotwise.formats.times import read_duration
from slotwise.ledger.quotas_and_profiles import set_quota
from slotwise.model.errors import BadInput
from slotwise.model.quotas import EVERY_PROJECT, Quota
from slotwise.model.records.registry import Change
from slotwise.server.http.roles import ADMINS
from slotwise.state.fleet import Fleet
from slotwise.state.quotas import known_projects, quota_status


async def list_quotas(context: ConsoleContext, problem: str | None = None) -> PageContent:
    projects = sorted(filter(context.may_see, known_projects(context.fleet)))
    if EVERY_PROJECT in context.fleet.quotas:
        projects.insert(0, EVERY_PROJECT)
    rows = [
        quota_status(context.fleet, project)
        for project in projects[context.first_row : context.first_row + ROWS]
    ]
    values = {
        "rows": rows,
        "start": context.first_row,
        "total": len(projects),
        "problem": problem,
        "typed": context.fields,
    }
    return PageContent("quotas", values, 400 if problem else 200)


async def change_quota(context: ConsoleContext) -> PageContent | Response:
    """Change one setting of a project's quota, or of the default. An empty field lifts it."""
    try:
        project = EVERY_PROJECT if context["project"].text() == EVERY_PROJECT else context.project
        edit = _read_quota_edit(context, project)
    except BadInput as error:
        return await list_quotas(context, error.detail)

    def change(fleet: Fleet) -> Change:
        new_quota = edit(fleet.quotas.get(project, Quota()))
        return set_quota(fleet, project, None if new_quota == Quota() else new_quota)

    await context.ledger.change(change)
    return redirect(url("quotas"))


def _read_quota_edit(context: ConsoleContext, project: str) -> Callable[[Quota], Quota]:
    """Return a function that does to a quota what the pressed button asks for."""
    action = context["do"].choice(("limit", "duration", "exempt", "bind")) if context["do"] else "limit"
    if action == "duration":
        max_duration = read_duration(context["duration"]) if context["duration"] else None
        return lambda quota: replace(quota, max_duration=max_duration)
    if action != "limit":
        if project == EVERY_PROJECT:
            raise BadInput("Only a project can be exempt from the default quota. Name one.")
        return lambda quota: replace(quota, exempt=action == "exempt")
    given = read_quota(Field({"limits": {context["class"].text(): context["limit"].value or 0}}, "the form"))

    def with_limit(quota: Quota) -> Quota:
        others = {key: limit for key, limit in quota.limits.items() if key not in given.limits}
        return replace(
            quota, limits=dict(sorted((others | given.limits if context["limit"] else others).items()))
        )

    return with_limit


async def list_queue(context: ConsoleContext) -> PageContent:
    waiting = [
        (turn, claim)
        for turn, claim in enumerate(context.fleet.queue.values(), 1)
        if context.may_see(claim.project)
    ]
    return PageContent(
        "queue",
        {
            "rows": list(islice(waiting, context.first_row, context.first_row + ROWS)),
            "start": context.first_row,
            "total": len(waiting),
        },
    )


ROUTES = (
    ConsoleRoute("GET", url("quotas"), list_quotas),
    ConsoleRoute("POST", url("quotas"), change_quota, ADMINS),
    ConsoleRoute("GET", url("queue"), list_queue),
)
