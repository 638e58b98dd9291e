"""A handler of the native API reads its request through a `NativeContext`."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import TypeVar

from slotwise.formats.fields import Field
from slotwise.formats.names import read_name
from slotwise.formats.requests import read_request
from slotwise.formats.syntax import parse_json
from slotwise.ledger.allowances import require_member_may_ask
from slotwise.ledger.quotas_and_profiles import resolve_request
from slotwise.model import limits
from slotwise.model.claims import DEFAULT_PROJECT
from slotwise.model.errors import Forbidden
from slotwise.model.requests import Request
from slotwise.server.http.request_context import TokenContext
from slotwise.state.fleet import Fleet
from slotwise.state.quotas import effective_quota

T = TypeVar("T")

_PARSE_IN_A_THREAD_BYTES = 64 * 1024
_CACHED_BYTES = 2048
_NO_QUERY = Field({}, "the query")


def _read_json(body: bytes, read: Callable[[Field], T]) -> T:
    return read(Field(parse_json(body, "the body"), "the body"))


@lru_cache(512)
def _parse_request(body: bytes) -> Request:
    return _read_json(body, read_request)


class NativeContext(TokenContext):
    """A request to the native API. The application calls `parse_query` before the handler runs."""

    query: Field

    def parse_query(self, allowed_parameters: Iterable[str]) -> None:
        """Set `query`, in which a repeated parameter is a list. An unknown parameter is refused."""
        if not self.scope["query_string"]:
            self.query = _NO_QUERY
            return
        values_by_key: dict[str, list[str]] = {}
        for key, value in self.query_params.multi_items():
            values_by_key.setdefault(key, []).append(value)
        document = {key: values[0] if len(values) == 1 else values for key, values in values_by_key.items()}
        self.query = Field(document, "the query").allow_only_keys(*allowed_parameters)

    async def parse_body(self, read: Callable[[Field], T]) -> T:
        """Parse the body as JSON, and return what `read` makes of it."""
        return await self.parse(await self.read_body(), read)

    async def parse_request(self) -> Request:
        """Parse the body as a request for devices. Clients repeat a few, so small ones are parsed once."""
        body = await self.read_body()
        return _parse_request(body) if len(body) <= _CACHED_BYTES else await self.parse(body, read_request)

    async def parse(self, body: bytes, read: Callable[[Field], T]) -> T:
        """Parse a body that has been read already."""
        if len(body) < _PARSE_IN_A_THREAD_BYTES:
            return _read_json(body, read)
        return await self.ledger.run_in_worker(partial(_read_json, body, read), brief=True)

    @property
    def name(self) -> str:
        """The name in the path, of a claim, a project, a profile or a token."""
        return read_name(Field(self.path_params["name"], "the path"))

    @property
    def host_name(self) -> str:
        """The name in the path. It may be any text, because a tree made through Placement is a host too."""
        return Field(self.path_params["name"], "the path").text()

    @property
    def project(self) -> str:
        if project := self.query["project"]:
            return read_name(project)
        return self.caller.project or DEFAULT_PROJECT

    @property
    def wait_seconds(self) -> int:
        return self.query["wait"].integer(0, limits.WAIT_SECONDS, default=0)

    @property
    def if_match(self) -> str | None:
        """The ETag or uuid that the claim must have. A proxy that compresses may have marked it as weak."""
        header = self.header("if-match")
        etag = ("*" if header is None else header).strip().removeprefix("W/").strip('"').lower()
        return None if etag == "*" else etag

    def resolve_request(self, fleet: Fleet, request: Request) -> Request:
        """Fill in the request's profile or reservation, and refuse what a member may not ask for."""
        request = resolve_request(fleet, self.project, request)
        if self.caller.role != "member":
            return request
        require_member_may_ask(fleet, self.project, request)
        highest_priority = effective_quota(fleet, self.project).priority
        if request.priority > highest_priority:
            raise Forbidden(
                f"Project {self.project!r} may ask for a priority up to {highest_priority}. "
                "Its quota sets that."
            )
        return request
