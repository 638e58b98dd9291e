"""These pages show and set quotas, and list the queue."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice

from msgspec.structs import replace
from starlette.responses import Response

from slotwise.console.actions import Question, done, require_confirmation
from slotwise.console.request_context import ROWS, ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute, PageContent
from slotwise.console.search import natural_order
from slotwise.console.urls import url
from slotwise.formats.fields import Field, quoted, suggestion
from slotwise.formats.names import read_class
from slotwise.formats.quotas import read_limit
from slotwise.formats.times import format_duration, read_duration
from slotwise.ledger.quotas_and_profiles import set_quota
from slotwise.model.errors import BadInput
from slotwise.model.quotas import EVERY_PROJECT, Quota, format_resource_key, parse_resource_key
from slotwise.model.records.registry import Change
from slotwise.model.standard_names import standard_classes
from slotwise.server.http.roles import ADMINS
from slotwise.state.fleet import Fleet
from slotwise.state.quotas import known_projects, quota_status
from slotwise.state.types_and_products import offered_unit_names


async def list_quotas(context: ConsoleContext) -> PageContent:
    projects = sorted(filter(context.may_see, known_projects(context.fleet)), key=natural_order)
    if EVERY_PROJECT in context.fleet.quotas:
        projects.insert(0, EVERY_PROJECT)
    rows = [
        quota_status(context.fleet, project)
        for project in projects[context.first_row : context.first_row + ROWS]
    ]
    return PageContent("quotas", {"rows": rows, "start": context.first_row, "total": len(projects)})


async def change_quota(context: ConsoleContext) -> Response:
    """Change one setting of a project's quota, or of the default. An empty field lifts it, if confirmed."""
    if not context["project"]:
        raise BadInput("Project: is missing. Name one, or write * for the default.")
    project = EVERY_PROJECT if context["project"].text() == EVERY_PROJECT else context.project
    owner = "the default quota" if project == EVERY_PROJECT else f"project {project}"
    action = context["do"].choice(("limit", "duration", "exempt", "bind"))
    if action == "limit":
        edit, outcome = _limit_edit(context, owner)
    elif action == "duration":
        edit, outcome = _duration_edit(context, owner)
    elif project == EVERY_PROJECT:
        raise BadInput("Only a project can be exempt from the default quota. Name one.")
    else:
        edit = partial(replace, exempt=action == "exempt")
        outcome = f"The default quota now {'exempts' if action == 'exempt' else 'binds'} {owner}."

    def change(fleet: Fleet) -> Change:
        new_quota = edit(fleet.quotas.get(project, Quota()))
        return set_quota(fleet, project, None if new_quota == Quota() else new_quota)

    await context.ledger.change(change)
    return done(context, outcome, "quotas")


def _limit_edit(context: ConsoleContext, owner: str) -> tuple[Callable[[Quota], Quota], str]:
    """Return the edit that sets or removes a limit, and the words for having done that."""
    key = _read_resource_key(context["class"], context.fleet)
    limit = read_limit(context["limit"]) if context["limit"] else None

    def edit(quota: Quota) -> Quota:
        if limit is not None:
            return replace(quota, limits=dict(sorted((quota.limits | {key: limit}).items())))
        if key not in quota.limits:
            raise BadInput(f"Limit: is missing, and {owner} has none of its own on {key} to remove.")
        _confirm_removal(context, f"the limit of {quota.limits[key]:,} {key}", owner)
        return replace(quota, limits={other: value for other, value in quota.limits.items() if other != key})

    if limit is None:
        return edit, f"Removed the limit on {key} from {owner}."
    return edit, f"Set a limit of {limit:,} {key} for {owner}."


def _duration_edit(context: ConsoleContext, owner: str) -> tuple[Callable[[Quota], Quota], str]:
    """Return the edit that sets or removes the longest duration, and the words for having done that."""
    field = context.labelled("duration", "Longest duration")
    seconds = read_duration(field) if field else None

    def edit(quota: Quota) -> Quota:
        if seconds is None:
            if quota.max_duration is None:
                raise field.error(f"is missing, and {owner} has none of its own to remove.")
            _confirm_removal(context, f"the longest duration of {format_duration(quota.max_duration)}", owner)
        return replace(quota, max_duration=seconds)

    if seconds is None:
        return edit, f"Removed the longest duration from {owner}."
    return edit, f"Set a longest duration of {format_duration(seconds)} for {owner}."


def _confirm_removal(context: ConsoleContext, setting: str, owner: str) -> None:
    loss = f"You left the field empty, which removes {setting} from {owner}."
    require_confirmation(context, Question(f"Remove {setting}?", {loss: ()}, "Remove it", url("quotas")))


def _read_resource_key(field: Field, fleet: Fleet) -> str:
    """Read `CLASS` or `CLASS:TYPE`. If a type or a product was typed alone, say with which class it goes."""
    text = field.text()
    class_text, unit_name = parse_resource_key(text)
    with suppress(BadInput):
        return format_resource_key((read_class(Field(class_text, field.source)), unit_name))
    meant = [
        format_resource_key((resource_class, name))
        for resource_class, names in offered_unit_names(fleet.hosts).items()
        for name in names
        if text.lower() in name.lower()
    ]
    advice = f"Did you mean {min(meant, key=lambda key: (len(key), key))}?" if meant else None
    advice = advice or suggestion(class_text.upper(), standard_classes()).strip()
    advice = advice or "Write one such as PGPU or CUSTOM_FAN, or with a type, such as VGPU:1g.10gb."
    raise field.error(f"{quoted(class_text)} is not a class. {advice}")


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
    ConsoleRoute("POST", url("quotas"), change_quota, ADMINS, form_page=list_quotas),
    ConsoleRoute("GET", url("queue"), list_queue),
)
