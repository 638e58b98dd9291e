"""The console's routes are its pages, and a few that support them: static files, and a poll for changes."""

from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.staticfiles import StaticFiles

from slotwise.console.pages import (
    claim_actions,
    claims,
    cluster_actions,
    clusters,
    devices,
    fabric,
    fabric_import,
    hosts,
    overview,
    quotas_and_queue,
    sign_in,
    usage,
)
from slotwise.console.request_context import ConsoleContext
from slotwise.console.route_declaration import SECURITY_HEADERS, ConsoleRoute
from slotwise.console.urls import url
from slotwise.server.http.roles import PUBLIC
from slotwise.server.http.routing import NoSuchRoute
from slotwise.server.long_polls import ANY_CHANGE

_POLL_SECONDS = 25
_STATIC_FILES = StaticFiles(directory=Path(__file__).parent / "static")


async def redirect_to_overview(_: ConsoleContext) -> Response:
    return RedirectResponse(url())


async def wait_for_change(context: ConsoleContext) -> Response:
    """Answer with the ledger's revision, once it is no longer the one that is given as `wait`.

    The page sends its CSRF token, and so learns if the browser's session is no longer the page's own.
    """
    csrf_token = context.http.headers.get("x-csrf-token", "")
    if not (
        await context.load_session() and context.sessions.is_valid_csrf_token(context.cookie, csrf_token)
    ):
        return PlainTextResponse("signed out", headers=SECURITY_HEADERS)
    ledger, seen_revision = context.ledger, context.fields.get("wait")
    await ledger.long_polls.wait_until(
        ANY_CHANGE, lambda: str(ledger.version.revision) != seen_revision, _POLL_SECONDS
    )
    return PlainTextResponse(str(ledger.version.revision), headers=SECURITY_HEADERS)


async def get_static_file(context: ConsoleContext) -> Response:
    file_path = _STATIC_FILES.get_path({"path": f"/{context.path_params['file']}"})
    try:
        return await _STATIC_FILES.get_response(file_path, context.http.scope)
    except HTTPException:
        raise NoSuchRoute from None


SIGNED_IN_ROUTES = tuple(
    route
    for module in (
        overview,
        hosts,
        fabric,
        fabric_import,
        devices,
        claims,
        claim_actions,
        clusters,
        cluster_actions,
        quotas_and_queue,
        usage,
    )
    for route in module.ROUTES
)
ROUTES = (
    *SIGNED_IN_ROUTES,
    *sign_in.ROUTES,
    ConsoleRoute("GET", "/", redirect_to_overview, PUBLIC, has_metric_label=False),
    ConsoleRoute("GET", url("changes"), wait_for_change, PUBLIC, has_metric_label=False),
    ConsoleRoute("GET", url("static/{file:path}"), get_static_file, PUBLIC, has_metric_label=False),
)
