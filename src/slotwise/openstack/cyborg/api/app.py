"""The accelerator API's application checks tokens and policy, and reports errors as Cyborg does."""

import json

from starlette.responses import Response
from starlette.types import Receive, Scope

from slotwise.formats.fields import Field
from slotwise.model.errors import BadInput, Forbidden, NotFound, SlotwiseError, Unauthorized
from slotwise.openstack.application import OpenStackApi
from slotwise.openstack.auth.settings import Credentials, OpenStackSettings
from slotwise.openstack.cyborg.api.microversions import LATEST, OLDEST, requested_version
from slotwise.openstack.cyborg.api.request_context import CyborgContext, Document
from slotwise.openstack.cyborg.api.routes import ALL_PROJECTS, ROUTES, UNSERVED, CyborgRoute
from slotwise.openstack.cyborg.commands.requests import AcceleratorCaller
from slotwise.server.http.replies import JsonResponse, Reply
from slotwise.server.http.routing import NoSuchRoute, Router
from slotwise.server.http.tracing import act_as
from slotwise.server.write_path import Ledger

_VERSION_HEADERS = {
    "vary": "OpenStack-API-Version",
    "openstack-api-minimum-version": OLDEST,
    "openstack-api-maximum-version": LATEST,
}


class _MethodNotAllowed(SlotwiseError):
    code, status = "method_not_allowed", 405


class CyborgApi(OpenStackApi[CyborgContext]):
    """The accelerator API. As in Cyborg, a path may leave out /v2."""

    def __init__(self, ledger: Ledger, settings: OpenStackSettings, prefix: str) -> None:
        super().__init__(ledger, settings, prefix)
        self._router = Router(ROUTES, metric_prefix=f"{prefix}/v2", unserved_patterns=UNSERVED)

    def new_context(self, scope: Scope, receive: Receive) -> CyborgContext:
        return CyborgContext(scope, receive, self._ledger, self._settings, self._prefix)

    async def dispatch(self, context: CyborgContext) -> Response:
        context.response_headers |= _VERSION_HEADERS
        context.version = requested_version(context.http.headers)
        context.response_headers["openstack-api-version"] = f"accelerator 2.{context.version}"
        path = context.path.removeprefix(self._prefix).rstrip("/")
        if path in ("", "/v2") and context.method == "GET":
            context.note_route(self._prefix + path)
            reply = Reply(200, _version_document(context.root_url, is_api_root=not path))
        else:
            reply = await self._check_and_handle(context, path.removeprefix("/v2"))
        return JsonResponse(reply, context.response_headers)

    def error_response(self, context: CyborgContext, error: SlotwiseError) -> Response:
        side = "Client" if error.status < 500 else "Server"
        fault = {"faultcode": side, "faultstring": error.detail, "debuginfo": None}
        # Cyborg's errors are JSON within JSON.
        reply = Reply(error.status, {"error_message": json.dumps(fault)})
        return JsonResponse(reply, context.error_headers(error.status))

    async def _check_and_handle(self, context: CyborgContext, path: str) -> Reply:
        gate, headers = self._settings.gate, context.http.headers
        is_service = await gate.is_service(headers)
        if (credentials := await gate.identify(headers, or_expired=is_service)) is None:
            raise Unauthorized("The token in X-Auth-Token is missing or wrong.")
        route = self._find_route(context, path)
        context.caller = self._authorize(route, credentials, is_service=is_service)
        query = Field({name: text for name, text in context.query_params.items() if text}, "query")
        if query.value and not route.parameters:
            raise BadInput("This route takes no parameters. Leave them out.")
        context.body = await context.read_body(route.max_body_bytes)
        await self._ledger.catch_up()
        context.query = query.allow_only_keys(*route.parameters)
        return await route.handler(context)

    def _find_route(self, context: CyborgContext, path: str) -> CyborgRoute:
        try:
            return self._router.resolve(context, path)
        except NoSuchRoute as error:
            if not error.is_wrong_method:
                raise NotFound("There is no such route. Check the path.") from None
            context.response_headers["allow"] = ", ".join(error.allowed_methods)
            usual_advice = f"The method is not allowed here. Use {' or '.join(error.allowed_methods)}."
            raise _MethodNotAllowed(UNSERVED.get(error.pattern or "", usual_advice)) from None

    def _authorize(
        self, route: CyborgRoute, credentials: Credentials, *, is_service: bool
    ) -> AcceleratorCaller:
        """Check the route's policy rule, and return who is calling."""
        gate, rule = self._settings.gate, f"cyborg:{route.action}"
        target = {name: credentials.get(name) for name in ("project_id", "user_id")}
        if not gate.permits(credentials, rule, target):
            raise Forbidden(f"Policy does not allow {rule} to be performed.")
        act_as(str(credentials.get("user_id") or "accelerator"))
        project = Field(credentials.get("project_id"), "the token's project").optional_text()
        return AcceleratorCaller(project, gate.permits(credentials, ALL_PROJECTS, target), is_service)


def _version_document(root_url: str, *, is_api_root: bool) -> Document:
    """Describe version 2. At the API's root, it is given as the only entry in a list of versions."""
    version: Document = {
        "id": "v2.0",
        "status": "CURRENT",
        "min_version": OLDEST,
        "max_version": LATEST,
        "links": [{"href": f"{root_url}/v2/", "rel": "self"}],
    }
    if is_api_root:
        return {"name": "Slotwise's accelerator API", "versions": [version], "default_version": version}
    return version
