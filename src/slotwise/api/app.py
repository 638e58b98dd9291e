"""The native API's application checks tokens, and reports errors as problem documents."""

from starlette.responses import Response
from starlette.types import Receive, Scope

from slotwise.api.authorization import authorize
from slotwise.api.encoding import encode_document
from slotwise.api.public_routes import PUBLIC_ROUTES
from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import NativeRoute
from slotwise.api.routes import ROUTES
from slotwise.formats.fields import quoted
from slotwise.model import limits
from slotwise.model.access import ADMIN, AGENTS, BOOKMARK_HEADER, Token
from slotwise.model.errors import BadInput, SlotwiseError, Unauthorized, Unavailable
from slotwise.server.http.application import Application
from slotwise.server.http.replies import JsonResponse, Reply
from slotwise.server.http.roles import PUBLIC
from slotwise.server.http.routing import NoSuchRoute, Router
from slotwise.server.http.tracing import act_for
from slotwise.server.idempotency import IdempotencyKey, idempotency_key
from slotwise.server.services import Services

ALL_ROUTES = (*PUBLIC_ROUTES, *ROUTES)

_ROUTER = Router(ALL_ROUTES, serves_head=True)
_PROBLEM_JSON = "application/problem+json"
_ERROR_HEADERS: dict[type[SlotwiseError], dict[str, str]] = {
    Unauthorized: {"WWW-Authenticate": "Bearer"},
    Unavailable: {"Retry-After": "1"},
}


class _UnknownPath(SlotwiseError):
    code, status = "no_such_route", 404


class _WrongMethod(SlotwiseError):
    code, status = "no_such_route", 405


class NativeApi(Application[NativeContext]):
    def __init__(self, services: Services) -> None:
        self._services = services

    def new_context(self, scope: Scope, receive: Receive) -> NativeContext:
        return NativeContext(scope, receive, self._services)

    async def dispatch(self, context: NativeContext) -> Response:
        route = _find_route(context)
        reply = await (route.handler(context) if route.roles == PUBLIC else _call_with_token(context, route))
        if reply.document is not None and not isinstance(reply.document, bytes):
            reply = Reply(reply.status, await encode_document(reply.document), reply.headers)
        return JsonResponse(reply, context.response_headers)

    def error_response(self, context: NativeContext, error: SlotwiseError) -> Response:
        reply = Reply(error.status, error.problem, _ERROR_HEADERS.get(type(error), {}), _PROBLEM_JSON)
        return JsonResponse(reply, context.response_headers)


def _find_route(context: NativeContext) -> NativeRoute:
    path = context.path
    try:
        return _ROUTER.resolve(context, path)
    except NoSuchRoute as error:
        detail = f"There is no route {context.method} {quoted(path)}. See /openapi.json."
        if not error.is_wrong_method:
            raise _UnknownPath(detail) from None
        context.response_headers["Allow"] = ", ".join(error.allowed_methods)
        raise _WrongMethod(detail) from None


async def _call_with_token(context: NativeContext, route: NativeRoute) -> Reply:
    context.caller = caller = await _authorize_once_ledger_is_trusted(context, route)
    project = context.query_params.get("project") if context.scope["query_string"] else None
    act_for(caller, project, context.path_params.get("name"))
    idempotency_key.set(_read_idempotency_key(context) if route.is_write else None)
    # The other methods only write, and the writer catches up itself. So has the check of a named token.
    if route.method in ("GET", "POST") and caller in (ADMIN, AGENTS) and not route.answers_from_memory:
        await context.ledger.catch_up()
    context.parse_query(route.query)
    reply = await route.handler(context)
    if "wait" in context.query_params:  # The token may have been revoked during the wait.
        await authorize(context, route)
    return reply


async def _authorize_once_ledger_is_trusted(context: NativeContext, route: NativeRoute) -> Token:
    """Return the caller's token. An agent's call may show that the ledger has gone back, so others wait."""
    services = context.services
    if BOOKMARK_HEADER not in route.headers:
        await services.outage_check.wait()
        return await authorize(context, route)
    has_bookmark = await services.bookmarks.check(context.header(BOOKMARK_HEADER) or "")
    caller = await authorize(context, route)
    client, server = context.scope.get("client"), context.scope.get("server")
    is_nearby = not (client and server) or client[0] == server[0]
    await services.outage_check.note_agent(
        context.path_params["name"], has_bookmark=has_bookmark, is_nearby=is_nearby
    )
    return caller


def _read_idempotency_key(context: NativeContext) -> IdempotencyKey | None:
    if (header := context.header("idempotency-key")) is None:
        return None
    key = header.strip().strip('"')
    if not 0 < len(key) <= limits.IDEMPOTENCY_KEY:
        raise BadInput(f"Idempotency-Key: must have 1 to {limits.IDEMPOTENCY_KEY} characters. Send a UUID.")
    return IdempotencyKey.from_header(context.caller.name, key, context.start_fingerprint())
