"""HTTP to one server: finding it, the token, retries, and problems as exceptions."""

import os
import time
from contextlib import suppress
from typing import Any, TypeVar

import httpx
import msgspec

from slotwise.client import local
from slotwise.model.answers import Problem
from slotwise.model.errors import BadInput, Unavailable, error_from

T = TypeVar("T")

_RETRY_SECONDS = (0.1, 0.4)


class Transport:
    def __init__(self, url: str | None, token: str | None, timeout: float) -> None:
        address = parse_url(url or os.environ.get("SLOTWISE_URL") or local.local_url())
        on_loopback = address.host in ("localhost", "127.0.0.1", "::1")
        token = local.checked_token(token, "token") if token else local.environment_token()
        if token is None and (on_loopback or address == parse_url(local.local_url())):
            token = local.local_token()  # never sent to another machine
        self.url = str(address).rstrip("/")
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=timeout,
            trust_env=not on_loopback,
            verify=address.scheme
            == "https",  # loading certificates is slow, and plain HTTP has no use for them
        )

    def close(self) -> None:
        self._http.close()

    def call(self, reply: type[T], method: str, path: str, body: object = None, **query: Any) -> T:
        response = self.send(method, path, body, query, {})
        try:
            return msgspec.json.decode(response.content, type=reply)
        except msgspec.DecodeError as error:
            raise Unavailable(
                f"{self.url} does not answer as Slotwise does: {error}. Check the URL."
            ) from None

    def send(
        self, method: str, path: str, body: object, query: dict[str, Any], headers: dict[str, str]
    ) -> httpx.Response:
        try:
            request = self._http.build_request(
                method,
                path,
                content=None if body is None else msgspec.json.encode(body, enc_hook=dict),
                params={key: value for key, value in query.items() if value is not None},
                headers={"Content-Type": "application/json", **headers},
            )
        except (UnicodeError, TypeError, ValueError, httpx.InvalidURL) as error:
            raise BadInput(f"The request cannot be sent: {error}. Use plain text and numbers.") from None
        # A second DELETE could hit a newer claim of the same name. Everything else is safe to repeat.
        for pause in _RETRY_SECONDS if method != "DELETE" else ():
            with suppress(Unavailable):
                return self._exchange(request)
            time.sleep(pause)
        return self._exchange(request)

    def _exchange(self, request: httpx.Request) -> httpx.Response:
        try:
            response = self._http.send(request)
        except httpx.HTTPError as error:
            raise Unavailable(
                f"No answer from {self.url}: {error}. Start a server with `slotwise up`, or set SLOTWISE_URL."
            ) from error
        if response.is_success:
            return response
        try:
            raise error_from(msgspec.json.decode(response.content, type=Problem))
        except msgspec.DecodeError:
            raise Unavailable(f"{self.url} answered {response.status_code}, not as Slotwise does.") from None


def parse_url(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        address = httpx.URL(url if "://" in url else f"http://{url}")
        if address.scheme in ("http", "https") and address.host and (address.port or 0) < 2**16:
            return address
    raise BadInput(f"{url!r} is not a server's URL. Write it like http://{local.DEFAULT_LISTEN}.")
