"""This HTTP protocol closes a silent or slow caller's connection, and can tell if a caller is still there."""

import asyncio
import select
from collections import OrderedDict
from typing import Any, ClassVar, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from slotwise.model import limits
from slotwise.server.http.deadlines import Deadline

# Only Linux has POLLRDHUP. Elsewhere, POLLHUP also reports the peer's end of the stream.
_HUNG_UP = getattr(select, "POLLRDHUP", select.POLLHUP)
_JOINED_BYTES = 64 * 1024  # To copy a longer body costs more than a write of its own.


class _HeadWithBody:
    """Stands in for the transport during one reply, and holds the head back until the body follows.

    Uvicorn writes the two apart, and each write is a system call and a packet that wakes the caller.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.close, self.is_closing = transport, transport.close, transport.is_closing
        self._head: bytes | None = None  # It is empty once it has been sent.

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
            return
        head, self._head = self._head, b""
        if len(data) <= _JOINED_BYTES:
            self._transport.write(head + data)
        else:
            self._transport.writelines((head, data))


class HttpConnection(HttpToolsProtocol):
    """One connection. It puts `presence` in each request's scope, to ask if the caller is still there.

    Uvicorn times only the pause between two requests. This also times their arrival, and their replies.
    """

    _max_connections: ClassVar[int]
    _idle_connections: ClassVar["OrderedDict[HttpConnection, None]"]  # The longest idle come first.

    @classmethod
    def limited_to(cls, max_connections: int) -> type["HttpConnection"]:
        """Return a subclass for one server, which closes the longest idle connection beyond this many."""
        return type(
            cls.__name__, (cls,), {"_max_connections": max_connections, "_idle_connections": OrderedDict()}
        )

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._descriptor: int = transport.get_extra_info("socket").fileno()
        self._request_deadline = Deadline(self._on_late_request)
        self._reply_deadline = Deadline(self._on_late_reply)
        self._keep_alive_deadline = Deadline(self.timeout_keep_alive_handler)
        self._head_bytes = 0  # These came since the last piece of a body, or the last request.
        self._await_request()
        if len(self.connections) > self._max_connections:
            self._idle_connections.popitem(last=False)[0].transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._idle_connections.pop(self, None)
        for deadline in (self._request_deadline, self._reply_deadline, self._keep_alive_deadline):
            deadline.close()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        self._keep_alive_deadline.cancel()
        super().data_received(data)
        if self._head_bytes > limits.HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over {limits.HEAD_BYTES >> 10} KiB. Send less.")
        elif not self._is_being_served():
            self._await_request()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        cast("dict[str, Any]", self.scope)["presence"] = self._is_open
        # In these two cases, no body follows the first thing that is written.
        if not (self.expect_100_continue or self.scope["method"] == "HEAD"):
            self.cycle.transport = cast("asyncio.Transport", _HeadWithBody(self.transport))

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._head_bytes = 0
        if not self.cycle.response_complete:  # A body that has been refused earns no time.
            self._request_deadline.extend(len(body) / limits.BYTES_A_SECOND)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._head_bytes = 0
        self._request_deadline.cancel()
        self._idle_connections.pop(self, None)

    def on_response_complete(self) -> None:
        if has_next_request := bool(self.pipeline):
            super().on_response_complete()
        elif not self.transport.is_closing():  # Uvicorn would do the same, but with a new timer each time.
            self.flow.resume_reading()
            self._keep_alive_deadline.start(self.timeout_keep_alive)
        self._reply_deadline.cancel()
        if unsent_bytes := self.transport.get_write_buffer_size():
            self._reply_deadline.start(limits.TRANSFER_SECONDS + unsent_bytes / limits.BYTES_A_SECOND)
        elif not has_next_request:
            self._idle_connections.setdefault(self)

    def _is_being_served(self) -> bool:
        """Whether a whole request awaits its reply."""
        return bool(
            self.pipeline or (self.cycle and not (self.cycle.more_body or self.cycle.response_complete))
        )

    def _await_request(self) -> None:
        self._idle_connections.setdefault(self)
        self._request_deadline.start(limits.TRANSFER_SECONDS)

    def _on_late_request(self) -> None:
        if self.flow.read_paused:  # The server itself is what keeps it waiting.
            self._request_deadline.start(limits.TRANSFER_SECONDS)
        else:
            self.transport.abort()

    def _on_late_reply(self) -> None:
        if self.transport.get_write_buffer_size():
            self.transport.abort()

    def _is_open(self) -> bool:
        """Whether the caller is still connected.

        This asks the kernel, because a server that wakes from a stall reads a request before it sees that
        the connection has ended.
        """
        poller = select.poll()
        poller.register(self._descriptor, _HUNG_UP)
        # The transport is asked last: once it has closed, the descriptor may be another's.
        return not (poller.poll(0) or self.transport.is_closing())
