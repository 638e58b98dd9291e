"""A handler of a JSON API returns a `Reply`, which becomes the HTTP response."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from starlette.responses import Response


class Reply(NamedTuple):
    """A status, a document to send as JSON, and headers. A `document` that is bytes is sent as it is."""

    status: int
    document: object = None
    headers: Mapping[str, str] = {}
    media_type: str = "application/json"


class JsonResponse(Response):
    """The response for a reply. Starlette's own constructor, which serves any content, is much slower."""

    background = None

    def __init__(self, reply: Reply, common_headers: Mapping[str, str]) -> None:
        self.status_code, document, own_headers, media_type = reply
        self.raw_headers = [
            (name.lower().encode("latin-1"), value.encode("latin-1"))
            for name, value in {**common_headers, **own_headers}.items()
        ]
        self.body = b""
        if document is not None:
            self.body = document if isinstance(document, bytes) else msgspec.json.encode(document)
            self.raw_headers.append((b"content-type", media_type.encode()))
        if self.status_code != 204:
            self.raw_headers.append((b"content-length", b"%d" % len(self.body)))
