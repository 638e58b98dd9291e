"""Locks that hold among an agent's threads, and against the children of any agent, living or dead."""

import fcntl
import os
import threading
from pathlib import Path
from typing import Self

from slotwise.model.errors import NotYet

_mutexes: dict[Path, threading.Lock] = {}


class Lingering(NotYet):
    """A child process still has the lock."""


class Lock:
    """Children inherit its `descriptor`."""

    def __init__(self, path: Path) -> None:
        self._path, self._mutex = path, _mutexes.setdefault(path, threading.Lock())
        self.descriptor: int | None = None
        self.is_left_to_a_child = False

    def __enter__(self) -> Self:
        self.take()
        return self

    def __exit__(self, *_: object) -> None:
        self.give_up()

    def take(self) -> None:
        self._mutex.acquire()
        descriptor = None
        try:
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self._mutex.release()
            if descriptor is None:
                raise NotYet(f"{self._path} cannot be written: {error.strerror}") from None
            os.close(descriptor)
            raise Lingering(
                f"an earlier write or command has not ended (`fuser {self._path}` finds it)"
            ) from None
        self.descriptor, self.is_left_to_a_child = descriptor, False

    def give_up(self) -> None:
        if self.descriptor is not None:
            if not self.is_left_to_a_child:  # a daemon that a command started must not keep it
                fcntl.flock(self.descriptor, fcntl.LOCK_UN)
            os.close(self.descriptor)
            self.descriptor = None
            self._mutex.release()
