"""A handler of the console reads its request, its session and its form through a `ConsoleContext`."""

from collections.abc import Callable
from typing import TypeVar
from urllib.parse import parse_qsl

from starlette.types import Receive, Scope

from slotwise.console.search import Search
from slotwise.console.sessions import ConsoleSession, Sessions
from slotwise.formats.fields import Field
from slotwise.formats.names import read_name
from slotwise.model import limits
from slotwise.model.claims import DEFAULT_PROJECT
from slotwise.model.errors import Forbidden
from slotwise.server.http.request_context import TokenContext
from slotwise.server.services import Services
from slotwise.state.fleet import Fleet

T = TypeVar("T")

ROWS = 50  # A page of a list shows this many.
_FORM_BYTES = 2**20


class ConsoleContext(TokenContext):
    """A request to the console.

    `fields` has the query's parameters, to which the application adds the form of a POST. `context["name"]`
    reads one of them. `session` and the ledger's `revision` are None until `load_session` finds them.
    `refusal` says why a form was refused, while its page is shown again.
    """

    def __init__(self, scope: Scope, receive: Receive, services: Services, sessions: Sessions) -> None:
        super().__init__(scope, receive, services)
        self.sessions = sessions
        self.fields = dict(self.query_params)
        self.session: ConsoleSession | None = None
        self.revision: int | None = None
        self.refusal: str | None = None

    def __getitem__(self, key: str) -> Field:
        return self.labelled(key, key.capitalize())

    def labelled(self, key: str, label: str) -> Field:
        """Return a field whose errors call it what the form does."""
        return Field(self.fields.get(key, "").strip() or None, label)

    def words_of(self, key: str) -> list[str]:
        """Return the items of a field that lists them, with commas or spaces between them."""
        return self.fields.get(key, "").replace(",", " ").split()

    @property
    def project(self) -> str:
        project = read_name(self["project"]) if self["project"] else self.caller.project or DEFAULT_PROJECT
        if not self.may_see(project):
            raise Forbidden(f"Token {self.caller.name!r} is for project {self.caller.project!r} alone.")
        return project

    @property
    def first_row(self) -> int:
        """The index in a list at which the requested page starts."""
        return (self["page"].integer(1, limits.AMOUNT, default=1) - 1) * ROWS

    @property
    def search(self) -> Search:
        return Search(self.fields.get("q", ""))

    @property
    def cookie_name(self) -> str:
        """The session cookie's name. It has the port in it, since browsers share cookies among ports."""
        port = self.http.headers.get("host", "").rpartition(":")[2]
        return f"slotwise-{port if port.isascii() and port.isdecimal() else 'session'}"

    @property
    def cookie(self) -> str:
        return self.http.cookies.get(self.cookie_name, "")

    async def load_session(self) -> ConsoleSession | None:
        """Check the session cookie, and return its session if that is still open."""
        if self.cookie:
            await self.ledger.catch_up()
            self.revision = self.ledger.version.revision
            self.session = self.sessions.session_of(self.cookie)
        return self.session

    async def read_form(self) -> dict[str, str]:
        """Read a form, and refuse it if another site sent it."""
        if not self._is_same_origin():
            raise Forbidden("That form was sent from another site.")
        body = await self.read_body(_FORM_BYTES)
        return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))

    async def read_session_form(self) -> dict[str, str]:
        """Read a form, and refuse it unless it comes from a page of this same session."""
        form = await self.read_form()
        if not self.sessions.is_valid_csrf_token(self.cookie, form.pop("csrf", "")):
            raise Forbidden(
                "That form is from an earlier sign-in. Go back, reload the page, and do it again."
            )
        return form

    async def compute(self, function: Callable[[Fleet], T]) -> T:
        """Run a function off the event loop, on a snapshot of the fleet."""
        snapshot = self.fleet.planning_snapshot()
        return await self.ledger.search(lambda _: function(snapshot), brief=True)

    def _is_same_origin(self) -> bool:
        headers = self.http.headers
        if site := headers.get("sec-fetch-site"):
            return site == "same-origin"
        origin = headers.get("origin")
        return not origin or origin.partition("://")[2] == headers.get("host")
