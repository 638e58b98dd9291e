"""What all the methods of `Client` share: the connection, paging, and the spelling of arguments."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from os import PathLike
from typing import Any, Self, TypeVar
from urllib.parse import quote

from slotwise.client.transport import Transport
from slotwise.formats.fields import Field
from slotwise.formats.names import read_name
from slotwise.model import limits
from slotwise.model.answers import Page

T = TypeVar("T")

Document = Mapping[str, Any]
"""A mapping with the shape of a request file or of a host's report."""

Time = datetime | str
"""A time with its zone, or text as the API takes it, such as `+2h`."""


class BaseClient:
    """A connection to the servers of one ledger, on behalf of one project."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        project: str | None = None,
        timeout: float = 60,
        ca_file: str | PathLike[str] | None = None,
    ) -> None:
        self._transport = Transport(url, token, timeout, ca_file)
        self._timeout = timeout
        self.url = self._transport.url
        self.project = project

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def _iterate_pages(self, page_type: type[Page[T]], path: str, query: dict[str, Any]) -> Iterator[T]:
        """Yield every item of a list, and fetch each page when it is needed."""
        after = None
        while True:
            page = self._transport.call(page_type, "GET", path, limit=limits.PAGE, after=after, **query)
            yield from page.items
            if page.next is None:
                return
            after = page.next


def item_path(collection: str, name: object) -> str:
    """Check a name, and return the URL path of the claim, token, quota or profile that has it."""
    return f"/v1/{collection}/{_escape_segment(read_name(Field(name, 'the name')))}"


def host_path(name: object) -> str:
    """Return a host's URL path. Any text will do as the name, since Placement's trees are hosts too."""
    return f"/v1/hosts/{_escape_segment(Field(name, 'the name').text())}"


def as_list(values: Any) -> list[Any]:
    """Return an argument as a list. As in files, a lone value is a list of one."""
    if isinstance(values, Iterable) and not isinstance(values, str | Mapping):
        return list(values)
    return [values]


def as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(as_list(values))


def as_time_text(time: Time) -> str:
    return time.isoformat() if isinstance(time, datetime) else time


def _escape_segment(text: str) -> str:
    # Dots are escaped too, or else the name ".." would lead to the parent path.
    return quote(text, safe="").replace(".", "%2E")
