"""The Placement API's application checks a request in Placement's order, which decides which error wins."""

import html
from http import HTTPStatus

from starlette.responses import Response
from starlette.types import Receive, Scope
from webob.acceptparse import create_accept_header

from slotwise.model.errors import OverQuota, SlotwiseError
from slotwise.model.placement import PlacementError
from slotwise.openstack.application import OpenStackApi
from slotwise.openstack.auth.settings import Credentials
from slotwise.openstack.placement.api.microversions import (
    LATEST,
    OLDEST,
    VERSION_HEADER,
    Since,
    requested_version,
)
from slotwise.openstack.placement.api.request_context import PlacementContext
from slotwise.openstack.placement.api.routes import ROUTES, PlacementRoute
from slotwise.server.http.replies import JsonResponse, Reply
from slotwise.server.http.routing import NoSuchRoute, Router
from slotwise.server.http.tracing import act_as

_JSON = "application/json"
_ROUTER = Router(ROUTES, metric_prefix="/placement")


class PlacementApi(OpenStackApi[PlacementContext]):
    def new_context(self, scope: Scope, receive: Receive) -> PlacementContext:
        return PlacementContext(scope, receive, self._ledger, self._settings, self._prefix)

    async def dispatch(self, context: PlacementContext) -> Response:
        try:
            reply = await self._check_and_handle(context)
        except PlacementError as error:
            return _placement_error_response(context, error)
        if reply.document is not None:
            context.response_headers |= context.cache_headers()
        return JsonResponse(reply, context.response_headers)

    def error_response(self, context: PlacementContext, error: SlotwiseError) -> Response:
        if isinstance(error, OverQuota):
            return _placement_error_response(context, PlacementError(error.status, error.detail, error.code))
        return _placement_error_response(context, PlacementError(error.status, error.detail))

    async def _check_and_handle(self, context: PlacementContext) -> Reply:
        path = context.path.removeprefix(self._prefix) or "/"
        credentials = {} if path == "/" else await self._settings.gate.identify(context.headers)
        if credentials is None:
            raise PlacementError(401, "The token in X-Auth-Token is missing or wrong.")
        context.version = requested_version(context.headers)
        context.response_headers = {VERSION_HEADER: f"placement 1.{context.version}", "vary": VERSION_HEADER}
        context.body = await context.read_body()
        if context.body and not context.headers.get("content-type"):
            raise PlacementError(400, "content-type header required with a body.")
        route = _find_route(context, path)
        _check_media_types(context, route)
        _check_policy(context, route, credentials)
        act_as(str(credentials.get("user_id") or "placement"))
        if route.action:
            await self._ledger.catch_up()
        return await route.handler(context)


def _find_route(context: PlacementContext, path: str) -> PlacementRoute:
    try:
        return _ROUTER.resolve(context, path, lambda route: context.version >= route.since)
    except NoSuchRoute as error:
        method = context.method
        is_hidden_at_this_version = any(
            route.pattern == error.pattern and route.method == method and route.status_before == 404
            for route in ROUTES
        )
        if is_hidden_at_this_version or not error.is_wrong_method:
            detail = "The resource could not be found. Check the path and the microversion."
            raise PlacementError(404, detail) from None
        context.response_headers["allow"] = ", ".join(
            name for name in error.allowed_methods if name != method
        )
        raise PlacementError(405, f"The method {method} is not allowed for this resource.") from None


def _check_media_types(context: PlacementContext, route: PlacementRoute) -> None:
    if route.takes_body:
        media_type = context.headers.get("content-type", "").partition(";")[0].strip()
        if media_type != _JSON:
            raise PlacementError(415, f"The media type {media_type or None} is not supported, use {_JSON}")
    if route.method == "GET" and route.action and not _preferred_media_type(context, _JSON):
        raise PlacementError(406, f"Only {_JSON} is provided")


def _check_policy(context: PlacementContext, route: PlacementRoute, credentials: Credentials) -> None:
    if not route.action:
        return
    target = {"project_id": credentials.get("project_id"), "user_id": credentials.get("user_id")}
    if route.action == "usages":
        target = {"project_id": context.query_params.get("project_id")}
    rule = f"placement:{route.action}"
    if not context.settings.gate.permits(credentials, rule, target):
        raise PlacementError(403, f"Policy does not allow {rule} to be performed.")


def _preferred_media_type(context: PlacementContext, *offers: str) -> str | None:
    """Return the offer that the Accept header likes best, or None if it accepts none of them."""
    if (accept := context.headers.get("accept", "")) in ("", "*/*", _JSON):
        return _JSON
    return next((offer for offer, _ in create_accept_header(accept).acceptable_offers(offers)), None)


def _placement_error_response(context: PlacementContext, error: PlacementError) -> Response:
    """Write an error as JSON, HTML or plain text, whichever the caller accepts."""
    context.note_refusal(error.code)
    title, headers = HTTPStatus(error.status).phrase, context.error_headers(error.status)
    media_type = _preferred_media_type(context, "text/html", _JSON)
    if media_type != _JSON:
        text = f"{error.status} {title}\n\n{error.detail}\n"
        body = f"<pre>{html.escape(text)}</pre>" if media_type else text
        return Response(body, error.status, headers, media_type or "text/plain")
    entry: dict[str, object] = {"status": error.status, "title": title, "detail": error.detail}
    if context.version >= Since.ERROR_CODES:
        entry["code"] = error.code
    if error.status == 406 and VERSION_HEADER not in headers:  # The microversion is what was refused.
        entry |= {"max_version": LATEST, "min_version": OLDEST}
    entry["request_id"] = context.request_id
    return JsonResponse(Reply(error.status, {"errors": [entry]}), headers)
