"""A deadline that is cheap to set and to call off, as a connection does for every request."""

import asyncio
import math
import time
from collections.abc import Callable


class Deadline:
    """Calls `on_expiry` when its time is up.

    A timer of the event loop costs a tenth of a small request. So one is left running when the deadline is
    called off or moved, and on waking it goes back to sleep for whatever time is left.
    """

    def __init__(self, on_expiry: Callable[[], None]) -> None:
        self._on_expiry = on_expiry
        self._expires_at = self._wakes_at = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def start(self, seconds: float) -> None:
        """Set the deadline, unless it is set already."""
        if self._expires_at == math.inf:
            self._expires_at = time.monotonic() + seconds
            if self._expires_at < self._wakes_at:
                self._sleep()

    def extend(self, seconds: float) -> None:
        """Move the deadline, if it is set."""
        self._expires_at += seconds

    def cancel(self) -> None:
        self._expires_at = math.inf

    def close(self) -> None:
        """Cancel the deadline, and free its timer too."""
        self.cancel()
        self._stop_timer()

    def _sleep(self) -> None:
        self._stop_timer()
        self._wakes_at = self._expires_at
        self._timer = asyncio.get_running_loop().call_later(self._wakes_at - time.monotonic(), self._wake)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._wakes_at = None, math.inf

    def _wake(self) -> None:
        self._stop_timer()
        if self._expires_at <= time.monotonic():
            self.cancel()
            self._on_expiry()
        elif self._expires_at != math.inf:
            self._sleep()
