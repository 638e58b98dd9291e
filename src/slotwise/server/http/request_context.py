"""A request context is what a route's handler is given. Each API extends one of the two here."""

import hashlib
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.types import Receive, Scope

from slotwise.model import limits
from slotwise.model.access import Token
from slotwise.model.errors import BadInput, TooLarge
from slotwise.server.services import Services
from slotwise.server.write_path import Ledger
from slotwise.state.fleet import Fleet

_EMPTY_QUERY = QueryParams()


class RequestContext:
    """One HTTP request, with the ledger that it is about.

    The router fills in `path_params`. `response_headers` go out with the reply, even if that is an error.
    """

    def __init__(self, scope: Scope, receive: Receive, ledger: Ledger) -> None:
        self.scope, self._receive, self.ledger = scope, receive, ledger
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.query_params = QueryParams(scope["query_string"]) if scope["query_string"] else _EMPTY_QUERY
        self._first_headers: dict[bytes, bytes] = dict(reversed(scope["headers"]))
        self.path_params: dict[str, str] = {}
        self.response_headers: dict[str, str] = {}
        self._fingerprint: hashlib.blake2b | None = None

    @property
    def fleet(self) -> Fleet:
        return self.ledger.fleet

    @cached_property
    def http(self) -> Request:
        """Starlette's view of the request, for its URL, its cookies and the like. Most requests need none."""
        return Request(self.scope, self._receive)

    def header(self, name: str) -> str | None:
        """Return the first value of the header with this name, in any case."""
        value = self._first_headers.get(name.lower().encode())
        return None if value is None else value.decode("latin-1")

    def start_fingerprint(self) -> Callable[[], str]:
        """Return a function that gives a hash of this request, to tell it from others.

        Call this before `read_body`. The hash covers as much of the body as has been read so far.
        """
        head = (self.method, self.path, self.scope["query_string"], self.header("if-match"))
        self._fingerprint = hashlib.blake2b(ascii(head).encode(), digest_size=16)
        return self._fingerprint.hexdigest

    async def read_body(self, limit_bytes: int = limits.BODY_BYTES) -> bytes:
        """Read the whole body, and refuse it as soon as it passes the limit."""
        body = bytearray()
        while (message := await self._receive())["type"] == "http.request":
            chunk = message.get("body", b"")
            body += chunk
            if self._fingerprint:
                self._fingerprint.update(chunk)
            if len(body) > limit_bytes:
                raise TooLarge(f"The body is over {limit_bytes >> 20} MiB. Send less.")
            if not message.get("more_body"):
                return bytes(body)
        raise BadInput("The body ended early. Send it again.")

    def note_route(self, metric_label: str) -> None:
        """Tell `tracing` under which route to count this request."""
        self.scope["route_name"] = metric_label

    def note_refusal(self, code: str) -> None:
        """Tell `tracing` why this request was refused."""
        self.scope["refusal"] = code


class TokenContext(RequestContext):
    """A request whose caller is known by one of Slotwise's own tokens.

    The application sets `caller` before it calls the handler of any route that is not public.
    """

    caller: Token

    def __init__(self, scope: Scope, receive: Receive, services: Services) -> None:
        super().__init__(scope, receive, services.ledger)
        self.services = services

    def may_see(self, project: str) -> bool:
        return self.caller.project in (None, project)


ContextT = TypeVar("ContextT", bound=RequestContext)
