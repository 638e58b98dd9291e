"""Runs a probe: a short-lived process that calls a vendor's library, which may hang, and prints JSON."""

import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

T = TypeVar("T")

_PAUSE_AFTER_HANG_SECONDS = 60  # Without a pause, every reading would wait for another hang.
_MAX_ERROR_LENGTH = 200


class ProbeFailure(Exception):
    """The probe has given no reading. The message says why."""


class ProbeRunner:
    """Takes the readings of one probe, and keeps hung processes from piling up."""

    def __init__(self) -> None:
        self._hung_probe_reaper: threading.Thread | None = None
        self._paused_until = 0.0

    def read(self, command: Sequence[str], seconds: float, reading_type: type[T]) -> T:
        """Return the last line that the command prints. After a hang, fail until it and a pause are over."""
        no_answer = ProbeFailure(f"no answer in {seconds:g} seconds")
        reaper = self._hung_probe_reaper
        if reaper and (reaper.is_alive() or time.monotonic() < self._paused_until):
            raise no_answer
        try:
            child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
            output, errors = child.communicate(timeout=seconds)
            if child.returncode:
                message = _last_line(errors).decode(errors="replace")[:_MAX_ERROR_LENGTH]
                raise ProbeFailure(message or f"its process ended with {child.returncode}")
            return msgspec.json.decode(_last_line(output), type=reading_type)
        except (OSError, msgspec.DecodeError) as error:
            raise ProbeFailure(str(error)) from None
        except subprocess.TimeoutExpired:
            child.kill()  # This does not end a process that is stuck in the driver, so a thread waits for it.
            self._hung_probe_reaper = threading.Thread(target=child.communicate, daemon=True)
            self._hung_probe_reaper.start()
            self._paused_until = time.monotonic() + _PAUSE_AFTER_HANG_SECONDS
            raise no_answer from None


def build_probe_command(file_name: str) -> tuple[str, ...]:
    """Return the words that run a probe of this folder."""
    return (sys.executable, "-P", str(Path(__file__).with_name(file_name)))


def _last_line(output: bytes) -> bytes:
    return output.strip().rpartition(b"\n")[2]
