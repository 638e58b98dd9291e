"""The console's application checks sessions and roles, and renders pages and errors as HTML."""

import secrets

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import Receive, Scope

from slotwise.console.actions import ConfirmationNeeded, digest_of
from slotwise.console.rendering import render
from slotwise.console.request_context import ConsoleContext
from slotwise.console.route_declaration import SECURITY_HEADERS, ConsoleRoute, PageContent, redirect
from slotwise.console.routes import ROUTES
from slotwise.console.sessions import Sessions
from slotwise.console.urls import ROOT, url
from slotwise.model.errors import BadInput, Forbidden, NotFound, Refused, SlotwiseError
from slotwise.server.http.application import Application
from slotwise.server.http.roles import PUBLIC
from slotwise.server.http.routing import NoSuchRoute, Router
from slotwise.server.http.tracing import act_for
from slotwise.server.idempotency import IdempotencyKey, idempotency_key
from slotwise.server.services import Services

_ROUTER = Router(ROUTES, serves_head=True)


class Console(Application[ConsoleContext]):
    def __init__(self, services: Services, sessions: Sessions) -> None:
        self._services, self._sessions = services, sessions

    def new_context(self, scope: Scope, receive: Receive) -> ConsoleContext:
        return ConsoleContext(scope, receive, self._services, self._sessions)

    async def dispatch(self, context: ConsoleContext) -> Response:
        try:
            route = _ROUTER.resolve(context, context.path)
            result = await (
                route.handler(context) if route.roles == PUBLIC else _call_signed_in(context, route)
            )
        except NoSuchRoute:
            if response := _redirect_for_trailing_slash(context.http):
                return response
            await context.load_session()  # The error page keeps the navigation of someone who is signed in.
            raise NotFound("There is no such page.") from None
        return _page_response(context, result) if isinstance(result, PageContent) else result

    def error_response(self, context: ConsoleContext, error: SlotwiseError) -> Response:
        values = {"problem": error.problem, "is_action": context.method == "POST"}
        return _page_response(context, PageContent("problem", values, error.status))


async def _call_signed_in(context: ConsoleContext, route: ConsoleRoute) -> PageContent | Response:
    if (session := await context.load_session()) is None:
        # A form's own URL has all that was typed, so signing in leads back to that.
        source_url = (
            str(context.http.url) if route.method == "GET" else context.http.headers.get("referer", "")
        )
        _, root, page = source_url.partition(f"{ROOT}/")
        return redirect(url("sign-in", next=root + page, undone="yes" if route.method == "POST" else None))
    context.caller = caller = session.caller
    if caller.role not in route.roles:
        raise Forbidden(f"This needs the role {' or '.join(route.roles)}, and yours is {caller.role}.")
    if route.method == "POST":
        fingerprint = context.start_fingerprint()
        context.fields |= await context.read_session_form()
        if "page_id" in context.fields:  # A page's forms differ by what they send.
            idempotency_key.set(
                IdempotencyKey.from_header(
                    caller.name, context.fields["page_id"] + fingerprint(), fingerprint
                )
            )
    act_for(caller, context.fields.get("project"))
    return await _call_handler(context, route)


async def _call_handler(context: ConsoleContext, route: ConsoleRoute) -> PageContent | Response:
    """Call a route's handler. Show the question that it asks, or its form's page if it refuses."""
    try:
        return await route.handler(context)
    except ConfirmationNeeded as needed:
        fields = context.fields | {"confirmed": digest_of(needed.question)}
        fields.pop("page_id", None)
        values = {
            "question": needed.question,
            "fields": fields,
            "target": f"{route.path}?{context.http.url.query}",
            "own_url": needed.question.cancel_url,
        }
        return PageContent("confirmation", values)
    except (BadInput, NotFound, Refused) as error:
        if route.form_page is None:
            raise
        context.note_refusal(error.code)
        context.refusal = error.detail
        return (await route.form_page(context))._replace(status=error.status)


def _redirect_for_trailing_slash(http: Request) -> Response | None:
    """Redirect an unknown path, such as /console, that would be known with or without a slash at its end."""
    path = http.scope["path"]
    corrected_path = path.rstrip("/") if path.endswith("/") else f"{path}/"
    if _ROUTER.has_path(path) or not _ROUTER.has_path(corrected_path):
        return None
    # It names no host, because behind a proxy the server does not know its own.
    return RedirectResponse(f"{corrected_path}?{http.url.query}".removesuffix("?"))


def _page_response(context: ConsoleContext, content: PageContent) -> Response:
    query = dict(context.query_params)
    signed_outcome = query.pop("done", None)
    frame_values = {
        "viewer": context.session.caller if context.session else None,
        "revision": context.revision,
        "csrf": context.sessions.csrf_token_for(context.cookie),
        "page_id": secrets.token_hex(16),
        "theme": context.http.cookies.get("slotwise-theme"),
        "query": query,
        "own_url": url(context.http.url.path.removeprefix(ROOT).lstrip("/"), **query),
        "outcome": signed_outcome and context.sessions.read_outcome(context.cookie, signed_outcome),
        "refusal": context.refusal,
        "refused_fields": context.fields if context.refusal else {},
    }
    html = render(content.template, {**frame_values, **content.values})
    return HTMLResponse(html, content.status, SECURITY_HEADERS)
