"""The client through which an agent enrols, reports its host, fetches orders and sends their outcomes."""

import math
from contextlib import closing, suppress
from urllib.parse import quote

from slotwise.client import local_files
from slotwise.client.bookmark_file import BookmarkFile
from slotwise.client.transport import Transport
from slotwise.model.access import BOOKMARK_HEADER, REPEAT_HEADER, Enrolment, digest_of
from slotwise.model.answers import HostStatus
from slotwise.model.errors import Changed, Unauthorized
from slotwise.model.hosted_replicas import HostedReplica
from slotwise.model.hosts import Host
from slotwise.model.orders import Orders, Progress

# This is well below the time after which a host counts as silent, so that another server is tried first.
_TIMEOUT_SECONDS = 20
# An agent that has yet to enrol sends this and is refused. With no token it could send the local admin's.
_PLACEHOLDER_TOKEN = "none-yet"


class AgentClient:
    """An agent's connection to its servers.

    Its token is `token`, or SLOTWISE_TOKEN, or else the token in the agent's folder. If the servers refuse
    the last of these and SLOTWISE_JOIN_TOKEN is set, the agent enrols: it trades that for a new token.
    """

    def __init__(self, url: str | None, token: str | None = None) -> None:
        self._url = url
        self._token_file = local_files.agent_folder() / "token"
        self._bookmarks = BookmarkFile(local_files.agent_folder() / "bookmarks")
        self._join_token = None
        token = token or local_files.environment_token()
        if not token:
            self._join_token = local_files.environment_token("SLOTWISE_JOIN_TOKEN")
            token = local_files.read_word(self._token_file)
        if not token and self._join_token:
            token = _PLACEHOLDER_TOKEN
        self._transport = self._connect(token)

    def close(self) -> None:
        self._transport.close()

    def report(self, host: Host) -> None:
        self._transport.call(HostStatus, "PUT", _host_path(host.name), host)

    def confirm_report(self, host: Host) -> bool:
        """Return whether a server knows this to be the host's last report. It costs the server no write."""
        try:
            self._transport.send("PUT", _host_path(host.name), host, headers={REPEAT_HEADER: "true"})
        except Changed:
            return False
        return True

    def orders(self, host: str) -> Orders:
        """Return a host's current orders. Enrol first if the token is refused and there is a join token."""
        try:
            return self._call_for_orders("GET", f"{_host_path(host)}/orders")
        except Unauthorized as refusal:
            if self._join_token is None:
                raise
            token_refusal = refusal.detail
        try:
            return self._enrol(host)
        except Unauthorized as join_refusal:
            if not self._token_file.exists():
                raise
            raise Unauthorized(
                f"This host's token was refused. {token_refusal} Also, {join_refusal.detail}"
            ) from None

    def next_orders(self, host: str, after: str) -> Orders:
        """Return a host's orders once they differ from the version `after`, or when the long poll ends."""
        seconds = self._transport.poll_seconds(math.inf)
        return self._call_for_orders("GET", f"{_host_path(host)}/orders", after=after, wait=seconds)

    def send_progress(self, host: str, progress: Progress) -> Orders:
        """Send the outcomes of a host's orders, and return the orders as they then are."""
        orders = self._call_for_orders("PUT", f"{_host_path(host)}/progress", progress)
        self._bookmarks.save()
        return orders

    def replica(self, host: str, claim_uuid: str, replica_id: int) -> HostedReplica:
        """Return what a replica holds on this host. Raises `NotFound` if it is not there."""
        path = f"{_host_path(host)}/replica"
        return self._transport.call(HostedReplica, "GET", path, claim=claim_uuid, id=replica_id)

    def release_replica(self, host: str, claim_uuid: str, replica_id: int) -> None:
        """Release a replica that is on this host, and its claim if that has no other."""
        query = {"claim": claim_uuid, "id": replica_id}
        self._transport.send("DELETE", f"{_host_path(host)}/replica", query=query)

    def _call_for_orders(self, method: str, path: str, body: object = None, **query: object) -> Orders:
        """Make a call that returns orders, show the bookmarks, and keep the server's newest."""
        response = self._transport.send(method, path, body, query, {BOOKMARK_HEADER: self._bookmarks.text})
        if bookmark := response.headers.get(BOOKMARK_HEADER):
            self._bookmarks.add(bookmark)
        return self._transport.decode_reply(Orders, response)

    def _connect(self, token: str | None) -> Transport:
        return Transport(self._url, token, _TIMEOUT_SECONDS)

    def _enrol(self, host: str) -> Orders:
        """Trade the join token for a token of this host, start to use that, and return the host's orders.

        The new secret is on disk before its digest is sent, so a crash cannot lose it. It replaces the old
        token only once it has been seen to work.
        """
        draft_file = self._token_file.with_suffix(".new")
        local_files.write_atomically(draft_file, local_files.generate_secret(), replace=False)
        secret = local_files.read_word(draft_file) or ""  # An earlier attempt may have written it.
        # A refusal proves nothing here, since an attempt whose answer was lost may have used the join token.
        with closing(self._connect(self._join_token)) as join_transport, suppress(Unauthorized):
            join_transport.send("PUT", f"{_host_path(host)}/enrolment", Enrolment(digest_of(secret)))
        with closing(self._connect(secret)) as trial_transport:
            try:
                orders = trial_transport.call(Orders, "GET", f"{_host_path(host)}/orders")
            except Unauthorized:
                advice = f"Make another: slotwise tokens create NAME --role join --host {host}"
                raise Unauthorized(f"SLOTWISE_JOIN_TOKEN is wrong, used or expired. {advice}") from None
        draft_file.replace(self._token_file)
        self._transport.set_token(secret)
        return orders


def _host_path(host: str) -> str:
    return f"/v1/hosts/{quote(host, safe='')}"
