"""This page imports a fabric: an admin pastes or uploads a file, sees its diff, and applies that."""

from starlette.responses import Response

from slotwise.console.actions import done
from slotwise.console.request_context import ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute, PageContent
from slotwise.console.urls import url
from slotwise.formats.fabric_files.layouts import read_layout
from slotwise.formats.fabrics import read_levels
from slotwise.formats.form_values import read_form_value
from slotwise.ledger.fabrics import import_layout
from slotwise.model.errors import BadInput, Refused, SlotwiseError
from slotwise.model.fabric_imports import FabricDiff, FabricFile
from slotwise.server.http.roles import ADMINS
from slotwise.views.fabric_diffs import diff_layout

_URL = url("fabric/import")


async def show_form(context: ConsoleContext) -> PageContent:
    return _page(context)


async def diff_or_apply(context: ConsoleContext) -> PageContent | Response:
    """Show the file's diff. If the form has the digest of a diff that was shown, apply that instead."""
    try:
        levels = read_form_value(read_levels, context.words_of("levels"), "The levels")
        file = FabricFile(context.fields.get("text", ""), levels)
        layout = await context.ledger.run_in_worker(lambda: read_layout(file), brief=True)
        digest = context["digest"].optional_text()
    except BadInput as error:
        return _page(context, problem=error)
    problem = None
    if digest:
        try:
            await context.ledger.change(lambda fleet: import_layout(fleet, layout, digest))
            new_levels = ", ".join(context.fleet.hosts.levels) or "none"
            return done(
                context, f"Applied. The levels are: {new_levels}. No claim has moved.", "fabric/import"
            )
        except (BadInput, Refused) as error:
            problem = error
    return _page(context, await context.compute(lambda fleet: diff_layout(fleet.hosts, layout)), problem)


def _page(
    context: ConsoleContext, diff: FabricDiff | None = None, problem: SlotwiseError | None = None
) -> PageContent:
    context.refusal = problem.detail if problem else None
    values = {"typed": context.fields, "diff": diff}
    return PageContent("fabric_import", values, problem.status if problem else 200)


ROUTES = (ConsoleRoute("GET", _URL, show_form, ADMINS), ConsoleRoute("POST", _URL, diff_or_apply, ADMINS))
