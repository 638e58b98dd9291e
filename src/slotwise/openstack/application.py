"""The Placement and Cyborg APIs share OpenStack's conventions: CORS, request ids and error headers."""

from functools import cached_property
from typing import TypeVar

from starlette.responses import Response
from starlette.types import Receive, Scope

from slotwise.openstack.auth.settings import OpenStackSettings
from slotwise.server.http.application import Application
from slotwise.server.http.request_context import RequestContext
from slotwise.server.http.tracing import new_request_id
from slotwise.server.log_fields import add_log_field
from slotwise.server.write_path import Ledger


class OpenStackContext(RequestContext):
    """A request to one of the OpenStack APIs, which is served at the path `prefix`.

    The application sets `version`, which is the microversion's minor number, and `body`.
    """

    def __init__(
        self, scope: Scope, receive: Receive, ledger: Ledger, settings: OpenStackSettings, prefix: str
    ) -> None:
        super().__init__(scope, receive, ledger)
        self.settings, self.prefix = settings, prefix
        self.version, self.body = 0, b""
        self.request_id: str = scope.get("request_id", "")
        # The log and the reply have one id, unless the caller chose one that is not in OpenStack's form.
        if not self.request_id.startswith("req-"):
            self.request_id = new_request_id()
            add_log_field("openstack_request_id", self.request_id)

    @cached_property
    def root_url(self) -> str:
        """The API's URL, as the client knows it."""
        return "".join(self.settings.address(self.http, self.prefix))

    def error_headers(self, status: int) -> dict[str, str]:
        if status == 401 and self.settings.challenge:
            return self.response_headers | {"www-authenticate": self.settings.challenge}
        if status == 503:
            return self.response_headers | {"retry-after": "1"}
        return self.response_headers


OpenStackContextT = TypeVar("OpenStackContextT", bound=OpenStackContext)


class OpenStackApi(Application[OpenStackContextT]):
    """An API that is served at the path `prefix`, which is empty if the API has a port to itself."""

    def __init__(self, ledger: Ledger, settings: OpenStackSettings, prefix: str) -> None:
        self._ledger, self._settings, self._prefix = ledger, settings, prefix

    async def respond(self, context: OpenStackContextT) -> Response:
        cors = self._settings.cors
        if cors and context.method == "OPTIONS":
            response = Response(headers=cors.preflight(context.http.headers))
        else:
            response = await super().respond(context)
            if cors and (cors_headers := cors.headers(context.http.headers)):
                response.headers.update(cors_headers)
                response.headers.add_vary_header("Origin")
        response.raw_headers.append((b"x-openstack-request-id", context.request_id.encode()))
        return response
