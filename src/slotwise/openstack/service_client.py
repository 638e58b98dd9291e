"""Calls another OpenStack service, with the credentials in OpenStack's usual OS_* variables."""

import argparse
import json
import os
import ssl
from collections.abc import Callable
from typing import Any, Self

import httpx
import tenacity

from slotwise.client.local_files import checked_token
from slotwise.client.tls import accept_older_authorities
from slotwise.client.transport import parse_url
from slotwise.model.backoff import backoff_seconds
from slotwise.model.errors import BadInput, NotFound, Refused, Unauthorized, Unavailable, requiring_extra

_GET_ATTEMPTS = 4
_LONGEST_PAUSE_SECONDS = 5
_TIMEOUT_SECONDS = 120
_KEYSTONE_TIMEOUT_SECONDS = 60
_MAX_QUOTED_LENGTH = 300
_MAX_FAULT_LENGTH = 4000


class ServiceClient:
    """A client of one service. Leaving it as a context manager closes its connections."""

    def __init__(self, url: str) -> None:
        base_url = parse_url(url)
        self.url = str(base_url).rstrip("/")
        self.version_header: str | None = None
        self._has_answered = False
        self._get_token = _build_token_source()
        self._http = httpx.Client(base_url=base_url, timeout=_TIMEOUT_SECONDS, verify=_load_trusted_cas())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def get(self, path: str) -> Any:
        """Return the JSON at a path, trying a few times while the service is unavailable."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            stop=tenacity.stop_after_attempt(_GET_ATTEMPTS),
            wait=self._choose_pause,
            reraise=True,
        )
        return retrying(self.send, "GET", path)

    def send(self, method: str, path: str, body: object = None, version_header: str | None = None) -> Any:
        """Send one request, and return the JSON of the response, or None if it has no body."""
        headers = {"X-Auth-Token": self._get_token(), "Accept": "application/json"}
        if version := version_header or self.version_header:
            headers["OpenStack-API-Version"] = version
        try:
            response = self._http.request(method, path, json=body, headers=headers)
            if response.is_success:
                self._has_answered = True
                return response.json() if response.content else None
        except (httpx.HTTPError, ValueError) as error:
            raise Unavailable(f"No usable answer from {self.url}: {error}. Check the URL.") from None
        excerpt = _error_text(response)
        message = f"{self.url} answered {method} {path} with {response.status_code}: {excerpt}"
        if response.status_code in (401, 403):
            raise Unauthorized(f"{message} Use an admin's OS_* variables.")
        if response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS:
            raise Unavailable(message)
        raise NotFound(message) if response.status_code == httpx.codes.NOT_FOUND else Refused(message)

    def _choose_pause(self, retry_state: tenacity.RetryCallState) -> float:
        """Return the seconds to wait before the next attempt."""
        if not self._has_answered:
            return 0  # A service that has never answered probably has another URL, which should show at once.
        return backoff_seconds(retry_state.attempt_number, longest=_LONGEST_PAUSE_SECONDS)


def _error_text(response: httpx.Response) -> str:
    """Return the message in an accelerator API's error, which is JSON within JSON, or else the start."""
    try:
        return str(json.loads(response.json()["error_message"])["faultstring"])[:_MAX_FAULT_LENGTH]
    except (LookupError, TypeError, ValueError):
        return response.text[:_MAX_QUOTED_LENGTH]


def _load_trusted_cas() -> ssl.SSLContext | bool:
    """Return httpx's `verify` argument: the authorities in OS_CACERT, or True for the default ones."""
    path = os.environ.get("OS_CACERT")
    if not path:
        return True
    try:
        context = ssl.create_default_context(cafile=path)
    except OSError as error:
        raise BadInput(f"OS_CACERT: cannot be read: {error}. Check the path.") from None
    accept_older_authorities(context)
    return context


def _build_token_source() -> Callable[[], str]:
    """Return a function that gives OS_TOKEN, or else a token from Keystone, renewed when it expires."""
    if token := os.environ.get("OS_TOKEN"):
        return lambda: checked_token(token, "OS_TOKEN")
    if not os.environ.get("OS_AUTH_URL"):
        raise BadInput("OpenStack needs credentials. Source an admin's openrc file, or set OS_TOKEN.")
    with requiring_extra("openstack", "Signing in to Keystone"):
        from keystoneauth1 import exceptions, loading, session
    # keystoneauth reads the OS_* variables only as the defaults of command-line arguments.
    parser = argparse.ArgumentParser()
    try:
        loading.register_auth_argparse_arguments(parser, [], default="password")
        auth = loading.load_auth_from_argparse_arguments(parser.parse_args([]))
    except exceptions.ClientException as error:
        raise BadInput(
            f"The OS_* variables are incomplete: {error}. Source an admin's openrc file."
        ) from None
    verify = os.environ.get("OS_CACERT") or True
    keystone = session.Session(auth=auth, verify=verify, timeout=_KEYSTONE_TIMEOUT_SECONDS)

    def get_keystone_token() -> str:
        try:
            return str(keystone.get_token())
        except exceptions.ClientException as error:
            raise Unauthorized(f"Keystone gave no token: {error}. Check the OS_* variables.") from None

    return get_keystone_token
