"""Every request, whichever API it is for, gets an id, is counted in the metrics, and may be logged."""

import random
import re
import time
from collections.abc import Awaitable, Callable

import structlog
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from slotwise.model.access import Token
from slotwise.server.disconnects import always_present, caller_presence
from slotwise.server.fair_queue import current_party
from slotwise.server.idempotency import idempotency_key
from slotwise.server.log_fields import add_log_field, log_fields
from slotwise.server.metrics import Metrics
from slotwise.server.write_path import current_actor

_VALID_REQUEST_ID = re.compile(rb"[A-Za-z0-9._:-]{1,100}")
_METHODS = ("GET", "HEAD", "PUT", "POST", "PATCH", "DELETE", "OPTIONS")
_UNLOGGED_ROUTES = (
    "/v1/hosts/{name}/progress",
    "/v1/capacity",
    "/v1/plan",
    "/v1/fixes",
    "/v1/claims/{name}/renewal",
)

_log = structlog.get_logger()


def new_request_id() -> str:
    """Return req- and a random UUID. It is no secret, so the kernel need not be asked for randomness."""
    digits = f"{random.getrandbits(120):030x}"
    return f"req-{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-a{digits[15:18]}-{digits[18:]}"


def act_as(name: str, project: str | None = None) -> None:
    """Record who acts for the rest of this request, in the log and in events.

    In the server's fair queues, the request uses the project's turns, or else those of this name.
    """
    current_party.set(project or f"({name})")
    current_actor.set(name)
    add_log_field("actor", name)


def act_for(caller: Token, project: str | None, host: str | None = None) -> None:
    """Act as a token, and decide whose turns in the fair queues the request uses.

    Only an admin uses the turns of a project that it names, or a reader could take those of all. Agents may
    share a token, so each uses the turns of its host.
    """
    if caller.role == "agent":
        act_as(caller.name, f"(host {host})")
    else:
        act_as(caller.name, project if caller.role == "admin" else caller.project)


def traced(respond: Callable[[Scope, Receive], Awaitable[Response]], metrics: Metrics) -> ASGIApp:
    """Return an ASGI application that sends, and traces, what `respond` answers.

    That finds `request_id` in the scope, and may leave `route_name` and a `refusal`'s code there.
    """

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        started_at, status = time.perf_counter(), 500
        given_id = dict(reversed(scope["headers"])).get(b"x-request-id")
        scope["request_id"] = request_id = (
            given_id.decode() if given_id and _VALID_REQUEST_ID.fullmatch(given_id) else new_request_id()
        )
        # A pipelined request inherits the context of the one before it, so each of these is always set.
        caller_presence.set(scope.get("presence", always_present))
        idempotency_key.set(None)
        log_fields.set({"request_id": request_id})
        try:
            response = await respond(scope, receive)
            response.raw_headers.append((b"x-request-id", request_id.encode()))
            status = response.status_code
            await response(scope, receive, send)
        except Exception:  # Uvicorn answers 500, or closes the connection if the reply has begun.
            _log.exception("a request failed")
        seconds = time.perf_counter() - started_at
        route, refusal = scope.get("route_name", "other"), scope.get("refusal")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        is_long_poll = b"wait=" in scope["query_string"]
        metrics.count_request(method, route, status, refusal, None if is_long_poll else seconds)
        is_routine = method in ("GET", "HEAD") or route in _UNLOGGED_ROUTES
        if not is_routine or status in (401, 403, 408) or status >= 500:
            if refusal:
                add_log_field("code", refusal)
            path = ascii(scope["path"][:300])[1:-1]
            _log.info("request", method=method, path=path, status=status, ms=round(seconds * 10_000) / 10)

    return serve
