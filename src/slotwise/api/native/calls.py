"""What a handler is given, and how a route describes itself."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from starlette.requests import Request

from slotwise.api.bodies import read_body
from slotwise.control.ledger import Ledger
from slotwise.documents.fields import Field
from slotwise.documents.names import read_name
from slotwise.documents.syntax import parse_json
from slotwise.model import limits
from slotwise.model.claims import DEFAULT_PROJECT

T = TypeVar("T")

_READ_IN_A_THREAD_BYTES = 64 * 1024


class Call:
    def __init__(self, http: Request, ledger: Ledger, known_query: dict[str, str]) -> None:
        self.http, self.ledger = http, ledger
        given: dict[str, list[str]] = {}
        for key, value in http.query_params.multi_items():
            given.setdefault(key, []).append(value)
        self.query = Field({key: own[0] if len(own) == 1 else own for key, own in given.items()}, "the query")
        self.query.only(*known_query)

    @property
    def name(self) -> str:
        return read_name(Field(self.http.path_params["name"], "the path"))

    @property
    def host(self) -> str:
        """Any text, because a tree made through Placement is a host too."""
        return Field(self.http.path_params["name"], "the path").text()

    @property
    def project(self) -> str:
        return read_name(self.query["project"]) if self.query["project"] else DEFAULT_PROJECT

    async def body(self, read: Callable[[Field], T]) -> T:
        data = await read_body(self.http, limits.BODY_BYTES)

        def parse() -> T:
            return read(Field(parse_json(data, "the body"), "the body"))

        return parse() if len(data) < _READ_IN_A_THREAD_BYTES else await asyncio.to_thread(parse)


class Reply(NamedTuple):
    status: int
    document: object = None
    etag: str | None = None


class Route(NamedTuple):
    """The handler's docstring, and the rest of this, make the OpenAPI document."""

    method: str
    path: str
    handler: Callable[[Call], Awaitable[Reply]]
    statuses: dict[int, str]
    body: object = None
    reply: object = None
    query: dict[str, str] = {}
    headers: dict[str, str] = {}
