"""The methods of `Client` that make, read, change and release claims."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar
from uuid import UUID

import httpx
from tenacity import Retrying, retry_if_exception_type, stop_after_delay

from slotwise.client.calls.base import BaseClient, Document, Time, as_list, as_time_text, as_tuple, item_path
from slotwise.client.errors import WaitTimedOut
from slotwise.formats.fields import Field
from slotwise.formats.names import read_name
from slotwise.model.answers import Page
from slotwise.model.claim_changes import NEVER, ClaimLabelChange, Move, NewEnd, Replacement, Resize
from slotwise.model.claims import Attachment, Claim
from slotwise.model.domains import Domain, DomainOptions
from slotwise.model.errors import Changed, NotFound, NotReady
from slotwise.model.requests import Request

T = TypeVar("T")


class ClaimCalls(BaseClient):
    """The calls about claims.

    Every resize, move, new end, release and batch is sent with the claim's ETag, so that a copy of the
    request which arrives late cannot undo what was done since. If the caller gives no ETag, the client reads
    the current ETag, and starts again if the claim changes between that read and the write.
    """

    def claim(self, name: str, request: Request | Document) -> Claim:
        """Claim devices under a name. The same call again returns the same claim.

        Raises `NoFit`, `OverQuota`, `Undecided` or `NameTaken`.
        """
        return self._transport.call(Claim, "PUT", _claim_path(name), request, project=self.project)

    def get_claim(self, name: str) -> Claim:
        return self._transport.call(Claim, "GET", _claim_path(name), project=self.project)

    def wait(self, name: str, *, timeout: float | None = None) -> Claim:
        """Return a claim once it has its devices, and any agents have prepared them.

        Raises `NotReady` if the claim fails, or if `timeout` seconds pass first.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            seconds = self._transport.poll_seconds(deadline - time.monotonic())
            claim = self._transport.call(Claim, "GET", _claim_path(name), project=self.project, wait=seconds)
            if claim.state == "failed":
                raise NotReady(
                    f"Claim {name!r} has failed: {claim.reason}. Release it, to use its name again."
                )
            if not claim.pending and claim.state != "waiting":
                return claim
            if time.monotonic() >= deadline:
                raise WaitTimedOut(claim)

    def claims(
        self,
        *,
        host: str | None = None,
        resource_class: str | None = None,
        state: str | None = None,
        all_projects: bool = False,
    ) -> Iterator[Claim]:
        """Iterate over the claims that match every filter given, in the client's project or in all."""
        query = {
            "project": self.project,
            "all_projects": all_projects,
            "host": host,
            "class": resource_class,
            "state": state,
        }
        return self._iterate_pages(Page[Claim], "/v1/claims", query)

    def attachment(self, name: str, *, replica: int | None = None) -> Attachment:
        """Return the libvirt XML, QEMU arguments and CDI spec for the replica with this id, or the first."""
        path = f"{_claim_path(name)}/attachment"
        return self._transport.call(Attachment, "GET", path, project=self.project, replica=replica)

    def domain(
        self,
        name: str,
        *,
        replica: int | None = None,
        into: str | None = None,
        release_on_shutdown: bool | None = None,
    ) -> Domain:
        """Return a whole VM, for libvirt and for plain QEMU, for the replica with this id or the first.

        `into` is the XML of a domain to merge it into. With `release_on_shutdown`, the domain asks the
        libvirt hook to release the claim when it stops.
        """
        options = DomainOptions(replica, into, release_on_shutdown)
        return self._transport.call(
            Domain, "POST", f"{_claim_path(name)}/domain", options, project=self.project
        )

    def release(self, name: str, *, uuid: str | UUID | None = None, etag: str | None = None) -> None:
        """Release a claim.

        With `uuid`, a newer claim of the same name is left alone, and `WrongUuid` is raised. With both `uuid`
        and `etag`, the claim must have both.
        """
        expected_uuid = None if uuid is None else read_name(Field(str(uuid), "uuid"))
        self._write_claim("DELETE", name, etag=etag, uuid=expected_uuid)

    def resize(
        self, name: str, replicas: int, *, remove: Iterable[int] = (), etag: str | None = None
    ) -> Claim:
        """Change a claim's number of replicas. The replicas that stay keep their devices.

        When the claim shrinks, the replicas whose ids are in `remove` go first, and then the last replicas.
        """
        response = self._write_claim("PATCH", name, body=Resize(replicas, as_tuple(remove)), etag=etag)
        return self._transport.decode_reply(Claim, response)

    def relabel(self, name: str, labels: Mapping[str, str | None], *, etag: str | None = None) -> Claim:
        """Set some of a claim's labels, and remove those given as None. Its usage so far keeps the old."""
        change = ClaimLabelChange(dict(labels))
        response = self._write_claim("PATCH", name, subpath="/labels", body=change, etag=etag)
        return self._transport.decode_reply(Claim, response)

    def move(
        self,
        name: str,
        *,
        replica_ids: Iterable[int] = (),
        to: Iterable[str] = (),
        avoid: Mapping[str, Iterable[int]] | None = None,
        etag: str | None = None,
    ) -> Claim:
        """Start a move: hold a destination for each of these replicas, or for all, beside what they have.

        The destinations are on the hosts in `to`, or else on other hosts than the replicas are on now.
        `avoid` has cells to stay off, by device. End the move with `confirm_move` or `revert_move`.
        """
        cells_by_device = {device: tuple(cells) for device, cells in (avoid or {}).items()}
        move = Move(as_tuple(replica_ids), as_tuple(to), cells_by_device)
        response = self._write_claim("POST", name, subpath="/move", body=move, etag=etag)
        return self._transport.decode_reply(Claim, response)

    def confirm_move(self, name: str, *, etag: str | None = None) -> Claim:
        """End a move by keeping its destinations, and releasing what the replicas had before."""
        response = self._write_claim("POST", name, subpath="/move/confirmation", etag=etag)
        return self._transport.decode_reply(Claim, response)

    def revert_move(self, name: str, *, etag: str | None = None) -> Claim:
        """End a move by releasing its destinations."""
        response = self._write_claim("DELETE", name, subpath="/move", etag=etag)
        return self._transport.decode_reply(Claim, response)

    def replace(self, name: str, *, replica_ids: Iterable[int] = (), etag: str | None = None) -> Claim:
        """Swap the replicas on sick devices, or those with these ids, for spares or the nearest sound ones.

        The new replicas keep the ranks. On managed hosts they are `destinations` until they are prepared,
        for which `wait` waits.
        """
        replacement = Replacement(as_tuple(replica_ids))
        response = self._write_claim("POST", name, subpath="/replacement", body=replacement, etag=etag)
        return self._transport.decode_reply(Claim, response)

    def renew(self, name: str) -> Claim:
        """Start a claim's lease afresh."""
        return self._transport.call(Claim, "POST", f"{_claim_path(name)}/renewal", project=self.project)

    def set_end(self, name: str, until: Time | None, *, etag: str | None = None) -> Claim:
        """Extend or shorten a claim: to a time with its zone, to one like `+2h` from now, or to no end.

        Raises `OverQuota` if it would outlast its project's longest duration.
        """
        new_end = NewEnd(NEVER if until is None else as_time_text(until))
        response = self._write_claim("PUT", name, subpath="/end", body=new_end, etag=etag)
        return self._transport.decode_reply(Claim, response)

    def commit(
        self,
        claims: Mapping[str, Request | Document],
        *,
        release: Iterable[str] = (),
        etags: Mapping[str, str | None] | None = None,
    ) -> list[Claim]:
        """Make, resize and release several claims together, so that all of it happens or nothing does.

        `etags` has the ETag that each claim named there must have, or None if its name must be free.
        """
        released_names = as_list(release)

        def send(required_etags: Mapping[str, str | None]) -> list[Claim]:
            body = {"claims": claims, "release": released_names, "etags": required_etags}
            return self._transport.call(list[Claim], "POST", "/v1/batch", body, project=self.project)

        def read_etags_and_send() -> list[Claim]:
            return send({name: self._fetch_etag(name) for name in (*claims, *released_names)})

        return send(etags) if etags else self._retry_while_changed(read_etags_and_send)

    def _write_claim(
        self,
        method: str,
        name: str,
        *,
        subpath: str = "",
        body: object = None,
        etag: str | None,
        uuid: str | None = None,
    ) -> httpx.Response:
        """Send a write that takes effect only if the claim has this `etag` and this `uuid`, where given."""

        def send(if_match: str) -> httpx.Response:
            headers = {"If-Match": f'"{read_name(Field(if_match, "etag"))}"'}
            return self._transport.send(
                method, _claim_path(name) + subpath, body, {"project": self.project}, headers
            )

        def read_and_send() -> httpx.Response:
            # If-Match holds only one condition, so the uuid is compared here. The ETag then keeps the write
            # off any claim that takes the name after this read.
            claim = self.get_claim(name)
            if uuid is not None and uuid.lower() != claim.uuid:
                return send(uuid)  # The server refuses this with `WrongUuid`.
            return send(claim.etag if etag is None else etag)

        if etag is None:
            return self._retry_while_changed(read_and_send)
        return send(etag) if uuid is None else read_and_send()

    def _retry_while_changed(self, read_and_write: Callable[[], T]) -> T:
        """Call a function again at once whenever it raises `Changed`, until the client's timeout is up."""
        retrying = Retrying(
            retry=retry_if_exception_type(Changed), stop=stop_after_delay(self._timeout), reraise=True
        )
        return retrying(read_and_write)

    def _fetch_etag(self, name: str) -> str | None:
        """Return a claim's current ETag, or None if its name is free."""
        try:
            return self.get_claim(name).etag
        except NotFound:
            return None


def _claim_path(name: str) -> str:
    return item_path("claims", name)
