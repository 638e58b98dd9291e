"""Talks to nvidia-persistenced, which keeps each GPU in persistence mode by holding it open.

The daemon serves ONC RPC (RFC 5531) on a Unix socket. Every value in these calls is a 32-bit integer. The
agent makes them itself because NVML does not reach the daemon, and nvidia-smi is not in the agent's image.
"""

import socket
import struct
from pathlib import Path
from typing import NamedTuple, Self

from slotwise.hardware.device_users import PERSISTENCE_DAEMON, find_process_folder
from slotwise.model.errors import NotYet

_SOCKET_PATH = "run/nvidia-persistenced/socket"
_GET_SECONDS = 10
_SET_SECONDS = 45  # With UVM persistence, the daemon waits up to 30 seconds for the NVLink fabric.
_PROGRAM, _PROGRAM_VERSION = 35006, 1
_SET_MODE, _GET_MODE = 1, 2
_SUCCESS, _DEVICE_NOT_FOUND = 0, 2
_CAUSES_BY_STATUS = {
    _DEVICE_NOT_FOUND: "the GPU was not on the nvidia driver when the daemon started",
    3: "the driver refused",
    7: "the agent is not root",
    10: "the GPU's memory cannot be moved on or off line",
}

_TRANSACTION_ID, _CALL, _REPLY, _RPC_VERSION = 1, 0, 1, 2
_NO_AUTHENTICATION = (0, 0)  # This is a flavour and a length. The daemon asks the kernel who is calling.
_ACCEPTED_REPLY_HEADER = (_TRANSACTION_ID, _REPLY, 0, *_NO_AUTHENTICATION, 0)
_LAST_FRAGMENT = 0x80000000  # The word before each message has this bit, and the message's length.
_WORD_BYTES = 4
_MAX_REPLY_WORDS = 16


class PersistenceDaemon(NamedTuple):
    """A running daemon. Its methods raise `NotYet` if it does not answer, or refuses."""

    socket_path: Path

    @classmethod
    def find(cls, root: Path) -> Self | None:
        """Return the machine's daemon, if one runs. It and the agent may each be in a container."""
        process_folder = find_process_folder(root, PERSISTENCE_DAEMON)
        return cls(process_folder / "root" / _SOCKET_PATH) if process_folder else None

    def read_mode(self, address: str) -> bool | None:
        """Return whether the daemon holds a GPU open, or None if it does not know that GPU."""
        status, *mode = self._call(_GET_MODE, _split_address(address), _GET_SECONDS)
        if status == _DEVICE_NOT_FOUND:
            return None
        _require_success(status, address)
        return any(mode)

    def set_mode(self, address: str, *, is_on: bool) -> None:
        status, *_ = self._call(_SET_MODE, (*_split_address(address), is_on), _SET_SECONDS)
        _require_success(status, address)

    def _call(self, procedure: int, arguments: tuple[int, ...], seconds: float) -> tuple[int, ...]:
        """Return the words of a procedure's result, of which the first is the daemon's status."""
        header = (_TRANSACTION_ID, _CALL, _RPC_VERSION, _PROGRAM, _PROGRAM_VERSION, procedure)
        message = (*header, *_NO_AUTHENTICATION, *_NO_AUTHENTICATION, *arguments)
        try:
            reply = self._exchange(message, seconds)
        except (OSError, struct.error) as error:
            raise NotYet(f"{PERSISTENCE_DAEMON} does not answer: {error}") from None
        reply_header, result = reply[: len(_ACCEPTED_REPLY_HEADER)], reply[len(_ACCEPTED_REPLY_HEADER) :]
        if reply_header != _ACCEPTED_REPLY_HEADER or not result:
            raise NotYet(f"{PERSISTENCE_DAEMON} has not accepted the agent's call")
        return result

    def _exchange(self, message: tuple[int, ...], seconds: float) -> tuple[int, ...]:
        marked_message = (_LAST_FRAGMENT | len(message) * _WORD_BYTES, *message)
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
            connection.settimeout(seconds)
            connection.connect(str(self.socket_path))
            connection.sendall(struct.pack(f">{len(marked_message)}I", *marked_message))
            (mark,) = struct.unpack(">I", stream.read(_WORD_BYTES))
            word_count = min((mark & ~_LAST_FRAGMENT) // _WORD_BYTES, _MAX_REPLY_WORDS)
            return struct.unpack(f">{word_count}I", stream.read(word_count * _WORD_BYTES))


def _split_address(address: str) -> tuple[int, ...]:
    """Return a PCI address's domain, bus, slot and function."""
    return tuple(int(digits, 16) for digits in address.replace(".", ":").split(":"))


def _require_success(status: int, address: str) -> None:
    if status != _SUCCESS:
        cause = _CAUSES_BY_STATUS.get(status, f"its status is {status}")
        raise NotYet(f"{PERSISTENCE_DAEMON} cannot change the persistence mode of {address}: {cause}")
