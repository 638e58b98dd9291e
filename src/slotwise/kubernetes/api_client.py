"""A client of the Kubernetes API server.

lightkube only reads the kubeconfig and signs in. Its own watch has no read timeout, so it would hang for good
on a connection that died in silence.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

import httpx2
import msgspec
from lightkube import ConfigError, KubeConfig
from lightkube.config import client_adapter

from slotwise.client import tls
from slotwise.kubernetes.api_types import (
    CamelCaseValue,
    KubernetesObject,
    ObjectMeta,
    ObjectT,
    decode_object,
    to_manifest,
)
from slotwise.model.errors import BadInput, Forbidden, NotFound, Refused, Unavailable

_PAGE_SIZE = 100
_TIMEOUT_SECONDS = 10
_WATCH_SECONDS = 300
_LONGEST_RETRY_AFTER_SECONDS = 60
_ERRORS_BY_STATUS = {401: Forbidden, 403: Forbidden, 404: NotFound, 410: Refused, 422: BadInput}

_Query = dict[str, str | int]


class _ListMeta(CamelCaseValue, frozen=True):
    resource_version: str = ""
    continue_token: str = msgspec.field(name="continue", default="")


class _ListPage(CamelCaseValue, frozen=True):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class _WatchEvent(CamelCaseValue, frozen=True):
    type: str
    object: msgspec.Raw


class _ErrorStatus(CamelCaseValue, frozen=True):
    code: int = 0
    message: str = ""


class ApiServerClient:
    """A connection to the API server.

    Its calls raise `Unavailable` if the server is away, and `BadInput` for an object that it finds invalid.
    After a 429, no call is sent until the server's `Retry-After` has passed.
    """

    def __init__(self, kubeconfig: Path | None) -> None:
        try:
            config = (KubeConfig.from_file(kubeconfig) if kubeconfig else KubeConfig.from_env()).get()
            if config is None:
                raise ValueError("it has no current-context")
            connection = client_adapter.ConnectionParams().httpx_params(config)
            tls.accept_older_authorities(connection["verify"])
            self._http = httpx2.Client(**connection)
        except Exception as error:  # lightkube has no one error for a malformed file.
            raise BadInput(
                f"{kubeconfig or 'The kubeconfig'} cannot be used: {' '.join(str(error).split())[:300]}. "
                "Run in a pod, or give --kubeconfig."
            ) from None
        self._paused_until = 0.0

    def close(self) -> None:
        self._http.close()

    def get(self, kind: type[ObjectT], name: str, namespace: str | None = None) -> ObjectT:
        with self._request("GET", _url_path(kind, name, namespace)) as reply:
            return decode_object(reply.read(), kind)

    def list(self, kind: type[ObjectT], field_selector: str) -> tuple[list[ObjectT], str]:
        """Return the objects that the selector matches, and the version from which to watch them."""
        objects: list[ObjectT] = []
        query: _Query = {"fieldSelector": field_selector, "limit": _PAGE_SIZE}
        while True:
            with self._request("GET", _url_path(kind), query) as reply:
                page = msgspec.json.decode(reply.read(), type=_ListPage)
            objects += (decode_object(item, kind) for item in page.items or ())
            if not page.metadata.continue_token:
                return objects, page.metadata.resource_version
            query["continue"] = page.metadata.continue_token

    def watch(self, kind: type[ObjectT], field_selector: str, version: str) -> Iterator[tuple[str, ObjectT]]:
        """Yield the type and the object of each event after `version`, for some minutes.

        This raises `Refused` if the version is too old.
        """
        query: _Query = {"fieldSelector": field_selector, "resourceVersion": version}
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _WATCH_SECONDS}
        with self._request("GET", _url_path(kind), query, read_seconds=_WATCH_SECONDS + 30) as reply:
            partial_line = b""
            # `iter_lines` would also split at separators that JSON text may hold.
            for chunk in reply.iter_bytes():
                *lines, partial_line = (partial_line + chunk).split(b"\n")
                for line in lines:
                    event = msgspec.json.decode(line, type=_WatchEvent)
                    if event.type == "ERROR":
                        _raise_api_error(bytes(event.object), 500, "a watch")
                    yield event.type, decode_object(event.object, kind)

    def apply(self, wanted: ObjectT, *, manager: str = "slotwise", dry_run: bool = False) -> ObjectT:
        """Create or update an object by server-side apply, and return it as the server has stored it."""
        kind, body = type(wanted), msgspec.json.encode(to_manifest(wanted))
        query: _Query = {"fieldManager": manager, "force": "true"}
        if dry_run:
            query["dryRun"] = "All"
        with self._request("PATCH", _url_path(kind, wanted.metadata.name), query, body) as reply:
            return decode_object(reply.read(), kind)

    def set_owners(self, kind: type[ObjectT], metadata: ObjectMeta) -> None:
        """Replace all of an object's owners. `apply` would keep those that another writer has set."""
        body = msgspec.json.encode({"metadata": {"ownerReferences": metadata.owner_references}})
        with self._request("PATCH", _url_path(kind, metadata.name), body=body, patch_type="merge-patch+json"):
            pass

    def delete(self, kind: type[ObjectT], metadata: ObjectMeta) -> None:
        """Delete an object, unless it is gone already."""
        with suppress(NotFound), self._request("DELETE", _url_path(kind, metadata.name)):
            pass

    @contextmanager
    def _request(
        self,
        method: str,
        path: str,
        query: _Query | None = None,
        body: bytes | None = None,
        read_seconds: float = _TIMEOUT_SECONDS,
        patch_type: str = "apply-patch+yaml",
    ) -> Iterator[httpx2.Response]:
        """Yield a successful reply as a stream. A failure to read or decode it becomes `Unavailable` too."""
        headers = {"Content-Type": f"application/{patch_type}"} if body else {}
        timeout = httpx2.Timeout(_TIMEOUT_SECONDS, read=read_seconds)
        request = self._http.build_request(
            method, path, params=query, content=body, headers=headers, timeout=timeout
        )
        try:
            with closing(self._send_when_allowed(request)) as reply:
                if not reply.is_success:
                    _raise_api_error(reply.read(), reply.status_code, path)
                yield reply
        except (httpx2.HTTPError, msgspec.DecodeError) as error:
            raise Unavailable(f"no answer from the API server at {self._http.base_url}: {error}") from None

    def _send_when_allowed(self, request: httpx2.Request) -> httpx2.Response:
        """Send a request, and again after each 429. Raise rather than wait for longer than the timeout."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while self._paused_until <= deadline:
            time.sleep(max(self._paused_until - time.monotonic(), 0))
            try:
                reply = self._http.send(request, stream=True)
            except (ConfigError, OSError, ValueError, KeyError) as error:
                # lightkube reads the token's file, or runs a credential plugin, only now.
                raise Unavailable(
                    f"cannot sign in to the API server: {' '.join(str(error).split())[:300]}. "
                    "Check the pod's service account, or the kubeconfig's user."
                ) from None
            if reply.status_code != HTTPStatus.TOO_MANY_REQUESTS:
                return reply
            reply.close()
            self._paused_until = max(self._paused_until, time.monotonic() + _read_retry_after(reply))
        raise Unavailable("the API server has too many requests, and has asked for a pause")


def _read_retry_after(reply: httpx2.Response) -> int:
    """Return the seconds to wait after a 429. The API server always gives a number, but a proxy may not."""
    try:
        return min(max(int(reply.headers["Retry-After"]), 1), _LONGEST_RETRY_AFTER_SECONDS)
    except (KeyError, ValueError):
        return 1


def _raise_api_error(body: bytes, default_code: int, subject: str) -> NoReturn:
    """Raise the error that stands for the Status in a reply's body."""
    try:
        status = msgspec.json.decode(body, type=_ErrorStatus)
    except msgspec.DecodeError:
        status = _ErrorStatus()
    code = status.code or default_code
    error_class = _ERRORS_BY_STATUS.get(code, Unavailable)
    raise error_class(f"the API server refused {subject}: {status.message or code}")


def _url_path(kind: type[KubernetesObject], name: str | None = None, namespace: str | None = None) -> str:
    prefix = "/apis" if "/" in kind.API_VERSION else "/api"
    scope = ("namespaces", namespace) if namespace else ()
    segments = (quote(segment, safe="") for segment in (*scope, kind.PLURAL, name) if segment)
    return "/".join((prefix, kind.API_VERSION, *segments))
