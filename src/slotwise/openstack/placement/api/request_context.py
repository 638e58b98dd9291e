"""A handler of the Placement API reads its request through a `PlacementContext`."""

import json
from collections.abc import Callable
from email.utils import formatdate
from functools import cached_property
from typing import Any

from starlette.types import Receive, Scope

from slotwise.formats.fields import UNSTORABLE
from slotwise.model.placement import PlacementError
from slotwise.model.records.registry import Change
from slotwise.openstack.application import OpenStackContext
from slotwise.openstack.auth.settings import OpenStackSettings
from slotwise.openstack.placement.api import schemas
from slotwise.openstack.placement.api.microversions import Since
from slotwise.server.http.replies import Reply
from slotwise.server.write_path import Ledger
from slotwise.state.fleet import Fleet


class PlacementContext(OpenStackContext):
    """A request to the Placement API. `headers` has the first value of each header, by lower-case name."""

    def __init__(
        self, scope: Scope, receive: Receive, ledger: Ledger, settings: OpenStackSettings, prefix: str
    ) -> None:
        super().__init__(scope, receive, ledger, settings, prefix)
        # A dictionary is faster than Starlette's headers, which are searched afresh for each name.
        self.headers: dict[str, str] = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in reversed(scope["headers"])
        }

    @cached_property
    def link_prefix(self) -> str:
        """The path at which the client sees the API. The links in a reply start with it."""
        return self.settings.address(self.http, self.prefix)[1] if self.settings.trust_proxy else self.prefix

    def location_header(self, path: str) -> dict[str, str]:
        return {"location": self.root_url + path}

    def cache_headers(self) -> dict[str, str]:
        """Return the headers that every reply with a document gets, and a few without one."""
        if self.version < Since.CACHE_HEADERS:
            return {}
        return {"cache-control": "no-cache", "last-modified": formatdate(usegmt=True)}

    def parse_body(self, schema_of: schemas.SchemaOf) -> Any:
        """Parse the body as JSON, and check it against the schema for the request's microversion."""
        try:
            document = _decode_json(self.body.decode(json.detect_encoding(self.body), "surrogatepass"))
            if b"\\u" in self.body or not self.body.isascii():
                _check_strings_are_storable(document)
        except (ValueError, RecursionError) as error:
            raise PlacementError(400, f"Malformed JSON: {error}") from None
        schemas.check(document, schema_of, self.version, "JSON does not validate")
        return document

    def check_query(self, schema_of: schemas.SchemaOf) -> None:
        schemas.check(dict(self.query_params), schema_of, self.version, "Invalid query string parameters")

    async def write(
        self, decide: Callable[[Fleet], Change], reply: Callable[[Fleet], Reply] | None = None
    ) -> Reply:
        """Commit the change that `decide` gives. Return 204, or what `reply` makes of the changed fleet."""
        return await self.ledger.write(
            lambda fleet: (decide(fleet), lambda: reply(fleet) if reply else Reply(204))
        )


def _refuse_nan_or_infinity(constant: str) -> None:
    raise ValueError(f"{constant} is not a number")


_decode_json = json.JSONDecoder(parse_constant=_refuse_nan_or_infinity).decode


def _check_strings_are_storable(document: object) -> None:
    if isinstance(document, str) and UNSTORABLE.search(document):
        raise ValueError("a string holds a NUL or a broken character")
    if isinstance(document, dict):
        document = [*document, *document.values()]
    if isinstance(document, list):
        for item in document:
            _check_strings_are_storable(item)
