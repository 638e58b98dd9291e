"""A route of the console declares who may call it, and its handler returns a page or a redirect."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from starlette.responses import RedirectResponse, Response

from slotwise.console.request_context import ConsoleContext
from slotwise.model.access import Role
from slotwise.server.http.roles import VIEWERS
from slotwise.server.http.routing import Route

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class PageContent(NamedTuple):
    """The name of a template, and the values to render it with."""

    template: str
    values: Mapping[str, object]
    status: int = 200


@dataclass(frozen=True)
class ConsoleRoute(Route[ConsoleContext, PageContent | Response]):
    """A page of the console, or the target of a form.

    If a form is refused, its `form_page` is shown again, with the reason and with all that was typed.
    """

    roles: tuple[Role, ...] = VIEWERS
    form_page: Callable[[ConsoleContext], Awaitable[PageContent]] | None = None


def redirect(target_url: str) -> Response:
    return RedirectResponse(target_url, 303, SECURITY_HEADERS)
